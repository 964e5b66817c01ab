"""`pgwake check`"""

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

_VISIBILITY = """
select pg_catalog.row_security_active('wake.jobs') as jobs_are_filtered,
       pg_catalog.obj_description('wake._yoyo_version'::regclass, 'pg_class') as stamp"""

_CAUSES = """
select problem, job_id, job_name, detail, hint, jobs, wake._problem_in_words(problem, jobs) as words,
       array(select (select coalesce(j.name, j.id::text) from wake.jobs j where j.id = listed.id)
             from (select id from unnest(job_ids) id order by id limit 3) listed) as names
from wake._causes()"""


def _report(causes: list[_query.Row], place: str = "") -> Iterator[str]:
    for cause in causes:
        opening = f"{place}{cause['problem']}: "
        if (jobs := cause.get("jobs", 1)) > 1:
            more = f" and {jobs - len(cause['names'])} more" * (jobs > len(cause["names"]))
            yield f"{opening}{jobs} jobs {cause['words'] or 'have this problem'}: {', '.join(cause['names'])}{more}"
            opening = "  "
        job = "" if cause["job_id"] is None else f"job {cause['job_name'] or cause['job_id']}: "
        yield f"{opening}{job}{cause['detail']}"
        yield f"  {cause['hint']}"


def _findings(conn: _query.Connection, by_cause: bool) -> tuple[list[_query.Row], list[str]]:
    """The problems, and the reasons why there may be more. Another version's schema is asked only what is public."""
    [visibility] = _query.rows(conn, _VISIBILITY)
    is_ours = visibility["stamp"] == schema.stamp()
    caveats = []
    if visibility["jobs_are_filtered"]:
        caveats.append("row-level security may hide jobs from this role. Check as the role that installed pgwake.")
    if not is_ours:
        caveats.append("the functions in schema wake are not this version's. Run pgwake migrate, or upgrade pgwake.")
    return _query.rows(conn, _CAUSES if by_cause and is_ours else "select * from wake.problems"), caveats


def _check_one(dsn: str | None, as_json: bool) -> int:
    """Returns the exit status."""
    try:
        with _query.transaction(dsn) as conn:
            (problems, caveats), applied = _findings(conn, not as_json), applied_migrations(conn)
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
        return _findings(conn, not as_json)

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
    """List the problems by their cause, each with its fix.

    Exits 0 when it finds none, 1 when there are problems or the schema is outdated, and 2 when it cannot connect.
    --json has a row for each job.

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
