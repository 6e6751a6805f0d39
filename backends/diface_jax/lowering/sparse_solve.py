"""Sparse solves in JAX: SciPy factorises on the host, and JAX differentiates the equation."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from diface_jax.callbacks import host_call
from diface_jax.lowering.evaluate import lowers
from diface_tape.primitives.sparse_solve import System


@lowers("sparse_solve")
def _sparse_solve(values: Any, b: Any, system: System, transposed: bool) -> Any:
    rows, columns = system.entries(transposed)
    fixed = jax.lax.stop_gradient(values)

    def product(x: Any) -> Any:
        return jnp.zeros_like(x).at[rows].add(values[:, None] * x[columns])

    def solve(transposed: bool, _: Any, b: Any) -> Any:
        on_host = functools.partial(system.solve, transposed=transposed)
        return host_call(on_host, jax.ShapeDtypeStruct(b.shape, b.dtype), fixed, b)

    return jax.lax.custom_linear_solve(
        product,
        jnp.asarray(b),
        functools.partial(solve, transposed),
        functools.partial(solve, not transposed),
    )
