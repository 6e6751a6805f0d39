"""The short call path gives what the general one does, whatever changes in the arguments."""

import collections
import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import diface as di
from support import assert_close

Point = collections.namedtuple("Point", "x y")


def scaled(p, data):
    return np.sum(p["w"] ** 2) * p["at"].x * p["at"].y[0] * data[0] * data[1]


def assert_identical(got, want):
    assert type(got) is type(want)
    if isinstance(want, dict):
        assert list(got) == list(want)
        got, want = list(got.values()), list(want.values())
    if isinstance(want, tuple | list):
        for pair in zip(got, want, strict=True):
            assert_identical(*pair)
    elif want is not None:
        assert_close(got, want, 1e-6)


def test_the_short_call_path_notices_every_change_in_the_arguments():
    w = np.arange(3.0)
    first = {"w": w, "at": Point(2.0, [np.float64(3), 7])}
    calls = [
        (first, (1.5, 1000)),
        (first, (np.float64(2.5), 1000)),
        (first, (1.5, 1001)),
        (first, [1.5, 2.0]),
        ({"at": first["at"], "w": w}, (1.5, 1000)),
        ({**first, "w": w[:2]}, (1.5, 1000)),
        ({**first, "w": w.astype(np.float32)}, (1.5, 1000)),
        ({**first, "more": 1.0}, (1.5, 1000)),
        ({"w": w, "at": Point(np.float64(2), [3.0, 7])}, (1.5, 1000)),
    ]
    for args in calls:
        gradient = di.prepare_gradient(scaled, *calls[0], backend=di.Tape(compile="numpy"))
        for now in [calls[0]] * 3 + [args] * 3:
            assert_identical(gradient(*now), di.gradient(scaled, *now))
            assert_identical(gradient.with_value(*now), di.value_and_gradient(scaled, *now))


def test_the_short_call_path_takes_numbers_and_lists():
    pullback = di.prepare_pullback(lambda x: x[0] * x[1], [1.0, 2.0])
    for x, seed in [([3.0, 4.0], 2.0)] * 3 + [([3, 4.0], np.array(2.0)), ((3.0, 4.0), 2)]:
        assert_identical(pullback(x, cotangent=seed), type(x)([8.0, 6.0]))


def test_the_short_call_path_takes_a_container_as_a_tangent():
    def f(p, scale):
        return scale * p["a"] * np.sum(p["w"] ** 3)

    args, w = ({"a": 2.0, "w": np.arange(3.0)}, 0.5), np.array([1.0, -2.0, 4.0])
    hvp = di.prepare_hvp(f, *args, argnums=(1, 0))
    usual = (3.0, {"a": -1.0, "w": w})
    for tangent in usual, usual, usual, (3.0, {"w": w, "a": 5.0}), (None, {"a": 1, "w": list(w)}), usual:
        assert_identical(hvp(*args, tangent=tangent), di.hvp(f, *args, tangent=tangent, argnums=(1, 0)))


@dataclasses.dataclass
class Model:
    weights: object
    degree: object = 2


def test_the_short_call_path_looks_inside_a_dataclass():
    def f(model):
        return np.sum(model.weights**model.degree) * getattr(model, "gain", 1.0)

    model = Model(np.ones(3))
    gradient = di.prepare_gradient(f, model, backend=di.Tape(compile="numpy"))
    for name, value in [("weights", np.arange(3.0)), ("degree", 3), ("weights", 2.0), ("gain", 5.0)]:
        setattr(model, name, value)
        for _ in range(3):
            assert_identical(vars(gradient(model)), vars(di.gradient(f, model)))


class Layer(eqx.Module):
    weights: jax.Array
    slope: float
    degree: int = eqx.field(static=True)


def test_the_short_call_path_looks_inside_a_module():
    def f(layer):
        return layer.slope * jnp.sum(layer.weights**layer.degree)

    gradient = di.prepare_gradient(f, Layer(jnp.ones(2), 1.0, 2))
    for weight, slope, degree in (1.0, 1.0, 2), (2.0, 1.0, 2), (2.0, 1.0, 3), (2.0, 0.5, 3):
        for _ in range(3):
            got = gradient(Layer(jnp.full(2, weight, float), slope, degree))
            assert_close(got.weights, [slope * degree * weight ** (degree - 1)] * 2)


def test_results_from_jax_reach_the_host_fresh():
    x = {"w": np.arange(3.0), "b": 2.0}
    prepared = di.prepare_gradient(lambda x: x["b"] * np.sum(x["w"] ** 2), x, backend="jax")
    for _ in range(4):
        value, gradient = prepared.with_value(x)
        assert (value, gradient["b"], gradient["w"].tolist()) == (10, 5, [0, 4, 8])
        assert (type(gradient["b"]), type(gradient["w"])) == (float, np.ndarray)
        gradient["w"][:] = -1
