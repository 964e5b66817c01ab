"""Writers stay silent while they are many, and yet no runner sleeps through a commit."""

import contextlib
import random
from datetime import timedelta

import psycopg
import pytest

from support import sites
from support.database import Clock, eventually
from support.servers import private_server

SOON = timedelta(milliseconds=50)


class Runner:
    """Follows the protocol: it scans, asks how long it may sleep, and wakes early on a NOTIFY."""

    def __init__(self, db):
        self._db = db.connect()
        self._db.execute("listen wake")
        self.wake()

    def hears(self):
        self._db.execute("select")
        return bool(list(self._db.conn.notifies(timeout=0)))

    def wake(self):
        self.hears()
        self._db.sweep(1000)
        self.is_polling = self._db.value("select wake.next_scan_in()") <= SOON


def begin_to_enqueue(writer, isolation="read committed"):
    writer.execute(f"begin isolation level {isolation}; select wake.enqueue('select 1')")
    return writer


def crowd(db, isolation="read committed"):
    """Two writers overlap, and one more comes after them."""
    first, second = (begin_to_enqueue(db.connect(), isolation) for _ in range(2))
    first.execute("commit")
    second.execute("commit")
    begin_to_enqueue(first, isolation).execute("commit")


def test_writers_that_come_one_at_a_time_each_notify_and_no_runner_polls(db, clock):
    runner = Runner(db)
    for _ in range(5):
        db.insert()
        assert runner.hears()
        runner.wake()
        assert not runner.is_polling


@pytest.mark.parametrize("isolation", ["read committed", "repeatable read", "serializable"])
def test_after_writers_have_overlapped_they_are_silent_until_the_crowd_has_gone(db, clock, isolation):
    runner = Runner(db)
    crowd(db, isolation)
    assert runner.hears()
    runner.wake()

    begin_to_enqueue(db, isolation).execute("commit")
    assert (runner.hears(), runner.is_polling) == (False, True)

    clock.advance("1 second")
    runner.wake()
    db.insert()
    assert (runner.hears(), runner.is_polling) == (True, False)


@pytest.mark.parametrize(
    "edit",
    [
        "select wake.requeue('nightly')",
        "select wake.enqueue('select 1', dedupe_key => 'k', on_conflict => 'replace')",
        "select wake.finish(1, 'a failure, whose retry another runner may take')",
        "insert into wake.queues values ('mail', 1)",
    ],
)
def test_every_other_write_that_wakes_runners_is_as_silent(db, clock, edit):
    db.insert()
    db.scan()
    db.insert(name="nightly", schedule="@daily")
    runner = Runner(db)
    crowd(db)
    runner.hears()

    db.execute(edit)
    assert not runner.hears()


def test_a_runner_polls_until_a_silent_writer_has_committed_however_late(db, clock):
    runner = Runner(db)
    crowd(db)
    late = begin_to_enqueue(db.connect())
    clock.advance("1 hour")
    runner.wake()
    assert runner.is_polling

    late.execute("commit")
    assert not runner.hears()
    runner.wake()
    assert (db.rows("select from wake.due"), runner.is_polling) == ([], False)


@pytest.mark.parametrize("undoing", ["rollback", "rollback to before; commit"])
def test_a_notification_that_was_undone_lets_nobody_be_silent(db, clock, undoing):
    runner = Runner(db)
    for writer in [begin_to_enqueue(db.connect()) for _ in range(2)]:
        writer.execute("rollback")
    db.execute(f"begin; select pg_current_xact_id(); savepoint before; select wake.enqueue('select 1'); {undoing}")
    assert not runner.hears()

    db.insert()
    assert runner.hears()


@pytest.mark.parametrize("seed", range(4))
def test_no_wake_up_is_lost_among_aborted_and_late_commits(db, clock, seed):
    rng = random.Random(seed)
    runners, writers = [Runner(db), Runner(db)], [db.connect() for _ in range(4)]
    has_work, woken, silent_commits = {}, set(), 0  # the first is for each open transaction
    for _ in range(400):
        writer, choice = rng.choice(writers), rng.random()
        if choice < 0.08:
            clock.advance(rng.choice(["20 ms", "60 ms", "150 ms", "2 s"]))
        elif choice < 0.25:
            if (runner := rng.choice(runners)).is_polling or runner in woken:
                woken.discard(runner)
                runner.wake()
        elif writer not in has_work:
            writer.execute("begin; select pg_current_xact_id(); savepoint before; select wake.enqueue('select 1')")
            has_work[writer] = True
        elif choice < 0.35:
            writer.execute("rollback to before")
            has_work[writer] = False
        else:
            ending = "rollback" if choice < 0.5 else "commit"
            writer.execute(ending)
            heard = {runner for runner in runners if runner.hears()}
            woken |= heard
            if has_work.pop(writer) and ending == "commit":
                silent_commits += not heard
                assert all(runner.is_polling or runner in woken for runner in runners)
    assert silent_commits > 5


def test_a_real_runner_starts_a_late_and_silent_commit_beside_a_locked_job(db, pgwake):
    clock = Clock(db)
    clock.set("2027-01-04 08:00Z")
    locked = db.insert()
    db.connect().execute(f"begin; select from wake.jobs where id = {locked.id} for update")
    runner = pgwake.start("run", "--poll", "1h")
    eventually(lambda: db.rows("select from wake.runners"))
    crowd(db)
    late = begin_to_enqueue(db.connect())
    clock.advance("1 second")
    eventually(lambda: db.value("select count(*) from wake.history") == 3)

    late.execute("commit")
    eventually(lambda: db.value("select count(*) from wake.history") == 4)
    assert " warning " not in runner.log


def test_with_notify_off_an_enqueue_can_be_prepared():
    with private_server({"max_prepared_transactions": 2}) as server, sites.site(server) as db:
        with pytest.raises(psycopg.errors.FeatureNotSupported):
            begin_to_enqueue(db).execute("prepare transaction 'order'")

        db.execute("set wake.notify = off")
        begin_to_enqueue(db).execute("select wake.requeue(max(id)) from wake.jobs; prepare transaction 'order'")
        db.execute("commit prepared 'order'")
        assert len(db.scan()) == 1

        db.execute("set wake.notify = of")
        with contextlib.closing(db), pytest.raises(psycopg.errors.InvalidParameterValue, match="on or off"):
            db.insert()
