"""The buttons of a job. Each calls the function that one would call in psql.

A button that is about one run or one slot carries that in the field "expects", and does nothing to any other.
"""

from dataclasses import dataclass

import psycopg
from starlette.exceptions import HTTPException

from pgwake.web import failure, times
from pgwake.web.database import Row
from pgwake.web.screens import job as job_screen
from pgwake.web.visit import Done, Page, Visit


@dataclass(frozen=True)
class _Action:
    call: str
    done: str
    expects: str | None = None
    """The job's field that must still be what the person saw."""
    too_late: str = ""
    """What to say if that field is now empty, or if the call has found nothing to do."""


_SIGNAL = "wake.signal(%(id)s::bigint, error => {}, scheduled_for => %(expects)s::timestamptz)"
_CLOSED = "{} is no longer waiting for that answer, so nothing was changed."
_ACTIONS = {
    "run": _Action("wake.requeue(%(id)s::bigint)", "{} was asked to run now."),
    "retry": _Action(
        "wake.retry(%(id)s::bigint)", "{} will be tried again.", "slot_to_retry", "{} has nothing left to try again."
    ),
    "retry-steps": _Action(
        "wake.retry(%(id)s::bigint)",
        "The failed steps will be tried again.",
        "pass_slot",
        "No step has anything left to try again.",
    ),
    "dismiss": _Action(
        "wake.dismiss(%(id)s::bigint)", "The failure of {} is accepted.", "failure", "{} is not failing."
    ),
    "pause": _Action("wake.pause(%(id)s::bigint)", "{} is paused."),
    "resume": _Action("wake.resume(%(id)s::bigint)", "{} is resumed."),
    "cancel": _Action(
        "wake.cancel(%(id)s::bigint)",
        "{} was told to cancel its work.",
        "work_to_cancel",
        "The work of {} had already ended, so nothing was cancelled.",
    ),
    "approve": _Action(_SIGNAL.format("null"), "{} is approved.", "open_for", _CLOSED),
    "reject": _Action(_SIGNAL.format("%(reason)s"), "{} is rejected.", "open_for", _CLOSED),
    "delete": _Action("wake.unschedule(%(id)s::bigint)", "{} was deleted."),
}
_ASKED_FIRST = ("run", "cancel", "reject", "delete")
_MOVED_ON = failure.Refusal("The job has moved on since you looked, so nothing was changed.", "This is how it is now.")

_STEPS = """
select job_id, name from wake.flow(%(id)s::bigint) where after && array[%(name)s, %(id)s::text] limit 6"""
_PARENTS = "select job_id, name, state from wake.flow(%(id)s::bigint) where job_id = any(%(ids)s::bigint[])"


def _action(visit: Visit) -> str:
    if (action := visit.path_values["action"]) not in _ACTIONS:
        raise HTTPException(404)
    return action


def _question(visit: Visit, action: str, job: Row, status: int = 200, refusal: failure.Refusal | None = None) -> Page:
    field = _ACTIONS[action].expects
    return visit.render(
        "confirm.html",
        status,
        action=action,
        job=job,
        expects=job[field] if field else None,
        why=job_screen.why(visit.db, visit.id)["words"] if action == "cancel" else None,
        steps=visit.db.rows(_STEPS, id=visit.id, name=job["name"]) if action == "delete" else [],
        parents=visit.db.rows(_PARENTS, id=visit.id, ids=job["overridden_parents"]) if action == "run" else [],
        reason=visit.form.get("reason", ""),
        refusal=refusal,
    )


def _too_late(action: str, job: Row) -> Done:
    return Done(f"/jobs/{job['id']}", "", [_ACTIONS[action].too_late.format(job_screen.name(job))])


def ask(visit: Visit) -> Page | Done:
    """The confirmation of an action that loses work, or that overrides a flow."""
    if (action := _action(visit)) not in _ASKED_FIRST:
        raise HTTPException(405)
    visit.require_writing()
    if not (job := job_screen.read(visit)):
        return job_screen.gone(visit)
    if (field := _ACTIONS[action].expects) and not job[field]:
        return _too_late(action, job)
    if action == "reject" and visit.query.get("expects", job["open_for"]) != job["open_for"]:
        return _question(visit, action, job, 409, _MOVED_ON)
    return _question(visit, action, job)


def _perform(visit: Visit, action: str, job: Row) -> Page | Done:
    what = _ACTIONS[action]
    if what.expects and not job[what.expects]:
        return _too_late(action, job)
    if what.expects and job[what.expects] != visit.form.get("expects"):
        return _question(visit, action, job, 409, _MOVED_ON)
    if action == "run" and job["overridden_parents"] and not visit.form.get("overrides"):
        return _question(visit, action, job)

    reason = visit.form.get("reason", "").strip() or f"rejected on the page, as role {visit.about['role']}"
    values = {"id": visit.id, "expects": visit.form.get("expects"), "reason": reason}
    with visit.db.attempt():
        [(result,)] = visit.db.execute(f"select {what.call}", **values)
    if what.too_late and result == 0:
        return _too_late(action, job)
    is_from_overview = visit.form.get("back") == "overview"
    path = "/" if is_from_overview else "/jobs" if action == "delete" else f"/jobs/{visit.id}"
    done = what.done.format(job_screen.name(job))
    if action == "retry" and result > 1:
        done += f" So will {times.counted(result - 1, 'other failed step')} of its flow."
    return visit.done(path, done)


def act(visit: Visit) -> Page | Done:
    action = _action(visit)
    try:
        with visit.db.attempt():
            visit.db.execute("select from wake.jobs where id = %(id)s for no key update", id=visit.id)
            job = job_screen.read(visit)
            return _perform(visit, action, job) if job else job_screen.gone(visit)
    except psycopg.Error as error:
        job = job_screen.read(visit)
        refusal = failure.refusal(error, visit.clock)
        return _question(visit, action, job, refusal.status, refusal) if job else job_screen.gone(visit)
