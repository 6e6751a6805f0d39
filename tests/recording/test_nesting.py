"""Operators inside the function that another operator differentiates."""

import numpy as np
import pytest

import diface as di
from support import BACKENDS, EXACT, assert_close, tolerance

X = np.array([0.5, 1.5])


@pytest.mark.parametrize("outer", BACKENDS)
@pytest.mark.parametrize("inner", BACKENDS)
def test_an_inner_function_closes_over_the_outer_variable(outer, inner):
    def f(a):
        return np.sum(di.gradient(lambda x: np.sum(np.sin(a * x)), X, backend=inner))

    want = np.cos(X * X) - X * X * np.sin(X * X)
    tol = max(tolerance(outer), tolerance(inner)) * 10
    assert_close(di.gradient(f, X, backend=outer), want, tol)
    assert_close(di.prepare_gradient(f, X + 1, backend=outer)(X), want, tol)


@pytest.mark.parametrize("backend", EXACT)
def test_a_seed_that_is_zero_still_has_a_derivative(backend):
    got = di.jacobian(
        lambda w: di.pullback(np.exp, X, cotangent=w, backend=backend), np.zeros(2), backend=backend
    )
    assert_close(got, np.diag(np.exp(X)))


@pytest.mark.parametrize("backend", EXACT)
def test_an_inner_branch_guards_the_outer_preparation(backend):
    def f(x):
        return di.derivative(lambda t: t**3 if t > 0 else t**2, x[0], backend=backend)

    prepared = di.prepare_gradient(f, X, backend=backend)
    assert_close([prepared(X), prepared(-X)], [[3, 0], [2, 0]])


@pytest.mark.parametrize("backend", EXACT)
def test_an_unrelated_inner_result_is_plain(backend):
    def f(x):
        slope = di.gradient(lambda z: z @ z, X, backend=backend)
        return x @ np.frombuffer(slope.tobytes())

    assert_close(di.gradient(f, X, backend=backend), 2 * X)


def test_gradient_descent_can_be_differentiated():
    step = di.prepare_gradient(lambda x, target: np.sum((x - target) ** 2), X, X)

    def descend(target):
        x = np.zeros(2)
        for _ in range(3):
            x -= 0.25 * step(x, target)
        return x

    assert_close(di.prepare_jacobian(descend, X)(2 * X), 0.875 * np.eye(2))


def test_a_linearization_inside_f():
    def f(x):
        return di.linearize(np.sin, x).pushforward(x)

    assert_close(di.jacobian(f, X), np.diag(np.cos(X) - X * np.sin(X)))


def test_derivatives_of_high_order():
    def nth(n):
        return np.sin if n == 0 else lambda t: di.derivative(nth(n - 1), t)

    assert_close([nth(n)(0.3) for n in range(3, 7)], [-np.cos(0.3), np.sin(0.3), np.cos(0.3), -np.sin(0.3)])


def test_auto_takes_jax_for_a_captured_tracer():
    import jax

    slope = jax.grad(lambda a: di.gradient(lambda x: np.sum(a * x**2), X).sum())(1.0)
    assert_close(slope, 2 * X.sum(), 1e-6)
