"""wake.backfill runs a job's past slots, one at a time. test_backfill_flows.py has the same for flows."""

from functools import partial

import psycopg
import pytest
from psycopg.errors import InsufficientPrivilege, ObjectNotInPrerequisiteState, UndefinedObject

from support.calendars import (
    DAY,
    HOUR,
    assert_refused,
    backfill,
    blackout,
    catch_up,
    daily,
    delay,
    details,
    is_backfilling,
    january,
    progress,
    serve,
    status,
    story,
    upcoming,
    wakes_runners,
)
from support.database import Clock, utc
from support.flows import drain, problems, step, why

ALL_THREE = ["backfill 1", "backfill 2", "backfill 3"]


def test_slots_run_one_at_a_time_and_oldest_first_while_the_schedule_stays(db, clock):
    job = daily(db, spread="1 hour", misfire="skip")
    assert progress(job) == (None,) * 4

    assert wakes_runners(db, partial(backfill, db, since="2027-01-01 09:00Z", until="2027-01-04 09:00Z"))

    for done, slot in enumerate(january(1, 2, 3)):
        assert (status(job), progress(job)) == (("due", clock.now), (3, done, 0, 0))
        assert db.rows("select cause, lane from wake.due") == [("backfill", 2)]
        assert db.value("select wake.next_scan_in() = '0'") and "backfill" in why(db, "report").lower()
        [run] = db.scan()
        assert (run.cause, run.scheduled_for, run.attempt, job.next_due_at) == ("backfill", slot, 1, *january(4))
        assert db.scan() == problems(db) == [] and f"{done} of 3" in why(db, "report")
        db.finish(run)
    assert (progress(job), is_backfilling(job), db.scan()) == ((3, 3, 0, 0), False, [])
    assert job.events.count("backfilled") == 1 and "late" not in why(db, "report")
    assert upcoming(job, "2 hours") == [utc("2027-01-04 09:00") + delay("report", HOUR)]


def test_only_slots_that_the_dates_and_calendars_allow_are_run(db, clock):
    blackout(db, "2026-12-29", note="holiday")
    columns = {"starts_at": "2026-12-27 22:00Z", "ends_at": "2026-12-31 22:00Z", "skip_during": ["closed"]}
    job = daily(db, schedule="0 7 * * *", timezone="Asia/Tokyo", **columns)

    assert db.value("select wake.backfill(%s::bigint, '0001-01-02')", job.id) == 3
    assert status(job)[0] == "due"

    assert serve(db, clock, clock.now) == [utc(f"2026-12-{day} 22:00") for day in (27, 29, 30)]
    assert (status(job), problems(db)) == (("ended", None), [])


def test_until_is_capped_at_now_and_slots_that_have_come_are_taken_over(db, clock):
    job = daily(db, misfire="all")
    clock.set("2027-01-06 12:00")

    assert backfill(db, since="2027-01-03", until="2030-01-01") == 4
    drain(db)
    assert story(job.runs) == ["backfill 3", "backfill 4", "backfill 5", "backfill 6"]

    job.update(next_due_at="2027-02-01 09:00Z")
    assert backfill(db, since="2027-01-10", until="2030-01-01") == 0
    assert backfill(db, since="2027-01-05", until="2027-01-05") == 0
    assert backfill(db, since="2027-01-05", until="infinity") == 2  # they are asked for again, though they succeeded
    assert serve(db, clock, clock.now) == january(5, 6)


def test_an_interval_counts_back_from_its_pending_slot(db, clock):
    db.insert(name="report", schedule="every 7 hours", next_due_at="2027-01-05 05:10Z")
    ended = db.insert(name="ended", schedule="every 50 minutes", ends_at="2027-01-04 10:00Z")

    assert backfill(db, since="2027-01-03 18:10Z", until=clock.now) == 2
    assert serve(db, clock, clock.now) == [utc("2027-01-03 18:10"), utc("2027-01-04 01:10")]

    serve(db, clock, "2027-01-04 12:00")
    assert backfill(db, "ended", since="2027-01-04 08:01Z", until=clock.now) == 2
    assert serve(db, clock, clock.now) == [run.scheduled_for for run in ended.runs[:2]]


