"""The kinds of object through which a function reaches data: how to read each, and how to copy it."""

import collections
import contextlib
import copy
import dis
import enum
import functools
import sys
import types
from typing import Any, TypeAlias

import numpy as np

from diface._errors import NoRuleError, UnsupportedTypeError
from diface._rules.live import is_live
from diface._values.containers import attributes
from diface._values.flatten import Role, flatten
from diface._values.leaves import class_of
from diface._values.sparse import is_by_entry, is_scipy_sparse
from diface._values.structure import present
from diface.protocol import adapter, explain, is_library_file, is_tracer, library_of

Parts: TypeAlias = dict[Any, Any]

# Instances of these packages' classes hold nothing that f could have computed.
_INERT = sys.stdlib_module_names - {"argparse", "collections"}
_INERT |= {"pandas", "matplotlib", "numba", "tqdm", "pytest", "_pytest"}
_FUNCTION_STATE = ("__defaults__", "__kwdefaults__", "__dict__")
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


class _Proxy(_Dict):
    def shell(self) -> Any:
        return None

    def fill(self, shell: Any, parts: Parts) -> Any:
        return types.MappingProxyType(parts)


class _ObjectArray(Holder):
    def read(self) -> Parts:
        return dict(np.ndenumerate(self.obj))

    def fill(self, shell: Any, parts: Parts) -> Any:
        for key, part in parts.items():
            shell[key] = part
        return shell


class _Instance(Holder):
    def read(self) -> Parts:
        return {**attributes(self.obj), "__class__": type(self.obj)}

    def shell(self) -> Any:
        try:
            return object.__new__(type(self.obj))
        except TypeError:
            return copy.copy(self.obj)

    def fill(self, shell: Any, parts: Parts) -> Any:
        for name, part in parts.items():
            if name == "__class__":
                if part is not type(shell):
                    object.__setattr__(shell, name, part)
            elif isinstance(getattr(type(shell), name, None), types.MemberDescriptorType):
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


class _BuiltinMethod(Holder):
    can_change = False

    def read(self) -> Parts:
        return {"self": self.obj.__self__}

    def fill(self, shell: Any, parts: Parts) -> Any:
        return getattr(parts["self"], self.obj.__name__)


class _Descriptor(Holder):
    can_change = False

    def read(self) -> Parts:
        obj = self.obj
        return dict(
            enumerate((obj.fget, obj.fset, obj.fdel) if isinstance(obj, property) else [obj.__func__])
        )

    def fill(self, shell: Any, parts: Parts) -> Any:
        return type(self.obj)(*parts.values())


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
        for position, (name, cell) in enumerate(
            zip(function.__code__.co_freevars, function.__closure__ or ())
        ):
            if name != "__class__":
                with contextlib.suppress(ValueError):
                    parts[position] = cell.cell_contents
        return {**parts, **{(name,): getattr(function, name) or None for name in _FUNCTION_STATE}}

    def shell(self) -> Any:
        function = self.obj
        # A counter that the function keeps stays shared with whoever reads it.
        cells = tuple(
            cell
            if i not in self.parts or (name in self._assigned and type(self.parts[i]) is int)
            else types.CellType()
            for i, (name, cell) in enumerate(zip(function.__code__.co_freevars, function.__closure__ or ()))
        )
        namespace = dict(function.__globals__) if self._globals else function.__globals__
        return types.FunctionType(function.__code__, namespace, function.__name__, None, cells)

    def fill(self, shell: Any, parts: Parts) -> Any:
        function = shell
        for position, (cell, original) in enumerate(
            zip(function.__closure__ or (), self.obj.__closure__ or ())
        ):
            if cell is not original:
                cell.cell_contents = parts[position]
        function.__globals__.update({name: parts[name] for name in self._globals})
        function.__defaults__, function.__kwdefaults__ = parts["__defaults__",], parts["__kwdefaults__",]
        vars(function).update(parts["__dict__",] or {})
        return function


class _Module(Holder):
    def read(self) -> Parts:
        return {name: part for name, part in vars(self.obj).items() if not _is_machinery(name, part)}

    def shell(self) -> Any:
        module = types.ModuleType(self.obj.__name__)
        vars(module).update(vars(self.obj))
        return module

    def fill(self, shell: Any, parts: Parts) -> Any:
        vars(shell).update(parts)
        return shell


