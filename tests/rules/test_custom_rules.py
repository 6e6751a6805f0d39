import ctypes
import ctypes.util
import dataclasses
import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.integrate
import scipy.optimize
import scipy.sparse
import scipy.special

import diface as di
from support import EXACT, EXECUTORS, assert_close, check_rule

X = np.array([0.3, -0.7, 1.1])
A = np.array([[1.0, 2.0, -1.0], [0.5, 0.0, 3.0]])


def sealed(x):
    """Nothing can follow a value through bytes."""
    return np.frombuffer(np.asarray(x).tobytes(), np.asarray(x).dtype).reshape(np.shape(x))


def box(x):
    return A @ np.sin(sealed(x))


RULES = {
    "jacobian": lambda x: A * np.cos(x),
    "pushforward": lambda x, tangent: A @ (np.cos(x) * tangent),
    "pullback": lambda x, cotangent: np.cos(x) * (cotangent @ A),
}
ruled = di.custom_rule(box, pullback=RULES["pullback"])


def cube_rule(x, tangent):
    return 3 * x**2 * tangent


@functools.partial(di.custom_rule, pushforward=cube_rule)
def cube(x):
    """The third power."""
    return sealed(x) ** 3


@pytest.mark.parametrize("kind", RULES)
def test_any_one_rule_gives_every_derivative(kind):
    check_rule(di.custom_rule(box, **{kind: RULES[kind]}), X)


@pytest.mark.parametrize("backend", EXACT)
@pytest.mark.parametrize("inner", ["finite_diff", "tape"])
def test_an_inner_backend_gives_first_and_second_order(backend, inner):
    g = di.differentiate_with(box if inner == "finite_diff" else lambda x: A @ np.sin(x), inner)
    assert_close(di.jacobian(g, X, backend=backend), A * np.cos(X), 1e-7)
    hessian = di.hessian(lambda x: np.sum(g(x) ** 2), X, backend=backend)
    assert_close(hessian, di.hessian(lambda x: np.sum((A @ np.sin(x)) ** 2), X), 1e-5)
    second = di.second_derivative(lambda t: g(t * X), 1.0, backend=backend)
    assert_close(second, -A @ (np.sin(X) * X**2), 1e-5)


def test_a_wrapped_function_is_the_function():
    assert (cube(2.0), cube.__name__, cube.__doc__) == (8.0, "cube", "The third power.")
    assert pickle.loads(pickle.dumps(cube)) is cube
    copy = pickle.loads(pickle.dumps(di.differentiate_with(box, "finite_diff")))
    assert_close(di.jacobian(copy, X), A * np.cos(X), 1e-7)
    assert_close(pickle.loads(pickle.dumps(di.prepare_derivative(cube, 1.0)))(2.0), 12.0)


def test_finite_differences_ignore_the_rule():
    wrong = di.custom_rule(np.sin, pushforward=lambda x, tangent: 7 * tangent)
    assert di.derivative(wrong, 0.0, backend="tape") == 7
    assert_close(di.derivative(wrong, 0.0, backend="finite_diff"), 1.0, 1e-7)


def test_third_order_follows_from_a_rule_that_calls_its_function():
    exp = di.custom_rule(lambda x: np.exp(sealed(x)), pushforward=lambda x, tangent: exp(x) * tangent)
    assert_close(di.derivative(lambda x: di.second_derivative(lambda t: exp(2 * t), x), 0.5), 8 * np.e)


@pytest.mark.parametrize("backend", EXACT)
def test_a_rule_that_cannot_be_differentiated_gives_no_second_order(backend):
    g = di.custom_rule(lambda x: sealed(x) ** 2, pushforward=lambda x, tangent: 2 * sealed(x) * tangent)
    assert di.derivative(g, 3.0, backend=backend) == 6
    with pytest.raises(di.NoRuleError, match="higher derivative"):
        di.second_derivative(g, 3.0, backend=backend)


@dataclasses.dataclass
class Spring:
    k: float
    rest: np.ndarray
    name: str = "spring"


def energy(spring, label, x, *, scale=1.0):
    stretch = sealed(x) - sealed(spring.rest)
    return {
        "energy": scale * sealed(spring.k) * np.sum(stretch**2),
        "stretch": stretch,
        "count": 3,
        "label": label,
    }


