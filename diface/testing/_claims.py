"""Holding a hand-written derivative against diface's."""

import contextlib
import copy
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from diface._core import operator as operators
from diface._core.registry import BackendLike
from diface._errors import DifaceError
from diface._values.flatten import Role, flatten
from diface._values.leaves import Spec
from diface._values.seeds import match_seed
from diface._values.structure import Branch, Leaf, Structure
from diface.protocol import library_of
from diface.testing._compare import LIMITS, inspect_point, notes_on
from diface.testing._judging import Judge, Place, unverified
from diface.testing._outcomes import Outcome, Part, Solver, is_approximate
from diface.testing._problem import OperatorLike, Problem
from diface.testing._report import entry_at
from diface.testing._space import ONE, as_matrix, as_sparse, as_vector, in_double
from diface.testing._tables import as_text, number
from diface_finite_diff import FiniteDiff

_SHOWN = 8
_EXACT_LIMIT = 2000


def check_derivative(
    op: OperatorLike,
    claimed: Any,
    f: Callable[..., Any],
    *args: Any,
    backend: BackendLike | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    **keywords: Any,
) -> None:
    """Raise an `AssertionError` that lists the wrong entries, unless ``claimed`` is f's derivative.

    Parameters
    ----------
    op
        An operator or its name.
    claimed
        What the operator should return, or a function that returns it when called like the prepared
        operator. A Jacobian or Hessian may also be one matrix in the order of `diface.ravel`: dense, sparse
        or a ``LinearOperator``.
    f, *args, rtol, atol, **keywords
        As for `compare`.
    backend
        What to hold it against. By default an exact backend, or Richardson extrapolation if none can run f.
    """
    __tracebackhide__ = True
    problem = Problem(op, f, args, keywords)
    # The gradient for a callable model is itself callable, as is a LinearOperator.
    if callable(claimed) and not hasattr(claimed, "matvec") and not _is_like_x(claimed, problem):
        claimed = _call(claimed, problem)
    elif problem.operator.seed and keywords.get(problem.operator.seed) is None:
        raise TypeError(
            f"Pass the {problem.operator.seed}= for which the claimed {problem.operator.name} holds."
        )
    solver, backend, reference = _reference(problem, backend)
    claim, whole = read_result(solver, claimed)
    outcomes = {"claimed": claim, "diface": reference}
    found, parts = list(outcomes.values()), solver.compared
    judge, kink = Judge(max(problem.eps, claim.eps), rtol, atol), None
    if judge.disagreements(parts, found) or reference.doubts:
        kink = inspect_point(solver, judge, {"diface": backend}, found)
    subject = f"The claimed {problem.operator.name} of {problem.label}"
    if judge.disagreements(parts, found):
        notes = notes_on(solver, outcomes, kink) + _guesses(judge, solver.whole, claim, reference)
        rows = _wrong_entries(judge, parts, outcomes)
        if solver.is_large and solver.is_matrix and not is_approximate(backend):
            rows = _wrong_entries_of_rows(solver, judge, backend, whole, found) or rows
        headline = f"{subject} is wrong{_how_many(judge, solver, found)}:"
        raise AssertionError("\n".join([headline, as_text([["entry", "claimed", "diface"], *rows]), *notes]))
    if place := unverified(parts, found):
        headline = f"{subject} could not be confirmed at {entry_at(place, outcomes)}."
        raise AssertionError("\n".join([headline, *notes_on(solver, outcomes, kink)]))


def _is_like_x(claimed: Any, problem: Problem) -> bool:
    return any(type(claimed) is type(problem.args[i]) for i in problem.call.positions)


def _call(claimed: Callable[..., Any], problem: Problem) -> Any:
    args, seed = problem.private_arguments(), copy.deepcopy(problem.seed_keyword)
    try:
        inspect.signature(claimed).bind(*args, **seed)
    except TypeError:
        # SciPy's hessp(x, p) takes its vector by position.
        return claimed(*args, *seed.values())
    except ValueError:
        pass
    return claimed(*args, **seed)


def _reference(problem: Problem, backend: BackendLike | None) -> tuple[Solver, BackendLike, Outcome]:
    def solve(backend: BackendLike) -> tuple[Solver, BackendLike, Outcome]:
        solver = Solver(problem, 5 * LIMITS[problem.order] if is_approximate(backend) else _EXACT_LIMIT)
        return solver, backend, solver.solve(backend)

    if backend is not None:
        return solve(backend)
    with contextlib.suppress(Exception):
        found = solve("auto")
        # Rule by rule, a derivative can be NaN where f is smooth.
        if not any(np.isnan(value).any() for value in found[2].values.values()):
            return found
    return solve(FiniteDiff("richardson"))


def read_result(solver: Solver, result: Any) -> tuple[Outcome, Any]:
    """What an operator returned, or should have, as an outcome. Also its last part as one matrix."""
    problem, outcome = solver.problem, Outcome()
    has_aux, is_tuple = problem.call.request.has_aux, isinstance(result, tuple | list)
    if not problem.with_value:
        with_aux = has_aux and is_tuple and len(result) == 2 and not _fits(solver, result)
        results = {solver.whole: result[0] if with_aux else result}
    elif is_tuple and len(result) == len(solver.parts):
        value = result[0][0] if has_aux and isinstance(result[0], tuple | list) else result[0]
        results = dict(zip(solver.parts, [value, *result[1:]]))
    else:
        names = ", ".join(part.name for part in solver.parts)
        raise AssertionError(f"The claimed result should be a tuple ({names}), not {result!r:.80}.")
    layouts = dict(zip(solver.parts, ("y", *problem.operator.results)))
    outcome.values = {part: _matrix(problem, part, layouts[part], r, outcome) for part, r in results.items()}
    whole = outcome.values.pop(solver.whole)
    return solver.holding(whole, outcome), whole


