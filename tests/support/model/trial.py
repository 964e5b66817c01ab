"""Takes each step both in the database and in the model, and compares what the two then show."""

import functools
import json
from collections import Counter
from datetime import UTC, datetime, timedelta

import psycopg

from support.database import Job as JobRow
from support.model.edits import Refused
from support.model.job import COLUMNS, DELAY, PATIENCE, UNPARSEABLE, Job, Occurrence
from support.model.scheduler import LEASE, Scheduler

START = datetime(2031, 3, 3, 8, 0, 55, tzinfo=UTC)
RUN_COLUMNS = ("job_id", "cause", "scheduled_for", "attempt", "status", "started_at", "finished_at", "error", "output")
# The model knows no other events.
EVENTS = "adopted invalid_schedule skipped recovered gave_up requeued paused resumed dismissed deleted discarded"

# The clock reads a setting, since replacing the function at each move would throw away every cached plan.
PREPARE = """
create or replace function wake.now() returns timestamptz language sql volatile
as $$ select current_setting('model.now')::timestamptz $$;
create table ledger (run_id bigint);
update wake.settings set retention = '10 years'"""


class Disagreement(AssertionError):
    """The engine did not do what the model expected."""


def step(action):
    """Notes the step for the report of a failure, and compares everything after it."""

    @functools.wraps(action)
    def take(trial, *args, **options):
        words = [*map(brief, args), *(f"{name}={brief(value)}" for name, value in options.items())]
        trial.story.append(f"{trial.now:%d %H:%M:%S} {action.__name__}({', '.join(words)})")
        result = action(trial, *args, **options)
        trial.compare()
        return result

    return take


def brief(value):
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(brief, value))}]"
    return f"{type(value).__name__} {value.id}" if hasattr(value, "id") else str(value)


