"""The JAX backend on both kinds of code, with both kinds of argument."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import diface as di
from support import assert_close

X = np.array([0.3, -0.7, 1.1])
GRADIENT, HESSIAN = np.sin(X) + X * np.cos(X), np.diag(2 * np.cos(X) - X * np.sin(X))


def with_numpy(x):
    y = np.zeros(3)
    y += np.sin(x)
    return y @ x


def with_jax(x):
    return jnp.sin(x) @ x


def with_both(x):
    y = np.zeros(3)
    y[:2] = jnp.sin(x[:2])
    y[2] = math.sin(x[2])
    return jnp.dot(y, x)


STYLES = pytest.mark.parametrize("f", [with_numpy, with_jax, with_both])


@STYLES
@pytest.mark.parametrize("backend", ["jax", "tape"])
def test_any_code_takes_any_argument(f, backend):
    prepared = di.prepare_gradient(f, X + 1, backend=backend)
    for found in (di.gradient(f, X, backend=backend), prepared(X)):
        assert type(found) is np.ndarray and found.flags.writeable
        assert_close(found, GRADIENT, 1e-14)
    found = di.gradient(f, jnp.asarray(X), backend=backend)
    assert isinstance(found, jax.Array) and found.dtype == np.float32
    assert_close(found, GRADIENT, 1e-6)
    assert not jax.config.jax_enable_x64
    assert backend == "tape" or prepared.info.executor == "xla"


@STYLES
@pytest.mark.parametrize("outer", ["jax", "tape"])
@pytest.mark.parametrize("inner", ["jax", "tape"])
def test_nesting(f, outer, inner):
    def gradient(x):
        return di.gradient(f, x, backend=inner)

    assert_close(di.jacobian(gradient, X, backend=outer), HESSIAN)
    assert_close(di.prepare_hessian(f, X + 1, backend=di.SecondOrder(outer, inner))(X), HESSIAN)


@pytest.mark.parametrize("xp", [np, jnp])
@pytest.mark.parametrize("outer", ["jax", "tape"])
@pytest.mark.parametrize("inner", ["jax", "tape"])
def test_nested_variables_are_not_confused(xp, outer, inner):
    def f(x):
        return x * di.derivative(lambda y: xp.sin(x * y), 2.0, backend=inner)

    assert_close(di.derivative(f, 0.5, backend=outer), np.cos(1) - 0.5 * np.sin(1))


@STYLES
@pytest.mark.parametrize("x64", [False, True])
def test_under_jax_transformations(f, x64):
    tolerance = 1e-12 if x64 else 1e-5
    prepared = di.prepare_gradient(f, X, backend="jax")
    with jax.enable_x64(x64):
        x = jnp.asarray(X)
        assert_close(jax.jit(jax.vmap(prepared))(jnp.stack([x, x])), [GRADIENT] * 2, tolerance)
        assert_close(jax.jit(jax.jacrev(lambda x: di.gradient(f, x)))(x), HESSIAN, tolerance)

        def scaled(c):
            return di.gradient(lambda x: c * f(x), X, backend="jax")[0]

        assert_close(jax.grad(scaled)(2.0), GRADIENT[0], tolerance)
        assert_close(jax.jit(scaled)(2.0), 2 * GRADIENT[0], tolerance)


def test_what_owes_nothing_to_jit_keeps_its_precision():
    prepared = di.prepare_gradient(with_jax, X, backend="jax")

    @jax.jit
    def outer(c):
        for found in (prepared(X), di.gradient(with_jax, X, backend="jax")):
            assert_close(found, GRADIENT, 1e-14)
        return di.prepare_gradient(lambda x: c * with_jax(x), X, backend="jax")(X)

    assert_close(outer(2.0), 2 * GRADIENT, 1e-6)


@pytest.mark.parametrize("backend", ["jax", "tape"])
def test_code_that_jit_cannot_trace(backend):
    def f(x):
        return jnp.sum(x[x > 0] ** 2) if x[0] > 0 else jnp.sum(x.at[1].set(0) ** 2) * 2

    prepared = di.prepare_gradient(f, X, backend=backend)
    assert_close(prepared(X), [0.6, 0, 2.2])
    assert_close(prepared(-X), [-1.2, 0, -4.4])
    assert backend == "tape" or prepared.info.executor == "eager"


@pytest.mark.parametrize("convert", [float, lambda value: value.item()])
def test_python_numbers_keep_their_derivative(convert):
    def f(x):
        return jnp.sum(x) * convert(x[0]) if x[0] > 0 else 0.0

    assert_close(di.gradient(f, jnp.asarray(X), backend="jax"), [1.0, 0.3, 0.3], 1e-6)


@pytest.mark.parametrize("backend", ["jax", "tape"])
@pytest.mark.parametrize("asarray", [np.asarray, jnp.asarray])
def test_errors_of_f_pass_through(backend, asarray):
    error = KeyError("mine")

    def f(x):
        jnp.sin(x)
        raise error

    with pytest.raises(KeyError) as raised:
        di.gradient(f, asarray(X), backend=backend)
    assert raised.value is error and not jax.config.jax_enable_x64
    with pytest.raises(TypeError, match="incompatible shapes") as raised:
        di.gradient(lambda x: jnp.add(x, jnp.ones(2)).sum(), asarray(X), backend=backend)
    assert not isinstance(raised.value, di.DifaceError)


@jax.custom_vjp
def sine(x):
    return jnp.sin(x)


sine.defvjp(lambda x: (sine(x), x), lambda x, ct: (ct * jnp.cos(x),))


def reverse_only(x):
    return sine(x) @ x


def forward_only(x):
    return jax.lax.while_loop(
        lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] + jnp.sin(x[s[0]]) * x[s[0]]), (0, 0.0)
    )[1]


@pytest.mark.parametrize("f", [reverse_only, forward_only])
@pytest.mark.parametrize("backend", ["jax", "tape"])
def test_code_with_one_mode_gets_every_operator(f, backend):
    assert_close(di.prepare_gradient(f, X, backend=backend)(X), GRADIENT)
    assert_close(di.prepare_pushforward(f, X, backend=backend)(X, tangent=X), GRADIENT @ X)
    assert_close(di.prepare_hessian(f, X, backend=backend)(X), HESSIAN)
    assert_close(di.hvp(f, X, tangent=X, backend=backend), HESSIAN @ X)


def test_a_mode_that_was_asked_for_is_not_replaced():
    with pytest.raises(di.NoRuleError, match="custom_vjp"):
        di.gradient(reverse_only, X, backend=di.JAX(mode="forward"))
    with pytest.raises(di.NoRuleError, match="while_loop"):
        di.gradient(forward_only, X, backend=di.JAX(mode="reverse"))


def test_a_missing_transpose_at_complex_numbers():
    def f(z):
        return jax.lax.while_loop(lambda w: abs(w) < 3, lambda w: w * jnp.conj(z) * z * (1 + 1j), z)

    z, w = np.array(1 + 0.5j), np.array(2 - 1j)
    assert_close(
        di.pullback(f, z, cotangent=w, backend="jax"), di.pullback(f, z, cotangent=w, backend="tape")
    )


@pytest.mark.parametrize("backend", ["jax", "tape"])
def test_what_f_captures_is_never_stale(backend):
    weights, settings = np.ones(20_000), {"scale": 1.0}

    def f(x):
        return settings["scale"] * jnp.sum(x[0] * jnp.asarray(weights)) / weights.size

    prepared = di.prepare_gradient(f, X, backend=backend)
    assert_close(prepared(X)[0], 1)
    weights *= 2
    assert_close(prepared(X)[0], 2)
    settings["scale"] = 3.0
    assert_close(prepared.with_value(X)[1][0], 6)
    assert_close(di.gradient(f, X, backend=backend)[0], 6)


@pytest.mark.parametrize("backend", ["jax", "tape"])
def test_hidden_randomness_is_refused(backend):
    rng = np.random.default_rng(0)
    with pytest.raises(di.PreparationError):
        di.prepare_gradient(lambda x: jnp.sum(x * rng.normal(size=3)), X, backend=backend)


@pytest.mark.parametrize("backend", ["jax", "tape"])
@pytest.mark.parametrize("asarray", [np.asarray, jnp.asarray])
def test_keys_and_integers_as_data(backend, asarray):
    def f(x, key, picks, power):
        return jnp.sum(jax.random.normal(key, (2,), np.float32) * x[picks] ** power)

    x, keys = asarray(X.astype(np.float32)), [jax.random.key(seed) for seed in (0, 1)]
    prepared = di.prepare_gradient(f, x, keys[0], np.array([0, 1]), 2, backend=backend)
    args = (x, keys[1], np.array([2, 2]), 2)
    for found in (prepared(*args), di.gradient(f, *args, backend=backend)):
        assert_close(found, jax.grad(f)(*args), 1e-6)
    assert prepared.info.preparations == 1


def test_float64_data_does_not_widen_float32_jax_code():
    layer = eqx.nn.Conv1d(1, 1, 2, key=jax.random.key(0))

    def loss(layer, signal):
        return layer(signal).sum()

    assert_close(di.gradient(loss, layer, X[None]).bias, [[2]])
    with pytest.raises(di.UnsupportedTypeError, match="32 bits"):
        di.gradient(loss, layer, X[None], argnums=1)


def test_a_change_of_the_global_precision_prepares_again():
    def f(x):
        return jnp.sum(x) + jnp.ones(())

    x = X.astype(np.float32)
    prepared = di.prepare_gradient(f, x, backend="jax")
    with jax.enable_x64(True):
        assert prepared.with_value(x)[0].dtype == f(x).dtype == np.float64
    assert prepared.with_value(x)[0].dtype == np.float32


def test_f_runs_only_while_preparing_and_cannot_touch_the_data():
    calls, data = [], np.ones(3)

    def f(x, data):
        calls.append(None)
        data += 1
        return jnp.dot(x, data)

    assert_close(di.gradient(f, jnp.asarray(X), data, backend="jax"), [2, 2, 2])
    assert len(calls) <= 3 and (data == 1).all()


def test_chunks_change_nothing():
    assert_close(di.prepare_hessian(with_jax, X, backend=di.JAX(chunk_size=2))(X), HESSIAN)


def test_info():
    prepared = di.prepare_jacobian(with_jax, X, backend="jax")
    assert (prepared.info.backend, prepared.info.mode, prepared.info.executor) == ("jax", "reverse", "xla")
    assert di.prepare_gradient(with_jax, X, backend=di.JAX(jit=False)).info.executor == "eager"


def test_a_callback_has_no_rule():
    def f(x):
        return jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x).sum()

    for backend in ("jax", "tape"):
        with pytest.raises(di.NoRuleError):
            di.gradient(f, X.astype(np.float32), backend=backend)


@pytest.mark.parametrize("choose", [max, min, np.fmax, np.fmin])
def test_a_tie_is_shared_as_on_the_tape(choose):
    assert_close(di.gradient(lambda x: choose(x[0], x[1]), np.ones(2), backend="jax"), [0.5, 0.5])
