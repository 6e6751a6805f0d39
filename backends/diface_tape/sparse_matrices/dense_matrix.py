"""The stand-in for ``np.matrix``, which SciPy's older sparse classes return from sums and ``todense``."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from diface_tape.graph import Term
from diface_tape.record.composite import SPECIAL, Composite
from diface_tape.record.values import plain
from diface_tape.record.views import as_array

_GIVE_ARRAYS = {np.array, np.asarray, np.ravel, np.diag, np.shape, np.ndim, np.size, np.linalg.norm}


class RecordedMatrix(Composite):
    stands_for = np.matrix
    way_out = (
        "Convert it with np.asarray first, or use SciPy's sparse arrays in place of its sparse matrices."
    )
    ndim = 2

    def __init__(self, array: Any) -> None:
        self.A = as_array(np.atleast_2d(array))
        self.shape, self.dtype = self.A.shape, self.A.dtype

    def parts(self) -> list[Any]:
        return [self.A]

    def around(self, parts: list[Any]) -> Any:
        return parts[0].view(np.matrix)

    def read(self) -> Term:
        return self.A.read()

    A1 = property(lambda self: self.A.ravel())
    T = property(lambda self: RecordedMatrix(self.A.T))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        part, shape = self.A[key], np.broadcast_to(False, self.shape).view(np.matrix)[plain(key)].shape
        return RecordedMatrix(part.reshape(shape)) if shape else part

    def __getattr__(self, name: str) -> Any:
        if name in ("sum", "mean"):
            reduce = getattr(self.A, name)
            return lambda axis=None: reduce() if axis is None else RecordedMatrix(reduce(axis, keepdims=True))
        if name in ("ravel", "flatten", "reshape", "transpose", "copy"):
            return lambda *args: RecordedMatrix(getattr(self.A, name)(*args))
        if name in ("tolist", "item", "size"):
            return getattr(self.A, name)
        raise AttributeError(f"A RecordedMatrix has no attribute {name!r}")

    def __neg__(self) -> "RecordedMatrix":
        return RecordedMatrix(-self.A)

    @classmethod
    def call(
        cls, function: Any, rule: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        arrays = [arg.A if isinstance(arg, cls) else arg for arg in args]
        if function in _GIVE_ARRAYS or getattr(function, "__module__", "").startswith("scipy.sparse"):
            return rule(*arrays, **kwargs)
        if isinstance(function, np.ufunc) or function in (np.squeeze, np.transpose):
            return cls(rule(*arrays, **kwargs))
        if function in (np.sum, np.mean):
            return getattr(args[0], function.__name__)(*args[1:], **kwargs)
        if getattr(function, "__module__", "").startswith(("numpy", "scipy")):
            raise cls(np.zeros(1)).no_rule(function.__name__)
        return rule(*args, **kwargs)


def _operator(apply: Any, reflected: bool) -> Callable[[RecordedMatrix, Any], Any]:
    def method(self: RecordedMatrix, other: Any) -> Any:
        if isinstance(other, RecordedMatrix | np.matrix):
            other = other.A
        elif SPECIAL[type(other)]:
            return NotImplemented
        chosen = operator.matmul if apply is operator.mul and np.ndim(other) else apply
        if apply is operator.mul and np.ndim(other):
            other = np.atleast_2d(other)
        return RecordedMatrix(chosen(other, self.A) if reflected else chosen(self.A, other))

    return method


for _name in ("add", "sub", "mul", "truediv", "matmul"):
    setattr(RecordedMatrix, f"__{_name}__", _operator(getattr(operator, _name), False))
    setattr(RecordedMatrix, f"__r{_name}__", _operator(getattr(operator, _name), True))
