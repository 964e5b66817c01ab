"""`pgwake check`"""

import itertools
import re
import sys
from collections.abc import Iterator

import click
import psycopg

from pgwake.cli import _query
from pgwake.cli._databases import DatabaseResults, are_chosen, database_options, trust_option
from pgwake.cli._options import dsn_option, json_option
from pgwake.database import connection
from pgwake.database.listing import about
from pgwake.errors import ConnectionFailed, Error, from_database, printable
from pgwake.install import schema
from pgwake.install.migrate import applied_migrations

_SHOWN = 10

_VISIBILITY = """
select pg_catalog.row_security_active('wake.jobs') as jobs_are_filtered,
       pg_catalog.obj_description('wake._yoyo_version'::regclass, 'pg_class') as stamp"""


def _report(problems: list[_query.Row], place: str = "") -> Iterator[str]:
    """Shows the first few jobs with each problem, and then only those that need a different fix."""
    for code, rows in itertools.groupby(problems, lambda row: row["problem"]):
        fixes_shown = set()
        left_out = 0
        for count, row in enumerate(rows):
            fix = re.sub(r"(?<=[ (])-?[0-9]+(?=[;,)])", "", row["hint"])  # the same, whichever id it names
            if count >= _SHOWN and fix in fixes_shown:
                left_out += 1
                continue
            fixes_shown.add(fix)
            job = "" if row["job_id"] is None else f"job {row['job_name'] or row['job_id']}: "
            yield f"{place}{code}: {job}{row['detail']}"
            yield f"  {row['hint']}"
        if left_out:
            yield f"{place}{code}: {left_out} more, with fixes like those above; --json lists them"


def _caveats(conn: _query.Connection) -> Iterator[str]:
    """Reasons why there may be problems that wake.problems does not show."""
    [visibility] = _query.rows(conn, _VISIBILITY)
    if visibility["jobs_are_filtered"]:
        yield "row-level security may hide jobs from this role. Check as the role that installed pgwake."
    if visibility["stamp"] != schema.stamp():
        yield "the functions in schema wake are not this version's. Run pgwake migrate, or upgrade pgwake."


def _findings(conn: _query.Connection) -> tuple[list[_query.Row], list[str]]:
    """The problems and the caveats."""
    return _query.rows(conn, "select * from wake.problems"), list(_caveats(conn))


def _check_one(dsn: str | None, as_json: bool) -> int:
    """Returns the exit status."""
    try:
        with _query.transaction(dsn) as conn:
            (problems, caveats), applied = _findings(conn), applied_migrations(conn)
    except psycopg.Error as error:
        raise from_database(error) from None
    if as_json:
        _query.show_json(problems)
    elif problems:
        _query.show("\n".join(map(printable, _report(problems))))
    schema.require_current(applied)  # this version's runners would refuse to start
    for caveat in caveats:
        _query.remark(f"warning: {caveat}")
    if not problems and not as_json:
        _query.show("No problems were found." if caveats else "All is well.")
    return 1 if problems else 0


def _check_many(dsn: str | None, names: tuple[str, ...], trust_owners: tuple[str, ...], as_json: bool) -> int:
    """Returns the highest exit status that any of the databases would have by itself."""

    def read(conn: _query.Connection) -> tuple[list[_query.Row], list[str]]:
        schema.require_current(applied_migrations(conn))
        return _findings(conn)

    results = DatabaseResults(dsn, names, trust_owners, read)
    found = results.found.items()
    problems = [{"database": name} | row for name, (rows, _) in found for row in rows]
    caveats = [about(name, caveat) for name, (_, its_caveats) in found for caveat in its_caveats]
    if as_json:
        _query.show_json(problems)
    elif problems:
        lines = (line for name, (rows, _) in found for line in _report(rows, about(name, "")))
        _query.show("\n".join(map(printable, lines)))
    for caveat in caveats:
        _query.remark(f"warning: {caveat}")
    results.report_skipped_and_failed()
    if results.failed:
        return 2 if any(isinstance(error, ConnectionFailed) for error in results.failed.values()) else 1
    if not problems and not as_json:
        verdict = "No problems were found" if caveats or results.skipped else "All is well"
        _query.show(f"{verdict} in {len(found)} database{'s' * (len(found) > 1)}.")
    return 1 if problems else 0


def _check_dsn(dsn: str | None) -> None:
    try:
        connection.parameters(dsn)
    except Error as error:
        raise ConnectionFailed(str(error)) from None


@click.command()
@dsn_option
@database_options
@trust_option
@json_option
def check(
    dsn: str | None, databases: tuple[str, ...], all_databases: bool, trust_owners: tuple[str, ...], as_json: bool
) -> None:
    """List the problems, each with its fix.

    Exits 0 when it finds none, 1 when there are problems or the schema is outdated, and 2 when it cannot connect.

    \b
    Examples:
      pgwake check
      pgwake check --json
      pgwake check --all-databases
    """
    has_many = are_chosen(databases, all_databases, trust_owners)
    try:
        _check_dsn(dsn)
        sys.exit(_check_many(dsn, databases, trust_owners, as_json) if has_many else _check_one(dsn, as_json))
    except ConnectionFailed as error:
        click.echo(f"pgwake: {error}", err=True)
        sys.exit(2)
