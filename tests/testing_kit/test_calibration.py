"""With default tolerances, right formulas pass, and 0.1% in any one entry fails, however small the entry."""

import numpy as np
import pytest
from scipy import optimize, special

import diface as di
from diface.testing import check_derivative, compare


def robertson(y):
    slow, fast = 0.04 * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return np.stack([-slow, slow - fast, fast])


def robertson_jacobian(y):
    slow = np.array([0.04, -1e4 * y[2], -1e4 * y[1]], y.dtype)
    fast = np.array([0, 6e7 * y[1], 0], y.dtype)
    return np.stack([-slow, slow - fast, fast])


def softmax_jacobian(x):
    p = special.softmax(x)
    return np.diag(p) - np.outer(p, p)


def cubes(offset, factor):
    return "gradient", lambda x: offset + factor * np.sum(x**3), lambda x: 3 * factor * x**2


SIGMA = 3.4e-10
CASES = {
    "rosenbrock": ("gradient", optimize.rosen, optimize.rosen_der, [-1.2, 1.1, 0.8]),
    "its hessian": ("hessian", optimize.rosen, optimize.rosen_hess, [-1.2, 1.1, 0.8]),
    "tiny values": (*cubes(0, 1e-20), [1.1, 2.3]),
    "huge values": (*cubes(0, 1e20), [1.1, 2.3]),
    "an offset": (*cubes(1e6, 1), [1.1, 2.3]),
    "one small entry": (*cubes(0, 1), [11.1, 0.013]),
    "stiff": ("jacobian", robertson, robertson_jacobian, [0.9, 2e-5, 0.1]),
    "softmax": ("jacobian", special.softmax, softmax_jacobian, [1.0, -3.0, 2.0]),
    "many decades": ("jacobian", np.log, lambda x: np.diag(1 / x), [1e-12, 1.3, 1e12]),
    "atomic units": (
        "gradient",
        lambda r: np.sum((SIGMA / r) ** 6),
        lambda r: -6 / r * (SIGMA / r) ** 6,
        [4e-10],
    ),
    "near an edge": ("gradient", lambda p: np.sum(p * np.log(p)), lambda p: 1 + np.log(p), [1e-6, 0.7]),
}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("backend", [None, "finite_diff"])
@pytest.mark.parametrize(("op", "f", "right", "x"), CASES.values(), ids=CASES)
def test_right_passes_and_wrong_fails(op, f, right, x, backend, dtype):
    x = np.array(x, dtype)
    check_derivative(op, right, f, x, backend=backend)
    if backend:
        assert compare(op, f, x, backends=["tape", backend, di.FiniteDiff("forward")]).ok
    for index in np.argwhere(right(x)).tolist():
        factor = np.ones_like(right(x))
        factor[*index] = 1.001
        with pytest.raises(AssertionError, match="wrong in 1 of") as raised:
            check_derivative(op, lambda x, factor=factor: factor * right(x), f, x, backend=backend)
        assert f"{op}{index}" in str(raised.value)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_right_formulas_that_lose_digits_pass(dtype):
    x = np.array([0, 3, 9, 15, 30], dtype)
    check_derivative("jacobian", lambda x: np.diag(1 - np.tanh(x) ** 2), np.tanh, x)
    assert compare("jacobian", np.tanh, x).ok

    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(80, 40)).astype(dtype), rng.normal(size=80).astype(dtype)
    normal, best = a.T @ a, np.linalg.lstsq(a, b)[0]

    def misfit(x):
        return np.sum((a @ x - b) ** 2) / 2

    check_derivative("gradient", lambda x: normal @ x - a.T @ b, misfit, best)
    check_derivative("hessian", lambda x: normal, misfit, best)
