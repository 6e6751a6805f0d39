"""Richardson extrapolation and the complex step: right to many digits, or else they say so."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import differentiate, optimize

import diface as di
from diface.testing import compare
from finite_diff.simulators import Watched

pytestmark = pytest.mark.filterwarnings("error::diface.AccuracyWarning")

X = np.array([0.5, 1.2, -0.7])
RICHARDSON, COMPLEX = di.FiniteDiff("richardson"), di.FiniteDiff("complex")
SMOOTH = {
    "exp at zero": (np.exp, np.exp, 0.0),
    "exp near zero": (np.exp, np.exp, 1e-300),
    "steep": (np.exp, np.exp, 300.0),
    "log of a tiny number": (np.log, np.reciprocal, 1e-200),
    "log of a huge number": (np.log, np.reciprocal, 1e200),
    "far from zero": (np.sin, np.cos, 1e4),
    "fast": (lambda t: np.sin(1e4 * t), lambda t: 1e4 * np.cos(1e4 * t), 0.3),
    "beside a pole": (np.tan, lambda t: np.cos(t) ** -2, 1.57),
    "on a large offset": (lambda t: 1e4 + t**3, lambda t: 3 * t**2, 2.0),
}


@pytest.mark.parametrize(("f", "slope", "t"), SMOOTH.values(), ids=SMOOTH)
def test_smooth_functions_and_their_error_estimates(f, slope, t):
    assert di.derivative(f, t, backend=RICHARDSON) == pytest.approx(slope(t), rel=1e-10, abs=0)
    assert di.derivative(f, t, backend=COMPLEX) == pytest.approx(slope(t), rel=1e-11, abs=0)
    report = compare("derivative", f, t, backends=[RICHARDSON])
    found, error = report.results["finite_diff"], report.errors["finite_diff"]
    assert abs(found - slope(t)) <= 4 * error < 1e-7 * abs(slope(t))


def test_each_entry_has_its_own_error():
    report = compare("jacobian", lambda x: {"y": np.exp(x) + np.array([0, 1e4, 0])}, X, backends=[RICHARDSON])
    found, errors = (np.diag(of["finite_diff"]["y"]) for of in (report.results, report.errors))
    assert np.all(np.abs(found - np.exp(X)) <= errors)
    assert errors[1] > 10 * errors[0]


def test_second_derivatives():
    assert_allclose(di.hessian(optimize.rosen, X, backend=RICHARDSON), optimize.rosen_hess(X), atol=1e-8)
    assert di.second_derivative(math.log, 1e-6, backend=RICHARDSON) == pytest.approx(-1e12, rel=1e-9)


def test_zeros_are_no_cause_for_doubt():
    assert_allclose(di.gradient(optimize.rosen, np.ones(3), backend=RICHARDSON), 0, atol=1e-11)
    assert_allclose(di.hessian(np.sum, X, backend=RICHARDSON), 0, atol=1e-11)
    assert not di.gradient(lambda x: 1.0, X, backend=RICHARDSON).any()


def test_more_digits_than_scipy_for_fewer_calls():
    t = np.linspace(1, 700, 14)
    b = np.array([240.0, 5.5e-4])
    ours, theirs = (Watched(lambda b: b[0] * (1 - np.exp(-b[1] * t))) for _ in range(2))
    exact = np.transpose([1 - np.exp(-b[1] * t), b[0] * t * np.exp(-b[1] * t)])
    with np.errstate(all="ignore"):
        scipys = differentiate.jacobian(lambda points: np.apply_along_axis(theirs, 0, points), b).df
    found = di.jacobian(ours, b, backend=RICHARDSON)
    assert np.abs(found / exact - 1).max() <= min(1e-11, np.abs(scipys / exact - 1).max())
    assert len(ours.points) <= len(theirs.points)


@pytest.mark.parametrize("sqrt", [np.sqrt, math.sqrt, lambda t: t**0.5], ids=["NaN", "error", "complex"])
def test_the_edge_of_the_domain(sqrt):
    near = di.derivative(lambda t: sqrt(1 - t), 1 - 2.0**-19, backend=RICHARDSON)
    assert near == pytest.approx(-(2.0**8.5), rel=1e-8)
    on = di.derivative(lambda t: sqrt(1 - t) ** 4 + t, 1.0, backend=RICHARDSON)
    assert on == pytest.approx(1, rel=1e-9)


def test_an_error_on_both_sides_is_fs_own():
    def f(t):
        if t != 1:
            raise ValueError("only at 1")
        return t

    with pytest.raises(ValueError, match="only at 1"):
        di.derivative(f, 1.0, backend=RICHARDSON)


POOR = {
    "noise": (lambda t: math.sin(t) + 1e-5 * math.sin(1e15 * t), 1.0),
    "rounded": (lambda t: round(math.sin(t), 4), 1.0),
    "kink": (abs, 0.0),
    "jump": (math.floor, 1.0),
    "singular": (np.sqrt, 0.0),
    "drowned": (lambda t: 1e14 + math.sin(t), 1.0),
}


@pytest.mark.parametrize(("f", "t"), POOR.values(), ids=POOR)
def test_a_poor_result_warns(f, t):
    with pytest.warns(di.AccuracyWarning, match="estimated error") as seen:
        di.derivative(f, t, backend=RICHARDSON)
    assert [warning.filename for warning in seen] == [__file__]


def test_the_warning_names_the_entry():
    with pytest.warns(di.AccuracyWarning, match="entry 2 of f along entry 1 of x"):
        di.jacobian(lambda x: np.array([x[0], x[1], abs(x[1])]), np.array([1.0, 0.0]), backend=RICHARDSON)


def test_the_complex_step_is_exact_where_differences_lose_digits():
    assert_allclose(
        di.jacobian(lambda x: 1e6 + np.sin(x), X, backend=COMPLEX), np.diag(np.cos(X)), rtol=1e-15
    )


def through_a_real_buffer(x):
    out = np.zeros(3)
    out[:] = x**2
    return out.sum() + x.sum()


NOT_ANALYTIC = {
    "abs": (lambda x: np.sum(np.abs(x) * x), 2 * np.abs(X)),
    "a little abs": (lambda x: np.sum(x**2 + 1e-5 * np.abs(x)), 2 * X + 1e-5 * np.sign(X)),
    "norm": (np.linalg.norm, X / np.linalg.norm(X)),
    "conjugate": (lambda x: np.vdot(x, x), 2 * X),
    "real buffer": (through_a_real_buffer, 2 * X + 1),
    "refuses": (lambda x: np.sum(np.arctan2(x, 1.0)), 1 / (1 + X**2)),
}


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize(("f", "gradient"), NOT_ANALYTIC.values(), ids=NOT_ANALYTIC)
def test_the_complex_step_is_never_silently_wrong(f, gradient):
    with pytest.warns(di.AccuracyWarning, match="Richardson extrapolation was used instead"):
        assert_allclose(di.gradient(f, X, backend=COMPLEX), gradient, rtol=1e-10)


def test_the_complex_step_at_a_complex_point():
    with pytest.warns(di.AccuracyWarning, match="needs a real x"):
        assert di.derivative(lambda z: z**2, 1 + 2j, backend=COMPLEX) == pytest.approx(2 + 4j)


def test_an_assertion_or_the_end_of_a_table_is_an_edge():
    def f(t):
        assert t > 8
        return np.arange(10.0)[int(t)] * t

    assert_allclose(di.derivative(f, 8.5, backend=di.FiniteDiff("richardson")), 8)


def test_a_mask_that_changes_far_from_x():
    found = di.jacobian(lambda x: x[x > 0.8] ** 2, np.array([0.7, 0.9]), backend=di.FiniteDiff("richardson"))
    assert_allclose(found, [[0, 1.8]], atol=1e-10)


@pytest.mark.parametrize("method", ["central", "richardson"])
def test_a_tangent_that_runs_against_a_tiny_entry(method):
    x, v = np.array([1e-5, 1.0, 2.0]), np.array([-1.0, 1.0, 1.0])
    found = di.hvp(lambda x: np.sum(np.exp(x)), x, tangent=v, backend=di.FiniteDiff(method))
    assert_allclose(found, np.exp(x) * v, 1e-5)