def test_each_slot_gets_all_its_retries_and_one_that_gives_up_stops_no_other(db, clock):
    job = daily(db, max_retries=2, retry_delay="1 minute")
    backfill(db)

    serve(db, clock, "2027-01-04 08:02:59", error="boom")
    assert (status(job), progress(job)) == (("retrying", utc("2027-01-04 08:03")), (3, 0, 0, 0))
    serve(db, clock, "2027-01-04 08:03", error="boom")
    serve(db, clock, "2027-01-04 08:30")

    assert story(job.runs) == ["backfill 1", "retry 1", "retry 1", "backfill 2", "retry 2", "backfill 3"]
    assert [run.attempt for run in job.runs] == [1, 2, 3, 1, 2, 1]
    assert (progress(job), job.events.count("gave_up")) == ((3, 3, 1, 0), 1)


@pytest.mark.parametrize("misfire", ["once", "skip", "all"])
def test_a_live_slot_waits_for_the_retries_then_goes_first_and_is_not_missed(db, clock, misfire):
    job = daily(db, misfire=misfire, retry_delay="3 hours")
    backfill(db)
    db.sweep(error="boom")

    assert serve(db, clock, "2027-01-04 10:59") == []
    assert status(job) == ("retrying", utc("2027-01-04 11:00"))
    assert "overdue" not in dict(problems(db)).values()
    serve(db, clock, "2027-01-04 11:00")

    assert story(job.runs) == ["backfill 1", "retry 1", "schedule 4", "backfill 2", "backfill 3"]
    assert details(job) == details(job, "gave_up") == []


@pytest.mark.parametrize(("misfire", "live"), [("once", [4]), ("skip", [4]), ("all", [4, 5])])
def test_live_slots_that_waited_for_a_long_run_merge_as_misfire_says(db, clock, misfire, live):
    job = daily(db, misfire=misfire)
    backfill(db)
    [run] = db.scan(lease="2 days")
    clock.set("2027-01-05 12:00")
    db.finish(run)
    clock.advance("30 seconds")

    assert db.column("select cause from wake.due") == ["schedule"]
    assert serve(db, clock, clock.now) == january(*live, 2, 3)
    assert details(job) == []


@pytest.mark.parametrize("ending", ["cancel", "requeue", "give up"])
def test_a_live_slot_is_not_missed_however_the_slot_that_it_waited_for_ends(db, clock, ending):
    job = daily(db, misfire="skip", max_retries=1, retry_delay="3 hours")
    backfill(db)
    db.sweep(error="boom")
    serve(db, clock, "2027-01-04 10:00")

    if ending == "give up":
        clock.set("2027-01-04 11:00")
        db.sweep(error="boom")
    else:
        db.execute(f"select wake.{ending}('report')")

    first = january(1, 4) if ending == "requeue" else january(4)  # a requeue does the slot that was to be retried
    assert serve(db, clock, clock.now)[: len(first)] == first
    assert details(job) == []


def test_a_live_slot_that_an_outage_made_late_is_still_missed(db, clock):
    job = daily(db, misfire="skip")
    backfill(db)
    db.sweep()
    clock.set("2027-01-04 12:00")

    assert db.column("select cause from wake.due") == ["backfill"]
    assert serve(db, clock, clock.now) == january(2, 3)
    assert len(details(job)) == 1


def test_a_backfill_that_is_over_excuses_no_later_slot(db, clock):
    job = daily(db, misfire="skip")
    backfill(db)
    drain(db)
    clock.set("2027-01-04 12:00")

    job.update(command="select 2")

    assert serve(db, clock, clock.now) == []


def test_the_retries_of_a_live_slot_go_before_the_next_of_a_backfill(db, clock):
    job = daily(db)
    clock.set("2027-01-04 09:00")
    [live] = db.scan()
    backfill(db)
    db.finish(live, "boom")

    serve(db, clock, "2027-01-04 09:01")

    assert story(job.runs) == ["schedule 4", "retry 4", *ALL_THREE]
    assert progress(job) == (3, 3, 0, 0)


