"""The primitives that hold JAX functions, which JAX simply calls."""

from diface_jax.lowering.evaluate import RULES

RULES.update(
    jax_call=lambda *args, function: function.call(*args),
    jax_linear=lambda *args, function, transposed: function.call(*args),
    jax_custom=lambda value, *args, rule: rule.function.call(*args),
)
