"""Each row is in exactly one committed batch, whatever happens to the job, its runner and its table meanwhile."""

import contextlib
import random
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from support.batches import counts, in_batches, make_orders
from support.database import eventually
from support.effort import SEED, effort
from support.long_work import begin, commit, perform, settle, turn

# A column's type, and a value of it for each whole number i.
KEYS = [
    ("int", "i - 500"),
    ("numeric", "round(i / 4.0, 2 + mod(i, 3))"),
    ("float8", "1 + i * 2.3e-16::float8"),
    ("uuid", "md5(i::text)::uuid"),
    ("text", "translate(i::text, '0123456789', 'aAbB _-cC1')"),
    ("bytea", "int4send(i * 255)"),
    ("timestamptz", "timestamptz '2027-10-31 00:00Z' + i * interval '7.000001 s'"),
    ("int[]", "array[mod(i, 7), i]"),
]
LEADING = [("int", "mod(i, 3)"), ("numeric", "round(mod(i, 2), mod(i, 3))"), ("text", "chr(65 + 11 * mod(i, 4))")]


class Walk:
    """A random table, its job, and what an application and an operator can do to them."""

    def __init__(self, db, dice, name):
        self.db, self.dice, self.name = db, dice, name
        self.deleted = []
        collations = db.column("select oid::regcollation::text from pg_collation where collname in ('C', 'en-x-icu')")
        columns = [*dice.sample(LEADING, dice.randrange(3)), dice.choice(KEYS)]
        self.values = ", ".join(value for _, value in columns)
        declared, indexed = [], []
        for place, (column_type, _) in enumerate(columns):
            collation = f"collate {dice.choice(collations)}" if column_type == "text" else ""
            declared.append(f"k{place} {column_type} {collation} not null")
            indexed.append(f"k{place} {dice.choice(['', '', 'desc', 'nulls first'])}")
        parts = dice.choice([0, 0, 1, 3])
        partitioned = f"partition by hash (k{dice.randrange(len(columns))})" if parts else ""
        db.execute(f"create table {name} (i int, is_old boolean, n int, {', '.join(declared)}) {partitioned}")
        for part in range(parts):
            db.execute(
                f"create table {name}_{part} partition of {name} for values with (modulus {parts}, remainder {part})"
            )
        db.execute(f"create unique index on {name} ({', '.join(indexed)})")
        self.insert(dice.randrange(20, 120), is_old=True)
        self.job = in_batches(
            db,
            f"update {name} set n = n + 1 where {{batch}} and (select pg_sleep(0.01)) is not null",
            name,
            name,
            max_rows=dice.choice([2, 5, 13, 1000]),
            batch_time=dice.choice(["30 ms", "200 ms"]),
        )
        self.job.update(retry_delay="10 ms", max_retries=dice.choice([0, 3]))

    def insert(self, rows=5, is_old=False):
        self.db.execute(
            f"insert into {self.name} select i, %s, 0, {self.values} from unnest(%s::int[]) i on conflict do nothing",
            *(is_old, self.dice.sample(range(1000), rows)),
        )

    def delete(self):
        start = self.dice.randrange(1000)
        self.deleted += self.db.column(f"delete from {self.name} where i between {start} and {start + 40} returning n")

    def call(self, function):
        # It is refused if the job has succeeded or is paused, or by wake.require if much is left.
        with contextlib.suppress(psycopg.errors.ObjectNotInPrerequisiteState):
            self.db.execute(f"select wake.{function}(%s)", self.name)
            return True

    def require(self, roll_back):
        with self.db.conn.transaction():
            is_done = self.call("require")
            if is_done:
                self.assert_old_rows_are_done()
                time.sleep(self.dice.random() / 10)
            if roll_back or not is_done:
                raise psycopg.Rollback

    def revive(self):
        if not self.job.enabled:
            self.call("resume")
        if self.job.status in ("failed", "cancelled"):
            self.call("requeue")
        return self.job.status == "succeeded"

    def assert_old_rows_are_done(self):
        assert set(self.db.column(f"select n from {self.name} where is_old")) <= {1}, self.name

    def audit(self):
        self.assert_old_rows_are_done()
        turns = self.db.column(f"select n from {self.name}") + self.deleted
        assert set(turns) <= {0, 1}, self.name
        assert self.db.value("select wake.result(%s)", self.name)["rows"] == sum(turns), self.name


