"""diface's own tape: record, transform, run."""

from diface_tape.backend import Tape

__all__ = ["Tape"]
