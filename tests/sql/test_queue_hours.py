"""A queue's opening hours: open_during and timezone."""

from datetime import timedelta

import pytest
from psycopg.errors import InvalidParameterValue

from support.database import utc
from support.flows import drain, names, problems, why


@pytest.fixture
def office(db, clock):
    """Adds jobs to the queue "office", which is open from 09:00 until 17:00 on weekdays. It is 08:00 on a Monday."""
    db.execute("insert into wake.queues (name, open_during) values ('office', '* 9-16 * * mon-fri')")
    return lambda *jobs, **columns: [db.insert(name=name, queue="office", **columns) for name in jobs]


def sleep(db):
    return db.value("select wake.next_scan_in()").total_seconds()


def status(db, name):
    return db.rows("select state, next_run_at from wake.job_status where name = %s", name)[0]


def problems_of_a_busy_runner(db):
    db.scan(0, poll="1 s")
    return problems(db)


def test_a_closed_queue_holds_up_only_its_own_jobs_and_says_until_when(db, clock, office, member):
    reader, runner = member("read"), member("run")
    office("report")
    office("asked", schedule="@manual")
    db.execute("select wake.requeue('asked')")
    assert "is closed until 2027-01-04 09:00" in db.notices[-1]
    db.insert(name="other")
    clock.set("2027-01-04 08:59:55Z")

    assert reader.column("select name from wake.due") == drain(runner) == ["other"] and sleep(runner) == 5
    assert 'its queue "office" is closed until 2027-01-04 09:00' in why(reader, "report")
    assert status(reader, "report") == status(reader, "asked") == ("waiting", utc("2027-01-04 09:00"))

    clock.advance("5 s")
    assert status(reader, "report").state == "due"
    assert reader.column("select name from wake.due") == drain(runner) == ["asked", "report"]


def test_a_run_goes_on_past_closing_time_but_its_continuation_waits_over_the_weekend(db, clock, office):
    clock.set("2027-01-08 16:59:59.999999Z")
    [job] = office("walk")
    [run] = db.scan()
    clock.advance("1 us")
    assert db.heartbeat(run) == []
    db.execute("select wake.finish(%s, ending => %s)", run.run_id, '{"status": "continued", "checkpoint": 1}')

    assert status(db, "walk") == ("waiting", utc("2027-01-11 09:00"))
    for moment in "2027-01-08 17:00Z", "2027-01-09 12:00Z":
        clock.set(moment)
        db.execute("call wake.work()")
        assert db.scan() == [] and sleep(db) > 0 and len(job.runs) == 1
    clock.set("2027-01-11 09:00Z")
    db.execute("call wake.work()")
    assert job.status == "succeeded"


@pytest.mark.parametrize(
    ("zone", "line", "opens", "closes", "opens_again"),
    [
        ("Asia/Kathmandu", "* 9 * * tue", "2027-01-05 03:15", "2027-01-05 04:15", "2027-01-12 03:15"),
        ("Europe/Berlin", "* 2 * * *", "2027-03-27 01:00", "2027-03-27 02:00", "2027-03-29 00:00"),
        ("Europe/Berlin", "* 1-3 * * *", "2027-03-28 00:00", "2027-03-28 02:00", "2027-03-28 23:00"),
        ("Europe/Berlin", "* 2 * * *", "2027-10-31 00:00", "2027-10-31 02:00", "2027-11-01 01:00"),
        ("Europe/Berlin", "0-29 2 * * *", "2027-10-31 00:00", "2027-10-31 00:30", "2027-10-31 01:00"),
    ],
    ids=["an odd offset", "a skipped hour", "around a skipped hour", "a repeated hour", "part of a repeated hour"],
)
def test_the_hours_follow_the_wall_clock_of_the_zone(db, clock, office, zone, line, opens, closes, opens_again):
    db.execute("update wake.queues set timezone = %s, open_during = %s", zone, line)
    office("a", "b", "c")
    instant = timedelta(microseconds=1)

    for moment, expected in (utc(opens) - instant, []), (opens, ["a"]), (utc(closes) - instant, ["b"]), (closes, []):
        clock.set(moment)
        assert names(db.sweep(1)) == expected, moment

    assert status(db, "c").next_run_at == utc(opens_again)
    clock.set(utc(opens_again) + timedelta(seconds=30))
    open_for = "select wake._open_for(q, %s, wake.now(), '2027-01-01Z') from wake.queues q"
    assert db.value(open_for, utc(closes) - utc(opens) + timedelta(seconds=20)) == utc(opens) + timedelta(seconds=10)


