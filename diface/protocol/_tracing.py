"""How the frontend and a backend that follows f with stand-in values know of each other."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

adapter: ContextVar[Callable[[Any], Any] | None] = ContextVar("diface_adapter", default=None)
"""Set while a backend records. The frontend then calls ``adapter(f)`` in place of the user's ``f``."""


class Traced:
    """Base class of a backend's own stand-in for an array. The frontend passes these through untouched."""

    __slots__ = ()

    shape: tuple[int, ...]
    dtype: Any


class ForeignCode(BaseException):
    """Signals that f is written with another array library, named by ``library``, or is better left to it.

    It is no ``Exception``, so that an ``except Exception`` inside f cannot swallow it.
    """

    def __init__(self, library: str, reason: str | None = None) -> None:
        super().__init__(library)
        self.library, self.reason = library, reason or f"f is written with {library}"
