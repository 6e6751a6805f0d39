"""A tape as a JAX function, which JAX then differentiates by its own rules."""

from diface_jax.lowering import core  # noqa: F401  (registers its rules; the others load when needed)
from diface_jax.lowering.evaluate import evaluate

__all__ = ["evaluate"]
