"""A backend's flat results, put back into the user's types."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from diface._core.call import Call, Output
from diface._values.leaves import Spec, convert, spec_of
from diface._values.structure import Leaf, build_derivative, rebuild, walk
from diface.protocol import Array


class Results:
    """Reads the flat results of one call: f's passive outputs, its active outputs, then each derivative."""

    def __init__(self, call: Call, output: Output, fresh: bool) -> None:
        self._request, self._x, self._output, self._fresh = call.request, call.x, output, fresh
        self._n_x = call.n_active
        self._like = _prevailing(call)

    def n_leaves(self, layout: str) -> int:
        return self._output.n_active ** layout.count("y") * self._n_x ** layout.count("x")

    def wanted(self, with_value: bool) -> list[int]:
        """The positions of the flat results that one variant of the operator needs."""
        output = self._output
        sizes = [self.n_leaves(layout) for layout in self._request.operator.results]
        total = output.n_passive + output.n_active + sum(sizes)
        if with_value:
            return list(range(total))
        carried = range(output.n_passive if self._request.has_aux else 0)
        return [*carried, *range(total - sizes[-1], total)]

    def assemble(self, arrays: Sequence[Array], with_value: bool) -> Any:
        """What the operator returns, from the results that `wanted` names."""
        output, layouts, remaining = self._output, self._request.operator.results, iter(arrays)
        if not with_value and output.aux is None:
            return self.derivative(layouts[-1], remaining)
        passive = iter([self._carried(leaf, next(remaining)) for leaf in self._passive_leaves()])
        if not with_value and output.aux is not None:
            in_y = sum(not leaf.active for leaf in _leaves(output.y))
            aux = rebuild(output.aux, iter(()), itertools.islice(passive, in_y, None))
            return self.derivative(layouts[-1], remaining), aux
        ys = [convert(next(remaining), self._like, self._fresh) for _ in range(output.n_active)]
        value = rebuild(output.y, iter(ys), passive)
        if output.aux is not None:
            value = (value, rebuild(output.aux, iter(()), passive))
        return value, *(self.derivative(layout, remaining) for layout in layouts)

    def assembler(self, with_value: bool) -> Callable[[Sequence[Array]], Any]:
        """`assemble` for one variant, cut short where the results are plain NumPy arrays."""
        x, y, layouts = self._x, self._output.y, self._request.operator.results
        plain_x = isinstance(x, Leaf) and x.spec.kind == "numpy" and x.spec.shape and not x.sequence
        if not (plain_x and isinstance(y, Leaf) and self._output.aux is None and self._fresh):
            return lambda arrays: self.assemble(arrays, with_value)
        like, ndarray = self._like, np.ndarray

        def finish(array: Array) -> Array:
            return array if type(array) is ndarray and array.ndim else convert(array, like)

        if with_value:
            return lambda arrays: tuple(map(finish, arrays))
        if layouts[-1] == "y":
            return lambda arrays: finish(arrays[0])
        return lambda arrays: arrays[0] if type(arrays[0]) is ndarray else np.array(arrays[0])

    def derivative(self, layout: str, arrays: Iterator[Array]) -> Any:
        """Nest the structures that ``layout`` names around the next arrays."""

        def part(leaf: Leaf) -> Any:
            if len(layout) > 1:
                return self.derivative(layout[1:], arrays)
            return convert(next(arrays), leaf.spec if layout == "x" else self._like, self._fresh)

        return build_derivative(self._x if layout[0] == "x" else self._output.y, part)

    def _passive_leaves(self) -> list[Leaf]:
        output = self._output
        leaves = _leaves(output.y) + ([] if output.aux is None else _leaves(output.aux))
        return [leaf for leaf in leaves if not leaf.active]

    def _carried(self, leaf: Leaf, array: Array) -> Array:
        return convert(array, leaf.spec if leaf.spec.kind == "python" else self._like, self._fresh)


def _leaves(structure: Any) -> list[Leaf]:
    return [node for _, node in walk(structure) if isinstance(node, Leaf)]


def _prevailing(call: Call) -> Spec:
    """The kind of f's value: that of the variables, unless they are plain numbers beside device arrays."""
    specs = [leaf.spec for leaf in call.x_leaves]
    if all(spec.kind == "python" for spec in specs):
        others = [spec for spec in map(spec_of, call.arrays) if spec.kind in ("jax", "torch")]
        return others[0] if others else specs[0]
    on_device = [spec for spec in specs if spec.kind in ("jax", "torch")]
    return on_device[0] if on_device else specs[0]._replace(kind="scalar")
