"""Running torch code in double precision, for `diface.testing`."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_WIDER = {torch.float16: torch.float64, torch.float32: torch.float64, torch.complex64: torch.complex128}


class InDouble(TorchFunctionMode):
    """Widens the tensors that f holds or makes, since torch's products and layers refuse mixed precisions."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        keywords = {key: _widened(value) for key, value in (kwargs or {}).items()}
        return _widened(func(*_widened(args), **keywords))


def _widened(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_widened, value))
    return value.to(_WIDER.get(value.dtype, value.dtype)) if isinstance(value, torch.Tensor) else value
