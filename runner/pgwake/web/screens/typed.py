"""Turns what was typed into the job form into values for the database, or into a refusal beside its field."""

import contextlib
import re
from collections.abc import Iterator, Mapping

import psycopg

from pgwake.web import failure
from pgwake.web.database import Row
from pgwake.web.screens import fields
from pgwake.web.screens.fields import FIELDS, WHEN
from pgwake.web.visit import Visit

_TIME = re.compile(
    r"(?P<clock>[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}(?:[ T]+[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?(?: ?[AP]M)?)?)"
    r" *(?P<utc>Z|UTC|GMT)? *(?P<offset>[+-][0-9]{1,2}(?::?[0-9]{2})?)?",
    re.IGNORECASE,
)
_LACKS_A_UNIT = re.compile(r"^[^A-Za-z]*$|[A-Za-z ][0-9.]*[0-9]$")  # PostgreSQL takes the 30 of "1 hour 30" as seconds
_NOT_A_TIME = failure.Refusal(
    "a time must start with its year, month and day, and end there or with an offset",
    "Write it as in 2027-01-31 09:00, or 2027-01-31 09:00 +03:00.",
)
_NO_UNIT = failure.Refusal("a length of time needs its unit", "Write it as in 30 seconds, 10 minutes or 2 hours.")
_PASSED = failure.Refusal("that time has passed", "Give a later one. Running at once is a choice of its own.")
_NO_CHOICE = failure.Refusal("the job needs a time to run", "Choose when it is to run.")
_TWO_CHOICES = failure.Refusal("more than one way to run it is filled in", "Choose one of them.")
_NOT_OF_ITS_TYPE = {
    "int": failure.Refusal("this is not a whole number, or is far too large"),
    "interval": failure.Refusal("this is not a length of time", _NO_UNIT.hint),
    "timestamptz": failure.Refusal("there is no such time", "Check its month, day and hour."),
    "jsonb": failure.Refusal("this is not JSON", 'Write it as in {"name": "value"}, with double quotes.'),
}


class Refused(Exception):
    def __init__(self, column: str | None, refusal: failure.Refusal) -> None:
        self.column = column
        self.refusal = refusal


@contextlib.contextmanager
def as_refusal(visit: Visit, column: str | None, edited: list[str]) -> Iterator[None]:
    """Turns the database's error into a refusal of this field, or else of the field that its message names."""
    try:
        with visit.db.attempt():
            yield
    except psycopg.Error as error:
        if error.diag.constraint_name == "jobs_name_key":
            raise Refused("name", failure.Refusal("another job already has this name", "Choose another.")) from None
        said = failure.refusal(error, visit.clock)
        refusal = failure.Refusal(fields.with_labels(said.message), fields.with_labels(said.hint), said.status)
        raise Refused(column or fields.named_in(error.diag.message_primary or "", edited), refusal) from None


def use_zone(visit: Visit, zone: object) -> None:
    """From here on, times are read and written on that zone's clock."""
    zone = str(zone or "UTC")
    with as_refusal(visit, "timezone", []):
        visit.db.execute("select wake.next_slot('@daily', timezone => %(zone)s)", zone=zone)  # it refuses a bad one
        visit.db.execute("select pg_catalog.set_config('timezone', %(zone)s, true)", zone=zone)
    visit.use_zone(zone)


def time_for_database(column: str, text: str) -> str:
    """PostgreSQL would take 01/05/27 for some day, and UTC+3 for three hours west, which is not what people mean."""
    if not (time := _TIME.fullmatch(text.strip())):
        raise Refused(column, _NOT_A_TIME)
    return f"{time['clock']} {time['offset'] or ('+00' if time['utc'] else '')}".strip()


def when_of(values: Mapping[str, str]) -> list[str]:
    """The choices that these values fill in."""
    if values["schedule"].strip().lower() == "@manual":
        return ["manual"]
    return [when for when, (_, column) in WHEN.items() if column and values[column].strip()]


def with_choice(typed: Mapping[str, str], when: str, may_lack_a_time: bool = False) -> dict[str, str]:
    """What was typed, without the fields of the other choices. Running at once is never assumed."""
    if when not in WHEN:
        if len(filled := when_of(typed)) != 1:
            raise Refused("when", _TWO_CHOICES if filled else _NO_CHOICE)
        [when] = filled
    own = WHEN[when][1]
    if own and not typed[own].strip() and not (may_lack_a_time and when == "once"):
        raise Refused(own, failure.Refusal(f"“{FIELDS[own].label}” is empty", "Fill it in, or choose another way."))
    others = {column: "" for _, column in WHEN.values() if column and column != own}
    return {**typed, **others, **({"schedule": "@manual"} if when == "manual" else {})}


def _checked_value(visit: Visit, column: str, value: object) -> object:
    kind = FIELDS[column].type
    if kind == "timestamptz":
        value = time_for_database(column, str(value))
    if kind == "interval" and value != "0" and _LACKS_A_UNIT.search(str(value)):
        raise Refused(column, _NO_UNIT)
    try:
        with as_refusal(visit, column, []):
            visit.db.execute(f"select %(value)s::{kind} is null", value=value)
    except Refused as refused:
        raise Refused(column, _NOT_OF_ITS_TYPE.get(kind, refused.refusal)) from None
    if column == "schedule":
        with as_refusal(visit, column, []):
            visit.db.execute("select wake.next_slot(%(value)s)", value=value)
    if (
        column == "next_due_at"
        and visit.db.row("select %(at)s::timestamptz <= wake.now() as is_past", at=value)["is_past"]
    ):
        raise Refused(column, _PASSED)
    return value


def checked(visit: Visit, typed: Mapping[str, str], columns: list[str]) -> Row:
    """The values of these fields. Each is tried alone first, because PostgreSQL's own errors name no column."""
    if any(column == "timezone" or FIELDS[column].type == "timestamptz" for column in columns):
        use_zone(visit, FIELDS["timezone"].value(typed["timezone"]))
    values = {column: FIELDS[column].value(typed[column]) for column in columns}
    return {column: value and _checked_value(visit, column, value) for column, value in values.items()}