def test_a_requeue_goes_before_the_next_slot_and_a_later_one_holds_nothing_up(db, clock):
    job = daily(db)
    backfill(db)
    [run] = db.scan()
    db.execute("select wake.requeue('report')")
    db.finish(run)
    db.sweep()
    job.update(execute_at="2027-01-04 08:30Z")

    serve(db, clock, "2027-01-04 08:30")

    assert story(job.runs) == ["backfill 1", "requeue 4", "backfill 2", "backfill 3", "requeue 4"]
    assert progress(job) == (3, 3, 0, 0)


@pytest.mark.parametrize("when", ["during the run", "before the retry"])
def test_a_requeue_in_the_place_of_a_slots_retry_does_that_slot(db, clock, when):
    job = daily(db)
    backfill(db)
    [run] = db.scan()
    actions = [partial(db.execute, "select wake.requeue('report')"), partial(db.finish, run, "boom")]
    for action in actions if when == "during the run" else reversed(actions):
        action()

    drain(db)

    assert story(job.runs) == ["backfill 1", "requeue 1", *ALL_THREE[1:]]
    assert ({run.attempt for run in job.runs}, progress(job)) == ({1}, (3, 3, 0, 0))


def test_a_run_that_is_lost_or_handed_back_is_recovered_with_its_own_slot(db, clock):
    job = daily(db, max_retries=1)
    backfill(db)
    db.scan()
    clock.advance("1 minute")
    db.scan()
    clock.advance("1 minute")
    [second] = db.scan()
    db.execute("select wake.hand_back(%s::bigint[], 'the runner stops')", [second.run_id])

    drain(db)

    assert story(job.runs) == ["backfill 1", "recovery 1", "backfill 2", "recovery 2", "backfill 3"]
    assert progress(job) == (3, 3, 1, 0)


@pytest.mark.parametrize(
    ("state", "counts"), [("waiting", (3, 1, 0, 2)), ("running", (3, 2, 1, 1)), ("retrying", (3, 2, 1, 1))]
)
def test_a_cancel_drops_what_is_left_and_allows_a_new_backfill(db, clock, state, counts):
    job = daily(db)
    backfill(db)
    db.sweep()
    runs = [] if state == "waiting" else db.scan()
    if state == "retrying":
        db.finish(runs.pop(), "boom")

    db.execute("select wake.cancel('report')")
    for run in runs:
        assert db.heartbeat(run) == [run.run_id]
        db.finish(run, "stopped")

    assert (progress(job), is_backfilling(job), status(job)) == (counts, False, ("waiting", *january(4)))
    assert serve(db, clock, "2027-01-04 09:00") == january(4)
    assert backfill(db) == 3
    assert (serve(db, clock, clock.now), progress(job)) == (january(1, 2, 3), (3, 3, 0, 0))


def test_a_pause_holds_a_backfill_and_loses_none_of_its_slots(db, clock):
    job = daily(db)
    backfill(db)
    db.sweep(error="boom")
    job.update(enabled=False)

    assert serve(db, clock, "2027-01-07 12:00") == problems(db) == []
    assert is_backfilling(job) and "backfill" in why(db, "report").lower()
    job.update(enabled=True)

    assert "overdue" not in dict(problems(db)).values()
    assert serve(db, clock, clock.now)[-2:] == january(2, 3)
    total, ended, failed, _ = progress(job)
    succeeded = sum(run.status == "succeeded" for run in job.runs)
    assert (total, ended, failed) == (3, 3, 3 - succeeded)


def test_the_slots_are_fixed_when_it_is_called(db, clock):
    blackout(db, "2020-01-01")
    job = daily(db, skip_during=["closed"])
    backfill(db)
    db.sweep(error="boom")

    blackout(db, "2027-01-02")
    job.update(name="renamed", schedule="* * * * *", timezone="Asia/Tokyo", starts_at="2027-01-04 08:00:01Z")
    job.update(schedule="@manual")

    assert serve(db, clock, "2027-01-04 08:01") == january(1, 2, 3)


