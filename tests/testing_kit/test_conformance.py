"""Our own backends go through the public suite, and the suite catches broken ones."""

import numpy as np
import pytest

import diface as di
from diface.testing import SCENARIOS, Scenario, check_backend
from support import EXECUTORS
from testing_kit import adapters

BY_NAME = {scenario.name: scenario for scenario in SCENARIOS}


def required(scenario):
    """A backend of ours may not decline what a third party's may."""
    return Scenario(**{**vars(scenario), "optional": False})


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize("backend", [*EXECUTORS, "jax"], ids=["numpy", "native", "jax"])
def test_the_exact_backends(backend, scenario):
    check_backend(backend, required(scenario), rtol=1e-12)


@pytest.mark.parametrize(
    "backend",
    [
        *(di.FiniteDiff(method) for method in ("central", "forward", "richardson", "complex")),
        di.Tape(mode="forward", compile=False),
        di.Tape(mode="reverse", compile=False, chunk_size=2),
        di.SecondOrder("finite_diff", di.Tape(compile=False)),
        di.Sparse(di.Tape(compile="numpy")),
        "auto",
    ],
    ids=[
        "central",
        "forward",
        "richardson",
        "complex",
        "tape forward",
        "tape reverse",
        "mixed",
        "sparse",
        "auto",
    ],
)
def test_the_other_backends(backend):
    check_backend(backend, map(required, SCENARIOS))


def test_torch():
    pytest.importorskip("torch")
    check_backend("torch", map(required, SCENARIOS), rtol=1e-12)


@pytest.mark.parametrize("backend", [adapters.ForwardOnly(), adapters.ReverseOnly()], ids=repr)
def test_one_kind_of_product_gives_every_operator(backend):
    check_backend(backend, map(required, SCENARIOS), rtol=1e-12)


@pytest.mark.parametrize(
    ("backend", "scenario", "message"),
    [
        (adapters.StalePreparation(), "gradient", r"prepared at another point: result\[0\] is"),
        (adapters.MissingConjugate(), "complex gradient", r"is 1.6-1j, not 1.6\+1j"),
        (adapters.Transposing(), "square jacobian", r"result\[0, 1\] is"),
        (adapters.ChangedInput(), "gradient", "changed its input"),
        (adapters.SharedBuffer(), "gradient", "after a later call"),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, di.Backend) else "",
)
def test_a_broken_adapter_is_caught(backend, scenario, message):
    check_backend(adapters.Differences(), BY_NAME[scenario])
    with pytest.raises(AssertionError, match=f"{scenario}: .*{message}"):
        check_backend(backend, BY_NAME[scenario])


def test_every_failure_is_listed_and_the_scenarios_stay_as_they_were():
    before = BY_NAME["gradient"].args[0].copy()
    with pytest.raises(AssertionError, match=r"(?s)fails \d+ of the scenarios.*pullback: .*gradient: "):
        check_backend(adapters.ChangedInput())
    assert np.array_equal(BY_NAME["gradient"].args[0], before)


def test_only_an_optional_scenario_may_be_declined():
    class Declining(di.Backend):
        def forward(self, f, xs):
            raise NotImplementedError("not today")

    check_backend(Declining(), BY_NAME["complex gradient"])
    with pytest.raises(AssertionError, match="raised NotImplementedError: not today"):
        check_backend(Declining(), BY_NAME["gradient"])


def test_a_scenario_of_ones_own():
    check_backend("tape", Scenario("sine", "derivative", np.sin, (0.0,), 1.0, prepare_at=(1.0,)))
    with pytest.raises(AssertionError, match="sine: derivative: result is 1, not 2"):
        check_backend("tape", Scenario("sine", "derivative", np.sin, (0.0,), 2.0))
