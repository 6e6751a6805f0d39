"""PyTorch as a backend, on ``torch.func``."""

from diface_torch.backend import Torch

__all__ = ["Torch"]