def energy_pullback(spring, label, x, *, cotangent, scale=1.0):
    w, stretch = scale * cotangent["energy"], x - spring.rest
    dx = 2 * w * spring.k * stretch + cotangent["stretch"]
    return Spring(w * np.sum(stretch**2), -dx, None), dx


@pytest.mark.parametrize("backend", EXACT)
@pytest.mark.parametrize("wrap", ["rule", "backend"])
def test_containers_keywords_and_several_arguments(backend, wrap):
    if wrap == "rule":
        g = di.custom_rule(energy, pullback=energy_pullback, argnums=(0, 2))
    else:
        g = di.differentiate_with(energy, "finite_diff", argnums=(0, 2))

    def f(p):
        out = g(Spring(p[0], A[0] * p[1]), "a", x=p, scale=2.0)
        assert out["label"] == "a"
        return out["energy"] * out["count"] + out["stretch"]

    def plain(p):
        return 6 * p[0] * np.sum((p - A[0] * p[1]) ** 2) + p - A[0] * p[1]

    assert_close(di.jacobian(f, X, backend=backend), di.jacobian(plain, X), 1e-7)


@pytest.mark.parametrize("kind", ["jacobian", "pushforward", "pullback"])
def test_a_prepared_object_is_a_rule(kind):
    def f(a, b):
        return {"s": a * np.sum(b), "t": np.sin(b)}

    g = di.custom_rule(f, argnums=(0, 1), **{kind: getattr(di, f"prepare_{kind}")(f, 1.0, X, argnums=(0, 1))})

    def loss(h, x):
        out = h(x[0], 2 * x)
        return out["s"] * np.sum(out["t"])

    for operator in (di.gradient, di.hessian):
        assert_close(operator(loss, g, X, argnums=1), operator(loss, f, X, argnums=1))


@pytest.mark.parametrize(
    "rule",
    [
        {"jacobian": lambda z: np.diag(2 * z)},
        {"pushforward": lambda z, tangent: 2 * z * tangent},
        {"pullback": lambda z, cotangent: np.conj(2 * z) * cotangent},
    ],
)
def test_complex_rules_keep_the_adjoint_convention(rule):
    check_rule(di.custom_rule(lambda z: sealed(z) ** 2, **rule), X + 1j * X[::-1], jax="pullback" in rule)


def test_sparse_around_a_rule_and_a_sparse_rule():
    g = di.custom_rule(cube, jacobian=lambda x: scipy.sparse.diags_array(3 * x**2))
    jacobian = di.jacobian(lambda x: np.concatenate([g(x[:2]), x[2:] ** 2]), X, backend=di.Sparse())
    assert_close(jacobian.toarray(), np.diag([*(3 * X[:2] ** 2), 2 * X[2]]))
    assert jacobian.nnz <= 5


def test_a_sparse_rule_gives_second_order():
    sine = di.custom_rule(lambda x: np.sin(sealed(x)), jacobian=lambda x: scipy.sparse.diags_array(np.cos(x)))
    assert_close(di.hessian(lambda x: np.sum(sine(x)), X), np.diag(-np.sin(X)))


@pytest.mark.parametrize("kind", ["sparse", "table"])
def test_a_backend_takes_and_returns_matrices_and_tables(kind):
    square = di.differentiate_with(lambda a: a * a, "finite_diff")

    def f(x):
        if kind == "sparse":
            return square(scipy.sparse.diags_array(x, format="csr")) @ np.ones(3)
        return square(pd.DataFrame({"a": x, "b": 2 * x}))["a"].to_numpy()

    assert_close(di.jacobian(f, X, backend="tape"), np.diag(2 * X), 1e-7)


@pytest.mark.parametrize("backend", EXACT)
def test_a_result_written_to_out_keeps_its_derivative(backend):
    sine = di.differentiate_with(np.sin, "finite_diff")

    def f(x):
        buffer = np.zeros(3)
        sine(x, out=buffer)
        return sine(buffer, out=buffer) @ x

    wanted = np.sin(np.sin(X)) + X * np.cos(np.sin(X)) * np.cos(X)
    assert_close(di.prepare_gradient(f, X + 1, backend=backend)(X), wanted, 1e-7)