@pytest.mark.parametrize("seed", range(SEED, SEED + effort(1, 8)))
def test_each_row_that_stays_is_changed_once_whatever_happens(db, pgwake, seed):
    dice = random.Random(seed)
    options = ("run", "--lease", "1s", "--poll", "100ms")
    runners = [pgwake.start(*options) for _ in range(2)]
    eventually(lambda: db.value("select count(*) from wake.runners") == 2)
    walks = [Walk(db, dice, f"t{number}") for number in range(4)]
    live = list(walks)

    def end_batches(_):
        db.execute("""
            select pg_terminate_backend(pid) from pg_stat_activity
            where datname = current_database() and pid <> pg_backend_pid() and query like '%run_batch%'""")

    actions = {
        Walk.insert: 5,
        Walk.delete: 5,
        Walk.revive: 12,
        end_batches: 2,
        lambda walk: walk.require(roll_back=True): 3,
        lambda walk: walk.require(roll_back=False): 1,
        lambda walk: walk.call("cancel"): 3,
        lambda walk: (walk.call("cancel"), walk.call("dismiss")): 1,
        lambda walk: walk.call("dismiss"): 2,
        lambda walk: walk.call("requeue"): 3,
        lambda walk: walk.call("retry"): 1,
        lambda walk: walk.call("pause"): 1,
    }
    for step in range(effort(200, 600)):
        place = dice.randrange(len(live))
        if live[place].job.status == "succeeded":
            live[place] = Walk(db, dice, f"t{len(walks)}")
            walks.append(live[place])
        dice.choices(list(actions), actions.values())[0](live[place])
        if step % 60 == 30:
            runners.pop(0).popen.kill()
            runners.append(pgwake.start(*options))
        time.sleep(dice.random() / 30)

    eventually(lambda: all([walk.revive() for walk in live]), 60)
    for walk in walks:
        walk.audit()
    errors = db.column("select distinct error from wake.runs where status = 'failed'")
    assert [error for error in errors if "connection" not in error] == []


EDITS = [
    *(f"select wake.{function}(%s)" for function in ("cancel", "dismiss", "requeue", "retry", "pause", "resume")),
    *(
        f"update wake.jobs set {change} where name = %s"
        for change in (
            "status = 'pending'",
            "status = 'cancelled'",
            "next_due_at = wake.now()",
            "next_due_at = wake.now() + '1 minute'",
            "execute_at = wake.now() + '1 minute'",
            "execute_at = null",
        )
    ),
]


@pytest.mark.parametrize("follows_a_job", [False, True])
@pytest.mark.parametrize("seed", range(SEED, SEED + effort(1, 8)))
def test_no_order_of_edits_and_endings_makes_a_job_forget_its_place(db, clock, seed, follows_a_job):
    dice = random.Random(seed)
    make_orders(db, 1000)
    if follows_a_job:
        db.insert(name="parent")
    job = in_batches(db, max_rows=1, after=["parent"] if follows_a_job else None)
    job.update(max_retries=1)
    names = ["fill", "fill", "parent"] if follows_a_job else ["fill"]
    batch, story = db.connect(), []

    def attempt(statement, name):
        with contextlib.suppress(psycopg.errors.ObjectNotInPrerequisiteState, psycopg.errors.InvalidParameterValue):
            db.execute(statement, name)
            story.append((statement, name))

    def edit():
        for _ in range(dice.choice([0, 0, 1, 1, 2])):
            attempt(dice.choice(EDITS), dice.choice(names))

    for _ in range(effort(80, 300)):
        for run in db.scan():
            edit()
            story.append((run.name, ending := dice.choice(["commits"] * 4 + ["fails", "is lost"])))
            if ending == "commits":
                begin(batch, run)
                edit()
                commit(batch, run)
            elif ending == "fails":
                db.finish(run, "it broke")
        edit()
        clock.advance("1 minute")
        db.scan(0)
        edit()
        if dice.random() < 0.5:
            attempt("select wake.resume(name), wake.requeue(name) from wake.jobs where name = %s", dice.choice(names))
        done = db.column("select n from orders where n > 0 order by id")
        assert set(done) <= {1}, "\n".join(map(str, story[-25:]))

    assert len(done) > 5
    assert db.value("select max(id) from orders where n = 1") == len(done)