@pytest.mark.parametrize(
    "edit", [{"schedule": None, "next_due_at": "2027-01-04 08:30Z"}, {"schedule": None, "after": ["root"]}]
)
def test_a_job_that_loses_its_schedule_loses_its_backfill(db, clock, edit):
    daily(db, "root")
    job = daily(db)
    backfill(db)
    db.sweep()

    job.update(**edit)
    serve(db, clock, "2027-01-04 09:00")

    assert not is_backfilling(job) and problems(db) == []
    assert story(job.runs)[1:] == ["after 4" if "after" in edit else "schedule 4"]


def test_a_deleted_job_takes_its_backfill_with_it(db, clock):
    job = daily(db)
    backfill(db)
    db.sweep()

    db.execute("select wake.unschedule('report')")
    again = daily(db, id=job.id)

    assert db.scan() == [] and not is_backfilling(again)
    backfill(db)
    db.execute("truncate wake.jobs cascade")
    again = daily(db, id=job.id)
    assert db.scan() == [] and backfill(db) == 3


def test_a_backfill_takes_turns_with_other_jobs_and_keeps_to_its_queue(db, clock):
    db.execute("insert into wake.queues (name, max_running) values ('default', 1)")
    db.insert(name="older")
    for name in ("a", "b"):
        clock.advance("1 second")
        daily(db, name)
        backfill(db, name)

    started = []
    while runs := db.scan():
        started += [run.name for run in runs]
        clock.advance("1 second")
        db.finish(*runs)

    assert started == ["older", "a", "b", "a", "b", "a", "b"]


def test_a_backfill_that_no_runner_takes_is_a_problem_even_if_the_job_has_ended(db, clock):
    daily(db, ends_at="2027-01-04")
    poll = "select from wake.scan('test', 0, poll => '10 seconds')"
    db.execute(poll)
    backfill(db)
    assert problems(db) == []

    clock.advance("1 day")
    assert problems(db) == [("report", "no_runner")]
    db.execute(poll)
    assert problems(db) == [("report", "overdue")]


def test_what_cannot_be_backfilled_is_refused(db, clock):
    job = daily(db)
    step(db, "step", "report")
    db.insert(name="one-off", next_due_at="2030-01-01")
    db.insert(name="manual", schedule="@manual")
    db.insert_without_triggers(name="broken", schedule="61 * * * *")
    daily(db, "paused", enabled=False)

    for name in ("step", "one-off", "manual"):
        assert_refused(partial(backfill, db, name), name)
    assert_refused(partial(backfill, db, "broken"), "61")
    assert_refused(partial(backfill, db, "paused"), "paused", error=ObjectNotInPrerequisiteState)
    assert_refused(partial(backfill, db, "missing"), "missing", error=UndefinedObject)
    assert_refused(partial(backfill, db, since=None), "since", "NULL")
    assert_refused(partial(backfill, db, since="-infinity"), "since", "-infinity")
    assert_refused(partial(backfill, db, since="2027-01-03", until="2027-01-02"), "2027-01-03")
    with db.conn.transaction():
        backfill(db)
        raise psycopg.Rollback
    assert db.scan() == [] and "backfilled" not in job.events

    assert backfill(db, since="2027-01-03") == 1
    assert_refused(partial(backfill, db), "report", error=ObjectNotInPrerequisiteState)
    [last] = db.scan()
    assert_refused(partial(backfill, db), "report", error=ObjectNotInPrerequisiteState)
    db.finish(last)
    drain(db)
    assert backfill(db) == 3


def test_ten_thousand_slots_are_the_limit(db, clock):
    db.execute("set statement_timeout = '60 s'")
    db.insert(name="report", schedule="every 1 second")

    assert_refused(partial(backfill, db, since="0001-01-02"), "10", "000")
    assert_refused(partial(backfill, db, since="2027-01-01 00:00Z", until="2027-01-01 02:46:41Z"), "10", "000")
    assert backfill(db, since="2027-01-01 00:00Z", until="2027-01-01 02:46:40Z") == 10_000


