"""Taking a value apart into arrays and a structure."""

import enum
import functools
import inspect
import numbers
from typing import Any

import numpy as np

from diface._errors import UnsupportedTypeError
from diface._values.containers import SEQUENCES, Container, attributes, container_of
from diface._values.leaves import Spec, as_float64, spec_of
from diface._values.structure import Branch, Leaf, Same, Static, Structure
from diface.protocol import Arrays, Traced, is_inexact, is_tracer, library_of

_INERT = (type(None), str, bytes, bool, int, type, enum.Enum, np.dtype)


class Role(enum.Enum):
    VARIABLE = "a value to differentiate for: its floating-point leaves are active"
    DATA = "any other argument: all leaves are passive, and unknown objects are left alone"
    OUTPUT = "what f returns: as VARIABLE, but Python integers may change from call to call"
    AUX = "the second thing that f returns with has_aux: as OUTPUT, but all leaves are passive"


class Flattener:
    """Collects the arrays of one or more values in ``active`` and ``passive``."""

    def __init__(self) -> None:
        self.active: Arrays = []
        self.passive: Arrays = []
        self.objects: list[Any] = []
        """Static leaves and container classes, whose insides a preparation has to watch."""
        self._open: list[tuple[Any, Container, Any, list[Structure]]] = []

    def add(self, value: Any, role: Role, name: str) -> Structure:
        self._role, self._name = role, name
        if role is Role.VARIABLE or role is Role.OUTPUT:
            if role is Role.VARIABLE and _is_vector(value):
                vector = np.array(value, complex if any(map(np.iscomplexobj, value)) else float)
                self.active.append(vector)
                return Leaf(spec_of(vector), True, tuple if type(value) is tuple else list)
            value = _promote_integers(value)
        return self._visit(value, only_arrays=False)

    def _visit(self, value: Any, only_arrays: bool) -> Structure:
        kind = type(value)
        if kind is float or kind is complex:
            return Static(Same(value)) if only_arrays else self._leaf(value)
        if kind is int or kind is bool:
            return self._leaf(value) if self._role in (Role.OUTPUT, Role.AUX) else Static(Same(value))
        if kind is np.ndarray and value.dtype.kind in "fciub":
            return self._leaf(value)
        if container := container_of(value):
            return self._branch(value, container, only_arrays or container.only_arrays_count)
        if _is_numeric_array(value):
            return self._leaf(np.asarray(value) if kind is np.memmap else value)
        if self._role in (Role.VARIABLE, Role.OUTPUT) and _holds_numbers(value, set()):
            raise UnsupportedTypeError(self._unsupported(value))
        self.objects.append(value)
        return Static(Same(value))

    def _leaf(self, array: Any) -> Leaf:
        spec = spec_of(array)
        active = self._role in (Role.VARIABLE, Role.OUTPUT) and is_inexact(spec)
        (self.active if active else self.passive).append(array)
        return Leaf(spec, active)

    def _branch(self, value: Any, container: Container, only_arrays: bool) -> Branch:
        if any(value is parent for parent, *_ in self._open):
            raise UnsupportedTypeError(
                f"{self._path()} contains itself. Remove the cycle, or close over the object instead of "
                "passing it."
            )
        items, meta = container.split(value)
        if type(value) not in (tuple, list, dict):
            self.objects += (type(value), meta)
        children: list[Structure] = []
        self._open.append((value, container, meta, children))
        for item in items:
            children.append(self._visit(item, only_arrays))
        self._open.pop()
        return Branch(container, Same(meta), tuple(children))

    def _path(self) -> str:
        return self._name + "".join(c.label(meta, len(done)) for _, c, meta, done in self._open)

    def _unsupported(self, value: Any) -> str:
        name = type(value).__qualname__
        cause = f"{self._path()} is a {type(value).__module__}.{name}, which diface cannot differentiate."
        if isinstance(value, np.ndarray):
            what = "object dtype" if value.dtype == object else "class"
            return (
                f"{cause}\nIts {what} has a meaning that a derivative would lose: pass a plain float array."
            )
        return (
            f"{cause}\nMake it a dataclass, or call diface.register_type({name}, flatten, unflatten) with "
            "flatten(obj) -> (leaves, static) and unflatten(static, leaves) -> obj."
        )


def flatten(value: Any, role: Role, name: str) -> tuple[Arrays, Arrays, Structure]:
    """Return the active leaves, the passive leaves and the structure of one value."""
    flattener = Flattener()
    structure = flattener.add(value, role, name)
    return flattener.active, flattener.passive, structure


def _is_numeric_array(value: Any) -> bool:
    library = library_of(value)
    if library != "numpy":
        return library is not None
    plain = isinstance(value, np.generic) or type(value) in (np.ndarray, np.memmap)
    return plain and (value.dtype.kind in "iub" or (value.dtype.names is None and is_inexact(value)))


def _is_vector(value: Any) -> bool:
    def is_number(item: Any) -> bool:
        # A NumPy scalar of another precision keeps it, so its sequence is an ordinary container.
        return isinstance(item, float | complex | int | np.integer) and not isinstance(item, bool)

    return type(value) in (list, tuple, range) and len(value) > 0 and all(map(is_number, value))


def _promote_integers(value: Any) -> Any:
    """An integer that stands where a real number is meant, as float64."""
    if _is_integer(value):
        return as_float64(value)
    if isinstance(value, tuple | list) and container_of(value) is SEQUENCES and all(map(_is_scalar, value)):
        return SEQUENCES.join(type(value), [as_float64(v) if _is_integer(v) else v for v in value])
    return value


def _is_integer(value: Any) -> bool:
    if type(value) is int:
        return True
    return _is_numeric_array(value) and not is_inexact(value) and "int" in str(value.dtype)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, numbers.Number) or (library_of(value) is not None and value.shape == ())


def _holds_numbers(value: Any, seen: set[int]) -> bool:
    """Whether leaving an unknown object alone would hide something differentiable."""
    if isinstance(value, _INERT) or inspect.isroutine(value) or inspect.ismodule(value) or id(value) in seen:
        return False
    seen.add(id(value))
    if isinstance(value, Traced) or is_tracer(value) or isinstance(value, numbers.Number):
        return not isinstance(value, numbers.Integral)
    if library_of(value):
        return any(_holds_numbers(v, seen) for v in value.flat) if value.dtype == object else _counts(value)
    if isinstance(value, functools.partial) or (callable(value) and hasattr(value, "__wrapped__")):
        return False
    if isinstance(value, dict):
        return any(_holds_numbers(item, seen) for item in value.values())
    if isinstance(value, tuple | list | set | frozenset) or type(value).__name__ in ("deque", "array"):
        return any(_holds_numbers(item, seen) for item in value)
    return any(_holds_numbers(item, seen) for item in attributes(value).values())


def _counts(array: Any) -> bool:
    return is_inexact(Spec("", (), array.dtype)) or getattr(array.dtype, "names", None) is not None
