"""The prepared Jacobian of a NumPy function at an ordinary point, with next to nothing around f's calls.

It computes what the general path does, and leaves to it every point that needs a second look.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from diface.protocol import Array, Arrays
from diface_finite_diff.calling import private
from diface_finite_diff.neighbourhood import TINY, fits_single, on_grid
from diface_finite_diff.stencils import Stencil

_EPS = 2.0**-52
_LARGEST = 512
"""Beyond so many variables, the points no longer fit in one small array."""
_PLAIN = (np.ndarray, np.float64, float)


def suits(x: Array, data: Arrays, ys: Arrays) -> bool:
    arrays = [x, *ys]
    plain = all(type(array) in _PLAIN for array in arrays + data) and len(ys) == 1
    return (
        plain and all(array.dtype == np.float64 for array in arrays) and 0 < x.size <= _LARGEST and x.ndim > 0
    )


class DirectJacobian:
    """Gives ``[f(x), Jacobian]``, or None if f no longer returns one array of this shape."""

    def __init__(
        self,
        f: Callable[..., Any],
        stencil: Stencil,
        x: np.ndarray,
        y: Array,
        general: Callable[[Arrays], Arrays],
    ) -> None:
        self._f, self._stencil, self._general = f, stencil, general
        self._shape, self._points_shape = y.shape, (-1, *x.shape)
        axes = np.eye(x.size)[:, None, :] * np.array(stencil.offsets)[:, None]
        self._moves = axes.reshape(-1, x.size)

    def __call__(self, x: np.ndarray, *data: Array) -> Arrays | None:
        f, stencil, flat = self._f, self._stencil, x.ravel()
        y = f(x.copy(), *map(private, data))
        if not self.is_like_y(y):
            return None
        y, size = np.array(y), np.abs(flat)
        scale = size + (size == 0)
        largest = scale.max()
        if not (scale.min() >= _EPS**TINY and largest < 1e300):
            return self._general([x, *data])
        steps = on_grid(stencil.step(_EPS, scale, np.maximum(scale, 1.0)), size, _EPS)
        points = (flat + self._moves * steps).reshape(self._points_shape)
        values = np.empty((len(points), *self._shape))
        with np.errstate(all="ignore"):
            for k, point in enumerate(points):
                value = f(point, *map(private, data))
                if not self.is_like_y(value):
                    return self._general([x, *data])
                values[k] = value
            changes = (values - y).reshape(len(flat), len(stencil.offsets), -1)
            jacobian = np.divide(np.matmul(stencil.weights, changes).T, steps, order="C")
            if not np.isfinite(jacobian.sum()) or (fits_single(y) and fits_single(values) and jacobian.any()):
                return self._general([x, *data])
            if largest > _EPS**-TINY:
                coarse = stencil.is_too_coarse(changes, _EPS * np.abs(y).ravel())
                if (coarse & (scale > _EPS**-TINY)).any():
                    return self._general([x, *data])
        return [y, jacobian.reshape(self._shape + x.shape)]

    def is_like_y(self, value: Any) -> bool:
        if type(value) is np.ndarray:
            return value.shape == self._shape and value.dtype == np.float64
        return type(value) in _PLAIN and not self._shape
