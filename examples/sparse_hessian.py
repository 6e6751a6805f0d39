"""The soap film between two rings, by Newton's method with a sparse Hessian."""

import numpy as np
from scipy.optimize import brentq, minimize

import diface as di

N = 200
WIDTH = 1 / (N + 1)


def area(inner):
    """Of the surface of revolution with these radii, between rings of radius 1 at distance 1."""
    r = np.concatenate([[1.0], inner, [1.0]])
    return np.pi * np.sum((r[1:] + r[:-1]) * np.hypot(WIDTH, np.diff(r)))


r0 = np.ones(N)
hess = di.prepare_hessian(area, r0, backend=di.Sparse())
print(hess.info)

film = minimize(area, r0, jac=di.prepare_gradient(area, r0), hess=hess, method="trust-constr")
waist = brentq(lambda c: c * np.cosh(0.5 / c) - 1, 0.5, 1)
print(f"The waist is {film.x.min():.5f} after {film.nit} iterations. The catenoid's is {waist:.5f}.")

assert abs(film.x.min() - waist) < 1e-4
