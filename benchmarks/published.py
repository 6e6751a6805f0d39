"""How many published NumPy functions diface differentiates unchanged, beside autograd.

    pip install autograd opfunu pytest statsmodels "setuptools<81"
    python benchmarks/published.py [--backends tape jax] [--only TEXT] [--verbose]

The sample is chosen by rule, in published_sample.py. A function is left out only if it fails on plain
arrays, is random or constant, or has no reference: differences at several steps that agree with each other (and are
not contradicted by diface and autograd alike, as on a Weierstrass function; those are named). Each
derivative is then right, refused (any exception, or NaN) or wrong. autograd gets a second try, with
``autograd.numpy`` put in the place of ``np`` throughout the function's package.
"""

import argparse
import collections
import contextlib
import sys
import warnings

import autograd
import autograd.numpy
import numpy as np

import diface as di
from published_sample import sample

TOLERANCE = 1e-5


def difference(f, x, v):
    """The derivative along v by fourth-order differences, at the smallest three steps that agree. Else NaN.

    Small steps come first, in extended precision where f keeps it, since some of these functions ripple
    on so fine a scale that larger steps agree on the wrong slope.
    """
    with contextlib.suppress(TypeError):
        f(x.astype(np.longdouble))
        x = x.astype(np.longdouble)
    slopes = []
    for step in np.geomspace(1e-13, 1e-2, 20):
        at = [f(np.asarray(x + k * step * v)) for k in (-2, -1, 1, 2)]
        slopes.append(float((at[0] - at[3] + 8 * (at[2] - at[1])) / (12 * step)))
        if len(slopes) > 2 and np.ptp(slopes[-3:]) < TOLERANCE / 10 * abs(slopes[-1]):
            return slopes[-2]
    return np.nan


class Problem:
    """A function, reduced to a scalar by random weights, with its slopes along three random directions."""

    def __init__(self, f, x):
        rng, self.f, self.x = np.random.default_rng(0), f, np.asarray(x, float)
        y = np.array(f(self.x.copy()))
        self.weights = rng.normal(size=y.shape)
        self.directions = rng.normal(size=(3, *self.x.shape)) * np.maximum(abs(self.x), 0.01)
        self.slopes = np.array([difference(self.plain, self.x, v) for v in self.directions])
        self.scale = abs(self.slopes).max()
        self.usable = np.array_equal(y, f(self.x.copy())) and np.isfinite(self.scale)

    def plain(self, x):
        return np.sum(self.weights * np.real(self.f(x)))

    def verdict(self, gradient_of):
        try:
            gradient = np.asarray(gradient_of(self), float)
        except Exception as error:
            return "refused", f"{type(error).__name__}: {error}"
        if not np.isfinite(gradient).all():
            return "refused", "not finite"
        slopes = np.tensordot(self.directions, gradient, gradient.ndim)
        if abs(slopes - self.slopes).max() <= TOLERANCE * self.scale:
            return "right", ""
        return "wrong", f"{slopes.round(-int(np.log10(self.scale)) + 8)} for {self.slopes}"


def with_diface(problem, backend):
    return problem.verdict(lambda p: di.gradient(p.plain, p.x, backend=backend))


@contextlib.contextmanager
def numpy_swapped(package):
    users = [
        m for name, m in list(sys.modules.items()) if name.startswith(package) and vars(m).get("np") is np
    ]
    for module in users:
        module.np = autograd.numpy
    try:
        yield
    finally:
        for module in users:
            module.np = np


def with_autograd(problem, package):
    def gradient(p):
        def scalar(x):
            y = p.f(x)
            return autograd.numpy.sum(p.weights * autograd.numpy.real(autograd.numpy.array(y)))

        return autograd.grad(scalar)(p.x.copy())

    first = problem.verdict(gradient)
    if first[0] == "right":
        return first
    with numpy_swapped(package):
        return problem.verdict(gradient)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--backends", nargs="+", default=["tape"])
    parser.add_argument("--only", default="", help="run the functions whose name holds this text")
    parser.add_argument("--verbose", action="store_true", help="say why a function was refused or left out")
    options = parser.parse_args()
    tools = [*options.backends, "autograd"]
    counts = collections.defaultdict(collections.Counter)
    for group, name, f, x in sample():
        if options.only not in f"{group} {name}":
            continue
        problem = None
        with contextlib.suppress(Exception):
            problem = Problem(f, x)
        if problem is None or not problem.usable:
            counts[group]["left out"] += 1
            if options.verbose:
                print(f"{name}: left out")
            continue
        verdicts = {backend: with_diface(problem, backend) for backend in options.backends}
        verdicts["autograd"] = with_autograd(problem, group.partition(" ")[0].lower())
        if len(set(verdicts.values())) == 1 and verdicts["autograd"][0] == "wrong":
            print(f"{name}: left out, since diface and autograd agree to 8 digits against the differences")
            counts[group]["left out"] += 1
            continue
        for tool, (verdict, why) in verdicts.items():
            counts[group][tool, verdict] += 1
            if verdict != "right" and tool != "autograd":
                print(f"{name} on {tool}: {verdict}: {why if options.verbose else why.splitlines()[0]}")
    counts["all"] = sum(counts.values(), collections.Counter())
    print(f"\n| right / refused / wrong | left out | {' | '.join(tools)} |\n|---|---|{'---|' * len(tools)}")
    for group, count in counts.items():
        rows = [[count[tool, verdict] for verdict in ("right", "refused", "wrong")] for tool in tools]
        cells = [f"{' / '.join(map(str, row))} ({row[0] / max(1, sum(row)):.1%})" for row in rows]
        print(f"| {group} | {count['left out']} | {' | '.join(cells)} |")


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        main()