class _Class(Holder):
    """Its copy is a subclass that overrides what differs."""

    def __init__(self, obj: type) -> None:
        self._bases = [base for base in reversed(obj.__mro__) if _is_users_module(base.__module__)]
        super().__init__(obj)

    def read(self) -> Parts:
        return {
            n: part for base in self._bases for n, part in vars(base).items() if not _is_machinery(n, part)
        }

    def shell(self) -> Any:
        return type(self.obj)(
            self.obj.__name__, (self.obj,), {"__slots__": (), "__module__": self.obj.__module__}
        )

    def fill(self, shell: Any, parts: Parts) -> Any:
        now = self.read()
        for name, part in parts.items():
            if name not in now or now[name] is not part:
                type.__setattr__(shell, name, part)
        return shell


def _is_machinery(name: str, part: Any) -> bool:
    return isinstance(part, types.ModuleType) or (
        name[:2] == "__" and not isinstance(part, types.FunctionType)
    )


class _StandIn(Holder):
    """A table, a structured array or a sparse matrix that holds recorded values."""

    can_change = False

    def read(self) -> Parts:
        try:
            _, leaves, self._structure = flatten(self.obj, Role.AUX, "It")
        except UnsupportedTypeError:
            raise hidden_in(self.obj) from None
        return dict(enumerate(leaves))

    def fill(self, shell: Any, parts: Parts) -> Any:
        return present(self._structure, iter(()), iter(parts.values()), False)


class _RandomKey(Holder):
    """One that JAX traces."""

    can_change = False

    def read(self) -> Parts:
        random = sys.modules["jax"].random
        self._kind = random.key_impl(self.obj)
        return {"bits": random.key_data(self.obj)}

    def fill(self, shell: Any, parts: Parts) -> Any:
        return sys.modules["jax"].random.wrap_key_data(parts["bits"], impl=self._kind)


class _Prepared(Holder):
    """It is only searched, so that no followed value hides there."""

    can_change = can_be_copied = False

    def read(self) -> Parts:
        return dict(enumerate(self.obj._captured()))


def hidden_in(obj: Any) -> NoRuleError:
    return NoRuleError(
        explain(
            f"A value that is being differentiated is kept in {obj!r:.80}, where a solver or a wrapped "
            "function would lose its derivative.",
            "Pass the value itself, and make that object inside the function.",
        )
    )


def is_followed(obj: Any) -> bool:
    """Whether an object is an array of numbers that a backend is following."""
    return is_live(obj) and class_of(obj) is type(obj) and not _is_random_key(obj)


def _is_random_key(obj: Any) -> bool:
    return is_tracer(obj) and sys.modules["jax"].dtypes.issubdtype(
        obj.dtype, sys.modules["jax"].dtypes.prng_key
    )


def holder_of(obj: Any) -> Holder | None:
    """For anything but a followed array. None if the object holds nothing that matters."""
    kind = type(obj)
    for base, holder in _BY_BASE:
        if issubclass(kind, base):
            return holder(obj)
    if isinstance(obj, types.ModuleType):
        return _Module(obj) if _is_users_module(obj.__name__) else None
    if isinstance(obj, type):
        return _Class(obj) if _is_users_module(obj.__module__) and not issubclass(obj, enum.Enum) else None
    if library_of(obj) is not None:
        return None if not is_live(obj) else _RandomKey(obj) if is_tracer(obj) else _StandIn(obj)
    if adapter.get() and is_scipy_sparse(obj) and is_by_entry(obj):
        stand_in = _StandIn(obj)
        return stand_in if any(map(is_live, stand_in.parts.values())) else _Instance(obj)
    if kind.__name__ in ("PjitFunction", "_lru_cache_wrapper"):
        return _Accelerated(obj)
    package = str(kind.__module__).partition(".")[0]
    if package == "diface" and kind.__name__ == "Prepared":
        return _Prepared(obj)
    return None if package in _INERT and not _is_users_module(package) else _Instance(obj)


_BY_BASE: list[tuple[Any, type[Holder]]] = [
    (types.FunctionType, _Function),
    (tuple, _Tuple),
    (list | collections.deque, _List),
    (dict, _Dict),
    (types.MappingProxyType, _Proxy),
    (types.MethodType, _Method),
    (types.BuiltinMethodType, _BuiltinMethod),
    (property | staticmethod | classmethod, _Descriptor),
    (functools.partial, _Partial),
    (types.SimpleNamespace, _Instance),
    (np.ndarray, _ObjectArray),
]


def _is_users_module(name: Any) -> bool:
    # A notebook's module has no file.
    return name == "__main__" or _is_users(name, getattr(sys.modules.get(name), "__file__", None))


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
