"""GPUs, several devices and several processes. conftest.py gives JAX four CPU devices."""

import os
import pickle
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

import diface as di
from support import assert_close

X = np.linspace(0.1, 1, 8)
HESSIAN = np.diag(2 * np.cos(X) - X * np.sin(X))
LIBRARIES = pytest.mark.parametrize("xp", [np, jnp])


def loss_with(xp):
    return lambda x: xp.sum(xp.sin(x) * x)


@pytest.fixture
def cpus():
    if len(jax.devices("cpu")) < 4:
        pytest.skip("needs four CPU devices")
    return jax.devices("cpu")[:4]


def test_a_missing_device_is_named():
    with pytest.raises(di.BackendUnavailableError, match=r"diface\[cuda\]"):
        di.gradient(np.sum, X, backend=di.JAX(device="gpu:99"))


@pytest.mark.parametrize("device", [[], 3, ["cpu", "cpu"]])
def test_a_bad_option_is_refused(device):
    with pytest.raises(di.DifaceError, match="device must be"):
        di.JAX(device=device)


def test_the_option_is_a_value(cpus):
    backend = di.JAX(device=cpus[1:])
    assert hash(backend) == hash(di.JAX(device=tuple(cpus[1:])))
    for each in (backend, di.JAX(device=cpus[2]), di.JAX(device="gpu"), di.JAX()):
        assert pickle.loads(pickle.dumps(each)) == each


@LIBRARIES
def test_results_stay_on_their_device(xp, cpus):
    x = jax.device_put(X, cpus[2])
    for backend in ("jax", di.JAX(device="cpu:1")):
        assert di.gradient(loss_with(xp), x, backend=backend).devices() == {cpus[2]}
        assert di.prepare_gradient(loss_with(xp), x, backend=backend)(x).devices() == {cpus[2]}


@LIBRARIES
def test_a_prepared_call_transfers_nothing(xp, cpus):
    weights, picks = np.ones((20_000, 8), np.float32), jax.device_put(np.array([0, 1]), cpus[1])
    x = jax.device_put(X, cpus[1])
    prepared = di.prepare_gradient(lambda x, picks: xp.sum(xp.sin(weights @ x)) + x[picks].sum(), x, picks)
    with jax.transfer_guard("disallow_explicit"):
        prepared(x, picks)
        prepared(x, picks)


@LIBRARIES
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_sharded_arguments_stay_sharded(xp, axis_type, cpus):
    rows = NamedSharding(Mesh(np.array(cpus), ("rows",), axis_types=(axis_type,)), PartitionSpec("rows"))
    x, data = jax.device_put(X, rows), jax.device_put(np.ones((8, 2)), rows)

    def f(x, data):
        return loss_with(xp)(x) + xp.sum(data * x[:, None])

    prepared = di.prepare_gradient(f, x, data)
    for found in (prepared(x, data), di.gradient(f, x, data)):
        assert found.sharding.is_equivalent_to(rows, 1)
        assert_close(found, np.sin(X) + X * np.cos(X) + 2, 1e-6)
    assert_close(di.prepare_hvp(f, x, data)(x, data, tangent=X), HESSIAN @ X, 1e-5)
    assert_close(di.prepare_hessian(f, x, data)(x, data), HESSIAN, 1e-5)


@LIBRARIES
@pytest.mark.parametrize("chunk_size", [None, 2])
def test_seeds_are_spread(xp, chunk_size, cpus):
    backend = di.JAX(device=cpus[:3], chunk_size=chunk_size)
    assert_close(di.prepare_hessian(loss_with(xp), X, backend=backend)(X), HESSIAN)
    found = di.jacobian(xp.sin, jax.device_put(X, cpus[0]), backend=backend)
    assert found.devices() == {cpus[0]}
    assert_close(found, np.diag(np.cos(X)), 1e-6)


