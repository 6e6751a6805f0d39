"""Jacobians whose seeds stay mostly zero."""

import numpy as np
import pytest

import diface as di
from diface_tape.executors.numpy_code import interpret
from diface_tape.passes import compress as compression
from diface_tape.passes.linearize import linearize, variable
from native.programs import RandomProgram, assert_agree, program_of
from support import EXECUTORS, assert_close


def jacobian_of(random, reverse):
    def build(x, other):
        x = variable(x)
        tape = linearize([x], random(x, other)[:1], [])[2]
        tape = tape.transposed if reverse else tape
        (seed,) = tape.inputs
        count = min(seed.size, 12)
        return tape.apply([np.eye(count, seed.size).reshape(count, *seed.shape)], batched=True)

    return build


@pytest.mark.parametrize("seed", range(40))
def test_compression_changes_no_number(monkeypatch, seed):
    monkeypatch.setattr(compression, "_MIN_SIZE", 0)
    monkeypatch.setattr(compression, "_FEW_SEEDS", 1)
    monkeypatch.setattr(compression, "_POSITION_COST", 1 + seed % 3)
    monkeypatch.setattr(compression, "_cost", lambda candidate: candidate is program)
    random = RandomProgram(seed)
    for reverse in False, True:
        program = program_of(jacobian_of(random, reverse), random.arrays)
        (got,), (want,) = (interpret(p, random.arrays) for p in (compression.compress(program), program))
        assert_close(got, want, 1e-11)


@pytest.mark.parametrize("seed", range(40, 52))
def test_native_jacobians_of_random_programs(seed):
    random = RandomProgram(seed)
    assert_agree(jacobian_of(random, seed % 3 == 0), *random.arrays)


def stencil(u):
    du = np.zeros_like(u)
    du[1:] = np.where(u[1:] > 0, np.sqrt(u[1:]), 0.0) * u[:-1]
    return du


def test_only_the_result_holds_the_zeros():
    build = jacobian_of(lambda x, y: [x * x * y], reverse=False)
    program = compression.compress(program_of(build, [np.ones(9000)] * 2))
    assert sum(node.op.fresh and node.size > 9000 for node in program.nodes) == 1


@pytest.mark.parametrize("backend", EXECUTORS, ids=["numpy", "native"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_banded_jacobian_with_unselected_nans(backend, dtype):
    u = np.random.default_rng(0).normal(size=200).astype(dtype)
    root = np.sqrt(abs(u[1:]))
    want = np.diag((u[1:] > 0) * root, -1) + np.diag([0, *((u[1:] > 0) * u[:-1] / (2 * root))])
    got = di.prepare_jacobian(stencil, np.ones_like(u), backend=backend)(u)
    assert got.dtype == dtype
    assert_close(got, want, 100 * np.finfo(dtype).eps)
