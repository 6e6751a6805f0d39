"""Fit the conductivity of a rod to noisy temperatures, through the steady state of nonlinear diffusion.

The solver's iterations are never differentiated. Each Jacobian reuses the factorisation that ended the solve.
"""

import numpy as np
from scipy.optimize import least_squares

import diface as di

CELLS = 1000
position = np.linspace(0, 1, CELLS + 2)[1:-1]
heating = 40 * np.exp(-(((position - 0.3) / 0.1) ** 2))


def balance(temperature, conductivity, steepness, cooling):
    """The heat that each cell gains. The conductivity rises with temperature, and both ends are held at 0."""
    padded = np.pad(temperature, 1)
    at_faces = (padded[1:] + padded[:-1]) / 2
    flux = conductivity * (1 + steepness * at_faces**2) * np.diff(padded)
    return (CELLS + 1) ** 2 * np.diff(flux) + heating - cooling * temperature


def sensors(parameters):
    return di.root(balance, np.zeros(CELLS), *parameters)[25::50]


true = np.array([0.5, 2.0, 3.0])
measured = sensors(true) + np.random.default_rng(0).normal(0, 1e-3, 20)


def misfit(log_parameters):
    return sensors(np.exp(log_parameters)) - measured


guess = np.zeros(3)
fit = least_squares(misfit, guess, jac=di.prepare_jacobian(misfit, guess))
for name, found, wanted in zip(("conductivity", "steepness", "cooling"), np.exp(fit.x), true):
    print(f"{name}: {found:.3f}, truly {wanted}")

assert np.allclose(np.exp(fit.x), true, rtol=0.03)
