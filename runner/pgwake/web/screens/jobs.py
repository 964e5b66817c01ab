"""The list of jobs. Its search, filters, order and page are all in the address."""

import re
from dataclasses import dataclass

from pgwake.web.database import Row, Session
from pgwake.web.screens import selections
from pgwake.web.visit import Page, Visit, as_id

PAGE_SIZE = 25
STATES = [
    *("failing", "running", "due", "waiting", "retrying", "held", "skipped", "disabled", "ended"),
    *("snoozed", "continuing", "waiting_for_children", "waiting_for_signal"),
    *("succeeded", "failed", "cancelled", "invalid", "unscheduled"),
]
_MOST_OFFERED = 500  # queues

# Each choice of the filter "only": its words, and its condition.
SUBSETS = {
    "recurring": ("Recurring jobs", "wake._recurs(j)"),
    "one-offs": ("One-offs", "not wake._recurs(j)"),
    "flows": ("Jobs in flows", "j._flow is not null"),
    "errors": ("Jobs whose last run failed", "j.last_error is not null"),
}

# Each order: what it sorts by, and that value's type. A minus before its name reverses it.
_KEYS = {
    "name": ("j.name", "text"),
    "next": ("s.next_run_at", "timestamptz"),
    "last": ("j.last_executed_at", "timestamptz"),
    "id": ("j.id", "bigint"),
}
ORDERS = {
    "name": "Name, A to Z",
    "-name": "Name, Z to A",
    "next": "Next run, soonest first",
    "-next": "Next run, latest first",
    "-last": "Last run, latest first",
    "last": "Last run, earliest first",
    "-id": "Newest job first",
    "id": "Oldest job first",
}

_MATCHES = """
(j.name ilike %(pattern)s or j.command ilike %(pattern)s or j.kind = %(text)s or j.id = %(number)s::bigint)"""

_HAS_STATE = "wake._may_have_state(j, %(state)s) and wake._shown_state(j, s.state) = %(state)s"
# A failing recurring job has no status of its own, but whoever looks for what has failed means it too.
_IS_FAILING = "j.last_error is not null and wake._is_failing(j)"
_FAILURES = {"failing": _IS_FAILING, "failed": f"(j.status = 'failed' and not wake._is_stranded(j) or {_IS_FAILING})"}

# The page's jobs are chosen first, so that the runs of the others are never read.
_DETAILS = """
select j.id, j.name, j.kind, j.queue, left(j.command, 100) as command, j.timezone, left(j.schedule, 100) as schedule,
       wake._in_words(j.schedule) as words, j.after[: 3] as after, cardinality(j.after) as parents,
       wake._shown_state(whole, s.state) as state, wake._is_failing(whole) as is_failing, s.progress,
       split_part(left(j.last_error, 200), E'\\n', 1) as error, s.next_run_at, s.last_runs,
       date_part('epoch', s.usual_duration) as usual_duration
from pg_catalog.unnest(%(ids)s::bigint[]) with ordinality page (id, place),
lateral (select *, jobs as whole from wake.jobs where id = page.id offset 0) j,
lateral (select * from wake.job_status where job_id = page.id offset 0) s
order by page.place"""


@dataclass(frozen=True)
class Search:
    text: str
    state: str
    only: str
    queue: str
    order: str
    after: str | None
    """The sort value of the job before this page. None if that job has none."""
    after_id: int | None
    selection: selections.Selection | None

    @property
    def is_narrowed(self) -> bool:
        return any([self.text, self.state, self.only, self.queue, self.selection])


def _choose(db: Session, search: Search, ids: str | None, condition: str, order: str, limit: int) -> list[Row]:
    key, _ = _KEYS[search.order.lstrip("-")]
    conditions = [
        condition,
        search.text and _MATCHES,
        ids and "j.id = any(%(ids)s::bigint[])",
        search.state and _FAILURES.get(search.state, _HAS_STATE),
        search.only and SUBSETS[search.only][1],
        search.queue and "j.queue = %(queue)s",
    ]
    needs_status = (search.state and search.state not in _FAILURES) or key.startswith("s.")
    status = "join wake.job_status s on s.job_id = j.id" if needs_status else ""
    return db.rows(
        f"""select j.id, {key}::text as key from wake.jobs j {status}
            where {" and ".join(filter(None, conditions))} order by {order} limit %(limit)s""",
        pattern="%" + re.sub(r"[\\%_]", r"\\\g<0>", search.text) + "%",
        ids=ids,
        text=search.text,
        number=as_id(search.text),
        state=search.state,
        queue=search.queue,
        after=search.after,
        after_id=search.after_id,
        limit=limit,
    )


def _find(db: Session, search: Search) -> Row:
    """Pages go by key. Jobs that have no value to sort by come last, newest first."""
    key, key_type = _KEYS[search.order.lstrip("-")]
    direction, beyond = ("desc", "<") if search.order.startswith("-") else ("asc", ">")
    order = f"{key} {direction}, j.id {direction}"
    ids = search.selection.ids(db) if search.selection else None
    found: list[Row] = []
    if search.after_id is None:
        found = _choose(db, search, ids, f"{key} is not null", order, PAGE_SIZE + 1)
    elif search.after is not None:
        further = f"({key}, j.id) {beyond} (%(after)s::{key_type}, %(after_id)s)"
        found = _choose(db, search, ids, further, order, PAGE_SIZE + 1)
    if len(found) <= PAGE_SIZE and key != "j.id":
        further = " and j.id < %(after_id)s" if search.after is None and search.after_id is not None else ""
        found += _choose(db, search, ids, f"{key} is null{further}", "j.id desc", PAGE_SIZE + 1 - len(found))
    return {
        "jobs": db.rows(_DETAILS, ids=[job["id"] for job in found[:PAGE_SIZE]]),
        "selected": None if ids is None else 0 if ids == "{}" else ids.count(",") + 1,
        "last": found[PAGE_SIZE - 1] if len(found) > PAGE_SIZE else None,
    }


def show(visit: Visit) -> Page:
    search = Search(
        text=visit.query.get("q", "").strip(),
        state=visit.choice("state", STATES),
        only=visit.choice("only", SUBSETS),
        queue=visit.query.get("queue", ""),
        order=visit.choice("sort", ORDERS, "name"),
        after=visit.query.get("after"),
        after_id=visit.id_parameter("after_id"),
        selection=selections.of(visit, STATES),
    )
    if search.after is not None:  # a bad one is refused here, and not in a panel that may come later
        visit.db.execute(f"select %(after)s::{_KEYS[search.order.lstrip('-')][1]} is null", after=search.after)
    subject = selections.subject(visit, search.selection)
    started = visit.start(_find, search)
    queues = visit.db.row("select queues from wake._kinds_and_queues(%(most)s)", most=_MOST_OFFERED)["queues"]
    return visit.render(
        "jobs.html",
        search=search,
        subject=subject,
        states=STATES,
        subsets={name: words for name, (words, _) in SUBSETS.items()},
        orders=ORDERS,
        queues=queues,
        found=visit.panel(started),
    )
