"""Puts what went wrong into words, with the way out."""

from dataclasses import dataclass
from http import HTTPStatus

import psycopg
from starlette.exceptions import HTTPException

from pgwake.errors import ConnectionFailed, Error, from_database
from pgwake.web import wording
from pgwake.web.times import Clock

_MISSING = (
    psycopg.errors.InvalidSchemaName,
    psycopg.errors.UndefinedTable,
    psycopg.errors.UndefinedColumn,
    psycopg.errors.UndefinedFunction,
)


@dataclass(frozen=True)
class Failure:
    status: int
    title: str
    advice: str
    detail: str = ""
    """In the database's own words."""


@dataclass(frozen=True)
class Refusal:
    """The database's answer to a change that it would not make."""

    message: str
    hint: str = ""
    status: int = 422


def refusal(error: psycopg.Error, clock: Clock) -> Refusal:
    """A lost connection is no refusal, since the change may have been made. That error is raised again."""
    if isinstance(from_database(error), ConnectionFailed):
        raise error
    if isinstance(error, psycopg.errors.LockNotAvailable):
        return Refusal("an open transaction locks this job", "Nothing was changed. Try again when it has ended.")
    if isinstance(error, psycopg.IntegrityError) and error.diag.constraint_name and not error.diag.message_hint:
        rule = f"the database's own rule “{error.diag.constraint_name}” does not allow this"
        return Refusal(rule, f"That is a constraint of the table {error.diag.table_name}.")
    message = wording.message((error.diag.message_primary or str(error))[:2000], clock)
    hint = wording.hint((error.diag.message_hint or error.diag.message_detail or "")[:2000], clock)
    return Refusal(message, hint, 403 if isinstance(error, psycopg.errors.InsufficientPrivilege) else 422)


def of(error: psycopg.Error | Error | HTTPException) -> Failure:
    if isinstance(error, HTTPException):
        if error.detail != HTTPStatus(error.status_code).phrase:
            return Failure(error.status_code, "That cannot be done", error.detail)
        if error.status_code == 404:
            return Failure(404, "There is no such page", "Check the address, or start again from the overview.")
        return Failure(error.status_code, error.detail, "Start again from the overview.")

    said = from_database(error) if isinstance(error, psycopg.Error) else error
    if isinstance(said, ConnectionFailed):
        advice = "Check that PostgreSQL is running, and that it accepts this login."
        return Failure(503, "The database cannot be reached", advice, str(said))
    if isinstance(error, _MISSING):
        return Failure(
            503, "pgwake is not installed in this database, or is outdated", "Run: pgwake migrate", str(said)
        )
    if isinstance(error, psycopg.errors.InsufficientPrivilege):
        return Failure(403, "This role may not see the jobs", "It needs the level read, or a higher one.", str(said))
    if isinstance(error, psycopg.errors.QueryCanceled | psycopg.errors.LockNotAvailable):
        advice = "It was stopped, to spare the database, and will be tried again."
        return Failure(503, "The query took too long", advice, str(said))
    if isinstance(error, psycopg.DataError):
        return Failure(400, "The database refused a value", "Check the address, or what you typed.", str(said))
    return Failure(500, "The database reported an error", "Its own log may say more.", str(said))
