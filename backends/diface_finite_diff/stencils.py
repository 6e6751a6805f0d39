"""Derivatives from one fixed stencil along each line: the forward and central methods."""

from typing import NamedTuple

import numpy as np

from diface_finite_diff.lines import Lines
from diface_finite_diff.neighbourhood import Estimate, Neighbourhood


class Stencil(NamedTuple):
    """The derivative of this ``order`` is ``sum(weights * (f(x + offsets * h) - f(x))) / h**order``."""

    order: int
    accuracy: int
    offsets: tuple[int, ...]
    weights: tuple[float, ...]

    @property
    def is_central(self) -> bool:
        return self.offsets[-1] < 0

    def step(self, eps: float, small: np.ndarray, large: np.ndarray) -> np.ndarray:
        """The step that errs equally whether f varies on the ``small`` scale or on the ``large`` one."""
        share = 1 / (self.order + self.accuracy)
        return eps**share * small * (large / small) ** (self.order * share)


FORWARD = Stencil(1, 1, (1,), (1.0,))
CENTRAL = {1: Stencil(1, 2, (1, -1), (0.5, -0.5)), 2: Stencil(2, 2, (1, -1), (1.0, 1.0))}
ONE_SIDED = {1: Stencil(1, 2, (1, 2), (2.0, -0.5)), 2: Stencil(2, 2, (1, 2, 3), (-5.0, 4.0, -1.0))}


def differences(
    near: Neighbourhood, lines: Lines, stencil: Stencil, steps: np.ndarray | None = None
) -> Estimate:
    """The derivative along each line, with the steps given or else with ones that suit its scale."""
    steps = near.given_steps(lines) if steps is None else steps
    if steps is not None:
        return _within_bounds(near, lines, stencil, steps)
    small, large, unit = near.scales(lines)
    tiny = (large < unit * near.eps ** (1 / 6)) & (lines.least(near.size[lines.index]) > 0)
    steps = stencil.step(near.eps, small, np.where(tiny, large, unit))
    found = _within_bounds(near, lines, stencil, steps)
    if tiny.any():
        which = tiny.nonzero()[0]
        relative = Estimate(found.value[which], None, found.step[which])
        found.value[which], _, found.step[which] = _reconsider(near, lines.take(which), stencil, relative)
    return found


def _reconsider(near: Neighbourhood, lines: Lines, stencil: Stencil, relative: Estimate) -> Estimate:
    """Choose between a step that suits a tiny coordinate's size, and one that suits a scale of 1.

    The first is right for ``log(x)``, and lost in rounding for ``exp(x)``. The second never crosses zero.
    """
    unit = near.scales(lines).unit
    one_sided = ONE_SIDED[stencil.order] if stencil.is_central else stencil
    steps = near.outwards(lines) * one_sided.step(near.eps, unit, unit)
    wide = _within_bounds(near, lines, one_sided, steps, exploring=True)
    again = _within_bounds(near, lines, stencil, 0.61 * relative.step).value
    rounding = near.eps * np.abs(near.y) / relative.step[:, None] ** stencil.order
    doubt = np.abs(again - relative.value) + rounding
    unresolved = ((relative.value == 0) & (again == 0)) | ~np.isfinite(relative.value)
    better = np.isfinite(wide.value) & (unresolved | (np.abs(wide.value - relative.value) <= 8 * doubt))
    return Estimate(
        np.where(better, wide.value, relative.value),
        None,
        np.where(better.all(axis=1), wide.step, relative.step),
    )


def _within_bounds(
    near: Neighbourhood, lines: Lines, stencil: Stencil, steps: np.ndarray, exploring: bool = False
) -> Estimate:
    """Apply the stencil, or where the bounds leave no room for it, one that leans the other way.

    A negative step, here and in the result, says that the line is best followed backwards.
    """
    if near.box is None:
        steps = np.copysign(near.representable(lines, np.abs(steps)), steps)
        return Estimate(_apply(near, lines, stencil, steps, exploring), None, steps)
    ahead, behind = near.room(lines.scaled(np.sign(steps)))
    needed = np.abs(steps) * max(stencil.offsets)
    fits = (ahead >= needed) & ((behind >= needed) | (not stencil.is_central))
    leaning = ONE_SIDED[stencil.order] if stencil.is_central else stencil
    shortened = np.minimum(np.abs(steps), np.maximum(ahead, behind) / max(leaning.offsets))
    signs = np.sign(steps) * np.where(fits | (ahead >= behind), 1, -1)
    steps = signs * near.representable(lines, np.where(fits, np.abs(steps), shortened))
    value = np.empty((len(lines), len(near.y)))
    for chosen, which in ((stencil, fits.nonzero()[0]), (leaning, (~fits).nonzero()[0])):
        if which.size:
            value[which] = _apply(near, lines.take(which), chosen, steps[which], exploring)
    return Estimate(value, None, steps)


def _apply(
    near: Neighbourhood, lines: Lines, stencil: Stencil, steps: np.ndarray, exploring: bool
) -> np.ndarray:
    width = len(stencil.offsets)
    t = (steps[:, None] * stencil.offsets).ravel()
    values = near.sample(lines, np.arange(len(t)) // width, t, exploring).reshape(len(lines), width, -1)
    total = np.matmul(stencil.weights, values - near.y)
    for _ in range(stencil.order):
        total /= steps[:, None]
    return total
