"""Only the slots in [starts_at, ends_at) run."""

from functools import partial

import pytest

from support.calendars import DAY, assert_refused, blackout, catch_up, daily, details, january, serve, status, upcoming
from support.database import Job, utc
from support.flows import drain, problems, step, why


def test_the_first_slot_may_be_at_starts_at_and_the_last_is_before_ends_at(db, clock):
    job = daily(db, starts_at="2027-01-06 09:00Z", ends_at="2027-01-09 09:00Z")

    assert status(job) == ("waiting", utc("2027-01-06 09:00"))
    assert "2027-01-06 09:00" in why(db, "report")
    assert upcoming(job, "30 days") == january(6, 7, 8)
    assert db.value("select sum(slots) from wake.load('30 days')") == 3
    assert serve(db, clock, "2027-01-11") == january(6, 7, 8)
    assert details(job) == []


def test_a_job_with_no_slots_left_is_at_rest(db, clock):
    last = daily(db, ends_at="2027-01-05", misfire="skip")
    never = daily(db, "never", ends_at="2020-01-01")
    assert serve(db, clock, "2027-01-04 10:00") == january(4)
    events = last.events, never.events
    clock.advance("1 day")

    assert db.value("select wake.adopt()") == 0
    assert db.scan() == db.rows("table wake.due") == problems(db) == []
    assert db.value("select wake.next_scan_in()") == DAY
    assert (last.events, never.events) == events
    for job in (last, never):
        assert (job.status, job.next_due_at, status(job)) == ("pending", None, ("ended", None))
        assert upcoming(job, "30 days") == []
        assert "ends_at" in why(db, job.name) and "next scan" not in why(db, job.name)

    clock.advance("30 days")
    db.scan(kinds=["other"])
    assert problems(db) == []  # it needs no runner either
    assert db.value("select count(*) from wake.jobs") == 2


def test_an_ended_job_stays_ended_through_other_edits(db, clock):
    job = daily(db, ends_at="2027-01-01")

    for edit in (
        {"enabled": False},
        {"enabled": True},
        {"next_due_at": None},
        {"schedule": "every 1 hour"},
        {"timezone": "Asia/Tokyo"},
        {"spread": "1 hour"},
        {"last_executed_at": clock.now},
        {"status": "cancelled"},
    ):
        job.update(**edit)
        assert (db.scan(), job.next_due_at, db.value("select wake.next_scan_in()")) == ([], None, DAY), edit
    assert status(job) == ("ended", None) and "adopted" not in job.events


def test_moving_ends_at_brings_a_job_back_in_its_old_phase_and_with_no_backlog(db, clock):
    cron = daily(db, ends_at="2027-01-05", misfire="all")
    interval = db.insert(schedule="every 5 hours", ends_at="2027-01-04 14:00Z", misfire="all")
    assert serve(db, clock, "2027-01-06 10:00") == [utc("2027-01-04 09:00"), utc("2027-01-04 13:00")]

    cron.update(ends_at="2027-01-06 09:30Z")
    assert status(cron) == ("ended", None)
    cron.update(ends_at="2027-01-08")
    interval.update(ends_at=None)

    assert db.scan() == []
    assert (cron.next_due_at, interval.next_due_at) == (utc("2027-01-07 09:00"), utc("2027-01-06 15:00"))


def test_an_edit_of_the_dates_moves_the_next_slot_but_keeps_one_that_is_due(db, clock):
    job = daily(db)

    for edit, slot in (
        ({"starts_at": "2027-01-10"}, *january(10)),
        ({"starts_at": "2027-01-07"}, *january(7)),
        ({"ends_at": "2027-01-07 09:00Z"}, None),
        ({"starts_at": None}, *january(4)),
    ):
        job.update(**edit)
        assert job.next_due_at == slot, edit

    clock.set("2027-01-04 09:00:30")
    job.update(starts_at="2027-01-01", ends_at="2027-02-01")
    assert catch_up(db, clock, clock.now) == january(4)

    clock.set("2027-01-05 09:00:30")
    job.update(ends_at="2027-01-05")
    assert (db.scan(), status(job)) == ([], ("ended", None))


def test_an_interval_counts_from_starts_at(db, clock):
    coming = db.insert(schedule="every 7 hours", starts_at="2027-01-05 00:10Z")
    begun = db.insert(schedule="every 7 hours", starts_at="2027-01-03 00:10Z")

    assert upcoming(coming, "24 hours") == january(5, at="00:10") + january(5, at="07:10")
    assert begun.next_due_at == utc("2027-01-04 11:10")
    coming.update(starts_at="2027-01-04 09:20Z")
    assert coming.next_due_at == utc("2027-01-04 09:20")
    begun.update(schedule="every 5 hours")
    assert begun.next_due_at == utc("2027-01-04 11:10")
    begun.update(starts_at="2027-01-03 00:20Z")
    assert begun.next_due_at == utc("2027-01-04 11:20")


