"""A matrix's entries, from one product for each colour."""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

from diface._core.dense import _require_holomorphic, block_dtype
from diface._core.products import cast, join, size
from diface._sparse.colouring import Sweep
from diface._sparse.pattern import INDEX, Pattern
from diface.protocol import Array, Arrays, Backend, LinearMap, is_complex, library_of

_CHUNK_ENTRIES, _CHUNK_COLOURS = 2**21, 32
"""Many colours are taken in chunks, so that their seeds never add up to a dense matrix."""


class Products:
    """A backend's maps at one point, on vectors that run through all of x or y."""

    def __init__(self, backend: Backend, maps: dict[str, LinearMap], xs: Arrays, ys: Arrays) -> None:
        self.backend, self.maps, self.xs, self.ys = backend, maps, xs, ys
        self.xp = xp = backend.namespace(xs)
        pairs = itertools.product(*({a.dtype: a for a in arrays}.values() for arrays in (xs, ys)))
        self.dtype = functools.reduce(xp.promote_types, [block_dtype(xp, x, y) for x, y in pairs])

    def __call__(self, mode: str, seeds: Array) -> Array:
        """Real seeds times the Jacobian (reverse) or its transpose (forward), with nothing conjugated."""
        xp, complex_x = self.xp, [x for x in self.xs if is_complex(x)]
        along_one = self._apply(mode, seeds, 1)
        if mode == "reverse" and complex_x:
            turned = self._apply(mode, seeds, 1j)
            of_complex = xp.asarray(self._complex_entries())
            checked = _require_holomorphic(xp, along_one * of_complex, turned * of_complex, complex_x[0])
            return xp.where(of_complex, xp.conj(checked), along_one + 1j * turned)
        if complex_x:
            of_complex = self._complex_entries()
            turned = self._apply(mode, seeds, 1j)
            straight = along_one if of_complex.all() else self._apply(mode, seeds * xp.asarray(of_complex), 1)
            checked = _require_holomorphic(xp, straight, turned, complex_x[0])
            return xp.where(xp.isnan(checked), checked, along_one)
        if mode == "forward" or not any(map(is_complex, self.ys)):
            return along_one
        return along_one + 1j * self._apply(mode, seeds, 1j)

    def _complex_entries(self) -> np.ndarray:
        return np.repeat([is_complex(x) for x in self.xs], [size(x) for x in self.xs])

    def _apply(self, mode: str, seeds: Array, unit: complex) -> Array:
        xp, count = self.xp, seeds.shape[0]
        domain, codomain = (self.xs, self.ys) if mode == "forward" else (self.ys, self.xs)
        pieces, first = [], 0
        for like in domain:
            piece = cast(
                xp, xp.reshape(seeds[:, first : first + size(like)], (count, *like.shape)), like.dtype
            )
            pieces.append(piece if unit == 1 else piece * (unit if is_complex(like) else 0))
            first += size(like)
        images = [
            cast(xp, xp.reshape(image, (count, size(like))), self.dtype)
            for image, like in zip(self.backend.batch(self.maps[mode], pieces), codomain)
        ]
        return images[0] if len(images) == 1 else xp.concatenate(images, axis=1)


class _Chunk(NamedTuple):
    mode: str
    colours: np.ndarray
    numbers: np.ndarray
    positions: np.ndarray


class Compression:
    """A coloured pattern, as the products to take and the places to read in them."""

    def __init__(self, pattern: Pattern, sweeps: list[Sweep]) -> None:
        self.pattern = pattern
        self.modes = sorted(sweep.mode for sweep in sweeps)
        self.n_colours = sum(sweep.n_colours for sweep in sweeps)
        self._chunks: list[_Chunk] = []
        length = max(_CHUNK_COLOURS, _CHUNK_ENTRIES // max(1, sum(pattern.shape)))
        gives = [entries for sweep in sweeps for entries in self._add_chunks(sweep, length)]
        self._order = np.argsort(np.concatenate(gives)).astype(INDEX) if len(gives) > 1 else None

    def _add_chunks(self, sweep: Sweep, length: int) -> list[Any]:
        """Return the entries that each new chunk gives."""
        count, width = sweep.n_colours, self._width(sweep.mode)
        selections: list[Any] = [slice(None)]
        if count > length:
            order = np.argsort(sweep.products // length, kind="stable")
            selections = np.split(
                order, np.searchsorted(sweep.products[order] // length, range(1, -(-count // length)))
            )
        colours = sweep.colours.astype(np.min_scalar_type(-count - 1))
        wide = INDEX if min(count, length) * width <= np.iinfo(INDEX).max else np.int64
        gives = []
        for first, selection in zip(range(0, count, length), selections):
            positions = (sweep.products[selection] - first).astype(wide) * width + sweep.places[selection]
            numbers = np.arange(first, min(first + length, count), dtype=colours.dtype)
            self._chunks.append(_Chunk(sweep.mode, colours, numbers, positions))
            gives.append(selection if sweep.entries is None else sweep.entries[selection])
        return gives

    def _width(self, mode: str) -> int:
        return self.pattern.shape[mode == "reverse"]

    def entries(self, products: Products) -> Array:
        """The matrix's entries, in the pattern's order."""
        xp = products.xp
        if not self.pattern.nnz:
            return xp.zeros((0,), dtype=products.dtype)
        pieces = []
        for mode, colours, numbers, positions in self._chunks:
            seeds = xp.asarray(colours) == xp.asarray(numbers[:, None])
            pieces.append(_take(xp.reshape(products(mode, seeds), (-1,)), positions))
        return pieces[0] if self._order is None else _take(join(xp, pieces), self._order)

    def entry_colours(self) -> np.ndarray:
        """For each entry, the number of the product that it is read from."""
        pieces, before = [np.zeros(0, int)], 0
        for chunk in self._chunks:
            pieces.append(before + chunk.positions // self._width(chunk.mode))
            before += len(chunk.numbers)
        return np.concatenate(pieces)[slice(None) if self._order is None else self._order]


def _take(vector: Array, positions: np.ndarray) -> Array:
    if library_of(vector) == "jax":
        return vector.at[positions].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return vector[positions]
