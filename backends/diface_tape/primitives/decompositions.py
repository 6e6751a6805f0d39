"""Eigenvalue, singular value, QR and LU decompositions of stacks of matrices.

A `Decomposition` does the work once, and packs the factors into one array that has no derivative. Each
`Factor` takes the matrix and that array, and has a derivative of its own. So the eigenvalues' derivative
owes nothing to that of the eigenvectors, which is NaN where two eigenvalues agree to rounding.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from diface_tape.graph import Primitive, Shape, Term
from diface_tape.primitives import elementwise as ew
from diface_tape.primitives.layout import cast
from diface_tape.primitives.linalg import inv, lapack, solve_triangular
from diface_tape.primitives.matrices import (
    as_column,
    as_row,
    diagonal,
    each_matrix,
    entries,
    hermitian,
    identity,
    join,
    or_nan,
    sum_along,
    triangle,
)
from diface_tape.primitives.products import adjoint, transposed
from diface_tape.primitives.reductions import ARGMAX, MAX

_ROUNDING = 32
"""Within this many epsilons of the largest one, two eigenvalues or singular values count as equal."""


class Decomposition(Primitive):
    """``routine(a, **params)`` gives the factors, and ``shapes(m, n, **params)`` theirs for one matrix."""

    differentiable = False

    def __init__(self, name: str, routine: Callable[..., Any], shapes: Callable[..., list[Shape]]) -> None:
        super().__init__(name)
        self.routine, self.shapes = routine, shapes

    def sizes(self, a: Term, **params: Any) -> list[int]:
        return [math.prod(shape) for shape in self.shapes(*a.shape[-2:], **params)]

    def evaluate(self, a: Any, **params: Any) -> Any:
        sizes = self.sizes(a, **params)

        def pack(a: Any) -> Any:
            factors = zip(self.routine(a, **params), sizes)
            return np.concatenate([f.reshape(*a.shape[:-2], n) for f, n in factors], -1, dtype=a.dtype)

        return or_nan(pack, (sum(sizes),), a.dtype, a)

    def infer(self, a: Term, **params: Any) -> tuple[Shape, Any]:
        return (*a.shape[:-2], sum(self.sizes(a, **params))), a.dtype


class Factor(Primitive):
    """``rule(da, a, packed, **params)`` is the tangent of the factor at ``position``."""

    fresh = False

    def __init__(self, name: str, of: Decomposition, position: int, rule: Any, real: bool = False) -> None:
        super().__init__(name)
        self.of, self.position, self.rule, self.real = of, position, rule, real
        self.differentiable = rule is not None

    def evaluate(self, a: Any, packed: Any, **params: Any) -> Any:
        """It only slices, and so serves JAX's arrays too."""
        edges = [0, *itertools.accumulate(self.of.sizes(a, **params))]
        part = packed[..., edges[self.position] : edges[self.position + 1]]
        return (part.real if self.real else part).reshape(self.infer(a, packed, **params)[0])

    def infer(self, a: Term, packed: Term, **params: Any) -> tuple[Shape, Any]:
        shape = a.shape[:-2] + self.of.shapes(*a.shape[-2:], **params)[self.position]
        return shape, ew.real_dtype(packed.dtype) if self.real else packed.dtype

    def jvp(self, tangents: Sequence[Term], result: Term, a: Term, packed: Term, **params: Any) -> Term:
        return self.rule(tangents[0], a, packed, **params)


def largest(values: Term) -> Term:
    """The largest magnitude along the last axis, which is kept."""
    return as_column(MAX(ew.absolute(values), axes=(len(values.shape) - 1,)))


def _over(divisor: Term, size: Term) -> Term:
    """The reciprocal, or NaN if the divisor is only the rounding error of numbers of this size."""
    lost = ew.less_equal(ew.absolute(divisor), _ROUNDING * np.finfo(divisor.dtype).eps * size)
    return 1 / ew.where(lost, np.nan, divisor)


def _over_gaps(values: Term, gaps: Term | None = None) -> Term:
    """``1 / (values[j] - values[i])`` off the diagonal, and zero on it."""
    same, size = np.eye(values.shape[-1], dtype=bool), as_column(largest(values))
    gaps = as_row(values) - as_column(values) if gaps is None else gaps
    return ew.where(same, 0, _over(ew.where(same, 1 + size, gaps), size))


def _turn(tangent: Term, entry: Term) -> Term:
    """LAPACK makes one entry of each complex vector real. This is the rate of turning that keeps it so.

    Where that entry vanishes the phase has no derivative, and only what is blind to the phase makes sense.
    """
    vanishes = ew.less(ew.absolute(entry), np.finfo(entry.dtype).eps ** 0.4)
    return as_row(ew.scale(ew.imag(tangent), ew.where(vanishes, 0, -1j / ew.where(vanishes, 1, entry))))


