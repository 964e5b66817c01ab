"""`pgwake check`"""

import itertools
import sys
from collections.abc import Iterator

import click
import psycopg

from pgwake import connection
from pgwake.cli import _query
from pgwake.cli._options import dsn_option, json_option
from pgwake.errors import ConnectionFailed, Error, from_database, printable

_SHOWN = 10


def _report(problems: list[_query.Row]) -> Iterator[str]:
    for code, group in itertools.groupby(problems, lambda row: row["problem"]):
        rows = list(group)
        for row in rows[:_SHOWN]:
            job = "" if row["job_id"] is None else f"job {row['job_name'] or row['job_id']}: "
            yield f"{code}: {job}{row['detail']}"
            yield f"  {row['hint']}"
        if len(rows) > _SHOWN:
            yield f"{code}: there are more; --json lists them"


def _read(dsn: str | None) -> list[_query.Row]:
    try:
        connection.parameters(dsn)
    except Error as error:
        raise ConnectionFailed(str(error)) from None
    try:
        with _query.transaction(dsn) as conn:
            return _query.rows(conn, "select * from wake.problems")
    except psycopg.Error as error:
        raise from_database(error) from None


@click.command()
@dsn_option
@json_option
def check(dsn: str | None, as_json: bool) -> None:
    """List the problems, each with its fix.

    Exits 0 when all is well, 1 when there are problems, and 2 when it cannot connect.

    \b
    Examples:
      pgwake check
      pgwake check --json
    """
    try:
        problems = _read(dsn)
    except ConnectionFailed as error:
        click.echo(f"pgwake: {error}", err=True)
        sys.exit(2)
    if as_json:
        _query.show_json(problems)
    else:
        _query.show("\n".join(map(printable, _report(problems))) or "All is well.")
    sys.exit(1 if problems else 0)
