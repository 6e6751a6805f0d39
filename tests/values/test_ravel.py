"""Any value as a vector, for SciPy's optimisers."""

import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse as sp

import diface as di
from support import BACKENDS, assert_close, tolerance

W = np.arange(1.0, 7.0).reshape(2, 3)
VALUES = {
    "number": lambda: 2.0,
    "list": lambda: [1, 2.5],
    "mixed": lambda: {"b": W.T, "a": (np.float32(1), 2.0), "n": np.arange(2), "name": "x"},
    "structured": lambda: np.array([(1, 2.0, (3, 4))], [("i", "i2"), ("p", "f8"), ("q", "f8", 2)]),
    "sparse": lambda: sp.csc_array(np.triu(W)),
    "tied": lambda: di.tie([W, W.T]),
    "module": lambda: eqx.nn.Linear(2, 2, key=jax.random.key(0)),
}


@pytest.mark.parametrize("name", VALUES)
def test_round_trip_and_fit(name):
    x = VALUES[name]()
    vector, unravel = di.ravel(x)
    again = (
        pickle.loads(pickle.dumps(unravel))(np.asarray(vector, float))
        if name != "module"
        else unravel(vector)
    )
    assert type(again) is type(x)
    assert di.ravel(again)[0].dtype == vector.dtype
    assert_close(di.ravel(again)[0], vector)

    def misfit(v):
        return np.sum((di.ravel(unravel(v))[0] - 1) ** 2)

    start = np.asarray(vector, float)
    fit = scipy.optimize.minimize(
        di.prepare_gradient(misfit, start, backend=di.Tape(compile="numpy")).with_value, start, jac=True
    )
    assert_close(fit.x, np.ones(len(vector)), 1e-4)


@pytest.mark.parametrize("backend", [*BACKENDS, di.FiniteDiff("complex")], ids=str)
def test_a_gradient_lines_up_with_its_value(backend):
    def f(d):
        return np.sum(d["b"] ** 3 * d["n"]) * d["a"]

    x = {"b": W.T, "n": np.arange(2), "a": 2.0}
    vector, unravel = di.ravel(x)
    assert_close(vector, [1, 4, 2, 5, 3, 6, 2])
    through = di.gradient(lambda v: f(unravel(v)), vector, backend=backend)
    assert_close(through, di.ravel(di.gradient(f, x))[0], tolerance(backend))


def test_leaves_keep_their_kinds_and_share_no_memory():
    x = {"jax": jnp.ones(2), "numpy": np.ones(2), "complex": 1j}
    vector, unravel = di.ravel(x)
    assert isinstance(vector, jax.Array)
    assert vector.dtype == np.complex128
    given = np.array(vector)
    again = unravel(given)
    assert [type(leaf) for leaf in again.values()] == [type(leaf) for leaf in x.values()]
    assert (again["jax"].dtype, again["numpy"].dtype) == (np.float32, np.float64)
    assert not np.shares_memory(di.ravel(W)[0], W)
    assert not np.shares_memory(di.ravel(W)[1](W.ravel()), W)
    with pytest.raises(di.ShapeError, match=r"\(5,\)"):
        unravel(given[1:])


def test_under_jit():
    unravel = di.ravel({"a": jnp.ones(2), "b": 1.0})[1]
    assert_close(jax.jit(lambda v: di.ravel(unravel(2 * v))[0])(jnp.ones(3)), np.full(3, 2.0))


def test_unravel_pickles_with_jax_leaves():
    vector, unravel = di.ravel({"a": jnp.ones(2)})
    assert pickle.loads(pickle.dumps(unravel))(2 * vector)["a"].tolist() == [2, 2]
