"""The operations of rewritten code. Each does what Python would, and keeps hold of recorded values."""

import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from diface_tape.record import calls
from diface_tape.record.adoption import adopt
from diface_tape.record.calls import adapt, treatment
from diface_tape.record.leftovers import note_store, shown
from diface_tape.record.values import Recorded, RecordedArray, RecordedScalar, is_recorded, plain, resolve
from diface_tape.record.views import as_array

_SIMPLE = frozenset([float, int, bool, complex, np.float64, np.int64, RecordedScalar, RecordedArray])
_BUILT_IN = frozenset([list, tuple, dict, str, range, RecordedArray])
_OPERATORS = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow"},
    **{"@": "matmul", "&": "and", "|": "or", "^": "xor", "<<": "lshift", ">>": "rshift"},
}


def _hook(function: Callable[[Any], Any]) -> Any:
    return type("Hook", (), {"__getitem__": staticmethod(function), "__slots__": ()})()


def _python_method(obj: Any, name: str) -> Any:
    """An object's special method if it is Python code to follow or has a rule, adapted. Else None."""
    method = getattr(type(obj), name, None)
    if isinstance(method, types.FunctionType) and not isinstance(obj, Recorded):
        followed = treatment(str(method.__globals__.get("__name__"))) == "follow"
        return adapt(method) if followed or id(method) in calls.COVERED else None
    return None


@functools.cache
def binary(symbol: str) -> Any:
    in_place = symbol not in _OPERATORS
    name = _OPERATORS[symbol[:-1] if in_place else symbol]
    apply = getattr(operator, f"__i{name}__" if in_place else f"__{name}__")
    own_names = (f"__i{name}__", f"__{name}__") if in_place else (f"__{name}__",)

    def operate(operands: tuple[Any, Any]) -> Any:
        left, right = operands
        if type(left) in _SIMPLE and type(right) in _SIMPLE:
            return apply(left, right)
        left, right = resolve(left), resolve(right)
        if isinstance(left, str):
            return apply(left, shown(right))
        if isinstance(left, np.ndarray) and type(left) is not np.ndarray and isinstance(right, Recorded):
            return getattr(right, f"__r{name}__")(left)
        if type(left) is type(right) or not isinstance(right, type(left)):
            for own in own_names:
                if (method := _python_method(left, own)) and (
                    result := method(left, right)
                ) is not NotImplemented:
                    return result
            # A recorded or Python number gives way to an object's reflected method; an array does not.
            defers = type(left) in _SIMPLE and not hasattr(right, "__array__")
            if defers and (method := _python_method(right, f"__r{name}__")):
                if (result := method(right, left)) is not NotImplemented:
                    return result
        return apply(left, right)

    return _hook(operate)


def _negative(value: Any) -> Any:
    method = None if type(value) in _SIMPLE else _python_method(value, "__neg__")
    return method(value) if method else -resolve(value)


def _get_item(operands: tuple[Any, Any]) -> Any:
    target, key = operands
    if type(target) in _BUILT_IN:
        return target[key]
    if isinstance(target, np.ndarray):
        target = resolve(target)
        if type(target) is np.ndarray and type(key) is not int and is_recorded(key):
            return as_array(target)[key] if target.dtype.kind in "fciub" else target[plain(key)]
        return target[key]
    method = _python_method(target, "__getitem__")
    return method(target, key) if method else target[key]


def _set_item(operands: tuple[Any, Any, Any]) -> None:
    value, target, key = operands
    if isinstance(target, np.flatiter) and is_recorded((value, target.base)):
        target = adopt(target.base).flat
    elif isinstance(target, np.ndarray):
        target = resolve(target)
        if isinstance(target, np.ndarray) and target.dtype != object and is_recorded((value, key)):
            if target.dtype.kind in "iub":
                key, value = plain(key), plain(as_array(value).astype(target.dtype))
            else:
                target = adopt(target)
    elif isinstance(target, list | dict) and isinstance(value, Recorded | tuple):
        note_store(target, None)
    method = None if type(target) in _BUILT_IN else _python_method(target, "__setitem__")
    if method:
        method(target, key, value)
    else:
        target[key] = value


def _property(obj: Any, name: str) -> Any:
    """The property of this name, if reading the attribute is known to come down to it."""
    found = getattr(type(obj), name, None)
    return found if type(found) is property and not isinstance(obj, Recorded | type) else None


@functools.cache
def get_attribute(name: str) -> Any:
    def read(obj: Any) -> Any:
        if type(obj) is types.ModuleType:
            return getattr(obj, name)
        found = _property(obj, name)
        if found is not None and treatment(str(getattr(found.fget, "__module__", None))) == "follow":
            try:
                return adapt(found.fget)(obj)
            except AttributeError:
                if not hasattr(type(obj), "__getattr__"):
                    raise
        return getattr(resolve(obj), name)

    return _hook(read)


@functools.cache
def set_attribute(name: str) -> Any:
    def write(operands: tuple[Any, Any]) -> None:
        value, obj = operands
        found, method = _property(obj, name), _python_method(obj, "__setattr__")
        if method:
            method(obj, name, value)
        elif found is not None and found.fset is not None:
            adapt(found.fset)(obj, value)
        else:
            setattr(resolve(obj), name, value)
            if isinstance(value, Recorded | list | tuple | dict) and not isinstance(
                obj, Recorded | np.ndarray
            ):
                note_store(obj, name)

    return _hook(write)


def _note_global(value: Any) -> Any:
    if isinstance(value, Recorded | tuple):
        note_store(sys._getframe(1).f_globals, None)
    return value


callee, operand, negative = _hook(adapt), _hook(resolve), _hook(_negative)
get_item, set_item, set_global = _hook(_get_item), _hook(_set_item), _hook(_note_global)
calls.hooks = sys.modules[__name__]
