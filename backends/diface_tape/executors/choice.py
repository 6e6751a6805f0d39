"""Choosing an executor for a program, and fitting it to the protocol."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from diface.protocol import Executable, library_of, to_numpy
from diface_tape.executors.numpy_code import numpy_executable
from diface_tape.program import Program


def choose_executor(program: Program, requested: bool | str, may_use_xla: bool) -> tuple[str, str]:
    """Return the executor's name, and the reason for it."""
    return "numpy", "asked for" if requested == "numpy" else "the only executor"


def has_nan(results: Sequence[Any]) -> bool:
    return any(result.dtype.kind in "fc" and np.isnan(result).any() for result in results)


def build_executable(
    program: Program, executor: str, example: Sequence[Any], on_nan: Executable | None
) -> Executable:
    """``on_nan`` takes over a call whose results hold a NaN."""
    execute = numpy_executable(program)

    def run(*arrays: Any) -> Sequence[Any] | None:
        try:
            results = execute(*arrays)
        except (ArithmeticError, ValueError):
            return None  # f itself will raise the error, or handle it.
        return on_nan(*arrays) if on_nan and results is not None and has_nan(results) else results

    if any(library_of(array) == "jax" for array in example):
        return lambda *arrays: run(*map(to_numpy, arrays))
    return run
