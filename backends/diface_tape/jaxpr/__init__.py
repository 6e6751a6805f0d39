"""JAX code on the tape: it is traced to a jaxpr, whose equations are replayed as primitives."""
