"""What a backend is written against. diface's own backends use nothing else."""

from diface._errors import OptionError
from diface.protocol._arrays import is_complex, is_frozen, is_inexact, is_tracer, library_of, to_numpy
from diface.protocol._backend import (
    Array,
    Arrays,
    Backend,
    Compiled,
    Executable,
    Function,
    LinearMap,
    Task,
    Value,
    check_options,
    chunk_length,
)
from diface.protocol._dependence import Dependence
from diface.protocol._location import describe_line, explain, is_library_file, is_own_module, user_line, warn
from diface.protocol._opaque import Opaque
from diface.protocol._tracing import ForeignCode, Traced, adapter
from diface.protocol._x64 import jax_in_64_bits

__all__ = [
    "Array",
    "Arrays",
    "Backend",
    "Compiled",
    "Dependence",
    "Executable",
    "ForeignCode",
    "Function",
    "LinearMap",
    "Opaque",
    "OptionError",
    "Task",
    "Traced",
    "Value",
    "adapter",
    "check_options",
    "chunk_length",
    "describe_line",
    "explain",
    "is_complex",
    "is_frozen",
    "is_inexact",
    "is_library_file",
    "is_own_module",
    "is_tracer",
    "jax_in_64_bits",
    "library_of",
    "to_numpy",
    "user_line",
    "warn",
]
