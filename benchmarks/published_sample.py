"""The functions that published.py tries. Each group is everything that its rule finds in the package."""

import contextlib
import functools
import importlib
import inspect
import io
import re
import warnings

import numpy as np


def members(module, kind, pattern):
    """What a module itself defines, by name."""
    module = importlib.import_module(module)
    for name, member in inspect.getmembers(module, kind):
        if member.__module__.startswith(module.__name__) and re.fullmatch(pattern, name):
            yield name, member


def made(kind, *args):
    with (
        contextlib.suppress(Exception),
        contextlib.redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        return kind(*args)


def uniform(low, high, *shape):
    return np.asarray(np.random.default_rng(1).uniform(low, high, shape or None))


def optimisation_benchmarks():
    """Every problem of opfunu, in its default dimension, at a random point within its bounds."""
    for family in ("name_based", "cec_based"):
        for name, kind in members(f"opfunu.{family}", inspect.isclass, r"(?!.*Benchmark).*"):
            if (problem := made(kind)) is not None:
                yield name, problem.evaluate, uniform(problem.lb, problem.ub)


def at_first_fit(f, *shapes):
    """The first of the shapes that f takes."""
    points = [uniform(0.3, 0.9, *shape) for shape in shapes]
    return next((x for x in points if made(f, x.copy()) is not None), points[0])


def scipy_problems():
    """The Rosenbrock functions, and the model problems in SciPy's tests of its solvers."""
    import scipy.optimize

    for name in ("rosen", "rosen_der", "rosen_hess"):
        yield name, getattr(scipy.optimize, name), uniform(-1, 1, 5)
    yield "rosen_hess_prod", lambda x: scipy.optimize.rosen_hess_prod(x, x[::-1]), uniform(-1, 1, 5)
    found = [
        (name, lambda y, f=f: f(0.7, y))
        for name, f in members("scipy.integrate._ivp.tests.test_ivp", inspect.isfunction, "fun_.*")
    ]
    for name, f in members(
        "scipy.integrate.tests.test_bvp", inspect.isfunction, r"(?!test).*_(fun|bc)(_with_parameters)?"
    ):
        extra = (np.array([1.3, 0.8]),) * (len(inspect.signature(f).parameters) - 2)
        if name.endswith(("bc", "bc_with_parameters")):
            found.append((name, lambda y, f=f, extra=extra: f(y, y[::-1] ** 2, *extra)))
        else:
            found.append(
                (name, lambda y, f=f, extra=extra: f(np.linspace(0, 1, 3), np.outer(y, [1, 2, 3]), *extra))
            )
    tests = "scipy.optimize.tests.test_"
    found += members(tests + "least_squares", inspect.isfunction, "(fun|jac)_.*")
    found += members(tests + "nonlin", inspect.isfunction, r"F\w*|pressure")
    found += members(tests + "zeros", inspect.isfunction, r"f\w*")
    found += members("scipy.optimize._tstutils", inspect.isfunction, r"f\d\w*|fun\d+|aps01_f\w*")
    for module in ("minimize_constrained", "least_squares"):
        for name, kind in members(tests + module, inspect.isclass, "(?!Test).*"):
            if hasattr(problem := made(kind), "x0"):
                for method in ("fun", "grad", "hess"):
                    if callable(f := getattr(problem, method, None)):
                        yield f"{name}.{method}", f, problem.x0 + uniform(0, 0.1, len(problem.x0))
    for name, f in found:
        yield name, f, at_first_fit(f, (2,), (1,), (), (3,), (4,), (5,), (400,), (16,))


def statistical_pieces():
    """Every link, family, robust norm, density kernel and error measure of statsmodels."""
    p, counts = uniform(0.1, 0.9, 6), np.array([0.0, 1, 1, 0, 1, 1])
    for name, kind in members("statsmodels.genmod.families.links", inspect.isclass, "[A-Z].*"):
        for method in ("__call__", "inverse", "deriv"):
            yield f"links.{name}.{method}", getattr(made(kind), method, None), p
    for name, kind in members("statsmodels.genmod.families.family", inspect.isclass, "(?!Family).*"):
        y = counts if name in ("Binomial", "Poisson", "NegativeBinomial") else p[::-1] + 1
        for method in ("loglike", "deviance"):
            yield f"family.{name}.{method}", functools.partial(getattr(made(kind), method), y), p
    for name, kind in members("statsmodels.robust.norms", inspect.isclass, "(?!RobustNorm).*"):
        for method in ("rho", "psi", "weights"):
            yield f"norms.{name}.{method}", getattr(made(kind), method, None), uniform(-5, 5, 9)
    for name, f in members("statsmodels.nonparametric.kernels", inspect.isfunction, r"[a-z]\w*"):
        yield f"kernels.{name}", lambda h, f=f: f(h[0], p, p[2] + 0 * p), p[:1]
    for name, f in members("statsmodels.tools.eval_measures", inspect.isfunction, r"[a-z]\w*"):
        yield f"eval_measures.{name}", lambda x, f=f: f(x, p[::-1] ** 2), p


def likelihoods():
    """The log-likelihood of each regression and discrete model of statsmodels that takes (endog, exog)."""
    rng = np.random.default_rng(2)
    exog = np.column_stack([np.ones(40), rng.normal(size=(40, 2))])
    responses = [rng.poisson(2, 40), rng.integers(0, 2, 40), rng.uniform(0.1, 0.9, 40)]
    for module in (
        *("discrete.discrete_model", "discrete.count_model", "discrete.truncated_model"),
        *("regression.linear_model", "genmod.generalized_linear_model", "othermod.betareg"),
        *("miscmodels.count", "miscmodels.tmodel", "duration.hazard_regression"),
    ):
        for name, kind in members(f"statsmodels.{module}", inspect.isclass, "(?!.*(Results|Wrapper))[A-Z].*"):
            model = next(filter(None, (made(kind, endog, exog) for endog in responses)), None)
            if hasattr(model, "loglike"):
                yield name, model.loglike, at_first_fit(model.loglike, *[(n,) for n in range(3, 22)]) / 2


def sample():
    for group, found in {
        "opfunu": optimisation_benchmarks,
        "SciPy test problems": scipy_problems,
        "statsmodels functions": statistical_pieces,
        "statsmodels likelihoods": likelihoods,
    }.items():
        for name, f, x in found():
            yield group, name, f, x
