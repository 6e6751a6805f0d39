"""Directions away from the point. Every derivative here is taken along such lines."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Lines:
    """Line k moves the coordinates ``index[starts[k]:starts[k + 1]]`` at those rates. None is empty."""

    starts: np.ndarray
    index: np.ndarray
    rate: np.ndarray

    @classmethod
    def of(cls, owner: np.ndarray, index: np.ndarray, rate: np.ndarray) -> tuple["Lines", np.ndarray]:
        """The lines of entries that are sorted by ``owner``, and the owner of each."""
        first = np.ones(len(owner) + 1, bool)
        first[1:-1] = owner[1:] != owner[:-1]
        starts = first.nonzero()[0]
        return cls(starts, index, rate), owner[starts[:-1]]

    @classmethod
    def axes(cls, index: np.ndarray) -> "Lines":
        return cls(np.arange(len(index) + 1), index, np.ones(len(index)))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def are_axes(self) -> bool:
        """Whether each line moves one coordinate."""
        return len(self.index) == len(self)

    @property
    def lengths(self) -> np.ndarray:
        return self.starts[1:] - self.starts[:-1]

    def spread(self, per_line: np.ndarray) -> np.ndarray:
        return per_line if self.are_axes else np.repeat(per_line, self.lengths)

    def least(self, per_entry: np.ndarray) -> np.ndarray:
        return per_entry if self.are_axes else np.minimum.reduceat(per_entry, self.starts[:-1])

    def most(self, per_entry: np.ndarray) -> np.ndarray:
        return per_entry if self.are_axes else np.maximum.reduceat(per_entry, self.starts[:-1])

    def take(self, which: np.ndarray) -> "Lines":
        if self.are_axes:
            return Lines(np.arange(len(which) + 1), self.index[which], self.rate[which])
        lengths = self.lengths[which]
        starts = np.concatenate([[0], np.cumsum(lengths)])
        entries = np.arange(starts[-1]) + np.repeat(self.starts[which] - starts[:-1], lengths)
        return Lines(starts, self.index[entries], self.rate[entries])

    def scaled(self, factors: np.ndarray) -> "Lines":
        return Lines(self.starts, self.index, self.rate * self.spread(factors))

    def plus(self, other: "Lines") -> "Lines":
        """The sum of each line and its counterpart."""
        numbers, width = np.arange(len(self)), max(self.index.max(), other.index.max()) + 1
        keys = np.concatenate([part.spread(numbers) * width + part.index for part in (self, other)])
        keys, slots = np.unique(keys, return_inverse=True)
        rate = np.bincount(slots, np.concatenate([self.rate, other.rate]))
        return Lines.of(keys // width, keys % width, rate)[0]

    def points(self, x: np.ndarray, t: np.ndarray) -> np.ndarray:
        """A row for each line: x, moved by ``t`` along it."""
        points = np.empty((len(t), len(x)), t.dtype)
        points[:] = x
        points[self.spread(np.arange(len(t))), self.index] += self.spread(t) * self.rate
        return points
