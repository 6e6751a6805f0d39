"""The primitives that tapes are made of."""

from diface_tape.primitives import elementwise, products  # noqa: F401  (a node's operators need them)
