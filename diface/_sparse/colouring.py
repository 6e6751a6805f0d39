"""Grouping columns or rows so that a few products give every entry of a sparse matrix."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from diface._sparse import loops
from diface._sparse.pattern import INDEX, Pattern

NONE = -1
"""The colour of a column or a row that is in no product."""
_RECOLOURINGS = 3
_SHORT_MAX = np.iinfo(np.int16).max
"""NumPy sorts keys of 16 bits in linear time."""
_STAR_STEPS = 10**8
"""Star colouring takes the sum of the squared row lengths in steps. Beyond these, long rows are set apart."""


class Sweep(NamedTuple):
    """Products in one mode, and the entries that are read from them.

    Attributes
    ----------
    colours
        The product that each entry of the seed belongs to.
    entries
        Which of the pattern's entries it gives, by position. None for all.
    products, places
        For each of those, the product and the position in it.
    """

    mode: str
    colours: np.ndarray
    entries: np.ndarray | None
    products: np.ndarray
    places: np.ndarray

    @property
    def n_colours(self) -> int:
        return _count(self.colours)


def colour(pattern: Pattern, modes: list[str]) -> list[Sweep]:
    """The cheapest way found to a Jacobian with products in these modes. Forward wins a tie."""
    sides = {"forward": pattern, "reverse": pattern.transposed()}
    symmetric = sides["forward"] == sides["reverse"]
    options = [
        (bound, mode == "reverse", mode, length)
        for mode in (modes[:1] if symmetric else modes)
        for bound, length in _splits(sides[mode], both_modes=len(modes) == 2)
    ]
    best: dict[str, np.ndarray] = {}
    for bound, _, mode, length in sorted(options):
        if best and bound >= _cost(best):
            break
        lengths = sides[mode].row_lengths()
        if length == _most(lengths):
            found = {mode: _by_columns(sides[_other(mode)], length)}
        else:
            is_long = np.repeat(lengths > length, lengths)
            short, long = sides[mode].only(~is_long), sides[mode].only(is_long)
            found = {
                _other(mode): _by_columns(long, _most(np.bincount(long.columns))),
                mode: _by_columns(short.transposed(), length),
            }
        best = min(best or found, found, key=_cost)
    return _sweeps(pattern, best)


def _splits(pattern: Pattern, both_modes: bool) -> Iterator[tuple[int, int]]:
    """Lengths above which rows are left to the other mode, each after a lower bound for its cost."""
    lengths = pattern.row_lengths()
    yield _most(lengths), _most(lengths)
    for length in _thresholds(lengths) if both_modes else ():
        yield length + _most(np.bincount(pattern.columns[np.repeat(lengths > length, lengths)])) + 1, length


def colour_symmetric(pattern: Pattern, mode: str) -> list[Sweep]:
    """Star colouring: each entry is read in its own row or in its mirror image's, whichever has it alone."""
    lengths, rows, columns = pattern.row_lengths(), pattern.rows(), pattern.columns
    mirror = pattern.matrix(np.arange(pattern.nnz, dtype=INDEX)).tocsc().data
    best = None
    for length in [*_thresholds(lengths)[::-1], _most(lengths), 0]:
        # The columns of long rows get colours of their own, and those rows are read from them.
        is_long = lengths > length
        steps = int(np.square(lengths[~is_long], dtype=np.int64).sum())
        if length == 0 and best is not None and _count(best[0]) <= _most(lengths):
            continue
        if steps > max(_STAR_STEPS, 64 * pattern.nnz):
            continue
        colours, shared = _stars(pattern, mirror, is_long, steps)
        if best is None or _count(colours) < _count(best[0]):
            best = colours, shared
    assert best is not None
    colours, shared = best
    # Reading both images in one place makes the matrix exactly symmetric.
    flipped = shared | (~shared[mirror] & (rows < columns))
    return [
        Sweep(
            mode, colours, None, colours[np.where(flipped, rows, columns)], np.where(flipped, columns, rows)
        )
    ]


