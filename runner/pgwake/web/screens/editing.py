"""The form for a new job, and for editing one."""

import contextlib
import re
from collections.abc import Iterator, Mapping

import psycopg

from pgwake.web import failure, templating
from pgwake.web.database import Row, Session
from pgwake.web.screens import job as job_screen
from pgwake.web.screens.fields import FIELDS, FOLDED, named_in
from pgwake.web.visit import Done, Page, Visit, as_id

_BLANK = {column: field.choices[0] if field.choices else "" for column, field in FIELDS.items()}
_TIMING = ["timezone", "schedule", "starts_at", "ends_at", "skip_during"]  # what the preview of slots depends on

_JOB = """
select id, name, source, timezone, schedule is null and after is null as is_one_off from wake.jobs where id = %(id)s"""
_VALUES = (
    f"select {', '.join(f'{f.as_text} as {column}' for column, f in FIELDS.items())} from wake.jobs j where id = %(id)s"
)

_SLOTS = """
select wake.describe(%(schedule)s) as words, array(
  select to_char(slot, 'Dy YYYY-MM-DD HH24:MI:SS TZ')
  from wake._first_slots(%(id)s::bigint, %(schedule)s, coalesce(%(timezone)s, 'UTC'), %(starts_at)s::timestamptz,
                         %(ends_at)s::timestamptz, %(skip_during)s::text[], 5) slot) as slots"""

_ONCE = """
select to_char(at, 'Dy YYYY-MM-DD HH24:MI:SS TZ') as once_at, at <= wake.now() as has_passed
from (select %(next_due_at)s::timestamptz) typed (at)"""

_NOT_A_TIME = failure.Refusal("a time must start with its year, month and day", "Write it as in 2027-01-31 09:00.")
_ONCE_AND_RECURRING = failure.Refusal(
    "a job with a schedule does not run once at a time",
    'Clear one of the two. To begin the schedule later, fill in "Starts at".',
)


class _Refused(Exception):
    def __init__(self, column: str | None, refusal: failure.Refusal, status: int = 422) -> None:
        self.column = column
        self.refusal = refusal
        self.status = status


@contextlib.contextmanager
def _as_refusal(db: Session, column: str | None, edited: list[str]) -> Iterator[None]:
    """Turns the database's error into a refusal of this field, or else of the field that its message names."""
    try:
        with db.attempt():
            yield
    except psycopg.Error as error:
        refusal = failure.refusal(error)
        status = 403 if isinstance(error, psycopg.errors.InsufficientPrivilege) else 422
        raise _Refused(column or named_in(refusal.message, edited), refusal, status) from None


def _use_zone(db: Session, zone: object) -> None:
    """From here on, times are read and written on that zone's clock."""
    with _as_refusal(db, "timezone", []):
        db.execute("select wake.next_slot('@daily', timezone => %(zone)s)", zone=zone or "UTC")  # it refuses a bad one
        db.execute("select pg_catalog.set_config('timezone', %(zone)s, true)", zone=zone or "UTC")


def _checked(db: Session, typed: Mapping[str, str], columns: list[str]) -> Row:
    """The values of these fields. Each is tried alone first, because PostgreSQL's own errors name no column."""
    values = {column: FIELDS[column].value(typed[column]) for column in columns}
    if any(column == "timezone" or FIELDS[column].type == "timestamptz" for column in columns):
        _use_zone(db, FIELDS["timezone"].value(typed["timezone"]))
    if values.get("next_due_at") and typed["schedule"].strip():
        raise _Refused("next_due_at", _ONCE_AND_RECURRING)
    for column, value in values.items():
        if value is not None:
            # PostgreSQL would take 01/05/27 for some day, but perhaps not the one that was meant.
            if FIELDS[column].type == "timestamptz" and not re.match("[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}", str(value)):
                raise _Refused(column, _NOT_A_TIME)
            with _as_refusal(db, column, []):
                db.execute(f"select %(value)s::{FIELDS[column].type} is null", value=value)
                if column == "schedule":
                    db.execute("select wake.next_slot(%(value)s)", value=value)
    return values


def _expression(column: str, value: object) -> str:
    return "default" if value is None else f"%({column})s::{FIELDS[column].type}"


def _preview(db: Session, typed: Mapping[str, str], job_id: int | None) -> Row:
    preview: Row = {name: bool(typed[name].strip()) for name in ("schedule", "after", "next_due_at", "spread")}
    preview |= {"zone": typed["timezone"].strip() or "UTC", "refusal": None}
    if not preview["schedule"] and not preview["next_due_at"]:
        return preview | {"is_stored": db.row(_JOB, id=job_id).get("is_one_off", False)}
    try:
        if not preview["schedule"]:
            return preview | db.row(_ONCE, **_checked(db, typed, ["next_due_at"]))
        values = _checked(db, typed, _TIMING)
        with _as_refusal(db, None, _TIMING):
            return preview | db.row(_SLOTS, id=job_id, **values)
    except _Refused as refused:
        return preview | {"refusal": refused.refusal}


