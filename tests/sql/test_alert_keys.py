"""Each message of an alert has an idempotency key of its own, which it keeps when it is sent again."""

import pytest

from support.alerts import check, make_alert


@pytest.fixture(params=["idle", "busy"], autouse=True)
def alert(request, db, clock):
    make_alert(db, jobs="broken-%", problems=["failing"], remind="1 hour")
    if request.param == "busy":
        db.insert(kind="unserved", execute_at="2020-01-01Z")


def breaks(db, name):
    db.insert(name=f"broken-{name}", status="failed", last_error="boom")


def check_now(db):
    db.execute("select wake.requeue('chat')")
    check(db)


def attempt(db, error=None):
    """Makes the delivery that is due, and returns its key."""
    [run] = db.scan(kinds=["tell"])
    db.finish(run, error)
    return run.idempotency_key


@pytest.mark.parametrize("pause", ["0", "1 minute"])
def test_a_message_that_has_changed_has_a_new_key(db, clock, pause):
    keys = []
    for name in "abc":
        breaks(db, name)
        clock.advance(pause)
        check_now(db)
        keys.append(attempt(db, "no answer"))

    assert len(set(keys)) == 3


def test_a_message_that_is_sent_again_keeps_its_key_and_its_place_at_the_front(db, clock):
    breaks(db, "a")
    check_now(db)
    first = attempt(db, "no answer")
    db.insert(execute_at="2019-01-01Z")
    clock.advance("1 minute")
    check(db)

    [again] = db.scan(1)
    db.finish(again, "no answer")
    db.execute("select wake.requeue(%s)", again.job_id)

    assert first == again.idempotency_key == attempt(db)


def test_a_message_that_changes_while_it_waits_to_be_sent_again_has_a_new_key(db):
    breaks(db, "a")
    check_now(db)
    first = attempt(db, "no answer")
    check_now(db)
    breaks(db, "b")
    check_now(db)

    assert attempt(db) != first


def test_sweeps_that_began_at_one_time_give_different_messages_different_keys(db, clock):
    began, keys = clock.now, []
    for name in "ab":
        breaks(db, name)
        db.execute("update wake.jobs set execute_at = %s where name = 'chat'", began)
        assert db.value("select wake.check_alerts('test', null, %s)", began)
        keys.append(attempt(db, "no answer"))
        clock.advance("1 second")

    assert len(set(keys)) == 2


def test_each_reminder_and_each_test_has_a_key_of_its_own(db, clock):
    breaks(db, "a")
    keys = []
    for error in ("no answer", None, None):
        clock.advance("2 hours")
        check(db)
        reminder = attempt(db)
        db.execute("select wake.test_alert('chat')")
        keys += [reminder, attempt(db, error)]

    assert len(set(keys)) == 6
