"""Objects that are neither arrays nor containers: which can be left alone, and what to say of the rest."""

import enum
import functools
import gc
import inspect
import numbers
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from diface._values.containers import attributes
from diface._values.leaves import class_of, is_live
from diface.protocol import is_inexact, library_of

_INERT = (type(None), str, bytes, bool, int, type, enum.Enum, np.dtype, functools.partial)


def is_float_array(value: Any) -> bool:
    if is_live(value):
        return True
    return library_of(value) is not None and (is_inexact(value) or bool(getattr(value.dtype, "names", None)))


def is_float(value: Any) -> bool:
    return is_float_array(value) or (
        isinstance(value, numbers.Number) and not isinstance(value, numbers.Integral)
    )


def holds(obj: Any, counts: Callable[[Any], bool]) -> bool:
    """Whether leaving an unknown object alone would hide something that ``counts``."""
    pending, seen = [obj], {}
    while pending:
        value = pending.pop()
        is_function = callable(value) and (hasattr(value, "__wrapped__") or inspect.isroutine(value))
        if is_function or isinstance(value, _INERT) or inspect.ismodule(value) or id(value) in seen:
            continue
        if counts(value):
            return True
        seen[id(value)] = value
        pending += _contents(value)
    return False


def holds_live(obj: Any) -> bool:
    """Whether a backend's stand-in can be reached from an object, be it through a closure or a generator."""
    pending, seen = [obj], {}
    while pending:
        value = pending.pop()
        if isinstance(value, type | types.ModuleType) or id(value) in seen:
            continue
        if is_live(value):
            return True
        seen[id(value)] = value
        pending += _referents(value)
    return False


def _referents(value: Any) -> Iterable[Any]:
    if isinstance(value, types.FunctionType):  # Not its globals, from which everything can be reached.
        return value.__closure__, value.__defaults__, value.__kwdefaults__
    if callable(value) and hasattr(value, "__wrapped__"):  # Nor a wrapper's cache.
        return [value.__wrapped__]
    return _contents(value) if library_of(value) else gc.get_referents(value)


def _contents(value: Any) -> Iterable[Any]:
    if library_of(value):
        return value.flat if value.dtype == object else ()
    if hasattr(type(value), "to_numpy"):
        return [np.asarray(value)]
    own = attributes(value).values()
    if isinstance(value, dict) or type(value).__name__ == "mappingproxy":
        return [*value.values(), *own]
    if isinstance(value, tuple | list | set | frozenset) or type(value).__name__ in ("deque", "array"):
        return [*value, *own]
    return own


def unsupported(value: Any, path: str) -> str:
    kind = class_of(value)
    name = kind.__qualname__
    cause = f"{path} is a {kind.__module__}.{name}, which diface cannot differentiate."
    if kind is np.ndarray:
        return f"{cause}\nIts dtype is object: convert it with .astype(float)."
    if inspect.isroutine(value) or isinstance(value, functools.partial | Iterator):
        return f"{cause}\nIt holds values that depend on f's arguments. Return those values themselves."
    if hasattr(kind, "named_parameters"):
        cause += "\nPass dict(module.named_parameters()) and use torch.func.functional_call"
    elif issubclass(kind, np.ndarray):
        cause += "\nIts class has a meaning that a derivative would lose. Use np.asarray on it"
    else:
        cause += "\nUse a dataclass, a tuple or a dict in its place"
    return (
        f"{cause}, or call diface.register_type({name}, flatten, unflatten) with "
        "flatten(obj) -> (leaves, static) and unflatten(static, leaves) -> obj."
    )