def test_a_numpy_argument_that_jax_has_seen_in_32_bits(cpus):
    x = X.copy()
    rounded = jax.device_put(x, NamedSharding(Mesh(np.array(cpus), ("rows",)), PartitionSpec("rows")))
    assert_close(di.prepare_jacobian(np.sin, x, backend=di.JAX(device=cpus))(x), np.diag(np.cos(X)))
    assert rounded.dtype == np.float32


def test_numpy_code_needs_no_shardings_on_explicit_axes(cpus):
    mesh = Mesh(np.array(cpus), ("rows",), axis_types=(AxisType.Explicit,))
    x = jax.device_put(X, NamedSharding(mesh, PartitionSpec("rows")))

    def f(x):
        return np.dot(x, x) + np.sum(np.diff(x)) if x[0] > 0 else x[0]

    for found in (di.prepare_gradient(f, x)(x), di.gradient(f, x)):
        assert found.sharding.is_equivalent_to(x.sharding, 1)
        assert_close(found, 2 * X + np.eye(8)[-1] - np.eye(8)[0], 1e-6)


def test_each_device_takes_its_share_of_the_seeds(cpus):
    (images,) = di.JAX(device=cpus).batch(lambda seeds: [2 * seeds[0]], [jnp.eye(8)])
    assert [shard.data.shape for shard in images.addressable_shards] == [(2, 8)] * 4


PROCESS = """
import sys
import jax
import numpy as np
import diface as di

jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1],
                           cluster_detection_method="deactivate", initialization_timeout=120)
x = np.linspace(0.1, 1, 6)
backend = di.JAX(device=jax.devices())
assert jax.device_count() == 2

def f(x):
    return np.sum(np.exp(x))

np.testing.assert_allclose(di.prepare_hessian(f, x, backend=backend)(x), np.diag(np.exp(x)), 1e-12)
np.testing.assert_allclose(di.jacobian(np.exp, x, backend=backend), np.diag(np.exp(x)), 1e-12)
local = di.jacobian(jax.numpy.exp, jax.numpy.asarray(x), backend=backend)
np.testing.assert_allclose(local, np.diag(np.exp(x)), 1e-6)

rows = jax.NamedSharding(jax.sharding.Mesh(np.array(jax.devices()), ("rows",)), jax.P("rows"))
sharded = jax.make_array_from_callback(x.shape, rows, lambda index: x[index].astype(np.float32))
gradient = di.prepare_gradient(f, sharded)(sharded)
assert gradient.sharding.is_equivalent_to(rows, 1)
(shard,) = gradient.addressable_shards
np.testing.assert_allclose(shard.data, np.exp(x)[shard.index], 1e-6)
"""


def test_two_processes():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", PROCESS, address, str(rank)],
            env={**os.environ, **settings},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        for process in processes:
            errors = process.communicate(timeout=180)[1]
            assert process.returncode == 0, errors
    finally:
        for process in processes:
            process.kill()


@pytest.mark.gpu
@LIBRARIES
def test_float64_on_a_gpu(xp):
    backend = di.JAX(device="gpu")
    for found in (
        di.hessian(loss_with(xp), X, backend=backend),
        di.prepare_hessian(loss_with(xp), X, backend=backend)(X),
    ):
        assert type(found) is np.ndarray
        assert_close(found, HESSIAN, 1e-13)
    assert not jax.config.jax_enable_x64


@pytest.mark.gpu
@LIBRARIES
def test_gpu_arrays_stay_there(xp):
    x = jax.device_put(X, jax.devices("gpu")[0])
    prepared = di.prepare_gradient(loss_with(xp), x)
    with jax.transfer_guard("disallow_explicit"):
        assert prepared(x).devices() == x.devices()


@pytest.mark.gpu
def test_numpy_code_has_exact_float32_products_on_a_gpu():
    a = np.random.default_rng(0).normal(size=(256, 256)).astype(np.float32)
    found = di.prepare_gradient(lambda x: np.sum(np.dot(a, x) ** 2), a, backend=di.JAX(device="gpu"))(a)
    wide = a.astype(float)
    assert_close(found, 2 * wide.T @ wide @ wide, 1e-5)
