"""A user's value as one real vector. Over the reals, a transpose is the adjoint that a pullback means."""

import functools
import math
from typing import Any

import numpy as np

from diface._rules.live import alike, cast, in_library, namespace, numpy_dtype, resolve
from diface._values.flatten import Role, flatten
from diface._values.leaves import Spec
from diface._values.seeds import match_seed
from diface._values.structure import Branch, Leaf, Structure, build_derivative, present, walk
from diface.protocol import Array, Arrays, is_complex


def as_real(array: Array) -> Array:
    """A complex array with its two parts along a new first axis. Any other as it is."""
    return namespace([array]).stack([array.real, array.imag]) if is_complex(array) else array


def real_dtype(dtypes: list[np.dtype]) -> np.dtype:
    floats = [np.finfo(dtype).dtype for dtype in dtypes if dtype.kind in "fc"]
    return np.result_type(*floats) if floats else np.dtype(float)


def join(arrays: Arrays, dtype: np.dtype) -> Array:
    parts = [cast(as_real(array).reshape((-1,)), dtype) for array in alike(arrays)]
    if not parts:
        return np.zeros(0, dtype)
    return parts[0] if len(parts) == 1 else namespace(parts).concatenate(parts)


def plain_spec(array: Any, spec: Spec) -> Spec:
    """What a leaf would be like if no backend were following it."""
    kind = spec.kind
    if kind == "traced":
        kind = "python" if getattr(array, "weak", False) else "numpy" if spec.shape else "scalar"
    return Spec(kind, spec.shape, numpy_dtype(spec), spec.device)


def width(spec: Spec) -> int:
    """How many real numbers a leaf holds."""
    return math.prod(spec.shape) * (2 if is_complex(spec) else 1)


def from_real(array: Array, spec: Spec) -> Array:
    """The inverse of `as_real`, in the shape and dtype of ``spec``."""
    if not is_complex(spec):
        return cast(array.reshape(spec.shape), spec.dtype)
    parts = array.reshape((2, *spec.shape))
    return cast(parts[0] + 1j * parts[1], spec.dtype)


def as_leaf(array: Array, spec: Spec) -> Array:
    """A private copy of a plain array, or the number that the user gave in its place."""
    if not isinstance(array, np.ndarray | np.generic):
        return array if spec.shape or spec.kind not in ("python", "scalar") else array[()]
    if spec.shape or spec.kind == "numpy":
        return np.array(array)
    return array.item() if spec.kind == "python" else np.asarray(array)[()]


def map_leaves(structure: Structure, change: Any) -> Structure:
    """The structure with ``change(leaf)`` in the place of each active leaf."""
    if isinstance(structure, Branch):
        return structure._replace(children=tuple(map_leaves(child, change) for child in structure.children))
    return change(structure) if isinstance(structure, Leaf) and structure.active else structure


class Layout:
    """Where the floating-point leaves of a value stand in its vector."""

    def __init__(self, structure: Structure, specs: list[Spec]) -> None:
        remaining = iter(specs)
        self.structure = map_leaves(structure, lambda leaf: leaf._replace(spec=next(remaining)))
        self.specs = specs
        self.size = sum(map(width, specs))
        self.dtype = real_dtype([spec.dtype for spec in specs])

    @classmethod
    def of(cls, value: Any, role: Role, name: str) -> tuple["Layout", Arrays, Arrays]:
        """A value's layout, its floating-point leaves, and its other leaves."""
        active, passive, structure = flatten(value, role, name)
        return cls.around(structure, active), list(map(resolve, active)), passive

    @classmethod
    def around(cls, structure: Structure, active: Arrays) -> "Layout":
        leaves = [node for _, node in walk(structure) if isinstance(node, Leaf) and node.active]
        return cls(structure, [plain_spec(array, leaf.spec) for array, leaf in zip(active, leaves)])

    @property
    def is_number(self) -> bool:
        return isinstance(self.structure, Leaf) and not self.specs[0].shape

    @functools.cached_property
    def keeps_blocks(self) -> bool:
        """Whether a Jacobian has a block for each leaf. One with a matrix's or a table's axes has not."""
        return all(
            node.container.keeps_blocks for _, node in walk(self.structure) if isinstance(node, Branch)
        )

    def split(self, vector: Array) -> Arrays:
        return split(vector, self.specs)

    def value(self, vector: Array, passive: Arrays, vectors: bool = False) -> Any:
        """The value itself. With ``vectors``, a flat sequence of numbers stays an array."""
        leaves = map(as_leaf, self.split(vector), self.specs)
        return present(self.structure, leaves, iter(passive), vectors)

    def seed(self, vector: Array) -> Any:
        """A tangent or cotangent, in the type of the value."""
        leaves = map(as_leaf, self.split(vector), self.specs)
        return build_derivative(self.structure, lambda _: next(leaves))

    def read(self, seed: Any, name: str, like: Array) -> Array:
        """The inverse of `seed`, for what a user's function returned when it was given ``like``."""
        leaves = match_seed(self.structure, seed, name, namespace([like]))
        typed = [
            cast(in_library(resolve(leaf), "numpy"), spec.dtype) for leaf, spec in zip(leaves, self.specs)
        ]
        return join(typed, self.dtype)


def split(vector: Array, specs: list[Spec]) -> Arrays:
    leaves, start = [], 0
    for spec in specs:
        leaves.append(from_real(vector if len(specs) == 1 else vector[start : start + width(spec)], spec))
        start += width(spec)
    return leaves
