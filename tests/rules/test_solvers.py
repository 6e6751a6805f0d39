import dataclasses
import math
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse.linalg

import diface as di
from support import BACKENDS, EXACT, EXECUTORS, assert_close, check_rule, tolerance

A = np.array([[3.0, 1.0, 0.0], [-2.0, 4.0, 0.5], [0.0, 1.5, 2.0]])
P = np.array([0.4, 1.3, 0.8])


def square_root(p):
    return di.root(lambda x, p: x**2 - p, 1.0, p)


SQUARE_ROOTS = {
    "argument": square_root,
    "closure": lambda p: di.root(lambda x: x**2 - p, 1.0),
    "fixed_point": lambda p: di.fixed_point(lambda x: (x + p / x) / 2, 1.0),
    "argmin": lambda p: di.argmin(lambda x: x**3 / 3 - p * x, 1.0),
    "solver": lambda p: di.root(lambda x: x**2 - p, 1.0, solver=lambda g, x0: scipy.optimize.brentq(g, 0, 9)),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", SQUARE_ROOTS)
def test_closed_form_to_second_order(backend, name):
    found = di.value_derivative_and_second_derivative(SQUARE_ROOTS[name], 4.0, backend=backend)
    assert_close(found, (2.0, 0.25, -1 / 32), tolerance(backend))


def test_third_order():
    assert_close(di.derivative(lambda p: di.second_derivative(square_root, p), 4.0), 3 / 256)


@pytest.mark.parametrize(
    "f",
    [
        lambda p: di.root(lambda x: A @ x + p[0] * x**3 - p, np.zeros(3)),
        lambda p: di.fixed_point(lambda x, p: np.tanh(A @ x / 9 + p), np.zeros(3), p),
        lambda p: di.argmin(lambda x: np.sum((A @ x - p) ** 2) + np.sum(np.exp(p * x)), np.zeros(3)),
    ],
)
def test_unsymmetric_systems(f):
    check_rule(f, P)


def test_complex_unknowns():
    check_rule(lambda p: di.root(lambda z: z**2 + np.conj(z) / 9 - p, np.ones(2) + 1j), P[:2] + 2j, jax=False)
    assert_close(di.derivative(square_root, 4.0, backend=di.FiniteDiff(method="complex")), 0.25, 1e-13)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_guess_and_unused_parameters_get_zeros(backend):
    def f(x0, unused):
        return di.root(lambda v, _: [v[0] ** 2 - v[1] - 1, v[0] - v[1] ** 2 + 1], x0, unused).sum()

    for gradient in di.gradient(f, np.array([1.5, 1.5]), np.ones(2), argnums=(0, 1), backend=backend):
        assert_close(gradient, np.zeros(2), 1e-8)


@pytest.mark.parametrize("backend", EXACT)
def test_starting_at_the_solution(backend):
    assert_close(di.derivative(lambda p: di.root(lambda x: x**2 - p, p / 2), 4.0, backend=backend), 0.25)


@dataclasses.dataclass
class Line:
    slope: float
    offsets: np.ndarray


class Model:
    def __init__(self, line):
        self.line = line

    def residual(self, x):
        return x["a"] * self.line.slope - 1, np.exp(x["b"]) - self.line.offsets * x["a"]


@pytest.mark.parametrize("backend", EXACT)
def test_containers_and_objects(backend):
    def f(line):
        x = di.root(Model(line).residual, {"a": 1.0, "b": np.zeros(3), "tag": "kept"})
        assert x["tag"] == "kept"
        return x["a"] + x["b"].sum()

    gradient = di.gradient(f, Line(2.0, P), backend=backend)
    assert_close(gradient.slope, -1 / 4 - 3 / 2)
    assert_close(gradient.offsets, 1 / P)


def test_tied_unknowns_stay_tied():
    w = np.zeros((2, 3))
    found = di.argmin(lambda t: np.sum((t[0] - 1) ** 2) + np.sum(t[1] ** 2), di.tie((w, w.T)))
    assert_close(found.tree[1], np.full((3, 2), 0.5))


def test_the_solution_has_the_type_of_the_guess():
    assert type(square_root(4.0)) is float
    assert di.root(lambda v: [v[0] - 1, v[1] - 2], (0, 0)) == (1.0, 2.0)
    assert di.root(lambda x: x**2 - 2, np.ones((2, 1), np.float32)).dtype == np.float32
    on_jax = di.root(lambda x: x.at[0].add(1.0) - jnp.cos(x), jnp.ones(2))
    assert isinstance(on_jax, jax.Array)
    assert_close(on_jax, [0.0, 0.7390851], 1e-6)


@pytest.mark.parametrize("backend", [*EXECUTORS, "jax"])
def test_implicit_time_steps_keep_their_own_state(backend):
    def f(rate):
        u, t = np.ones(2), 0.0
        for _ in range(3):
            t += 0.5
            u[:] = di.root(lambda v: v - u + t * rate * v, u)  # noqa: B023
        return u[0]

    want = di.value_and_derivative(lambda r: 1 / ((1 + r / 2) * (1 + r) * (1 + 1.5 * r)), 2.0)
    assert_close(di.prepare_derivative(f, 1.0, backend=backend).with_value(2.0), want)


@pytest.mark.parametrize("backend", [*EXECUTORS, "jax"])
def test_a_prepared_call_follows_the_branch_at_the_solution(backend):
    def f(p):
        return di.root(lambda x: 2 * x - p if x > 0 else 5 * math.sinh(x) - p, 1.0)

    prepared = di.prepare_derivative(f, 1.0, backend=backend)
    assert_close([prepared(3.0), prepared(-5.0)], [0.5, 1 / math.sqrt(50)])


@pytest.mark.parametrize("backend", [*EXECUTORS, "jax"])
def test_a_prepared_call_raises_convergence_error(backend):
    prepared = di.prepare_derivative(square_root, 4.0, backend=backend)
    with pytest.raises(di.ConvergenceError, match="did not converge") as caught:
        prepared(-1.0)
    assert caught.value.residual == pytest.approx(caught.value.x**2 + 1)
    assert_close(prepared(9.0), 1 / 6)


def floating(u):
    """No end is held, so any constant can be added to a solution."""
    flux = np.diff(u) * (1 + np.arange(len(u) - 1) / 7)
    return np.diff(np.pad(flux, 1)) - 1e-3 * np.cos(np.pi * (np.arange(len(u)) + 0.5) / len(u))


SCALES = np.float32([3e-7, 0.7, 4e7])
SINGULAR = {
    "triple": (lambda y: y**3, 1.0),
    "at the root": (lambda y: y**3, 0.0),
    "scaled": (lambda y: 1e30 * (y - 2) ** 3, 1.0),
    "double, expanded": (lambda y: y**2 - 2 * y + 1, 3.0),
    "cosine": (lambda y: np.cos(y) - 1, 0.5),
    "one of two": (lambda v: np.array([v[0] + v[1] - 1, (v[0] - v[1]) ** 3]), np.array([2.0, 0.0])),
    "redundant": (lambda v: np.array([0.1, 0.3]) * (0.7 * v[0] + 0.9 * v[1] - 1), np.zeros(2)),
    "tiny gap": (lambda y: y**2 + 1e-20, 1.0),
    "asymptote": (np.exp, 0.0),
    "undefined": (lambda y: math.sqrt(y) + 1, 5.0),
    "critical": (lambda y: y - np.tanh(y), 1e9),
    "small kink": (lambda y: abs(1e6 * y) + 1, 1e-6),
    "small jump": (lambda y: 1e6 * y + (1 if y >= 0 else -1), 1e-6),
    "float32": (lambda y: np.exp(y) - 1 - y, np.float32(0.5)),
    "hidden by scale": (lambda v: (v / SCALES - 1) ** np.float32([1, 3, 1]) / SCALES[::-1], 2 * SCALES),
    "past a fold": (lambda u: 401**2 * np.diff(np.pad(u, 1), 2) + 4 * np.exp(u), np.zeros(400, np.float32)),
    "floating": (floating, np.zeros(3000)),
}


@pytest.mark.parametrize("name", SINGULAR)
def test_no_regular_root_is_an_error(name):
    with pytest.raises(di.ConvergenceError):
        di.root(*SINGULAR[name])


REGULAR = {
    "tiny root": (lambda y: y**3 - 1e-30, 1.0, 1e-10),
    "tiny residual": (lambda y: 1e-25 * (y**2 - 4), 1.0, 2.0),
    "huge residual": (lambda y: 1e25 * (y**2 - 2), 1.0, 2**0.5),
    "far away": (lambda y: (y - 1e9) ** 2 - 4, 1e9 + 5, 1e9 + 2),
    "zero": (np.sin, 0.5, 0.0),
    "overshoot": (np.arctan, 10.0, 0.0),
    "domain": (lambda y: np.log(y) + 9, 1.0, math.exp(-9)),
    "domain of math": (lambda y: math.log(y) - 1, 50.0, math.e),
    "flat guess": (lambda y: y**3 - 8, 0.0, 2.0),
    "narrow": (lambda y: np.tanh(1e12 * y), 0.0, 0.0),
    "kinks": (lambda v: np.maximum(v * [1, -1], 5 * v * [1, -1]), np.zeros(2), np.zeros(2)),
    "mixed scales": (lambda v: v**2 - np.array([1e16, 1e-16]), np.ones(2), np.array([1e8, 1e-8])),
}


@pytest.mark.parametrize("name", REGULAR)
def test_scaling_does_not_matter(name):
    f, x0, want = REGULAR[name]
    np.testing.assert_allclose(di.root(f, x0), want, rtol=1e-12, atol=1e-25)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scaled_rows_and_columns_leave_the_derivative_right(dtype):
    rows, columns = dtype([1e7, 1e-6, 1]), dtype([1e-8, 1e6, 1e-2])

    def f(p):
        return (
            di.root(lambda x: rows * (dtype(A) @ (x / columns) + (x / columns) ** 3 - p), columns) / columns
        )

    x, jacobian = di.value_and_jacobian(f, dtype(P))
    assert jacobian.dtype == dtype
    assert_close(jacobian, np.linalg.inv(A + np.diag(3 * x**2)), 100 * np.finfo(dtype).eps)


def test_an_ill_conditioned_system_is_not_singular():
    hilbert = scipy.linalg.hilbert(9)
    assert_close(di.root(lambda x: hilbert @ x - hilbert.sum(axis=1), np.zeros(9)), np.ones(9), 1e-3)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_singular_jacobian_gives_no_derivative(backend):
    with pytest.raises(di.ConvergenceError, match="singular"):
        di.derivative(lambda p: di.root(lambda y: y**3 - p, 0.5), 0.0, backend=backend)


def test_a_solver_is_not_believed():
    assert di.root(lambda x: x**2 - 4, 1.0, solver=scipy.optimize.fsolve) == 2
    with pytest.raises(di.ConvergenceError) as caught:
        di.root(lambda x: x**2 - 4, 1.0, solver=lambda g, x0: 2.001)
    assert (caught.value.x, caught.value.residual) == pytest.approx((2.001, 0.004001))
    assert di.root(lambda x: x**2 - 4, 1.0, solver=lambda g, x0: 2.001, tol=0.01) == 2


@pytest.mark.parametrize("f", [lambda v: v[0] ** 2 - v[1] ** 2, lambda v: -v @ v, lambda v: np.sum(v**4)])
def test_argmin_needs_a_strict_minimum(f):
    with pytest.raises(di.ConvergenceError):
        di.argmin(f, np.zeros(2))


def test_argmin_stays_where_f_is_defined():
    assert_close(di.argmin(lambda x: x - 2 * math.log(x), 50.0), 2.0)
    with pytest.raises(di.ConvergenceError, match="not finite"):
        di.argmin(lambda x: -x - 2 * np.log(x), -1.0, solver=lambda g, x0: -2.0)


def test_fixed_point_prefers_an_attractor_and_finds_others():
    assert di.fixed_point(lambda m: np.tanh(2 * m), 0.05) == pytest.approx(0.957504024)
    assert di.fixed_point(lambda x: 3 * x - 4, 0.0) == 2


@pytest.mark.parametrize(
    ("solve", "method"),
    [
        *((di.root, method) for method in ("lm", "newton", "krylov", "broyden1", "df-sane")),
        *((di.fixed_point, method) for method in ("iteration", "del2", "anderson")),
        *((di.argmin, method) for method in ("newton", "BFGS", "L-BFGS-B", "Nelder-Mead", "trust-ncg")),
    ],
)
def test_methods(solve, method):
    f = {di.root: lambda x: x - np.cos(x), di.fixed_point: np.cos, di.argmin: lambda x: x**2 / 2 - np.sin(x)}
    assert_close(solve(f[solve], 1.0, method=method), 0.7390851332151607, 1e-14)


def test_a_residual_that_only_differences_can_see_into():
    def f(p, backend):
        return di.root(lambda x, p: float.fromhex(float(x * x - p).hex()), 1.0, p, backend=backend)

    assert_close(di.derivative(f, 4.0, "finite_diff"), 0.25, 1e-7)
    with pytest.raises(di.NoRuleError, match='backend="finite_diff"'):
        di.derivative(f, 4.0, "auto")


def test_nested_solves():
    assert_close(di.second_derivative(lambda p: di.root(lambda x: square_root(x) - p, 1.0), 3.0), 2.0)


def chain(u, source):
    padded = np.concatenate([[0.0], u, [0.0]])
    return 3 * u + u**3 - 1.5 * padded[:-2] - 0.5 * padded[2:] - source


@pytest.mark.parametrize("backend", EXACT)
def test_a_large_system_is_factorised_once_for_all_seeds(backend, monkeypatch):
    n, factorisations, splu = 20_000, [], scipy.sparse.linalg.splu
    monkeypatch.setattr(
        scipy.sparse.linalg, "splu", lambda *a, **k: factorisations.append(1) or splu(*a, **k)
    )
    sources = np.random.default_rng(0).random((n, 3))
    u = di.root(chain, np.zeros(n), sources @ P)
    for_the_solve = len(factorisations)
    jacobian = di.jacobian(lambda p: di.root(chain, np.zeros(n), sources @ p), P, backend=backend)
    assert len(factorisations) <= 2 * for_the_solve + 1
    matrix = scipy.sparse.diags_array([-1.5, 3 + 3 * u**2, -0.5], offsets=[-1, 0, 1], shape=(n, n))
    assert_close(matrix @ jacobian, sources)


def test_a_large_minimum():
    def energy(u, p):
        return np.sum(np.diff(u) ** 2) + np.sum((u**2 - p) ** 2)

    assert_close(di.derivative(lambda p: di.argmin(energy, np.linspace(0.1, 1, 2000), p).mean(), 4.0), 0.25)
    with pytest.raises(di.ConvergenceError, match="saddle"):
        di.argmin(energy, np.zeros(2000), 4.0)


def test_under_jit_and_vmap():
    def f(p):
        return di.root(lambda x: jnp.exp(x) - p, 0.0)

    with jax.enable_x64(True):
        assert_close(jax.jit(jax.vmap(jax.grad(jax.grad(f))))(jnp.asarray(P)), -1 / P**2)
        assert_close(di.derivative(f, 2.0, backend="tape"), 0.5)
    assert_close(jax.jit(jax.grad(f))(2.0), 0.5, 1e-6)
    assert_close(jax.jit(jax.grad(lambda p: di.root(lambda x: np.exp(x) - p, 0.0)))(2.0), 0.5, 1e-6)
    with pytest.raises(di.ConvergenceError):
        jax.grad(f)(-1.0)


@pytest.mark.parametrize("kind", ["root", "fixed_point", "argmin"])
def test_against_optimistix(kind):
    optx = pytest.importorskip("optimistix")
    f, solve, method = {
        "root": (lambda x, p: A @ x + x**3 - p, optx.root_find, optx.Newton),
        "fixed_point": (lambda x, p: jnp.tanh(A @ x / 9 + p), optx.fixed_point, optx.FixedPointIteration),
        "argmin": (lambda x, p: jnp.sum((A @ x) ** 2 + jnp.exp(p * x)), optx.minimise, optx.BFGS),
    }[kind]

    def theirs(g, x0):
        return solve(lambda x, _: g(x), method(1e-12, 1e-12), x0, throw=False).value

    def ours(p, solver):
        return getattr(di, kind)(f, jnp.zeros(3), p, solver=solver)

    with jax.enable_x64(True), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        want = jax.jit(jax.jacrev(lambda p: theirs(lambda x: f(x, p), jnp.zeros(3))))(P)
        for solver in (None, theirs):
            assert_close(jax.jit(jax.jacrev(ours), static_argnums=1)(P, solver), want, 1e-7)


def test_a_jax_solver_stays_on_the_device_unless_it_fails():
    def newton(g, x0):
        traced.append(isinstance(x0, jax.core.Tracer))
        return jax.lax.fori_loop(0, 20, lambda _, x: x - g(x) / jax.grad(g)(x), x0)

    def f(p):
        return di.root(lambda x: x**2 - p, 1.0, solver=newton)

    traced = []
    assert_close(jax.jit(jax.grad(f))(4.0), 0.25, 1e-6)
    assert all(traced)
    with pytest.raises(di.ConvergenceError):
        di.prepare_derivative(f, jnp.asarray(4.0), backend="jax")(jnp.asarray(-1.0))


@pytest.mark.gpu
@pytest.mark.parametrize("on_device", [False, True])
def test_a_solve_runs_from_a_gpu(on_device):
    def newton(g, x0):
        return jax.lax.fori_loop(0, 20, lambda _, x: x - jnp.linalg.solve(jax.jacfwd(g)(x), g(x)), x0)

    def f(p):
        return di.root(lambda x: x**2 - p, jnp.ones(3), solver=newton if on_device else None).sum()

    device = jax.devices("gpu")[0]
    gradient = jax.jit(jax.grad(f))(jax.device_put(jnp.asarray(P), device))
    assert gradient.devices() == {device}
    assert_close(gradient, 0.5 / np.sqrt(P), 1e-3)


def test_torch_differentiates_through_a_root():
    torch = pytest.importorskip("torch")
    hessian = di.hessian(
        lambda p: di.root(lambda x: torch.exp(x) - p, torch.zeros_like(p)).sum(), torch.tensor(P)
    )
    assert_close(hessian, np.diag(-1 / P**2))


def test_bad_problems_are_refused():
    with pytest.raises(di.ShapeError, match="as many equations"):
        di.root(lambda x: x[:1], np.ones(2))
    with pytest.raises(di.ShapeError, match="like x0"):
        di.fixed_point(lambda x: x[:1], np.ones(2))
    with pytest.raises(di.ShapeError, match="real scalar"):
        di.argmin(np.sin, np.ones(2))
    with pytest.raises(ValueError, match="no method 'BFGS'"):
        di.root(np.sin, 1.0, method="BFGS")
    with pytest.raises(ValueError, match="tol"):
        di.root(np.sin, 1.0, tol=-1)
    with pytest.raises(ZeroDivisionError):
        di.root(lambda x: x - 2 if x == 1 else 1 // 0, 1.0)
