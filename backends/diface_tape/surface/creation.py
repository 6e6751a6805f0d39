"""Functions that make an array from recorded values, or after their pattern."""

from typing import Any

import numpy as np

from diface_tape.graph import zeros
from diface_tape.primitives.layout import broadcast, cast
from diface_tape.record.rules import covers
from diface_tape.record.values import RecordedArray, is_recorded, plain, resolve, term
from diface_tape.record.views import as_array, copied, with_shape


def _order(array: RecordedArray, order: str | None) -> str:
    if order in ("C", "F"):
        return order
    return "F" if array.ndim > 1 and np.isfortran(array.memory.layout) else "C" if order == "A" else "K"


@covers(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: Any = None,
) -> Any:
    if not is_recorded(object):
        return np.array(object, dtype, copy=copy, order=order, subok=subok, ndmin=ndmin)
    source = as_array(object)
    if dtype is not None and np.dtype(dtype).kind == "O":
        items = np.empty(source.shape, dtype)
        for position in np.ndindex(source.shape):
            items[position] = source[position]
        return items
    misplaced = order in ("C", "F") and not source.memory.layout.flags[order]
    converted = dtype is not None and np.dtype(dtype) != source.dtype
    if (copy and source is resolve(object)) or misplaced or converted:
        source = copied(cast(source.read(), dtype or source.dtype), _order(source, order))
    return source if source.ndim >= ndmin else with_shape(source, (1,) * (ndmin - source.ndim) + source.shape)


@covers(np.asarray, np.asanyarray, np.asarray_chkfinite)
def _asarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: Any = None, like: Any = None
) -> Any:
    return array(a, dtype, copy=copy, order=order)


covers(np.ascontiguousarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="C", ndmin=1))
covers(np.asfortranarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="F", ndmin=1))
covers(np.copy)(lambda a, order="K", subok=False: array(a, order=order))


@covers(np.astype)
def astype(
    x: Any, dtype: Any, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
) -> Any:
    if not np.can_cast(x.dtype, dtype, casting):
        raise TypeError(
            f"Cannot cast array data from {x.dtype!r} to {np.dtype(dtype)!r} with rule {casting!r}"
        )
    converted = array(x, dtype, copy=copy, order=order)
    return converted if isinstance(resolve(x), RecordedArray | np.ndarray) else converted[()]


@covers(np.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", **_: Any) -> Any:
    fill, shape = term(fill_value), np.broadcast_to(False, plain(shape)).shape
    np.broadcast_to(zeros(fill.shape, bool), shape)  # For NumPy's own error.
    return copied(broadcast(cast(fill, dtype or fill.dtype), shape), order)


@covers(np.full_like)
def _full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    **_: Any,
) -> Any:
    pattern = as_array(a)
    dtype, shape = np.dtype(dtype or pattern.dtype), pattern.shape if shape is None else shape
    if dtype.kind not in "fciub":
        return np.full(shape, fill_value, dtype)
    return _full(shape, fill_value, dtype, _order(pattern, order))


def _filled_like(function: Any, fill: int) -> None:
    covers(function)(lambda a, *args, **kwargs: _full_like(a, fill, *args, **kwargs))


_filled_like(np.zeros_like, 0)
_filled_like(np.empty_like, 0)
_filled_like(np.ones_like, 1)
