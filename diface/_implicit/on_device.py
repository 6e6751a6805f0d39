"""`accept` in JAX, so that a solver written in JAX stays on its device."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.scipy.linalg import lu_factor, lu_solve

from diface._core import operators
from diface._implicit import acceptance
from diface._implicit.acceptance import FARTHER, LIMIT, MARGIN, size
from diface._implicit.equations import Equations
from diface.protocol import Array, Arrays


def jacobian(equations: Equations, x: Array, parameters: Arrays) -> Array:
    return operators.jacobian(equations.residual, x, *parameters, backend=equations.inner)


def solve_rows(equations: Equations, x: Array, parameters: Arrays, rows: Array, transposed: bool) -> Array:
    return lu_solve(lu_factor(jacobian(equations, x, parameters)), rows.T, trans=int(transposed)).T


def accept_on_device(
    equations: Equations, x: Array, start: Array, parameters: Arrays, on_host: Callable[[], Array]
) -> Array:
    """Only a point that is in doubt goes to the host, which looks closer and can raise."""
    eps, tol = float(jnp.finfo(x.dtype).eps), equations.problem.tol
    residual, matrix = equations.residual(x, *parameters), jacobian(equations, x, parameters)
    solve = functools.partial(lu_solve, lu_factor(matrix))
    step, weights = solve(residual), jnp.asarray(acceptance.probe_start(x.size), x.dtype)

    weakest = solve(weights)
    leading = jnp.argmax(abs(weakest))
    lengths = jnp.asarray([eps**0.125, eps**0.25, eps**0.4], x.dtype) * (1 + abs(x[leading]))
    probes = lengths[:, None] * weakest / weakest[leading]
    moves = jnp.concatenate([probes, FARTHER * probes, -step[None]])
    steps = jax.vmap(lambda move: solve(equations.residual(x + move, *parameters)))(moves)
    straight = jax.vmap(acceptance.is_straight)(probes, *jnp.split(steps[:-1] - step, 2))
    bend = jacobian(equations, x + MARGIN * step, parameters) - matrix

    good = (
        acceptance.is_close(x, start, residual, step, tol, eps)
        & acceptance.is_close(x, start, residual, steps[-1] / eps ** (1 / 6), None, eps)
        & (eps * acceptance.condition(matrix, solve, weights) < LIMIT)
        & (acceptance.growth(lambda v: solve(bend @ v), step) < LIMIT)
        & jnp.any(straight & (lengths > MARGIN * size(step)))
    )
    if equations.problem.kind == "argmin":
        good &= jnp.isfinite(jnp.linalg.cholesky(matrix)).all()
    return jax.lax.cond(good, lambda: x - step - steps[-1], on_host)