@pytest.mark.parametrize("limit", [0, 100])
@pytest.mark.parametrize(("kind", "mode"), [("pushforward", "reverse"), ("pullback", "forward")])
def test_the_other_mode_is_built_in_blocks(kind, mode, limit, monkeypatch):
    monkeypatch.setattr("diface._rules.black_box.MAX_MATRIX", limit)
    monkeypatch.setattr("diface._rules.black_box._BLOCK", 3 * (kind == "pushforward"))
    g = di.custom_rule(box, **{kind: RULES[kind]})
    assert_close(di.jacobian(g, X, backend=di.Tape(mode=mode)), A * np.cos(X))


def test_an_infinite_entry_stays_in_its_place():
    g = di.custom_rule(np.sqrt, jacobian=lambda x: np.diag([np.inf, 0.25]))
    np.testing.assert_array_equal(di.jacobian(g, np.array([0.0, 4.0])), np.diag([np.inf, 0.25]))


@pytest.mark.parametrize("backend", EXACT)
@pytest.mark.parametrize("kind", RULES)
@pytest.mark.parametrize("result", [np.ones(5), None])
def test_a_rule_with_a_wrong_shape_is_named(backend, kind, result):
    g = di.custom_rule(box, **{kind: lambda x, **seed: result})
    with pytest.raises(di.ShapeError, match=f"{kind} rule of box"):
        di.jacobian(g, X, backend=backend)


@pytest.mark.parametrize("backend", EXACT)
def test_a_rule_loses_no_derivative_outside_argnums(backend):
    product = di.custom_rule(lambda a, b: sealed(a) * float(b), jacobian=lambda a, b: b)
    with pytest.raises(di.NoRuleError, match="argnums"):
        di.derivative(lambda t: product(t, t), 2.0, backend=backend)
    assert di.prepare_derivative(product, 2.0, 3.0, backend=backend)(1.0, 5.0) == 5


def test_a_rule_loses_no_derivative_on_another_branch():
    g = di.custom_rule(lambda a, b: a if a > 0 else a * b, jacobian=lambda a, b: 1.0 if a > 0 else b)
    prepared = di.prepare_derivative(lambda t: g(t, 2 * t), 1.0, backend="tape")
    assert prepared(3.0) == 1
    with pytest.raises(di.NoRuleError, match="argnums"):
        prepared(-1.0)


@pytest.mark.parametrize("backend", [di.Tape(mode="forward"), di.Tape(mode="reverse"), "jax"])
def test_a_backend_differentiates_for_whatever_reaches_the_function(backend):
    quad = di.differentiate_with(scipy.integrate.quad, "finite_diff")

    def f(p):
        return quad(lambda t, scale: scale * np.exp(-p[0] * t), 0, p[1], args=(p[2],))[0]

    want = di.value_gradient_and_hessian(lambda p: p[2] * (1 - np.exp(-p[0] * p[1])) / p[0], X)
    for found, exact in zip(di.value_gradient_and_hessian(f, X, backend=backend), want):
        assert_close(found, exact, 1e-5)


@pytest.mark.parametrize("outer", ["forward", "reverse"])
@pytest.mark.parametrize("inner", ["forward", "reverse"])
def test_a_mixed_derivative_for_an_argument_and_a_closure(outer, inner):
    def slope(b):
        g = di.differentiate_with(lambda a: np.sin(sealed(a * b)), "finite_diff")
        return di.jacobian(g, 0.5, backend=di.Tape(mode=inner))

    assert_close(di.jacobian(slope, 2.0, backend=di.Tape(mode=outer)), np.cos(1) - np.sin(1), 1e-5)


def test_a_list_of_numbers_is_one_vector_to_a_rule():
    square = A[:, :2]
    g = di.custom_rule(lambda v: square @ sealed(v), jacobian=lambda v: square)
    assert_close(di.jacobian(lambda p: g([p[0], 2]), X[:1]), square[:, :1])
    of_two = di.custom_rule(lambda a, b: square @ [a, b], jacobian=lambda a, b: square, argnums=(0, 1))
    with pytest.raises(di.ShapeError, match="a block for each"):
        di.jacobian(lambda p: of_two(*p), X[:2])


