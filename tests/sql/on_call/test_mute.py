"""wake.mute, and the problem alert_paused."""

from datetime import timedelta

import psycopg
import pytest

from support.alerts import check, codes, make_alert, minutes, work


@pytest.fixture
def alert(db, clock):
    return make_alert(db, problems=["failing"])


def fail(db, name):
    db.insert(name=name, max_retries=0)
    work(db, job_error="boom")


def mend(db, name):
    db.execute("select wake.retry(%s)", name)
    work(db)


def names(message):
    return [[entry["job_name"] for entry in message[part]] for part in ("new", "resolved")]


def test_a_muted_alert_is_quiet_and_then_tells_only_what_still_matters(db, clock, alert):
    fail(db, "told-and-mended")
    fail(db, "told-and-still-wrong")
    assert len(minutes(db, clock, 2)) == 1

    assert db.value("select wake.mute('chat', '10 minutes')") == clock.now + timedelta(minutes=10)
    fail(db, "came-and-went")
    fail(db, "came-and-stayed")
    assert minutes(db, clock, 2) == []
    mend(db, "came-and-went")
    mend(db, "told-and-mended")
    assert minutes(db, clock, 7) == []
    assert "It is muted until 2027-01-04 08:12:00 UTC" in db.value("select wake.why('chat')")
    assert db.column("select detail from wake.events where event = 'muted'") == ["until 2027-01-04 08:12:00 UTC"]

    [message] = minutes(db, clock, 3)
    assert names(message) == [["told-and-still-wrong", "came-and-stayed"], ["told-and-mended"]]
    assert message["resolved"][0]["outcome"] == "mended"


def test_a_duration_of_zero_ends_a_mute_and_otherwise_does_nothing(db, clock, alert):
    db.execute("select wake.mute(%s, '1 day')", alert)
    fail(db, "sync")
    assert minutes(db, clock, 2) == []

    db.execute("select wake.mute('chat', '0')")
    assert list(map(names, minutes(db, clock, 2))) == [[["sync"], []]]

    db.execute("select wake.mute('chat', '0')")
    assert minutes(db, clock, 2) == []


def test_a_message_that_waits_is_held_back_but_not_lost_and_a_test_still_goes_out(db, clock, alert):
    fail(db, "sync")
    clock.advance("1 minute")
    check(db)

    db.execute("select wake.mute('chat', '3 minutes'), wake.test_alert('chat')")

    assert ["This is a test" in message["text"] for message in work(db) + minutes(db, clock, 2)] == [True]
    assert list(map(names, minutes(db, clock, 2))) == [[["sync"], []]]


def test_missed_slots_are_told_after_a_mute_and_other_alerts_go_on(db, clock):
    make_alert(db, "muted", problems=["missed"])
    make_alert(db, "other", problems=["missed"])
    db.insert(schedule="@hourly")
    db.execute("select wake.mute('muted', '5 hours')")

    assert list(map(codes, minutes(db, clock, 1, step=4 * 3600))) == [[["missed"], []]]
    assert list(map(codes, minutes(db, clock, 2, step=3600))) == [[["missed"], []]]


def test_only_those_who_may_edit_an_alert_may_mute_it(db, clock, member):
    owner = member("write")
    make_alert(owner)
    for other in (member("read"), member("write")):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            other.execute("select wake.mute('chat', '1 hour')")

    owner.execute("select wake.mute('chat', '1 hour')")
    assert db.column("select actor from wake.events where event = 'muted'") == [owner.role]


def test_mistakes_are_refused_with_a_hint(db, alert):
    db.insert(name="plain")
    for arguments, sqlstate in [
        ("'plain', '1 hour'", "22023"),
        ("'chat', '-1 s'", "22023"),
        ("'chat', '367 days'", "22023"),
        ("'chat', null", "22023"),
        ("'nothing', '1 hour'", "42704"),
    ]:
        with pytest.raises(psycopg.Error) as refusal:
            db.execute(f"select wake.mute({arguments})")
        assert (refusal.value.sqlstate, bool(refusal.value.diag.message_hint)) == (sqlstate, True)
    db.execute("select wake.mute('chat', '366 days')")


def test_a_paused_alert_is_a_problem_of_which_the_others_tell_but_a_muted_one_is_not(db, clock, alert):
    make_alert(db, "other")
    db.insert(enabled=False)
    db.execute("select wake.mute('chat', '1 hour')")
    assert minutes(db, clock, 1) == []

    db.execute("select wake.pause('chat')")
    [problem] = db.rows("select * from wake.problems")
    assert (problem.job_id, problem.problem) == (alert, "alert_paused")
    assert list(map(codes, minutes(db, clock, 2))) == [[["alert_paused"], []]]

    db.execute(problem.hint)
    assert list(map(codes, minutes(db, clock, 2))) == [[[], ["alert_paused"]]]


def test_an_alert_that_is_paused_before_its_first_check_is_found_too(db, alert):
    db.execute("select wake.pause('chat')")
    db.execute("""insert into wake.jobs (name, kind, schedule, command, args, enabled)
                  select 'copy', kind, schedule, command, args, false from wake.jobs""")

    assert db.column("select job_name from wake.problems where problem = 'alert_paused'") == ["chat", "copy"]
