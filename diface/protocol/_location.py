"""Finding the user's line, for errors and warnings."""

import functools
import linecache
import os
import site
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from types import FrameType

_OWN_PACKAGES = ("diface", "diface_finite_diff", "diface_jax", "diface_tape", "diface_torch")


@functools.cache
def _library_folders() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    folders = [paths["stdlib"], paths["purelib"], paths["platlib"], *site.getsitepackages()]
    return (*(folder + os.sep for folder in folders), "<frozen ")


def is_library_file(filename: str) -> bool:
    """Whether a file belongs to the standard library or to an installed package."""
    return filename.startswith(_library_folders())


def _foreign_frames() -> Iterator[tuple[int, FrameType]]:
    frame: FrameType | None = sys._getframe(1)
    depth = 0
    while frame is not None:
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _OWN_PACKAGES:
            yield depth, frame
        frame, depth = frame.f_back, depth + 1


def user_line() -> str:
    """Describe the innermost running line of the user's code, as ``at model.py:41   y = g(x)``."""
    frames = [frame for _, frame in _foreign_frames()]
    own = [frame for frame in frames if not is_library_file(frame.f_code.co_filename)]
    if not frames:
        return "at an unknown line"
    frame = (own or frames)[0]
    filename = frame.f_code.co_filename
    source = linecache.getline(filename, frame.f_lineno).strip()
    return f"at {os.path.basename(filename)}:{frame.f_lineno}   {source}".rstrip()


def explain(cause: str, way_out: str) -> str:
    """Build an error message from its cause, the user's line and the way out."""
    return f"{cause}\n  {user_line()}\n{way_out}"


def warn(message: str, category: type[Warning]) -> None:
    """Warn, blaming the nearest caller outside diface."""
    depth = next((depth for depth, _ in _foreign_frames()), 0)
    warnings.warn(message, category, stacklevel=depth + 1)
