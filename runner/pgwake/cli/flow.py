"""`pgwake flow`"""

from collections import Counter, defaultdict
from collections.abc import Iterator

import click

from pgwake.cli import _job, _query
from pgwake.cli._options import dsn_option, json_option, limit_option
from pgwake.cli._table import table
from pgwake.errors import printable

_FLOW = "select *, extract(epoch from finished_at - started_at) as duration from wake.flow(%s::text)"
_OVERTAKEN = """
select wake._when(slot, (wake._source_of_slots(root_id)).timezone, wake.now()) as slot
from wake._pass_of(wake._job_id(%s)) where is_overtaken"""
_DEEPEST = 8  # jobs further down are not indented any more
_PARENTS_NAMED = 3

# When siblings must be left out, these are the last to go.
_NOTABLE = ("failed", "cancelled", "retrying", "running", "disabled", "waiting_for_signal", "waiting_for_children")


def _label(job: _query.Row) -> str:
    return job["name"] or f"job {job['job_id']}"


def _parents(jobs: list[_query.Row]) -> dict[int, list[_query.Row]]:
    """Each job's parents. Only earlier rows count, so even a flow that was broken past the triggers makes a tree."""
    places: dict[str, int] = {}
    parents = {}
    for place, job in enumerate(jobs):
        found = {places[entry] for entry in job["after"] or [] if entry in places}
        parents[job["job_id"]] = [jobs[parent] for parent in sorted(found)]
        places[str(job["job_id"])] = places[job["name"] or str(job["job_id"])] = place
    return parents


def _note(other_parents: list[_query.Row]) -> str:
    if len(other_parents) > _PARENTS_NAMED:
        return f"{len(other_parents)} more jobs"
    return ", ".join(map(_label, other_parents))


def _tree(jobs: list[_query.Row], limit: int) -> Iterator[_query.Row]:
    """A row for each line. A step stands once, under the last of its parents."""
    parents = _parents(jobs)
    steps: dict[int | None, list[_query.Row]] = defaultdict(list)
    for job in jobs:
        steps[parents[job["job_id"]][-1]["job_id"] if parents[job["job_id"]] else None].append(job)

    def lines_under(parent_id: int | None, depth: int) -> list[tuple[_query.Row, int]]:
        """Siblings that have steps under them are always shown. Of the others, those past the limit become a count."""
        siblings = steps.get(parent_id, [])
        leaves = [job for job in siblings if job["job_id"] not in steps]
        hidden = sorted(leaves, key=lambda job: job["state"] not in _NOTABLE)[limit:]
        hidden_ids = {job["job_id"] for job in hidden}
        shown = [job for job in siblings if job["job_id"] not in hidden_ids]
        counts = [
            {"job_id": None, "name": f"and {count} more", "state": state, "started_at": None, "duration": None}
            for state, count in Counter(job["state"] for job in hidden).items()
        ]
        return [(job, depth) for job in reversed(shown + counts)]

    stack = lines_under(None, 0)
    while stack:
        job, depth = stack.pop()
        branch = "  " * (min(depth, _DEEPEST) - 1) + ("`- " if depth <= _DEEPEST else f"`-({depth}) ") if depth else ""
        yield job | {"job": branch + _label(job), "also_after": _note(parents.get(job["job_id"], [])[:-1])}
        if job["job_id"] is not None:
            stack += lines_under(job["job_id"], depth + 1)


@click.command(cls=_job.JobCommand)
@click.argument("job")
@dsn_option
@limit_option(20, "steps of one parent")
@json_option
def flow(job: str, dsn: str | None, limit: int, as_json: bool) -> None:
    """Draw the latest pass of a flow as a tree.

    JOB is the name or id of any job in the flow. A step with several parents stands under the last of them, and
    names the others. --json lists every job, parents first.

    \b
    Examples:
      pgwake flow etl
      pgwake flow 42 --json
    """
    with _query.transaction(dsn) as conn:
        jobs = _query.rows(conn, _FLOW, job)
        overtaken = _query.rows(conn, _OVERTAKEN, job)
    if as_json:
        _query.show_json(jobs)
        return
    _query.show(table(list(_tree(jobs, limit)), ["job", "state", "started_at", "duration", "also_after"]))
    for row in overtaken:
        _query.remark(f"This is the pass for {printable(row['slot'])}. Others have run since, so it cannot be resumed.")
    if len(jobs) == 1 and not jobs[0]["after"]:
        _query.remark(f"{printable(_label(jobs[0]))} is in no flow: it follows no job, and none follows it.")