def _eigh_values(da: Term, a: Term, packed: Term, lower: bool) -> Term:
    v = EIGH_VECTORS(a, packed, lower=lower)
    return ew.real(sum_along(ew.scale(hermitian(da, lower) @ v, ew.conj(v)), -2))


def _eigh_vectors(da: Term, a: Term, packed: Term, lower: bool) -> Term:
    w, v = EIGH_VALUES(a, packed, lower=lower), EIGH_VECTORS(a, packed, lower=lower)
    dv = v @ ew.scale(adjoint(v) @ hermitian(da, lower) @ v, _over_gaps(w))
    if a.dtype.kind != "c":
        return dv
    row = 0 if lower else a.shape[-1] - 1
    return dv + ew.scale(_turn(entries(dv, -2, row), entries(v, -2, row)), v)


EIGH = Decomposition(
    "eigh", lambda a, lower: np.linalg.eigh(a, "L" if lower else "U"), lambda m, n, lower: [(n,), (n, n)]
)
EIGH_VALUES = Factor("eigh_values", EIGH, 0, _eigh_values, real=True)
EIGH_VECTORS = Factor("eigh_vectors", EIGH, 1, _eigh_vectors)


def eigh(a: Term, lower: bool = True) -> tuple[Term, Term]:
    """Ascending eigenvalues and their vectors, from one triangle."""
    packed = EIGH(a, lower=bool(lower))
    return EIGH_VALUES(a, packed, lower=bool(lower)), EIGH_VECTORS(a, packed, lower=bool(lower))


def _in_eigenbasis(da: Term, v: Term) -> Term:
    """NaN in the rows of a defective eigenvalue, whose vectors are parallel to rounding."""
    left = inv(v)
    defective = ew.greater(largest(left), np.finfo(v.dtype).eps ** -0.4)
    return left * ew.where(defective, np.nan, v.dtype.type(1)) @ da @ v


def _eig_vectors(da: Term, a: Term, packed: Term, real: bool) -> Term:
    w, v = EIG_VALUES(a, packed, real=real), EIG_VECTORS(a, packed, real=real)
    dv = v @ ew.scale(_in_eigenbasis(da, v), _over_gaps(w))
    stretch = as_row(ew.real(sum_along(ew.scale(dv, ew.conj(v)), -2)))
    # Each vector has length one, and its largest entry is real.
    top = ew.equal(as_row(ARGMAX(ew.absolute(v), axis=len(v.shape) - 2)), np.arange(v.shape[-1])[:, None])
    turn = _turn(*(sum_along(ew.where(top, x, 0), -2) for x in (dv, v)))
    return dv + ew.scale(turn - stretch, v)


EIG = Decomposition(
    "eig", lambda a, real: np.linalg.eig(a.real if real else a), lambda m, n, real: [(n,), (n, n)]
)
EIG_VALUES = Factor(
    "eig_values", EIG, 0, lambda da, a, p, real: diagonal(_in_eigenbasis(da, EIG_VECTORS(a, p, real=real)))
)
EIG_VECTORS = Factor("eig_vectors", EIG, 1, _eig_vectors)


def eig(a: Term) -> tuple[Term, Term]:
    """Eigenvalues and right eigenvectors, both always complex."""
    real, a = a.dtype.kind != "c", cast(a, np.result_type(a.dtype, np.complex64))
    packed = EIG(a, real=real)
    return EIG_VALUES(a, packed, real=real), EIG_VECTORS(a, packed, real=real)


def _completion(da: Term, a: Term, basis: Term, tangent: Term, full: Term) -> Term:
    """The tangent of ``full``, whose further columns complete an orthonormal ``basis``."""
    m, k = basis.shape[-2:]
    rest = entries(full, -1, range(k, m))
    if m - k == 1 and a.dtype.kind != "c":
        return join([tangent, -basis @ (adjoint(tangent) @ rest)], -1)
    # LAPACK's choice among the many completions has no rule. Overflow keeps a zero, so results that
    # make no use of those columns are unharmed, and all others are not finite.
    weights = np.cos(np.arange(math.prod(a.shape[-2:]), dtype=a.dtype)).reshape(a.shape[-2:])
    change = as_column(as_column(sum_along(ew.scale(da, a + weights), -2, -1)))
    huge = ew.where(ew.isnan(rest), rest, np.finfo(a.dtype).max)
    return join([tangent, ew.scale(ew.scale(ew.scale(change, huge), huge), huge)], -1)


def _thin_svd(a: Term, packed: Term, full: bool) -> tuple[Term, Term, Term]:
    u, s, vh = (factor(a, packed, full=full) for factor in (SVD_LEFT, SVD_VALUES, SVD_RIGHT))
    kept = range(s.shape[-1])
    return entries(u, -1, kept), s, adjoint(entries(vh, -2, kept))


