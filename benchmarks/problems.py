"""The functions that the benchmarks run: those that the targets are stated on, and three of other kinds.

Each factory takes an array namespace and returns ``(f, args)``.
"""

import sys
from pathlib import Path

import numpy as np

SHARED = Path(__file__).resolve().parents[2] / "shared"
if not (SHARED / "workloads.py").exists():
    sys.exit(f"The benchmarks need workloads.py in {SHARED}.")
sys.path.insert(0, str(SHARED))

from workloads import bodies, brusselator, mixture, peaks, race, rosenbrock  # noqa: E402

__all__ = ["bodies", "brusselator", "mixture", "network", "peaks", "race", "rosenbrock", "springs", "waves"]


def network(xp, points=512, inputs=20, hidden=32):
    """The logistic loss of a two-layer network: matrix products with elementwise work between them."""

    def f(theta, data, labels):
        first = xp.reshape(theta[: inputs * hidden], (inputs, hidden))
        bias, last = xp.reshape(theta[inputs * hidden :], (2, hidden))
        scores = xp.tanh(data @ first + bias) @ last
        return xp.mean(xp.logaddexp(0.0, -labels * scores)) + 1e-3 * xp.sum(theta**2)

    rng = np.random.default_rng(5)
    theta = 0.2 * rng.normal(size=(inputs + 2) * hidden)
    return f, (theta, rng.normal(size=(points, inputs)), rng.choice([-1.0, 1.0], points))


def springs(xp, nodes=2000):
    """The energy of a random spring network in space: gathers, and scatters in reverse."""
    rng = np.random.default_rng(6)
    start = rng.integers(nodes, size=5 * nodes)
    end = (start + rng.integers(1, nodes, size=start.size)) % nodes
    rest = rng.uniform(0.5, 2.0, start.size)

    def f(positions):
        length = xp.sqrt(xp.sum((positions[start] - positions[end]) ** 2, axis=1))
        return 0.5 * xp.sum((length - rest) ** 2)

    return f, (rng.normal(size=(nodes, 3)),)


def waves(xp, cells=200, steps=10):
    """The misfit of a sine-Gordon wave after some leapfrog steps: a Python loop over arrays."""

    def f(u):
        v = 0.0 * u
        for _ in range(steps):
            v = v + 0.1 * (xp.roll(u, 1) - 2.0 * u + xp.roll(u, -1) - xp.sin(u))
            u = u + 0.1 * v
        return xp.sum((u - 1.0) ** 2)

    return f, (np.random.default_rng(7).normal(size=cells),)