class Trial:
    def __init__(self, db):
        self.db = db
        self.other_user = db.connect()
        self.sql_job = db.connect()
        self.tried = set()  # (whether the job recurs, its state, the edit)
        self.endings = Counter()  # of all runs, by (cause, status)
        self.model = Scheduler(START)
        db.execute(PREPARE)
        for connection in db, self.sql_job:
            connection.execute("set statement_timeout = '10s'")  # a call that waits for the locked row fails
            connection.conn.prepare_threshold = 2
        self.start_again()

    @property
    def now(self):
        return self.model.now

    def start_again(self):
        self.other_user.conn.rollback()
        self.sql_job.execute("rollback")
        self.set_clock(self.db, self.now)
        self.db.execute(
            "delete from wake.jobs; select wake.finish(run_id, 'over') from wake._leases;"
            "delete from wake.history; delete from wake.events; delete from wake.runners; delete from ledger"
        )
        self.endings.update((run.cause, run.status) for run in self.model.runs)
        self.model = Scheduler(START)
        self.story = []
        self.keys = {}  # the idempotency key of each piece of work
        self.given_a_time = set()  # the jobs for which someone has written a time that has not been used yet
        self.times = {START}
        self.last_scan_at = None
        self.open_run = None  # the run whose transaction is open on the connection sql_job
        self.set_clock(self.db, START)

    @staticmethod
    def set_clock(connection, now):
        connection.execute("select set_config('model.now', %s, false)", now.isoformat())

    # Comparing

    def expect(self, what, found, expected):
        if found != expected:
            steps = "\n".join(self.story)
            raise Disagreement(f"{what}: the engine has {found!r}, and the model {expected!r}\nafter\n{steps}")

    def expect_key(self, row, work):
        """One key stands for one piece of work."""
        is_new = work not in self.keys
        is_in_use = row.idempotency_key in self.keys.values()
        self.expect(
            f"the key of job {row.job_id}", self.keys.setdefault(work, row.idempotency_key), row.idempotency_key
        )
        self.expect(f"the key of job {row.job_id} is new", not is_in_use, is_new)

    def expect_rows(self, noun, rows, expected):
        self.expect(f"the ids of the {noun}s", [row.id for row in rows], sorted(expected))
        for row in rows:
            for name, value in expected[row.id].items():
                self.expect(f"{name} of {noun} {row.id}", getattr(row, name), value)

    def compare(self):
        model = self.model
        self.expect(
            "the ledger",
            self.db.column("select run_id from ledger order by 1"),
            sorted(run.id for run in model.runs if run.committed_at),
        )

        runs = {run.id: {name: getattr(run, name) for name in RUN_COLUMNS} for run in model.runs}
        for run in model.live_runs():
            if run.committed_at:
                runs[run.id] |= {
                    "status": "continued" if run.continues else "succeeded",
                    "finished_at": run.committed_at,
                }
            elif model.is_orphan(run):
                runs[run.id]["status"] = "cancelled"
        self.expect_rows("run", self.db.rows(f"select id, {', '.join(RUN_COLUMNS)} from wake.runs order by id"), runs)

        jobs = {job.id: {name: getattr(job, name) for name in COLUMNS} for job in model.existing_jobs()}
        rows = self.db.rows(f"select id, updated_at, {', '.join(COLUMNS)} from wake.jobs order by id")
        self.expect_rows("job", rows, jobs)

        events = self.db.rows("delete from wake.events returning job_id, event, at")
        found = Counter((row.job_id, row.event) for row in events if row.event in EVENTS.split())
        expected = Counter((job.id, event) for job in model.jobs.values() for event in job.events)
        self.expect("events", sorted(found - expected), sorted(expected - found))
        for job in model.jobs.values():
            job.events.clear()

        stamps = {row.updated_at for row in rows} | {row.at for row in events}
        self.expect("times that the clock never showed", stamps - self.times, set())

    def read_problems(self):
        """A job that will not run must be listed."""
        silent = {
            job.id
            for job in self.model.existing_jobs()
            if job.enabled and job.status == "pending"
            if job.schedule == UNPARSEABLE or self.model.is_overdue_for_adoption(job, self.last_scan_at)
        }
        if silent:
            self.expect("silent jobs", silent - set(self.db.column("select job_id from wake.problems")), set())

    def read_due(self):
        due = [(job.id, *job.turn(self.now)) for job in self.model.ready() if job.would_run(self.now)]
        self.expect("wake.due", self.db.rows("select job_id, lane, due_at, cause from wake.due"), due)

    # Users

    @step
    def insert(self, count=1, **values):
        jobs = [Job(self.db.insert(**values).id, **values) for _ in range(count)]
        for job in jobs:
            job.next_due_at = job.next_due_at or (job.slot_after(self.now) if job.schedule else self.now)
            self.model.jobs[job.id] = job
            self.given_a_time.add(job.id)
        return jobs

    @step
    def insert_without_triggers(self, status="pending", **values):
        job = Job(self.db.insert_without_triggers(status=status, **values).id, **values)
        if status == "running":
            job.state, job.occurrence = "running", Occurrence()
        self.model.jobs[job.id] = job
        self.given_a_time.add(job.id)

    @step
    def update_without_triggers(self, job, **values):
        JobRow(self.db, job.id).update_without_triggers(**values)
        vars(job).update(values)

    @step
    def edit(self, *jobs_and_edits):
        for job, edit in jobs_and_edits:
            self.tried.add((job.schedule is not None, job.state, edit))
            refused = should_be_refused = False
            try:
                self.db.conn.execute(edit.sql, {"id": job.id, "value": edit.value_at(self.now)})
            except (psycopg.errors.InvalidParameterValue, psycopg.errors.ObjectNotInPrerequisiteState):
                refused = True
            try:
                edit.apply(job, self.now)
            except Refused:
                should_be_refused = True
            if edit.name == "next_due_at" and edit.value is not None:
                self.given_a_time.add(job.id)
            self.expect(f"whether {edit} is refused for job {job.id}", refused, should_be_refused)

    def edit_all(self, jobs, edit):
        self.edit(*((job, edit) for job in jobs))

    @step
    def lock(self, job):
        self.other_user.execute(f"begin; select from wake.jobs where id = {job.id} for update")
        self.model.locked = job

    @step
    def unlock(self):
        self.other_user.conn.rollback()
        self.model.locked = None

    def move_clock(self, seconds):
        self.model.now += timedelta(seconds=seconds)
        self.times.add(self.now)
        self.set_clock(self.db, self.now)

    # Runners

    @step
    def scan(self, max_jobs=100):
        rows = self.db.rows("select * from wake.scan('model', %s, lease => %s, poll => '1 s')", max_jobs, LEASE)
        runs = self.model.scan(max_jobs)
        self.last_scan_at = self.now
        self.expect("the order of claims", [row.job_id for row in rows], [run.job_id for run in runs])
        for row, run in zip(rows, runs, strict=True):
            run.id = row.run_id
            self.expect_key(row, run.work)
            self.expect(
                f"the checkpoint of job {run.job_id}", row.checkpoint, self.model.job_of(run).occurrence.checkpoint
            )
            if row.cause == "schedule" and self.model.job_of(run).schedule is None:
                self.expect(f"whether someone gave job {run.job_id} a time", run.job_id in self.given_a_time, True)
            if row.cause == "schedule":
                self.given_a_time.discard(run.job_id)
            self.expect(
                f"the claim of job {run.job_id}",
                (row.cause, row.scheduled_for, row.attempt, row.timeout, row.command),
                (run.cause, run.scheduled_for, run.attempt, run.timeout, self.model.job_of(run).command),
            )
        return runs

    @step
    def heartbeat(self, runs, lease=LEASE):
        must_stop = self.db.value("select wake.heartbeat(%s::bigint[], %s)", [run.id for run in runs], lease)
        self.expect("the runs to stop", sorted(must_stop), sorted(run.id for run in self.model.heartbeat(runs, lease)))

    @step
    def finish(self, run, error=None):
        accepted = self.db.value("select wake.finish(%s, %s)", run.id, error)
        was_live = run.is_live
        if was_live:
            self.model.end(run, "failed" if error else "succeeded", error)
        self.expect(
            "what wake.finish returns", accepted, was_live and (bool(error) or run.status in ("succeeded", "continued"))
        )

    @step
    def finish_many(self, runs, errors):
        rows = self.db.rows("select * from wake.finish_many(%s::bigint[], %s::text[])", [r.id for r in runs], errors)
        live = [(run, error) for run, error in zip(runs, errors, strict=True) if run.is_live]
        for run, error in live:
            self.model.end(run, "failed" if error else "succeeded", error)
        self.expect("what wake.finish_many returns", dict(rows), {run.id: run.status for run, _ in live})

    @step
    def decide(self, runs, status):
        """The runs snooze, continue, skip their turn or give up."""
        given = {"status": status, "delay": DELAY.seconds, "give_up_after": PATIENCE.seconds, "reason": "because"}
        endings = [json.dumps(given | {"checkpoint": run.id}) for run in runs]
        query = "select * from wake.finish_many(%s::bigint[], endings => %s::text[])"
        rows = self.db.rows(query, [run.id for run in runs], endings)
        live = [run for run in runs if run.is_live]
        for run in live:
            self.model.end_as_it_decides(run, status)
        self.expect("what wake.finish_many returns", dict(rows), {run.id: run.status for run in live})

    @step
    def hand_back(self, runs, rolled_back=False):
        rows = self.db.rows(
            "select * from wake.hand_back(%s::bigint[], 'SIGTERM', %s::text[], %s::boolean[])",
            [run.id for run in runs],
            ["so far"] * len(runs),
            [rolled_back] * len(runs),
        )
        live = [run for run in runs if run.is_live]
        for run in live:
            run.handed_back, run.rolled_back = True, rolled_back
            self.model.end(run, "lost", "SIGTERM", "so far")
        self.expect("what wake.hand_back returns", dict(rows), {run.id: run.status for run in live})

    # A SQL job's own transaction. Its effect is a row in the ledger.

    @step
    def begin(self, run, isolation):
        self.sql_job.execute(f"begin isolation level {isolation}; set local wake.run_id = {run.id}")
        self.sql_job.execute("insert into ledger values (%s)", run.id)
        self.open_run, self.isolation, self.began_as_orphan = run, isolation, self.model.is_orphan(run)

    @step
    def commit(self, deletes_its_job=False, continues=False):
        """The commit keeps a report of the success. The next report or scan ends the run."""
        run, self.open_run = self.open_run, None
        job = self.model.job_of(run)
        self.set_clock(self.sql_job, self.now)
        if deletes_its_job:
            self.sql_job.execute("delete from wake.jobs where id = %s", job.id)
        try:
            if continues:
                self.sql_job.execute(f"select wake.continue_from('{run.id}', %s)", DELAY)
            self.sql_job.execute(f"select wake.succeed({run.id}); commit")
            committed = True
        except psycopg.Error as error:
            if error.sqlstate not in ("WK002", "40001", "55000"):
                raise
            self.sql_job.execute("rollback")
            committed = False

        may_commit = run.is_live and not run.committed_at
        # An older snapshot may or may not notice a delete. Either will do, so long as the record matches the ledger.
        may_miss_the_delete = self.isolation == "repeatable read" and not self.began_as_orphan
        if job.state == "deleted" and not (may_miss_the_delete and committed):
            may_commit = False
        self.expect("whether the job's transaction commits", committed, may_commit)
        if committed:
            run.committed_at, run.continues = self.now, continues
            if deletes_its_job:
                job.events.append("deleted")
                job.state = "deleted"
