"""The overview: is all well, and if not, why?"""

from datetime import datetime, timedelta

from starlette.exceptions import HTTPException

from pgwake.web import charts
from pgwake.web.database import Row, Session
from pgwake.web.screens import jobs
from pgwake.web.times import Clock
from pgwake.web.visit import Done, Page, Visit

_MOST_LISTED = 50  # runners, queues, and open gates
_MOST_CAUSES = 10  # of each problem
_MOST_COUNTED = 10_000  # due jobs in each queue

# Each row also has what its button needs.
_CAUSES = """
with causes as materialized (
  select *, row_number() over (partition by problem order by ordinality) as turn,
         count(*) over (partition by problem) as causes_alike, count(*) over () as total
  from wake._causes() with ordinality)
select c.problem, c.cause, c.jobs, c.kinds[: 4], c.queues[: 4], c.job_id, c.job_name, c.detail, c.hint, c.turn,
       c.causes_alike, c.total, wake._problem_in_words(c.problem, c.jobs) as words,
       case when c.problem = 'failing' then split_part(left(j.last_error, 500), E'\\n', 1) end as error,
       case when c.problem = 'failing' and c.jobs = 1 then wake._slot_to_offer(j) end as slot_to_retry,
       case when c.problem = 'failing' then exists (
         select from unnest(c.job_ids) listed (id)
         where (select wake._slot_to_offer(job) is not null and wake._may_edit(job.owner)
                from wake.jobs job where job.id = listed.id))
       end as can_be_retried,
       j.status = 'running' or coalesce(j._retry_at, j.execute_at) <= wake.now() as is_being_retried,
       (select pg_catalog.json_build_object('id', id, 'name', name) from wake.jobs
        where id = case c.problem when 'alert_paused' then case when c.jobs = 1 then c.job_id end
                                  when 'blocked' then ((select wake._blockers()) ->> c.job_id::text)::bigint end
          and wake._may_edit(owner)) as to_resume
from causes c left join wake.jobs j on j.id = c.job_id
where c.turn <= %(most)s order by c.ordinality"""

_GATES = """
select j.id, j.name, j._occurrence as open_for, j._retry_at as closes_at, wake._may_edit(j.owner) as is_ours,
       wake._recurs(j) as recurs, count(*) over () as total
from wake.jobs j
where j.id = any(array(select id from wake._gates)) and wake._is_open_gate(j) and j._retry_at > wake.now()
order by j._retry_at, j.id limit %(most)s"""

_RUNNERS = """
select r.runner, r.kinds, r.queues, r.last_scan_at, coalesce(busy.runs, 0) as running, count(*) over () as total
from wake.runners r
left join (select runner, count(*) as runs from wake.runs where finished_at is null group by 1) busy using (runner)
where wake._is_live(r, %(now)s::timestamptz) and r._has_signed_off is null order by r.runner limit %(most)s"""

_QUEUES = """
select *, count(*) over () as total from wake._backlogs(%(counted)s)
order by due desc, running desc, queue limit %(most)s"""

# The last 24 hours, the current one included. The condition on _kept_for lets it read just that part of an index.
_HOURS = """
with day as materialized (select date_trunc('hour', wake.now()) - interval '23 hours' as start),
counted as (
  select date_bin('1 hour', finished_at, timestamptz 'epoch') as hour, status, count(*) as runs from wake.history
  where _kept_for is null and finished_at >= (select start from day)
    and finished_at < (select start + interval '24 hours' from day)
  group by 1, 2)
select hour, coalesce(sum(runs) filter (where status = 'succeeded'), 0) as succeeded,
       coalesce(sum(runs) filter (where status in ('failed', 'timed_out', 'lost')), 0) as failed,
       coalesce(sum(runs) filter (where status = 'cancelled'), 0) as cancelled
from day, generate_series(start, start + interval '23 hours', '1 hour') hour left join counted using (hour)
group by hour order by hour"""

_SUMMARY = """
select (select true from wake.jobs order by id limit 1) is null as is_empty,
       pg_catalog.row_security_active('wake.jobs') as is_filtered,
       exists (select from wake.jobs where name = 'sample-import') as has_samples,
       pg_catalog.has_table_privilege('wake.settings', 'update') as may_resume_all,
       pg_catalog.has_table_privilege('wake.queues', 'update') as may_resume_queues"""


def _causes(db: Session) -> list[Row]:
    return db.rows(_CAUSES, most=_MOST_CAUSES)


def _gates(db: Session) -> list[Row]:
    return db.rows(_GATES, most=_MOST_LISTED)


def _states(db: Session) -> dict[str, int]:
    """Each count is that of the list which it links to. A failing job also counts under whatever else it is doing."""
    rows = db.rows("select * from wake._count_states()")
    counts = {row["state"]: row["jobs"] for row in rows}
    failing = sum(row["failing"] for row in rows)
    dismissed = sum(row["jobs"] - row["failing"] for row in rows if row["state"] == "failed")
    counts |= {"failing": failing, "failed": dismissed and failing + dismissed}
    return {state: counts[state] for state in jobs.STATES if counts.get(state)}


def _queues(db: Session) -> list[Row]:
    return db.rows(_QUEUES, counted=_MOST_COUNTED, most=_MOST_LISTED)


def _hours(db: Session) -> list[Row]:
    return db.rows(_HOURS)


def _chart(hours: list[Row], clock: Clock) -> charts.Chart:
    columns = [
        charts.Column(
            f"From {clock.exact(hour['hour'], '%H:%M')}: {hour['succeeded']:,} succeeded, {hour['failed']:,} failed, "
            f"{hour['cancelled']:,} cancelled",
            [("good", hour["succeeded"]), ("neutral", hour["cancelled"]), ("bad", hour["failed"])],
        )
        for hour in hours
    ]
    axis = charts.Axis(datetime.fromisoformat(hours[0]["hour"]), timedelta(days=1))
    return charts.columns(columns, axis.ticks(clock), charts.whole)


def show(visit: Visit) -> Page:
    started = [visit.start(read, is_full_scan=True) for read in (_causes, _states, _hours)]
    started += [visit.start(_gates), visit.start(_queues)]
    summary = visit.db.row(_SUMMARY)
    runners = visit.db.rows(_RUNNERS, now=visit.about["now"], most=_MOST_LISTED)
    causes, states, hours, gates, queues = map(visit.panel, started)
    return visit.render(
        "overview.html",
        summary=summary,
        offers_samples=visit.site.samples is not None and visit.may_write and not summary["has_samples"],
        causes=causes,
        most_causes=_MOST_CAUSES,
        states=states,
        gates=gates,
        runners=runners,
        queues=queues,
        most_counted=_MOST_COUNTED,
        hours=hours,
        chart=hours.value and _chart(hours.value, visit.clock),
    )


def add_samples(visit: Visit) -> Done:
    if visit.site.samples is None:
        raise HTTPException(404)
    visit.db.execute(visit.site.samples)
    return Done("/jobs", "The sample jobs were added. Open sample-import to watch its flow.")
