"""A state machine that plays users, runners and the clock against the engine, and checks the promises as it goes.

It does not copy the engine's rules. It remembers only what an outsider knows: which runs it was handed, until when
their leases hold, which runs it asked for, and which slots have been served.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

from cronsim import CronSim
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from psycopg.rows import kwargs_row

from support.database import Job

START = datetime(2031, 3, 3, 8, 0, 30, tzinfo=UTC)
LEASE = timedelta(seconds=30)
PERIODS = {"every 90 seconds": timedelta(seconds=90)}
UNPARSEABLE = "61 * * * *"

schedules = st.sampled_from(["*/5 * * * *", None, "0 9 * * *", "* * * * *", *PERIODS])
definitions = st.fixed_dictionaries(
    {
        "schedule": schedules,
        "timezone": st.sampled_from(["UTC", "Asia/Kathmandu"]),
        "max_retries": st.sampled_from([3, 1, 0]),
        "misfire": st.sampled_from(["once", "skip", "all"]),
        "timeout": st.sampled_from([None, "20 seconds"]),
    }
)
offsets = st.sampled_from([timedelta(seconds=n) for n in (-300, 0, -1, 45, 600)])
moves = st.sampled_from([timedelta(seconds=n) for n in (60, 1, 10, 25, 300, 3600, 90000, -5, -120, -4000)])
choices = st.integers(0, 11)


def first_slot(job, now):
    if job.schedule in (None, UNPARSEABLE):
        return now + timedelta(seconds=60)
    if job.schedule in PERIODS:
        return now + PERIODS[job.schedule]
    return next(CronSim(job.schedule, now.astimezone(ZoneInfo(job.timezone)))).astimezone(UTC)


def promise(number, holds, *evidence):
    assert holds, f"promise {number} is broken: {evidence}"


def is_active(job):
    return job.enabled and job.status in ("pending", "running")


@dataclass
class Occurrence:
    scheduled_for: datetime
    succeeded: bool = False


class Scheduler(RuleBasedStateMachine):
    def __init__(self, db, other_user):
        super().__init__()
        self.db = db
        self.other_user = other_user
        self.handed_out = []
        self.leases = {}  # run id: its end
        self.asked = {}  # job id: when it was asked to run
        self.served = {}  # job id: slots
        self.occurrences = {}  # job id: its latest
        self.reported_under_lock = set()
        self.locked = None
        self.times = set()
        db.execute(
            "set local session_replication_role = replica; delete from wake.jobs; delete from wake._leases;"
            "delete from wake.history; delete from wake.events; delete from wake.runners"
        )
        self.set_clock(START)

    @staticmethod
    def prepare(db):
        """The clock reads a setting, since replacing it at each move would throw away every cached plan."""
        db.execute(
            "create or replace function wake.now() returns timestamptz language sql volatile "
            "as $$ select current_setting('model.now')::timestamptz $$;"
            "set statement_timeout = '10s'"  # a call that waits for the locked row fails
        )

    def teardown(self):
        self.other_user.execute("rollback")

    def set_clock(self, now):
        self.now = now
        self.times.add(now)
        self.db.execute("select set_config('model.now', %s, false)", now.isoformat())

    def jobs(self):
        cursor = self.db.conn.cursor(row_factory=kwargs_row(SimpleNamespace))
        return {job.id: job for job in cursor.execute("select * from wake.jobs order by id")}

    def pick(self, choice):
        """Any job that a user could write without waiting."""
        ids = [job_id for job_id in self.jobs() if job_id != self.locked]
        return Job(self.db, ids[choice % len(ids)]) if ids else self.db.insert()

    def live_runs(self):
        return [run for run in self.handed_out if run.run_id in self.leases]

    def slots_are_chosen_afresh(self, job_id, after):
        """A user or a clock that goes back may name an old slot again."""
        self.served[job_id] = {slot for slot in self.served.get(job_id, ()) if slot < after}

    # Users

    @initialize(backlog=st.lists(definitions, min_size=2, max_size=4))
    def start_with_a_backlog(self, backlog):
        for definition in backlog:
            self.db.insert(**definition, next_due_at=self.now - timedelta(seconds=30))
        self.scan(1)

    @rule(definition=definitions, due_in=st.none() | offsets)
    def insert(self, definition, due_in):
        self.db.insert(**definition, next_due_at=None if due_in is None else self.now + due_in)

    @rule(definition=definitions, oddity=st.sampled_from([{}, {"schedule": UNPARSEABLE}, {"status": "running"}]))
    def insert_without_triggers(self, definition, oddity):
        self.db.insert_without_triggers(**definition | oddity)

    @rule(choice=choices, values=st.sampled_from([{"next_due_at": None}, {"schedule": UNPARSEABLE}]))
    def edit_without_triggers(self, choice, values):
        job = self.pick(choice)
        if job.schedule is not None:
            job.update_without_triggers(**values)

    @rule(choice=choices, schedule=schedules)
    def edit_schedule(self, choice, schedule):
        job = self.pick(choice)
        job.update(schedule=schedule)
        self.slots_are_chosen_afresh(job.id, self.now)

    @rule(choice=choices, due_in=st.none() | offsets)
    def edit_next_due_at(self, choice, due_in):
        job = self.pick(choice)
        job.update(next_due_at=None if due_in is None else self.now + due_in)
        self.slots_are_chosen_afresh(job.id, self.now + (due_in or timedelta()))

    @rule(choice=choices)
    def pause_or_resume(self, choice):
        job = self.pick(choice)
        self.db.execute("select wake.pause(%s)" if job.enabled else "select wake.resume(%s)", job.id)

    @rule(choice=choices, how=st.sampled_from(["function", "status"]) | offsets)
    def requeue(self, choice, how):
        job = self.pick(choice)
        before = self.jobs()[job.id]
        if isinstance(how, timedelta):
            job.update(execute_at=self.now + how)
            self.asked[job.id] = self.now + how
        elif how == "status" and before.status != "pending":
            job.update(status="pending")
            self.asked[job.id] = self.now
        elif before.enabled:
            self.db.execute("select wake.requeue(%s)", job.id)
            self.asked[job.id] = self.now

        after = self.jobs()[job.id]
        promise(4, (after.schedule, after.last_executed_at) == (before.schedule, before.last_executed_at), after)
        promise(4, before.schedule is None or after.next_due_at == before.next_due_at, before, after)

    @rule(choice=choices)
    def cancel(self, choice):
        job = self.pick(choice)
        self.db.execute("select wake.cancel(%s)", job.id)
        self.asked.pop(job.id, None)

    @rule(choice=choices)
    def delete(self, choice):
        job = self.pick(choice)
        self.db.execute("select wake.unschedule(%s)", job.id)
        self.asked.pop(job.id, None)

    @rule(choice=choices)
    def lock_or_unlock_a_row(self, choice):
        if self.locked:
            self.other_user.execute("rollback")
            self.locked = None
        else:
            self.locked = self.pick(choice).id
            self.other_user.execute(f"begin; select from wake.jobs where id = {self.locked} for update")

    # Time

    @rule(move=moves)
    def move_clock(self, move):
        self.set_clock(self.now + move)

    @precondition(lambda self: self.leases)
    @rule(max_jobs=st.sampled_from([1, 10]))
    def let_leases_expire_and_scan(self, max_jobs):
        self.set_clock(max(self.now, *self.leases.values()))
        self.scan(max_jobs)

    # Runners

    @rule(max_jobs=st.sampled_from([1, 2, 10, 0]))
    def scan(self, max_jobs):
        before = self.jobs()
        self.leases = {run_id: end for run_id, end in self.leases.items() if end > self.now}
        busy = {run.job_id for run in self.live_runs()} | {self.locked}
        free = [job for job in before.values() if is_active(job) and job.id not in busy]
        runs = self.db.scan(max_jobs, lease=LEASE)
        after = self.jobs()

        self.check_adoption(before, after, runs)
        self.check_order(free, runs, max_jobs)
        for run in runs:
            promise(5, run.job_id in {job.id for job in free}, "it is running, paused, finished or locked", run)
            self.check_occurrence(run, before[run.job_id])
            self.check_intent(run, after[run.job_id])
            self.handed_out.append(run)
            self.leases[run.run_id] = self.now + LEASE
        if len(runs) < max_jobs:
            self.check_nothing_is_left({job.id for job in free} - {run.job_id for run in runs}, after)
        self.reported_under_lock &= {self.locked}

    @precondition(lambda self: self.handed_out)
    @rule(choice=choices, error=st.sampled_from([None, "boom"]), prefer_live=st.booleans())
    def finish(self, choice, error, prefer_live):
        runs = (prefer_live and self.live_runs()) or self.handed_out
        run = runs[-1 - choice % len(runs)]
        before = self.jobs()
        accepted = self.db.finish(run, error)
        if self.leases.pop(run.run_id, None) is None:
            promise(6, not accepted and self.jobs() == before, "a run that had ended was heard", run)
        elif run.job_id in before:
            promise(7, accepted, "a live run's result was refused", run)
            self.occurrences[run.job_id].succeeded = error is None
            if run.job_id == self.locked:
                self.reported_under_lock.add(run.job_id)

    # Hypothesis switches off a random share of the rules in each example. With these two, most still run jobs.

    @rule(move=moves, max_jobs=st.sampled_from([2, 1, 10]))
    def move_clock_and_scan(self, move, max_jobs):
        self.move_clock(move)
        self.scan(max_jobs)

    @rule(error=st.sampled_from([None, "boom"]), max_jobs=st.sampled_from([2, 1, 10]))
    def finish_all_and_scan(self, error, max_jobs):
        while self.leases:
            self.finish(0, error, prefer_live=True)
        self.scan(max_jobs)

    @precondition(lambda self: self.handed_out)
    @rule()
    def heartbeat(self):
        must_stop = self.db.heartbeat(*self.handed_out, lease=LEASE)
        for run in self.handed_out:
            if run.run_id not in must_stop:
                promise(5, run.run_id in self.leases, "a run that had ended may go on", run)
                self.leases[run.run_id] = self.now + LEASE

    # What a scan must have done

    def check_adoption(self, before, after, runs):
        for job in before.values():
            if is_active(job) and job.next_due_at is None and job.id != self.locked:
                adopted = after[job.id]
                promise(1, adopted.next_due_at or not is_active(adopted), "it has no next time after a scan", adopted)
                self.slots_are_chosen_afresh(job.id, self.now)
                if job.status == "pending" and not (job.execute_at or job._retry_at):
                    promise(2, job.id not in [run.job_id for run in runs], "adoption fired", job)
                    promise(2, adopted.next_due_at == first_slot(job, self.now), adopted)

    def check_order(self, free, runs, max_jobs):
        asked = {job.id for job in free if job.execute_at and job.execute_at <= self.now}
        lost = {
            job.id
            for job in free
            if job.status == "running" and job.id not in self.reported_under_lock
            if job.retries < job.max_retries and not job._cancelled
        }
        timed_out = {run.job_id for run in runs if run.cause == "recovery"}
        urgent = asked | lost | timed_out
        front = [run.job_id for run in runs[: len(urgent)]]
        promise(3, len(front) == min(len(urgent), max_jobs) and urgent.issuperset(front), urgent, runs)

    def check_occurrence(self, run, job):
        latest = self.occurrences.get(run.job_id)
        if run.cause in ("retry", "recovery") and job._occurrence:
            promise(6, not latest.succeeded, "an occurrence that succeeded runs again", run)
            promise(6, run.scheduled_for == latest.scheduled_for, "it is another occurrence", run, latest)
            promise(6, run.attempt <= job.max_retries + 1, "one attempt too many", run)
            return
        promise(3, run.cause == "recovery" or not job._recovering, "a recovery was passed over", run, job)
        self.occurrences[run.job_id] = Occurrence(run.scheduled_for)
        if run.cause == "schedule":
            promise(2, run.scheduled_for <= self.now and job.schedule != UNPARSEABLE, "it is not due", run, job)
            if job.schedule is not None:
                served = self.served.setdefault(run.job_id, set())
                promise(5, run.scheduled_for not in served, "the slot was served before", run)
                served.add(run.scheduled_for)

    def check_intent(self, run, job):
        asked = self.asked.pop(run.job_id, None)
        if run.cause == "requeue":
            promise(4, asked and job.execute_at is None, "nobody asked, or the request is not spent", run, job)
        elif job.execute_at:
            promise(4, asked, "a request came from nowhere", job)
            self.asked[run.job_id] = job.execute_at
        elif asked:
            promise(3, run.cause == "recovery" and asked <= self.now, "a request was dropped", run, job)

    def check_nothing_is_left(self, job_ids, jobs):
        for job in (jobs[job_id] for job_id in job_ids if is_active(jobs[job_id])):
            promise(1, job.status == "pending", "it is running, with no run", job)
            only_intent_counts = job.schedule is None or job._recovering
            waits_for = job._retry_at or (job.execute_at if only_intent_counts else None) or job.next_due_at
            promise(1, waits_for > self.now, "it is due, and a scan with room left it", job)

    # What holds after every step

    @invariant()
    def no_job_is_silent(self):
        suspects = [
            job
            for job in self.jobs().values()
            if job.enabled and job.status == "pending" and not (job.execute_at or job._retry_at)
            if job.schedule == UNPARSEABLE or (job.next_due_at is None and not self.adoption_is_expected(job))
        ]
        if suspects:
            listed = self.db.column("select job_id from wake.problems")
            promise(1, all(job.id in listed for job in suspects), "it will not run, and is no problem", suspects)

    def adoption_is_expected(self, job):
        """A row is no problem between its arrival and the next scan of a runner that is still to be expected."""
        return self.db.value(
            "select exists (select from wake.runners r where %s - wake._patience(r) <= least(%s, last_scan_at))",
            self.now,
            job.updated_at,
        )

    @invariant()
    def no_request_is_forgotten(self):
        jobs = self.jobs()
        for job_id, asked in self.asked.items():
            job = jobs[job_id]
            promise(3, job.execute_at and job.execute_at <= asked and job.status in ("pending", "running"), asked, job)

    @invariant()
    def the_live_runs_are_those_whose_leases_hold(self):
        live = self.db.rows("select id, job_id from wake.runs where finished_at is null")
        promise(7, {run.id for run in live} == set(self.leases), live, self.leases)
        promise(5, len({run.job_id for run in live}) == len(live), "a job overlaps itself", live)

    @invariant()
    def every_recorded_time_is_from_the_one_clock(self):
        times = self.db.column(
            "select started_at from wake.runs union select finished_at from wake.history "
            "union select at from wake.events union select last_scan_at from wake.runners "
            "union select unnest(array[created_at, updated_at, last_executed_at, last_succeeded_at]) from wake.jobs"
        )
        promise(8, set(times) - {None} <= self.times, times)
