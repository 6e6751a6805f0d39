"""Tied weights stay tied."""

import copy
import itertools
import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import diface as di
from support import BACKENDS, EXACT, assert_close, tolerance

W = np.arange(6.0).reshape(2, 3)


def loss(p):
    return p["a"][0, 1] + 10 * p["b"][0, 1] + np.sum(p["c"] ** 2) * p["scale"]


def tied_weights():
    return di.tie({"a": W, "b": W.T, "c": W.copy(), "scale": 0.5, "name": "model"})


TOTAL = np.array([[0, 1.0, 0], [10, 0, 0]])


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_gradient_is_the_total(backend):
    tied = tied_weights()
    for gradient in (
        di.gradient(loss, tied, backend=backend),
        di.prepare_gradient(loss, tied, backend=backend)(tied),
    ):
        assert jax.tree.structure(gradient) == jax.tree.structure(tied)
        assert_close(gradient.tree["a"], TOTAL, tolerance(backend))
        assert_close(gradient.tree["b"], TOTAL.T, tolerance(backend))
        assert_close(gradient.tree["c"], W, tolerance(backend))
    assert_close(di.pushforward(loss, tied, tangent=gradient, backend=backend), 101 + 55 + 55**2, 1e-5)


@pytest.mark.parametrize(
    "move", [copy.copy, copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t)), jax.device_put]
)
def test_a_tie_survives(move):
    tied = tied_weights()
    moved = move(tied)
    assert jax.tree.structure(moved) == jax.tree.structure(tied)
    assert len(jax.tree.leaves(moved)) == 3
    assert_close(di.gradient(loss, moved).tree["b"], TOTAL.T, 1e-6)


@pytest.mark.parametrize("shape", [(2, 3, 4), (2, 2, 2), (1, 3, 1)])
def test_every_permutation(shape):
    base = np.arange(float(np.prod(shape))).reshape(shape).transpose(1, 2, 0)
    for axes in itertools.permutations(range(3)):
        view = base.transpose(axes)
        for second in (view, di.Transposed(base, axes), di.Transposed(view.T)):
            tied = di.tie([base, second])
            assert len(jax.tree.leaves(tied)) == 1
            assert_close(tied.tree[1], view)
        assert_close(
            di.gradient(lambda t, view=view: np.sum(t[0] + 0) + np.sum(t[1] * view), tied).tree[0], 1 + base
        )


def test_only_one_array_is_tied():
    square, number = np.eye(2), 1.0
    leaves = [square, square[:1], square.reshape(4), square[::-1], square.copy(), number, number]
    assert len(jax.tree.leaves(di.tie(leaves))) == len(leaves)
    with pytest.raises(di.ShapeError, match="permutation"):
        di.Transposed(square, (0, 0))


def test_a_tangent_must_be_tied_and_a_jacobian_is():
    tied = di.tie((W, W.T))
    with pytest.raises(di.ShapeError, match="tied"):
        di.pushforward(lambda t: t[0] @ t[1], tied, tangent=(W, W.T))
    jacobian = di.jacobian(lambda t: t[0][0] + t[1][:, 1], tied).tree
    assert jacobian[0].shape == (3, 2, 3)
    assert_close(jacobian[1], jacobian[0].transpose(0, 2, 1))


def test_a_hessian_is_tied_on_both_sides():
    def f(t):
        return t[0][0, 1] * t[0][0, 0]

    want = np.zeros((2, 3, 2, 3))
    want[0, 1, 0, 0] = want[0, 0, 0, 1] = 1
    hessian = di.hessian(f, di.tie((W, W.T)))
    assert_close(hessian.tree[1].tree[0], want.transpose(1, 0, 2, 3))
    assert_close(hessian.tree[1].tree[1], want.transpose(1, 0, 3, 2))
    marked = di.hessian(lambda t: f((t[1].T,)), (W, di.Transposed(W)))[1][1]
    assert_close(marked.array.transpose(marked.axes), want.transpose(1, 0, 3, 2))


def test_a_mark_without_a_tie_is_a_leaf_of_its_own():
    gradient = di.gradient(lambda t: t[0][0, 1] + 10 * t[1][0, 1], (W, di.Transposed(W)))
    assert_close(gradient[0] + gradient[1].array, TOTAL)


class Autoencoder(eqx.Module):
    encoder: jax.Array
    decoder: jax.Array
    activation: object


def reconstruction(model, x):
    return jnp.sum((model.decoder @ model.activation(model.encoder @ x) - x) ** 2)


@pytest.mark.parametrize("backend", EXACT)
def test_optax_updates_keep_the_tie(backend):
    w, x = jnp.asarray(W / 10, jnp.float32), jnp.ones(3)
    tied, optimiser = di.tie(Autoencoder(w, di.Transposed(w), jnp.tanh)), optax.adam(0.01)
    prepared = di.prepare_gradient(reconstruction, tied, x, backend=backend, strict=True)
    gradient = prepared(tied, x)
    want = jax.jit(jax.grad(lambda w: reconstruction(Autoencoder(w, w.T, jnp.tanh), x)))(w)
    assert_close(gradient.tree.encoder, want, 1e-5)
    updates, _ = jax.jit(optimiser.update)(gradient, optimiser.init(tied))
    for stepped in (optax.apply_updates(tied, updates), eqx.apply_updates(tied, updates)):
        assert np.array_equal(stepped.tree.decoder, stepped.tree.encoder.T)
        assert prepared.with_value(stepped, x)[0] < prepared.with_value(tied, x)[0]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("platform", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_the_gradient_for_a_transpose_stays_on_its_device(platform, backend):
    device = jax.devices(platform)[-1]
    tied = jax.device_put(tied_weights(), device)
    gradient = di.gradient(loss, tied, backend=backend).tree["b"]
    assert gradient.devices() == {device}
    assert_close(gradient, TOTAL.T, 1e-2)
    untied = di.gradient(lambda w: jnp.sum(w**2), tied.tree["b"], backend=backend)
    assert untied.devices() == {device}
    assert_close(untied, 2 * W.T, 1e-2)