def _fits(solver: Solver, result: Any) -> bool:
    try:
        _matrix(solver.problem, solver.whole, solver.problem.operator.results[-1], result, Outcome())
    except AssertionError:
        return False
    return True


def _matrix(problem: Problem, part: Part, layout: str, value: Any, outcome: Outcome) -> Any:
    shape, is_plain = (part.rows.size, part.columns.size), library_of(value) is not None
    sparse = value if hasattr(value, "matvec") else as_sparse(value)
    if len(layout) == 2 and (sparse is not None or (is_plain and tuple(value.shape) == shape)):
        if tuple(value.shape) != shape:
            raise AssertionError(
                f"The claimed {part.name} has shape {tuple(value.shape)}, but should have {shape}."
            )
        outcome.note_precision([value])
        return in_double(value) if sparse is None else sparse
    structure = _nested([problem.call.x if letter == "x" else problem.y_structure for letter in layout])
    if len(layout) == 1 and is_plain and isinstance(structure, Branch) and tuple(value.shape) == shape[:1]:
        outcome.note_precision([value])
        return in_double(value)[:, None]
    if value is None:
        raise AssertionError(f"The claimed {part.name} is None.")
    try:
        blocks = match_seed(structure, value, f"The claimed {part.name}")
    except DifaceError as error:
        raise AssertionError(str(error).replace("but its value has", "but should have")) from None
    outcome.note_precision(flatten(value, Role.DATA, "claimed")[1])
    matrix = as_matrix(blocks, part.rows, part.columns)
    return matrix if matrix.imag.any() else matrix.real


def _nested(structures: list[Structure], lead: tuple[int, ...] = ()) -> Structure:
    """The structure of a derivative: the first, with the rest in each of its leaves."""
    first, *rest = structures
    if isinstance(first, Branch):
        return first._replace(children=tuple(_nested([child, *rest], lead) for child in first.children))
    if not isinstance(first, Leaf) or not first.active:
        return first
    shape = (*lead, *first.spec.shape)
    # Complex, so that a claim keeps every digit, and an imaginary part that it should not have.
    return _nested(rest, shape) if rest else Leaf(Spec("numpy", shape, np.dtype(complex)), True)


def _how_many(judge: Judge, solver: Solver, found: list[Outcome]) -> str:
    part = judge.worst(solver.compared, found)[0].part
    wrong = judge.worst_excess(part, found) > 1
    if part in solver.parts:
        return f" in {wrong.sum()} of {wrong.size} entries"
    return f" in {wrong.any(axis=1).sum()} of {len(wrong)} rows" if len(wrong) > 1 else ""


def _wrong_entries(judge: Judge, parts: list[Part], outcomes: dict[str, Outcome]) -> list[list[str]]:
    found = list(outcomes.values())
    count = min(_SHOWN, judge.disagreements(parts, found))
    return [_row(place, outcomes) for place in judge.worst(parts, found, count)]


def _row(place: Place, outcomes: dict[str, Outcome]) -> list[str]:
    entry = entry_at(place, outcomes)
    return [str(entry), *(number(value.real if not value.imag else value) for value in entry.values.values())]


def _wrong_entries_of_rows(
    solver: Solver, judge: Judge, backend: BackendLike, claimed: Any, found: list[Outcome]
) -> list[list[str]]:
    """Random directions show which rows of a large matrix are wrong. One product each gives those rows."""
    problem, whole, listed = solver.problem, solver.whole, []
    excess = judge.worst_excess(solver.products if problem.order == 2 else solver.projected, found).max(
        axis=1
    )
    for row in np.argsort(-excess, kind="stable")[: min(3, (excess > 1).sum())]:
        unit = np.eye(1, whole.rows.size, row)[0]
        operator = operators.HVP if problem.order == 2 else operators.PULLBACK
        arrays = problem.run(backend, operator, whole.rows.leaves(unit))[1]
        rows = {"claimed": claimed.T @ unit, "diface": as_vector(arrays[-len(problem.x.specs) :]).conj()}
        part = Part(whole.name, ONE, whole.columns)
        outcomes = {name: Outcome({part: values[None]}) for name, values in rows.items()}
        pair = list(outcomes.values())
        for place in judge.worst([part], pair, min(3, judge.disagreements([part], pair))):
            listed.append(
                [str(entry_at(Place(whole, int(row), place.column), {})), *_row(place, outcomes)[1:]]
            )
    return listed


def _guesses(judge: Judge, part: Part, claim: Outcome, reference: Outcome) -> list[str]:
    """The usual slips, if one of them explains everything."""
    if part not in claim.values or part not in reference.values:
        return []
    claimed, right = claim.values[part], reference.values[part]
    slips = {"its transpose": claimed.T, "its complex conjugate": claimed.conj()}
    if claimed.size > 1 and claimed.any():
        factor = (np.vdot(claimed, right) / np.vdot(claimed, claimed)).real
        slips[f"it times {factor:.6g}"] = factor * claimed
    for description, mended in slips.items():
        if mended.shape == right.shape and not judge.disagreements(
            [part], [Outcome({part: mended}), reference]
        ):
            return [f"The right answer is {description}."]
    return []
