"""A random year of jobs, blackouts, edits and outages, lived by the database and by the model side by side."""

import re
from collections import Counter
from dataclasses import astuple, replace
from datetime import UTC, timedelta

from support.calendars import DAY, HOUR, MILLISECOND, QuickClock, blackout
from support.model.calendar import FIRST, LAST, MINUTE, Blackout, Cron, Every, Job, clock_changes, wall_clock
from support.model.trial import Disagreement

# Their clocks change on Sunday at 02:00 or 03:00, except in Santiago and Havana, where they change around midnight.
ZONES = ["Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "America/Santiago", "America/Havana"]
ZONES += ["Pacific/Chatham", "Africa/Casablanca", "America/St_Johns", "Asia/Tokyo", "UTC"]
CALENDARS = ["holidays", "freeze", "nights"]
SPREADS = [None, None, 10 * MINUTE, HOUR, 30 * HOUR]
CLOSE_TO_A_CHANGE = 2 * HOUR

AT_NIGHT = [
    Cron("*/20 0-3 * * sun", (0, 20, 40), (0, 1, 2, 3), (6,)),
    Cron("*/30 23,0-3 * * sat,sun", (0, 30), (23, 0, 1, 2, 3), (5, 6)),
    Cron("10,40 0-2 * * sun", (10, 40), (0, 1, 2), (6,)),
    Cron("15,50 23,1-3 * * sat,sun", (15, 50), (23, 1, 2, 3), (5, 6)),
]
OTHERS = [
    Cron("30 2 * * *", (30,), (2,)),
    Cron("0 0 * * *", (0,), (0,)),
    Cron("0 7 * * mon-fri", (0,), (7,), (0, 1, 2, 3, 4)),
    Cron("0 9 * * wed", (0,), (9,), (2,)),
    Every(24 * 60),
    Every(17 * 60 + 5),
    Every(3 * 24 * 60 + 30),
]
COLUMNS = ("name", "timezone", "misfire", "misfire_grace", "starts_at", "ends_at", "skip_during", "spread")


def in_utc(moment):
    return moment and moment.astimezone(UTC)


class Year:
    def __init__(self, db, random, outages):
        """`outages` lists the longest that the runner may stay away, in days. Short ones make for a slow test."""
        self.db, self.random, self.outages = db, random, outages
        self.seen, self.story = Counter(), []
        self.blackouts, self.notes, self.resized = [], 0, set()
        self.clock, self.jobs = QuickClock(db), []
        self.go_to(FIRST)
        db.execute("set timezone = 'Europe/London'; update wake.settings set retention = '365 days'")
        self.zones = [*random.sample(ZONES[:-2], 2), random.choice(ZONES)]
        self.changes = sorted((change, zone) for zone in self.zones for change in clock_changes(zone))
        for change, zone in self.changes:
            for calendar in CALENDARS:
                self.add(self.blackout_near(wall_clock(change - MINUTE, zone) + MINUTE, calendar))
        for _ in range(25):
            self.add(self.blackout_from(FIRST + random.randrange(366) * DAY))
        misfires = random.sample(["once", "skip", "all"] * 2, 6)
        for zone in self.zones:
            for schedules in (AT_NIGHT, OTHERS):
                self.add_job(random.choice(schedules), zone, misfires.pop())

    def add_job(self, schedule, zone, misfire):
        choice = self.random.choice
        starts_at = choice([None, None, FIRST + self.random.randrange(-3 * 24, 60 * 24) * HOUR])
        ends_at = choice([None, None, FIRST + self.random.randrange(100 * 24, 360 * 24) * HOUR])
        grace = choice([MINUTE, HOUR, 50 * HOUR])
        name = f"job {len(self.jobs)}-{self.random.randrange(1000)}"
        calendars = self.random.sample(CALENDARS, choice([1, 2, 3]))
        job = Job(
            name, schedule, zone, misfire, grace, starts_at, ends_at, calendars, choice(SPREADS), self.blackouts, FIRST
        )
        job.row = self.db.insert(schedule=schedule.text, **{column: getattr(job, column) for column in COLUMNS})
        self.jobs.append(job)

    def new_note(self):
        self.notes += 1
        return f"<{self.notes}>"

    def blackout_near(self, shown, calendar):
        """One that starts or ends within the hour that a clock change repeats or skips, or close to it."""
        edge = shown + self.random.randrange(-7, 8) * 10 * MINUTE
        length = self.random.choice([10, 20, 30, 50, 90, 600]) * MINUTE
        starts = self.random.choice([edge, edge - length])
        return Blackout(calendar, starts, starts + length, self.new_note())

    def blackout_from(self, moment):
        choice = self.random.choice
        starts = moment.replace(tzinfo=None, minute=0, second=0, microsecond=0) + choice([0, 0, 7, 9, 26]) * HOUR
        ends = choice([None, None, starts + 5 * HOUR, starts + 3 * DAY, starts + 9 * DAY])
        if self.blackouts and self.random.random() < 0.3:  # it touches or overlaps one that is to come
            other = choice([row for row in self.blackouts if row.starts >= starts] or [None])
            if other:
                starts, ends = choice([other.starts, other.starts + HOUR, other.ends or other.starts + DAY]), None
        return Blackout(choice(CALENDARS), starts, ends, self.new_note())

    def add(self, row):
        self.blackouts.append(row)
        blackout(self.db, row.starts, row.ends, row.note, row.calendar)

    def go_to(self, moment):
        self.now = moment
        self.clock.set(moment)
        for job in self.jobs:
            job.pass_time(moment)

    def tell(self, what, *details):
        self.seen[what] += 1
        self.story.append(" ".join(map(str, (f"{self.now}:", what, *details))))

    def expect(self, what, job, found, expected):
        if found != expected:
            columns = {column: str(getattr(job, column)) for column in COLUMNS}
            near = [row for row in self.blackouts if abs(row.starts - self.now.replace(tzinfo=None)) < 20 * DAY]
            rows = [" | ".join(map(str, astuple(row))) for row in near if row.calendar in job.skip_during]
            lines = [f"{what} of {job.name} at {self.now}", f"found    {found}", f"expected {expected}"]
            raise Disagreement("\n".join([*lines, f"{job.schedule.text} {columns}", *rows, *self.story[-12:]]))

    def live(self):
        while self.now < LAST - DAY:
            target = min(self.next_visit(), LAST - DAY)
            if target - self.now > 3 * DAY and self.random.random() < 0.5:
                self.go_to(self.now + (target - self.now) // MINUTE // 2 * MINUTE)
                self.edit_table(earliest=self.now + DAY)
            self.go_to(target)
            self.visit()
            if self.random.random() < (0.7 if any(job.waiting for job in self.jobs) else 0.3):
                self.random.choice([self.edit_table, self.edit_job] * 2 + [self.backfill])()
                self.compare_next_slots()
                self.visit()
            if self.random.random() < 0.1:
                self.compare_views()
        for job in self.jobs:
            self.seen += job.seen
        return self.seen

    def next_visit(self):
        """The runner is punctual around most clock changes. At other times it comes and goes."""
        slots = [(job.start_of(slot), slot) for job in self.jobs if job.enabled and (slot := job.next_slot())]
        start, slot = min(slots, default=(LAST, LAST))
        change = next((change for change, _ in self.changes if change + CLOSE_TO_A_CHANGE > self.now), LAST)
        if change - CLOSE_TO_A_CHANGE <= self.now:
            return self.random.choice([start, start, start, self.now + self.random.randrange(1, 90) * MINUTE])
        minute = self.now.replace(second=0, microsecond=0)
        times = [start, slot, start - MILLISECOND, start + MINUTE, start + MINUTE + MILLISECOND]
        times += [minute + self.random.randrange(1, days * 24 * 60) * MINUTE for days in self.outages]
        visit = max(self.random.choice(times), self.now + MILLISECOND)
        return min(visit, change - CLOSE_TO_A_CHANGE) if self.random.random() < 0.9 else visit

    def sweep(self):
        runs = []
        while claimed := self.db.rows("select * from wake.scan('test', 100)"):
            self.db.execute("select wake.finish_many(%s::bigint[])", [run.run_id for run in claimed])
            runs += claimed
        if not self.db.value("select wake.next_scan_in()"):  # a scan may leave events for the next
            runs += self.db.rows("select * from wake.scan('test', 100)")
        self.seen.update(run.cause for run in runs)
        return runs

    def visit(self):
        self.tell("visit")
        runs = self.sweep()
        for job in self.jobs:
            found = [(run.cause, str(in_utc(run.scheduled_for))) for run in runs if run.name == job.name]
            self.expect("the runs", job, found, [("schedule", str(slot)) for slot in job.run()])
        self.compare_next_slots()
        self.compare_events()

    def compare_next_slots(self):
        found = dict(self.db.rows("select name, next_due_at from wake.jobs"))
        for job in self.jobs:
            if job.enabled:
                self.expect("next_due_at", job, str(in_utc(found[job.name])), str(job.next_slot()))
                self.seen["ended"] += found[job.name] is None

    def compare_events(self):
        events = self.db.rows("select job_name, event, detail from wake.events where event in ('skipped', 'merged')")
        for job in self.jobs:
            texts = [(event, detail) for name, event, detail in events if name == job.name]
            notes = Counter(note for event, text in texts if event == "skipped" for note in re.findall(r"<\d+>", text))
            for note in self.resized & notes.keys():  # it may count as a new blackout
                notes[note] = 1
            told = Counter(job.skipped)
            self.expect("the skipped events", job, list((notes - told).elements()), list((told - notes).elements()))
            merged = Counter(int(text.split()[0]) for event, text in texts if event == "merged")
            self.expect("the merged events", job, merged - Counter(job.merged), Counter(job.merged) - merged)

    def compare_views(self):
        self.tell("look")
        status = {row.name: row for row in self.db.rows("select * from wake.job_status")}
        upcoming = self.db.rows("select * from wake.upcoming('72 hours')")
        sleep = self.db.value("select wake.next_scan_in()")
        for job in self.jobs:
            slot = job.next_slot() if job.enabled else None
            start = slot and job.start_of(slot)
            state = "waiting" if slot else "ended" if job.enabled else "disabled"
            found = status[job.name].state, in_utc(status[job.name].next_run_at)
            self.expect("the status", job, found, (state, start))
            found = [in_utc(row.at) for row in upcoming if row.name == job.name]
            self.expect("wake.upcoming", job, found, job.starts_within(3 * DAY) if job.enabled else [])
            self.expect(f"a sleep of {sleep}", job, timedelta(0) < sleep <= (start or LAST + DAY) - self.now, True)

    def edit_table(self, earliest=None):
        """With `earliest`, only blackouts from that time on are touched."""
        moment = earliest or self.now - self.random.randrange(3) * DAY
        since = (earliest or self.now - 5 * DAY).replace(tzinfo=None)
        rows = sorted((row for row in self.blackouts if row.starts >= since), key=lambda row: row.starts)[:3]
        edit = self.random.choice(["insert", "delete", "resize"]) if rows else "insert"
        row = self.blackout_from(moment) if edit == "insert" else self.random.choice(rows)
        if edit == "insert":
            self.add(row)
        elif edit == "delete" and sum(other.calendar == row.calendar for other in self.blackouts) > 1:
            self.blackouts.remove(row)
            self.db.execute("delete from wake.blackouts where note = %s", row.note)
        else:
            self.blackouts.remove(row)
            row = replace(row, ends=row.starts + self.random.choice([1, 30, 100]) * HOUR)
            self.blackouts.append(row)
            self.resized.add(row.note)
            self.db.execute("update wake.blackouts set ends = %s where note = %s", row.ends, row.note)
        self.tell(edit, *astuple(row))

    def edit_job(self):
        choice = self.random.choice
        unusual = [job for job in self.jobs if job.waiting or not job.enabled or not job.next_slot()]
        job = choice([*unusual, choice(self.jobs)])
        soon = max(self.now, job.starts_at or FIRST).replace(second=0, microsecond=0) + choice([1, 30, 900]) * HOUR
        edits = {
            "ends_at": choice([None, None, soon]),
            "skip_during": self.random.sample(CALENDARS, choice([0, 1, 2, 3])),
            "spread": choice(SPREADS),
            "enabled": not job.enabled,
        }
        column = "enabled" if not job.enabled else choice(list(edits)) if job.next_slot() else "ends_at"
        setattr(job, column, edits[column])
        if column == "enabled" and job.enabled:  # a pause builds no backlog
            job.resume()
        job.row.update(**{column: edits[column]})
        self.tell(column, job.name, edits[column])

    def backfill(self):
        job = self.random.choice(self.jobs)
        since = max(FIRST, self.now.replace(second=0, microsecond=0) - self.random.randrange(10 * 24) * HOUR)
        until = since + self.random.randrange(5 * 24) * HOUR
        if job.enabled:
            self.tell("a backfill", job.name, since, until)
            slots = job.backfill(since, until)
            count = self.db.value("select wake.backfill(%s, %s, %s)", job.name, since, until)
            found = [(run.name, run.cause, str(in_utc(run.scheduled_for))) for run in self.sweep()]
            expected = [(job.name, "backfill", str(slot)) for slot in slots]
            self.expect("the backfill", job, (count, found), (len(slots), expected))
