"""Rows of text as a table, for a terminal or a notebook. The first row is the heading."""

import html
from collections.abc import Sequence


def as_text(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def as_html(rows: Sequence[Sequence[str]]) -> str:
    def row_of(cells: Sequence[str], tag: str) -> str:
        inner = "".join(f'<{tag} style="text-align:left">{html.escape(cell)}</{tag}>' for cell in cells)
        return f"<tr>{inner}</tr>"

    return f"<table>{row_of(rows[0], 'th')}{''.join(row_of(row, 'td') for row in rows[1:])}</table>"


def number(value: complex) -> str:
    return f"{value:.10g}"


def reason(error: BaseException) -> str:
    """An error's class and message, on one line."""
    return f"{type(error).__name__}: {' '.join(str(error).split()):.300}"
