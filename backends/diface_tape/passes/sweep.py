"""Reverse mode for a long loop of scalars, in one sweep that makes no linear tape."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from diface_tape.graph import Linear, Node, Term, new_input, zeros
from diface_tape.passes.linear_map import LinearTape
from diface_tape.primitives import elementwise as ew
from diface_tape.primitives.indexing import Placed, add_placed
from diface_tape.primitives.layout import broadcast, cast

_LONG = 100
_DOUBLE = np.dtype(np.float64)
_SIGNS: dict[Any, tuple[float, ...]] = {ew.add: (1.0, 1.0), ew.subtract: (1.0, -1.0), ew.negative: (-1.0,)}


def is_scalar_loop(nodes: Sequence[Node]) -> bool:
    return len(nodes) > _LONG and sum([bool(node.shape) for node in nodes]) * 4 < len(nodes)


class Sweep(LinearTape):
    """The linear tape of nodes that all have values. It is built only if more than `pull` is asked of it."""

    def __init__(
        self, build: Callable[[], LinearTape], variables: list[Node], primal: list[Node], results: list[Term]
    ) -> None:
        self._build, self._variables, self._primal, self._results = build, variables, primal, results

    def __getattr__(self, name: str) -> Any:
        if name not in ("inputs", "nodes", "outputs"):
            raise AttributeError(name)
        with np.errstate(all="ignore"):
            vars(self).update(vars(self._build()))
        return getattr(self, name)

    def pull(self, cotangents: Sequence[Term]) -> list[Term]:
        if any(type(cotangent) is Node for cotangent in cotangents):
            return super().pull(cotangents)
        sums: dict[Node, Any] = {}
        placed: dict[Node, list[Placed]] = {}

        def give(term: Term, part: Any) -> None:
            if type(part) is Placed:
                placed.setdefault(term, []).append(part)
            elif part is not None and type(term) is Node and term.active:
                sums[term] = sums[term] + part if term in sums else part

        def total(node: Node) -> Any:
            for part in add_placed(placed.pop(node), node.shape) if node in placed else ():
                give(node, part)
            return sums.pop(node, None)

        for result, cotangent in zip(self._results, cotangents):
            give(result, cotangent)
        last_variable = self._variables[-1].serial
        for node in reversed(self._primal):
            if node.serial <= last_variable:
                break
            cotangent = total(node) if node.shape else sums.pop(node, None)
            if cotangent is None:
                continue
            if node.shape or node.dtype is not _DOUBLE or not _has_partials(node.op):
                for arg, part in zip(node.args, _transposed(node, cotangent)):
                    give(arg, part)
                continue
            signs = _SIGNS.get(node.op)
            values = signs or [arg.value if type(arg) is Node else arg for arg in node.args]
            for arg, slope in zip(node.args, signs or node.op.partials):  # type: ignore[attr-defined]
                if type(arg) is Node and arg.active and slope is not None:
                    part = cotangent * (slope if signs else slope(node.value, *values))  # type: ignore[operator]
                    sums[arg] = sums[arg] + part if arg in sums else part
        totals = [total(x) for x in self._variables]
        return [zeros(x.shape, x.dtype) if part is None else part for x, part in zip(self._variables, totals)]


@functools.cache
def _has_partials(op: Any) -> bool:
    return op in _SIGNS or getattr(type(op), "jvp", None) is ew.Elementwise.jvp


def _transposed(node: Node, cotangent: Any) -> Sequence[Any]:
    """The cotangents of one node's operands, from its own little linear tape."""
    op, values = node.op, [arg.value if type(arg) is Node else arg for arg in node.args]
    flags = [type(arg) is Node and arg.active for arg in node.args]
    if isinstance(op, Linear) and hasattr(op, "transpose"):
        parts = op.transpose(cotangent, flags, *values, **node.params)
        return [part if flag else None for part, flag in zip(parts, flags)]
    seeds = [new_input(arg.shape, arg.dtype) if flag else None for arg, flag in zip(node.args, flags)]
    tangent = op.jvp(seeds, node.value, *values, **node.params)
    if tangent is None:
        return ()
    image = broadcast(cast(tangent, node.dtype), node.shape)
    found = iter(LinearTape.between([seed for seed in seeds if seed is not None], [image]).pull([cotangent]))
    return [next(found) if flag else None for flag in flags]
