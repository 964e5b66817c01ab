"""The next day or week as a timeline."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from pgwake.web import charts, times
from pgwake.web.database import Row, Session
from pgwake.web.visit import Page, Visit

# Each choice: how far it looks, and how much time one column covers.
_RANGES = {"day": (timedelta(days=1), timedelta(minutes=10)), "week": (timedelta(days=7), timedelta(hours=1))}
_MOST_LANES = 25
_MOST_CROWDED = 5  # minutes
_MOST_BLACKOUTS = 200

# wake._coming is what wake.upcoming lists, but with one row for all the jobs that have the same times. The first id of
# such a group stands for it. A minute is crowded if three jobs or more start in it, and twice as many as usual.
_TIMELINE = """
with coming as materialized (
  select at, ids[1] as group_id, cardinality(ids) as jobs, ids[: %(lanes)s] as ids,
         floor(date_part('epoch', at - %(start)s) / %(seconds)s)::int as place
  from wake._coming(%(now)s, %(now)s, %(until)s)),
groups_by_minute as materialized (
  select date_bin('1 minute', at, timestamptz 'epoch') as minute, place, group_id, max(jobs) as jobs
  from coming group by 1, 2, 3),
minutes as materialized (
  select minute, place, sum(jobs) as jobs,
         sum(jobs) >= greatest(3, 2 * sum(sum(jobs)) over () / %(minutes)s) as is_crowded
  from groups_by_minute group by 1, 2),
crowded as (
  select minute, jobs, count(*) over () as total from minutes where is_crowded
  order by jobs desc, minute limit %(crowded)s),
groups as materialized (select distinct on (group_id) group_id, at, jobs, ids from coming order by group_id, at),
soonest as materialized (
  select id, group_id, at from (select * from groups order by at, group_id limit %(lanes)s) g, unnest(ids) id
  order by at, id limit %(lanes)s),
places as (
  select group_id, array_agg(distinct place) as places, count(*) as starts from coming
  where group_id in (select group_id from soonest) group by 1)
select (select coalesce(sum(jobs), 0) from coming) as starts, (select coalesce(sum(jobs), 0) from groups) as jobs,
       array(select json_build_array(place, max(jobs), bool_or(is_crowded)) from minutes group by place) as peaks,
       array(select row_to_json(c) from (
         select crowded.*, array(
           select json_build_object('id', j.id, 'name', j.name)
           from (select id from groups_by_minute m join groups using (group_id), unnest(ids) id
                 where m.minute = crowded.minute limit 4) few join wake.jobs j using (id) order by j.name) as examples
         from crowded order by jobs desc, minute) c) as crowded,
       array(select row_to_json(l) from (
         select j.id, j.name, j.timezone, j.skip_during, soonest.at, places.places, places.starts
         from soonest join places using (group_id) join wake.jobs j using (id) order by j.name, j.id) l) as lanes"""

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
select calendar, note, zone, coalesce(users.jobs, 0) as jobs, starts, ends,
       to_char(lower(during), 'YYYY-MM-DD HH24:MI') as wall_starts,
       to_char(upper(during), 'YYYY-MM-DD HH24:MI') as wall_ends
from near left join users using (calendar), coalesce(users.timezone, %(zone)s) zone,
lateral (select greatest(lower(during) at time zone zone, %(start)s),
                least(upper(during) at time zone zone, %(end)s)) instants (starts, ends)
where starts < ends and ends > %(now)s order by starts, calendar, zone limit %(most)s"""


@dataclass(frozen=True)
class Band:
    """A blackout on the timeline."""

    x: float
    width: float
    blackout: Row


def _read(db: Session, within: str, zone: str) -> Row:
    length, width = _RANGES[within]
    [(now, start)] = db.execute("select now, date_bin(%(width)s, now, 'epoch') from wake.now() now", width=width)
    bounds = {"now": now, "start": start, "until": now + length, "end": start + length + width}
    timeline = db.row(
        _TIMELINE,
        **bounds,
        seconds=width.total_seconds(),
        minutes=length // timedelta(minutes=1),
        lanes=_MOST_LANES,
        crowded=_MOST_CROWDED,
    )
    return timeline | bounds | {"blackouts": db.rows(_BLACKOUTS, **bounds, zone=zone, most=_MOST_BLACKOUTS)}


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
    count = axis.length // width
    columns = [charts.Column("", [])] * count
    for place, jobs, is_crowded in timeline["peaks"]:
        start = clock.exact(axis.start + place * width, "%a %H:%M")
        title = f"From {start}: up to {times.counted(jobs, 'job')} in one minute"
        columns[place] = charts.Column(title, [("caution" if is_crowded else "busy", jobs)])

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


def show(visit: Visit) -> Page:
    within = visit.choice("within", _RANGES, "day")
    timeline = visit.panel(visit.start(_read, within, visit.address.zone, is_full_scan=True))
    drawing = timeline.value and _drawing(timeline.value, _RANGES[within][1], visit.clock)
    return visit.render("upcoming.html", within=within, timeline=timeline, drawing=drawing)
