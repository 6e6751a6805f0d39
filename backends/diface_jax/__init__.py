"""JAX as a backend: for its own code, and for NumPy code by way of the tape."""

from diface_jax.backend import JAX

__all__ = ["JAX"]