def _svd_values(da: Term, a: Term, packed: Term, full: bool) -> Term:
    u, _, v = _thin_svd(a, packed, full)
    return ew.real(sum_along(ew.scale(da @ v, ew.conj(u)), -2))


def _singular_vectors(da: Term, u: Term, s: Term, v: Term) -> Term:
    """The tangent of u, for ``a = u s v^H``. Exchanging the two sides gives that of v."""
    moved = da @ v
    inside = adjoint(u) @ moved
    sums, size = as_row(s) + as_column(s), largest(s)
    over_sums = _over(sums, as_column(size)) if u.dtype.kind == "c" else _over_gaps(s, sums)
    over_gaps = _over_gaps(s)
    du = u @ (
        ew.scale(inside, (over_gaps + over_sums) / 2) + ew.scale(adjoint(inside), (over_gaps - over_sums) / 2)
    )
    return du + ew.scale(moved - u @ inside, as_row(_over(s, size))) if u.shape[-2] > u.shape[-1] else du


def _svd_side(da: Term, a: Term, packed: Term, full: bool, left: bool) -> Term:
    u, s, v = _thin_svd(a, packed, full)

    def side(left: bool) -> tuple[Term, Term]:
        return (u, _singular_vectors(da, u, s, v)) if left else (v, _singular_vectors(adjoint(da), v, s, u))

    basis, tangent = side(left)
    if a.dtype.kind == "c":
        anchor, change = side(a.shape[-2] < a.shape[-1])
        tangent = tangent + ew.scale(_turn(entries(change, -2, 0), entries(anchor, -2, 0)), basis)
    if full and basis.shape[-2] > basis.shape[-1]:
        whole = SVD_LEFT(a, packed, full=full) if left else adjoint(SVD_RIGHT(a, packed, full=full))
        tangent = _completion(da, a, basis, tangent, whole)
    return tangent if left else adjoint(tangent)


def _svd_shapes(m: int, n: int, full: bool) -> list[Shape]:
    k = min(m, n)
    return [(m, m if full else k), (k,), (n if full else k, n)]


SVD = Decomposition("svd", lambda a, full: np.linalg.svd(a, full), _svd_shapes)
SVD_LEFT = Factor("svd_left", SVD, 0, functools.partial(_svd_side, left=True))
SVD_VALUES = Factor("svd_values", SVD, 1, _svd_values, real=True)
SVD_RIGHT = Factor("svd_right", SVD, 2, functools.partial(_svd_side, left=False))


def svd(a: Term, full: bool = False) -> tuple[Term, Term, Term]:
    """``u, s, vh``, as NumPy gives them with ``full_matrices=full``."""
    full = bool(full) and a.shape[-2] != a.shape[-1]
    packed = SVD(a, full=full)
    return SVD_LEFT(a, packed, full=full), SVD_VALUES(a, packed, full=full), SVD_RIGHT(a, packed, full=full)


class PseudoInverse(Primitive):
    """Hands on x, the pseudo-inverse of a, with a derivative that repeated singular values do not upset.

    It is the derivative at constant rank, so the singular values that x leaves out must be zero.
    """

    fresh = False

    def evaluate(self, a: Any, x: Any) -> Any:
        return x

    def infer(self, a: Term, x: Term) -> tuple[Shape, Any]:
        return x.shape, x.dtype

    def jvp(self, tangents: Sequence[Term], x: Term, a: Term, _: Term) -> Term:
        da = tangents[0]
        if a.shape[-2] < a.shape[-1]:  # So that no square matrix of the longer side is formed.
            return adjoint(self.jvp([adjoint(da)], adjoint(x), adjoint(a), None))
        inner = x @ da
        left = x @ adjoint(x) @ (adjoint(da) - adjoint(da) @ a @ x)
        right = adjoint(inner) - x @ a @ adjoint(inner)
        return left + (right - inner) @ x


PSEUDO_INVERSE = PseudoInverse("pinv")


def _thin_qr(da: Term, a: Term, packed: Term, full: bool) -> tuple[Term, Term, Term]:
    """The leading columns of q, their tangent, and that of the leading rows of r."""
    kept = range(min(a.shape[-2:]))
    q, r = entries(QR_Q(a, packed, full=full), -1, kept), entries(QR_R(a, packed, full=full), -2, kept)
    pivots = diagonal(r)
    # The columns of q from a dependent column of a on are rounding noise.
    square = entries(r, -1, kept) * as_column(pivots * _over(pivots, largest(pivots)))
    moved = transposed(solve_triangular(transposed(square), transposed(entries(da, -1, kept)), lower=True))
    inside = adjoint(q) @ moved
    below = triangle(inside, lower=True, strict=True)
    spin = below - adjoint(below)
    if a.dtype.kind == "c":
        spin = spin + ew.scale(ew.imag(inside), 1j * identity(inside))
    return q, moved + q @ (spin - inside), triangle(adjoint(q) @ da - spin @ r, lower=False)


