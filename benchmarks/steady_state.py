"""The gradient through the steady state of a nonlinear diffusion problem, beside the solve itself.

It exits with an error if the gradient costs more than the solve, or disagrees with a difference.
"""

import argparse
import sys
import time

import numpy as np

import diface as di
import report

REPEATS = 3
STEEPNESS = 4.0


def residual(u, log_conductivity):
    """div(k (1 + a u**2) grad u) + 10 on the unit square, with u = 0 all around."""
    padded = np.pad(u, 1)
    k = np.pad(np.exp(log_conductivity), 1, mode="edge") * (1 + STEEPNESS * padded**2)
    down = (k[1:, 1:-1] + k[:-1, 1:-1]) / 2 * np.diff(padded[:, 1:-1], axis=0)
    across = (k[1:-1, 1:] + k[1:-1, :-1]) / 2 * np.diff(padded[1:-1], axis=1)
    return (len(u) + 1) ** 2 * (np.diff(down, axis=0) + np.diff(across, axis=1)) + 10


def loss(log_conductivity):
    return np.mean(di.root(residual, np.zeros(log_conductivity.shape), log_conductivity) ** 2)


def timed(function, *args):
    start = time.process_time()
    result = function(*args)
    return time.process_time() - start, result


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--side", type=int, default=317)
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    waves = np.sin(np.linspace(0, 6, options.side))
    field = 0.5 * np.outer(waves, waves)
    di.gradient(loss, np.zeros((30, 30)))  # Imports are no part of either cost.

    solves, gradients = [], []
    for _ in range(REPEATS):
        solves.append(timed(loss, field)[0])
        seconds, gradient = timed(di.gradient, loss, field)
        gradients.append(seconds)
    solve, both = min(solves), min(gradients)
    difference = (loss(field * (1 + 1e-5)) - loss(field * (1 - 1e-5))) / 2e-5
    error = abs(np.vdot(gradient, field) / difference - 1)

    met = both - solve < solve and error < 1e-6
    rows = [
        ["the solve", report.duration(solve), "1", ""],
        [
            "the solve and the gradient",
            report.duration(both),
            f"{both / solve:.2f}",
            "under 2" + ", MISSED" * (not met),
        ],
    ]
    text = "\n\n".join(
        [
            report.table(
                [f"{field.size:,} unknowns and as many parameters", "CPU time", "ratio", "target"], rows
            ),
            f"Along one direction, the gradient is within {error:.0e} of a central difference. "
            + report.machine(["numpy", "scipy"]),
        ]
    )
    print(text)
    if options.write:
        report.write_section("steady_state", text)
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
