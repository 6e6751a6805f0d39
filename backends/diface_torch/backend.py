"""The Torch backend."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import torch

from diface import Backend, UnsupportedTypeError
from diface.protocol import Arrays, Function, LinearMap, Task, Value, check_options, library_of
from diface_torch import products
from diface_torch.namespace import Namespace, namespace_of


@dataclass(frozen=True)
class Torch(Backend):
    """PyTorch's derivative rules, through ``torch.func``, for functions written with torch.

    NumPy arguments reach f as tensors on the CPU, unless other arguments are tensors already.

    Parameters
    ----------
    mode
        ``"forward"``, ``"reverse"``, or ``"auto"`` to choose by shape. With ``"auto"``, operations for which
        torch has no forward rule get every operator too.
    chunk_size
        How many seeds of a Jacobian or Hessian are batched. By default, as many as fit a memory budget.
    """

    mode: Literal["auto", "forward", "reverse"] = "auto"
    chunk_size: int | None = None

    name: ClassVar[str] = "torch"

    def __post_init__(self) -> None:
        check_options(self.mode, self.chunk_size)

    def linearize(self, f: Function, xs: Arrays) -> tuple[Value, LinearMap, LinearMap]:
        at_point = products.Linearized(f, xs, strict=self.mode != "auto")
        return at_point.value, at_point.push, at_point.pull

    def forward(self, f: Function, xs: Arrays) -> tuple[Value, LinearMap]:
        return self.linearize(f, xs)[:2]

    def reverse(self, f: Function, xs: Arrays) -> tuple[Value, LinearMap]:
        return self.linearize(f, xs)[::2]

    def batch(self, linear_map: LinearMap, seeds: Arrays) -> Arrays:
        return products.batch(linear_map, seeds, self.chunk_size)

    def namespace(self, arrays: Arrays) -> Any:
        return namespace_of(arrays)

    def run(self, task: Task, arrays: Arrays) -> Arrays:
        libraries = {library_of(array) for array in arrays}
        if libraries & {"jax", "traced"}:
            raise UnsupportedTypeError(
                "The torch backend takes neither JAX arrays nor values that the tape is recording. Use "
                "backend='jax', 'tape' or 'finite_diff' for those, or pass tensors throughout."
            )
        xp, keeps_graph = namespace_of(arrays), torch.is_grad_enabled()

        def converted(position: int, array: Any) -> Any:
            is_data = task.n_active <= position < task.n_inputs
            if is_data and ("torch" in libraries or not isinstance(array, np.ndarray)):
                return array
            return _fresh(xp.asarray(array))

        with torch.inference_mode(False), torch.set_grad_enabled(keeps_graph):
            function = task.function and _on_copies(task.function, xp)
            results = task.kernel(function, [converted(*item) for item in enumerate(arrays)])
            return [_fresh(result) for result in results]


def _fresh(array: Any) -> Any:
    """With memory of its own, in which no two entries coincide."""
    if isinstance(array, torch.Tensor):
        return array.clone(memory_format=torch.contiguous_format) if array.layout == torch.strided else array
    return array.copy() if isinstance(array, np.ndarray) else array


def _on_copies(function: Function, xp: Namespace) -> Function:
    """f may write to its arguments, and return plain numbers among its tensors."""

    def call(arrays: Arrays) -> Value:
        ys, aux = function([_fresh(array) for array in arrays])
        return [xp.asarray(y) for y in ys], [xp.asarray(item) for item in aux]

    return call
