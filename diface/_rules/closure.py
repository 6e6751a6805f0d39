"""Functions and their data as they were at one call, with the values that a backend follows taken out.

A rule or a residual runs again long after the call: for a derivative, or in a prepared object. By then a
loop has rebound its variables, and the followed values stand for other numbers. So what the functions can
reach is noted at the call, and each later run gets copies of just those objects that would differ.
"""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from diface._rules.code_holders import code_holder
from diface._rules.holders import Holder, data_holder, hidden_in, is_followed
from diface._rules.layout import as_leaf, as_real, from_real, plain_spec
from diface._rules.live import resolve
from diface._values.leaves import Spec, spec_of
from diface.protocol import Arrays, is_frozen

_DEPTH = 32
_ATOMS = (type(None), bool, int, float, complex, str, bytes, np.generic, np.dtype, np.ufunc)
_MISSING = object()
_copies: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()


class Closure:
    """``operands`` are the followed values, as real arrays. Call `freeze` before any later run."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self.values: Arrays = []
        self.specs: list[Spec] = []
        self._slots: dict[int, int] = {}
        self._holders: dict[int, Holder] = {}
        self._parents: dict[int, list[int]] = {}
        self._arrays: dict[int, np.ndarray] = {}
        self._saved: dict[int, np.ndarray] = {}
        self._volatile: set[tuple[int, Any]] = set()
        """What the functions change themselves, such as counters and work arrays. It stays theirs."""
        self._walk()
        for key in self._with_ancestors(set(self._slots)) & self._holders.keys():
            if not self._holders[key].can_be_copied:
                raise hidden_in(self._holders[key].obj)

    def _walk(self) -> None:
        level = [self._root]
        for _ in range(_DEPTH):
            parents, level = level, []
            for obj in parents:
                key = id(obj)
                if key in self._holders or key in self._slots or key in self._arrays:
                    continue
                if is_followed(value := resolve(obj)):
                    self._slots[key] = len(self.values)
                    self.values.append(value)
                    self.specs.append(plain_spec(value, spec_of(value)))
                elif isinstance(value, np.ndarray) and value.dtype != object:
                    self._arrays[key] = obj
                elif (holder := code_holder(value) or data_holder(value)) is not None:
                    self._holders[key] = holder
                    for part in holder.parts.values():
                        if not isinstance(part, _ATOMS):
                            self._parents.setdefault(id(part), []).append(key)
                            level.append(part)

    @property
    def operands(self) -> Arrays:
        return [as_real(value) for value in self.values]

    def freeze(self) -> None:
        """Keep the contents of the writable arrays. Calls in a loop share the copy of one that stays."""
        for key, array in self._arrays.items():
            if not is_frozen(array):
                copy = _copies.get(key)
                if copy is None or not _same_contents(copy, array):
                    copy = _copies[key] = array.copy(order="K")
                self._saved[key] = copy

    @contextlib.contextmanager
    def opened(self, operands: Arrays) -> Iterator[Any]:
        """The root object as it was, around other operands."""
        changes = self._changes()
        built = {key: self._saved[key].copy(order="K") for key, _ in changes if key in self._saved}
        for key, slot in self._slots.items():
            built[key] = as_leaf(from_real(operands[slot], self.specs[slot]), self.specs[slot])
        stale = self._with_ancestors({*built, *(key for key, _ in changes)})
        try:
            yield self._build(self._root, stale, built)
        finally:
            self._volatile |= {change for change in self._changes() - changes if change[0] not in stale}

    def _changes(self) -> set[tuple[int, Any]]:
        changes: set[tuple[int, Any]] = {
            (key, None)
            for key, saved in self._saved.items()
            if (key, None) not in self._volatile and not _same_contents(saved, self._arrays[key])
        }
        for key, holder in self._holders.items():
            if holder.can_change:
                now, then = holder.read(), holder.parts
                changes.update((key, name) for name in then if now.get(name, _MISSING) is not then[name])
                if len(now) > len(then):
                    changes.add((key, _MISSING))
        return changes - self._volatile

    def _with_ancestors(self, keys: set[int]) -> set[int]:
        found, pending = set(keys), list(keys)
        while pending:
            new = set(self._parents.get(pending.pop(), ())) - found
            found |= new
            pending += new
        return found

    def _build(self, obj: Any, stale: set[int], built: dict[int, Any]) -> Any:
        key = id(obj)
        if key not in built:
            holder = self._holders[key] if key in stale else None
            if holder is None or not holder.can_be_copied:
                return obj
            # The empty copy comes first, since its parts may refer back to it.
            if (shell := holder.shell()) is not None:
                built[key] = shell
            parts = {name: self._build(part, stale, built) for name, part in holder.parts.items()}
            built[key] = holder.fill(shell, parts)
        return built[key]


def _same_contents(saved: np.ndarray, array: np.ndarray) -> bool:
    if (saved.shape, saved.dtype) != (array.shape, array.dtype):
        return False
    return bool(np.array_equal(saved, array)) or saved.tobytes() == array.tobytes()
