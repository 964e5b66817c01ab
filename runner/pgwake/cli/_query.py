"""What the subcommands that wrap a query share."""

import contextlib
import io
import json
import sys
from collections.abc import Iterator
from typing import Any, LiteralString

import click
import psycopg

from pgwake import connection
from pgwake.errors import Error

Connection = psycopg.Connection[Any]
Row = dict[str, Any]

_MISSING = (psycopg.errors.InvalidSchemaName, psycopg.errors.UndefinedTable, psycopg.errors.UndefinedFunction)


@contextlib.contextmanager
def transaction(dsn: str | None) -> Iterator[Connection]:
    try:
        with connection.connect(dsn) as conn, conn.transaction():
            yield conn
    except _MISSING:
        raise Error("pgwake is not installed in this database, or is outdated. Run: pgwake migrate") from None
    except UnicodeEncodeError:
        raise Error("an argument is not valid UTF-8. Check the terminal's encoding.") from None


def rows(conn: Connection, query: LiteralString, *values: object) -> list[Row]:
    """Rows travel as JSON, which no DateStyle alters and which can hold any time that PostgreSQL can."""
    return [row for (row,) in conn.execute(f"select pg_catalog.to_json(q) from ({query}) q", values)]


def show(text: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
        if not sys.stdout.encoding.lower().startswith("utf"):
            text = text.replace("✓", "+").replace("✗", "x")
    click.echo(text)


def show_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))
