"""``scipy.linalg``. A rule reads the triangle that SciPy reads, and never overwrites an operand."""

import functools
import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.linalg as sl

from diface_tape.graph import Primitive, Shape, Term, zeros
from diface_tape.primitives import decompositions, linalg, matrices
from diface_tape.primitives import elementwise as ew
from diface_tape.primitives.banded import SOLVE_BANDED
from diface_tape.primitives.determinant import det
from diface_tape.primitives.exponential import expm
from diface_tape.primitives.indexing import gather
from diface_tape.primitives.layout import cast, reshape
from diface_tape.primitives.matrices import (
    as_row,
    entries,
    hermitian,
    join,
    of_one_dtype,
    triangle,
)
from diface_tape.primitives.products import adjoint, transposed
from diface_tape.primitives.sylvester import SQRTM, solve_sylvester
from diface_tape.record.rules import covers
from diface_tape.record.scope import no_rule
from diface_tape.record.values import plain, term, wrap
from diface_tape.record.views import as_array
from diface_tape.surface import norms
from diface_tape.surface.failures import checked, holds
from diface_tape.surface.linalg import (
    all_real,
    floating,
    least_squares,
    pseudo_inverse,
    with_columns,
)


class _Call(SimpleNamespace):
    """The arguments of a call by name, with SciPy's own defaults."""

    def checked(self, result: Term, **operands: Term) -> Term:
        """Raise what the function raises for these operands, if the result is not finite."""
        return checked(result, lambda *values: self.again(**dict(zip(operands, values))), *operands.values())

    def refuse(self, option: str) -> Exception:
        return no_rule(
            f"scipy.linalg.{self.name} has no derivative rule with {option}.",
            f'Wrap it with diface.differentiate_with({self.name}, "finite_diff"), or give it a diface.custom_rule.',
        )


