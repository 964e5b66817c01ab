"""wake.continue_from: each continuation commits with its checkpoint, and no checkpoint is lost by accident."""

import pytest

import pgwake
from support.database import utc
from support.flows import problems, why
from support.long_work import begin, commit, counting_to, perform, settle, state, statuses, turn


def test_a_sweep_follows_continuations_to_the_end(db, done, sweep):
    job = db.insert(command=counting_to(25), max_retries=0)
    step = db.insert(after=[str(job.id)])
    sweep()

    assert (done(), job.status, step.status) == (list(range(1, 26)), "succeeded", "succeeded")
    assert statuses(job) == ["continued"] * 10 + ["succeeded"]


def test_a_sweep_waits_for_a_short_delay_but_not_for_a_long_one_or_a_snooze(db, done, sweep):
    short, long = db.insert(command=counting_to(3, "50 ms")), db.insert(command=counting_to(3, "6 s"))
    snoozer = db.insert(command="select wake.snooze('1 ms')")
    sweep()

    assert (short.status, state(long), statuses(snoozer)) == ("succeeded", "continuing", ["snoozed"])


def test_a_sweep_does_not_wait_for_a_clock_that_stands_still(db, clock, done, sweep):
    db.insert(command=counting_to(3, "50 ms"))
    sweep()

    assert done() == [1]


@pytest.mark.parametrize(("has_limits", "runs"), [(False, 0), (True, 1)])
def test_a_sweep_with_no_limits_follows_continuations_for_five_minutes(db, clock, done, has_limits, runs):
    began = clock.now
    db.insert(command=counting_to(9))
    sweep = "select * from wake.scan('sweep', due_by => %s, has_limits => %s)"
    for _ in range(2):
        [run] = db.rows(sweep, began, has_limits)
        clock.advance("149 s")
        perform(db, run)
    clock.advance("2 s")

    assert len(db.rows(sweep, began, has_limits)) == runs


def test_a_sweep_keeps_to_its_limits(db, done):
    db.insert(command=counting_to(100))
    db.execute("call wake.work(max_jobs => 3)")
    summary = pgwake.run_once(db.dsn, max_jobs=2)

    assert (done(), summary.continued, summary.failed) == ([1, 2, 3, 4, 5], 2, 0)


def test_each_continuation_has_a_new_key_and_all_its_retries(db, clock, done):
    job = db.insert(command=counting_to(3), max_retries=1, retry_delay="0")
    runs = []
    for _ in range(3):
        runs += db.sweep(error="boom") + turn(db)

    assert (job.status, done()) == ("succeeded", [1, 2, 3])
    assert [(run.cause, run.attempt, run.checkpoint) for run in runs[1:4]] == [
        ("retry", 2, None),
        ("resume", 1, 1),
        ("retry", 2, 1),
    ]
    keys = [run.idempotency_key for run in runs]
    assert keys[::2] == keys[1::2] and len(set(keys)) == 3


def test_a_failure_after_continue_from_saves_nothing(db, clock, done):
    job = db.insert(command=counting_to(3) + "; select 1 / 0", max_retries=0)
    turn(db)
    db.execute("select wake.requeue(%s, %s)", job.id, counting_to(3))
    settle(db)

    assert done() == [1, 2, 3]


def test_a_continuation_takes_its_turn_with_ordinary_work(db, clock, done):
    job = db.insert(command=counting_to(2))
    [run] = db.scan()
    other = db.insert()
    clock.advance("1 s")
    perform(db, run)

    assert db.rows("select job_id, cause, lane from wake.due") == [(other.id, "schedule", 2), (job.id, "resume", 2)]


@pytest.mark.parametrize("report", ["finish({})", "finish({}, 'lost my connection')", "finish_many('{{{}}}')"])
def test_no_later_report_overrules_a_continuation_that_has_committed(db, clock, done, report):
    job = db.insert(command=counting_to(2))
    [run] = db.scan()
    begin(db, run)
    commit(db, run)
    assert statuses(job) == ["continued"]
    db.execute(f"select wake.{report.format(run.run_id)}")
    settle(db)

    assert (statuses(job), done()) == (["continued", "succeeded"], [1, 2])


def test_a_runner_may_call_finish_in_the_jobs_transaction(db, clock, done):
    job = db.insert(command=counting_to(2))
    [run] = db.scan()
    begin(db, run)
    assert db.finish(run)
    db.execute("commit")

    assert (statuses(job), db.scan()[0].checkpoint) == (["continued"], 1)


def test_a_checkpoint_is_kept_while_a_user_has_locked_the_job(db, clock, done):
    job = db.insert(command=counting_to(2))
    [run] = db.scan()
    user = db.connect()
    with user.conn.transaction():
        user.execute("select from wake.jobs for update")
        perform(db, run)
        assert db.scan() == []
    settle(db)

    assert (job.status, done()) == ("succeeded", [1, 2])