def _stars(
    pattern: Pattern, mirror: np.ndarray, is_long: np.ndarray, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """The colours, and which entries cannot be read in their own row."""
    n, lengths = pattern.shape[0], pattern.row_lengths()
    colours, shared = np.full(n, NONE, INDEX), np.zeros(pattern.nnz, bool)
    order = np.flatnonzero(~is_long & (lengths > 0)).astype(INDEX)
    if len(order):
        scratch = np.full(n + 1, NONE, INDEX)
        # A long row would still be walked once for each of its entries.
        kept = ~(np.repeat(is_long, lengths) | is_long[pattern.columns]) if is_long.any() else None
        short = pattern if kept is None else pattern.only(kept)
        mirror = mirror if kept is None else (np.cumsum(kept, dtype=INDEX) - 1)[mirror[kept]]
        marks = np.zeros(short.nnz, bool)
        loops.star_fit(short.starts, short.columns, mirror, order, scratch, marks, colours, work=2 * steps)
        shared[slice(None) if kept is None else kept] = marks
    if is_long.any():
        in_long_row = np.repeat(is_long, lengths)
        long = pattern.only(in_long_row)
        colours[is_long] = _count(colours) + _by_columns(long, _most(np.bincount(long.columns)))[is_long]
        shared |= in_long_row & ~is_long[pattern.columns]
    return colours, shared


def _by_columns(transposed: Pattern, fewest: int) -> np.ndarray:
    """Colours for the columns of a matrix, given by its transpose, such that no row holds one twice."""
    lengths = transposed.row_lengths()
    used = np.flatnonzero(lengths).astype(INDEX)
    best = np.full(len(lengths), NONE, INDEX)
    best[used] = np.arange(len(used))

    def fitted(keys: np.ndarray | None) -> np.ndarray:
        order = used.copy() if keys is None else used[np.argsort(-keys[used].astype(np.int16), kind="stable")]
        colours, taken = np.full(len(lengths), NONE, INDEX), np.empty(transposed.shape[1], np.int64)
        loops.first_fit(transposed.starts, transposed.columns, order, taken, colours, work=transposed.nnz)
        return colours

    if _count(best) > fewest:
        best = fitted(None)
    if _count(best) > fewest and lengths[used].min() < lengths.max():
        best = min(best, fitted(np.minimum(lengths, _SHORT_MAX)), key=_count)
    # Colouring again class by class, from the last, never takes more colours and often takes fewer.
    for _ in range(_RECOLOURINGS):
        if fewest < _count(best) <= _SHORT_MAX:
            best = fitted(best)
    return best


def _sweeps(pattern: Pattern, found: dict[str, np.ndarray]) -> list[Sweep]:
    """With two modes, the first gives its own rows or columns whole, and the second all the rest."""
    rows = pattern.rows()
    axes = {"forward": (pattern.columns, rows), "reverse": (rows, pattern.columns)}
    first, *others = found
    if not others:
        seeded, places = axes[first]
        return [Sweep(first, found[first], None, found[first][seeded], places)]
    whole = found[first][axes[first][0]] != NONE
    sweeps = []
    for mode, entries in ((first, np.flatnonzero(whole)), (others[0], np.flatnonzero(~whole))):
        seeded, places = axes[mode]
        sweeps.append(Sweep(mode, found[mode], entries, found[mode][seeded[entries]], places[entries]))
    return sweeps


def _thresholds(lengths: np.ndarray) -> list[int]:
    """Row lengths above which rows might count as long: falling, and each at most half of the one before."""
    present, chosen, last = np.flatnonzero(np.bincount(lengths)), [], _most(lengths)
    while len(present := present[(present > 0) & (2 * present <= last)]):
        chosen.append(last := int(present[-1]))
    return chosen


def _cost(found: dict[str, np.ndarray]) -> int:
    """The number of products, and one more for needing both modes."""
    return sum(map(_count, found.values())) + len(found) - 1


def _other(mode: str) -> str:
    return "reverse" if mode == "forward" else "forward"


def _most(counts: np.ndarray) -> int:
    return int(counts.max(initial=0))


def _count(colours: np.ndarray) -> int:
    return int(colours.max(initial=NONE)) + 1