def test_a_new_starts_at_sets_the_phase_even_while_a_slot_is_due(db, clock):
    job = db.insert(schedule="every 1 hour")
    clock.set("2027-01-04 09:00:01")

    job.update(starts_at="2027-01-01 00:15Z")

    assert serve(db, clock, "2027-01-04 11:30")[-2:] == [utc("2027-01-04 10:15"), utc("2027-01-04 11:15")]


@pytest.mark.parametrize(("misfire", "days"), [("once", [4]), ("all", [4, 5, 6]), ("skip", [])])
def test_a_late_run_may_start_after_ends_at(db, clock, misfire, days):
    job = daily(db, ends_at="2027-01-07", misfire=misfire)
    clock.set("2027-01-10 09:00:10")

    assert len(db.rows("table wake.due")) == len(days[:1])
    assert catch_up(db, clock, clock.now) == january(*days)
    assert status(job) == ("ended", None)
    assert [text.split()[0] for text in details(job, "merged")] == (["3"] if misfire == "once" else [])
    assert problems(db) == []


def test_retries_recoveries_and_requeues_ignore_the_dates(db, clock):
    job = daily(db, ends_at="2027-01-04 09:00:01Z", retry_delay="2 days")
    early = daily(db, "early", starts_at="2030-01-01")
    clock.set("2027-01-04 09:00")
    db.sweep(error="boom")
    assert status(job) == ("retrying", utc("2027-01-06 09:00"))

    clock.set("2027-01-06 09:00")
    assert [run.cause for run in db.scan()] == ["retry"]
    assert status(job) == ("running", None)
    clock.advance("1 minute")
    assert [(run.cause, run.scheduled_for) for run in db.sweep()] == [("recovery", *january(4))]

    db.execute("select wake.requeue(name) from wake.jobs")
    assert status(job)[0] == "due"
    assert [run.cause for run in db.sweep()] == ["requeue"] * 2
    assert (status(job), status(early)) == (("ended", None), ("waiting", utc("2030-01-01 09:00")))


def test_a_last_run_that_gave_up_is_still_a_problem(db, clock):
    daily(db, ends_at="2027-01-05", max_retries=0)

    serve(db, clock, "2027-01-04 10:00", error="boom")

    assert problems(db) == [("report", "failing")]


def test_the_last_pass_of_a_flow_goes_on_after_ends_at(db, clock):
    daily(db, ends_at="2027-01-04 09:00:01Z")
    step(db, "publish", "report")
    clock.set("2027-01-04 10:00")

    assert drain(db) == ["report", "publish"]
    clock.advance("2 days")
    assert drain(db) == problems(db) == []


def test_a_next_due_at_that_is_written_outside_the_dates_does_not_run(db, clock):
    job = daily(db, starts_at="2027-01-06", ends_at="2027-01-08")

    job.update(next_due_at="2027-01-04 12:00Z")
    assert serve(db, clock, "2027-01-06 10:00") == january(6)
    job.update(next_due_at="2027-01-08 12:00Z")
    assert serve(db, clock, "2027-01-09") == []
    assert status(job) == ("ended", None)


def test_dates_hold_for_rows_that_bypassed_the_triggers(db, clock):
    insert = partial(db.insert_without_triggers, schedule="0 9 * * *")
    coming = insert(starts_at="2027-01-06", ends_at="2027-01-07")
    over = insert(ends_at="2027-01-01")
    stale = insert(ends_at="2027-01-01", next_due_at="2027-01-04 09:00Z")
    early = insert(starts_at="2030-01-01", next_due_at="2027-01-04 09:00Z")
    backwards = insert(starts_at="2027-01-06", ends_at="2027-01-05")

    assert upcoming(stale, "24 hours") == upcoming(early, "24 hours") == []
    clock.set("2027-01-04 09:00")
    assert db.rows("table wake.due") == []
    assert serve(db, clock, "2027-01-08") == january(6)
    assert [status(job) for job in (coming, over, stale, backwards)] == [("ended", None)] * 4
    assert early.next_due_at == utc("2030-01-01 09:00")
    assert over.events.count("adopted") <= 1

    over.update_without_triggers(ends_at="2027-01-09")
    assert serve(db, clock, "2027-01-10") == january(8)


def test_a_starts_at_that_is_cleared_past_the_triggers_leaves_the_pending_slot_until_that_is_cleared_too(db, clock):
    job = daily(db, starts_at="2030-01-01")

    job.update_without_triggers(starts_at=None)
    db.scan()
    assert "2030-01-01 09:00" in db.value("select wake.why('report')")

    job.update_without_triggers(next_due_at=None)
    db.scan()
    assert serve(db, clock, "2027-01-04 12:00") == january(4)