def waits_for_a_lock(db, session):
    return db.value("select cardinality(pg_blocking_pids(%s)) > 0", session.conn.info.backend_pid)


@pytest.fixture
def job(db, clock):
    """It has done 10 rows of 50, and its next batch will have 20."""
    make_orders(db, 50)
    job = in_batches(db, max_rows=100)
    turn(db)
    return job


@pytest.fixture
def background(db):
    with ThreadPoolExecutor() as pool:
        yield pool.submit
        db.execute("""
            select pg_terminate_backend(pid) from pg_stat_activity
            where datname = current_database() and pid <> pg_backend_pid()""")


def assert_done_once(db, job):
    settle(db)
    assert (job.status, counts(db)) == ("succeeded", {1: 50})
    assert db.value("select wake.result('fill')")["rows"] == 50


def test_a_batch_that_was_claimed_before_require_does_nothing_after_it(db, job):
    [run] = db.scan()

    db.execute("select wake.require('fill')")
    assert counts(db) == {1: 50}
    perform(db, run)

    assert_done_once(db, job)


@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_a_batch_that_begins_during_require_steps_aside(db, clock, job, ending):
    [run] = db.scan()
    migration = db.connect()
    migration.execute("begin; select wake.require('fill')")

    perform(db, run)
    assert counts(db) == {1: 10, 0: 40}
    migration.execute(ending)
    clock.advance("1 second")

    assert_done_once(db, job)
    assert "failed" not in [run.status for run in job.runs]


@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_require_waits_for_a_batch_under_way_and_goes_on_from_there(db, job, background, ending):
    [run] = db.scan()
    batch, migration = db.connect(), db.connect()
    begin(batch, run)

    required = background(migration.execute, "select wake.require('fill')")
    eventually(lambda: waits_for_a_lock(db, migration))
    batch.execute(f"select wake.succeed({run.run_id}); {ending}")
    required.result(20)

    assert counts(db) == {1: 50}
    if ending == "rollback":
        db.execute("select wake.finish(%s, 'it broke')", run.run_id)
        db.scan(0)
        db.execute("select wake.require('fill'), wake.requeue('fill')")
    assert_done_once(db, job)


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_batch_that_has_committed_counts_before_a_scan_settles_it(db, job, is_cancelled):
    [run] = db.scan()
    begin(db, run)
    commit(db, run)
    assert (job.status, counts(db)) == ("running", {1: 30, 0: 20})

    if is_cancelled:
        db.execute("select wake.cancel('fill'), wake.dismiss('fill')")
        db.scan(0)
        db.execute("select wake.requeue('fill')")
    db.execute("select wake.require('fill')")

    assert counts(db) == {1: 50}
    assert_done_once(db, job)


def test_a_batch_that_has_lost_its_lease_cannot_commit_beside_its_successor(db, clock, job):
    [lost] = db.scan()
    stale = db.connect()
    begin(stale, lost)
    clock.advance("1 minute")
    assert [run.cause for run in turn(db)] == ["recovery"]

    with pytest.raises(psycopg.Error):
        commit(stale, lost)
    stale.close()
    clock.advance("1 minute")

    assert_done_once(db, job)


def test_an_application_that_locks_rows_in_the_opposite_order_wins(db, clock, background):
    make_orders(db, 50)
    db.execute("""
        create function wait_at(id int) returns int language plpgsql set lock_timeout = 0 as $$
        begin if id = 5 then perform pg_advisory_xact_lock(1); end if; return 1; end $$""")
    job = in_batches(db, "update orders set n = n + wait_at(id) where {batch}", batch_time="1 minute")
    job.update(max_retries=0)
    application, batch = db.connect(), db.connect()
    application.execute("begin; select from orders where id = 9 for update")

    # The batch has row 1. The application waits for that first, so its check for a deadlock would come first.
    db.execute("select pg_advisory_lock(1)")
    batched = background(perform, batch, *db.scan())
    eventually(lambda: waits_for_a_lock(db, batch))
    locked = background(application.execute, "select from orders where id = 1 for update; commit")
    eventually(lambda: waits_for_a_lock(db, application))
    db.execute("select pg_advisory_unlock(1)")

    locked.result(20)
    batched.result(20)
    assert counts(db) == {0: 50}
    clock.advance("1 second")
    assert_done_once(db, job)
