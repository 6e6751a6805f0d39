import jax
import numpy as np

import diface as di
from diface_jax.fusion import is_too_deep_to_fuse
from support import assert_close

STEPS = 40


def decay(rates):
    """Fused, the gradient of this takes XLA minutes to compile."""
    u = np.sin(np.pi * np.arange(1, 20) / 20)
    for _ in range(STEPS):
        padded = np.pad(u, 1)
        u = u + rates[0] * (padded[2:] - 2 * u + padded[:-2])
    return u[9]


def test_a_loop_of_time_steps():
    rates, eigenvalue = np.array([0.2]), 2 * np.cos(np.pi / 20) - 2
    want = STEPS * eigenvalue * (1 + rates * eigenvalue) ** (STEPS - 1)
    prepared = di.prepare_gradient(decay, rates / 2, backend="jax")
    assert_close(prepared(rates), want)
    assert_close(jax.jit(lambda scale: scale * prepared(rates))(1.0), want, 1e-6)


def test_products_keep_a_deep_network_fused():
    def layers(step):
        def network(x):
            for _ in range(200):
                x = jax.numpy.tanh(step(x))
            return x

        return jax.make_jaxpr(network)(np.ones((2, 2))).jaxpr

    assert is_too_deep_to_fuse(layers(lambda x: x * x))
    assert not is_too_deep_to_fuse(layers(lambda x: x @ x))
