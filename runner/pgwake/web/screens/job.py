"""One job: what is wrong with it or what it is doing, its family, its definition and its past."""

from pgwake.web import charts, templating, times
from pgwake.web.database import Row, Session
from pgwake.web.screens import family, runs
from pgwake.web.visit import Page, Visit

_CHARTED, _LISTED = 60, 10  # runs
_EVENTS_LISTED, _EVENTS_ON_A_PAGE = 15, 100
_LONGEST_SHOWN = 20_000  # characters of a command or of args
_LONGEST_EXCERPT = 2000  # characters of an error, or of a live run's output

_JOB = """
select j.id, j.name, j.schedule, wake._in_words(j.schedule) as words, j.timezone, j.kind, j.queue, j.owner, j.enabled,
       left(j.command, %(longest)s + 1) as command,
       left(pg_catalog.jsonb_pretty(nullif(j.args, '{}')), %(longest)s + 1) as args,
       j.timeout::text, j.max_retries, j.retry_delay::text, j.misfire, j.misfire_grace::text, j.priority, j.dedupe_key,
       j.after[: 20] as after, cardinality(j.after) as parents, j.run_when, j.starts_at, j.ends_at, j.skip_during,
       j.spread::text, j.source, j.created_at, j.last_succeeded_at, j._flow is not null as is_in_a_flow,
       wake._shown_state(j, s.state) as state, s.next_run_at, s.last_runs, s.progress, s.eta,
       date_part('epoch', s.usual_duration) as usual_duration, wake._is_failing(j) as is_failing,
       left(j.last_error, %(excerpt)s) as error, wake._may_edit(j.owner) as is_ours, j._is_long as may_have_children,
       (select parent_id from wake._pass_step(j.id)) as parent_id,
       (select pg_catalog.to_json(slots.*) from wake._backfill_progress(j.id) slots) as backfill,
       -- What each button is about. It is NULL where the button has nothing to do.
       wake._work_to_cancel(j) as work_to_cancel, wake._overridden_parents(j) as overridden_parents,
       wake._slot_to_offer(j) as slot_to_retry, (wake._pass_of(j.id)).is_overtaken,
       case when j._flow is not null then coalesce((wake._pass_of(j.id)).slot, j.created_at) end as pass_slot,
       case when wake._is_failing(j) then pg_catalog.md5(j.last_error) end as failure,
       case when wake._is_open_gate(j) and j._retry_at > wake.now() then j._occurrence end as open_for
from wake.jobs j, wake.job_status s where j.id = %(id)s and s.job_id = %(id)s"""

_ZONE = "select nullif((wake._source_of_slots(%(id)s)).timezone, 'UTC') as zone"

_EVENTS = """
select id, at, event, left(detail, 1000) as detail, actor, job_name from wake.events
where job_id >= %(id)s and job_id <= %(id)s
  and (%(before)s::bigint is null
       or (at, id) < (select e.at, e.id from wake.events e where e.job_id = %(id)s and e.id = %(before)s))
order by job_id desc, at desc, id desc limit %(limit)s"""

_WHY = "select why.* from wake.jobs j, wake._why(j, wake.now()) why where j.id = %(id)s"

_WALK = """
select walk.table_name, walk.rows, walk.batches, walk.recent_rows / nullif(walk.recent_seconds, 0) as rate,
       case when j._phase <> 'in_pass' then walk.held_by end as held_by, walk.held_since,
       case when j._phase <> 'running' then wake._hold_up(j) end as hold_up
from wake.jobs j, wake._walk_of(j) walk where j.id = %(id)s and wake._is_batch_job(j) and walk.size is not null"""

_OUTPUT = "select id, pid, right(output, %(excerpt)s) as output from wake.runs where id = %(id)s"


def read(visit: Visit) -> Row:
    """The job in the address, or an empty row. Messages about it then use its own zone, if it has one."""
    job = visit.db.row(_JOB, id=visit.id, longest=_LONGEST_SHOWN, excerpt=_LONGEST_EXCERPT)
    if job and (zone := visit.db.row(_ZONE, id=visit.id).get("zone")):
        visit.use_zone(zone)
    return job


