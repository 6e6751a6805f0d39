"""Every operator in every form on every backend, against derivatives worked out by hand."""

from collections import namedtuple

import numpy as np
import pytest

import diface as di
from support import BACKENDS, assert_close, tolerance

X, V, W = np.array([0.5, -1.5, 2.0]), np.array([1.0, 2.0, -1.0]), np.array([3.0, -2.0])
Pair = namedtuple("Pair", "a b")


def curve(t):
    return np.sin(t * W)


def field(x):
    return np.stack([x[0] * x[1], np.exp(x[2]) + x[0]])


def energy(x):
    return x[0] ** 2 * x[1] + np.sin(x[2])


J = np.array([[X[1], X[0], 0], [1, 0, np.exp(X[2])]])
G = np.array([2 * X[0] * X[1], X[0] ** 2, np.cos(X[2])])
H = np.array([[2 * X[1], 2 * X[0], 0], [2 * X[0], 0, 0], [0, 0, -np.sin(X[2])]])
CASES = {
    "derivative": ("value_and_derivative", curve, 0.3, {}, [W * np.cos(0.3 * W)]),
    "gradient": ("value_and_gradient", energy, X, {}, [G]),
    "jacobian": ("value_and_jacobian", field, X, {}, [J]),
    "pushforward": ("value_and_pushforward", field, X, {"tangent": V}, [J @ V]),
    "pullback": ("value_and_pullback", field, X, {"cotangent": W}, [W @ J]),
    "second_derivative": (
        "value_derivative_and_second_derivative",
        curve,
        0.3,
        {},
        [W * np.cos(0.3 * W), -(W**2) * np.sin(0.3 * W)],
    ),
    "hessian": ("value_gradient_and_hessian", energy, X, {}, [G, H]),
    "hvp": ("value_gradient_and_hvp", energy, X, {"tangent": V}, [G, H @ V]),
}
MODES = [di.Tape(mode="forward"), di.Tape(mode="reverse", chunk_size=2), di.Tape(compile=False)]


@pytest.mark.parametrize(
    "backend", [*BACKENDS, "auto", *MODES, di.JAX(mode="forward", chunk_size=2)], ids=str
)
@pytest.mark.parametrize("name", CASES)
def test_all_forms_agree_with_the_formula(name, backend):
    with_value, f, x, seed, want = CASES[name]
    prepared = getattr(di, f"prepare_{name}")(f, x * 0.5, backend=backend)
    tol = tolerance(backend)
    assert_close(getattr(di, name)(f, x, backend=backend, **seed), want[-1], tol)
    for _ in range(2):
        assert_close(prepared(x, **seed), want[-1], tol)
    for got in getattr(di, with_value)(f, x, backend=backend, **seed), prepared.with_value(x, **seed):
        for part, expected in zip(got, [f(x), *want], strict=True):
            assert_close(part, expected, tol)
    assert prepared.info.preparations == 1


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", CASES)
def test_aux_is_carried_along(name, backend):
    with_value, f, x, seed, want = CASES[name]

    def with_aux(x):
        return f(x), {"double": 2 * x, "count": 3, "label": "text"}

    options = {"backend": backend, "has_aux": True}
    prepared = getattr(di, f"prepare_{name}")(with_aux, x * 0.5, **options)
    (y, first_aux), *_ = getattr(di, with_value)(with_aux, x, **options, **seed)
    derivative, second_aux = prepared(x, **seed)
    assert_close(y, f(x))
    assert_close(derivative, want[-1], tolerance(backend))
    for aux in first_aux, second_aux:
        assert_close(aux["double"], 2 * x)
        assert (type(aux["count"]), aux["count"], aux["label"]) == (int, 3, "text")


@pytest.mark.parametrize("outer", BACKENDS)
@pytest.mark.parametrize("inner", BACKENDS)
def test_any_pair_gives_second_derivatives(outer, inner):
    backend = di.SecondOrder(outer, inner)
    tol = max(tolerance(outer), tolerance(inner))
    assert_close(di.hvp(energy, X, tangent=V, backend=backend), H @ V, tol)
    assert_close(di.prepare_hessian(energy, X + 1, backend=backend)(X), H, tol)
    assert_close(di.second_derivative(np.sin, 0.3, backend=backend), -np.sin(0.3), tol)


