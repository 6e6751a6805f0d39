"""Forward and central differences: their steps, their cost, and an f that behaves badly."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import diface as di
from finite_diff.simulators import Watched

X = np.array([0.5, 1.2, -0.7])
CENTRAL, FORWARD = di.FiniteDiff(), di.FiniteDiff("forward")
METHODS = [di.FiniteDiff(method) for method in ("central", "forward", "richardson", "complex")]


@pytest.mark.parametrize(("backend", "rtol"), [(CENTRAL, 2e-8), (FORWARD, 1e-6)])
def test_each_coordinate_gets_a_step_for_its_scale(backend, rtol):
    x = np.array([1e-300, 1e-9, 1e-3, 1.0, 1e9, 1e300])
    assert_allclose(di.jacobian(np.log, x, backend=backend), np.diag(1 / x), rtol=rtol)
    # Here the small entries only pass through zero, and a step of their size would be lost in rounding.
    x = np.array([0.0, 1e-300, -1e-9, 1e-3, 1.0])
    assert_allclose(di.jacobian(np.exp, x, backend=backend), np.diag(np.exp(x)), rtol=rtol)


def test_a_large_coordinate_on_which_f_varies_finely():
    def line(x):
        return x[1] * np.exp(-((x[0] - 656300) ** 2))

    x, u = np.array([656300.5, 2.0]), math.exp(-0.25)
    assert_allclose(di.gradient(line, x, backend=CENTRAL), [-2 * u, u], rtol=1e-8)
    assert_allclose(di.prepare_gradient(line, X[:2], backend=CENTRAL)(x), [-2 * u, u], rtol=1e-8)
    assert_allclose(di.hessian(line, x, backend=CENTRAL), [[-2 * u, -u], [-u, 0]], atol=1e-6)


@pytest.mark.parametrize(("backend", "tol"), [(CENTRAL, 1e-8), (FORWARD, 1e-6)])
def test_second_order_stencils(backend, tol):
    hessian = di.hessian(optimize.rosen, X, backend=backend)
    assert_allclose(hessian, optimize.rosen_hess(X), atol=2000 * tol)
    assert_array_equal(hessian, hessian.T)
    product = di.hvp(optimize.rosen, X, tangent=X[::-1], backend=backend)
    assert_allclose(product, optimize.rosen_hess_prod(X, X[::-1]), atol=2000 * tol)
    for t in (0.0, 1e-9, 1.0):
        assert di.second_derivative(math.exp, t, backend=backend) == pytest.approx(math.exp(t), rel=tol)


@pytest.mark.parametrize(("backend", "calls"), [(CENTRAL, 7), (FORWARD, 4)])
def test_the_number_of_calls(backend, calls):
    f = Watched(np.sin)
    di.value_and_jacobian(f, X, backend=backend)
    assert len(f.points) == calls
    prepared = di.prepare_jacobian(f, X, backend=backend)
    f.points.clear()
    prepared(X + 1)
    assert len(f.points) == calls


@pytest.mark.parametrize(
    "f",
    [lambda x: np.exp(x.astype(np.float32)), lambda x: np.exp(x.astype(np.float32)).astype(float)],
    ids=["shown", "hidden"],
)
def test_steps_allow_for_float32_inside_f(f):
    assert_allclose(di.jacobian(f, X, backend=CENTRAL), np.diag(np.exp(X)), rtol=1e-4)
    assert_allclose(di.prepare_jacobian(f, X, backend=CENTRAL)(X), np.diag(np.exp(X)), rtol=1e-4)


def test_steps_allow_for_differences_inside_f():
    prepared = di.prepare_gradient(optimize.rosen, X, backend=CENTRAL)
    for inner in (prepared, lambda x: di.gradient(optimize.rosen, x, backend=CENTRAL)):
        assert_allclose(di.jacobian(inner, X, backend=CENTRAL), optimize.rosen_hess(X), atol=2e-4)


def test_a_given_step_is_the_one_taken():
    f = Watched(np.exp)
    steps = np.array([0.25, 0.5, 0.125])
    found = di.jacobian(f, X, backend=di.FiniteDiff("forward", step=steps))
    assert_allclose(np.array(f.points[1:]) - X, np.diag(steps))
    assert_allclose(np.diag(found), (np.exp(X + steps) - np.exp(X)) / steps)


@pytest.mark.parametrize("backend", METHODS[:3], ids=lambda backend: backend.method)
def test_an_f_that_overwrites_its_arguments_and_reuses_its_buffer(backend):
    buffer = np.empty(3)

    def f(x, weights):
        x *= 2
        weights += 1
        return np.multiply(x**2, weights, out=buffer)

    x, weights = X.copy(), np.ones(3)
    prepared = di.prepare_jacobian(f, x, weights, backend=backend)
    results = [di.value_and_jacobian(f, x, weights, backend=backend), prepared.with_value(x, weights)]
    prepared(x + 1, weights)
    for value, jacobian in results:
        assert_allclose(value, 8 * X**2)
        assert_allclose(jacobian, np.diag(16 * X), rtol=1e-6)
    assert_array_equal([x, weights], [X, np.ones(3)])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("backend", [CENTRAL, FORWARD], ids=["central", "forward"])
def test_preparation_changes_no_digit(backend):
    captured = np.ones(3)

    def f(t, y, power):
        return t * np.sin(y) * y[0] ** power * captured

    prepared = di.prepare_jacobian(f, 2.0, X, 2, argnums=1, backend=backend)
    for t, y in enumerate([X, X + 1, 0 * X, 1e-9 * X, 1e3 * X, np.array([np.nan, 1, 2])] * 3):
        captured += 1
        want = di.jacobian(f, t + 0.5, y, 2, argnums=1, backend=backend)
        assert_array_equal(prepared(t + 0.5, y, 2), want)
    assert prepared.info.preparations == 1


@pytest.mark.filterwarnings("error")
def test_a_prepared_f_may_return_another_structure():
    labelled = di.prepare_jacobian(lambda x: {"y": 2 * x, "label": f"{x[0]:.1f}"}, X, backend=CENTRAL)
    growing = di.prepare_jacobian(lambda x: 2 * x[: 1 + int(x[0])], X, backend=CENTRAL)
    for _ in range(20):
        assert labelled.with_value(X + 1)[0]["label"] == "1.5"
    assert_allclose(growing(X + 1), 2 * np.eye(2, 3))
    assert_allclose(growing(X), 2 * np.eye(1, 3))


def test_a_shape_that_changes_beside_x():
    x = np.array([0.0, 1.0])
    with pytest.raises(di.ShapeError, match="a small step away"):
        di.jacobian(lambda x: x[x > 0], x, backend=CENTRAL)
    with pytest.raises(di.ShapeError, match="a small step away"):
        di.prepare_jacobian(lambda x: x[x > 0], x, backend=CENTRAL)(x)


def test_a_step_out_of_the_domain_is_explained():
    with pytest.warns(di.AccuracyWarning, match="bounds"):
        assert np.isnan(di.derivative(lambda t: np.sqrt(1 - t), 1 - 1e-9, backend=CENTRAL))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "backward"}, "method must be one of"),
        ({"step": 0}, "positive"),
        ({"step": "small"}, "must be a number"),
        ({"step": [1e-3, 1e-3]}, "3 entries"),
        ({"step": 1e-20}, "lost in rounding"),
        ({"executor": 4}, "concurrent.futures.Executor"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(di.DifaceError, match=message):
        di.gradient(np.sum, X, backend=di.FiniteDiff(**options))


def test_options_are_hashable_and_copied():
    step = np.full(3, 1e-3)
    backend = di.FiniteDiff(step=step, bounds=(X, None))
    step[:] = 1
    assert {backend} == {di.FiniteDiff(step=[1e-3] * 3, bounds=(list(X), np.inf))}