def test_a_wrapped_ode_solver_and_a_numba_function():
    numba = pytest.importorskip("numba")
    times, twice = np.array([0.5, 1.0]), di.differentiate_with(numba.njit(lambda x: 2 * x), "finite_diff")
    solve = di.differentiate_with(scipy.integrate.solve_ivp, "finite_diff")

    def f(rate):
        return twice(solve(lambda t, y: -rate * y, (0, 1), [1.0], t_eval=times, rtol=1e-10, atol=1e-12).y[0])

    assert_close(di.prepare_derivative(f, 1.0)(2.0), -2 * times * np.exp(-2 * times), 1e-6)


def test_numpy_code_may_call_a_wrapped_jax_function():
    g = di.differentiate_with(lambda x: jnp.sin(x.at[0].set(0.0)), "jax")
    assert_close(di.jacobian(lambda x: g(np.array(x)), X, backend="tape"), np.diag([0, *np.cos(X[1:])]))


def test_a_traced_random_key_may_be_an_argument():
    g = di.custom_rule(
        lambda x, key: x * jax.random.normal(key), jacobian=lambda x, key: jax.random.normal(key)
    )
    assert_close(jax.jit(jax.grad(g))(1.0, jax.random.key(0)), jax.random.normal(jax.random.key(0)), 1e-6)


def test_a_method_may_belong_to_an_object_with_other_variables():
    @dataclasses.dataclass
    class Model:
        weight: float

        @functools.partial(di.custom_rule, pushforward=lambda self, x, tangent: 2 * x * tangent, argnums=1)
        def square(self, x):
            return sealed(x) ** 2

    assert di.gradient(lambda model: model.square(model.weight), Model(3.0)).weight == 6


@pytest.mark.parametrize("backend", EXACT)
def test_each_call_keeps_the_state_that_it_saw(backend):
    def f(x):
        total, state, weights = 0.0, {}, np.zeros(1)
        g = di.differentiate_with(lambda z: k * state["c"] * weights[0] * sealed(z), "finite_diff")
        for k in (1.0, 2.0, 3.0):
            state["c"] = weights[0] = k
            total = total + g(x)
        return total

    assert_close(di.derivative(f, 1.0, backend=backend), 36.0, 1e-7)
    assert_close(di.prepare_derivative(f, 1.0, backend=backend).with_value(2.0), (72.0, 36.0), 1e-7)


def test_a_prepared_object_watches_what_a_rule_captures():
    slope = np.array([2.0])
    g = di.custom_rule(lambda x: slope[0] * sealed(x), pushforward=lambda x, tangent: slope[0] * tangent)
    prepared = di.prepare_derivative(lambda x: g(x) * x, 1.0)
    slope[0] = 5.0
    assert prepared(1.0) == 10


def test_one_jacobian_serves_all_seeds():
    calls = []
    g = di.custom_rule(box, jacobian=lambda x: calls.append(1) or A * np.cos(x))
    di.jacobian(g, X)
    assert len(calls) == 1


def _sine():
    sine = ctypes.CDLL(ctypes.util.find_library("m")).sin
    sine.argtypes, sine.restype = [ctypes.c_double], ctypes.c_double
    return sine


ADVISED = {
    "struve": (lambda x: scipy.special.struve(0, x), lambda x: 2 / np.pi - scipy.special.struve(1, x)),
    "quad": (lambda x: scipy.integrate.quad(np.cos, 0, x)[0], np.cos),
    "brentq": (lambda x: scipy.optimize.brentq(lambda y: y**2 - x, 0, 9, xtol=1e-15), lambda x: 0.5 / x**0.5),
    "ctypes": (lambda x: _sine()(x), np.cos),
}


@pytest.mark.parametrize("backend", [*EXECUTORS, "jax"])
@pytest.mark.parametrize("name", ADVISED)
def test_the_advice_in_an_error_works(backend, name):
    fn, slope = ADVISED[name]
    g = di.differentiate_with(fn, "finite_diff")
    prepared = di.prepare_derivative(lambda x: g(2 * x) + x, 0.5, backend=backend)
    assert_close(prepared(0.8), 2 * slope(1.6) + 1, 1e-6)


