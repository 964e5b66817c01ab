"""What history keeps of a SQL command: its notices, its command tags and its error."""

import re
from collections import deque

import psycopg
from psycopg.pq.abc import PGresult

from pgwake.errors import quotes_a_row

_MOST_CHARACTERS = 8000
# In an error's context, COPY and the JSON parser quote their input after its position.
_INPUT_LINE = re.compile(r"(?m)^((?:COPY |.*JSON)[^:\n]*, \w+ \d+[^:\n]*):(?s:.*)")


def _cut(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + " [... cut]"


def describe(error: psycopg.Error) -> str:
    report = error.diag
    message = _cut(str(error).strip())
    lines = [f"{message} (SQLSTATE {error.sqlstate})" if error.sqlstate else message]
    detail = None if quotes_a_row(error.sqlstate or "") else report.message_detail
    context = _INPUT_LINE.sub(r"\1", report.context or "")
    for label, text in (("DETAIL", detail), ("HINT", report.message_hint), ("CONTEXT", context)):
        if text:
            lines.append(f"{label}: {_cut(text)}")
    return "\n".join(lines)


class Transcript:
    """All the notices are listed before all the tags, because libpq does not keep the order between the two."""

    def __init__(self, preface: str | None = None, tags_to_skip: int = 0) -> None:
        """`tags_to_skip` counts the runner's own statements, which are sent ahead of the command."""
        self.results = 0
        self._preface = [preface] if preface else []
        self._tags_to_skip = tags_to_skip
        self._tags: deque[str] = deque(maxlen=500)
        self._notices: deque[tuple[bytes, bytes]] = deque(maxlen=500)
        self._notice_count = 0

    def remark(self, text: str) -> None:
        """Something that the runner has done on the command's behalf."""
        self._preface.append(text)

    def notice(self, severity: bytes, message: bytes) -> None:
        self._notices.append((severity, message))
        self._notice_count += 1

    def result(self, result: PGresult) -> None:
        self.results += 1
        if self.results > self._tags_to_skip and (tag := result.command_status):
            self._tags.append(tag.decode())

    def text(self, encoding: str) -> str | None:
        """`encoding` is the session's. The server tells of a change to it only after the command has ended."""
        decoded = ([part.decode(encoding, "backslashreplace") for part in notice] for notice in self._notices)
        notices = [f"{severity}: {_cut(message)}" for severity, message in decoded]
        dropped = self._notice_count - len(self._notices)
        cut = [f"[{dropped} earlier notices cut]"] if dropped else []
        return "\n".join([*self._preface, *cut, *notices, *self._tags]) or None
