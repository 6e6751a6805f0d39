"""The kinds of object through which a function reaches data: how to read each, and how to copy it."""

import collections
import copy
import dis
import functools
import sys
import types
from typing import Any, TypeAlias

import numpy as np

from diface._values.containers import attributes
from diface.protocol import is_library_file, library_of

Parts: TypeAlias = dict[Any, Any]

# Instances of these packages' classes hold nothing that f could have computed.
_INERT = sys.stdlib_module_names | {"numpy", "pandas", "matplotlib", "numba", "tqdm", "pytest", "_pytest"}
_NOT_THE_USERS = ("diface", "diface_finite_diff", "diface_jax", "diface_tape", "diface_torch")


class Holder:
    """An object with the ``parts`` that it held when this was made."""

    can_change = True
    can_be_copied = True

    def __init__(self, obj: Any) -> None:
        self.obj = obj
        self.parts = self.read()

    def read(self) -> Parts:
        raise NotImplementedError

    def shell(self) -> Any:
        """A copy that is yet to be filled, or None for an immutable object."""
        return copy.copy(self.obj) if self.can_change else None

    def fill(self, shell: Any, parts: Parts) -> Any:
        raise NotImplementedError


class _Tuple(Holder):
    can_change = False

    def read(self) -> Parts:
        return dict(enumerate(self.obj))

    def fill(self, shell: Any, parts: Parts) -> Any:
        return tuple.__new__(type(self.obj), parts.values())


class _List(Holder):
    def read(self) -> Parts:
        return dict(enumerate(self.obj))

    def fill(self, shell: Any, parts: Parts) -> Any:
        shell.clear()
        shell.extend(parts.values())
        return shell


class _Dict(Holder):
    def read(self) -> Parts:
        return dict(self.obj)

    def fill(self, shell: Any, parts: Parts) -> Any:
        shell.clear()
        for key, part in parts.items():
            shell[key] = part
        return shell


class _ObjectArray(Holder):
    def read(self) -> Parts:
        return dict(np.ndenumerate(self.obj))

    def fill(self, shell: Any, parts: Parts) -> Any:
        for key, part in parts.items():
            shell[key] = part
        return shell


class _Instance(Holder):
    def read(self) -> Parts:
        return attributes(self.obj)

    def shell(self) -> Any:
        try:
            return object.__new__(type(self.obj))
        except TypeError:
            return copy.copy(self.obj)

    def fill(self, shell: Any, parts: Parts) -> Any:
        for name, part in parts.items():
            if isinstance(getattr(type(shell), name, None), types.MemberDescriptorType):
                object.__setattr__(shell, name, part)
            else:
                vars(shell)[name] = part
        return shell


class _Method(Holder):
    can_change = False

    def read(self) -> Parts:
        return {"function": self.obj.__func__, "self": self.obj.__self__}

    def fill(self, shell: Any, parts: Parts) -> Any:
        return types.MethodType(*parts.values())


class _Partial(Holder):
    can_change = False

    def read(self) -> Parts:
        return {"function": self.obj.func, "args": self.obj.args, "keywords": self.obj.keywords}

    def fill(self, shell: Any, parts: Parts) -> Any:
        return functools.partial(parts["function"], *parts["args"], **parts["keywords"])


class _Accelerated(Holder):
    """``jax.jit`` or a cache around a function, which only saves time and so can be left out."""

    can_change = False

    def read(self) -> Parts:
        return {"function": self.obj.__wrapped__}

    def fill(self, shell: Any, parts: Parts) -> Any:
        return parts["function"]


class _Function(Holder):
    def __init__(self, obj: types.FunctionType) -> None:
        mentioned, self._assigned = _names_in(obj.__code__)
        own = _is_users(obj.__globals__.get("__name__"), obj.__code__.co_filename)
        self._globals = [name for name in mentioned if name in obj.__globals__] if own else []
        super().__init__(obj)

    def read(self) -> Parts:
        function = self.obj
        parts: Parts = {name: function.__globals__.get(name) for name in self._globals}
        for position, cell in enumerate(function.__closure__ or ()):
            try:
                parts[position] = cell.cell_contents
            except ValueError:
                continue
        return {**parts, ("defaults",): function.__defaults__, ("keywords",): function.__kwdefaults__}

    def shell(self) -> Any:
        function = self.obj
        # A counter that the function keeps stays shared with whoever reads it.
        cells = tuple(
            cell if name in self._assigned and type(self.parts.get(i)) is int else types.CellType()
            for i, (name, cell) in enumerate(zip(function.__code__.co_freevars, function.__closure__ or ()))
        )
        namespace = dict(function.__globals__) if self._globals else function.__globals__
        empty = types.FunctionType(function.__code__, namespace, function.__name__, None, cells)
        vars(empty).update(vars(function))
        return empty

    def fill(self, shell: Any, parts: Parts) -> Any:
        function = shell
        for position, (cell, original) in enumerate(
            zip(function.__closure__ or (), self.obj.__closure__ or ())
        ):
            if cell is not original and position in parts:
                cell.cell_contents = parts[position]
        function.__globals__.update({name: parts[name] for name in self._globals})
        function.__defaults__, function.__kwdefaults__ = parts["defaults",], parts["keywords",]
        return function


class _Sealed(Holder):
    """A class, a module or a prepared object. It is only searched, so that no followed value hides there."""

    can_change = can_be_copied = False

    def read(self) -> Parts:
        obj = self.obj
        if isinstance(obj, type | types.ModuleType):
            return {name: part for name, part in vars(obj).items() if not isinstance(part, types.ModuleType)}
        return dict(enumerate(obj._captured()))


def holder_of(obj: Any) -> Holder | None:
    kind = type(obj)
    if kind is types.FunctionType:
        return _Function(obj)
    for base, holder in _BY_BASE:
        if isinstance(obj, base):
            return holder(obj)
    if isinstance(obj, type | types.ModuleType):
        module = obj.__name__ if isinstance(obj, types.ModuleType) else obj.__module__
        file = getattr(sys.modules.get(module), "__file__", None)
        return _Sealed(obj) if file and _is_users(module, file) else None
    package = str(kind.__module__).partition(".")[0]
    if library_of(obj) is not None:
        return None
    if kind.__name__ in ("PjitFunction", "_lru_cache_wrapper"):
        return _Accelerated(obj)
    if package == "diface" and kind.__name__ == "Prepared":
        return _Sealed(obj)
    return None if package in _INERT and not _is_users(package, _file_of(package)) else _Instance(obj)


_BY_BASE: list[tuple[Any, type[Holder]]] = [
    (tuple, _Tuple),
    (list | collections.deque, _List),
    (dict, _Dict),
    (types.MethodType, _Method),
    (functools.partial, _Partial),
    (types.SimpleNamespace, _Instance),
    (np.ndarray, _ObjectArray),
]


def _file_of(module: str) -> str | None:
    return getattr(sys.modules.get(module), "__file__", None)


def _is_users(module: Any, file: str | None) -> bool:
    return (
        file is not None and str(module).partition(".")[0] not in _NOT_THE_USERS and not is_library_file(file)
    )


@functools.lru_cache(maxsize=1024)
def _names_in(code: types.CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals that code reads, and the closure variables that it assigns to."""
    instructions = list(dis.get_instructions(code))
    read = {i.argval for i in instructions if i.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    assigned = {i.argval for i in instructions if i.opname == "STORE_DEREF"}
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            inner = _names_in(constant)
            read, assigned = read | inner[0], assigned | inner[1]
    return frozenset(read), frozenset(assigned)