def preview(visit: Visit) -> Page:
    """The script asks for this as one types."""
    typed = {column: visit.query.get(column, "") for column in FIELDS}
    return visit.render("preview.html", preview=_preview(visit.db, typed, as_id(visit.query.get("id", ""))))


def _is_of_note(column: str, typed: Row, shown: Row) -> bool:
    """Whether a field has been edited, or bears on when the job runs."""
    before = shown.get(column, FIELDS[column].fingerprint(_BLANK[column]))
    return FIELDS[column].fingerprint(typed[column]) != before or (
        column in ("after", *_TIMING) and bool(typed[column])
    )


def _form(visit: Visit, job: Row, typed: Row, shown: Row, refused: _Refused | None = None) -> Page:
    return visit.render(
        "form.html",
        refused.status if refused else 200,
        job=job,
        fields=FIELDS,
        folded=FOLDED,
        unfolded=[title for title, columns in FOLDED.items() if any(_is_of_note(c, typed, shown) for c in columns)],
        typed=typed,
        shown=shown,
        refused=refused,
        preview=_preview(visit.db, typed, job.get("id")),
    )


def _done(visit: Visit, job_id: int, message: str) -> Done:
    return Done(f"/jobs/{job_id}", [message, *map(templating.sentence, dict.fromkeys(visit.db.notices))])


def new(visit: Visit) -> Page:
    visit.require_writing()
    return _form(visit, {}, _BLANK, {})


def create(visit: Visit) -> Page | Done:
    """A plain INSERT, because wake.schedule would overwrite a job that has the same name."""
    typed = {column: visit.form.get(column, blank) for column, blank in _BLANK.items()}
    try:
        values = _checked(visit.db, typed, list(FIELDS))
        expressions = ", ".join(_expression(column, value) for column, value in values.items())
        with _as_refusal(visit.db, None, [column for column in FIELDS if typed[column] != _BLANK[column]]):
            insert = f"insert into wake.jobs ({', '.join(values)}) values ({expressions}) returning id"
            [(job_id,)] = visit.db.execute(insert, **values)
    except _Refused as refused:
        return _form(visit, {}, typed, {}, refused)
    return _done(visit, job_id, "The job was created.")


def _stored(visit: Visit) -> tuple[Row, Row]:
    """The job, and what its fields show. Both are empty if it is gone."""
    if not (job := visit.db.row(_JOB, id=visit.id)):
        return {}, {}
    with contextlib.suppress(_Refused):  # a zone that was written past the triggers can be mended here
        _use_zone(visit.db, job["timezone"])
    values = visit.db.row(_VALUES, id=visit.id)
    return job, values if job["is_one_off"] else values | {"next_due_at": ""}


def _fingerprints(values: Row) -> Row:
    return {column: FIELDS[column].fingerprint(text) for column, text in values.items()}


def edit(visit: Visit) -> Page:
    visit.require_writing()
    job, stored = _stored(visit)
    return _form(visit, job, stored, _fingerprints(stored)) if job else job_screen.gone(visit)


def save(visit: Visit) -> Page | Done:
    """Writes only the fields that differ from what the form showed, so that others' edits since then are kept."""
    try:
        with _as_refusal(visit.db, None, []):
            visit.db.execute("select from wake.jobs where id = %(id)s for no key update", id=visit.id)
        locked_out = None
    except _Refused as refused:
        locked_out = refused
    job, stored = _stored(visit)
    if not job:
        gone = failure.Refusal("the job has been deleted meanwhile", "To make it again, save this as a new job.")
        return _form(
            visit, {}, {c: visit.form.get(c, blank) for c, blank in _BLANK.items()}, {}, _Refused(None, gone, 409)
        )

    typed = {column: visit.form.get(column, text) for column, text in stored.items()}
    now, sent = _fingerprints(stored), _fingerprints(typed)
    shown = {column: visit.form.get(f"shown_{column}", now[column]) for column in FIELDS}
    edited = [column for column in FIELDS if column in visit.form and sent[column] != shown[column]]
    if locked_out:
        return _form(visit, job, typed, shown, locked_out)
    if not edited:
        return _done(visit, visit.id, "Nothing was edited, so nothing was changed.")
    if clash := next((column for column in edited if now[column] not in (shown[column], sent[column])), None):
        message = f"somebody has changed this meanwhile, to: {templating.shortened(stored[clash], 300) or 'nothing'}"
        refusal = failure.Refusal(message, "Nothing was saved. Save again to replace it with yours.")
        return _form(visit, job, typed, shown | {clash: now[clash]}, _Refused(clash, refusal, 409))

    try:
        values = _checked(visit.db, typed, edited)
        assignments = ", ".join(f"{column} = {_expression(column, value)}" for column, value in values.items())
        with _as_refusal(visit.db, None, edited):
            visit.db.execute(f"update wake.jobs set {assignments} where id = %(id)s", id=visit.id, **values)
    except _Refused as refused:
        return _form(visit, job, typed, shown, refused)
    return _done(visit, visit.id, f"Saved: {', '.join(FIELDS[column].label.lower() for column in edited)}.")