def test_a_black_box_works_under_jit_vmap_and_grad():
    def loss(x):
        return jnp.sum(jnp.tanh(ruled(x)))

    def plain(x):
        return jnp.sum(jnp.tanh(A @ jnp.sin(x)))

    with jax.enable_x64(True):
        points = jnp.stack([X, 2 * X])
        for transform in (lambda f: jax.vmap(jax.grad(f)), lambda f: jax.vmap(jax.hessian(f))):
            assert_close(jax.jit(transform(loss))(points), jax.jit(transform(plain))(points), 1e-12)
        assert_close(di.gradient(loss, X, backend="tape"), jax.grad(plain)(X))
    assert_close(jax.jit(jax.grad(loss))(jnp.asarray(X)), di.gradient(plain, X), 1e-5)


def test_jax_code_stays_on_the_device():
    g = di.custom_rule(lambda x: x.at[0].set(0.0), pullback=lambda x, cotangent: 2 * cotangent.at[0].set(0.0))
    jacobian = jax.jit(jax.jacfwd(g))
    assert "callback" not in jacobian.lower(jnp.ones(2)).as_text()
    assert_close(jacobian(jnp.ones(2)), np.diag([0.0, 2.0]))
    assert_close(di.jacobian(g, jnp.ones(2), backend="tape"), np.diag([0.0, 2.0]))


def test_a_black_box_that_wants_a_definite_matrix_can_be_jitted():
    g = di.differentiate_with(lambda a: np.linalg.cholesky(sealed(a))[1, 1], "finite_diff")
    assert_close(jax.jit(g)(4 * jnp.eye(2)), 2.0)


@pytest.mark.gpu
def test_a_black_box_runs_from_a_gpu():
    x = jax.device_put(jnp.asarray(X), jax.devices("gpu")[0])
    assert_close(jax.jit(jax.jacrev(ruled))(x), A * np.cos(X), 1e-5)


def test_torch_differentiates_through_a_rule():
    torch = pytest.importorskip("torch")
    x = torch.tensor(X)
    assert_close(di.jacobian(ruled, x, backend="torch"), A * np.cos(X))
    assert_close(di.hessian(lambda x: cube(x).sum(), x, backend="torch"), np.diag(6 * X))
    inside = di.differentiate_with(torch.sin, "torch")
    assert_close(di.jacobian(lambda x: inside(np.array(x)), X, backend="tape"), np.diag(np.cos(X)))


def test_bad_options_are_refused():
    with pytest.raises(ValueError, match="needs a rule"):
        di.custom_rule(box)
    with pytest.raises(di.UnsupportedTypeError, match="jacobian must be callable"):
        di.custom_rule(box, jacobian=A)
    with pytest.raises(di.BackendUnavailableError):
        di.differentiate_with(box, "finite")
    with pytest.raises(ValueError, match="argnums"):
        di.gradient(di.differentiate_with(np.sum, "tape", argnums=9), X)


def routine(x, work):
    work += np.sin(sealed(x))
    x *= 2
    return np.sum(sealed(x) ** 2)


@pytest.mark.parametrize("backend", EXACT)
def test_what_a_routine_writes_into_its_arguments(backend):
    def using(wrapped, weight):
        def f(x):
            work = np.ones(3)
            total = wrapped(x, work)
            return total + weight * (work @ x) if weight else total

        return f

    f, wanted = (
        using(di.differentiate_with(routine, "finite_diff"), 1),
        8 * X + 2 + 2 * np.sin(X) + 2 * X * np.cos(X),
    )
    assert_close(di.gradient(f, X, backend=backend), wanted, 1e-7)
    value, gradient = di.prepare_gradient(f, X + 1, backend=backend).with_value(X)
    assert_close(value, f(X.copy()))
    assert_close(gradient, wanted, 1e-7)

    ruled = di.custom_rule(routine, jacobian=lambda x, work: 8 * x)
    assert_close(di.gradient(using(ruled, 0), X, backend=backend), 8 * X)
    with pytest.raises(di.NoRuleError, match="wrote into an argument"):
        di.gradient(using(ruled, 1), X, backend=backend)
