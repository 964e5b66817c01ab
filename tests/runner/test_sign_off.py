"""A runner that exits in good order is missed after 30 seconds."""

import signal

import psycopg
import pytest

from support.database import eventually


def absences(db):
    return db.column("select detail from wake.problems where problem = 'no_runner'")


@pytest.fixture(autouse=True)
def job(db, clock):
    return db.insert(schedule="@yearly")


@pytest.mark.parametrize("ending", ["SIGTERM", "SIGKILL", "--once"])
def test_only_a_long_lived_runner_that_exits_in_good_order_signs_off(db, clock, pgwake, ending):
    runner = pgwake.start("run", "--name", "one", *["--once"] * (ending == "--once"))
    eventually(lambda: db.rows("select from wake.runners"))
    if ending != "--once":
        runner.signal(signal.Signals[ending])
    runner.wait()

    clock.advance("30 s")
    assert absences(db) == []
    clock.advance("1 s")
    missed = 'no live runner serves kind "sql" in queue "default"; the last was "one", which exited 31 seconds ago'
    assert absences(db) == [missed] * (ending == "SIGTERM")


def test_a_restart_under_the_same_name_is_live_for_as_long_as_usual(db, clock):
    db.scan(runner="one", poll="10 s")
    db.execute("select wake.sign_off('one')")
    db.scan(runner="one", poll="10 s")

    clock.advance("80 s")
    assert absences(db) == []


def test_signing_off_touches_no_other_runner_and_needs_the_run_level(db, clock, member):
    runner = member("run")
    db.scan(runner="one", poll="10 s")
    db.scan(runner="two", poll="10 s")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        member("write").execute("select wake.sign_off('two')")

    runner.execute("select wake.sign_off('one'); select wake.sign_off('two', queues => '{mail}')")
    clock.advance("31 s")
    assert absences(db) == []

    runner.execute("select wake.sign_off('two')")
    clock.advance("31 s")
    assert len(absences(db)) == 1
