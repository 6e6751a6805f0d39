"""Making jaxprs, and looking through them."""

import operator
import traceback
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxprs_in_params


def equations(jaxpr: Any) -> Iterator[Any]:
    """All equations of a jaxpr, those of the jaxprs inside it included."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def unseen(array: Any) -> Any:
    """A NumPy array as a new object. JAX may remember the old one's contents, or another precision for it."""
    return array.view() if type(array) is np.ndarray else array


def jaxpr_of(function: Callable[..., Any], *args: Any) -> Any:
    """``jax.make_jaxpr(function)(*args)``, but traced afresh, and safe to keep."""
    try:
        return _detached(jax.make_jaxpr(lambda *tracers: function(*tracers))(*map(unseen, args)))
    except (TypeError, jax.errors.JAXIndexError) as error:
        traceback.clear_frames(error.__traceback__)  # They hold the unfinished trace, with its constants.
        raise


def _detached(part: Any) -> Any:
    """A part of a jaxpr with copies of the NumPy arrays that JAX remembers, or itself if it has none.

    While the original lives, JAX reuses it in any precision: see `diface.protocol.jax_in_64_bits`.
    """
    if isinstance(part, np.ndarray):
        return part.copy() if weakref.getweakrefcount(part) else part
    if isinstance(part, Literal):
        return part if (value := _detached(part.val)) is part.val else Literal(value, part.aval)
    if type(part) in (list, tuple):
        items = list(map(_detached, part))
        return part if all(map(operator.is_, items, part)) else type(part)(items)
    if type(part) is dict:
        values = list(part.values())
        return part if (items := _detached(values)) is values else dict(zip(part, items))
    if not isinstance(part, JaxprEqn | Jaxpr | ClosedJaxpr):
        return part
    if isinstance(part, JaxprEqn):
        names = ["invars", "params"]
    else:
        names = ["eqns", "outvars"] if isinstance(part, Jaxpr) else ["jaxpr"]
        names += ["consts"] * isinstance(part, ClosedJaxpr)
    fields = {name: getattr(part, name) for name in names}
    return part if (new := _detached(fields)) is fields else part.replace(**new)
