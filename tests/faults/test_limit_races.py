"""Queue limits and dedupe keys hold when many connections claim, end and enqueue at the same moment."""

import contextlib
import time
from functools import partial
from itertools import chain
from random import Random

import pytest
from psycopg.errors import SerializationFailure

from support.crowd import at_once, meanwhile
from support.database import eventually
from support.effort import SEED, effort
from support.ledger import MOST_AT_ONCE

pytestmark = pytest.mark.timeout(900)


def unfinished(db):
    return db.value("select count(*) from wake.jobs where status in ('pending', 'running')")


def test_no_mix_of_runners_exceeds_a_limit(db, pgwake):
    chance = Random(SEED)
    db.execute("insert into wake.queues values ('default', 3)")
    pgwake.start("run", "--name", "daemon", "--poll", "100ms")
    most_seen = 0

    def scan(connection, name):
        with contextlib.suppress(SerializationFailure if name == "repeatable read" else ()):
            with connection.conn.transaction():
                if name == "repeatable read":
                    connection.execute("set transaction isolation level repeatable read")
                runs = connection.scan(chance.randint(1, 4), name)
            time.sleep(chance.uniform(0, 0.04))
            for run in runs:
                connection.finish(run)

    def work(connection):
        connection.execute("call wake.work(2)")
        time.sleep(0.01)

    def all_have_had_a_share():
        nonlocal most_seen
        check()
        most_seen = max(most_seen, db.value("select count(*) from wake.runs where finished_at is null"))
        if unfinished(db) < 20:
            db.execute("select wake.enqueue('select pg_sleep(0.005)') from generate_series(1, 20)")
        # The repeatable read scan may lose every race, so it is not waited for.
        shares = db.column("select count(*) from wake.runs where runner <> 'repeatable read' group by runner")
        return sum(shares) >= effort(100, 2000) and len(shares) == 3

    scans = [partial(scan, db.connect(), name) for name in ["scan"] * 8 + ["repeatable read"]]
    with meanwhile(*scans, partial(work, db.connect())) as check:
        eventually(all_have_had_a_share, 300)

    assert most_seen <= 3 and db.rows(MOST_AT_ONCE) == [("default", 3)]
    assert db.rows("select * from wake.problems where problem = 'cannot_run'") == []


@pytest.mark.parametrize("max_running", [None, 2])
def test_scans_at_the_same_moment_share_a_rate_exactly(db, clock, max_running):
    db.execute("insert into wake.queues (name, max_starts, starts_per) values ('default', 5, '1 minute')")
    db.execute("update wake.queues set max_running = %s", max_running)
    rounds = effort(5, 100)
    db.execute("select wake.enqueue('select 1') from generate_series(1, %s)", 5 * rounds + 20)
    runners = [db.connect() for _ in range(5)]

    for _ in range(rounds):
        started = 0
        while runs := list(chain(*at_once(*(partial(runner.scan, 2) for runner in runners)))) or db.scan():
            assert len(runs) <= (max_running or 5)
            started += len(runs)
            for run in runs:
                db.finish(run)
        assert started == 5
        clock.advance("1 minute")


def test_a_scan_with_an_old_snapshot_takes_no_start_that_is_gone(db, clock):
    db.execute("insert into wake.queues (name, max_starts, starts_per) values ('default', 1, '1 minute')")
    db.insert(kind="a")
    db.insert(kind="b")
    late = db.connect()
    late.execute("begin isolation level repeatable read; select from wake.jobs")
    db.sweep(kinds=["a"])

    with pytest.raises(SerializationFailure):
        late.scan(kinds=["b"])

    late.execute("rollback")
    clock.advance("1 minute")
    assert len(late.scan(kinds=["b"])) == 1


def test_a_scan_with_an_old_snapshot_takes_no_place_that_is_gone(db):
    db.execute("insert into wake.queues values ('default', 1)")
    db.insert(kind="a")
    db.insert(kind="b")
    late = db.connect()
    late.execute("begin isolation level repeatable read; select from wake.jobs")
    [run] = db.scan(kinds=["a"])

    with pytest.raises(SerializationFailure):
        late.scan(kinds=["b"])

    late.execute("rollback; begin isolation level repeatable read")
    db.finish(run)
    assert len(late.scan(kinds=["b"])) == 1


@pytest.mark.parametrize("reports", [True, False], ids=["its runner reports", "its runner is killed"])
def test_no_ending_leaks_a_place(db, clock, reports):
    db.execute("insert into wake.queues values ('default', 1)")
    user = db.connect()
    for ending in ["wake.cancel(id)", "wake.unschedule(id)", "wake.pause(id)"] * effort(1, 20):
        job, follower = db.insert(timeout="10 s", max_retries=0), db.insert()
        [run] = db.scan()
        clock.advance("11 s")  # it is past its timeout too

        def stop(run=run):
            assert db.heartbeat(run) == [run.run_id] and db.scan() == []
            return reports and db.finish(run, "stopped by the runner")

        at_once(stop, partial(user.execute, f"select {ending} from wake.jobs where id = %s", job.id))
        if not reports:
            assert db.scan() == [], "the run may still be going"
            clock.advance("30 s")

        assert [run.job_id for run in db.sweep()] == [follower.id]


def test_fifty_clients_lose_no_enqueue_while_the_keys_job_fails_retries_and_is_recovered(db):
    chance = Random(SEED)
    db.execute("create table orders (id serial, job_id bigint)")
    seen = {}  # for each job, the orders that had committed when its first attempt started

    def order(client):
        for _ in range(effort(3, 60)):
            time.sleep(chance.uniform(0, 0.2))
            with client.conn.transaction():
                client.execute(
                    """insert into orders (job_id) select wake.enqueue('select 1', dedupe_key => 'digest',
                         on_conflict => %s, max_retries => 1000, retry_delay => '0')""",
                    chance.choice(["keep", "replace"]),
                )
                time.sleep(chance.uniform(0, 0.002))

    def work(runner):
        for run in runner.scan():
            if run.attempt == 1:
                assert run.job_id not in seen
                seen[run.job_id] = set(runner.column("select id from orders where job_id = %s", run.job_id))
                runner.finish(run, "boom")
            elif run.attempt == 2:
                runner.heartbeat(run, lease="0")
            else:
                runner.finish(run)
        time.sleep(0.005)

    with meanwhile(*(partial(work, db.connect()) for _ in range(3))) as check:
        at_once(*(partial(order, db.connect()) for _ in range(50)))
        eventually(lambda: check() or unfinished(db) == 0)

    orders = db.rows("select job_id, array_agg(id) from orders group by 1")
    assert seen == {job_id: set(ids) for job_id, ids in orders}
    runs = db.rows("select job_id, status from wake.runs order by started_at")
    assert runs == [(job_id, status) for job_id in sorted(seen) for status in ("failed", "lost", "succeeded")]
    assert db.rows(MOST_AT_ONCE) == [("default", 1)]