def test_values_that_only_a_bypass_can_store_stop_no_other_job_and_no_view(db, clock):
    blackout(db, "2027-01-05")
    for columns in (
        {"starts_at": "infinity"},
        {"starts_at": "-infinity"},
        {"starts_at": "294276-12-31 23:00Z"},
        {"ends_at": "infinity"},
        {"ends_at": "-infinity"},
        {"spread": "-1 hour"},
        {"spread": "170000000 years"},
        {"skip_during": "{}"},
        {"skip_during": "{NULL}"},
        {"skip_during": "{{closed},{missing}}"},
        {"skip_during": "{closed}", "timezone": "Mars/Olympus"},
    ):
        for schedule in ("0 9 * * *", "every 1 day"):
            db.insert_without_triggers(schedule=schedule, **columns)
            db.insert_without_triggers(schedule=schedule, next_due_at="2027-01-04 09:00Z", **columns)
    good = daily(db, skip_during=["closed"])

    for moment in ("2027-01-04 09:00", "2027-01-06 09:00"):
        clock.set(moment)
        for query in ("wake.due", "wake.problems", "wake.job_status", "wake.upcoming()", "wake.metrics()"):
            db.execute(f"select count(t::text) from {query} t")
        assert None not in db.column("select wake.why(id) from wake.jobs")
        blackout(db, "2027-02-01", note=moment)
        while db.sweep(100):
            pass
        assert db.value("select wake.next_scan_in() > '0'")

    assert [run.scheduled_for for run in good.runs] == january(4, 6)
    silent = """select j::text from wake.jobs j join wake.job_status s on s.job_id = j.id
                where next_run_at is null and state <> 'ended'
                  and not exists (select from wake.problems p where p.job_id = j.id)"""
    assert db.rows(silent) == []


def test_wake_schedule_takes_the_columns_and_resets_those_that_are_left_out(db, clock):
    blackout(db, "2027-01-06")
    call = """select wake.schedule('report', '0 9 * * *', 'select 1', starts_at => '2027-01-06',
                                   ends_at => '2027-02-01', skip_during => '{closed}', spread => '1 hour')"""
    job = Job(db, db.value(call))
    assert job.next_due_at == utc("2027-01-07 09:00")

    clock.set("2027-01-07 09:00:01")
    events = job.events
    db.execute(call)
    assert (job.next_due_at, job.events) == (utc("2027-01-07 09:00"), events)

    db.execute("select wake.schedule('report', '0 9 * * *', 'select 1')")
    assert (job.starts_at, job.ends_at, job.skip_during, job.spread) == (None,) * 4
    assert all(column in details(job, "changed")[-1] for column in ("starts_at", "ends_at", "skip_during", "spread"))
    assert [run.scheduled_for for run in db.scan()] == january(7)


def test_bad_values_are_refused_on_insert_and_on_update(db, clock):
    job = daily(db, "good")

    for columns, words in (
        ({"starts_at": "2027-02-01", "ends_at": "2027-02-01"}, ["ends_at", "2027-02-01"]),
        ({"starts_at": "2027-02-02", "ends_at": "2027-02-01"}, ["ends_at", "2027-02-01"]),
        ({"starts_at": "-infinity"}, ["starts_at", "-infinity"]),
        ({"ends_at": "infinity"}, ["ends_at", "infinity"]),
        ({"ends_at": "10000-06-01"}, ["ends_at", "10000"]),
        ({"starts_at": "0001-06-01 BC"}, ["starts_at", "BC"]),
        ({"spread": "-1 second"}, ["spread", "-00:00:01"]),
        ({"spread": "2 years"}, ["spread", "2 years"]),
        ({"skip_during": [None]}, ["NULL"]),
        ({"skip_during": [""]}, ['""']),
        ({"skip_during": ["x" * 101]}, ["xxx"]),
        ({"skip_during": [f"c{number}" for number in range(101)]}, ["skip_during"]),
    ):
        assert_refused(partial(daily, db, **columns), *words)
        assert_refused(partial(job.update, **columns), *words)
    job.update(skip_during="{}", spread="0")
    assert (job.skip_during, status(job)) == (None, ("waiting", *january(4)))


def test_the_columns_are_only_for_jobs_with_a_schedule(db, clock):
    blackout(db, "2027-01-04")
    daily(db, "root")
    values = {"starts_at": "2030-01-01", "ends_at": "2031-01-01", "skip_during": ["closed"], "spread": "1 hour"}

    for column, value in values.items():
        job = daily(db, column, **{column: value})
        assert_refused(partial(db.insert, **{column: value}), column)
        assert_refused(partial(db.insert, after=["root"], **{column: value}), column)
        assert_refused(partial(job.update, schedule=None), column)

    manual = db.insert(name="manual", schedule="@manual", **values)
    assert status(manual) == ("waiting", None)
    db.execute("select wake.requeue('manual')")
    assert drain(db) == ["manual"]


def test_a_far_start_is_no_problem_and_an_ended_job_can_become_a_one_off(db, clock):
    daily(db, "far", starts_at="9999-12-01")
    db.insert(name="far interval", schedule="every 1 second", starts_at="2100-01-01")
    over = daily(db, ends_at="2020-01-01")
    assert db.scan() == problems(db) == []

    over.update(schedule=None, ends_at=None, next_due_at=clock.now)

    assert drain(db) == ["report"]
    assert over.status == "succeeded"
