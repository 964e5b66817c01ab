"""Rows for a terminal. Every cell is escaped, so that a job's name or error cannot drive it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from pgwake.errors import printable

_WIDEST = 60
_TIME = re.compile(r"(\d{4}-\d\d-\d\d)T(\d\d:\d\d:\d\d)(?:\.\d+)?([+-].*)")


def time(value: str) -> str:
    """A time as PostgreSQL writes it in JSON, cut to the second."""
    match = _TIME.fullmatch(value)
    return f"{match[1]} {match[2]}{match[3].removesuffix(':00')}" if match else value


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def _cell(column: str, value: Any) -> str:
    if value is None:
        return ""
    if column.endswith("_at") or column == "scheduled_for":
        return time(value)
    if column.endswith("duration"):
        return duration(value)
    text = str(value)
    text = printable(text.partition("\n")[0] if column == "error" else text)
    return text if len(text) <= _WIDEST else text[: _WIDEST - 3] + "..."


def lines(rows: Sequence[Mapping[str, Any]], columns: Sequence[str], least_widths: Mapping[str, int]) -> list[str]:
    """The heading, and then one line for each row."""
    from tabulate import tabulate  # most commands print no table

    # The heading is passed as a row, because tabulate would give each of its own headers two more spaces.
    heading = [column.replace("_", " ").upper().ljust(least_widths.get(column, 0)) for column in columns]
    cells = [[_cell(column, row[column]) for column in columns] for row in rows]
    return tabulate([heading, *cells], tablefmt="plain", disable_numparse=True, preserve_whitespace=True).split("\n")


def table(rows: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> str:
    return "\n".join(lines(rows, columns, {}))
