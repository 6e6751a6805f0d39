"""A sparse matrix as the variable, as data, as the result and as a seed."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from jax.experimental.sparse import BCOO, BCSR

import diface as di
from support import BACKENDS, EXACT, assert_close, tolerance

DENSE = np.array([[4.0, 0, 1], [0, 3, 0], [2, 0, 5]])
PATTERN, V = DENSE != 0, np.array([1.0, 2.0, 3.0])
FORMATS = ("csr", "csc", "coo", "bsr", "dia", "lil", "dok")


def loss(matrix):
    return np.sum((matrix @ V) ** 2)


GRADIENT = 2 * np.outer(DENSE @ V, V)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kind", [*(getattr(sp, f"{name}_array") for name in FORMATS), sp.csr_matrix])
def test_the_gradient_has_the_format_and_the_pattern(kind, backend):
    matrix = kind(DENSE)
    gradient = di.gradient(loss, matrix, backend=backend)
    assert type(gradient) is kind
    assert gradient.nnz == matrix.nnz
    assert_close(gradient.toarray(), GRADIENT * PATTERN, tolerance(backend))


@pytest.mark.parametrize("backend", BACKENDS)
def test_prepared_calls_read_the_numbers_and_the_pattern(backend):
    matrix = sp.csr_array(DENSE)
    as_variable = di.prepare_gradient(loss, 2 * matrix, backend=backend)
    as_data = di.prepare_jacobian(lambda v, matrix: matrix @ v, V, 2 * matrix, backend=backend)
    gradient = as_variable(matrix)
    assert_close(gradient.toarray(), GRADIENT * PATTERN, tolerance(backend))
    assert not np.shares_memory(gradient.indices, matrix.indices)
    assert_close(as_data(V, matrix), DENSE, tolerance(backend))
    assert as_data.info.preparations == as_variable.info.preparations == 1
    matrix.indices[1] = 1
    assert_close(as_data(V, matrix), matrix.toarray(), tolerance(backend))


@pytest.mark.parametrize("backend", BACKENDS)
def test_results_and_seeds(backend):
    def f(v):
        return sp.diags_array(v**2) @ sp.csr_array(DENSE) @ sp.eye_array(3, format="csr")

    tol, full = tolerance(backend), np.einsum("i,ij,ik->ijk", 2 * V, DENSE, np.eye(3))
    value, jacobian = di.value_and_jacobian(f, V, backend=backend)
    assert type(value) is type(f(V))
    assert_close(value.toarray(), f(V).toarray())
    assert_close(jacobian.toarray(), full, tol)
    assert_close(di.prepare_pushforward(f, V, backend=backend)(V, tangent=V).toarray(), full @ V, tol)
    weights = np.arange(9.0).reshape(3, 3)
    for seed in (weights, sp.coo_array(weights), sp.csr_array(weights * PATTERN)):
        assert_close(di.pullback(f, V, cotangent=seed, backend=backend), np.tensordot(weights, full), tol)


def test_a_tangent_must_lie_in_the_pattern():
    matrix = sp.csr_array(DENSE)
    for tangent in (np.eye(3), sp.eye_array(3), sp.coo_array((np.full(6, 0.5), [np.arange(6) % 3] * 2))):
        assert_close(di.pushforward(loss, matrix, tangent=tangent), np.trace(GRADIENT))
    for tangent in (np.ones((3, 3)), sp.eye_array(3, k=1)):
        with pytest.raises(di.ShapeError, match="outside the pattern"):
            di.pushforward(loss, matrix, tangent=tangent)


def test_jacobians_and_hessians_stay_sparse():
    matrix = sp.csc_array(DENSE)
    jacobian = di.jacobian(lambda m: m @ V, matrix)
    assert_close(jacobian.toarray(), np.einsum("ij,k->ijk", np.eye(3), V) * PATTERN)
    want = 2 * np.einsum("ik,j,l,ij,kl->ijkl", np.eye(3), V, V, PATTERN, PATTERN)
    assert_close(di.hessian(loss, matrix).toarray(), want)
    by_entry = di.jacobian(lambda d: d["scale"] * matrix, {"scale": 2.0})
    assert_close(by_entry["scale"].toarray(), DENSE)


def test_sparse_blocks_inside_other_containers():
    matrix = sp.csr_array(DENSE)
    hessian = di.hessian(lambda m, s: s * loss(m), matrix, 1.0, argnums=(0, 1))
    assert_close(hessian[0][0].toarray(), di.hessian(loss, matrix).toarray())
    assert_close([hessian[0][1].toarray(), hessian[1][0].toarray()], [GRADIENT * PATTERN] * 2)
    record = np.array((2.0, 1), [("scale", float), ("id", int)])
    assert_close(di.jacobian(lambda r: r["scale"] * matrix, record)["scale"].toarray(), DENSE)


@pytest.mark.parametrize("backend", BACKENDS)
def test_repeated_entries_count_once(backend):
    def f(v):
        return sp.coo_array((v**2, ([1, 0, 1], [0, 0, 0])), shape=(2, 2))

    tol, pushed = tolerance(backend), di.pushforward(f, V, tangent=np.ones(3), backend=backend)
    assert_close(pushed.toarray(), [[4, 0], [8, 0]], tol)
    assert_close(di.pullback(f, V, cotangent=f(V), backend=backend), 2 * V * [10, 4, 10], tol)
    total = di.pushforward(lambda m: m.sum(), f(V), tangent=np.array([[0, 0], [1.0, 0]]), backend=backend)
    assert_close(total, 1, tol)


def test_integers_and_single_precision():
    assert di.gradient(loss, sp.csr_array(DENSE.astype(int))).dtype == np.float64
    assert di.gradient(loss, sp.csr_array(DENSE.astype(np.float32))).dtype == np.float32


def test_finite_differences_refuse_a_pattern_that_grows():
    with pytest.raises(di.ShapeError, match="pattern changes"):
        di.jacobian(lambda v: sp.csr_array(np.diag(v - 1)), V, backend="finite_diff")


def in_jax(kind, dense=DENSE):
    return kind.from_scipy_sparse(sp.csr_array(dense.astype(np.float32)))


@pytest.mark.parametrize(("kind", "backend"), [*((BCOO, backend) for backend in BACKENDS), (BCSR, "jax")])
def test_jax_sparse_as_the_variable(kind, backend):
    def f(matrix):
        return jnp.sum((matrix @ V.astype(np.float32)) ** 2)

    matrix = in_jax(kind)
    prepared = di.prepare_gradient(f, in_jax(kind, DENSE[::-1]), backend=backend)
    gradient = prepared(matrix)
    assert type(gradient) is kind
    assert np.array_equal(gradient.indices, matrix.indices)
    assert_close(gradient.data, GRADIENT[PATTERN], 1e-3)


@pytest.mark.parametrize("backend", EXACT)
def test_bcoo_as_data_result_and_seed(backend):
    matrix, v = in_jax(BCOO), jnp.asarray(V, jnp.float32)
    product = di.prepare_jacobian(lambda v, m: m @ v, v, in_jax(BCOO, DENSE[::-1]), backend=backend)
    assert_close(product(v, matrix), DENSE, 1e-6)
    assert product.info.preparations == 1

    def f(v, matrix):
        return (matrix * v[0] ** 2).T

    pushed = di.prepare_pushforward(f, v, in_jax(BCOO, DENSE[::-1]), backend=backend)(v, matrix, tangent=v)
    assert_close(pushed.todense(), 2 * DENSE.T, 1e-6)
    assert_close(
        di.pullback(f, v, matrix, cotangent=pushed, backend=backend), [4 * np.sum(DENSE**2), 0, 0], 1e-6
    )
    with pytest.raises(di.ShapeError, match="cotangent"):  # The same entries, in another order.
        di.pullback(f, v, matrix, cotangent=matrix, backend=backend)
    jacobian = di.jacobian(lambda m: m @ v, matrix, backend=backend)
    assert_close(jacobian.todense(), np.einsum("ij,k->ijk", np.eye(3), V) * PATTERN, 1e-6)


def test_bcoo_under_jit():
    v = jnp.asarray(V, jnp.float32)
    gradient = jax.jit(lambda m: di.gradient(lambda m: jnp.sum((m @ v) ** 2), m))(in_jax(BCOO))
    assert_close(gradient.data, GRADIENT[PATTERN], 1e-6)
