"""Holding a pattern that the user gave against a random product."""

from typing import Any

import numpy as np

from diface._errors import PreparationError
from diface._sparse.pattern import Pattern
from diface._sparse.products import Products
from diface.protocol import Array, is_inexact, is_tracer, library_of, to_numpy

_SUSPECTS = 4
"""How many of the rows that disagree most are examined. Rounding alone can make a row disagree."""
_NUDGE = 1e-3


def nudged(array: Array) -> Array:
    """A point close by, at which entries that vanish only by coincidence, as at x = 0, show."""
    if not is_inexact(np.asarray(array) if library_of(array) is None else array):
        return array
    values = to_numpy(array)
    step = _NUDGE * np.random.default_rng(0).uniform(0.5, 1, values.shape) * np.where(values == 0, 1, values)
    moved = (values + step).astype(values.dtype)
    if library_of(array) == "torch":
        return array.new_tensor(moved)
    return (
        moved.item() if library_of(array) is None else moved[()] if isinstance(array, np.generic) else moved
    )


def checked(pattern: Pattern, data: Array, products: Products, digits: float, symmetric: bool) -> Array:
    """Return ``data``, unless the matrix that it makes misses an entry.

    ``digits`` is the share of the floating-point digits that the products can be trusted to.
    """
    if library_of(data) == "traced" or 0 in pattern.shape:
        return data
    mode = min(products.maps)
    forward = mode == "forward"
    rng, length = np.random.default_rng(0), pattern.shape[forward]
    seed = rng.uniform(0.5, 1.5, length) * rng.choice([-1, 1], length)
    accuracy = max(float(products.xp.finfo(a.dtype).eps) for a in products.xs + products.ys) ** digits

    def product(seed: np.ndarray) -> Array:
        return products(mode, products.xp.asarray(seed[None]))[0]

    image = product(seed)
    if is_tracer(image) or is_tracer(data):
        return _nan_unless_equal(products.xp, pattern, data, seed, image, forward, accuracy**0.5)
    matrix = pattern.matrix(_numbers(data))
    matrix, image = (matrix if forward else matrix.T.tocsr()), _numbers(image)
    with np.errstate(all="ignore"):
        scale = abs(matrix) @ abs(seed) + abs(image)
        allowed = accuracy * (scale + accuracy**0.5 * scale[np.isfinite(scale)].max(initial=0))
        excess = np.nan_to_num(abs(matrix @ seed - image) / allowed, nan=0)
    for line in np.argsort(-excess, kind="stable")[:_SUSPECTS]:
        if excess[line] <= 1:
            break
        outside = np.setdiff1d(
            np.arange(length), matrix.indices[matrix.indptr[line] : matrix.indptr[line + 1]]
        )
        other = _culprit(
            lambda part, i=line: abs(_numbers(product(part))[i]), seed, outside, allowed[line] / 2
        )
        if other is not None:
            row, column = (line, other) if forward or symmetric else (other, line)
            raise PreparationError(
                f"The pattern misses an entry in row {row}: the derivative is not zero in column {column}.\n"
                "Add it to the pattern, or leave out pattern= to have it detected."
            )
    return data


def _numbers(array: Array) -> np.ndarray:
    values = to_numpy(array)
    return values.astype(complex if values.dtype.kind == "c" else float)


def _culprit(response: Any, seed: np.ndarray, candidates: np.ndarray, allowed: float) -> int | None:
    """One of the candidate entries of the seed that draws a response, found by halving."""

    def of(part: np.ndarray) -> float:
        masked = np.zeros_like(seed)
        masked[part] = seed[part]
        return response(masked)

    if not len(candidates) or not (total := of(candidates)) > allowed:
        return None
    while len(candidates) > 1:
        first, second = np.array_split(candidates, 2)
        share = of(first)
        candidates, total = (first, share) if share > total / 2 else (second, of(second))
    return int(candidates[0]) if total > 0 else None


def _nan_unless_equal(
    jnp: Any, pattern: Pattern, data: Array, seed: np.ndarray, image: Array, forward: bool, accuracy: float
) -> Array:
    """Traced JAX code cannot raise, so it marks a failed check with NaN."""
    lines, seeded = (pattern.rows(), pattern.columns)[:: 1 if forward else -1]
    terms = data * jnp.asarray(seed[seeded], data.dtype)
    scale = jnp.abs(image).at[lines].add(jnp.abs(terms))
    wrong = jnp.abs(image.at[lines].add(-terms)) > accuracy * (scale + accuracy * jnp.max(scale))
    return data * jnp.where(jnp.any(wrong), jnp.nan, 1).astype(data.dtype)
