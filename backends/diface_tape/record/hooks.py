"""The operations of rewritten code. Each does what Python would, and keeps hold of recorded values."""

import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from diface_tape.record import calls, dispatch
from diface_tape.record.adoption import adopt, assign
from diface_tape.record.calls import adapt, treatment
from diface_tape.record.composite import SPECIAL
from diface_tape.record.leftovers import note_store, shown
from diface_tape.record.values import Recorded, RecordedArray, RecordedScalar, is_recorded, plain, resolve
from diface_tape.record.views import as_array

_SIMPLE = frozenset([float, int, bool, complex, np.float64, np.int64, RecordedScalar, RecordedArray])
_BUILT_IN = frozenset([list, tuple, dict, str, range, RecordedArray])
_NO_PYTHON_ATTRIBUTES = frozenset([types.ModuleType, RecordedArray, RecordedScalar, list, dict])
_OPERATORS = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow"},
    **{"@": "matmul", "&": "and", "|": "or", "^": "xor", "<<": "lshift", ">>": "rshift"},
}


def _hook(function: Callable[[Any], Any]) -> Any:
    return type("Hook", (), {"__getitem__": staticmethod(function), "__slots__": ()})()


def _python_method(obj: Any, name: str) -> Any:
    """An object's special method if it is Python code to follow or has a rule, adapted. Else None."""
    method = getattr(type(obj), name, None)
    if isinstance(method, types.FunctionType) and not isinstance(obj, Recorded) and not SPECIAL[type(obj)]:
        followed = treatment(str(method.__globals__.get("__name__"))) == "follow"
        return adapt(method) if followed or id(method) in calls.COVERED else None
    return None


@functools.cache
def binary(symbol: str) -> Any:
    in_place = symbol not in _OPERATORS
    name = _OPERATORS[symbol[:-1] if in_place else symbol]
    apply = getattr(operator, f"__i{name}__" if in_place else f"__{name}__")
    own_names, reflected = (f"__i{name}__", f"__{name}__") if in_place else (f"__{name}__",), f"__r{name}__"

    def operate(operands: tuple[Any, Any]) -> Any:
        left, right = operands
        if type(left) in _SIMPLE and type(right) in _SIMPLE:
            return apply(left, right)
        left, right = resolve(left), resolve(right)
        if isinstance(left, str):
            return apply(left, shown(right))
        if (SPECIAL[type(left)] or SPECIAL[type(right)]) and is_recorded((left, right)):
            result = dispatch.operate(name, in_place, left, right)
            if result is not NotImplemented:
                return result
        left, right = _beside(left, right), _beside(right, left)
        if isinstance(left, np.ndarray) and type(left) is not np.ndarray and isinstance(right, Recorded):
            return getattr(right, reflected)(left)
        for own, method, other in _attempts(left, right, own_names, reflected):
            if (found := _python_method(own, method)) and (result := found(own, other)) is not NotImplemented:
                return result
        return apply(left, right)

    return _hook(operate)


def _beside(operand: Any, other: Any) -> Any:
    """NumPy would make a plain array of a list that meets one of its own values."""
    converts = type(operand) in (list, tuple) and isinstance(other, np.ndarray | np.inexact)
    return as_array(operand) if converts and is_recorded(operand) else operand


def _attempts(
    left: Any, right: Any, own_names: tuple[str, ...], reflected: str
) -> list[tuple[Any, str, Any]]:
    """The special methods that Python would try for an operator, in its order."""
    attempts = [(left, name, right) for name in own_names]
    if type(left) is type(right):
        return attempts
    overrides = getattr(type(right), reflected, None) is not getattr(type(left), reflected, None)
    if isinstance(right, type(left)) and overrides:
        attempts.insert(len(attempts) - 1, (right, reflected, left))
    # A recorded or Python number gives way to an object's reflected method; an array does not.
    elif type(left) in _SIMPLE and not (isinstance(right, np.ndarray) or _is_array_like(left, right)):
        attempts.append((right, reflected, left))
    return attempts


def _is_array_like(left: Any, right: Any) -> bool:
    return isinstance(left, Recorded | np.generic) and hasattr(right, "__array__")


def _negative(value: Any) -> Any:
    if type(value) in _SIMPLE:
        return -value
    value = resolve(value)
    if (special := SPECIAL[type(value)]) and is_recorded(value):
        return -special.of(value)
    method = _python_method(value, "__neg__")
    return method(value) if method else -value


