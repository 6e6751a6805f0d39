"""`diface.scipy`. The recipes that use it are run from the manual."""

import math
import pickle

import jax.numpy as jnp
import numpy as np
import pytest

from diface.scipy import curve_fit_jacobian
from support import assert_close

T = np.linspace(0, 2, 4)


def with_a_buffer(t, height, rate):
    y = np.zeros(len(t))
    for i in range(len(t)):
        y[i] = height * math.exp(-rate * t[i])
    return y


def with_jax(t, height, rate):
    return height * jnp.exp(-rate * t)


@pytest.mark.parametrize("model", [with_a_buffer, with_jax])
def test_a_model_is_followed_like_any_function(model):
    jacobian = pickle.loads(pickle.dumps(curve_fit_jacobian(model, T, [1, 1])))
    assert_close(jacobian(T, 2.0, 0.5), np.exp(-T / 2)[:, None] * np.c_[np.ones(4), -2 * T])
