"""JAX's random keys, as containers of their raw words, which every backend can carry."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from diface._values.containers import Container
from diface._values.leaves import followed
from diface.protocol import library_of


def is_jax_key(value: Any) -> bool:
    if library_of(value) != "jax" or isinstance(value.dtype, np.dtype):
        return False
    dtypes = sys.modules["jax"].dtypes
    return dtypes.issubdtype(value.dtype, dtypes.prng_key)


class _Keys(Container):
    def split(self, obj: Any) -> tuple[Sequence[Any], Any]:
        random = sys.modules["jax"].random
        return [random.key_data(obj)], random.key_impl(obj)

    def join(self, meta: Any, children: list[Any]) -> Any:
        return followed(sys.modules["jax"].random.wrap_key_data)(children[0], impl=meta)

    def join_derivative(self, meta: Any, children: list[Any], lead: tuple[int, ...]) -> None:
        return None

    def children_like(self, meta: Any, obj: Any) -> Sequence[Any]:
        return [None]

    def describe(self, meta: Any) -> str:
        return f"a JAX random key of the kind {meta}"


JAX_KEYS = _Keys()
