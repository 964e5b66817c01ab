"""wake.upcoming and next_run_at tell of every start that is planned, and of none that a pause holds."""

from datetime import timedelta

import pytest

from support.long_work import turn


def upcoming(db, clock):
    rows = db.rows("select name, at from wake.upcoming('90 minutes')")
    return [(name, (at - clock.now) / timedelta(minutes=1)) for name, at in rows]


@pytest.fixture
def jobs(db, clock):
    db.insert(name="retry", command="select 1/0", retry_delay="10 minutes")
    db.insert(name="snooze", command="select wake.snooze('20 minutes')")
    db.insert(name="continue", command="select wake.continue_from('1', '30 minutes')")
    db.insert(name="gate", kind="wake.gate", command=None, timeout="35 minutes")
    turn(db)
    db.insert(name="hourly", schedule="@hourly", queue="mail").update(execute_at=clock.now + timedelta(minutes=40))
    db.insert(name="one-off", execute_at=clock.now + timedelta(minutes=50))
    db.insert(name="due already")


def test_retries_requests_and_continuations_are_listed_once_beside_the_slots(db, clock, jobs):
    starts = [("retry", 10), ("snooze", 20), ("continue", 30), ("hourly", 40), ("one-off", 50), ("hourly", 60)]

    assert upcoming(db, clock) == starts
    assert db.value("select sum(slots) from wake.load('90 minutes')") == len(starts)


def test_nothing_is_coming_under_a_pause(db, clock, jobs):
    def planned():
        names = set(db.column("select name from wake.job_status where next_run_at > wake.now()"))
        assert names == {name for name, _ in upcoming(db, clock)}
        return names

    everything = planned()
    db.execute("insert into wake.queues (name, paused) values ('mail', true)")
    db.execute("select wake.pause('retry')")
    assert planned() == everything - {"hourly", "retry"}

    db.execute("update wake.settings set paused = true")
    assert planned() == set()
    assert db.column("select distinct next_run_at from wake.job_status") == [None]
