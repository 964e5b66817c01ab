"""The form for a new job, and for editing one. Its preview saves the form too, and then rolls that back."""

import contextlib
import random
from dataclasses import dataclass, field

from pgwake.web import failure, templating
from pgwake.web.database import Row
from pgwake.web.screens import fields
from pgwake.web.screens import job as job_screen
from pgwake.web.screens.fields import FIELDS, FOLDED
from pgwake.web.screens.typed import Refused, as_refusal, checked, use_zone, when_of, with_choice
from pgwake.web.visit import Done, Page, Visit

_BLANK = {column: field.choices[0] if field.choices else "" for column, field in FIELDS.items()}
_TIMES = [column for column, field in FIELDS.items() if field.type == "timestamptz"]
_MOST_OFFERED = 500  # kinds, and queues

_JOB = """
select id, name, source, timezone, schedule is null and after is null as is_one_off,
       status = 'pending' and next_due_at > wake.now() as is_to_come
from wake.jobs where id = %(id)s"""
_VALUES = (
    f"select {', '.join(f'{f.as_text} as {column}' for column, f in FIELDS.items())} from wake.jobs j where id = %(id)s"
)

_PREVIEW = """
select wake._in_words(schedule) as words, after is not null as is_step, spread is not null as has_spread,
       schedule is not null as has_schedule, timezone as zone,
       case when status = 'pending' then to_char(next_due_at, 'Dy YYYY-MM-DD HH24:MI:SS TZ') end as once_at,
       next_due_at <= wake.now() as is_due, array(
  select to_char(slot, 'Dy YYYY-MM-DD HH24:MI:SS TZ')
  from wake._first_slots(id, schedule, timezone, starts_at, ends_at, skip_during, 5) slot
  where wake._in_words(schedule) is not null) as slots
from wake.jobs where id = %(id)s"""

_ZONES = """
select name from pg_catalog.pg_timezone_names
where (wake._try_slot('@daily', name, wake.now(), null)).error is null and name ~ '^[A-Z][a-z]+/|^UTC$' order by 1"""

_GONE = failure.Refusal("the job has been deleted meanwhile", "To make it again, save this as a new job.", 409)


@dataclass
class _Form:
    """`job` is empty for a new one. `shown` has a fingerprint of each value that the form started with."""

    job: Row
    typed: Row
    when: str
    shown: Row = field(default_factory=dict)


def _expression(column: str, value: object) -> str:
    return "default" if value is None else f"%({column})s::{FIELDS[column].type}"


def _fingerprints(values: Row) -> Row:
    return {column: FIELDS[column].fingerprint(text) for column, text in values.items()}


def _stored(visit: Visit) -> tuple[Row, Row]:
    """The job, and what its fields show. Both are empty if it is gone."""
    if not (job := visit.db.row(_JOB, id=visit.id)):
        return {}, {}
    with contextlib.suppress(Refused):  # a zone that was written past the triggers can be mended here
        use_zone(visit, job["timezone"])
    values = visit.db.row(_VALUES, id=visit.id)
    return job, values if job["is_one_off"] else values | {"next_due_at": ""}


def _sent(visit: Visit, job: Row, stored: Row) -> _Form:
    typed = {column: visit.form.get(column, text) for column, text in (stored or _BLANK).items()}
    shown = {column: visit.form.get(f"shown_{column}", now) for column, now in _fingerprints(stored).items()}
    when = visit.form.get("when", "")
    return _Form(job, typed, "" if job and when == "now" else when, shown)


def _insert(visit: Visit, form: _Form, job_id: int | None = None) -> int:
    """A plain INSERT, because wake.schedule would overwrite a job that has the same name."""
    typed = with_choice(form.typed, form.when)
    if not typed["after"].strip():
        typed["run_when"] = _BLANK["run_when"]
    values = checked(visit, typed, list(FIELDS))
    expressions = ", ".join(_expression(column, value) for column, value in values.items())
    own_id = "default" if job_id is None else "%(id)s"
    with as_refusal(visit, None, [column for column in FIELDS if typed[column] != _BLANK[column]]):
        insert = f"insert into wake.jobs (id, {', '.join(values)}) values ({own_id}, {expressions}) returning id"
        [(new_id,)] = visit.db.execute(insert, id=job_id, **values)
    return int(new_id)


