"""`pgwake backfill`"""

import re
import sys

import click

from pgwake.cli import _job, _progress, _query, _table, _waiting
from pgwake.cli._options import dsn_option, duration_option, json_option, time_or_duration

# wake.next_slot refuses a zone that PostgreSQL would misread.
_USE_THE_JOBS_ZONE = """
select wake.next_slot('@daily', timezone => timezone), pg_catalog.set_config('timezone', timezone, true)
from wake.jobs where id = %s"""

# At a clock change, a wall-clock time must mean what it means in a schedule, or --since could leave out the very slot
# that it names. PostgreSQL's own reading differs, so this asks for the slot of a cron line with that one time.
_WITHOUT_A_ZONE = re.compile(r"[1-9][0-9-]{9}([ T][0-9]{1,2}:[0-9]{2}(:[0-9]{2})?)?")  # from the year 1000 on
_WALL_CLOCK = """
select wake.next_slot(to_char(wall, 'SS MI HH24 DD MM *'), (wall - interval '2 days') at time zone 'UTC',
                      current_setting('timezone')) as at
from (select %s::text::timestamp) given (wall)"""

_QUEUED = """
select slots[1] as first_slot, slots[cardinality(slots)] as last_slot, asked_at
from wake._backfills where job_id = %s"""


def _moment(conn: _query.Connection, given: str | float | None) -> str | None:
    """Call it once the transaction is in the job's zone."""
    if isinstance(given, str) and _WITHOUT_A_ZONE.fullmatch(given):
        moment: str = _query.rows(conn, _WALL_CLOCK, given)[0]["at"]
        return moment
    return _query.moment(conn, given)


def _queue(dsn: str | None, job: str, since: str | float, until: str | float | None) -> _query.Row:
    with _query.transaction(dsn) as conn:
        job_id = _query.rows(conn, "select wake._job_id(%s) as id", job)[0]["id"]
        conn.execute(_USE_THE_JOBS_ZONE, [job_id])
        [queued] = _query.rows(
            conn,
            "select wake.backfill(%s::text, %s::timestamptz, coalesce(%s::timestamptz, wake.now())) as slots, "
            "current_setting('timezone') as timezone",
            job,
            _moment(conn, since),
            _moment(conn, until),
        )
        [details] = _query.rows(conn, _QUEUED, job_id) if queued["slots"] else [{"first_slot": None, "last_slot": None}]
    return {"job_id": job_id} | queued | details


def _what_was_queued(queued: _query.Row) -> str:
    if not queued["slots"]:
        return "Queued nothing: in that time, the job has no past slots that its dates and calendars allow."
    first, last = _table.time(queued["first_slot"]), _table.time(queued["last_slot"])
    if queued["slots"] == 1:
        return f"Queued 1 slot, at {first}."
    return f"Queued {queued['slots']} slots, from {first} to {last}."


def _how_it_went(progress: _progress.Progress, job_id: int) -> str:
    counts = {"failed": progress.failed, "cancelled before starting": progress.dropped, "still to end": progress.left}
    text = ", ".join(
        [f"{progress.succeeded} of {progress.total} succeeded", *(f"{n} {word}" for word, n in counts.items() if n)]
    )
    if progress.left:
        return f"{text}. The backfill goes on. To see how far it is: pgwake why {job_id}"
    if progress.failed:
        return f"{text}. To see the errors: pgwake runs --status failed --status timed_out --status lost"
    return f"{text}."


@click.command(cls=_job.JobCommand)
@click.argument("job")
@dsn_option
@click.option(
    "--since",
    required=True,
    metavar="WHEN",
    callback=time_or_duration,
    help="Run the slots from this time on: 2027-01-01, '2027-01-01 08:00', or a duration ago, such as 7d.",
)
@click.option(
    "--until", metavar="WHEN", callback=time_or_duration, help="Run only slots before this time. Default: now."
)
@click.option("--wait", is_flag=True, help="Show progress until the backfill is over.")
@duration_option("--timeout", None, "With --wait: stop waiting after this long. The backfill goes on.")
@json_option
def backfill(
    job: str,
    dsn: str | None,
    since: str | float,
    until: str | float | None,
    wait: bool,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Run a job's past slots, one at a time and oldest first.

    JOB is a name or an id. Times are read in the job's zone, unless they carry their own. A runner does the work, and
    `pgwake cancel` drops what is left of it.

    With --wait, the exit status is 0 if every slot succeeded, 1 if not, and 3 after --timeout.

    \b
    Examples:
      pgwake backfill report --since 2027-01-01 --until 2027-02-01 --wait
      pgwake backfill 42 --since 36h --json
    """
    _waiting.check_timeout(timeout, wait)
    queued = _queue(dsn, job, since, until)
    answer = {key: queued[key] for key in ("job_id", "slots", "first_slot", "last_slot")}
    if not as_json:
        _query.show(_what_was_queued(queued))

    status = 0
    if wait:
        watcher = _progress.Watcher(queued)
        try:
            watcher.wait(dsn, timeout)
        except KeyboardInterrupt:
            status = _waiting.INTERRUPTED
        progress = watcher.progress
        if not status and progress.succeeded < progress.total:
            status = _waiting.TIMED_OUT if progress.left else _waiting.FAILED
        answer |= {key: getattr(progress, key) for key in ("succeeded", "failed", "dropped", "left")}
        if progress.total and not as_json:
            _query.show(_how_it_went(progress, queued["job_id"]))
    if as_json:
        _query.show_json(answer)
    sys.exit(status)
