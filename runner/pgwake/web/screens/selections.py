"""Sets of jobs that other screens link to. The list of jobs shows them, with its search, filters and pages."""

import contextlib
from dataclasses import dataclass
from datetime import UTC, datetime

from starlette.exceptions import HTTPException

from pgwake.web.database import Session
from pgwake.web.visit import Visit, as_id

# Each set: the parameters that it takes besides its own, and the query for its ids.
_SETS = {
    "problem": (
        ["cause"],
        "select unnest(job_ids) from wake._causes() where problem = %(problem)s and %(cause)s in (cause, '')",
    ),
    "flow": (
        ["step"],
        "select job_id from wake.jobs j, wake.flow(j.id) f where j.id = %(flow)s::bigint and %(step)s in (f.state, '')",
    ),
    "parent": (
        ["child"],
        "select job_id from wake.jobs j, wake.children(j.id) c where j.id = %(parent)s::bigint "
        "and %(child)s in (c.status, '')",
    ),
    "calendar": (
        ["zone", "since", "until"],
        "select unnest(wake._stopped_by(%(calendar)s, %(zone)s, %(since)s::timestamptz, %(until)s::timestamptz))",
    ),
    "since": (
        ["until"],
        """select distinct unnest(ids)
           from wake.now() now, wake._coming(now, greatest(now, %(since)s::timestamptz - interval '1 microsecond'),
                                             %(until)s::timestamptz - interval '1 microsecond')""",
    ),
}
_LONGEST = 8  # days from since to until
_NAME = "select name from wake.jobs where id = %(id)s"


@dataclass(frozen=True)
class Selection:
    name: str
    values: tuple[tuple[str, str], ...]

    def ids(self, db: Session) -> str:
        """As the text of a bigint[], which need not be taken apart here."""
        [(ids,)] = db.execute(f"select array({_SETS[self.name][1]})::text", **dict(self.values))
        return str(ids)


def _stretch_of_time(since: str, until: str) -> dict[str, str]:
    """In UTC, since Python reads some forms of a time that PostgreSQL does not."""
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        start, end = datetime.fromisoformat(since), datetime.fromisoformat(until)
        if start.tzinfo and 0 <= (end - start).days < _LONGEST:
            return {"since": start.astimezone(UTC).isoformat(), "until": end.astimezone(UTC).isoformat()}
    raise HTTPException(400, f"In this address, since and until must be times, up to {_LONGEST} days apart.")


def of(visit: Visit, states: list[str]) -> Selection | None:
    if not (name := next((name for name in _SETS if visit.query.get(name)), None)):
        return None
    values = {key: visit.query.get(key, "") for key in (name, *_SETS[name][0])}
    if name in ("flow", "parent"):
        visit.id_parameter(name)
        visit.choice(_SETS[name][0][0], [*states, "pending"])
    if "since" in values:
        values |= _stretch_of_time(values["since"], values["until"])
    return Selection(name, tuple(values.items()))


def subject(visit: Visit, selection: Selection | None) -> dict[str, str]:
    """What the list's heading needs besides the set's own values."""
    values = dict(selection.values) if selection else {}
    if job_id := values.get("flow") or values.get("parent"):
        values["job_name"] = visit.db.row(_NAME, id=as_id(job_id)).get("name") or ""
    if problem := values.get("problem"):
        words = visit.db.row("select wake._problem_in_words(%(problem)s, 2) as words", problem=problem)["words"]
        if not words:
            raise HTTPException(400, "In this address, problem must be one that wake.problems can give a job.")
        values["words"] = words
    return values
