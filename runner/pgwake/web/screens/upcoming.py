"""A day or a week to come, as a timeline."""

import math
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from starlette.exceptions import HTTPException

from pgwake.web import charts, times
from pgwake.web.database import Row, Session
from pgwake.web.visit import Page, Visit

# Each choice: how far it looks, and how much time one column covers.
_RANGES = {"day": (timedelta(days=1), timedelta(minutes=10)), "week": (timedelta(days=7), timedelta(hours=1))}
_MOST_LANES = 25
_MOST_BUSIEST = 5  # minutes
_MOST_BLACKOUTS = 200
_MOST_NAMING_JOBS = 20  # blackouts
_FURTHEST = timedelta(days=3660)
_TICK = timedelta(microseconds=1)

# wake._coming is what wake.upcoming lists, but with one row for all the jobs that have the same times. The first id of
# such a group stands for it. A minute is crowded if three jobs or more start in it, and twice as many as usual.
_TIMELINE = """
with coming as materialized (
  select at, ids[1] as group_id, cardinality(ids) as jobs, ids[: %(lanes)s] as ids, cause,
         floor(date_part('epoch', at - %(start)s) / %(seconds)s)::int as place
  from wake._coming(%(now)s, %(since)s, %(until)s)),
groups_by_minute as materialized (
  select date_bin('1 minute', at, timestamptz 'epoch') as minute, place, group_id, max(jobs) as jobs
  from coming group by 1, 2, 3),
minutes as materialized (
  select minute, place, sum(jobs) as jobs,
         sum(jobs) >= greatest(3, 2 * sum(sum(jobs)) over () / %(minutes)s) as is_crowded
  from groups_by_minute group by 1, 2),
busiest as (
  select minute, jobs, is_crowded, count(*) filter (where is_crowded) over () as crowded from minutes
  order by jobs desc, minute limit %(busiest)s),
groups as materialized (
  select distinct on (group_id, cause is null) group_id, cause, at, jobs, ids from coming
  order by group_id, cause is null, at),
soonest as materialized (
  select distinct on (id) * from (
    select id, cause, at from (select * from groups order by at, group_id limit %(lanes)s) g, unnest(ids) id
    order by at, id limit %(lanes)s) first order by id, at),
own as materialized (
  select id, group_id, cause is null as is_slot from groups, unnest(ids) id
  where ids && array(select id from soonest) and id in (select id from soonest)),
places as (
  select own.id, array_agg(distinct place) as places, count(*) as starts
  from coming join own on (own.group_id, own.is_slot) = (coming.group_id, coming.cause is null) group by 1)
select (select coalesce(sum(jobs), 0) from coming) as starts,
       (select coalesce(sum(jobs), 0) from groups where cause is null)
         + (select count(*) from groups g where cause is not null
            and (select j.schedule is null or (j.next_due_at <= %(until)s) is not true from wake.jobs j
                 where j.id = g.group_id)) as jobs,
       array(select json_build_array(place, max(jobs), bool_or(is_crowded)) from minutes group by place) as peaks,
       array(select row_to_json(c) from (
         select busiest.*, array(
           select json_build_object('id', j.id, 'name', j.name)
           from (select distinct id from coming, unnest(ids) id
                 where at >= busiest.minute and at < busiest.minute + interval '1 minute' order by id limit 3) few
           join wake.jobs j using (id) order by j.name) as examples
         from busiest order by jobs desc, minute) c) as busiest,
       array(select row_to_json(l) from (
         select j.id, j.name, j.timezone, j.skip_during, soonest.at, soonest.cause, places.places, places.starts,
                after.steps, array(select coalesce(s.name, 'job ' || s.id) from unnest(after.ids) listed (id)
                                   join wake.jobs s using (id)) as first_steps
         from soonest join places using (id) join wake.jobs j using (id), wake._steps_after(j.id) after
         order by j.name, j.id) l) as lanes"""

# A blackout's times are on each job's own clock. So it is listed for each zone whose jobs name its calendar, or for the
# reader's zone if there are none. The jobs are read only if some blackout is near.
_BLACKOUTS = """
with near as materialized (
  select distinct calendar, note, during from wake._blackouts
  where during && tsrange(%(start)s::timestamp - interval '1 day', %(until)s::timestamp + interval '1 day')),
users as materialized (
  select * from (select unnest(skip_during) as calendar, timezone, count(*) as jobs from wake.jobs
                 where skip_during is not null and enabled and exists (select from near) group by 1, 2 offset 0) named
  where (wake._try_slot('@daily', timezone, %(now)s, null)).error is null)
select calendar, note, zone, users.jobs is not null as is_used, starts, ends,
       to_char(lower(during), 'YYYY-MM-DD HH24:MI') as wall_starts,
       to_char(upper(during), 'YYYY-MM-DD HH24:MI') as wall_ends
from near left join users using (calendar), coalesce(users.timezone, %(zone)s) zone,
lateral (select greatest(lower(during) at time zone zone, %(start)s, %(now)s),
                least(upper(during) at time zone zone, %(end)s)) instants (starts, ends)
where starts < ends order by starts, calendar, zone limit %(most)s"""

