"""Solve Robertson's stiff kinetics with each backend's Jacobian, and compare them."""

import time

import numpy as np
from scipy.integrate import solve_ivp

import diface as di
from diface.testing import compare


def robertson(t, y):
    dy = np.zeros(3)
    dy[0] = -0.04 * y[0] + 1e4 * y[1] * y[2]
    dy[2] = 3e7 * y[1] ** 2
    dy[1] = -dy[0] - dy[2]
    return dy


y0 = np.array([1.0, 0.0, 0.0])
print(f"{'backend':<12} {'steps':>6} {'Jacobians':>10} {'seconds':>8}   y(1e5)")
for backend in ("tape", "jax", "finite_diff"):
    jac = di.prepare_jacobian(robertson, 0.0, y0, argnums=1, backend=backend)
    start = time.perf_counter()
    solution = solve_ivp(robertson, (0, 1e5), y0, method="BDF", jac=jac, rtol=1e-8, atol=1e-12)
    seconds = time.perf_counter() - start
    assert solution.success
    print(f"{backend:<12} {solution.t.size:>6} {solution.njev:>10} {seconds:>8.3f}   {solution.y[:, -1]}")

report = compare(di.jacobian, robertson, 0.0, solution.y[:, -1], argnums=1)
print(f"\n{report}")
assert report.ok
