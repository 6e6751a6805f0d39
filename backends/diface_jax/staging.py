"""Getting a task's function into a form that JAX can transform, whichever library it is written with."""

import contextlib
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from diface import DifaceError
from diface.protocol import Arrays, ForeignCode, Function, Task, Value, is_tracer, library_of
from diface_jax.lowering import evaluate
from diface_tape.graph import ancestors
from diface_tape.jaxpr.precision import needs_64_bits, precision
from diface_tape.program import Program
from diface_tape.record.follow import JAXPR, MIXED, NUMPY, Follower
from diface_tape.record.scope import current_scope, open_scope
from diface_tape.record.trace import FunctionTape, record_function

_NEEDS_VALUES = (jax.errors.ConcretizationTypeError, jax.errors.TracerIntegerConversionError, IndexError)


@dataclass(frozen=True)
class Staged:
    """f as JAX code: itself, or its tape. Without ``jittable``, it works on concrete data only."""

    native: Function | None
    tape: FunctionTape | None
    x64: bool
    jittable: bool = True

    @property
    def captured(self) -> Arrays:
        return [] if self.tape is None else self.tape.captured

    def bind(self, captured: Arrays) -> Any:
        """The flat function, given what stands for `captured`."""
        tape = self.tape
        if tape is None:
            return self.native

        def lowered(arrays: Arrays) -> Value:
            inputs = [array for i, array in enumerate(arrays) if i not in tape.fixed]
            outputs, _ = evaluate(tape.program, inputs + captured)
            return outputs[: tape.n_ys], outputs[tape.n_ys :]

        return lowered

    def conditions(self, arrays: Arrays, optional: bool) -> list[Any]:
        """The guards of the tape, which must all be true for it to hold."""
        if self.tape is None or not self.tape.program.guards:
            return []
        program = self.tape.program
        needed = set(ancestors(program.guards))
        guards = evaluate(Program(program.inputs, [n for n in program.nodes if n in needed], []), arrays)[1]
        return [condition for condition, is_optional in guards if optional or not is_optional]


def stage(task: Task, arrays: Arrays, once: bool) -> Staged:
    """With ``once``, the result need only hold for these very arrays."""
    inputs = arrays[: task.n_inputs]
    x64 = needs_64_bits(arrays, task.n_active)
    if task.function is None:
        return Staged(None, None, x64)
    if current_scope() is not None:
        return _record(task, arrays, once, x64, (NUMPY, JAXPR, MIXED))
    jax_first = any(library_of(array) == "jax" for array in inputs[: task.n_active])
    error = _trace_error(task, inputs, once, x64) if jax_first else None
    if jax_first and error is None:
        return Staged(task.function, None, x64)
    try:
        return _record(task, arrays, once, x64, (NUMPY,))
    except ForeignCode as foreign:
        if foreign.library != "jax":
            raise
    error = error or _trace_error(task, inputs, once, x64)
    if error is None:
        return Staged(task.function, None, x64)
    if isinstance(error, DifaceError) and not isinstance(error, TypeError):
        raise error
    if isinstance(error, (*_NEEDS_VALUES, jax.errors.TracerArrayConversionError)) and _runs_eagerly(
        task, inputs, x64
    ):
        return Staged(task.function, None, x64, jittable=False)
    if not isinstance(error, TypeError | IndexError):
        raise error
    return _record(task, arrays, once, x64, (MIXED,))


def _trace_error(task: Task, inputs: Arrays, once: bool, x64: bool) -> Exception | None:
    """What goes wrong when JAX traces f, if anything."""
    function, count = task.function, task.n_active if once else len(inputs)
    assert function is not None
    try:
        with precision(x64):
            jax.eval_shape(lambda traced: function(traced + inputs[count:]), inputs[:count])
    except Exception as error:
        return error
    return None


def _runs_eagerly(task: Task, inputs: Arrays, x64: bool) -> bool:
    function, n_active = task.function, task.n_active
    assert function is not None
    try:
        with precision(x64):
            xs = [jax.numpy.asarray(x) for x in inputs[:n_active]]
            jax.vjp(lambda xs: function(xs + inputs[n_active:])[0], xs)
    except (TypeError, IndexError):
        return False
    return True


def _record(task: Task, arrays: Arrays, once: bool, x64: bool, ways: tuple[str, ...]) -> Staged:
    follower, enclosing = Follower(task, arrays, ways), current_scope()
    with contextlib.nullcontext(enclosing) if enclosing else open_scope() as scope:
        tape = record_function(task, arrays, scope, follower, fix_data=once)
        if not once and not tape.captured:
            follower.check_repeatable()
    # An enclosing JAX transformation has settled the precision already.
    traced = any(map(is_tracer, [*arrays, *tape.captured]))
    wide = any(
        node.dtype in (np.float64, np.complex128, np.int64)
        for node in [*tape.program.inputs, *tape.program.nodes]
    )
    return Staged(None, tape, x64 or (wide and not traced))