def _update(visit: Visit, form: _Form) -> list[str]:
    """Writes only the fields that differ from what the form showed, so that others' edits since then are kept."""
    with as_refusal(visit, None, []):
        visit.db.execute("select from wake.jobs where id = %(id)s for no key update", id=visit.id)
    job, stored = _stored(visit)
    if not job:
        raise Refused(None, _GONE)
    typed = with_choice(form.typed, form.when, may_lack_a_time=job["is_one_off"] and not stored["next_due_at"])
    now, sent = _fingerprints(stored), _fingerprints(typed)
    edited = [column for column in FIELDS if sent[column] not in (form.shown[column], now[column])]
    if clash := next((column for column in edited if now[column] != form.shown[column]), None):
        form.shown[clash] = now[clash]
        message = f"somebody has changed this meanwhile, to: {templating.shortened(stored[clash], 300) or 'nothing'}"
        raise Refused(clash, failure.Refusal(message, "Save again to replace it with yours.", 409))
    if "timezone" in edited:  # a time stays what the form shows, on the new zone's clock
        times = [c for c in _TIMES if stored[c] and sent[c] == now[c] and (c != "next_due_at" or job["is_to_come"])]
        edited += times
    if edited:
        values = checked(visit, typed, edited)
        assignments = ", ".join(f"{column} = {_expression(column, value)}" for column, value in values.items())
        with as_refusal(visit, None, edited):
            visit.db.execute(f"update wake.jobs set {assignments} where id = %(id)s", id=visit.id, **values)
    return edited


def _described(visit: Visit, job_id: int) -> Row:
    with as_refusal(visit, None, []):
        return visit.db.row(_PREVIEW, id=job_id)


def _tried_out(visit: Visit, form: _Form) -> Row:
    """A new job takes an id from far beyond the sequence, so that typing uses up none."""
    with visit.db.trial():
        if form.job:
            _update(visit, form)
            return _described(visit, visit.id)
        lacks_command = not form.typed["command"].strip() and form.typed["kind"].strip() in ("", "sql", "shell", "http")
        stand_in = {"command": "https://example.invalid"} if lacks_command else {}
        job_id = _insert(visit, _Form({}, form.typed | stand_in, form.when), random.randrange(9 * 10**18, 2**63))
        return _described(visit, job_id) | {"lacks_command": lacks_command, "is_new": True}


def _preview(visit: Visit, form: _Form) -> Row:
    """Nothing can be tried out while the form is only being read."""
    try:
        return _tried_out(visit, form) if visit.form else _described(visit, visit.id) if form.job else {}
    except Refused as refused:
        return {"refused": refused}


def _is_of_note(column: str, form: _Form) -> bool:
    """Whether a field has been edited, or bears on when the job runs."""
    before = form.shown.get(column, FIELDS[column].fingerprint(_BLANK[column]))
    is_timing = column in ("starts_at", "ends_at", "skip_during", "spread")
    return FIELDS[column].fingerprint(form.typed[column]) != before or (is_timing and bool(form.typed[column]))


def _render(visit: Visit, form: _Form, refused: Refused | None = None) -> Page:
    visit.site.zones = visit.site.zones or [row["name"] for row in visit.db.rows(_ZONES)]
    known = visit.db.row("select * from wake._kinds_and_queues(%(most)s)", most=_MOST_OFFERED)
    return visit.render(
        "form.html",
        refused.refusal.status if refused else 200,
        form=form,
        fields=FIELDS,
        folded=FOLDED,
        unfolded=[title for title, columns in FOLDED.items() if any(_is_of_note(c, form) for c in columns)],
        ways={when: words for when, (words, _) in fields.WHEN.items() if when != "now" or not form.job},
        presets=fields.PRESETS,
        offered={"kind": known["kinds"], "queue": known["queues"], "timezone": visit.site.zones},
        refused=refused,
        preview={"is_refused": True} if refused else _preview(visit, form),
    )


def new(visit: Visit) -> Page:
    visit.require_writing()
    return _render(visit, _Form({}, _BLANK, ""))


def create(visit: Visit) -> Page | Done:
    form = _sent(visit, {}, {})
    try:
        return visit.done(f"/jobs/{_insert(visit, form)}", "The job was created.")
    except Refused as refused:
        return _render(visit, form, refused)


def edit(visit: Visit) -> Page:
    visit.require_writing()
    job, stored = _stored(visit)
    if not job:
        return job_screen.gone(visit)
    return _render(visit, _Form(job, stored, next(iter(when_of(stored)), "once"), _fingerprints(stored)))


def save(visit: Visit) -> Page | Done:
    form = _sent(visit, *_stored(visit))
    try:
        edited = _update(visit, form)
    except Refused as refused:
        return _render(visit, _Form({}, form.typed, form.when) if refused.refusal is _GONE else form, refused)
    if not edited:
        return Done(f"/jobs/{visit.id}", "", ["Nothing was edited, so nothing was changed."])
    return visit.done(f"/jobs/{visit.id}", f"Saved: {', '.join(FIELDS[column].label.lower() for column in edited)}.")


def preview(visit: Visit) -> Page:
    """The script asks for this as one types."""
    job, stored = _stored(visit) if "id" in visit.path_values else ({}, {})
    return visit.render("preview.html", preview=_preview(visit, _sent(visit, job, stored)), fields=FIELDS)
