"""Tracing a NaN in a derivative back to the user's line that produced it."""

import bisect
from collections.abc import Callable
from typing import Any

import numpy as np

from diface.protocol import Arrays, Task, user_line
from diface_tape import surface  # noqa: F401  (registers the rules)
from diface_tape.graph import Node, Term, ancestors, by_serial, force, new_input
from diface_tape.passes.linearize import variable
from diface_tape.primitives.layout import broadcast, cast
from diface_tape.record.follow import MIXED, NUMPY, Follower
from diface_tape.record.scope import MAX_LENGTH, Scope, using
from diface_tape.record.trace import add_inputs
from diface_tape.record.values import term, wrap


class _Lines:
    """The user's line for every node: that of the first mark at or after it."""

    def __init__(self) -> None:
        self._serials: list[int] = []
        self._lines: list[str] = []

    def mark(self, node: Node, line: str) -> None:
        if not self._serials or node.serial > self._serials[-1]:
            self._serials.append(node.serial)
            self._lines.append(line)

    def of(self, node: Node) -> str:
        position = bisect.bisect_left(self._serials, node.serial)
        return self._lines[position] if position < len(self._lines) else "in f's result"


class _NotingScope(Scope):
    def __init__(self, lines: _Lines) -> None:
        super().__init__(MAX_LENGTH)
        self.user_lines = lines

    def note(self, node: Node) -> None:
        self.user_lines.mark(node, user_line())
        super().note(node)


def find_nan_origin(task: Task, arrays: Arrays, order: int) -> str | None:
    """Say where a derivative of this order of the task's function stops being finite, if it does."""
    lines = _Lines()
    scope = _NotingScope(lines)
    try:
        with using(scope), np.errstate(all="ignore"):
            inputs = add_inputs(scope, arrays[: task.n_inputs])
            variables = [variable(node) for node in inputs[: task.n_active]]
            # JAX code is followed call by call, because a jaxpr would not keep its lines.
            follower = Follower(task, arrays, (NUMPY, MIXED))
            outputs = [
                term(y)
                for y in follower([wrap(node) for node in variables] + arrays[task.n_active : task.n_inputs])[
                    0
                ]
            ]
            last_value = max((y.serial for y in outputs if type(y) is Node), default=0)
            for seed in range(order):
                outputs = _tangents(variables, outputs, lines, np.random.default_rng(seed))
            return _explain(outputs, lines, last_value)
    finally:
        scope.is_open = False


def _tangents(
    variables: list[Node], outputs: list[Term], lines: _Lines, rng: np.random.Generator
) -> list[Term]:
    """Forward mode along a random direction. Each rule's nodes get the line of the node that they serve."""
    tangents: dict[Node, Term] = {
        x: new_input(x.shape, x.dtype, rng.uniform(1, 2, x.shape).astype(x.dtype)) for x in variables
    }
    for node in ancestors(outputs, variables[0].serial):
        incoming = [tangents.get(arg) if type(arg) is Node else None for arg in node.args]
        if node in tangents or not node.active or all(tangent is None for tangent in incoming):
            continue
        if (tangent := node.op.jvp(incoming, node, *node.args, **node.params)) is not None:
            tangents[node] = broadcast(cast(tangent, node.dtype), node.shape)
            if type(tangents[node]) is Node:
                lines.mark(tangents[node], lines.of(node))
    return [tangents[y] for y in outputs if type(y) is Node and y in tangents]


def _explain(outputs: list[Term], lines: _Lines, last_value: int) -> str | None:
    infinite = _first(outputs, lambda value: ~np.isfinite(value))
    if infinite is None:
        return None
    nan = _first(outputs, np.isnan)
    origin = infinite if nan is None else _first([nan], lambda value: ~np.isfinite(value))
    assert origin is not None
    if not any(type(arg) is Node and arg.active for arg in origin.args) and origin.serial <= last_value:
        return "f's arguments hold a NaN or an infinity, which reaches the derivative."
    what = "A value" if origin.serial <= last_value else "A derivative"
    state = "NaN" if np.isnan(force(origin)).any() else "infinite"
    text = f"{what} first becomes {state}\n  {lines.of(origin)}"
    if nan is not None and lines.of(nan) != lines.of(origin):
        text += f"\nand that gives a NaN\n  {lines.of(nan)}"
    return text


def _first(terms: list[Term], is_bad: Callable[[Any], Any]) -> Node | None:
    """The earliest node from which bad numbers lead to ``terms`` without a break.

    A NaN that ``where`` or an index has dropped is no cause, so the search goes backwards.
    """
    found: set[Node] = set()
    pending = list(terms)
    while pending:
        node = pending.pop()
        if type(node) is Node and node not in found and node.dtype.kind in "fc" and is_bad(force(node)).any():
            found.add(node)
            pending += node.args
    return min(found, key=by_serial, default=None)
