"""Second derivatives by one backend over another."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from diface._core.call import Call, FlatFunction
from diface._core.plan import Combination, Plan, SeedReader, make_plan, make_task
from diface._core.registry import BackendLike, load
from diface._errors import OptionError
from diface.protocol import Arrays, Backend, Function, Value


@dataclass(frozen=True)
class SecondOrder(Combination):
    """Take the first derivative with ``inner``, and differentiate that with ``outer``.

    First-order operators use ``inner`` alone.

    Parameters
    ----------
    outer, inner
        Backends or their names.
    """

    outer: BackendLike
    inner: BackendLike

    name: ClassVar[str] = "second_order"

    def __post_init__(self) -> None:
        if isinstance(self.outer, Combination) or isinstance(self.inner, Combination):
            raise OptionError(
                "SecondOrder takes two plain backends. For both, write Sparse(SecondOrder(...))."
            )

    def choose(self, resolve: Callable[[Any], Backend]) -> "SecondOrder":
        return SecondOrder(resolve(self.outer), resolve(self.inner))

    def first_order(self) -> Backend:
        return load(self.inner)

    def plan(self, call: Call, read_seeds: SeedReader | None) -> Plan:
        outer, inner, stages = load(self.outer), load(self.inner), call.request.operator.stages
        if stages is None or outer == inner:
            return make_plan(call, inner, read_seeds)
        function = FlatFunction(call)
        task = make_task(stages[0], outer, self.first_derivative(call, function), call, None)
        task.notes["backend"] = f"{outer.name} over {inner.name}"
        return Plan(outer, task, call, function)

    def first_derivative(self, call: Call, function: FlatFunction) -> Function:
        """The inner derivative as a flat function, with f's value carried along."""
        stages = call.request.operator.stages
        assert stages is not None
        return _FirstDerivative(stages[1], load(self.inner), function, call)


@dataclass
class _FirstDerivative:
    kernel: Any
    backend: Backend
    function: FlatFunction
    call: Call

    def __call__(self, arrays: Arrays) -> Value:
        results = self.backend.run(
            make_task(self.kernel, self.backend, self.function, self.call, None), arrays
        )
        carried = self.function.output.n_passive + self.function.output.n_active
        return results[carried:], results[:carried]
