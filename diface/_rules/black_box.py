"""One call of a wrapped function, as an opaque operation."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from diface._core import operators
from diface._core.call import ArgNums, Call
from diface._core.registry import BackendLike
from diface._errors import NoRuleError, ShapeError, UnsupportedTypeError
from diface._rules.closure import Closure
from diface._rules.layout import Layout, as_leaf, join, plain_spec, split, times, width
from diface._rules.live import apply, in_library, is_live, isolated, known_value, namespace, owner
from diface._rules.matrices import real_matrix
from diface._rules.operation import MAX_MATRIX, Operation, each
from diface._rules.trial import needs_64_bits, try_out
from diface._values.flatten import Role
from diface._values.leaves import spec_of
from diface.protocol import Array, Arrays, adapter, is_complex, to_numpy, user_line


class Rules(NamedTuple):
    """A function with its rules, or with the backend that stands for them."""

    fn: Callable[..., Any]
    argnums: ArgNums
    jacobian: Callable[..., Any] | None = None
    pushforward: Callable[..., Any] | None = None
    pullback: Callable[..., Any] | None = None
    backend: BackendLike | None = None


class BlackBox(Operation):
    """The operands are the differentiated arguments as one vector, then what the `Closure` took out.

    The result holds the floating-point leaves of fn's result, then its other leaves.
    """

    def __init__(self, name: str, rules: Rules, call: Call, xs: Arrays, closure: Closure) -> None:
        super().__init__()
        self.name, self._rules, self._call, self._closure = name, rules, call, closure
        self._x = Layout.around(call.x, xs)
        self._operands = [join(xs, self._x.dtype), *closure.operands]
        self.arity, self.wide = len(self._operands), needs_64_bits(self._operands)
        self._where = user_line()
        self._y: Layout = None  # type: ignore[assignment]
        self._matrix: tuple[Arrays, Any] | None = None
        self._first: tuple[Arrays, Array] | None = None

    def __call__(self) -> Any:
        """What the wrapped function returns, with the backend still following."""
        operands, self._operands = self._operands, []
        self._closure.freeze()
        results = []
        self.library, values = try_out(lambda *a: results.append(self.compute(*a)), operands, self.name)
        self._example = values or [known_value(operand) for operand in operands]
        self._first = None if values is None else (values, results[-1])
        y, vector = self._y, apply(self, operands)
        leaves = split(vector, y.specs + self._passive)
        passive = list(map(as_leaf, leaves[len(y.specs) :], self._passive))
        return y.value(vector[: y.size] if self._passive else vector, passive)

    def evaluate(self, *arrays: np.ndarray) -> np.ndarray:
        first, self._first = self._first, None
        if first is not None and all(map(np.array_equal, first[0], arrays)) and not is_live(first[1]):
            return np.array(to_numpy(first[1]), self.dtype)
        return super().evaluate(*arrays)

    @contextlib.contextmanager
    def _opened(self, operands: Sequence[Array]) -> Iterator[tuple[Rules, list[Any], dict[str, Any]]]:
        """The rules and the arguments to call them with."""
        with self._closure.opened(list(operands[1:])) as (others, passive, kwargs, rules):
            xs = list(map(as_leaf, self._x.split(operands[0]), self._x.specs))
            given = self._call.arguments(xs + passive, vectors=False)
            args = [given[i] if i in self._call.positions else arg for i, arg in enumerate(others)]
            yield rules, args, kwargs

    def compute(self, *arrays: Array) -> Array:
        with self._opened(arrays) as (rules, args, kwargs):
            y, active, passive = Layout.of(rules.fn(*args, **kwargs), Role.OUTPUT, f"{self.name}(...)")
        specs = [plain_spec(leaf, spec_of(leaf)) for leaf in passive]
        if self._y is None:
            if not active:
                raise UnsupportedTypeError(
                    f"{self.name} returned no floating-point numbers to differentiate."
                )
            self._y, self._passive = y, specs
            self.size, self.dtype = y.size + sum(map(width, specs)), y.dtype
        now, before = (
            [(s.shape, is_complex(s)) for s in a] for a in (y.specs + specs, self._y.specs + self._passive)
        )
        if now != before:
            raise ShapeError(
                f"{self.name} returned shapes {[s for s, _ in now]}, but {[s for s, _ in before]} before.\n"
                f"  {self._where}\nIts result must keep its shapes, and stay real or complex."
            )
        return join(active + passive, self.dtype)

    def varying(self, perturbed: Sequence[int]) -> tuple[int, ...]:
        others = [i for i in perturbed if i]
        if others and self._depends_on(others):
            raise NoRuleError(
                f"{self.name} depends on a value that is being differentiated, but has a derivative only for "
                f"argnums={self._call.request.argnums!r}.\n  {self._where}\nPass that value as an argument, "
                "and name it in argnums."
            )
        return (0,) if 0 in perturbed else ()

    def _depends_on(self, positions: list[int]) -> bool:
        """A method's object may hold much that it never reads. That shows when NaN there changes nothing."""
        if any(value is None for value in self._example):
            return True
        spoiled = [np.full_like(v, np.nan) if i in positions else v for i, v in enumerate(self._example)]
        moved = [v + 0.37 if i in positions else v for i, v in enumerate(self._example)]
        try:
            first, *others = (isolated(self._quietly, point) for point in (self._example, moved, spoiled))
        except Exception:
            return True
        return not all(np.array_equal(first, other) for other in others)

    def _quietly(self, arrays: Arrays) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.evaluate(*arrays)

    def push(self, positions: tuple[int, ...], operands: Arrays, result: Array, seeds: Array) -> Array:
        return self._padded(self._product("pushforward", operands, seeds))

    def _padded(self, images: Array) -> Array:
        if not self._passive:
            return images
        zeros = in_library(np.zeros((images.shape[0], self.size - self._y.size), self.dtype), owner([images]))
        return namespace([images]).concatenate([images, zeros], axis=1)

    def pull(self, positions: tuple[int, ...], operands: Arrays, result: Array, seeds: Array) -> Array:
        return self._product("pullback", operands, seeds[:, : self._y.size])

    def _product(self, kind: str, operands: Arrays, seeds: Array) -> Array:
        small = self._x.size * self._y.size <= MAX_MATRIX
        if self._has(kind) and not (seeds.shape[0] > 1 and small and self._has("jacobian")):
            return each(lambda seed: self._by_rule(kind, operands, seed), seeds)
        matrix = self._jacobian(operands)
        return times(seeds, matrix if kind == "pullback" else matrix.T)

    def _has(self, kind: str) -> bool:
        if self._rules.backend is None:
            return getattr(self._rules, kind) is not None
        # At a complex x, only a holomorphic function has a Jacobian.
        return kind != "jacobian" or not any(map(is_complex, self._x.specs))

    def _run(self, kind: str, operands: Arrays, **seed: Any) -> Any:
        with self._opened(operands) as (rules, args, kwargs):
            if rules.backend is not None:
                fn = functools.partial(rules.fn, **kwargs)
                return getattr(operators, kind)(
                    fn, *args, backend=rules.backend, argnums=rules.argnums, **seed
                )
            found = followed(getattr(rules, kind))(*args, **kwargs, **seed)
        if found is None:
            raise ShapeError(
                f"The {kind} rule of {self.name} returned None.\n  {self._where}\nReturn its result."
            )
        return found

    @contextlib.contextmanager
    def _blaming(self, kind: str) -> Iterator[None]:
        try:
            yield
        except (ShapeError, UnsupportedTypeError) as error:
            expected = {"pushforward": "like its result", "pullback": "like the arguments in argnums"}
            raise type(error)(
                f"The {kind} rule of {self.name} returned something that does not fit: {error}\n  {self._where}\n"
                f"It must return a value shaped {expected.get(kind, 'y.shape + x.shape')}."
            ) from None

    def _by_rule(self, kind: str, operands: Arrays, seed: Array) -> Array:
        if kind == "pushforward":
            found, layout = self._run(kind, operands, tangent=self._x.seed(seed)), self._y
        else:
            found, layout = self._run(kind, operands, cotangent=self._y.seed(seed)), self._x
        with self._blaming(kind):
            return layout.read(found, "its result", seed)

    def _jacobian(self, operands: Arrays) -> Any:
        """The matrix for the real vectors, from whichever rule there is. It serves all seeds at one point."""
        plain, kept = owner(operands) == "numpy", self._matrix
        if plain and kept is not None and all(map(np.array_equal, kept[0], operands)):
            return kept[1]
        if self._has("jacobian"):
            found = self._run("jacobian", operands)
            with self._blaming("jacobian"):
                matrix = real_matrix(found, self._x, self._y, operands[0])
        else:
            kind, layout = ("pushforward", self._x) if self._has("pushforward") else ("pullback", self._y)
            basis = in_library(np.eye(layout.size, dtype=layout.dtype), owner(operands))
            matrix = each(lambda seed: self._by_rule(kind, operands, seed), basis)
            matrix = matrix.T if kind == "pushforward" else matrix
        if plain:
            self._matrix = [np.array(operand) for operand in operands], matrix
        return matrix

    def curvature(
        self, adjoint: bool, operands: Arrays, first: Array, seeds: Array, pull: bool
    ) -> Array | None:
        """An inner backend gives second derivatives itself, and better than by nesting its products."""
        if self._rules.backend is None or any(map(is_live, [*operands, first, seeds])):
            return None
        rows, xp = range(first.shape[0]), namespace([first])
        if not pull:
            image = self._hvp if adjoint else self._second_directional
            pairs = lambda seed: xp.concatenate([image(operands, first[i], seed) for i in rows])  # noqa: E731
            return each(pairs, seeds)

        def transposed(seed: Array) -> Array:
            parts = seed.reshape((len(rows), -1))
            return sum(
                self._hvp(operands, *((first[i], parts[i]) if adjoint else (parts[i], first[i])))
                for i in rows
            )

        return each(transposed, seeds)

    def _flat(self, rules: Rules, kwargs: dict[str, Any], args: Sequence[Any]) -> Array:
        leaves = Layout.of(followed(rules.fn)(*args, **kwargs), Role.OUTPUT, f"{self.name}(...)")[1]
        return join(leaves, self.dtype)

    def _hvp(self, operands: Arrays, weights: Array, direction: Array) -> Array:
        """The Hessian of ``weights @ y``, times a direction."""
        if not (weights.any() and direction.any()):
            return 0 * direction
        weights = weights[: self._y.size]
        with self._opened(operands) as (rules, args, kwargs):
            assert rules.backend is not None
            found = operators.hvp(
                lambda *args: (self._flat(rules, kwargs, args) * weights).sum(),
                *args,
                tangent=self._x.seed(direction),
                backend=rules.backend,
                argnums=rules.argnums,
            )
        return self._x.read(found, "its result", direction)

    def _second_directional(self, operands: Arrays, u: Array, v: Array) -> Array:
        """The second derivative of y along two directions, from those along their sum and difference."""
        sizes = abs(u).max(), abs(v).max()
        if not (sizes[0] and sizes[1]):
            return in_library(np.zeros(self.size, self.dtype), owner([u]))
        u, v = u / sizes[0], v / sizes[1]
        # A finite difference takes its step from the size of t, which is therefore that of x.
        start = (abs(operands[0]) * (abs(u) + abs(v))).max() / 2

        def along(direction: Array) -> Array:
            def line(t: Array) -> Array:
                with self._opened([operands[0] + (t - start) * direction, *operands[1:]]) as (
                    rules,
                    args,
                    kwargs,
                ):
                    return self._flat(rules, kwargs, args)

            assert self._rules.backend is not None
            return operators.second_derivative(line, start, backend=self._rules.backend)

        return self._padded(((along((u + v) / 2) - along((u - v) / 2)) * sizes[0] * sizes[1])[None])[0]


def followed(function: Callable[..., Any]) -> Callable[..., Any]:
    """A user's function, in the form that keeps hold of recorded values while there is a recording."""
    adapt = adapter.get()
    return function if adapt is None else adapt(function)