def name(job: Row) -> str:
    return templating.shortened(templating.label(job["name"], job["id"]), 100)


def _events(db: Session, job_id: int, limit: int, before: int | None = None) -> list[Row]:
    """One more than the limit, if there are so many."""
    return db.rows(_EVENTS, id=job_id, before=before, limit=limit + 1)


def gone(visit: Visit) -> Page:
    """A job's runs and events outlive it."""
    events = _events(visit.db, visit.id, _EVENTS_LISTED)
    its_runs = runs.latest(visit.db, _LISTED, visit.id)
    its_name = next((row["job_name"] for row in events + its_runs), None)
    return visit.render(
        "no_job.html",
        404,
        id=visit.id,
        name=its_name,
        deletion=next((event for event in events if event["event"] == "deleted"), None),
        successor=visit.db.row("select id from wake.jobs where name = %(name)s", name=its_name),
        runs=its_runs,
        events=events,
        most_events=_EVENTS_LISTED,
    )


def why(db: Session, job_id: int) -> Row:
    return db.row(_WHY, id=job_id) or {"words": "is gone.", "trouble": None, "problem": None, "fix": None}


def show_events(visit: Visit) -> Page:
    before = visit.id_parameter("before")
    events = _events(visit.db, visit.id, _EVENTS_ON_A_PAGE, before)
    job = read(visit) or {"name": next((event["job_name"] for event in events), None)}
    values = {"id": visit.id, "name": job["name"], "before": before, "most_events": _EVENTS_ON_A_PAGE}
    return visit.render("events.html", events=events, **values)


_COLOURS = {"succeeded": "good", "continued": "good", "failed": "bad", "timed_out": "bad", "lost": "bad"}


def _durations(ended: list[Row], clock: times.Clock) -> charts.Chart:
    """The newest run is on the right, however few there are."""
    columns = [
        charts.Column(
            f"{clock.exact(run['started_at'])}: {run['status'].replace('_', ' ')}, {times.duration(run['duration'])}",
            [(_COLOURS.get(run["status"], "neutral"), max(run["duration"], 1e-6))],
            f"/runs/{run['id']}",
        )
        for run in reversed(ended)
    ]
    room = [charts.Column("", [])] * (_CHARTED // 3 - len(columns))
    return charts.columns(room + columns, [], lambda seconds: times.duration(seconds) if seconds else "0", least=0.002)


def show(visit: Visit) -> Page:
    job = read(visit)
    if not job:
        return gone(visit)
    reason = visit.start(why, visit.id)
    flow = visit.start(family.flow, visit.id) if job["is_in_a_flow"] else None
    children = visit.start(family.children, visit.id) if job["may_have_children"] else None
    latest = runs.latest(visit.db, _CHARTED, visit.id)
    ended = [run for run in latest if run["duration"] is not None]
    live = next((run["id"] for run in latest if run["status"] == "running"), None)
    return visit.render(
        "job.html",
        job=job,
        longest=_LONGEST_SHOWN,
        runs=latest[:_LISTED],
        failed_run=next((run for run in latest if run["error"] and run["error"] in (job["error"] or "")), None),
        live=live and visit.db.row(_OUTPUT, id=live, excerpt=_LONGEST_EXCERPT),
        walk=job["progress"] is not None and visit.db.row(_WALK, id=visit.id),
        parent=job["parent_id"]
        and visit.db.row("select id, name from wake.jobs where id = %(id)s", id=job["parent_id"]),
        ended=ended,
        chart=_durations(ended, visit.clock),
        events=_events(visit.db, visit.id, _EVENTS_LISTED),
        most_events=_EVENTS_LISTED,
        why=visit.panel(reason),
        flow=flow and visit.panel(flow),
        children=children and visit.panel(children),
    )
