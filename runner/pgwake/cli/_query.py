"""What the subcommands that wrap a query share."""

import contextlib
import io
import json
import sys
from collections.abc import Iterator
from typing import Any, LiteralString

import click
import psycopg

from pgwake.database import connection
from pgwake.errors import Error, one_line

Connection = psycopg.Connection[Any]
Row = dict[str, Any]

_MISSING = (
    psycopg.errors.InvalidSchemaName,
    psycopg.errors.UndefinedTable,
    psycopg.errors.UndefinedColumn,
    psycopg.errors.UndefinedFunction,
)


@contextlib.contextmanager
def connect(dsn: str | None) -> Iterator[Connection]:
    """The database's notices are shown at the end, and only after success: they may tell of work that was undone."""
    notices: list[str] = []
    try:
        with connection.connect(dsn) as conn:
            conn.add_notice_handler(lambda notice: notices.append(_notice(notice)))
            yield conn
    except _MISSING as error:
        if error.diag.context:  # it was raised inside a function, such as a user's trigger
            raise
        raise Error("pgwake is not installed in this database, or is outdated. Run: pgwake migrate") from None
    except UnicodeEncodeError:
        raise Error("an argument is not valid UTF-8. Check the terminal's encoding.") from None
    for notice in notices:
        remark(notice)


def _notice(notice: psycopg.errors.Diagnostic) -> str:
    text = ". ".join(filter(None, [notice.message_primary, notice.message_hint]))
    return one_line(f"{(notice.severity_nonlocalized or 'notice').lower()}: {text}")


@contextlib.contextmanager
def transaction(dsn: str | None) -> Iterator[Connection]:
    with connect(dsn) as conn, conn.transaction():
        yield conn


@contextlib.contextmanager
def snapshot(conn: Connection) -> Iterator[None]:
    """A transaction whose queries all see the database as it was at one moment."""
    with conn.transaction():
        conn.execute("set transaction isolation level repeatable read, read only; set local jit = off")
        yield


def rows(conn: Connection, query: LiteralString, *values: object) -> list[Row]:
    """Rows travel as JSON, which no DateStyle alters and which can hold any time that PostgreSQL can."""
    return [row for (row,) in conn.execute(f"select pg_catalog.to_json(q) from ({query}) q", values)]


def moment(conn: Connection, given: str | float | None) -> str | None:
    """A time stays as it is. Seconds count back from the database's clock."""
    if not isinstance(given, float):
        return given
    at: str = rows(conn, "select wake.now() - %s * interval '1 second' as at", given)[0]["at"]
    return at


def show(text: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
        if not sys.stdout.encoding.lower().startswith("utf"):
            text = text.replace("✓", "+").replace("✗", "x")
    click.echo(text)


def remark(text: str) -> None:
    """Tell the user something on standard error, where it cannot spoil a table or JSON that a program reads."""
    click.echo(text, err=True)


def show_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))
