"""`pgwake apply`"""

import sys
from collections import Counter
from pathlib import Path

import click
import psycopg
from psycopg.types.json import Jsonb

from pgwake import exact_json
from pgwake.cli import _jobs_file, _query
from pgwake.cli._options import dsn_option, json_option
from pgwake.errors import ConnectionFailed, Error, from_database, printable


def _refusal(file: Path, error: Error) -> Error:
    stop = "" if str(error).endswith((".", ";")) else "."
    return Error(printable(f"{file}: {error}{stop} Nothing was changed."))


def _sync(file: Path, dsn: str | None, dry_run: bool) -> list[_query.Row]:
    try:
        source, jobs = _jobs_file.read(file)
    except Error as error:
        raise _refusal(file, error) from None
    try:
        with _query.transaction(dsn) as conn:
            # Under a stricter default, the second of two deploys would fail instead of taking its turn.
            conn.execute("set transaction isolation level read committed")
            return _query.rows(
                conn, "select * from wake.sync(%s, %s, %s)", source, Jsonb(jobs, exact_json.dumps), dry_run
            )
    except psycopg.Error as error:
        cause = from_database(error)
        # If the connection broke, the COMMIT may have gone through.
        raise (cause if isinstance(cause, ConnectionFailed) else _refusal(file, cause)) from None


def _line(row: _query.Row) -> str:
    return printable(f"{row['action']:8} {row['name']}" + (f" ({row['detail']})" if row["detail"] else ""))


@click.command()
@click.argument("file", type=click.Path(readable=False, path_type=Path))
@dsn_option
@click.option("--dry-run", is_flag=True, help="Print what would change, and change nothing.")
@click.option("--check", is_flag=True, help="Like --dry-run, but exit 1 if the database differs from the file.")
@json_option
def apply(file: Path, dsn: str | None, dry_run: bool, check: bool, as_json: bool) -> None:
    """Make the jobs of a source match a TOML file.

    Jobs that have left the file are removed. Either all changes are made, or none. A file looks like this:

    \b
      source = "billing"
      [jobs.nightly]
      schedule = "0 3 * * *"
      command = "call close_day()"

    \b
    Examples:
      pgwake apply jobs.toml --dry-run
      pgwake apply jobs.toml
    """
    rows = _sync(file, dsn, dry_run or check)
    changes = [row for row in rows if row["action"] != "unchanged"]
    if as_json:
        _query.show_json(rows)
    elif changes:
        _query.show("\n".join(map(_line, changes)))
    counts = ", ".join(f"{count} {action}" for action, count in sorted(Counter(row["action"] for row in rows).items()))
    _query.remark(f"Jobs: {counts or 'none'}." + (" This was a dry run." if dry_run or check else ""))
    sys.exit(1 if check and changes else 0)
