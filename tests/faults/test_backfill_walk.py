"""Whatever happens to a backfill, its slots run in order, its passes do not mix, and it ends with a true count."""

import contextlib
from random import Random

import pytest
from psycopg.errors import InvalidParameterValue, ObjectNotInPrerequisiteState

from support.calendars import DAY, HOUR, QuickClock, backfill, daily, is_backfilling, progress, serve
from support.database import utc
from support.effort import SEED, effort
from support.flows import problems, why

pytestmark = pytest.mark.timeout(900)

SLOTS = [utc("2026-12-01 09:00") + day * DAY for day in range(6)]


class Walk:
    """A job or a flow that is being backfilled, and the things that may happen to it."""

    def __init__(self, db, clock, random):
        self.db, self.clock, self.random = db, clock, random
        db.execute("delete from wake.jobs; delete from wake.history")
        retries = {"max_retries": random.choice([0, 1, 3]), "retry_delay": random.choice(["1 s", "20 hours"])}
        misfire, spread = random.choice(["once", "skip", "all"]), random.choice([None, "1 hour"])
        self.root = daily(db, misfire=misfire, spread=spread, **retries)
        self.steps = ["left", "right"][: random.randrange(3)]
        for name in self.steps:
            db.insert(name=name, after=["report"], run_when=random.choice(["succeeded", "always"]), **retries)
        backfill(db, since=SLOTS[0], until=SLOTS[-1] + HOUR)
        self.live, self.story = [], [f"{misfire} {spread} {retries} {self.steps}"]

    def scan(self):
        self.db.scan(0)
        due = self.db.rows("select name, cause from wake.due")
        runs = self.db.scan(lease="10 days")
        assert [(run.name, run.cause) for run in runs] == due
        self.live += runs
        assert len({run.scheduled_for for run in self.live}) <= 1
        assert runs or self.db.value("select wake.next_scan_in() > '0'")

    def end(self, call):
        if self.live:
            self.db.execute(f"select wake.{call}", self.live.pop(self.random.randrange(len(self.live))).run_id)

    def edit(self, statement):
        with contextlib.suppress(InvalidParameterValue, ObjectNotInPrerequisiteState):
            self.db.execute(statement)

    def take_a_step(self):
        some_step = self.random.choice(self.steps or ["report"])
        choices = [
            (14, self.scan),
            (8, self.end, "finish(%s)"),
            (4, self.end, "finish(%s, 'boom')"),
            (1, self.end, "heartbeat(array[%s::bigint], '0'), wake.recover()"),
            (1, self.end, "hand_back(array[%s::bigint], 'the runner stops')"),
            (2, self.clock.advance, "10 seconds"),
            (2, self.clock.advance, "9 hours"),
            (1, self.edit, "select wake.requeue('report')"),
            (1, self.edit, f"select wake.requeue('{some_step}')"),
            (0.3, self.edit, f"select wake.cancel('{some_step}')"),
            (0.2, self.edit, "select wake.cancel('report')"),
            (0.5, self.edit, "select wake.pause('report')"),
            (2, self.edit, "select wake.resume('report')"),
            (0.5, self.edit, "update wake.jobs set status = 'pending' where name = 'report'"),
            (0.5, self.edit, "update wake.jobs set execute_at = null where name = 'report'"),
            (0.5, self.edit, "update wake.jobs set execute_at = wake.now() + '1 hour' where name = 'report'"),
            (0.5, self.edit, "update wake.jobs set next_due_at = null where name = 'report'"),
        ]
        [(_, action, *arguments)] = self.random.choices(choices, [choice[0] for choice in choices])
        self.story.append(f"{self.clock.now:%d %H:%M:%S} {action.__name__} {arguments}")
        action(*arguments)
        total, ended, failed, dropped = progress(self.root)
        self.story[-1] += f" -> {[(run.name, run.cause, run.scheduled_for.day) for run in self.live]} {ended} ended"
        assert failed <= ended and ended + dropped <= total == len(SLOTS)
        assert is_backfilling(self.root) == (ended + dropped < total)

    def finish(self):
        assert why(self.db, "report")
        while self.live:
            self.end("finish(%s)")
        self.root.update(enabled=True)
        for _ in range(3):
            serve(self.db, self.clock, self.clock.now + DAY)
            if not is_backfilling(self.root):
                break

    def check(self):
        total, ended, failed, dropped = progress(self.root)
        assert ended + dropped == total
        assert dropped == 0 or any("cancel(" in line for line in self.story)
        runs = self.db.rows("select * from wake.runs where scheduled_for <= %s order by id", SLOTS[-1])
        # A requeue tries a slot that has failed again. For a flow, that is a whole pass.
        failures = {run.scheduled_for for run in runs if run.status != "succeeded"}
        assert [run.scheduled_for for run in runs if run.cause == "backfill"] == SLOTS[:ended]
        succeeded = [run.scheduled_for for run in runs if run.job_name == "report" and run.status == "succeeded"]
        repeated = {slot for slot in succeeded if succeeded.count(slot) > 1}
        assert repeated <= (failures if self.steps else set())
        last_runs = {(run.job_name, run.scheduled_for): run.status for run in runs}
        given_up = {slot for (_, slot), status in last_runs.items() if status != "succeeded" and slot in SLOTS[:ended]}
        assert len(given_up) <= failed
        assert failed <= len(failures) or any("cancel(" in line or "status =" in line for line in self.story)
        assert {problem for _, problem in problems(self.db)} <= {"failing", "always_skipped", "interrupted"}


def test_a_backfill_ends_with_a_true_count_after_any_run_of_luck(db):
    clock = QuickClock(db)
    clock.set("2027-01-04 08:00Z")
    for seed in range(SEED, SEED + effort(4, 300)):
        walk = Walk(db, clock, Random(seed))
        try:
            for _ in range(60):
                walk.take_a_step()
            walk.finish()
            walk.check()
        except AssertionError as error:
            error.add_note("\n".join([f"seed {seed}", *walk.story]))
            raise