def _qr_q(da: Term, a: Term, packed: Term, full: bool) -> Term:
    q, dq, _ = _thin_qr(da, a, packed, full)
    return _completion(da, a, q, dq, QR_Q(a, packed, full=full)) if full else dq


def _qr_r(da: Term, a: Term, packed: Term, full: bool) -> Term:
    (m, n), dr = a.shape[-2:], _thin_qr(da, a, packed, full)[2]
    return join([dr, np.zeros((m - n, n), a.dtype)], -2) if full else dr


QR = Decomposition(
    "qr",
    lambda a, full: np.linalg.qr(a, "complete" if full else "reduced"),
    lambda m, n, full: [(m, m), (m, n)] if full else [(m, min(m, n)), (min(m, n), n)],
)
QR_Q, QR_R = Factor("qr_q", QR, 0, _qr_q), Factor("qr_r", QR, 1, _qr_r)


def qr(a: Term, full: bool = False) -> tuple[Term, Term]:
    full = bool(full) and a.shape[-2] > a.shape[-1]
    packed = QR(a, full=full)
    return QR_Q(a, packed, full=full), QR_R(a, packed, full=full)


class RowOrder(Primitive):
    """The order of rows that LAPACK's exchanges lead to."""

    def evaluate(self, pivots: Any, rows: int) -> Any:
        orders = np.empty((*pivots.shape[:-1], rows), np.intp)
        for position in np.ndindex(pivots.shape[:-1]):
            order = list(range(rows))
            for i, j in enumerate(pivots[position].tolist()):
                order[i], order[j] = order[j], order[i]
            orders[position] = order
        return orders

    def infer(self, pivots: Term, rows: int) -> tuple[Shape, Any]:
        return (*pivots.shape[:-1], rows), np.dtype(np.intp)


ROW_ORDER = RowOrder("row_order")


def row_exchanges(pivots: Term, rows: int, dtype: Any) -> Term:
    """The permutation matrix p with ``p @ a == l @ u``."""
    return cast(ew.equal(as_column(ROW_ORDER(pivots, rows=rows)), np.arange(rows)), dtype)


def _getrf(a: Any) -> tuple[Any, Any]:
    *stack, m, n = a.shape

    def both(matrix: Any) -> Any:
        factors, pivots, _ = lapack("getrf", a.dtype)(matrix)
        return np.concatenate([factors.reshape(-1), pivots])

    packed = each_matrix(both, (m * n + min(m, n),), a.dtype, a)
    return packed[..., : m * n].reshape(*stack, m, n), packed[..., m * n :]


def _lu_factors(da: Term, a: Term, packed: Term) -> Term:
    (m, n), factors = a.shape[-2:], LU_FACTORS(a, packed)
    kept = range(min(m, n))
    square = entries(entries(factors, -1, kept), -2, kept)
    lower = triangle(entries(factors, -1, kept), lower=True, strict=True) + np.eye(
        m, len(kept), dtype=a.dtype
    )
    upper = triangle(entries(factors, -2, kept), lower=False)
    moved = row_exchanges(cast(LU_PIVOTS(a, packed), np.int32), m, a.dtype) @ da

    def over_upper(x: Term) -> Term:
        return transposed(solve_triangular(transposed(square), transposed(entries(x, -1, kept)), lower=True))

    top = solve_triangular(square, entries(moved, -2, kept), lower=True, unit=True)
    inside = over_upper(top)
    d_lower = over_upper(moved) - lower @ triangle(inside, lower=False)
    d_upper = top - triangle(inside, lower=True, strict=True) @ upper
    d_lower = join([d_lower, np.zeros((m, n - len(kept)), a.dtype)], -1) if n > m else d_lower
    d_upper = join([d_upper, np.zeros((m - len(kept), n), a.dtype)], -2) if m > n else d_upper
    return ew.where(np.tri(m, n, -1, bool), d_lower, d_upper)


LU = Decomposition("lu", _getrf, lambda m, n: [(m, n), (min(m, n),)])
LU_FACTORS, LU_PIVOTS = Factor("lu_factors", LU, 0, _lu_factors), Factor("lu_pivots", LU, 1, None, real=True)


def lu(a: Term) -> tuple[Term, Term]:
    """Both triangles in one matrix, and the row exchanges, as ``scipy.linalg.lu_factor`` gives them."""
    packed = LU(a)
    return LU_FACTORS(a, packed), cast(LU_PIVOTS(a, packed), np.int32)
