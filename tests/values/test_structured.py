"""Structured and record arrays, as arguments and as what f builds."""

import numpy as np
import pytest
from numpy.lib import recfunctions

import diface as di
from support import BACKENDS, EXACT, assert_close, directional, tolerance

X = np.array([0.7, 1.3, 0.4])
PAIR = np.dtype([("p", "f8"), ("q", "f8")])
BODY = np.dtype([("id", "i4"), ("state", [("r", "f8", 2), ("m", "f8")]), ("w", "f4"), ("name", "U3")])


def bodies():
    return np.array([(1, ([1, 2], 3), 0.5, "a"), (2, ([4, 5], 6), 1.5, "b")], BODY)


def energy(b):
    return (
        np.sum(b["id"] * b["state"]["m"] * np.sum(b["state"]["r"] ** 2, axis=1))
        + b[b["name"] == "b"]["w"][0] ** 2
    )


@pytest.mark.parametrize("backend", BACKENDS)
def test_nested_subarray_and_integer_fields(backend):
    want = np.array([(0, ([6, 12], 5), 0, ""), (0, ([96, 120], 82), 3, "")], BODY)
    for gradient in (
        di.gradient(energy, bodies(), backend=backend),
        di.prepare_gradient(energy, bodies()[::-1], backend=backend)(bodies()),
    ):
        assert gradient.dtype == BODY
        assert gradient[["id", "name"]].tolist() == [(0, "")] * 2
        assert_close(di.ravel(gradient)[0], di.ravel(want)[0], max(1e-6, 100 * tolerance(backend)))


def by_field(x):
    out = np.zeros(3, PAIR)
    out["p"] = x**2
    out["q"][1:] = out["p"][:2] * x[2]
    return out


def by_record(x):
    out = np.empty(3, PAIR)
    for i, row in enumerate(out):
        row["p"] = x[i] ** 2
    out[0]["q"] = 1.0
    out[1:] = [(x[0], x[1] * x[2]), (out[0]["p"], 2.0)]
    return out


def by_attribute(x):
    out = np.recarray(3, PAIR)
    early = out.q
    out.p = np.sin(x)
    early[:] = 1
    early *= out.p
    out[2].q += x[0]
    return out


def nested(x):
    out = np.zeros((2, 1), BODY)
    out["state"]["r"][:, 0, 1] = x[:2] ** 2
    out[1, 0] = (7, (x[1:], x[0] * x[1]), 0.5, "z")
    out["state"]["m"] += np.sum(out["state"]["r"], axis=-1)
    return out.T.copy()


def moved(x):
    out = by_field(x)
    swapped = np.zeros_like(out)
    swapped[["q", "p"]] = out
    return np.concatenate([np.roll(out, 1), swapped[[2, 0]], np.ones(1, PAIR)]).reshape(2, 3)


BUILDERS = {
    "fields": by_field,
    "records": by_record,
    "attributes": by_attribute,
    "nested": nested,
    "moved": moved,
    "np.array": lambda x: np.array([(x[0] * x[1], 1.0), (2, x[2] ** 2)], dtype=PAIR),
    "chosen": lambda x: np.where(x > 0.5, by_field(x), by_field(2 * x)).take([2, 0]),
    "fromiter": lambda x: np.fromiter(zip(x, x**2), PAIR),
    "one record": lambda x: np.array((x[0] * x[1], x[2]), PAIR)[()],
    "fromarrays": lambda x: np.rec.fromarrays([x**2, [1, 2, 3]], names=["a", "b"]),
    "fromrecords": lambda x: np.rec.array([(x[0] ** 2, x[1]), (x[2], 1.0)], dtype=PAIR),
    "unpacked": lambda x: np.array([p * q for p, q in by_field(x)]) + by_field(x).view(float)[::2],
    "recfunctions": lambda x: recfunctions.unstructured_to_structured(
        recfunctions.structured_to_unstructured(by_field(x)) ** 2, PAIR
    ),
}


@pytest.mark.parametrize("name", BUILDERS)
def test_f_builds_one(name):
    f, v = BUILDERS[name], np.array([0.3, -1.0, 0.5])
    want = directional(lambda x: di.ravel(f(x))[0], X, v)
    value, pushed = di.value_and_pushforward(f, X, tangent=v, backend="tape")
    assert type(value) is type(pushed) is type(f(X))
    assert value.dtype == pushed.dtype == f(X).dtype
    assert_close(di.ravel(value)[0], di.ravel(f(X))[0])
    assert_close(di.ravel(pushed)[0], want, 1e-7)
    pulled = di.prepare_pullback(f, X + 1, backend=di.Tape(compile="numpy"))(X, cotangent=pushed)
    assert_close(pulled @ v, want @ want, 1e-7)


@pytest.mark.parametrize("backend", BACKENDS)
def test_jacobians_are_indexed_by_field(backend):
    def step(r):
        out = np.zeros_like(r)
        out["p"], out["q"] = r["p"] * r["q"], r["q"][::-1]
        return out

    tol, r = tolerance(backend), np.array([(1.0, 2.0), (3.0, 4.0)], PAIR)
    both = di.jacobian(step, r, backend=backend)
    assert_close(both["p"]["q"], np.diag(r["p"]), tol)
    assert_close(both["q"]["q"], np.eye(2)[::-1], tol)
    assert_close(di.jacobian(by_field, X, backend=backend)["p"], np.diag(2 * X), tol)
    assert_close(
        di.jacobian(lambda d: by_field(d["x"]), {"x": X}, backend=backend)["p"]["x"], np.diag(2 * X), tol
    )
    hessian = di.hessian(lambda r: np.sum(r["p"] * r["q"] ** 2), r, backend=backend)
    assert_close(hessian["p"]["q"], np.diag(2 * r["q"]), 10 * tol)


@pytest.mark.parametrize("backend", EXACT)
def test_jax_code_and_nested_operators(backend):
    import jax.numpy as jnp

    r = np.rec.array([(1.0, 2.0), (3.0, 4.0)], PAIR)
    gradient = di.gradient(lambda r: jnp.sum(r.p * r["q"]) + r[0].p, r, backend=backend)
    assert type(gradient) is np.recarray
    assert gradient.tolist() == [(3, 1), (4, 3)]

    def outer(x):
        return di.gradient(lambda r: np.sum(r["p"] ** 2), by_field(x), backend="tape")["p"]

    assert_close(di.jacobian(outer, X, backend=backend), np.diag(4 * X))


def test_as_data_it_is_read_at_every_call_and_never_changed():
    def f(x, data):
        data["p"] *= 2
        return np.sum(x[:2] * data["p"] * data["q"])

    data = np.array([(1.0, 2.0), (3.0, 4.0)], PAIR)
    prepared = di.prepare_gradient(f, X, data, strict=True)
    data["q"] = 1
    assert_close(prepared(X, data), [2, 6, 0])
    assert data.tolist() == [(1, 1), (3, 1)]


def test_records_compare_by_their_numbers():
    prepared = di.prepare_gradient(lambda x, b: np.sum(x[:2] * (b != b[0])), X, bodies())
    assert_close(prepared(X, bodies()), [0, 1, 0])
    assert_close(prepared(X, bodies()[[0, 0]]), [0, 0, 0])


def writes_behind_a_view(x):
    out = by_field(x)
    flat = out.view(float)
    out["p"] = 0
    return flat


def test_what_has_no_rule_is_refused():
    for f in (
        lambda x: np.sort(by_field(x), order="p"),
        lambda x: by_field(x).tobytes(),
        writes_behind_a_view,
    ):
        with pytest.raises(di.NoRuleError):
            di.jacobian(f, X)
