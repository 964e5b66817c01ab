"""The list of runs, and one run."""

from pgwake.web.database import Row, Session
from pgwake.web.visit import Page, Visit

PAGE_SIZE = 50
STATUSES = [
    "running",
    "succeeded",
    "unsuccessful",
    "failed",
    "timed_out",
    "lost",
    "cancelled",
    "snoozed",
    "continued",
    "skipped",
]

_RUNS = """
select id, job_id, job_name, cause, attempt, runner, status, scheduled_for, started_at,
       date_part('epoch', duration) as duration, split_part(left(error, 200), E'\\n', 1) as error,
       cause = 'backfill' or abs(date_part('epoch', started_at) - date_part('epoch', scheduled_for)) > 60 as shows_slot,
       (select j.kind from wake.jobs j where j.id = job_id and job_name is null) as kind
from wake.runs where {conditions} order by {order} limit %(limit)s"""

_RUN = """
select r.id, r.job_id, r.job_name, r.cause, r.attempt, r.runner, r.status, r.scheduled_for, r.started_at, r.finished_at,
       r.output, r.error, r.pid, date_part('epoch', r.duration) as duration
from wake.runs r where r.id = %(id)s"""

_NAME = "select name from wake.jobs where id = %(id)s"


def latest(
    db: Session, limit: int, job_id: int | None = None, status: str = "", before: int | None = None
) -> list[Row]:
    """Newest first. With a plain "job_id =", the planner may walk all of history by id to find a rare job's runs."""
    conditions = ["true"]
    if job_id is not None:
        conditions.append("job_id >= %(job)s and job_id <= %(job)s")
    if before is not None:
        conditions.append("id < %(before)s" if job_id is None else "(job_id, id) < (%(job)s, %(before)s)")
    if status:
        conditions.append("status = any(%(statuses)s::text[])")
    query = _RUNS.format(
        conditions=" and ".join(conditions), order="id desc" if job_id is None else "job_id desc, id desc"
    )
    statuses = ["failed", "timed_out", "lost"] if status == "unsuccessful" else [status]
    return db.rows(query, job=job_id, before=before, statuses=statuses, limit=limit)


def show_all(visit: Visit) -> Page:
    job_id, status, before = visit.id_parameter("job"), visit.choice("status", STATUSES), visit.id_parameter("before")
    started = visit.start(latest, PAGE_SIZE + 1, job_id, status, before)
    return visit.render(
        "runs.html",
        job_id=job_id,
        job_name=None if job_id is None else visit.db.row(_NAME, id=job_id).get("name"),
        runs=visit.panel(started),
        status=status,
        statuses=STATUSES,
        before=before,
        page_size=PAGE_SIZE,
    )


def show_one(visit: Visit) -> Page:
    if run := visit.db.row(_RUN, id=visit.id):
        return visit.render("run.html", run=run)
    return visit.render("no_run.html", 404, id=visit.id, **visit.db.row("select retention::text from wake.settings"))
