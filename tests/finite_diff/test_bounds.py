"""f is never called outside the bounds, by any method or order."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import diface as di
from diface.testing import compare
from finite_diff.simulators import Watched

METHODS = ["central", "forward", "richardson", "complex"]
LOWER, UPPER = np.array([0.0, -2.0, 0.1, 0.7]), np.array([1.0, -1.0, 0.3, np.inf])
POINTS = {
    "lower corner": LOWER,
    "mixed corner": np.array([1.0, -2.0, 0.3, 0.7]),
    "just inside": np.array([1e-12, -1 - 1e-9, 0.3 - 1e-6, 0.7 + 1e-4]),
}
V = np.array([1.0, 0.5, -2.0, -1.0])


def energy(x):
    return np.exp(x[0] * x[1]) + np.sin(x[2] + x[3]) * x[0] + np.sum(x**3)


def field(x):
    return np.exp(x) * np.roll(x, 1)


OPERATORS = [
    (di.gradient, energy, {}),
    (di.jacobian, field, {}),
    (di.pushforward, field, {"tangent": V}),
    (di.pullback, field, {"cotangent": V}),
    (di.hessian, energy, {}),
    (di.hvp, energy, {"tangent": V}),
]


def assert_inside(points, lower, upper):
    points = np.real(points).astype(float)
    assert np.all((lower <= points) & (points <= upper))


@pytest.mark.parametrize("point", POINTS)
@pytest.mark.parametrize("method", METHODS)
def test_every_operator(method, point):
    x, backend = POINTS[point], di.FiniteDiff(method, bounds=(LOWER, UPPER))
    for operator, f, seed in OPERATORS:
        watched = Watched(f)
        assert_allclose(operator(watched, x, backend=backend, **seed), operator(f, x, **seed), atol=2e-4)
        assert_inside(watched.points, LOWER, UPPER)


@pytest.mark.filterwarnings("ignore::diface.AccuracyWarning")
@pytest.mark.parametrize("method", METHODS)
def test_a_scalar_in_a_narrow_interval_or_with_a_large_step(method):
    for t, bounds, step in [(1.0, (1, 1.001), None), (1.0005, (1, 1.001), 0.1), (2.0, (None, 2), None)]:
        f = Watched(np.exp)
        backend = di.FiniteDiff(method, step, bounds)
        assert_allclose(
            di.value_derivative_and_second_derivative(f, t, backend=backend), np.exp(t), rtol=1e-3
        )
        assert_allclose(di.derivative(f, t, backend=backend), np.exp(t), rtol=1e-3)
        assert_inside(f.points, bounds[0] or -np.inf, bounds[1])


@pytest.mark.filterwarnings("ignore::diface.AccuracyWarning")
@pytest.mark.parametrize("method", METHODS)
def test_float32_does_not_round_across(method):
    x, f = np.float32([0.1001, 0.2999]), Watched(lambda x: np.sum(x**2))
    backend = di.FiniteDiff(method, step=1.0, bounds=(0.1, 0.3))
    assert_allclose(di.hessian(f, x, backend=backend), 2 * np.eye(2), atol=1e-2)
    assert_inside(f.points, 0.1, 0.3)


def test_prepared_sparse_and_compared():
    backend, x = di.FiniteDiff(bounds=optimize.Bounds(LOWER, UPPER)), POINTS["mixed corner"]
    f, g = Watched(field), Watched(energy)
    pattern = np.eye(4, dtype=bool) | np.roll(np.eye(4, dtype=bool), 1, axis=0)
    assert_allclose(di.prepare_jacobian(f, LOWER, backend=backend)(x), di.jacobian(field, x), atol=1e-7)
    sparse = di.jacobian(f, x, backend=di.Sparse(backend, pattern))
    assert_allclose(sparse.toarray(), di.jacobian(field, x), atol=1e-6)
    sparse = di.prepare_jacobian(f, x, backend=di.Sparse(backend, pattern))(LOWER)
    assert_allclose(sparse.toarray(), di.jacobian(field, LOWER), atol=1e-6)
    forward = di.FiniteDiff("forward", bounds=(LOWER, UPPER))
    assert_allclose(
        di.hessian(g, x, backend=di.SecondOrder(forward, backend)), di.hessian(energy, x), atol=1e-3
    )
    assert compare("hessian", g, x, backends=[backend, forward]).ok
    assert_inside(f.points + g.points, LOWER, UPPER)


def test_under_jit():
    def f(x):
        return jnp.sum(jnp.where((x < 0) | (x > 1), jnp.nan, x**3))

    backend, x = di.FiniteDiff(bounds=(0, 1)), jnp.array([0.0, 1.0])
    both = jax.jit(lambda x: di.value_gradient_and_hessian(f, x, backend=backend)[1:])(x)
    assert_allclose(both[0], [0, 3], atol=1e-2)
    assert_allclose(both[1], np.diag([0, 6]), atol=1e-2)


def test_bounds_for_a_container_and_with_gaps():
    def f(p):
        assert p["scale"] >= 0
        assert p["shares"].max() <= 1
        return p["scale"] + np.sum(p["shares"] ** 2)

    p = {"scale": 0.0, "shares": np.ones(2)}
    for bounds in [({"scale": 0.0, "shares": np.zeros(2)}, 1), ([0, None, None], [None, 1, 1])]:
        gradient = di.gradient(f, p, backend=di.FiniteDiff(bounds=bounds))
        assert_allclose(di.ravel(gradient)[0], [1, 2, 2])


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ((1, 2), "outside its bounds"),
        ((3, 0), "above its upper"),
        (([0.5, 0], [0.5, 9]), "are equal"),
        (([0, 0, 0], 9), "2 entries"),
        ([(0, 1), (2, 9)], r"zip\(\*bounds\)"),
        (1.0, "a pair"),
    ],
)
def test_bad_bounds(bounds, message):
    f = Watched(np.sum)
    with pytest.raises(di.DifaceError, match=message):
        di.gradient(f, np.array([0.5, 5.0]), backend=di.FiniteDiff(bounds=bounds))
    assert len(f.points) <= (message == "are equal")


@pytest.mark.parametrize(("order", "gap"), [(1, 1e-4), (1, 1e-5), (1, 1e-7), (2, 1e-4), (2, 1e-5)])
def test_a_singularity_at_a_bound(order, gap):
    operator, p = (di.derivative, di.second_derivative)[order - 1], 1 - gap
    found = operator(lambda p: np.log(1 - p), p, backend=di.FiniteDiff(bounds=(0, 1)))
    assert_allclose(found, -1 / (1 - p) ** order, 1e-4)


@pytest.mark.parametrize(
    "option", [{"step": {"b": 0.5, "a": 1e-6}}, {"bounds": ({"b": 0.0, "a": 1.0}, None)}]
)
def test_keys_in_another_order_are_refused(option):
    with pytest.raises(di.DifaceError, match="key 'a'"):
        di.gradient(lambda p: p["a"] ** 3 + p["b"], {"a": 1.0, "b": 1.0}, backend=di.FiniteDiff(**option))
