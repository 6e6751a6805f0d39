"""A reaction-diffusion equation in plain NumPy, integrated and solved for its steady state.

Nobody tells diface the pattern of the Jacobian. It finds it, and then takes a few products in place of 900.
"""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import diface as di

SIDE = 30


def rhs(t, y):
    """Bratu's equation on the unit square, with u = 0 all around."""
    u = np.zeros((SIDE + 2, SIDE + 2))
    u[1:-1, 1:-1] = y.reshape(SIDE, SIDE)
    du = np.empty((SIDE, SIDE))
    for i in range(1, SIDE + 1):
        around = u[i - 1, 1:-1] + u[i + 1, 1:-1] + u[i, :-2] + u[i, 2:]
        du[i - 1] = (SIDE + 1) ** 2 * (around - 4 * u[i, 1:-1]) + 5 * np.exp(u[i, 1:-1])
    return du.ravel()


y0 = np.zeros(SIDE * SIDE)
jac = di.prepare_jacobian(rhs, 0.0, y0, argnums=1, backend=di.Sparse())
print(jac.info)

evolved = solve_ivp(rhs, (0, 3), y0, method="BDF", jac=jac, rtol=1e-7, atol=1e-9)
print(f"BDF: the peak rises to {evolved.y[:, -1].max():.6f}")

steady = least_squares(lambda y: rhs(0.0, y), y0, jac=lambda y: jac(0.0, y))
print(f"least_squares: the steady peak is {steady.x.max():.6f}")

assert evolved.success
assert np.allclose(evolved.y[:, -1], steady.x, atol=1e-5)