def _takes(*functions: Any) -> Callable[[Callable[[_Call], Any]], Any]:
    """Register a rule that gets a `_Call`, and returns terms or a tuple of them."""

    def register(rule: Callable[[_Call], Any]) -> Any:
        def run(function: Any, signature: inspect.Signature, /, *args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            again = functools.partial(function, **bound.arguments)
            bound.apply_defaults()
            result = rule(_Call(**bound.arguments, again=again, name=function.__name__))
            return tuple(map(_wrapped, result)) if isinstance(result, tuple) else _wrapped(result)

        for function in functions:
            covers(function)(functools.partial(run, function, inspect.signature(function)))
        return rule

    return register


def _wrapped(result: Any) -> Any:
    return wrap(result) if hasattr(result, "dtype") else result


def _matrix(value: Any, square: bool = True) -> Term:
    a = floating(value)
    a = reshape(a, (1,) * (2 - len(a.shape)) + a.shape)
    if square and a.shape[-2] != a.shape[-1]:
        raise ValueError(f"Expected a square matrix, but got shape {a.shape}.")
    return cast(a, np.result_type(a.dtype, np.float32))


def _right_sides(value: Any) -> Term:
    b = floating(value)
    return b if b.shape else reshape(b, (1,))


def _as_assumed(a: Term, call: _Call) -> Term:
    """The matrix that SciPy sees, if it is told of a structure."""
    structure, (i, j) = getattr(call, "assume_a", None), np.indices(a.shape[-2:], sparse=True)
    if structure in (None, "gen", "general", "banded"):
        return a
    if structure in ("her", "hermitian", "pos", "positive definite"):
        return hermitian(a, call.lower)
    if structure in ("sym", "symmetric"):
        return ew.where(i >= j if call.lower else i <= j, a, transposed(a))
    read = {
        "diagonal": i == j,
        "tridiagonal": abs(i - j) < 2,
        "upper triangular": i <= j,
        "lower triangular": i >= j,
    }
    if structure not in read:
        raise ValueError(f"{structure} is not a recognized matrix structure")
    return ew.where(read[structure], a, 0)


def _solver(a: Term, call: _Call) -> Callable[[Term], Term]:
    matrix = _as_assumed(a, call)
    matrix = transposed(matrix) if getattr(call, "transposed", False) else matrix
    if getattr(call, "assume_a", None) in ("pos", "positive definite"):
        return functools.partial(linalg.cholesky_solve, linalg.cholesky(matrix))
    return functools.partial(linalg.solve, matrix)


@_takes(sl.solve)
def _solve(call: _Call) -> Term:
    a, b = _matrix(call.a), _right_sides(call.b)
    return call.checked(with_columns(_solver(a, call), a.shape[-1], b), a=a, b=b)


@_takes(sl.inv)
def _inv(call: _Call) -> Term:
    a = _matrix(call.a)
    general = getattr(call, "assume_a", None) is None
    return call.checked(linalg.inv(a) if general else _solver(a, call)(matrices.identity(a)), a=a)


@_takes(sl.det)
def _det(call: _Call) -> Term:
    a = _matrix(call.a)
    return call.checked(det(cast(a, np.result_type(a.dtype, np.float64))), a=a)


def _turned(a: Term, trans: Any) -> Term:
    return {0: a, "N": a, 1: transposed(a), "T": transposed(a), 2: adjoint(a), "C": adjoint(a)}[trans]


@_takes(sl.solve_triangular)
def _solve_triangular(call: _Call) -> Term:
    a, b, lower = _matrix(call.a), floating(call.b), bool(call.lower) == (call.trans in (0, "N"))
    solve = functools.partial(
        linalg.solve_triangular, _turned(a, call.trans), lower=lower, unit=call.unit_diagonal
    )
    return call.checked(with_columns(solve, a.shape[-1], b), a=a, b=b)


@_takes(sl.cholesky)
def _cholesky(call: _Call) -> Term:
    a = _matrix(call.a)
    return call.checked(linalg.cholesky(a, call.lower), a=a)


@_takes(sl.cho_factor)
def _cho_factor(call: _Call) -> tuple[Term, Any]:
    a, factor = _matrix(call.a), _cholesky(call)
    # Some versions of SciPy leave the other triangle as it was.
    if sl.cho_factor([[2.0, 1.0], [1.0, 2.0]])[0][1, 0]:
        factor = factor + triangle(a, not call.lower, strict=True)
    return factor, call.lower


@covers(sl.cho_solve)
def _cho_solve(c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    factor, lower, b = _matrix(c_and_lower[0]), bool(np.all(c_and_lower[1])), floating(b)
    x = with_columns(functools.partial(linalg.cholesky_solve, factor, lower=lower), factor.shape[-1], b)
    return wrap(checked(x, lambda c, b: sl.cho_solve((c, lower), b, check_finite=check_finite), factor, b))


@_takes(sl.lu_factor)
def _lu_factor(call: _Call) -> tuple[Term, Term]:
    a = _matrix(call.a, square=False)
    factors, pivots = decompositions.lu(a)
    return call.checked(factors, a=a), pivots


@_takes(sl.lu)
def _lu(call: _Call) -> tuple[Term, ...]:
    factors, pivots = _lu_factor(call)
    (m, n), dtype = factors.shape[-2:], factors.dtype
    kept = range(min(m, n))
    lower = triangle(entries(factors, -1, kept), lower=True, strict=True) + np.eye(m, len(kept), dtype=dtype)
    upper = triangle(entries(factors, -2, kept), lower=False)
    p = transposed(decompositions.row_exchanges(pivots, m, ew.real_dtype(dtype)))
    if call.permute_l:
        return p @ lower, upper
    return cast(term(np.argmax(wrap(p), -1)), np.int32) if call.p_indices else p, lower, upper


@covers(sl.lu_solve)
def _lu_solve(
    lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    factors, pivots, b = _matrix(lu_and_piv[0]), term(lu_and_piv[1]), floating(b)
    n, turned = factors.shape[-1], _turned(factors, trans)
    exchanges = decompositions.row_exchanges(pivots, n, factors.dtype)

    def solve(x: Term) -> Term:
        x = linalg.solve_triangular(turned, x if trans else exchanges @ x, lower=True, unit=not trans)
        x = linalg.solve_triangular(turned, x, lower=False, unit=bool(trans))
        return transposed(exchanges) @ x if trans else x

    def original(lu: Any, piv: Any, b: Any) -> Any:
        return sl.lu_solve((lu, piv), b, trans, check_finite=check_finite)

    return wrap(checked(with_columns(solve, n, b), original, factors, pivots, b))


@_takes(sl.solve_banded)
def _solve_banded(call: _Call) -> Term:
    bands, b, (lower, upper) = _matrix(call.ab, square=False), floating(call.b), call.l_and_u
    if lower + upper + 1 != bands.shape[-2]:
        raise ValueError("invalid values for the number of lower and upper diagonals")
    solve = functools.partial(SOLVE_BANDED, bands, upper=int(upper))
    return call.checked(with_columns(solve, bands.shape[-1], b), ab=bands, b=b)


@_takes(sl.expm)
def _expm(call: _Call) -> Term:
    return expm(_matrix(call.A))


@_takes(sl.sqrtm)
def _sqrtm(call: _Call) -> Term:
    a = _matrix(call.A)
    if getattr(call, "disp", True) is False:
        raise call.refuse("disp=False")
    root = SQRTM(a)
    # A real matrix with a negative eigenvalue has a complex root.
    return root if holds(ew.isfinite(root)) else SQRTM(cast(a, np.result_type(a.dtype, np.complex64)))


@_takes(sl.solve_sylvester)
def _solve_sylvester(call: _Call) -> Term:
    a, b, q = _matrix(call.a), _matrix(call.b), _matrix(call.q, square=False)
    return call.checked(solve_sylvester(a, b, q), a=a, b=b, q=q)


@_takes(sl.solve_continuous_lyapunov)
def _solve_continuous_lyapunov(call: _Call) -> Term:
    a, q = _matrix(call.a), _matrix(call.q)
    return call.checked(solve_sylvester(a, adjoint(a), q), a=a, q=q)


class _Vectors(Primitive):
    """The vectors that one of SciPy's own routines gives, which settle the signs of ours."""

    differentiable = False

    def evaluate(self, like: Any, *operands: Any, routine: Any) -> Any:
        finite = [np.where(np.isfinite(operand), operand, 0) for operand in operands]
        return matrices.each_matrix(routine, like.shape[-2:], like.dtype, *finite)

    def infer(self, like: Term, *operands: Term, routine: Any) -> tuple[Shape, Any]:
        return like.shape, like.dtype


_VECTORS = _Vectors("scipy_vectors")


def _signs(vectors: Term, routine: Any, *operands: Term) -> Term:
    theirs = _VECTORS(vectors, *operands, routine=routine)
    overlap = matrices.sum_along(ew.conj(vectors) * theirs, -2)
    return as_row(ew.where(ew.less(ew.real(overlap), 0), vectors.dtype.type(-1), vectors.dtype.type(1)))


@_takes(sl.eigh, sl.eigvalsh)
def _eigh(call: _Call) -> Any:
    operands = {name: _matrix(value) for name, value in (("a", call.a), ("b", call.b)) if value is not None}
    a, *others = of_one_dtype(*operands.values())
    if others:
        factor, a = linalg.cholesky(hermitian(others[0], call.lower)), hermitian(a, call.lower)
        whiten = functools.partial(linalg.solve_triangular, factor, lower=True)
        a = whiten(adjoint(whiten(a))) if call.type == 1 else adjoint(factor) @ a @ factor
    w, v = decompositions.eigh(a, call.lower)
    call.checked(w, **operands)
    first, last = (0, w.shape[-1] - 1) if call.subset_by_index is None else map(int, call.subset_by_index)
    if call.subset_by_value is not None:
        first, last = (int(np.sum(wrap(w) <= limit)) - i for i, limit in enumerate(call.subset_by_value))
    elif not 0 <= first <= last < w.shape[-1]:
        raise ValueError("Requested eigenvalue indices are not valid.")
    w, v = (entries(x, -1, range(first, last + 1)) for x in (w, v))
    if call.name == "eigvalsh" or call.eigvals_only:
        return w
    if others:
        v = factor @ v if call.type == 3 else linalg.solve_triangular(adjoint(factor), v, lower=False)
    options = {name: plain(getattr(call, name)) for name in _EIGH_OPTIONS}
    return w, v * _signs(v, lambda *arrays: sl.eigh(*arrays, **options)[1], *operands.values())


_EIGH_OPTIONS = ("lower", "type", "subset_by_index", "subset_by_value", "driver")


@_takes(sl.eig, sl.eigvals)
def _eig(call: _Call) -> Any:
    if call.b is not None or call.homogeneous_eigvals or getattr(call, "left", False):
        raise call.refuse("b, left or homogeneous_eigvals")
    a = _matrix(call.a)
    w, v = decompositions.eig(a)
    call.checked(w, a=a)
    if not getattr(call, "right", False):
        return w
    return w, ew.real(v) if a.dtype.kind == "f" and all_real(w) else v


@_takes(sl.svd, sl.svdvals)
def _svd(call: _Call) -> Any:
    a, vectors = _matrix(call.a, square=False), getattr(call, "compute_uv", False)
    if vectors and call.lapack_driver != "gesdd":
        raise call.refuse(f"lapack_driver={call.lapack_driver!r}")
    u, s, vh = decompositions.svd(a, vectors and call.full_matrices)
    call.checked(s, a=a)
    return (u, s, vh) if vectors else s


@_takes(sl.qr)
def _qr(call: _Call) -> tuple[Term, ...]:
    if call.pivoting or call.mode not in ("full", "qr", "economic", "r"):
        raise call.refuse("pivoting" if call.pivoting else f"mode={call.mode!r}")
    a = _matrix(call.a, square=False)
    q, r = decompositions.qr(a, call.mode != "economic")
    call.checked(r, a=a)
    return (r,) if call.mode == "r" else (q, r)


@_takes(sl.lstsq)
def _lstsq(call: _Call) -> tuple[Any, ...]:
    a, b = of_one_dtype(_matrix(call.a, square=False), floating(call.b))
    x, residuals, rank, s = least_squares(a, b, np.finfo(a.dtype).eps if call.cond is None else call.cond)
    call.checked(x, a=a, b=b)
    if residuals is None or call.lapack_driver == "gelsy":
        # What stands for no residuals depends on the version of SciPy.
        nothing = call.again(a=np.zeros(a.shape, a.dtype), b=np.zeros(b.shape, b.dtype))[1]
        return x, nothing, rank, None if call.lapack_driver == "gelsy" else s
    return x, reshape(residuals, residuals.shape[:-1]) if len(b.shape) == 1 else residuals, rank, s


@_takes(sl.pinv, sl.pinvh)
def _pinv(call: _Call) -> Any:
    a = hermitian(_matrix(call.a), call.lower) if call.name == "pinvh" else _matrix(call.a, square=False)
    rtol = max(a.shape[-2:]) * np.finfo(a.dtype).eps if call.rtol is None else call.rtol
    inverse, rank, _ = pseudo_inverse(a, rtol, call.atol or 0.0)
    return (inverse, rank) if call.return_rank else inverse


@_takes(sl.norm)
def _norm(call: _Call) -> Term:
    a = floating(call.a)
    return call.checked(term(norms.norm(wrap(a), call.ord, call.axis, call.keepdims)), a=a)


@covers(sl.block_diag)
def _block_diag(*arrs: Any) -> Any:
    blocks = of_one_dtype(*(term(np.atleast_2d(as_array(block))) for block in arrs))
    width, done, rows = sum(block.shape[-1] for block in blocks), 0, []
    for block in blocks:
        m, n = block.shape[-2:]
        rows.append(
            join([zeros((m, done), block.dtype), block, zeros((m, width - done - n), block.dtype)], -1)
        )
        done += n
    return wrap(join(rows, -2))


def _picked(positions: np.ndarray, *vectors: Any) -> Any:
    """Entries of the vectors, or stacks of vectors, laid end to end."""
    row = join([as_row(term(np.atleast_1d(vector))) for vector in vectors], -1)
    return wrap(gather(entries(row, -2, 0), positions, len(row.shape) - 2))


def _length(vector: Any) -> int:
    return (vector.shape or (1,))[-1]


@covers(sl.toeplitz)
def _toeplitz(c: Any, r: Any = None) -> Any:
    c = as_array(c)
    r = c.conj() if r is None else as_array(r)
    return _picked(sl.toeplitz(np.arange(_length(c)), _length(c) + np.arange(_length(r))), c, r)


@covers(sl.hankel)
def _hankel(c: Any, r: Any = None) -> Any:
    c = as_array(c)
    r = np.zeros(c.shape, c.dtype) if r is None else as_array(r)
    return _picked(sl.hankel(np.arange(_length(c)), _length(c) + np.arange(_length(r))), c, r)


@covers(sl.circulant)
def _circulant(c: Any) -> Any:
    c = as_array(c)
    return _picked(sl.circulant(np.arange(_length(c))), c)
