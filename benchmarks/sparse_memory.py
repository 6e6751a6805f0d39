"""That a product with a tridiagonal matrix of a million rows differentiates in under 1 GB.

Each case runs in a process of its own, whose peak resident memory includes the imports and the arguments.
The exit status is 1 if a case needs more.
"""

import argparse
import sys

import numpy as np
from scipy import sparse

import diface as di
import report
from processes import alone, peak_memory

LIMIT = 10**9


def tridiagonal(x):
    return sparse.diags_array([x[1:], 4 * x, x[:-1]], offsets=[-1, 0, 1], format="csr")


def gradient_through_bands(x, v):
    """Of ``|A(x) v|**2``, by hand."""
    w = 2 * (tridiagonal(x) @ v)
    gradient = 4 * w * v
    gradient[1:] += w[1:] * v[:-1]
    gradient[:-1] += w[:-1] * v[1:]
    return gradient


def from_diagonals(x, v):
    return lambda x: np.sum((tridiagonal(x) @ v) ** 2), x, gradient_through_bands(x, v)


def from_triplets(x, v):
    i = np.arange(x.size)
    places = np.concatenate([i[1:], i, i[:-1]]), np.concatenate([i[:-1], i, i[1:]])

    def f(x):
        matrix = sparse.csr_array((np.concatenate([x[1:], 4 * x, x[:-1]]), places))
        return np.sum((matrix @ v) ** 2)

    return f, x, gradient_through_bands(x, v)


def constant(x, v):
    matrix = tridiagonal(x)
    return lambda v: np.sum((matrix @ v) ** 2), v, 2 * matrix.T @ (matrix @ v)


def variable(x, v):
    matrix = tridiagonal(x)
    want = np.repeat(2 * (matrix @ v), np.diff(matrix.indptr)) * v[matrix.indices]
    return lambda matrix: np.sum((matrix @ v) ** 2), matrix, want


CASES = {
    "built by `diags_array`": from_diagonals,
    "built by `csr_array`": from_triplets,
    "a constant": constant,
    "the variable": variable,
}
BACKENDS = ("tape", "jax")


def peak_bytes(name, backend, rows):
    f, x, want = CASES[name](np.linspace(1, 2, rows), np.cos(np.arange(rows)))
    gradient = di.gradient(f, x, backend=backend)
    peak = peak_memory()
    np.testing.assert_allclose(gradient.data if sparse.issparse(x) else gradient, want, atol=1e-9)
    return peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10**6)
    parser.add_argument("--write", action="store_true", help="put the table into docs/")
    options = parser.parse_args()
    rows = []
    for name in CASES:
        peaks = [alone(peak_bytes, name, backend, options.rows) for backend in BACKENDS]
        rows.append(
            [name, *(f"{peak / 1e6:,.0f} MB" for peak in peaks), "met" if max(peaks) < LIMIT else "MISSED"]
        )
    table = report.table([f"the matrix of {options.rows:,} rows is", *BACKENDS, "result"], rows)
    text = f"{table}\n\n{report.machine(['numpy', 'scipy', 'jax'])}"
    print(text)
    if options.write:
        report.write_section("sparse_memory", text)
    return int("MISSED" in text)


if __name__ == "__main__":
    sys.exit(main())