@pytest.mark.parametrize("backend", BACKENDS)
def test_argnums_in_any_order(backend):
    def f(a, label, b, c):
        return np.sum(a * b**2) * c * len(label)

    args = (X, "ab", V, 3.0)
    prepared = di.prepare_gradient(f, *args, argnums=(-1, 0), backend=backend)
    for dc, da in di.gradient(f, *args, argnums=(3, 0), backend=backend), prepared(*args), prepared(*args):
        assert type(dc) is float
        assert_close(dc, 2 * np.sum(X * V**2), tolerance(backend))
        assert_close(da, 6 * V**2, tolerance(backend))


@pytest.mark.parametrize("backend", [*BACKENDS, di.Tape(mode="reverse")], ids=str)
def test_jacobian_nests_x_inside_y(backend):
    got = di.jacobian(lambda p: {"s": p.a * p.b[0], "v": [p.b * 2]}, Pair(3.0, W), backend=backend)
    assert type(got["s"]) is Pair and type(got["v"]) is list
    for part, want in zip([*got["s"], *got["v"][0]], [W[0], [3, 0], [0, 0], 2 * np.eye(2)], strict=True):
        assert_close(part, want, tolerance(backend))


@pytest.mark.parametrize("backend", BACKENDS)
def test_degenerate_shapes(backend):
    assert di.jacobian(lambda x: x * 2, np.zeros((0, 2)), backend=backend).shape == (0, 2, 0, 2)
    assert di.prepare_jacobian(lambda x: x[:0], X, backend=backend)(X).shape == (0, 3)
    assert di.hessian(np.sum, np.zeros(0), backend=backend).shape == (0, 0)
    assert_close(di.prepare_hessian(lambda x: 7, X, backend=backend)(X), np.zeros((3, 3)))
    gradient = di.gradient(lambda x: x**2, np.array(3.0), backend=backend)
    assert type(gradient) is np.ndarray and gradient == pytest.approx(6)
    assert di.gradient(lambda a, b: b * 2, X, 1.0, argnums=(0, 1), backend=backend)[0].tolist() == [0, 0, 0]


def test_mode_follows_the_shape():
    for backend in "tape", "jax":
        assert di.prepare_jacobian(field, X, backend=backend).info.mode == "reverse"
        assert di.prepare_jacobian(lambda x: np.tile(x, 2), X, backend=backend).info.mode == "forward"


@pytest.mark.parametrize("backend", ["tape", "jax"])
def test_nested_derivatives_are_not_confused(backend):
    def outer(x):
        return x * di.derivative(lambda y: x + y, 1.0, backend=backend)

    assert di.derivative(outer, 1.0, backend=backend) == 1.0
    third = di.prepare_derivative(
        lambda t: di.second_derivative(np.sin, t, backend=backend), 0.1, backend=backend
    )
    assert_close(third(0.7), -np.cos(0.7))


@pytest.mark.parametrize("backend", BACKENDS)
def test_linearize_keeps_its_point(backend):
    x = X.copy()
    lin = di.linearize(field, x, backend=backend)
    x[:] = 0
    tol = tolerance(backend)
    assert_close(lin.value, field(X))
    assert_close(lin.pushforward(V), J @ V, tol)
    assert_close(lin.pullback(W), W @ J, tol)
    assert_close(lin.operator @ np.eye(3), J, tol)
    assert_close(lin.operator.H @ (1j * W), 1j * W @ J, tol)


@pytest.mark.parametrize("backend", [*BACKENDS, di.Tape(mode="reverse")], ids=str)
def test_jacobian_at_a_complex_point_needs_holomorphy(backend):
    z = np.array([1 + 2j, -0.5j])
    assert_close(
        di.prepare_jacobian(np.exp, z * 2, backend=backend)(z), np.diag(np.exp(z)), tolerance(backend)
    )
    with pytest.raises(di.NoRuleError, match="holomorphic"):
        di.prepare_jacobian(np.conj, z, backend=backend)(z)
    with pytest.raises(di.NoRuleError, match="holomorphic"):
        di.derivative(abs, 1 + 1j, backend=backend)
