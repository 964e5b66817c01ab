"""No slot vanishes in silence."""

import pytest
from psycopg.errors import ObjectNotInPrerequisiteState

from support.alerts import check, codes, make_alert, minutes, work
from support.database import utc
from support.flows import problems, skips

NINE = utc("2027-01-04 09:00")


def slots(db):
    served = []
    while runs := db.sweep(kinds=["sql"]):
        served += [run.scheduled_for for run in runs]
    return served


def nights(*days):
    return [utc(f"2027-01-{day:02} 09:00") for day in days]


@pytest.fixture
def job(db, clock):
    return db.insert(name="report", schedule="0 9 * * *")


@pytest.mark.parametrize("spread", [None, "6 hours"])
@pytest.mark.parametrize(
    "edit",
    [
        {"schedule": "0 9 * * mon-fri"},
        {"schedule": "0 10 * * *", "timezone": "Europe/Paris"},
        {"ends_at": "2027-01-05Z"},
    ],
)
def test_a_slot_that_has_come_survives_an_edit_that_still_names_it(db, clock, job, spread, edit):
    job.update(spread=spread)
    clock.set("2027-01-04 09:01Z")

    job.update(**edit)

    clock.advance("6 hours")
    assert (slots(db), skips(db)) == ([NINE], {})


@pytest.mark.parametrize(
    "edit",
    [
        {"schedule": "0 9 * * sat"},
        {"schedule": "@manual"},
        {"schedule": None, "next_due_at": "2027-02-01Z"},
        {"schedule": None, "after": ["root"]},
        {"timezone": "Asia/Tokyo"},
        {"next_due_at": None},
        {"next_due_at": "2027-02-01Z"},
        {"starts_at": "2027-01-05Z"},
        {"ends_at": "2027-01-04Z"},
    ],
)
@pytest.mark.parametrize(("time", "events"), [("08:59", {}), ("09:00", {"report"})])
def test_a_slot_that_an_edit_drops_leaves_an_event_if_it_had_come(db, clock, job, edit, time, events):
    db.insert(name="root", schedule="@manual")
    clock.set(f"2027-01-04 {time}Z")

    job.update(**edit)

    assert (slots(db), set(skips(db))) == ([], set(events))


def test_of_several_slots_that_have_come_the_first_that_is_still_named_survives(db, clock, job):
    clock.set("2027-01-07 12:00Z")

    job.update(schedule="0 9 * * wed")

    assert (slots(db), list(skips(db))) == (nights(6), ["report"])


@pytest.mark.parametrize(("resumed", "served"), [("09:01:00", [NINE]), ("09:01:01", [])])
def test_a_pause_keeps_a_slot_for_its_grace(db, clock, job, resumed, served):
    job.update(enabled=False)
    clock.set(f"2027-01-04 {resumed}Z")

    job.update(enabled=True)

    assert (slots(db), bool(skips(db))) == (served, not served)


def test_slots_that_edits_have_dropped_are_no_sign_of_a_grace_that_is_too_short(db, clock, job):
    job.update(misfire="skip")
    for _ in range(3):
        job.update(enabled=False)
        clock.advance("26 hours")
        job.update(enabled=True)
    db.scan()

    assert (job.events.count("skipped"), problems(db)) == (3, [])


@pytest.mark.parametrize(("misfire", "served", "missed"), [("once", [4], [5, 6, 7]), ("skip", [], [4, 5, 6, 7])])
def test_missed_nights_are_news_once_with_the_call_that_runs_them(db, clock, job, misfire, served, missed):
    job.update(misfire=misfire)
    db.insert(name="often", schedule="*/59 * * * *")
    make_alert(db, problems=["missed"], remind="1 minute")
    check(db)
    clock.set("2027-01-07 12:00Z")
    db.scan(0)
    work(db)

    check(db)
    assert work(db, receiver_error="no answer") == []
    [message] = minutes(db, clock, 5)

    assert [run.scheduled_for for run in job.runs] == nights(*served)
    assert (codes(message), [entry["job_name"] for entry in message["new"]]) == ([["missed"], []], ["report"])
    db.execute("select wake.unschedule('often')")
    db.execute(message["new"][0]["hint"])
    assert slots(db) == nights(*missed)


@pytest.mark.parametrize("misfire", ["once", "skip", "all"])
def test_a_backfill_before_the_runners_return_takes_the_missed_slots_over(db, clock, job, misfire):
    job.update(misfire=misfire)
    clock.set("2027-01-07 12:00Z")

    assert db.value("select wake.backfill('report', '2027-01-04Z')") == 4

    assert (slots(db), job.next_due_at) == (nights(4, 5, 6, 7), *nights(8))


def test_a_backfill_is_refused_for_slots_that_are_about_to_run_anyway(db, clock, job):
    job.update(misfire="all")
    clock.set("2027-01-07 12:00Z")

    with pytest.raises(ObjectNotInPrerequisiteState, match="would run twice"):
        db.execute("select wake.backfill('report', '2027-01-06Z')")

    assert slots(db) == nights(4, 5, 6, 7)


@pytest.mark.parametrize(
    ("schedule", "zone", "first", "dates"),
    [
        ("30 23 * * *", "America/Nuuk", "2027-03-26 12:00Z", ["03-26", "03-27", "03-28"]),
        ("0 0 * * *", "America/Nuuk", "2027-03-26 12:00Z", ["03-27", "03-28", "03-29"]),
        ("30 0 * * *", "America/Havana", "2027-03-12 12:00Z", ["03-13", "03-14", "03-15"]),
    ],
)
def test_a_slot_that_the_clocks_skip_keeps_its_date(db, clock, schedule, zone, first, dates):
    clock.set(first)
    job = db.insert(schedule=schedule, timezone=zone)
    seen = []
    for _ in dates:
        clock.set(job.next_due_at)
        [run] = db.scan()
        db.execute(f"set wake.run_id = {run.run_id}; set wake.scheduled_for = '{run.scheduled_for}'")
        seen.append(f"{db.value('select wake.scheduled_date()'):%m-%d}")
        db.finish(run)

    assert seen == dates


@pytest.mark.parametrize("edit", [{"status": "cancelled"}, {"schedule": None, "after": ["root"]}])
def test_slots_that_a_backfill_took_over_leave_an_event_if_it_is_dropped(db, clock, job, edit):
    db.insert(name="root", schedule="@manual")
    clock.set("2027-01-07 12:00Z")
    db.execute("select wake.backfill('report', '2027-01-04Z')")
    db.sweep()

    job.update(**edit)

    assert (slots(db), "from 2027-01-05 09:00:00 UTC on" in skips(db)["report"]) == ([], True)


def test_missed_slots_that_a_backfill_covers_are_no_news(db, clock, job):
    make_alert(db, problems=["missed"])
    clock.set("2027-01-07 12:00Z")
    db.execute("select wake.backfill('report', '2027-01-05Z')")

    assert (slots(db), minutes(db, clock, 2)) == (nights(4, 5, 6, 7), [])
