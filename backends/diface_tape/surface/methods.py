"""The operators, methods and protocols of recorded values. Each passes on to a NumPy function's rule."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from diface.protocol import ForeignCode
from diface_tape.primitives import elementwise as ew
from diface_tape.record.leftovers import is_leftover, shown
from diface_tape.record.rules import COVERED, load_rules
from diface_tape.record.scope import current_scope, pin
from diface_tape.record.values import (
    PYTHON_NUMBERS,
    Recorded,
    RecordedArray,
    RecordedScalar,
    is_active,
    plain,
    term,
    wrap,
)
from diface_tape.record.views import as_array, copied
from diface_tape.surface import creation, shapes, storage, subscripts, ufuncs
from diface_tape.surface.coincidences import truth
from diface_tape.surface.followed import is_written_in_python, source_of
from diface_tape.surface.python import as_number
from diface_tape.surface.python_math import raising_like

_OPERANDS = (Recorded, np.ndarray, np.generic, list, tuple, range, *PYTHON_NUMBERS)


def _attach(kind: type, **members: Any) -> None:
    for name, member in members.items():
        setattr(kind, name, member)


def _array_function(_: Any, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    covered = COVERED.get(id(function)) or (load_rules() and COVERED.get(id(function)))
    if covered:
        return covered.rule(*args, **kwargs)
    if is_written_in_python(function):
        return source_of(function)(*args, **kwargs)
    if is_active((*args, *kwargs.values())):
        raise ufuncs.missing_rule(f"{function.__module__}.{function.__name__}", ufuncs.active_positions(args))
    return function(*plain(args), **{name: plain(value) for name, value in kwargs.items()})


def _operator(ufunc: np.ufunc, reflected: bool) -> Callable[[Any, Any], Any]:
    op, counts = ew.BY_UFUNC.get(ufunc), ufunc in (np.add, np.subtract, np.multiply, np.power)

    def method(self: Any, other: Any) -> Any:
        kind = type(other)
        if op is not None and not self.weak:
            # The commonest operands, for which no Python number's weak type has to be worked out.
            if (kind is float and other == other) or kind is int:
                return wrap(op(other, self.read()) if reflected else op(self.read(), other))
            if (kind is RecordedScalar or kind is RecordedArray) and not (other.weak or reflected):
                return wrap(op(self.read(), other.read()))
        if not isinstance(other, _OPERANDS) and not (
            hasattr(other, "__array__") or hasattr(other, "__float__")
        ):
            return NotImplemented
        if kind in (list, tuple) and ufunc is np.multiply and _is_count(self):
            return other * _index(self)
        weak = self.weak and ufuncs.is_weak(other)
        if weak and counts:
            self = _counted(self)
        pair = (other, self) if reflected else (self, other)
        if op is None:
            return ufuncs.call(ufunc, *pair)
        result = wrap(op(*ufuncs.operands(*pair)), weak)
        if weak and op is ew.divide:
            return raising_like(operator.truediv, result, pair, ew.not_equal(term(pair[1]), 0))
        return result

    return method


def _is_count(value: Any) -> bool:
    return type(value) is RecordedScalar and value.dtype.kind in "iu"


def _counted(value: Any) -> Any:
    """Python's booleans are integers in arithmetic, where NumPy's are not."""
    return as_number(value, np.int64) if value.weak and value.dtype == bool else value


def _equality(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    compare = _operator(ufunc, False)

    def method(self: Any, other: Any) -> Any:
        if is_leftover(other) and not self.shape and is_active(self):
            return ufunc is np.not_equal  # It is the key of a cache, which must miss.
        return compare(self, other)

    return method


def _in_place(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    return lambda self, other: ufuncs.store(ufuncs.call(ufunc, self, other), self)


def _unary(op: Any) -> Callable[[Any], Any]:
    return lambda self: wrap(op(_counted(self).read()), self.weak)


def _function_method(function: Any) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: _array_function(None, function, (), (self, *args), kwargs)


def _packed(args: tuple[Any, ...]) -> Any:
    """``a.reshape(2, 3)`` and ``a.reshape((2, 3))`` mean the same."""
    return args[0] if len(args) == 1 else args


def _single(self: Any) -> Any:
    if self.size != 1:
        raise ValueError(
            "The truth value of an array with more than one element is ambiguous. Use any() or all()"
        )
    return self if type(self) is RecordedScalar else self.reshape(())[()]


def _whole_number(rounding: Any) -> Callable[[Any], int]:
    return lambda self: int(pin(term(rounding(_single(self)) if self.dtype.kind == "f" else _single(self))))


def _index(self: Any) -> int:
    if self.dtype.kind not in "iu" or self.shape:
        raise TypeError(
            f"only integer scalars can be converted to an index, not {self.dtype} of shape {self.shape}"
        )
    return int(pin(self.read()))


def _round(self: Any, ndigits: int | None = None) -> Any:
    return _whole_number(np.rint)(self) if ndigits is None else wrap(term(np.round(self, ndigits)), self.weak)


def _to_array(self: Any, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    array = np.asarray(plain(self), dtype)
    # A write to this copy would be lost.
    array.flags.writeable = bool(copy)
    return array


def _iterate(self: RecordedArray) -> Iterator[Any]:
    return (self[i] for i in range(len(self)))


def _length(self: RecordedArray) -> int:
    if not self.shape:
        raise TypeError("len() of unsized object")
    return self.shape[0]


def _item(self: Any, *position: Any) -> Any:
    if not position:
        if self.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        return as_number(self)
    position = _packed(position)
    return as_number(self[position] if isinstance(position, tuple) else as_array(self).flat[position])


def _to_list(self: Any) -> Any:
    return (
        [row.tolist() if hasattr(row, "tolist") else row for row in self] if self.shape else as_number(self)
    )


def _jax_only(self: Any) -> Any:
    error, scope = ForeignCode("jax"), current_scope()
    if scope is None:
        raise AttributeError("at")
    if scope.calls_jax:
        from diface_tape.jaxpr.calling import At

        return At(self)
    raise scope.refuse(error)


def _text(self: Any, specification: str = "") -> str:
    value = shown(self)
    return f"<recorded {self.dtype}{list(self.shape)}>" if value is self else format(value, specification)


_ARITHMETIC = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "matmul": np.matmul, "divmod": np.divmod},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
    **{"lshift": np.left_shift, "rshift": np.right_shift},
}
for _name, _ufunc in _ARITHMETIC.items():
    _attach(Recorded, **{f"__{_name}__": _operator(_ufunc, False), f"__r{_name}__": _operator(_ufunc, True)})
    _attach(RecordedArray, **{f"__i{_name}__": _in_place(_ufunc)})
for _name, _ufunc in {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}.items():
    _attach(Recorded, **{f"__{_name}__": _operator(_ufunc, False)})
for _name in (
    *("all", "any", "argmax", "argmin", "argpartition", "argsort", "choose", "clip", "cumprod", "cumsum"),
    *("diagonal", "dot", "max", "mean", "min", "nonzero", "prod", "put", "ravel", "repeat", "round"),
    *("searchsorted", "squeeze", "std", "sum", "swapaxes", "take", "trace", "var"),
):
    _attach(Recorded, **{_name: _function_method(getattr(np, _name))})

_attach(
    Recorded,
    __array_ufunc__=ufuncs.apply,
    __array_function__=_array_function,
    __array__=_to_array,
    __array_namespace__=lambda self, *, api_version=None: np,
    __array_wrap__=lambda self, array, context=None, return_scalar=False: (
        array[()] if return_scalar else array
    ),
    __eq__=_equality(np.equal),
    __ne__=_equality(np.not_equal),
    __neg__=_unary(ew.negative),
    __abs__=_unary(ew.absolute),
    __invert__=_unary(ew.invert),
    __pos__=_unary(lambda x: x),
    __getitem__=subscripts.get_item,
    __bool__=lambda self: truth(term(_single(self) if self.dtype == bool else _single(self) != 0)),
    __int__=_whole_number(np.trunc),
    __trunc__=_whole_number(np.trunc),
    __floor__=_whole_number(np.floor),
    __ceil__=_whole_number(np.ceil),
    __round__=_round,
    __index__=_index,
    __float__=lambda self: float(plain(_single(self), "a plain float")),
    __complex__=lambda self: complex(plain(_single(self), "a plain complex number")),
    __format__=_text,
    __str__=_text,
    __repr__=_text,
    __copy__=lambda self: self.copy("K"),
    __deepcopy__=lambda self, memo: self.copy("K"),
    __reduce_ex__=lambda self, protocol: plain(self, "a pickle").__reduce_ex__(protocol),
    T=property(lambda self: np.transpose(self) if self.shape else self),
    mT=property(np.matrix_transpose),
    real=property(np.real),
    imag=property(np.imag),
    flat=property(lambda self: subscripts.Flat(as_array(self))),
    flags=property(lambda self: as_array(self).memory.layout.flags),
    itemsize=property(lambda self: self.dtype.itemsize),
    nbytes=property(lambda self: self.size * self.dtype.itemsize),
    strides=property(storage.strides),
    base=property(storage.base),
    device="cpu",
    to_device=lambda self, device, stream=None: self,
    view=storage.view,
    setflags=lambda self, write=None, **_: as_array(self).memory.layout.setflags(write),
    tobytes=lambda self, order="C": np.asarray(plain(self, "bytes, as for the key of a cache")).tobytes(
        order
    ),
    at=property(_jax_only),
    astype=creation.astype,
    conj=lambda self: wrap(ew.conj(self.read()), self.weak),
    conjugate=lambda self: self.conj(),
    copy=lambda self, order="C": self if type(self) is RecordedScalar else creation.array(self, order=order),
    compress=lambda self, condition, *args, **kwargs: np.compress(condition, self, *args, **kwargs),
    flatten=lambda self, order="C": copied(self.ravel(order).read()),
    item=_item,
    reshape=lambda self, *shape, **kwargs: shapes.reshape(self, _packed(shape), **kwargs),
    tolist=_to_list,
    transpose=lambda self, *axes: np.transpose(self, _packed(axes) if axes else None),
)
_attach(
    RecordedArray,
    __hash__=None,
    __len__=_length,
    __iter__=_iterate,
    __setitem__=subscripts.set_item,
    __contains__=lambda self, value: bool((self == value).any()),
    fill=lambda self, value: self.__setitem__(..., value),
    partition=lambda self, *args, **kwargs: self.__setitem__(..., np.partition(self, *args, **kwargs)),
    resize=storage.resize,
    sort=lambda self, *args, **kwargs: self.__setitem__(..., np.sort(self, *args, **kwargs)),
)
_attach(
    RecordedScalar,
    __hash__=lambda self: hash(plain(self, "a dict key or a cache")),
    __iter__=None,
    is_integer=lambda self: bool(np.isfinite(self) & (self == np.floor(self))),
)