@pytest.mark.parametrize("schedule", [None, "@daily"])
@pytest.mark.parametrize("stop", ["cancel while it waits", "cancel while it runs", "give up"])
def test_trying_again_goes_on_from_the_checkpoint(db, clock, done, call, schedule, stop):
    job = db.insert(name="job", command=counting_to(4), schedule=schedule, next_due_at=clock.now, max_retries=0)
    [first] = turn(db)
    clock.advance("1 minute")
    if stop == "cancel while it waits":
        call("cancel", job)
    elif stop == "give up":
        db.sweep(error="boom")
    else:
        [first] = db.scan()
        call("cancel", job)
        perform(db, first)
        assert (statuses(job), done()) == (["continued"] * 2, [1, 2])
    assert db.scan() == []
    assert job.status == ("pending" if schedule else "failed" if stop == "give up" else "cancelled")
    assert problems(db) == ([("job", "failing")] if stop == "give up" else [])
    assert "Trying it again goes on from its checkpoint" in why(db, "job")

    call("requeue", job)
    runs = settle(db)

    assert (done(), job.last_error) == ([1, 2, 3, 4], None)
    assert runs[0].scheduled_for == first.scheduled_for and runs[0].idempotency_key != first.idempotency_key


def test_a_one_off_that_is_given_a_new_time_goes_on_too(db, clock, done, call):
    job = db.insert(command=counting_to(3))
    turn(db)
    call("cancel", job)
    clock.advance("1 hour")
    job.update(next_due_at=clock.now)
    settle(db)

    assert done() == [1, 2, 3]


def test_the_next_slot_discards_the_checkpoint_with_an_event(db, clock, done, call):
    job = db.insert(command=counting_to(2), schedule="0 * * * *", next_due_at=clock.now)
    turn(db)
    call("cancel", job)
    clock.advance("1 hour")
    settle(db)

    assert (done(), job.events) == ([1, 1, 2], ["changed", "discarded"])


def test_a_backfill_leaves_the_checkpoint_of_another_slot_alone(db, clock, done, call):
    job = db.insert(command=counting_to(2), schedule="0 * * * *", next_due_at=clock.now, max_retries=0)
    turn(db)
    db.sweep(error="boom")
    db.execute("select wake.backfill(%s, '2027-01-04 05:00Z', '2027-01-04 07:00Z')", job.id)
    assert [run.cause for run in settle(db)] == ["backfill", "resume"] * 2

    call("retry", job)
    assert [(run.scheduled_for, run.checkpoint) for run in settle(db)] == [(utc("2027-01-04 08:00"), 1)]


def test_after_a_dismissal_a_requeue_starts_afresh(db, clock, done, call):
    job = db.insert(command=counting_to(2))
    turn(db)
    for verb in ("cancel", "dismiss", "requeue"):
        call(verb, job)
    settle(db)

    assert done() == [1, 1, 2]


def test_neither_a_slot_nor_a_long_pause_drops_a_retry_that_has_a_checkpoint(db, clock, done, call):
    job = db.insert(command=counting_to(2), schedule="* * * * *", next_due_at=clock.now, retry_delay="5 minutes")
    [first] = turn(db)
    db.sweep(error="boom")
    call("pause", job)
    clock.advance("3 days")
    call("resume", job)
    job.update(schedule="*/2 * * * *")

    assert [(run.scheduled_for, run.checkpoint) for run in turn(db)] == [(first.scheduled_for, 1)]


@pytest.mark.parametrize("during_run", [1, 2, 3])
def test_a_requeue_joins_the_work_even_while_it_runs(db, clock, done, call, during_run):
    job = db.insert(command=counting_to(3))
    for _ in range(during_run - 1):
        turn(db)
    [run] = db.scan()
    call("requeue", job)
    perform(db, run)
    settle(db)

    assert (done(), job.status) == ([1, 2, 3], "succeeded")


def test_a_later_occurrence_starts_with_no_checkpoint_and_can_be_requeued_as_usual(db, clock, done, call):
    job = db.insert(command=counting_to(2))
    settle(db)
    db.execute("select wake.requeue(%s, 'select 1')", job.id)
    [run] = db.scan()
    call("requeue", job)
    perform(db, run)

    assert run.checkpoint is None and len(settle(db)) == 1


def test_a_checkpoint_of_a_megabyte_comes_back_whole(db, clock):
    job = db.insert(
        command="""select case when wake.last_checkpoint() is null
                               then wake.continue_from(to_jsonb(repeat('x', 1048574)))
                               else wake.set_result(wake.last_checkpoint()) end"""
    )
    settle(db)

    assert db.value("select wake.result(%s)", job.id) == "x" * 1048574


def test_a_deleted_job_leaves_no_progress_behind(db, clock, done, call):
    job = db.insert(command=counting_to(3))
    turn(db)
    call("unschedule", job)
    db.scan()

    assert db.rows("table wake._progress") == db.rows("table wake._endings") == []


@pytest.mark.parametrize(("verb", "numbers"), [("retry", [1, 2]), ("requeue", [1, 1, 2])])
def test_a_cancelled_manual_job_goes_on_after_a_retry_but_not_after_a_requeue(db, clock, call, done, verb, numbers):
    job = db.insert(schedule="@manual", command=counting_to(2))
    call("requeue", job)
    turn(db)
    call("cancel", job)
    clock.advance("1 minute")
    call(verb, job)
    settle(db)

    assert done() == numbers
    assert any("starts afresh" in notice for notice in db.notices) == (verb == "requeue")


def test_a_checkpoint_of_null_is_refused_since_it_looks_like_none(db):
    job = db.insert(command="select wake.continue_from('null')", max_retries=0)
    turn(db)

    assert "the checkpoint is NULL" in job.last_error
