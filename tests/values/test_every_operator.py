"""Each kind of value under each operator, against differences of f on the raveled value."""

import dataclasses
import types

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import diface as di
from support import BACKENDS, assert_close, directional

S = np.array([[1.0, 2.0], [0.3, 0.4]])


@dataclasses.dataclass(frozen=True, slots=True)
class Pair:
    a: object
    b: object


RECORDS = np.array([([1, 2], (3, 1)), ([0.4, 0.5], (2, 2))], [("a", "f8", 2), ("s", "f8,i4")])
KINDS = {
    "nested": (Pair(S, types.SimpleNamespace(c=[0.5, None, "text"])), lambda p: p.a * p.b.c[0]),
    "records": (RECORDS, lambda p: p["a"] * p["s"]["f0"] * p["s"]["f1"]),
    "record": (np.rec.array([(1.0, 2.0)], names="a,b")[0], lambda p: S * p.a * p["b"]),
    "sparse": ({"m": sp.coo_matrix(([1.0, 2, 3], ([1, 0, 1], [0, 1, 0])))}, lambda p: p["m"] @ S),
    "tied": (di.tie([S, S.T, 0.5]), lambda p: p[0] @ p[1] ** 2 * p[2]),
    "table": (pd.DataFrame({"a": S[0], "n": [1, 2], "b": S[1]}), lambda p: p[["a", "b"]].values * p.n.values),
}


def flat(value):
    return di.ravel(value)[0]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", KINDS)
def test_prepared_at_one_point_and_called_at_another(name, backend):
    x, read = KINDS[name]
    start, unravel = di.ravel(x)
    v, elsewhere = np.linspace(1, 2, start.size), unravel(1.2 * start)

    def f(x):
        return np.sin(read(x))

    def loss(x):
        return np.sum(S * f(x))

    def plain(function):
        return lambda vector: function(unravel(vector).tree if name == "tied" else unravel(vector))

    def differences(vector):
        return np.array([directional(plain(loss), vector, e) for e in np.eye(start.size)])

    hvp = di.prepare_hvp(loss, elsewhere, backend=backend)
    _, gradient, product = hvp.with_value(x, tangent=unravel(v))
    assert type(gradient) is type(product) is type(x)
    assert_close(flat(gradient), differences(start), 1e-6)
    assert_close(flat(product), directional(differences, start, v, 1e-3), 1e-4)
    if backend == "jax":  # The frontend is the same for all, and compiling is slow.
        return
    pushed = directional(plain(f), start, v)
    assert_close(di.prepare_pushforward(f, elsewhere, backend=backend)(x, tangent=unravel(v)), pushed, 1e-6)
    assert_close(
        flat(di.prepare_pullback(f, elsewhere, backend=backend)(x, cotangent=S)), flat(gradient), 1e-6
    )
    assert_close(di.linearize(f, x, backend=backend).operator @ v, pushed.ravel(), 1e-6)
    as_data = di.prepare_derivative(lambda s, x: s * loss(x), 1.0, elsewhere, backend=backend)
    assert_close(as_data(1.0, x), plain(loss)(start), 1e-6)


@pytest.mark.parametrize("name", KINDS)
def test_operators_nest_through_it(name):
    x, read = KINDS[name]
    start, unravel = di.ravel(x)

    def gradient(vector):
        return flat(di.gradient(lambda x: np.sum(np.sin(read(x))), unravel(vector)))

    assert_close(di.pushforward(gradient, start, tangent=start), directional(gradient, start, start), 1e-7)
