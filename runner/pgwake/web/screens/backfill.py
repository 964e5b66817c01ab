"""The form for a backfill. It starts only the slots that it has counted for the person."""

import psycopg

from pgwake.web import failure, times
from pgwake.web.database import Row
from pgwake.web.screens import job as job_screen
from pgwake.web.screens.typed import Refused, time_for_database
from pgwake.web.visit import Done, Page, Visit

_LAST_WEEK = """
select to_char(date_trunc('day', now) - interval '7 days', 'YYYY-MM-DD"T"HH24:MI') as since,
       to_char(now, 'YYYY-MM-DD"T"HH24:MI') as until
from wake.now() now"""

_COUNT = """
select cardinality(slots) as slots, slots[1] as first, slots[cardinality(slots)] as last,
       %(since)s::timestamptz > %(until)s::timestamptz as is_backwards
from wake.jobs j, wake._past_slots(j, %(since)s::timestamptz, least(%(until)s::timestamptz, wake.now())) slots
where j.id = %(id)s"""

_BACKFILL = "select wake.backfill(%(id)s::bigint, %(since)s::timestamptz, %(until)s::timestamptz) as slots"
_BACKWARDS = failure.Refusal("“From” is after “Until”", "Give the earlier time first.")


def _typed(visit: Visit, job: Row) -> Row:
    """From here on, times are read and shown on the job's own clock."""
    visit.use_zone(job["timezone"])
    visit.db.execute("select pg_catalog.set_config('timezone', %(zone)s, true)", zone=job["timezone"])
    return {name: visit.form.get(name) or usual for name, usual in visit.db.row(_LAST_WEEK).items()}


def _count(visit: Visit, typed: Row) -> Row:
    try:
        times_meant = {name: time_for_database(name, text) for name, text in typed.items()}
        with visit.db.trial():
            count = visit.db.row(_COUNT, id=visit.id, **times_meant)
    except Refused as refused:
        return {"refusal": refused.refusal}
    except psycopg.Error as error:
        return {"refusal": failure.refusal(error, visit.clock)}
    expects = f"{count['slots']} {count['first']} {count['last']}"
    return count | times_meant | {"expects": expects, "refusal": _BACKWARDS if count["is_backwards"] else None}


def ask(visit: Visit) -> Page:
    visit.require_writing()
    if not (job := job_screen.read(visit)):
        return job_screen.gone(visit)
    typed = _typed(visit, job)
    return visit.render("backfill.html", job=job, typed=typed, count=_count(visit, typed), is_recounted=False)


def preview(visit: Visit) -> Page:
    """The script asks for this as one types."""
    if not (job := job_screen.read(visit)):
        return job_screen.gone(visit)
    return visit.render("backfill_count.html", count=_count(visit, _typed(visit, job)))


def start(visit: Visit) -> Page | Done:
    if not (job := job_screen.read(visit)):
        return job_screen.gone(visit)
    typed = _typed(visit, job)
    count = _count(visit, typed)
    if not count["refusal"] and count["slots"] and count["expects"] == visit.form.get("expects"):
        try:
            with visit.db.attempt():
                slots = visit.db.row(_BACKFILL, id=visit.id, since=count["since"], until=count["until"])["slots"]
            words = f"{job_screen.name(job)} will run {times.counted(slots, 'past slot')}."
            return visit.done(f"/jobs/{visit.id}", words)
        except psycopg.Error as error:
            count["refusal"] = failure.refusal(error, visit.clock)
    status = count["refusal"].status if count["refusal"] else 200
    return visit.render("backfill.html", status, job=job, typed=typed, count=count, is_recounted=True)
