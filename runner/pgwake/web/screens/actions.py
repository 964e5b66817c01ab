"""The buttons of a job. Each calls the function that one would call in psql."""

import psycopg
from starlette.exceptions import HTTPException

from pgwake.web import failure, templating, times
from pgwake.web.database import Row
from pgwake.web.screens import job as job_screen
from pgwake.web.visit import Done, Page, Visit

# Each action's function, and what to say when it has worked.
_ACTIONS = {
    "run": ("wake.requeue", "{} was asked to run now."),
    "pause": ("wake.pause", "{} is paused."),
    "resume": ("wake.resume", "{} is resumed."),
    "cancel": ("wake.cancel", "{} was told to cancel its work."),
    "delete": ("wake.unschedule", "{} was deleted."),
}
_ASKED_FIRST = ("cancel", "delete", "backfill")

_LAST_WEEK = """
select to_char(today - interval '7 days', 'YYYY-MM-DD"T"HH24:MI') as since, '' as until
from (select date_trunc('day', wake.now())) clock (today)"""

_STEPS = """
select job_id, name from wake.flow(%(id)s::bigint) where after && array[%(name)s, %(id)s::text] limit 6"""

_BACKFILL = """
select wake.backfill(%(id)s::bigint, nullif(%(since)s, '')::timestamptz,
                     coalesce(nullif(%(until)s, '')::timestamptz, wake.now())) as slots"""


def _action(visit: Visit) -> str:
    if (action := visit.path_values["action"]) not in (*_ACTIONS, "backfill"):
        raise HTTPException(404)
    return action


def _use_zone_of(visit: Visit, job: Row) -> None:
    visit.db.execute("select pg_catalog.set_config('timezone', %(zone)s, true)", zone=job["timezone"])


def ask(visit: Visit) -> Page:
    """The confirmation of an action that loses work, or that needs a range of time."""
    if (action := _action(visit)) not in _ASKED_FIRST:
        raise HTTPException(405)
    visit.require_writing()
    if not (job := job_screen.read(visit)):
        return job_screen.gone(visit)
    typed = {}
    if action == "backfill":
        _use_zone_of(visit, job)
        typed = visit.db.row(_LAST_WEEK)
    why = job_screen.why(visit.db, visit.id) if action == "cancel" else None
    steps = visit.db.rows(_STEPS, id=visit.id, name=job["name"]) if action == "delete" else None
    return visit.render("confirm.html", action=action, job=job, typed=typed, why=why, steps=steps, refusal=None)


def _perform(visit: Visit, action: str, job: Row, typed: Row) -> str:
    name = templating.shortened(templating.label(job["name"], job["id"]), 100)
    if action == "backfill":
        _use_zone_of(visit, job)
        slots = visit.db.row(_BACKFILL, id=visit.id, **typed)["slots"]
        return f"{name} will run {times.counted(slots, 'past slot')}." if slots else f"{name} has no slot in that time."
    function, message = _ACTIONS[action]
    visit.db.execute(f"select {function}(%(id)s::bigint)", id=visit.id)
    return message.format(name)


def act(visit: Visit) -> Page | Done:
    action = _action(visit)
    if not (job := job_screen.read(visit)):
        return job_screen.gone(visit)
    typed = {name: visit.form.get(name, "") for name in ("since", "until")}
    try:
        with visit.db.attempt():
            message = _perform(visit, action, job, typed)
    except psycopg.Error as error:
        status = 403 if isinstance(error, psycopg.errors.InsufficientPrivilege) else 422
        refusal = failure.refusal(error)
        return visit.render("confirm.html", status, action=action, job=job, typed=typed, why=None, refusal=refusal)
    notices = map(templating.sentence, visit.db.notices)
    return Done("/jobs" if action == "delete" else f"/jobs/{visit.id}", [message, *notices])
