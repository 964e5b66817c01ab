"""The overview: is all well?"""

import itertools
from datetime import datetime, timedelta

from starlette.exceptions import HTTPException

from pgwake.web import charts
from pgwake.web.database import Row, Session
from pgwake.web.times import Clock
from pgwake.web.visit import Done, Page, Visit

_MOST_LISTED = 50  # jobs for each problem, runners, and queues
_MOST_COUNTED = 10_000  # due jobs in each queue

# A row with no job is about the whole database, or says how many more jobs have the problem.
_PROBLEMS = """
select * from (
  select p.*, row_number() over (partition by problem order by place) as turn,
         count(*) over (partition by problem) as total
  from (select *, row_number() over () as place from wake.problems) p) p
where turn <= %(most)s or job_id is null order by place"""

_RUNNERS = """
select r.runner, r.kinds, r.queues, r.last_scan_at, coalesce(busy.runs, 0) as running, count(*) over () as total
from wake.runners r
left join (select runner, count(*) as runs from wake.runs where finished_at is null group by 1) busy using (runner)
where wake._is_live(r, %(now)s::timestamptz) order by r.runner limit %(most)s"""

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
       exists (select from wake.jobs where name = 'sample-import') as has_samples"""


def _problems(db: Session) -> list[list[Row]]:
    rows = db.rows(_PROBLEMS, most=_MOST_LISTED)
    return [list(group) for _, group in itertools.groupby(rows, lambda row: row["problem"])]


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
    started = [visit.start(_problems, is_full_scan=True), visit.start(_queues), visit.start(_hours, is_full_scan=True)]
    summary = visit.db.row(_SUMMARY)
    runners = visit.db.rows(_RUNNERS, now=visit.about["now"], most=_MOST_LISTED)
    problems, queues, hours = map(visit.panel, started)
    return visit.render(
        "overview.html",
        summary=summary,
        offers_samples=visit.site.samples is not None and visit.may_write and not summary["has_samples"],
        problems=problems,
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
    return Done("/jobs", ["The sample jobs were added. Open sample-import to watch its flow."])
