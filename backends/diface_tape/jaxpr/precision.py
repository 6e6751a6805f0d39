"""When JAX code has to run with 64-bit numbers."""

import contextlib
from typing import Any

import jax
import numpy as np

from diface.protocol import Arrays, is_tracer, library_of


def needs_64_bits(arrays: Arrays, n_active: int) -> bool:
    """Whether a variable, or a JAX array among the data, is that wide.

    JAX code rounds NumPy data to the user's setting, as in a plain call of it. Inside a JAX transformation
    only its own arrays count, since it has settled the precision already.
    """
    deciding = [array for array in arrays if is_tracer(array)] or [
        array for i, array in enumerate(arrays) if i < n_active or library_of(array) == "jax"
    ]
    return any(getattr(array, "dtype", np.dtype(float)) in (np.float64, np.complex128) for array in deciding)


def precision(x64: bool) -> Any:
    """A context with 64 bits if they are needed, and otherwise with the user's own setting."""
    return jax.enable_x64(True) if x64 and not jax.config.jax_enable_x64 else contextlib.nullcontext()
