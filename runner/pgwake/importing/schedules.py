"""Where cron and pg_cron read a schedule differently from pgwake. Whether a schedule is good, the database says."""

import re

import psycopg

from pgwake.errors import Error, from_database
from pgwake.importing.plan import Connection

# cron stops reading after a macro, after five fields, or at a "#". sql/pg_cron/10_arguments.sql has the same rules.
_READ_BY_CRON = re.compile(r"(?!@every)@[a-z]+|(?:[0-9*]\S* ){2}(?:\S+ ){2}[^\s#]+", re.IGNORECASE)
_RANGE = re.compile(r"\b([0-9a-z]{1,9})-([0-9a-z]{1,9})\b")
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_WEEKDAYS = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"]
_POSITIONS = {name: n for n, name in enumerate(_MONTHS, 1)} | {name: n for n, name in enumerate(_WEEKDAYS)}


class CannotCarryOver(Error):
    """A schedule that cron accepts, but that no job can follow."""


def _position(value: str) -> int | None:
    return int(value) if value.isdigit() else _POSITIONS.get(value[:3])


def _ask(conn: Connection, schedule: str, timezone: str) -> None:
    try:
        conn.execute("select wake.next_slot(%s, timezone => %s)", [schedule, timezone])
    except psycopg.errors.InvalidParameterValue as error:
        never = (error.diag.message_primary or "").endswith("never matches")
        raise (CannotCarryOver if never else Error)(str(from_database(error))) from None


def check_zone(conn: Connection, timezone: str) -> None:
    _ask(conn, "@daily", timezone)


def carry_over(conn: Connection, written: str, timezone: str) -> tuple[str, str | None]:
    """The schedule that means to pgwake what `written` means to cron, and a warning if the two differ."""
    line = " ".join(written.split())
    kept = match[0] if (match := _READ_BY_CRON.match(line)) else line
    if kept.lower() in ("@reboot", "@restart"):
        raise CannotCarryOver(f"{kept} names no time. Start that command from a service or a start-up script.")
    _ask(conn, kept, timezone)

    for ends in _RANGE.finditer(kept.lower()):
        first, last = map(_position, ends.groups())
        if first is not None and last is not None and first > last:
            raise CannotCarryOver(
                f"the range {ends[0]} runs backwards: cron does not wrap it around, and pgwake would. "
                "Write a list, as in 22-23,0-2 or SAT,SUN."
            )
    if kept == line:
        return written, None
    return kept, f"schedule {line!r} is imported as {kept!r}, since cron ignores the rest."