_STOPPED = """
select cardinality(ids) as jobs,
       array(select json_build_object('id', id, 'name', name) from wake.jobs where id = any(ids[: 3]) order by name)
         as examples
from wake._stopped_by(%(calendar)s, %(zone)s, %(starts)s::timestamptz, %(ends)s::timestamptz) ids"""


@dataclass(frozen=True)
class Band:
    """A blackout on the timeline."""

    x: float
    width: float
    blackout: Row


def _bounds(db: Session, within: str, day: date | None, zone: str) -> Row:
    """The axis goes from start to end. The starts on it are those after since, up to until."""
    length, width = _RANGES[within]
    [(now, start)] = db.execute("select now, date_bin(%(width)s, now, 'epoch') from wake.now() now", width=width)
    if day is None:
        return {"now": now, "since": now, "start": start, "until": now + length, "end": start + length + width}
    clock = UTC if zone == "UTC" else ZoneInfo(zone)
    start, end = (datetime.combine(each, datetime.min.time(), clock).astimezone(UTC) for each in (day, day + length))
    return {"now": now, "since": max(now, start - _TICK), "start": start, "until": end - _TICK, "end": end}


def _read(db: Session, within: str, day: date | None, zone: str) -> Row:
    length, width = _RANGES[within]
    bounds = _bounds(db, within, day, zone)
    timeline = db.row(
        _TIMELINE,
        **bounds,
        seconds=width.total_seconds(),
        minutes=length // timedelta(minutes=1),
        lanes=_MOST_LANES,
        busiest=_MOST_BUSIEST,
    )
    blackouts = db.rows(_BLACKOUTS, **bounds, zone=zone, most=_MOST_BLACKOUTS)
    for blackout in [each for each in blackouts if each["is_used"]][:_MOST_NAMING_JOBS]:
        blackout["stops"] = db.row(_STOPPED, **blackout)
    for minute in timeline["busiest"]:
        minute["link"] = _jobs_starting(datetime.fromisoformat(minute["minute"]), timedelta(minutes=1))
    first = max(bounds["now"], bounds["start"])
    link = _jobs_starting(first, bounds["until"] + _TICK - first)
    return timeline | bounds | {"blackouts": blackouts, "link": link}


def _jobs_starting(since: datetime, length: timedelta) -> str:
    return "/jobs?" + urlencode({"since": since.isoformat(), "until": (since + length).isoformat()})


def _stretches(places: list[int]) -> list[tuple[int, int]]:
    """Neighbouring columns join up: each stretch's first column, and how many it has."""
    stretches: list[tuple[int, int]] = []
    for place in places:
        if stretches and sum(stretches[-1]) == place:
            stretches[-1] = (stretches[-1][0], stretches[-1][1] + 1)
        else:
            stretches.append((place, 1))
    return stretches


def _drawing(timeline: Row, width: timedelta, clock: times.Clock) -> Row:
    axis = charts.Axis(timeline["start"], timeline["end"] - timeline["start"])
    count = math.ceil(axis.length / width)
    columns = [charts.Column("", [])] * count
    for place, jobs, is_crowded in timeline["peaks"]:
        start = clock.exact(axis.start + place * width, "%a %H:%M")
        title = f"From {start}: up to {times.counted(jobs, 'job')} in one minute"
        link = _jobs_starting(axis.start + place * width, width)
        columns[place] = charts.Column(title, [("caution" if is_crowded else "busy", jobs)], link)

    calendars: dict[tuple[str, str], list[Band]] = {}
    for blackout in timeline["blackouts"]:
        left, right = (axis.place(datetime.fromisoformat(blackout[end])) for end in ("starts", "ends"))
        band = Band(left, round(max(right - left, 0.2), 3), blackout)
        calendars.setdefault((blackout["calendar"], blackout["zone"]), []).append(band)

    def lane(job: Row) -> Row:
        bands = [band for name in job["skip_during"] or [] for band in calendars.get((name, job["timezone"]), [])]
        marks = [(round(x * 100 / count, 3), round(n * 100 / count, 3)) for x, n in _stretches(job["places"])]
        return job | {"bands": bands, "marks": marks}

    return {
        "chart": charts.columns(columns, axis.ticks(clock), charts.whole),
        "calendars": calendars,
        "lanes": [lane(job) for job in timeline["lanes"]],
    }


def _day(visit: Visit, today: date) -> date | None:
    if not (given := visit.query.get("day")):
        return None
    try:
        day = date.fromisoformat(given)
    except ValueError:
        raise HTTPException(400, "In this address, day must be a date such as 2027-01-31.") from None
    if not today <= day <= today + _FURTHEST:
        raise HTTPException(400, "Choose a day from today to ten years from now. For the past, see the runs.")
    return day


def show(visit: Visit) -> Page:
    today = (visit.clock.local(visit.clock.now) or visit.clock.now).date()
    within, day = visit.choice("within", _RANGES, "day"), _day(visit, today)
    timeline = visit.panel(visit.start(_read, within, day, visit.address.zone, is_full_scan=True))
    return visit.render(
        "upcoming.html",
        within=within,
        day=day,
        today=today,
        tomorrow=today + timedelta(days=1),
        paused_queues=visit.db.rows("select name from wake.queues where paused order by name limit 6"),
        timeline=timeline,
        drawing=timeline.value and _drawing(timeline.value, _RANGES[within][1], visit.clock),
    )
