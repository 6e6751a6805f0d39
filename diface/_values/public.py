"""`tie`, `Transposed` and `ravel`, which `diface` loads on first use."""

from diface._values.ties import Transposed, tie
from diface._values.vector import ravel

__all__ = ["Transposed", "ravel", "tie"]
