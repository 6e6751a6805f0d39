"""A list of arrays as one real vector, in which a complex number is two neighbouring entries."""

import functools
import math
from typing import Any

import numpy as np

from diface.protocol import Arrays


@functools.cache
def precision(dtype: Any) -> float:
    """The gap between 1 and the next number of this dtype, but no less than float64's."""
    if "bfloat16" in str(dtype):
        return 2.0**-7
    return max(float(np.finfo(str(dtype).removeprefix("torch.")).eps), 2.0**-52)


class Packing:
    """Where each of some NumPy arrays lies in the vector."""

    def __init__(self, like: Arrays) -> None:
        self.parts: list[tuple[slice, tuple[int, ...], np.dtype]] = []
        self.size = 0
        for array in like:
            length = array.size * (2 if array.dtype.kind == "c" else 1)
            self.parts.append((slice(self.size, self.size + length), array.shape, array.dtype))
            self.size += length
        self.shapes = [array.shape for array in like]
        self.eps = max(precision(array.dtype) for array in like)
        self.has_complex = any(array.dtype.kind == "c" for array in like)

    def position(self, entry: int) -> int:
        """How many of the arrays' own numbers come before an entry of the vector."""
        return sum(
            len(range(entry)[where]) // (2 if dtype.kind == "c" else 1) for where, _, dtype in self.parts
        )

    def pack(self, arrays: Arrays, lead: tuple[int, ...] = ()) -> np.ndarray:
        """The vector, or one for each index of the arrays' ``lead`` axes."""
        pieces = []
        for array, (_, shape, dtype) in zip(arrays, self.parts):
            flat = np.ascontiguousarray(array, complex if dtype.kind == "c" else float)
            pieces.append(flat.reshape((*lead, math.prod(shape))).view(float))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=-1)

    def unpack(self, vectors: np.ndarray) -> Arrays:
        """The inverse of `pack`, in double precision."""
        arrays = []
        for where, shape, dtype in self.parts:
            piece = vectors[..., where]
            if dtype.kind == "c":
                piece = np.ascontiguousarray(piece).view(complex)
            arrays.append(piece.reshape(vectors.shape[:-1] + shape))
        return arrays

    def cast(self, vectors: np.ndarray) -> Arrays:
        """As `unpack`, in the arrays' own dtypes, made complex if the vectors are."""
        dtypes = [dtype for _, _, dtype in self.parts]
        if vectors.dtype.kind == "c":
            dtypes = [np.promote_types(dtype, np.complex64) for dtype in dtypes]
        return [array.astype(dtype, copy=False) for array, dtype in zip(self.unpack(vectors), dtypes)]
