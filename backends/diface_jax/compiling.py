"""A task compiled by XLA."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np

from diface.protocol import Arrays, Compiled, Executable, Task, library_of
from diface_jax.devices import place, target_device
from diface_jax.staging import Staged
from diface_tape.jaxpr.precision import precision
from diface_tape.record.follow import not_repeatable


def compile_task(
    task: Task, arrays: Arrays, staged: Staged, device: Any, convert: Callable[[Arrays], Arrays]
) -> Compiled:
    # Reading a guard waits for the device, which only a real branch is worth.
    on_host = all(library_of(array) != "jax" for array in arrays) and device is None

    def results(*arrays: Any) -> Arrays:
        conditions = staged.conditions(list(arrays[: task.n_inputs]), optional=on_host)
        holds = [jnp.all(jnp.stack(conditions))] if conditions else []
        outputs = task.kernel(staged.bind([]), convert(list(arrays)))
        nonlocal guarded
        guarded = bool(holds)
        return [*outputs, *holds]

    guarded = False
    with precision(staged.x64):
        traced = jax.make_jaxpr(results)(*arrays)
        if staged.native is not None:
            _check_repeatable(staged.native, arrays[: task.n_inputs])
    function = jax.extend.core.jaxpr_as_fun(traced)
    dtypes = [aval.dtype for aval in traced.in_avals]

    def build(wanted: Sequence[int]) -> Executable:
        def select(*arrays: Any) -> Any:
            outputs = function(*(jnp.asarray(array, dtype) for array, dtype in zip(arrays, dtypes)))
            return [outputs[i] for i in [*wanted, *[-1] * guarded]]

        execute = scoped(jax.jit(select), staged.x64, device, arrays)
        execute(*arrays)
        if not guarded:
            return execute

        def checked(*arrays: Any) -> Sequence[Any] | None:
            *outputs, holds = execute(*arrays)
            return outputs if holds else None

        return checked

    return Compiled(build)


def scoped(jitted: Any, x64: bool, device: Any, example: Arrays) -> Callable[..., Any]:
    """A jitted function that runs in the precision and on the device that it was traced for."""
    if target_device(device, example) is not None:

        def placed(*arrays: Any) -> Any:
            with precision(x64), place(device, list(arrays)) as moved:
                return jitted(*moved)

        return placed
    if not x64:
        return jitted
    config, enable_x64 = jax.config, jax.enable_x64

    def wide(*arrays: Any) -> Any:
        if config.jax_enable_x64:
            return jitted(*arrays)
        with enable_x64(True):
            return jitted(*arrays)

    return wide


def _check_repeatable(function: Any, inputs: Arrays) -> None:
    """Tracing freezes whatever f draws or counts in Python, so two traces must agree."""
    first, second = (jax.make_jaxpr(lambda arrays: function(arrays))(inputs) for _ in range(2))
    pairs = zip(_constants(first), _constants(second))
    if len(first.eqns) != len(second.eqns) or not all(a is b or _same(a, b) for a, b in pairs):
        raise not_repeatable()


def _constants(closed: Any) -> list[Any]:
    variables = [*(var for equation in closed.eqns for var in equation.invars), *closed.jaxpr.outvars]
    return [*closed.consts, *(var.val for var in variables if isinstance(var, jax.extend.core.Literal))]


def _same(a: Any, b: Any) -> bool:
    if jax.dtypes.issubdtype(getattr(a, "dtype", float), jax.dtypes.prng_key):
        a, b = jax.random.key_data(a), jax.random.key_data(b)
    return np.array_equal(np.asarray(a), np.asarray(b), equal_nan=True)
