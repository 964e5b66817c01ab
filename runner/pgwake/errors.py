"""The errors that users see, and how to make any text safe to show on one line."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psycopg

_PASSWORDS = re.compile(r"(?i)(?<=://)[^/\s:@]*:[^\s]*(?=@)|(?<=password=)(?:'(?:[^'\\]|\\.)*'|[^\s&]+)")
_OURS = re.compile(r"wake|^permission denied for (function|table|view)")
_HOW_TO_GET_ACCESS = (
    "The role that installed pgwake gives access with wake.grant_access(role, level): "
    "read to look, write to change jobs, and run for a runner."
)
_LONGEST = 5000  # characters; a user's trigger can raise a message of any length


class Error(Exception):
    """Something that the user can mend. Its message is one line, with the cause and the fix."""


class ConnectionFailed(Error):
    """The database could not be reached, or stopped answering."""


def printable(text: str) -> str:
    """Escape whatever could start a new line or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def without_passwords(text: str) -> str:
    return _PASSWORDS.sub("***", text)


def one_line(text: str) -> str:
    return printable(without_passwords(" ".join(text.split())))


def quotes_a_row(sqlstate: str) -> bool:
    """The detail of a violated constraint holds the row's values, which those who read a run's error may not see."""
    return sqlstate.startswith(("23", "44"))


def from_database(error: "psycopg.Error") -> Error:
    """The server's message and hint, as one line."""
    import psycopg  # an application that enqueues through another driver does without it

    message = (error.diag.message_primary or str(error))[:_LONGEST]
    hint = (error.diag.message_hint or "")[:_LONGEST]
    if isinstance(error, psycopg.errors.InsufficientPrivilege) and not hint and _OURS.search(message):
        hint = _HOW_TO_GET_ACCESS
    lost = error.sqlstate is None or error.sqlstate.startswith(("08", "57P"))
    kind = ConnectionFailed if lost and isinstance(error, psycopg.OperationalError) else Error
    return kind(one_line(f"{message}. {hint}" if hint else message))
