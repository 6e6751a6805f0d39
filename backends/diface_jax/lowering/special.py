"""SciPy's special functions in JAX. Those that JAX lacks, or computes less exactly, are called in SciPy.

The derivatives are the tape's, which stay exact in the tails.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy import special as jsp

from diface_jax.lowering.evaluate import RULES
from diface_jax.lowering.tape_rules import lower_with_tape_rule, on_host
from diface_tape.primitives import bessel, incomplete, special
from diface_tape.primitives.elementwise import Elementwise


def _erfcx(x: Any) -> Any:
    """JAX's own is zero where erfc underflows, shortly before it changes to the asymptotic series."""
    terms = [math.prod(range(1, 2 * k, 2)) / (-2) ** k for k in range(13)]
    return jnp.where(x > 9, special.polynomial(1 / (x * x), terms) / (x * math.sqrt(math.pi)), jsp.erfcx(x))


def _log_ndtr(x: Any) -> Any:
    z = x / math.sqrt(2)
    return jnp.where(x < 0, jnp.log(_erfcx(-z) / 2) - z * z, jnp.log1p(-jsp.erfc(z) / 2))


def _betaln(a: Any, b: Any) -> Any:
    small, large = jnp.minimum(a, b), jnp.maximum(a, b)
    series = small * ((1 - small) / (2 * large) * (1 + (1 - 2 * small) / (6 * large)) - jnp.log(large))
    lopsided = large > jnp.finfo(large.dtype).eps ** -0.25 * jnp.maximum(abs(small), 1)
    return jsp.gammaln(small) + jnp.where(lopsided, series, jsp.gammaln(large) - jsp.gammaln(a + b))


def _exprel(x: Any) -> Any:
    return jnp.where(x == 0, 1, jnp.where(x == jnp.inf, x, jnp.expm1(x) / x))


def _zeta(s: Any, q: Any) -> Any:
    """XLA's is wrong for negative q."""
    usual = jnp.all((q > 0) & (q < jnp.inf))
    return jax.lax.cond(usual, lambda: jsp.zeta(s, q), lambda: on_host(special.zeta, s, q))


_VALUES: dict[Elementwise, Any] = {
    special.gamma: jsp.gamma,
    special.gammasgn: jsp.gammasgn,
    special.gammaln: jsp.gammaln,
    special.digamma: jsp.digamma,
    special.betaln: _betaln,
    special.zeta: _zeta,
    special.erf: jsp.erf,
    special.erfc: jsp.erfc,
    special.erfcx: _erfcx,
    special.ndtr: jsp.ndtr,
    special.log_ndtr: _log_ndtr,
    special.ndtri: jsp.ndtri,
    special.expit: jsp.expit,
    special.logit: jsp.logit,
    special.log_expit: lambda x: -jnp.logaddexp(0, -x),
    special.xlogy: jsp.xlogy,
    special.xlog1py: jsp.xlog1py,
    special.entr: jsp.entr,
    special.exprel: _exprel,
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
