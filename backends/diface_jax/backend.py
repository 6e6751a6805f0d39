"""The JAX backend."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp

from diface import Backend, NoRuleError
from diface.protocol import (
    Arrays,
    Compiled,
    ForeignCode,
    Function,
    LinearMap,
    Task,
    Value,
    check_options,
    chunk_length,
)
from diface_jax.compiling import compile_task
from diface_jax.devices import find_devices, place
from diface_jax.staging import Staged, stage
from diface_tape.jaxpr.precision import precision
from diface_tape.record.follow import refuse_tensors
from diface_tape.record.scope import current_scope


@dataclass(frozen=True)
class JAX(Backend):
    """JAX's own derivative rules, for ``jax.numpy`` code and for NumPy code.

    Parameters
    ----------
    mode
        ``"forward"``, ``"reverse"``, or ``"auto"`` to choose by shape.
    device
        Where to compute: a JAX device, or a platform's name such as ``"gpu"``. By default JAX arrays stay
        where they are, and NumPy arguments run on the CPU.
    jit
        Whether preparing compiles the derivative with XLA.
    chunk_size
        How many seeds of a Jacobian or Hessian are batched. By default, as many as fit a memory budget.
    """

    mode: Literal["auto", "forward", "reverse"] = "auto"
    device: Any = None
    jit: bool = True
    chunk_size: int | None = None

    name: ClassVar[str] = "jax"

    def __post_init__(self) -> None:
        check_options(self.mode, self.chunk_size)

    def forward(self, f: Function, xs: Arrays) -> tuple[Value, LinearMap]:
        ys, push, aux = jax.linearize(f, xs, has_aux=True)
        return (ys, aux), push

    def reverse(self, f: Function, xs: Arrays) -> tuple[Value, LinearMap]:
        ys, transposed, aux = jax.vjp(f, xs, has_aux=True)
        return (ys, aux), lambda cotangents: _conjugated(transposed(_conjugated(cotangents))[0])

    def batch(self, linear_map: LinearMap, seeds: Arrays) -> Arrays:
        length = self.chunk_size or chunk_length(_bytes_per_seed(linear_map, seeds))
        if length >= len(seeds[0]):
            return jax.vmap(linear_map)(seeds)
        return jax.lax.map(linear_map, seeds, batch_size=length)

    def namespace(self, arrays: Arrays) -> Any:
        return jnp

    def run(self, task: Task, arrays: Arrays) -> Arrays:
        staged = self._stage(task, arrays, once=True)
        if current_scope() is not None:
            from diface_tape.jaxpr.calling import call_jax

            with precision(staged.x64):
                return call_jax(
                    lambda a, c: task.kernel(staged.bind(c), _as_variables(task, a)),
                    (arrays, staged.captured),
                    {},
                )
        with precision(staged.x64), place(self.device, arrays) as placed:
            return task.kernel(staged.bind(staged.captured), _as_variables(task, placed))

    def prepare(self, task: Task, arrays: Arrays) -> Compiled | None:
        staged = self._stage(task, arrays, once=not self.jit)
        if not (self.jit and staged.jittable) or staged.captured:
            task.notes.update(executor="eager", reason="jit cannot trace f" if self.jit else "asked for")
            return None
        task.notes["executor"] = "xla"
        return compile_task(task, arrays, staged, self.device, lambda a: _as_variables(task, a))

    def _stage(self, task: Task, arrays: Arrays, once: bool) -> Staged:
        refuse_tensors(arrays, self.name)
        find_devices(self.device)
        try:
            return stage(task, arrays, once)
        except ForeignCode:
            raise NoRuleError(
                "f is written with torch. Use backend='torch' or backend='finite_diff'."
            ) from None


def _as_variables(task: Task, arrays: Arrays) -> Arrays:
    """Variables and seeds as JAX arrays. Data stays as it is, so that f can still branch on it."""
    return [
        a if task.n_active <= i < task.n_inputs else jnp.asarray(a, jnp.result_type(a))
        for i, a in enumerate(arrays)
    ]


def _conjugated(arrays: Arrays) -> Arrays:
    return [jnp.conj(array) if jnp.iscomplexobj(array) else array for array in arrays]


def _bytes_per_seed(linear_map: LinearMap, seeds: Arrays) -> int:
    """An estimate: XLA keeps a few of the largest intermediate values at a time."""
    one = [jax.ShapeDtypeStruct(seed.shape[1:], seed.dtype) for seed in seeds]
    jaxprs, largest = [jax.make_jaxpr(linear_map)(one).jaxpr], 0
    while jaxprs:
        for equation in jaxprs.pop().eqns:
            largest = max([largest, *(8 * math.prod(getattr(v.aval, "shape", ())) for v in equation.outvars)])
            jaxprs += [getattr(p, "jaxpr", p) for p in equation.params.values() if hasattr(p, "eqns")]
    return 4 * largest
