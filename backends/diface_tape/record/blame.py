"""Reading a traceback, to tell the user's errors from those that recorded values provoke."""

import dis
import linecache
import os
from types import TracebackType

from diface.protocol import is_library_file


def _entries(error: BaseException) -> list[TracebackType]:
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def _is_users(entry: TracebackType) -> bool:
    frame = entry.tb_frame
    own = str(frame.f_globals.get("__name__")).partition(".")[0].partition("_")[0] == "diface"
    return not own and not is_library_file(frame.f_code.co_filename)


def raised_by_user(error: BaseException) -> bool:
    """Whether a ``raise`` or an ``assert`` in the user's own code is where the error came from."""
    last = _entries(error)[-1]
    return _is_users(last) and dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


def failing_line(error: BaseException) -> str:
    entries = _entries(error)
    entry = ([entry for entry in entries if _is_users(entry)] or entries)[-1]
    filename = entry.tb_frame.f_code.co_filename
    source = linecache.getline(filename, entry.tb_lineno).strip()
    return f"at {os.path.basename(filename)}:{entry.tb_lineno}   {source}".rstrip()
