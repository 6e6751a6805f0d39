"""Accuracy and cost of adaptive finite differences on the Jacobians of NIST's 27 regressions.

    python benchmarks/richardson.py [folder of NIST's .dat files, by default ../shared/nist]

Each Jacobian is taken at the certified parameters, with every library's defaults. The reference is the
complex step, which is exact for these models. A problem's error is that of its worst column, relative to
the column's largest entry. The exit status is 1 unless diface is at least as accurate as each of the others,
in the median and at worst, with no more calls of f.
"""

import re
import sys
import warnings
from pathlib import Path

import numdifftools
import numpy as np
import scipy.differentiate

import diface as di


def read_problem(path):
    """The residuals as a function of the parameters, and the certified parameters."""
    text = path.read_text()
    response, formula = re.search(r"^\s*(log\[y\]|y)\s*=(.*?)\+\s*e\s*$", text, re.M | re.S).groups()
    code = compile(" ".join(formula.split()).translate(str.maketrans("[]", "()")), path.name, "eval")
    certified = [float(row.split()[2]) for row in re.findall(r"^\s*b\d+\s*=(.*)$", text, re.M)]
    y, *predictors = np.loadtxt(path, skiprows=60, unpack=True)
    names = {name: getattr(np, name) for name in ("exp", "sin", "cos", "arctan", "pi")}
    names |= {"x": predictors[0], **{f"x{i}": x for i, x in enumerate(predictors, 1)}}
    observed = y if response == "y" else np.log(y)

    def residuals(b):
        return eval(code, names | {f"b{i}": value for i, value in enumerate(b, 1)}) - observed

    return residuals, np.array(certified)


def with_scipy(f, x):
    # SciPy asks for many points at a time. Each counts as a call.
    return scipy.differentiate.jacobian(lambda points: np.apply_along_axis(f, 0, points), x).df


LIBRARIES = {
    "diface": lambda f, x: di.jacobian(f, x, backend=di.FiniteDiff("richardson")),
    "numdifftools": lambda f, x: numdifftools.Jacobian(f)(x),
    "scipy": with_scipy,
}


def measure(jacobian, f, x):
    """The error of one Jacobian, and the number of calls that it took."""
    points = []
    with warnings.catch_warnings(action="ignore"):
        found = jacobian(lambda b: points.append(b) or f(b), x)
    exact = np.transpose([f(x + 1e-100j * axis).imag / 1e-100 for axis in np.eye(x.size)])
    error = np.max(np.abs(found - exact) / np.abs(exact).max(axis=0))
    return np.nan_to_num(error, nan=np.inf), len(points)


def show(label, cells):
    print(f"{label:<10}" + "".join(f"{error:>16.1e}{calls:>7.0f}" for error, calls in cells))


def main(folder):
    paths = sorted(folder.glob("*.dat"))
    if not paths:
        sys.exit(f"There are no .dat files in {folder}.")
    print(f"{'':<10}" + "".join(f"{name:>16}{'calls':>7}" for name in LIBRARIES))
    table = np.array([[measure(j, *read_problem(path)) for j in LIBRARIES.values()] for path in paths])
    for path, row in zip(paths, table):
        show(path.stem, row)
    errors, calls = table[..., 0], table[..., 1]
    median, worst, total = np.median(errors, axis=0), errors.max(axis=0), calls.sum(axis=0)
    show("median", zip(median, np.median(calls, axis=0)))
    show("worst", zip(worst, calls.max(axis=0)))
    for k, name in list(enumerate(LIBRARIES))[1:]:
        print(
            f"Against {name}: as accurate on {np.sum(errors[:, 0] <= errors[:, k])} of {len(paths)} problems,"
            f" no more calls on {np.sum(calls[:, 0] <= calls[:, k])}, {total[0]:.0f} calls in all against "
            f"{total[k]:.0f}."
        )
    return int(any(figures[0] > figures.min() for figures in (median, worst, total)))


if __name__ == "__main__":
    default = Path(__file__).resolve().parents[2] / "shared" / "nist"
    sys.exit(main(Path(sys.argv[1]) if sys.argv[1:] else default))