def test_a_rate_that_has_more_only_after_closing_time_names_the_next_opening(db, clock, office):
    db.execute("update wake.queues set max_starts = 1, starts_per = '1 hour'")
    clock.set("2027-01-04 16:30Z")
    office("a", "b")
    assert drain(db) == ["a"] and "has more at 2027-01-05 09:00" in why(db, "b")


def test_only_the_time_for_which_the_queue_is_open_makes_a_job_overdue(db, clock, office):
    office("dated back", next_due_at="2026-12-01Z")
    office("report")
    for moment in "08:59:59", "09:00:00", "09:00:30":
        clock.set(f"2027-01-04 {moment}Z")
        assert problems_of_a_busy_runner(db) == [], moment

    clock.set("2027-01-04 09:10Z")

    assert problems_of_a_busy_runner(db) == [("dated back", "overdue"), ("report", "overdue")]


def test_closed_time_does_not_count_towards_misfire_grace(db, clock, office):
    clock.set("2027-01-08 12:00Z")  # a Friday
    grace = {"misfire": "skip", "misfire_grace": "10 minutes"}
    office("in time", schedule="55 16 * * fri", **grace)
    office("at night", schedule="0 3 * * sat", **grace)
    [late] = office("late", schedule="54 16 * * fri", **grace)

    clock.set("2027-01-11 09:05Z")

    assert drain(db) == ["in time", "at night"] and "skipped" in late.events


def test_gates_and_deliveries_pass_a_closed_queue(db, office):
    db.execute("select wake.alert('chat', kind => 'tell', queue => 'office'), wake.test_alert('chat')")
    db.execute("select wake.signal(wake.enqueue(kind => 'wake.gate', timeout => '1h', queue => 'office'))")
    states = "select state from wake.job_status s join wake.jobs j on j.id = s.job_id where j.execute_at is not null"
    assert set(db.column(states + " and j.kind = 'tell'")) == {"due"}

    assert [run.kind for run in db.sweep()] == ["tell"]
    assert db.value("select status from wake.jobs where kind = 'wake.gate'") == "succeeded"


BAD_LINES = ["", "nights", "@daily", "@manual", "5 minutes", "* 25 * * *", "* * 31 2 *", "* 9 * *"]


def test_bad_hours_are_refused_with_a_hint(db, office):
    edit = "update wake.queues set open_during = %s, timezone = %s"
    bad_zones = [("* 9 * * *", zone) for zone in ("Mars", "+02", "CEST", None)]
    for bad in [(line, "UTC") for line in [*BAD_LINES, "* * * * * *"]] + bad_zones:
        with pytest.raises(InvalidParameterValue) as refusal:
            db.execute(edit, *bad)
        assert refusal.value.diag.message_hint, bad
    db.execute(edit, "0 9 * * *", "Europe/Berlin")
    assert "names only one minute" in db.notices[-1]


def test_bad_hours_written_past_the_triggers_stop_only_their_queue_and_the_hint_mends_them(db, clock, office):
    office("report")
    for line, zone in [(line, "UTC") for line in BAD_LINES if line != "@daily"] + [("* * * * *", "Mars")]:
        db.execute("set session_replication_role = replica")
        db.execute("update wake.queues set open_during = %s, timezone = %s", line, zone)
        db.execute("reset session_replication_role")
        db.insert()
        clock.advance("1 hour")

        assert names(db.sweep(poll="1 s")) == [None] and sleep(db) > 0, line
        assert "never opens" in why(db, "report") and status(db, "report").state == "due", line

    db.execute(db.value("select hint from wake.problems"))
    assert drain(db) == ["report"]


def test_why_and_upcoming_put_a_slot_that_comes_while_its_queue_is_closed_at_the_opening(db, clock):
    db.execute("insert into wake.queues (name, open_during) values ('late', '* 11-23 * * *')")
    job = db.insert(schedule="0 * * * *", queue="late")

    assert 'its queue "late" next opens, at 2027-01-04 11:00:00' in db.value("select wake.why(%s)", job.id)
    assert [at.hour for at in db.column("select at at time zone 'UTC' from wake.upcoming('4 hours')")] == [11, 12]
