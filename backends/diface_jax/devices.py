"""Where a computation runs."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax

from diface import BackendUnavailableError
from diface.protocol import Arrays, is_tracer, library_of


def find_devices(device: Any) -> list[Any]:
    """The devices that the ``device`` option names. Empty for None."""
    if device is None or isinstance(device, jax.Device):
        return [] if device is None else [device]
    try:
        platform, _, number = device.partition(":")
        return [jax.local_devices(backend=platform)[int(number or 0)]]
    except (AttributeError, IndexError, RuntimeError, ValueError):
        raise BackendUnavailableError(
            f"JAX has no device {device!r} here; it finds {jax.devices()}. For an NVIDIA GPU install the extra "
            "'diface[cuda]', or leave out device= to compute where the arguments are."
        ) from None


def target_device(device: Any, arrays: Arrays) -> Any:
    """The device to move the arguments to, or None where they settle it themselves."""
    if device is not None:
        return find_devices(device)[0]
    if any(library_of(array) == "jax" for array in arrays) or jax.default_backend() == "cpu":
        return None
    return jax.local_devices(backend="cpu")[0]


@contextlib.contextmanager
def place(device: Any, arrays: Arrays) -> Iterator[Arrays]:
    target = target_device(device, arrays)
    if target is None:
        yield arrays
        return
    with jax.default_device(target):
        yield [
            jax.device_put(a, target) if library_of(a) == "jax" and not is_tracer(a) else a for a in arrays
        ]
