"""Choosing an executor for a program, and fitting it to the protocol."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from diface import BackendUnavailableError
from diface.protocol import Executable, library_of, to_numpy
from diface_tape.executors.numpy_code import numpy_executable, supervised
from diface_tape.graph import Node
from diface_tape.primitives.products import matmul
from diface_tape.program import Program

_MAX_NATIVE_NODES = {True: 50_000, "native": 200_000}
"""Compiling takes about as long as a few hundred runs in NumPy, so its time has to be bounded."""
_CALL_COST = 1000
"""NumPy's overhead for one operation, in entries."""
_MIN_NATIVE_SHARE = 0.05


@functools.cache
def native_obstacle() -> str | None:
    """Why native code cannot run here, if it cannot."""
    try:
        from diface_tape.executors.native.builtin import layout_is_known
    except (ImportError, OSError) as error:
        return f"llvmlite cannot be loaded ({error})"
    return None if layout_is_known() else "native code does not support this build of Python"


@dataclass
class Executor:
    """Builds the executables of one preparation, and says in ``notes`` what it chose for the first, and why."""

    requested: bool | str
    notes: dict[str, Any]
    _reported: bool = False

    def build(self, program: Program, example: Sequence[Any], on_nan: Executable | None) -> Executable:
        """``on_nan`` takes over a call whose results hold a NaN."""
        native, reason = self._native(program, on_nan)
        if not self._reported:
            self._reported = True
            self.notes.update(executor="native" if native else "numpy", reason=reason)
        execute = native or supervised(numpy_executable(program), on_nan, range(len(program.outputs)))
        if any(library_of(array) == "jax" for array in example):
            return lambda *arrays: execute(*map(to_numpy, arrays))
        return execute

    def _native(self, program: Program, on_nan: Executable | None) -> tuple[Executable | None, str]:
        length = len(program.nodes)
        if self.requested == "numpy":
            return None, "asked for"
        if self.requested is True and not length:
            return None, "there is nothing to compute"
        if obstacle := native_obstacle():
            if self.requested == "native":
                raise BackendUnavailableError(
                    f"Tape(compile='native') cannot run: {obstacle}.\nInstall llvmlite, or use Tape(compile=True)."
                )
            return None, obstacle
        from diface_tape.executors.native.executable import native_executable
        from diface_tape.executors.native.unrolling import TooLarge

        too_large = f"its {length} operations would take too long to compile"
        if length > _MAX_NATIVE_NODES[self.requested]:
            return None, too_large
        if self.requested is True and _native_share(program) < _MIN_NATIVE_SHARE:
            return None, "nearly all the work is in routines of NumPy and SciPy, such as matrix products"
        try:
            executable, n_left = native_executable(program, on_nan)
        except TooLarge:
            return None, too_large
        largest = max((node.size for node in program.nodes), default=0)
        reason = f"{length} operations on up to {largest} entries fuse into machine code"
        reason += f", apart from {n_left} that NumPy runs" if n_left else ""
        return executable, reason if self.requested is True else f"asked for; {reason}"


def _native_share(program: Program) -> float:
    """Roughly how much of NumPy's time goes to work that native code would take over."""
    from diface_tape.executors.native.stages import is_native, is_small_product

    def cost(node: Node) -> float:
        if node.op is matmul:
            return _CALL_COST + sum(arg.size for arg in node.args) + node.size * node.args[0].shape[-1] / 16
        return _CALL_COST + node.op.fresh * max(term.size for term in (node, *node.args))

    costs = [(cost(node), is_native(node) or is_small_product(node)) for node in program.nodes]
    return sum(amount for amount, native in costs if native) / sum(amount for amount, _ in costs)
