"""diface's finite-difference backend."""

from diface_finite_diff.backend import FiniteDiff

__all__ = ["FiniteDiff"]
