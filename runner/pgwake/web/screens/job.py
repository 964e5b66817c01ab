"""One job: why it stands where it does, its flow, its definition and its past."""

from pgwake.web import charts, graph, times
from pgwake.web.database import Row, Session
from pgwake.web.screens import runs
from pgwake.web.visit import Page, Visit

_CHARTED, _LISTED = 60, 10  # runs
_EVENTS_LISTED = 15
_LONGEST_SHOWN = 20_000  # characters of a command or of args
_MOST_DRAWN = 60  # jobs of a flow

_JOB = """
select j.id, j.name, j.schedule, wake._in_words(j.schedule) as words, j.timezone, j.kind, j.queue, j.owner, j.enabled,
       left(j.command, %(longest)s + 1) as command,
       left(pg_catalog.jsonb_pretty(nullif(j.args, '{}')), %(longest)s + 1) as args,
       j.timeout::text, j.max_retries, j.retry_delay::text, j.misfire, j.misfire_grace::text, j.priority, j.dedupe_key,
       j.after[: 20] as after, cardinality(j.after) as parents, j.run_when, j.starts_at, j.ends_at, j.skip_during,
       j.spread::text, j.source, j.created_at, j.last_succeeded_at, j._flow is not null as is_in_a_flow,
       j.last_error is not null as has_failed,
       s.state, s.next_run_at, s.last_runs, date_part('epoch', s.usual_duration) as usual_duration,
       wake._may_edit(j.owner) as is_ours, wake._has_work_to_cancel(j) as has_work_to_cancel,
       (select pg_catalog.to_json(slots.*) from wake._backfill_progress(j.id) slots) as backfill
from wake.jobs j, wake.job_status s where j.id = %(id)s and s.job_id = %(id)s"""

_EVENTS = """
select id, at, event, left(detail, 1000) as detail, actor, job_name from wake.events
where job_id >= %(id)s and job_id <= %(id)s order by job_id desc, at desc, id desc limit %(limit)s"""

# Of a flow that is too large to draw, the jobs that most need a look are listed.
_FLOW = """
with jobs as materialized (select * from wake.flow(%(id)s::bigint) with ordinality),
states as (select state, count(*) as jobs from jobs group by 1),
size as (select sum(jobs) as jobs, sum(jobs) <= %(most)s as is_drawn from states)
select size.jobs as size, size.is_drawn, (select json_agg(states order by state) from states) as states,
       (select json_agg(shown) from (
          select job_id, name, case when size.is_drawn then after end as after, state, started_at,
                 date_part('epoch', finished_at) - date_part('epoch', started_at) as duration
          from jobs
          order by case when not size.is_drawn then array_position('{failed,cancelled,retrying,running}', state) end,
                   ordinality
          limit case when size.is_drawn then %(most)s else 15 end) shown) as jobs
from size"""


def read(visit: Visit) -> Row:
    """The job in the address, or an empty row."""
    return visit.db.row(_JOB, id=visit.id, longest=_LONGEST_SHOWN)


def gone(visit: Visit) -> Page:
    """A job's runs and events outlive it."""
    events = visit.db.rows(_EVENTS, id=visit.id, limit=_EVENTS_LISTED)
    its_runs = runs.latest(visit.db, _LISTED, visit.id)
    name = next((row["job_name"] for row in events + its_runs), None)
    deletion = next((event for event in events if event["event"] == "deleted"), None)
    successor = visit.db.row("select id from wake.jobs where name = %(name)s", name=name)
    return visit.render(
        "no_job.html", 404, id=visit.id, name=name, deletion=deletion, successor=successor, runs=its_runs, events=events
    )


def why(db: Session, job_id: int) -> str:
    return str(db.row("select wake.why(id) from wake.jobs where id = %(id)s", id=job_id).get("why", "It is gone."))


def _flow(db: Session, job_id: int) -> Row:
    flow = db.row(_FLOW, id=job_id, most=_MOST_DRAWN)
    return flow | {"graph": graph.lay_out(flow["jobs"]) if flow["is_drawn"] else None}


_COLOURS = {"succeeded": "good", "continued": "good", "failed": "bad", "timed_out": "bad", "lost": "bad"}


def _durations(ended: list[Row], clock: times.Clock) -> charts.Chart:
    """The newest run is on the right, however few there are."""
    columns = [
        charts.Column(
            f"{clock.exact(run['started_at'])}: {run['status'].replace('_', ' ')}, {times.duration(run['duration'])}",
            [(_COLOURS.get(run["status"], "neutral"), max(run["duration"], 1e-6))],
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
    flow = visit.start(_flow, visit.id) if job["is_in_a_flow"] else None
    latest = runs.latest(visit.db, _CHARTED, visit.id)
    ended = [run for run in latest if run["duration"] is not None]
    return visit.render(
        "job.html",
        job=job,
        longest=_LONGEST_SHOWN,
        runs=latest[:_LISTED],
        ended=ended,
        chart=_durations(ended, visit.clock),
        events=visit.db.rows(_EVENTS, id=visit.id, limit=_EVENTS_LISTED),
        why=visit.panel(reason),
        flow=flow and visit.panel(flow),
    )
