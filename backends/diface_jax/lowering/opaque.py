"""The tape's opaque operations in JAX."""

from typing import Any

from diface.protocol import Opaque
from diface_jax.lowering.evaluate import lowers
from diface_jax.opaque import apply


@lowers("opaque")
def _opaque(*arrays: Any, operation: Opaque) -> Any:
    return apply(operation, list(arrays))
