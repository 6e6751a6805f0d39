"""Noticing that something which f captures has changed."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from diface.protocol import is_frozen

MISSING = object()


def _same_items(now: Any, before: tuple[Any, ...]) -> bool:
    return len(now) == len(before) and (all(map(operator.is_, now, before)) or all(map(_equal, now, before)))


def _equal(now: Any, before: Any) -> bool:
    """Rebinding a name to an equal number or string changes nothing."""
    kind = type(now)
    plain = kind in (int, float, complex, str, np.float64)
    return now is before or (plain and kind is type(before) and repr(now) == repr(before))


def read_cell(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


class Watch:
    """A list of conditions on captured objects, compiled into one expression."""

    def __init__(self) -> None:
        self._conditions: list[tuple[str, str]] = []
        self._names: dict[str, Any] = {"equal": _equal, "same_items": _same_items, "MISSING": MISSING}
        self._watched: set[Any] = set()
        self.sees_live_values = False
        """f captures a value of an enclosing transformation, which no preparation may keep."""

    def _require(self, label: str, template: str, *objects: Any) -> None:
        names = [f"v{len(self._names) + i}" for i in range(len(objects))]
        self._names.update(zip(names, objects))
        self._conditions.append((label, template.format(*names)))

    def _binding(self, label: str, read: str, value: Any, *objects: Any) -> Any:
        saved, identity = f"{{{len(objects)}}}", (read, id(objects[0]), *objects[1:])
        if identity not in self._watched:
            self._watched.add(identity)
            self._require(label, f"({read} is {saved} or equal({read}, {saved}))", *objects, value)
        return value

    def entry(self, label: str, mapping: Any, key: str) -> Any:
        """Watch one name in a namespace, bound or not, and return its value."""
        return self._binding(label, "{0}.get({1}, MISSING)", mapping.get(key, MISSING), mapping, key)

    def attribute(self, label: str, obj: Any, name: str) -> Any:
        return self._binding(label, "getattr({0}, {1}, MISSING)", getattr(obj, name, MISSING), obj, name)

    def result(self, label: str, read: Callable[[], Any]) -> Any:
        return self._binding(label, "{0}()", read(), read)

    def cell(self, label: str, cell: Any) -> Any:
        value = read_cell(cell)
        return value if value is MISSING else self._binding(label, "{0}.cell_contents", value, cell)

    def items(self, label: str, collection: Any) -> None:
        """Watch which objects a list, a set or a dict's view holds."""
        self._require(label, "same_items({0}, {1})", collection, tuple(collection))

    def length(self, label: str, collection: Any) -> None:
        self._require(label, "len({0}) == {1}", collection, len(collection))

    def array(self, label: str, array: np.ndarray) -> None:
        if is_frozen(array):
            return
        self._require(label, "({0}.shape == {1} and {0}.dtype is {2})", array, array.shape, array.dtype)
        flat = array.T if array.flags.f_contiguous else array
        if flat.flags.c_contiguous and flat.dtype.kind in "fciub":
            # A bytearray compares with any contiguous buffer by memcmp, and copies nothing.
            self._require(label, "{0}({1}) is True", bytearray(flat.tobytes()).__eq__, np.asarray(flat))
        else:
            self.summary(label, np.asarray(array).tobytes)

    def summary(self, label: str, read: Callable[[], Any]) -> None:
        """Watch whatever ``read()`` returns, by equality."""
        self._require(label, "{0}() == {1}", read, read())

    def compile(self) -> Callable[[], bool]:
        """Return a function that says whether all is as it was."""
        checks = "".join(f"        if not {condition}: return False\n" for _, condition in self._conditions)
        source = f"def unchanged():\n    try:\n{checks}        return True\n"
        source += "    except ValueError:\n        return False\n"
        exec(source, self._names)
        return self._names["unchanged"]

    def _holds(self, condition: str) -> bool:
        try:
            return eval(condition, self._names)
        except ValueError:  # A closure's cell has been emptied.
            return False

    def first_change(self) -> str:
        """The label of a condition that no longer holds."""
        return next((label for label, condition in self._conditions if not self._holds(condition)), "a value")

    def drop_changed(self) -> None:
        self._conditions = [entry for entry in self._conditions if self._holds(entry[1])]
