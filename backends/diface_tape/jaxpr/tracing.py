"""Making a jaxpr that owes nothing to JAX's caches.

JAX remembers what it converted a NumPy array to for as long as some jaxpr holds the result, whatever the
precision or the array's contents are by now. So diface keeps no such result, and looks out for old ones.
"""

import gc
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxprs_in_params

_harmless: "weakref.WeakValueDictionary[int, np.ndarray]" = weakref.WeakValueDictionary()


def equations(jaxpr: Any) -> Iterator[Any]:
    """All equations of a jaxpr, those of the jaxprs inside it included."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def unseen(array: Any) -> Any:
    """A NumPy array as a new object, of which JAX can remember nothing."""
    return array.view() if type(array) is np.ndarray else array


def jaxpr_of(function: Callable[..., Any], *args: Any, forget: Callable[[], None] = lambda: None) -> Any:
    """``jax.make_jaxpr(function)(*args)``, with the NumPy arrays that it captures read afresh.

    ``forget`` drops any tracers that the function has kept, before it is traced again.
    """

    def trace() -> Any:
        return jax.make_jaxpr(lambda *tracers: function(*tracers))(*map(unseen, args))

    if not jax.config.jax_enable_x64:
        return trace()
    try:
        jaxpr = trace()
    except TypeError as error:
        if "same dtypes" not in str(error):
            raise
        stale = True
    else:
        suspects = [weakref.ref(array) for array in _rounded_copies(jaxpr)]
        if not suspects:
            return jaxpr
        del jaxpr
        forget()
        stale = any(suspect() is not None for suspect in suspects)
    if stale:
        jax.clear_caches()
        gc.collect()
    jaxpr = trace()
    _harmless.update({id(array): array for array in _rounded_copies(jaxpr)})
    return jaxpr


def _rounded_copies(jaxpr: Any) -> list[np.ndarray]:
    """The constants that may be float64 arrays as an earlier trace in 32 bits saw them."""
    holders = [jaxpr, *(param for equation in equations(jaxpr) for param in equation.params.values())]
    return [
        array
        for holder in holders
        if hasattr(holder, "eqns")
        for array in getattr(holder, "consts", ())
        if isinstance(array, np.ndarray)
        and array.dtype in (np.float32, np.complex64)
        and sys.getrefcount(array.base) <= 2  # Nobody else has this memory, so it is not the user's.
        and id(array) not in _harmless
    ]
