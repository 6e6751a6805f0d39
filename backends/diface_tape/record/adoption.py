"""Plain arrays into which f writes recorded values, as in ``out = np.zeros(n); out[0] = x[0]``.

From the first such write on, a recorded array stands in for the plain one and for all its views. The
plain one is filled with a marked NaN meanwhile, so that a read which was not redirected cannot go unseen.
"""

import contextlib
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from diface_tape.graph import Unavailable, force
from diface_tape.primitives.indexing import take
from diface_tape.record.memory import View
from diface_tape.record.scope import Scope, current_scope, no_rule
from diface_tape.record.values import POISON, RecordedArray, owner_of, resolve, wrap_array
from diface_tape.record.views import sliced, with_shape


class Adopted:
    def __init__(self, owner: np.ndarray) -> None:
        self.owner = owner
        self.host = np.asarray(owner)
        if not owner.flags.c_contiguous:
            self.host = self.host.transpose(np.argsort(owner.strides)[::-1])
        if not self.host.flags.c_contiguous or owner.dtype.kind not in "fc":
            raise _cannot_adopt()
        self.before = self.host.copy()
        self.array = wrap_array(self.before)
        self._views: dict[int, tuple[np.ndarray, RecordedArray]] = {}
        self.host[...] = POISON

    def stand_in(self, view: np.ndarray) -> RecordedArray:
        if id(view) not in self._views:
            self._views[id(view)] = view, self._locate(view)
        return self._views[id(view)][1]

    def _locate(self, view: np.ndarray) -> RecordedArray:
        host = self.host
        if view.dtype != host.dtype:
            raise _cannot_adopt()
        start = (view.__array_interface__["data"][0] - host.__array_interface__["data"][0]) // host.itemsize
        if view.flags.c_contiguous and view.flags.writeable:
            if view.shape == host.shape:
                return RecordedArray(self.array.memory)
            flat = with_shape(self.array, (host.size,))
            return with_shape(sliced(flat, (range(start, start + view.size),)), view.shape)

        def through(memory: np.ndarray, writeable: bool) -> np.ndarray:
            strides = [stride // host.itemsize * memory.itemsize for stride in view.strides]
            return as_strided(memory.reshape(-1)[start:], view.shape, strides, writeable=writeable)

        memory = self.array.memory
        positions, layout = through(memory.positions, False), through(memory.layout, view.flags.writeable)
        return RecordedArray(View(memory, lambda x: take(x, positions), None, view.shape, layout))

    def release(self) -> bool:
        """Leave in the plain array what f would have. Return whether nothing else wrote to it meanwhile."""
        untouched = bool(np.isnan(self.host).all())
        self.host[...] = self.before
        with contextlib.suppress(Unavailable):
            self.host[...] = force(self.array.read())
        return untouched


def _cannot_adopt() -> Exception:
    return no_rule(
        "f writes a recorded value into a view of memory with another layout or dtype, or in another thread.",
        "Create the array with np.zeros_like(x), and write to that.",
    )


def adopt(array: Any) -> RecordedArray:
    """The stand-in to write to, for a plain or recorded floating-point array."""
    array, scope = resolve(array), current_scope()
    if isinstance(array, RecordedArray):
        return array
    if not array.flags.writeable:
        raise ValueError("assignment destination is read-only")
    if scope is None or type(array) not in (np.ndarray, np.memmap):
        raise _cannot_adopt()
    owner = owner_of(array)
    scope.adopted[id(owner)] = Adopted(owner)
    return resolve(array)


def release_all(scope: Scope) -> None:
    adopted, scope.adopted = scope.adopted, {}
    if not all([item.release() for item in adopted.values()]):
        no_rule(
            "Code that diface cannot follow wrote to an array that holds recorded values.",
            "Create that array with np.zeros_like(x).",
        )
