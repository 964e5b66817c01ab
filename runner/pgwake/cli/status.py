"""`pgwake status`"""

import sys
from dataclasses import dataclass

import click

from pgwake.cli import _query
from pgwake.cli._databases import DatabaseResults, are_chosen, database_options, trust_option
from pgwake.cli._options import dsn_option, json_option, limit_option
from pgwake.cli._table import table
from pgwake.database.listing import about
from pgwake.errors import printable
from pgwake.install import schema

# One-offs that need nobody's attention. One that failed is not among them.
_DONE = "(j.schedule is null and j.status in ('succeeded', 'cancelled') and not wake._is_stranded(j))"

_IN_QUEUES = "(%s::text[] is null or j.queue = any(%s::text[]))"
_ORDER = "not wake._is_failing(j), not wake._recurs(j), j.name, j.id desc"

# The jobs to show are chosen first, so that the runs of the other jobs are never read.
_STATUS = f"""
select s.job_id, s.name, s.schedule, state, next_run_at, last_runs,
       extract(epoch from usual_duration) as usual_duration, j.kind, j.after, progress, eta,
       wake._is_failing(j) as failing
from wake.job_status s, lateral (select * from wake.jobs where id = s.job_id offset 0) j
where s.job_id = any(array(select id from wake.jobs j
                           where (%s or not {_DONE}) and (not %s or wake._is_failing(j)) and {_IN_QUEUES}
                           order by {_ORDER} limit %s))
order by {_ORDER}"""
_LEFT_OUT = f"select count(*) from wake.jobs j where {_DONE} and {_IN_QUEUES}"

_COLUMNS = ["job_id", "name", "kind", "schedule", "state", "next_run_at", "last_runs", "usual_duration"]


@dataclass(frozen=True)
class _Wanted:
    limit: int
    finished_too: bool
    only_failing: bool
    queues: list[str] | None


def _for_a_table(job: _query.Row) -> _query.Row:
    """The state shows any failure and progress. A step has no schedule, so that column names its parents."""
    if job["failing"]:
        job = job | {"state": "failing" if job["state"] in ("waiting", "failed") else f"failing, {job['state']}"}
    if job["progress"] is not None and job["progress"] < 1:
        job = job | {"state": f"{job['state']} ({int(job['progress'] * 100)}%)"}
    return job | {"schedule": "after " + ", ".join(map(str, job["after"]))} if job["after"] else job


def _read(conn: _query.Connection, wanted: _Wanted) -> tuple[list[_query.Row], int]:
    """One job more than the limit, if there are so many, and the number of finished one-offs that were left out."""
    queues = [wanted.queues] * 2
    jobs = _query.rows(conn, _STATUS, wanted.finished_too, wanted.only_failing, *queues, wanted.limit + 1)
    if wanted.finished_too or wanted.only_failing:
        return jobs, 0
    return jobs, _query.rows(conn, _LEFT_OUT, *queues)[0]["count"]


def _show(jobs: list[_query.Row], left_out: int, columns: list[str], wanted: _Wanted, as_json: bool) -> None:
    if as_json:
        _query.show_json(jobs)
    elif jobs:
        _query.show(table([_for_a_table(job) for job in jobs], columns))
    else:
        none = "No job is failing" if wanted.only_failing else "There are no jobs"
        place = f" in queue {' or '.join(map(printable, wanted.queues))}" if wanted.queues else ""
        _query.show(f"{'All jobs have finished' if left_out else none}{place}.")


def _more_than(limit: int) -> str:
    return f"There are more than these {limit} jobs. Raise --limit to see them."


def _tell_left_out(left_out: int) -> None:
    if left_out:
        _query.remark(f"Left out {left_out} finished one-off{'s' * (left_out > 1)}. Add --all to see every job.")


def _status_of_many(
    dsn: str | None, names: tuple[str, ...], trust_owners: tuple[str, ...], wanted: _Wanted, as_json: bool
) -> None:
    limit = wanted.limit

    def read(conn: _query.Connection) -> tuple[list[_query.Row], int]:
        from pgwake.install.migrate import applied_migrations  # it loads yoyo, which status otherwise does without

        schema.require_current(applied_migrations(conn))
        return _read(conn, wanted)

    results = DatabaseResults(dsn, names, trust_owners, read)
    shown = [{"database": name} | job for name, (jobs, _) in results.found.items() for job in jobs[:limit]]
    left_out = sum(count for _, count in results.found.values())
    if results.found or as_json:
        _show(shown, left_out, ["database", *_COLUMNS], wanted, as_json)
    for name, (jobs, _) in results.found.items():
        if len(jobs) > limit:
            _query.remark(about(name, _more_than(limit)))
    _tell_left_out(left_out)
    results.report_skipped_and_failed()
    sys.exit(1 if results.failed else 0)


@click.command()
@dsn_option
@database_options
@trust_option
@limit_option(200, "jobs of each database")
@click.option("--all", "show_all", is_flag=True, help="Also show one-offs that succeeded or were cancelled.")
@click.option("--failing", is_flag=True, help="Show only the jobs that are failing.")
@click.option("--queue", "queues", multiple=True, metavar="NAME", help="Show only this queue's jobs. Repeatable.")
@json_option
def status(
    dsn: str | None,
    databases: tuple[str, ...],
    all_databases: bool,
    trust_owners: tuple[str, ...],
    limit: int,
    show_all: bool,
    failing: bool,
    queues: tuple[str, ...],
    as_json: bool,
) -> None:
    """Show the jobs: their state, next time and last runs.

    Failing jobs come first, and then recurring ones, by name. The newest run is on the right. --json lists finished
    one-offs with or without --all.

    \b
    Examples:
      pgwake status
      pgwake status --failing --queue mail
      pgwake status --all
      pgwake status --all-databases
      pgwake status --json --limit 5000
    """
    # A program that reads JSON may be waiting to see its one-off succeed.
    wanted = _Wanted(limit, show_all or as_json, failing, list(queues) or None)
    if are_chosen(databases, all_databases, trust_owners):
        return _status_of_many(dsn, databases, trust_owners, wanted, as_json)
    with _query.transaction(dsn) as conn:
        jobs, left_out = _read(conn, wanted)
    _show(jobs[:limit], left_out, _COLUMNS, wanted, as_json)
    if len(jobs) > limit:
        _query.remark(_more_than(limit))
    _tell_left_out(left_out)
