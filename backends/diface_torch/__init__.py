"""PyTorch as a backend, on ``torch.func``."""

from diface import BackendUnavailableError

try:
    import torch  # noqa: F401
except ImportError as error:
    raise BackendUnavailableError(
        "The torch backend needs PyTorch. Install the extra 'diface[torch]', or use another backend."
    ) from error

from diface_torch.backend import Torch

__all__ = ["Torch"]
