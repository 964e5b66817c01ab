"""`pgwake runs`"""

import itertools
import json
import os
import sys
from collections.abc import Iterable, Iterator

import click

from pgwake.cli import _follow, _job, _query, _table
from pgwake.cli._history import Filter, Follower
from pgwake.cli._options import dsn_option, json_option, limit_option, time_or_duration
from pgwake.errors import printable

_STATUSES = ["running", "succeeded", "failed", "timed_out", "lost", "cancelled", "snoozed", "continued", "skipped"]
_COLUMNS = ["id", "job", "kind", "cause", "attempt", "status", "started_at", "duration"]

# A table that is followed prints its heading before it has seen its rows, so it leaves room for the usual values.
_FOLLOW_WIDTHS = {"id": 8, "job": 20, "kind": 12, "cause": 8, "scheduled_for": 22, "status": 9, "started_at": 22}


def _texts(run: _query.Row) -> Iterator[str]:
    """Every line has a label, so that a job's output cannot pass for a row of the table."""
    for column in ("output", "error"):
        if run[column]:
            for line in run[column].removesuffix("\n").split("\n"):
                yield f"  {column:6} | {printable(line.expandtabs())}".rstrip()


def _show(batches: Iterable[list[_query.Row]], columns: list[str], widths: dict[str, int], with_output: bool) -> None:
    """Prints one table, each batch as soon as it comes."""
    widest: list[_query.Row] = []  # the earlier run with the longest name, so that its column never narrows again
    for number, batch in enumerate(batches):
        rows = [run | {"job": run["job_name"] or str(run["job_id"])} for run in batch] + widest
        widest = sorted(rows, key=lambda row: len(row["job"]))[-1:]
        heading, *lines = _table.lines(rows, columns, widths)
        if number == 0:
            _query.show(heading)
        for run, line in zip(batch, lines, strict=False):
            _query.show("\n".join([line, *_texts(run)]) if with_output else line)


def _keep_showing(batches: Iterable[list[_query.Row]], columns: list[str], with_output: bool, as_json: bool) -> None:
    try:
        if as_json:
            for run in itertools.chain.from_iterable(batches):
                click.echo(json.dumps(run))
        else:
            _show(batches, columns, _FOLLOW_WIDTHS, with_output)
    except KeyboardInterrupt:
        pass
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more when it exits


@click.command(cls=_job.JobCommand)
@click.argument("job", required=False)
@dsn_option
@limit_option(20, "runs")
@click.option(
    "--since",
    metavar="WHEN",
    callback=time_or_duration,
    help="Leave out runs that ended before this: a duration such as 12h, or a time such as '2027-01-04 08:00'.",
)
@click.option(
    "--status",
    "statuses",
    type=click.Choice(_STATUSES),
    multiple=True,
    metavar="STATUS",
    help=f"Only runs with this status: {', '.join(_STATUSES)}. Repeatable.",
)
@click.option("--output", "with_output", is_flag=True, help="Show each run's whole output and error.")
@click.option("-f", "--follow", is_flag=True, help="Go on printing runs as they end, until Ctrl-C.")
@json_option
def runs(
    job: str | None,
    dsn: str | None,
    limit: int,
    since: str | float | None,
    statuses: tuple[str, ...],
    with_output: bool,
    follow: bool,
    as_json: bool,
) -> None:
    """Show the latest runs, of one job or of all.

    JOB is a name or an id, even of a deleted job. --json has each run's whole output and error. With --follow, it
    prints one object on each line.

    \b
    Examples:
      pgwake runs nightly-report --limit 1 --output
      pgwake runs --since 12h --status failed --status timed_out
      pgwake runs --follow --json
    """
    if follow and "running" in statuses:
        raise click.UsageError("--follow prints runs once they have ended. Leave out --status running.")
    columns = _COLUMNS if with_output else [*_COLUMNS, "error"]

    with _query.connect(dsn) as conn:
        job_id = None if job is None else _job.find(conn, job)
        wanted = Filter(job_id, list(statuses) or None, _query.moment(conn, since))
        follower = Follower(wanted)
        if follow:
            found = follower.start(conn, limit + 1)
        else:
            found = wanted.select(conn, "order by id desc limit %s", limit + 1)
    latest = found[:limit]
    if since is not None and len(found) > limit:  # someone who asks for a span of time expects all of it
        _query.remark(f"These are only the latest {limit} runs since then. Raise --limit to see the rest.")

    if any(run["cause"] in ("backfill", "after") for run in latest):  # their slots say which day or pass they are for
        columns = [*columns[:4], "scheduled_for", *columns[4:]]

    if follow:
        batches = itertools.chain([latest[::-1]], _follow.batches(follower, dsn))
        _keep_showing(batches, columns, with_output, as_json)
    elif as_json:
        _query.show_json(latest)
    elif latest:
        _show([latest], columns, {}, with_output)
    else:
        _query.show("No runs match." if statuses or since is not None else "There are no runs.")
