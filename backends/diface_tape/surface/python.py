"""Python's own functions of numbers: builtins and ``math``."""

import math
from typing import Any

import numpy as np

from diface_tape.primitives.layout import cast, reshape
from diface_tape.record.rules import covers
from diface_tape.record.scope import current_scope, guard, value_of
from diface_tape.record.values import Recorded, RecordedScalar, is_recorded, term, wrap


def as_number(value: Any, dtype: Any = None) -> Any:
    """The stand-in for the Python number that one entry would become."""
    x = term(value)
    if math.prod(x.shape) != 1:
        raise TypeError("only length-1 arrays can be converted to Python scalars")
    dtype = dtype or {"f": np.float64, "c": np.complex128}.get(x.dtype.kind, x.dtype)
    return wrap(cast(reshape(x, ()), dtype), weak=True)


covers(float)(lambda x: as_number(x, np.float64))


def plain_type(value: Any) -> type:
    """The class of what a stand-in stands for."""
    if type(value) is not RecordedScalar:
        return np.ndarray
    return type(value.dtype.type(0).item()) if value.weak else value.dtype.type


@covers(isinstance, always=True)
def _isinstance(obj: Any, kinds: Any) -> bool:
    return isinstance(obj, kinds) or (isinstance(obj, Recorded) and issubclass(plain_type(obj), kinds))


@covers(type)
def _type(obj: Any, *rest: Any, **kwargs: Any) -> type:
    return plain_type(obj) if isinstance(obj, Recorded) else type(obj, *rest, **kwargs)


covers(np.isscalar)(lambda element: type(element) is RecordedScalar)


def math_function(function: Any, ufunc: Any, may_raise: bool = False) -> None:
    """``may_raise`` marks those that raise where the ufunc gives NaN or an infinity."""

    @covers(function)
    def rule(*args: Any) -> Any:
        numbers = [as_number(arg, np.float64) if is_recorded(arg) else arg for arg in args]
        result, scope = as_number(ufunc(*numbers)), current_scope()
        if may_raise and isinstance(result, Recorded):
            if scope is not None and not scope.abstract and not np.isfinite(value_of(result.read())):
                scope.pin_inputs()
                function(*(value_of(term(number)) for number in numbers))
            else:
                guard(term(np.isfinite(result)), optional=True)
        return result


for _name in ("sin", "cos", "tan", "tanh", "cbrt", "fabs", "copysign", "degrees", "radians"):
    math_function(getattr(math, _name), getattr(np, _name))
for _name in ("exp", "exp2", "expm1", "log2", "log10", "log1p", "sqrt", "sinh", "cosh", "fmod", "pow"):
    math_function(getattr(math, _name), getattr(np, _name), may_raise=True)
for _name in ("asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh"):
    math_function(
        getattr(math, _name), getattr(np, _name), may_raise=_name in ("asin", "acos", "acosh", "atanh")
    )
math_function(
    math.log, lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base), may_raise=True
)
