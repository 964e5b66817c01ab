"""`spread` starts each run after its slot, by a share that belongs to the job."""

from datetime import timedelta

import pytest

from support.calendars import (
    DAY,
    HOUR,
    MILLISECOND,
    blackout,
    catch_up,
    daily,
    delay,
    details,
    january,
    serve,
    status,
    upcoming,
)
from support.database import utc
from support.flows import drain, problems, step, why

SLOT = utc("2027-01-04 09:00")
DELAY = delay("report", HOUR)
START = SLOT + DELAY


def starts(job):
    return [run.started_at for run in job.runs]


def test_the_share_comes_from_the_name_or_else_the_id_and_never_changes(db, clock):
    named, accented, unnamed = (daily(db, name, spread="1 hour") for name in ("report", "café", None))

    assert upcoming(named, "2 hours") == [START] == [utc("2027-01-04 09:31:01.444")]
    assert upcoming(accented, "2 hours") == [SLOT + delay("café", HOUR)]
    assert upcoming(unnamed, "2 hours") == [SLOT + delay(str(unnamed.id), HOUR)]


def test_the_slot_stays_and_everything_else_tells_of_the_real_start(db, clock):
    job = daily(db, spread="1 hour", misfire="skip")
    clock.set(START - MILLISECOND)

    assert db.scan() == db.rows("table wake.due") == problems(db) == []
    assert db.value("select wake.next_scan_in()") == MILLISECOND
    assert (job.next_due_at, status(job)) == (SLOT, ("waiting", START))
    assert upcoming(job, "25 hours") == [START, START + DAY]
    assert f"is not due yet: its next run is at {START:%Y-%m-%d %H:%M:%S}" in why(db, "report")
    assert 'pgwake_due_jobs{queue="default"} 0' in db.value("select wake.metrics()")

    clock.set(START)
    assert db.column("select due_at from wake.due") == [START]
    assert (status(job)[0], problems(db)) == ("due", [])
    assert 'pgwake_oldest_due_seconds{queue="default"} 0' in db.value("select wake.metrics()")
    assert [run.scheduled_for for run in db.sweep()] == [SLOT]
    assert job.next_due_at == SLOT + DAY and "late" not in why(db, "report")

    catch_up(db, clock, START + DAY + timedelta(seconds=60))
    assert len(job.runs) == 2


def test_lateness_counts_from_the_real_start(db, clock):
    daily(db, spread="1 hour")

    catch_up(db, clock, START + timedelta(minutes=5))

    assert "started 5 minutes late" in why(db, "report")


def test_a_shorter_gap_to_the_next_slot_takes_the_place_of_the_spread(db, clock):
    blackout(db, "2027-01-04 09:10", "2027-01-04 09:11")
    uneven = daily(db, schedule="0,10,30 9 * * *", spread="1 hour", skip_during=["closed"])
    interval = daily(db, "poll", schedule="every 40 minutes", spread="1 day", ends_at="2027-01-04 09:30Z")
    minutes = timedelta(minutes=1)
    expected = {
        uneven: [SLOT + delay("report", 10 * minutes), SLOT + 30 * minutes + DELAY],
        interval: [SLOT + offset * minutes + delay("poll", 40 * minutes) for offset in (-20, 20)],
    }
    assert {job: upcoming(job, "4 hours") for job in expected} == expected

    serve(db, clock, "2027-01-04 12:00")

    assert {job: starts(job) for job in expected} == expected


@pytest.mark.parametrize(("misfire", "days"), [("once", [4]), ("all", [4, 5]), ("skip", [])])
def test_a_slot_whose_start_has_not_come_is_neither_merged_nor_missed(db, clock, misfire, days):
    job = daily(db, spread="1 hour", misfire=misfire)

    assert catch_up(db, clock, START + 2 * DAY - MILLISECOND) == january(*days)
    assert catch_up(db, clock, START + 2 * DAY) == january(6)
    assert [text.split()[0] for text in details(job, "merged")] == (["2"] if misfire == "once" else [])


