"""JAX code as a tape, by way of its jaxpr."""