def test_only_a_writer_who_may_act_as_the_owner_backfills_a_job(db, clock, member):
    owner, other, reader = member("write"), member("write"), member("read")
    job = daily(owner)

    for connection in (other, reader, member("run")):
        for name in ("report", job.id):
            with pytest.raises(InsufficientPrivilege):
                backfill(connection, name)
    assert db.scan() == []

    assert backfill(owner) == 3
    assert db.value("select actor from wake.events where event = 'backfilled'") == owner.role
    assert "0 of 3" in why(reader, "report")
    with pytest.raises(InsufficientPrivilege):
        other.execute("select wake.cancel('report')")
    owner.execute("select wake.cancel('report')")
    db.execute(f"grant {owner.role} to {other.role}")
    assert backfill(other) == 3


def test_a_copy_of_a_jobs_row_does_not_inherit_its_backfill(db, clock):
    job = daily(db)
    backfill(db)
    db.sweep()

    db.execute("""create temp table copied as table wake.jobs;
                  update copied set id = id + 1000000, name = 'copy';
                  insert into wake.jobs overriding system value table copied""")

    assert drain(db) == ["report"] * 2
    assert story(job.runs) == ALL_THREE and db.value("select wake.next_scan_in()") == HOUR


def test_a_row_that_is_restored_without_its_list_of_slots_runs_no_made_up_ones(db, clock, new_db, template):
    daily(db)
    backfill(db)
    copy = new_db(f"template {template}")
    Clock(copy).set(clock.now)
    row = db.value("select j::text from wake.jobs j")

    copy.execute("set session_replication_role = replica")
    copy.execute("insert into wake.jobs overriding system value select (%s::wake.jobs).*", row)
    copy.execute("reset session_replication_role")

    assert serve(copy, clock, clock.now) in ([], january(1, 2, 3))


def test_a_result_that_waits_for_a_users_lock_still_moves_the_backfill_on(db, clock):
    job = daily(db)
    backfill(db)
    [run] = db.scan()
    user = db.connect()
    user.execute("begin; select from wake.jobs for update")

    assert db.finish(run) and db.scan() == []
    user.execute("commit")

    drain(db)
    assert (story(job.runs), progress(job)) == (ALL_THREE, (3, 3, 0, 0))


def test_wake_work_takes_a_backfill_to_its_end(db, member):
    writer = member("write")
    job = daily(writer, schedule="every 1 day")
    assert writer.value("select wake.backfill('report', wake.now() - interval '100 hours')") == 5

    writer.execute("call wake.work(max_jobs => 2)")
    assert len(job.runs) == 2
    writer.execute("call wake.work()")

    assert [(run.cause, run.status) for run in job.runs] == [("backfill", "succeeded")] * 5


def test_a_slot_that_wake_work_must_leave_to_a_runner_is_kept(db, clock):
    job = daily(db, command="vacuum wake.settings")
    backfill(db)

    db.execute("call wake.work()")

    assert job.runs == [] and progress(job) == (3, 0, 0, 0)
    drain(db)
    assert story(job.runs) == ALL_THREE and job.next_due_at == utc("2027-01-04 09:00")


def test_a_sweep_ends_although_a_job_backfills_itself_and_others(db):
    for name, other in (("a", "b"), ("b", "a")):
        command = f"select wake.backfill('{other}', wake.now() - interval '12 hours')"
        db.insert(name=name, schedule="every 1 day", command=command, max_retries=0)
    db.execute("select wake.requeue('a')")

    db.execute("call wake.work(max_jobs => 30)")

    assert 1 <= db.value("select count(*) from wake.runs") < 30


def test_a_backfill_outlasts_the_retention(db, clock):
    job = daily(db, ends_at="2027-01-04", max_retries=0)
    backfill(db)
    db.sweep(error="boom")

    assert catch_up(db, clock, clock.now + 40 * DAY) == january(2, 3)
    assert progress(job) == (3, 3, 1, 0)
