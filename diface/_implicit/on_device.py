"""`accept` in JAX, so that a solver written in JAX stays on its device."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.scipy.linalg import lu_factor, lu_solve

from diface._implicit.acceptance import FARTHER, MARGIN, is_close, is_straight, probe_start, size
from diface._implicit.equations import Equations
from diface.protocol import Array, Arrays

MAX_UNKNOWNS = 4096
"""The device has only dense linear algebra. Larger systems are factorised on the host."""
_REFINEMENTS = 2


def jacobian(equations: Equations, x: Array, parameters: Arrays) -> Array:
    import diface

    return diface.jacobian(equations.residual, x, *parameters, backend=equations.inner)


def solve_rows(equations: Equations, x: Array, parameters: Arrays, rows: Array, transposed: bool) -> Array:
    return lu_solve(lu_factor(jacobian(equations, x, parameters)), rows.T, trans=int(transposed)).T


def accept_on_device(
    equations: Equations, x: Array, parameters: Arrays, on_host: Callable[[], Array]
) -> Array:
    """Only a point that is in doubt goes to the host, which looks closer and can raise."""
    eps, tol = float(jnp.finfo(x.dtype).eps), equations.problem.tol

    def refine(x: Array, _: None) -> tuple[Array, tuple[Array, ...]]:
        residual, matrix = equations.residual(x, *parameters), jacobian(equations, x, parameters)
        factors = lu_factor(matrix)
        step = lu_solve(factors, residual)
        weakest = lu_solve(factors, jnp.asarray(probe_start(x.size), x.dtype))
        leading = jnp.argmax(abs(weakest))
        lengths = jnp.asarray([eps**0.125, eps**0.25, eps**0.4], x.dtype) * (1 + abs(x[leading]))
        probes = lengths[:, None] * weakest / weakest[leading]
        changes = jax.vmap(
            lambda probe: lu_solve(factors, equations.residual(x + probe, *parameters) - residual)
        )(jnp.concatenate([probes, FARTHER * probes]))
        straight = jax.vmap(is_straight)(probes, *jnp.split(changes, 2))
        good = is_close(x, residual, step, tol, eps) & jnp.any(straight & (lengths > MARGIN * size(step)))
        if equations.problem.kind == "argmin":
            good &= jnp.isfinite(jnp.linalg.cholesky(matrix)).all()
        return x - step, (good, size(step))

    refined, (good, steps) = jax.lax.scan(refine, x, length=_REFINEMENTS)
    # At a multiple root, Newton's method gains only a constant factor with each step.
    settled = (steps[-1] <= steps[0] / 10) | (steps[-1] <= 100 * eps * size(x))
    return jax.lax.cond(good.all() & settled, lambda: refined, on_host)
