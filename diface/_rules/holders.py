"""The kinds of object in which a function finds its data: how to read each, and how to copy it."""

import collections
import copy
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
from diface.protocol import adapter, explain, is_library_file, is_own_module, is_tracer, library_of

Parts: TypeAlias = dict[Any, Any]

# Instances of these packages' classes hold nothing that f could have computed.
_INERT = sys.stdlib_module_names - {"argparse", "collections"}
_INERT |= {"pandas", "matplotlib", "numba", "tqdm", "pytest", "_pytest"}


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


def data_holder(obj: Any) -> Holder | None:
    """For anything but code or a followed array. None if the object holds nothing that matters."""
    kind = type(obj)
    for base, holder in _BY_BASE:
        if issubclass(kind, base):
            return holder(obj)
    if isinstance(obj, types.ModuleType | type):
        return None
    if library_of(obj) is not None:
        return None if not is_live(obj) else _RandomKey(obj) if is_tracer(obj) else _StandIn(obj)
    if adapter.get() and is_scipy_sparse(obj) and is_by_entry(obj):
        stand_in = _StandIn(obj)
        return stand_in if any(map(is_live, stand_in.parts.values())) else _Instance(obj)
    package = str(kind.__module__).partition(".")[0]
    return None if package in _INERT and not is_users_module(package) else _Instance(obj)


_BY_BASE: list[tuple[Any, type[Holder]]] = [
    (tuple, _Tuple),
    (list | collections.deque, _List),
    (dict, _Dict),
    (types.MappingProxyType, _Proxy),
    (types.SimpleNamespace, _Instance),
    (np.ndarray, _ObjectArray),
]


def is_users_module(name: Any) -> bool:
    # A notebook's module has no file.
    return name == "__main__" or is_users(name, getattr(sys.modules.get(name), "__file__", None))


def is_users(module: Any, file: str | None) -> bool:
    return file is not None and not is_own_module(module) and not is_library_file(file)
