"""When a job may run, in plain Python. It finds slots by looking at the wall clock in every minute of a year."""

import bisect
import functools
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from support.calendars import DAY, delay

MINUTE = timedelta(minutes=1)

# A leap year that is over, so that the server's zone data and Python's agree on it.
FIRST, LAST = datetime(2024, 1, 1, tzinfo=UTC), datetime(2025, 1, 1, tzinfo=UTC)
ORIGIN = FIRST - 7 * DAY  # a Monday, from which minutes are counted
MINUTES = (LAST + 60 * DAY - ORIGIN) // MINUTE


def wall_clock(moment, zone):
    return moment.astimezone(ZoneInfo(zone)).replace(tzinfo=None, fold=0)


@functools.cache
def readings(zone):
    """What the zone's clock shows in each minute. Clocks change only on the hour or half hour of UTC."""
    shown, rules = [], ZoneInfo(zone)
    for minute in range(0, MINUTES, 30):
        first = minute + (ORIGIN + minute * MINUTE).astimezone(rules).utcoffset() // MINUTE
        shown += range(first, first + 30)
    return shown


def clock_changes(zone):
    shown = readings(zone)
    changes = [ORIGIN + minute * MINUTE for minute in range(30, MINUTES, 30) if shown[minute] != shown[minute - 1] + 1]
    return [change for change in changes if FIRST < change < LAST]


@dataclass(frozen=True)
class Cron:
    text: str
    minutes: tuple
    hours: tuple
    weekdays: tuple = tuple(range(7))  # Monday is 0

    def slots(self, zone, phase):
        week = {(day * 24 + hour) * 60 + at for day in self.weekdays for hour in self.hours for at in self.minutes}
        if any(part.startswith("*") for part in self.text.split()[:2]):
            return [ORIGIN + minute * MINUTE for minute, shown in enumerate(readings(zone)) if shown % 10080 in week]
        # A fixed time runs once: in the minute in which the clock first reaches or passes it.
        slots, reached = [], readings(zone)[0]
        for minute, shown in enumerate(readings(zone)):
            is_slot = False
            while reached < shown:
                reached += 1
                is_slot = is_slot or reached % 10080 in week
            if is_slot:
                slots.append(ORIGIN + minute * MINUTE)
        return slots


@dataclass(frozen=True)
class Every:
    minutes: int

    @property
    def text(self):
        return f"every {self.minutes} minutes"

    def slots(self, zone, phase):
        first = (phase - ORIGIN) // MINUTE % self.minutes
        return [ORIGIN + minute * MINUTE for minute in range(first, MINUTES, self.minutes)]


@dataclass(frozen=True)
class Blackout:
    calendar: str
    starts: datetime
    ends: datetime | None
    note: str

    def covers(self, shown):
        return self.starts <= shown < (self.ends or self.starts + DAY)


@dataclass
class Job:
    name: str
    schedule: Cron | Every
    timezone: str
    misfire: str
    misfire_grace: timedelta
    starts_at: datetime | None
    ends_at: datetime | None
    skip_during: list
    spread: timedelta | None
    blackouts: list  # the table, which all jobs share
    now: datetime
    enabled: bool = True
    waiting: list = field(default_factory=list)  # slots that have come, and have had no run
    skipped: set = field(default_factory=set)  # the notes of the blackouts that have blocked a slot
    merged: list = field(default_factory=list)  # how many slots each merged run stood for
    seen: Counter = field(default_factory=Counter)

    def __post_init__(self):
        self.slots = self.schedule.slots(self.timezone, self.starts_at or self.now)

    def between(self, after, until):
        return self.slots[bisect.bisect_right(self.slots, after) : bisect.bisect_right(self.slots, until)]

    def is_in_dates(self, slot):
        return (self.starts_at or slot) <= slot and (self.ends_at is None or slot < self.ends_at)

    def blockers(self, slot):
        shown = wall_clock(slot, self.timezone)
        return [row for row in self.blackouts if row.calendar in self.skip_during and row.covers(shown)]

    def allows(self, slot):
        return self.is_in_dates(slot) and not self.blockers(slot)

    def start_of(self, slot):
        if not self.spread:
            return slot
        gap = self.slots[bisect.bisect_right(self.slots, slot)] - slot
        return slot + delay(self.name, min(self.spread, gap))

    def admit(self, slots):
        """The slots that may run. Those that a blackout blocks are noted."""
        admitted = []
        for slot in filter(self.is_in_dates, slots):
            blockers = self.blockers(slot)
            self.skipped |= {row.note for row in blockers}
            self.seen.update(["blocked", "blocked twice"][: len(blockers)])
            if not blockers:
                admitted.append(slot)
        return admitted

    def pass_time(self, now):
        if self.enabled:
            self.waiting += self.admit(self.between(self.now, now))
        elif not self.waiting:  # a paused job keeps its pending slot, whose start may still be ahead when it resumes
            self.waiting = list(filter(self.allows, self.between(self.now, now)))[:1]
        self.now = now

    def resume(self):
        """Of the slots that came during the pause, those within misfire_grace are kept."""
        came = self.waiting[:1] + self.between(self.waiting[0], self.now) if self.waiting else []
        kept = [slot for slot in came if self.allows(slot) and self.now - self.start_of(slot) <= self.misfire_grace]
        self.waiting = self.admit([slot for slot in came if slot >= kept[0]]) if kept else []

    def run(self):
        """A runner takes all that is due. Returns the slots of the runs."""
        if not self.enabled:
            return []
        self.waiting = self.admit(self.waiting)
        due = [slot for slot in self.waiting if self.start_of(slot) <= self.now]
        self.waiting = self.waiting[len(due) :]
        if self.misfire == "skip":
            in_time = [slot for slot in due if self.now - self.start_of(slot) <= self.misfire_grace]
            self.seen["missed"] += len(due) - len(in_time)
            due = in_time
        if len(due) > 1:
            self.seen["made up" if self.misfire == "all" else "merged"] += 1
            if self.misfire != "all":
                self.merged.append(len(due))
                return due[:1]
        return due

    def next_slot(self):
        coming = self.waiting + self.between(self.now, self.slots[-2])
        return next(filter(self.allows, coming), None)

    def starts_within(self, time):
        slots = filter(self.allows, self.waiting + self.between(self.now, self.now + time))
        return [start for start in map(self.start_of, slots) if self.now < start <= self.now + time]

    def backfill(self, since, until):
        """It takes over a slot that waits out its spread."""
        slots = [slot for slot in self.slots if since <= slot < min(until, self.now) and self.allows(slot)]
        self.waiting = [slot for slot in self.waiting if slot not in slots]
        return slots
