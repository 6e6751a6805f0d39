"""SciPy's special functions in JAX. Those that JAX lacks, or computes less exactly, are called in SciPy."""

from typing import Any

import jax.numpy as jnp
from jax.scipy import special as jsp

from diface_jax.lowering.evaluate import RULES
from diface_jax.lowering.tape_rules import lower_with_tape_rule, on_host
from diface_tape.primitives import bessel, incomplete, special
from diface_tape.primitives.elementwise import Elementwise

_VALUES = {
    special.gammaln: jsp.gammaln,
    special.digamma: jsp.digamma,
    special.erf: jsp.erf,
    special.erfc: jsp.erfc,
    special.ndtr: jsp.ndtr,
    special.ndtri: jsp.ndtri,
    special.expit: jsp.expit,
    special.logit: jsp.logit,
    special.log_expit: lambda x: -jnp.logaddexp(0, -x),
    special.xlogy: jsp.xlogy,
    special.xlog1py: jsp.xlog1py,
    special.entr: jsp.entr,
    bessel.i0e: jsp.i0e,
    bessel.i1e: jsp.i1e,
}


def _lower(op: Elementwise) -> None:
    def value(*args: Any) -> Any:
        real = all(arg.dtype.kind != "c" for arg in args)
        return _VALUES[op](*args) if real and op in _VALUES else on_host(op, *args)

    lower_with_tape_rule(op, value)


for _member in [*vars(special).values(), *vars(bessel).values(), *vars(incomplete).values()]:
    for _op in _member if isinstance(_member, list) else [_member]:
        if isinstance(_op, Elementwise) and _op.name not in RULES:
            _lower(_op)
