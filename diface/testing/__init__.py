"""Checking derivatives: one backend against another, hand-written ones against ours, and new backends."""

from diface.testing._benchmark import benchmark
from diface.testing._claims import check_derivative
from diface.testing._compare import assert_backends_agree, compare, nan_origin
from diface.testing._conformance import check_backend
from diface.testing._report import Report
from diface.testing._scenarios import SCENARIOS, Scenario

__all__ = [
    "SCENARIOS",
    "Report",
    "Scenario",
    "assert_backends_agree",
    "benchmark",
    "check_backend",
    "check_derivative",
    "compare",
    "nan_origin",
]