def test_the_retry_cut_off_is_the_real_start_and_a_retry_has_no_spread(db, clock):
    job = daily(db, spread="1 hour", retry_delay="23 hours 59 minutes")

    serve(db, clock, START + DAY, error="boom")

    assert starts(job) == [START, START + DAY - timedelta(minutes=1), START + DAY]
    assert [run.cause for run in job.runs] == ["schedule", "retry", "schedule"]


def test_a_requeue_starts_at_once_and_leaves_a_slot_whose_start_has_not_come(db, clock):
    job = daily(db, spread="1 hour")
    clock.set(SLOT + DELAY / 2)

    db.execute("select wake.requeue('report')")
    serve(db, clock, SLOT + HOUR)

    assert [(run.cause, run.started_at) for run in job.runs] == [("requeue", SLOT + DELAY / 2), ("schedule", START)]


def test_a_new_spread_or_name_moves_the_start_of_a_slot_that_has_come(db, clock):
    job = daily(db, spread="1 hour")
    clock.set(SLOT + MILLISECOND)

    for edit, wait in (({"spread": "2 hours"}, delay("report", 2 * HOUR)), ({"name": "new"}, delay("new", 2 * HOUR))):
        job.update(**edit)
        assert (job.next_due_at, db.value("select wake.next_scan_in()")) == (SLOT, wait - MILLISECOND)
    job.update(spread=None)
    assert [run.scheduled_for for run in db.scan()] == [SLOT]


def test_dates_and_blackouts_test_the_slot_and_not_the_start(db, clock):
    blackout(db, "2027-01-04 09:00:01", "2027-01-05 09:00:01")
    job = daily(db, spread="1 hour", skip_during=["closed"], ends_at="2027-01-06 09:00:01Z")

    serve(db, clock, "2027-01-08")

    assert starts(job) == [START, START + 2 * DAY]


def test_jobs_start_in_the_order_of_their_real_starts_and_steps_wait_no_further(db, clock):
    daily(db, spread="1 hour")
    step(db, "publish", "report")
    db.insert(name="before", next_due_at=START - MILLISECOND)
    db.insert(name="after", next_due_at=START + MILLISECOND)
    clock.set(START + MILLISECOND)

    assert db.column("select name from wake.due") == ["before", "report", "after"]
    assert drain(db) == ["before", "report", "after", "publish"]


def test_spread_holds_for_rows_that_bypassed_the_triggers(db, clock):
    adopted = db.insert_without_triggers(name="adopted", schedule="0 9 * * *", spread="1 hour")
    seeded = db.insert_without_triggers(name="report", schedule="0 9 * * *", spread="1 hour", next_due_at=SLOT)
    edited = daily(db, "edited")
    edited.update_without_triggers(spread="1 hour")

    serve(db, clock, SLOT + HOUR)

    for job in (adopted, seeded, edited):
        assert starts(job) == [SLOT + delay(job.name, HOUR)], job.name


@pytest.mark.parametrize(
    ("resumed_at", "next_slot"),
    [(START - MILLISECOND, SLOT), (START + HOUR / 60, SLOT), (START + HOUR / 60 + MILLISECOND, SLOT + DAY)],
)
def test_a_pause_costs_a_slot_only_if_it_outlasts_the_grace_of_the_real_start(db, clock, resumed_at, next_slot):
    job = daily(db, spread="1 hour")
    job.update(enabled=False)
    clock.set(resumed_at)

    job.update(enabled=True)

    assert job.next_due_at == next_slot


def test_wake_work_waits_for_the_real_start(db, clock):
    job = daily(db, spread="1 hour")

    for moment in (START - MILLISECOND, START):
        clock.set(moment)
        db.execute("call wake.work()")

    assert starts(job) == [START]