def _get_item(operands: tuple[Any, Any]) -> Any:
    target, key = operands
    if type(target) in _BUILT_IN:
        return target[key]
    target = resolve(target)
    if special := SPECIAL[type(target)]:
        return special.of(target)[key] if is_recorded(target) else target[plain(key)]
    if isinstance(target, np.ndarray):
        if type(target) is np.ndarray and type(key) is not int and is_recorded(key):
            return as_array(target)[key] if target.dtype.kind in "fciub" else target[plain(key)]
        return target[key]
    method = _python_method(target, "__getitem__")
    return method(target, key) if method else target[key]


def _set_item(operands: tuple[Any, Any, Any]) -> None:
    value, target, key = operands
    if type(target) is RecordedArray:
        target[key] = value
    elif special := SPECIAL[type(target)]:
        if is_recorded((target, value)):
            special.writable(resolve(target))[key] = value
        else:
            target[plain(key)] = value
    elif isinstance(target, np.flatiter) and is_recorded((value, target.base)):
        adopt(target.base).flat[key] = value
    elif isinstance(target, np.ndarray | np.void):
        assign(target, key, value)
    else:
        if isinstance(target, list | dict) and isinstance(value, Recorded | tuple):
            note_store(target, None)
        method = None if type(target) in _BUILT_IN else _python_method(target, "__setitem__")
        if method:
            method(target, key, value)
        else:
            target[key] = value


def _is_followed(function: Any) -> bool:
    return treatment(str(getattr(function, "__module__", None))) == "follow"


def _computed(obj: Any, name: str) -> Callable[[], Any] | None:
    """What reading an attribute comes down to, adapted, where that is Python code to follow."""
    kind = type(obj)
    found: Any = next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)
    if found is None or type(found) is types.FunctionType:
        return None
    if isinstance(found, property) and type(found).__get__ is property.__get__:
        return functools.partial(adapt(found.fget), obj) if _is_followed(found.fget) else None
    if name in getattr(obj, "__dict__", ()) and not hasattr(found, "__set__"):
        return None
    if type(found) is functools.cached_property:
        return functools.partial(_cache_property, obj, name, found.func) if _is_followed(found.func) else None
    getter = _python_method(found, "__get__")
    return getter and functools.partial(getter, found, obj, kind)


def _cache_property(obj: Any, name: str, function: Any) -> Any:
    value = vars(obj)[name] = adapt(function)(obj)
    if is_recorded(value):
        note_store(obj, name)
    return value


@functools.cache
def get_attribute(name: str) -> Any:
    def read(obj: Any) -> Any:
        if type(obj) in _NO_PYTHON_ATTRIBUTES or isinstance(obj, type):
            return getattr(obj, name)
        obj = resolve(obj)
        if type(obj) is np.ndarray or isinstance(obj, Recorded):
            return getattr(obj, name)
        if special := SPECIAL[type(obj)]:
            return special.attribute(obj, name)
        computed, fallback = _computed(obj, name), _python_method(obj, "__getattr__")
        try:
            return computed() if computed else obj.__getattribute__(name) if fallback else getattr(obj, name)
        except AttributeError:
            if not fallback and not (computed and hasattr(type(obj), "__getattr__")):
                raise
        return fallback(obj, name) if fallback else type(obj).__getattr__(obj, name)

    return _hook(read)


@functools.cache
def set_attribute(name: str) -> Any:
    def write(operands: tuple[Any, Any]) -> None:
        value, obj = operands
        obj = resolve(obj)
        if isinstance(obj, np.recarray | np.record) and name in (obj.dtype.names or ()):
            return assign(obj, name, value)
        if special := SPECIAL[type(obj)]:
            return special.set_attribute(obj, name, value)
        found, method = getattr(type(obj), name, None), _python_method(obj, "__setattr__")
        if method:
            method(obj, name, value)
        elif type(found) is property and found.fset is not None and not isinstance(obj, Recorded | type):
            adapt(found.fset)(obj, value)
        else:
            setattr(obj, name, value)
            may_hold_recorded = isinstance(value, Recorded | list | tuple | dict)
            if may_hold_recorded and not isinstance(obj, Recorded | np.ndarray):
                note_store(obj, name)

    return _hook(write)


def _note_global(value: Any) -> Any:
    if isinstance(value, Recorded | tuple):
        note_store(sys._getframe(1).f_globals, None)
    return value


callee, operand, negative = _hook(dispatch.callee), _hook(resolve), _hook(_negative)
get_item, set_item, set_global = _hook(_get_item), _hook(_set_item), _hook(_note_global)
calls.hooks = sys.modules[__name__]
