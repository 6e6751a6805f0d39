"""One complex convention: a pullback is the adjoint of the pushforward."""

import numpy as np
import pytest

import diface as di
from support import BACKENDS, assert_close, directional, random_like, tolerance

MATRIX = np.array([[1 + 2j, 0.5], [-1j, 2.0], [0.3, 1 - 1j]])
REAL, COMPLEX = np.array([0.7, -0.4]), np.array([0.7 + 0.2j, -0.4 + 1j])
CASES = {
    "real to real": (lambda x: np.sin(MATRIX.real @ x), REAL),
    "real to complex": (lambda x: np.exp(MATRIX @ x), REAL),
    "complex to real": (lambda z: np.abs(MATRIX @ z) ** 2 + z[0].imag, COMPLEX),
    "holomorphic": (lambda z: np.exp(MATRIX @ z), COMPLEX),
    "not holomorphic": (lambda z: np.conj(MATRIX @ z) * z[0], COMPLEX),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", CASES)
def test_the_adjoint_identity(name, backend):
    (f, x), rng, tol = CASES[name], np.random.default_rng(0), tolerance(backend)
    v, w = random_like(rng, x), random_like(rng, f(x))
    pushed = di.prepare_pushforward(f, x, backend=backend)(x, tangent=v)
    pulled = di.prepare_pullback(f, x, backend=backend)(x, cotangent=w)
    assert (pushed.dtype, pulled.dtype) == (w.dtype, v.dtype)
    assert_close(pushed, directional(f, x, v), max(tol, 1e-8))
    assert_close(np.vdot(w, pushed).real, np.vdot(pulled, v).real, tol)
    if name == "holomorphic":
        assert_close(np.vdot(w, pushed), np.vdot(pulled, v), tol)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_gradient_of_the_squared_modulus(backend):
    gradient = di.gradient(lambda p: abs(p["z"]) ** 2 * p["r"], {"z": 1 + 2j, "r": 1.0}, backend=backend)
    assert [type(part) for part in gradient.values()] == [complex, float]
    assert_close(list(gradient.values()), [2 + 4j, 5], tolerance(backend))
