from datetime import timedelta

import psycopg
import pytest

from pgwake.run import STOPPED
from support.database import utc


def test_a_success_ends_a_one_off_and_is_recorded_once(db, clock):
    job = db.insert(last_error="earlier")
    [run] = db.scan()
    clock.advance("2 s")

    assert db.finish(run, output="done") is True
    assert db.finish(run, error="again") is False
    assert (job.status, job.next_due_at, job.last_error) == ("succeeded", None, None)
    assert (job.last_executed_at, job.last_succeeded_at) == (utc("2027-01-04 08:00"), clock.now)
    assert [(r.status, r.output, r.finished_at) for r in job.runs] == [("succeeded", "done", clock.now)]


def test_retries_double_up_to_an_hour_and_keep_their_occurrence(db, clock):
    job = db.insert(retry_delay="20 min", max_retries=4)
    db.sweep(error="no")
    for attempt, minutes in enumerate([20, 40, 60, 60], start=2):
        assert db.value("select wake.next_scan_in()") == timedelta(minutes=minutes)
        clock.advance(f"{minutes} min -1 s")
        assert db.scan() == []
        clock.advance("1 s")
        [run] = db.sweep(error="no")
        assert (run.cause, run.attempt, run.scheduled_for) == ("retry", attempt, utc("2027-01-04 08:00"))

    assert (job.status, job.last_error, job.events) == ("failed", "no", ["gave_up"])


def test_a_recurring_job_with_no_retries_left_waits_for_its_next_slot(db, clock):
    job = db.insert(schedule="0 * * * *", next_due_at=clock.now, max_retries=1, retry_delay="0")
    db.sweep(error="no")
    db.sweep(error="no")

    assert (db.scan(), job.status, job.retries, job.events) == ([], "pending", 0, ["gave_up"])


def test_a_retry_gives_way_to_the_next_slot_except_under_all(db, clock):
    values = {"schedule": "* * * * *", "next_due_at": clock.now, "retry_delay": "90 s"}
    once, every = db.insert(**values), db.insert(**values, misfire="all")
    db.sweep(error="no")
    clock.advance("60 s")
    assert [(run.job_id, run.cause, run.attempt) for run in db.sweep()] == [(once.id, "schedule", 1)]
    clock.advance("30 s")
    assert [(run.job_id, run.cause) for run in db.sweep() + db.sweep()] == [(every.id, "retry"), (every.id, "schedule")]
    assert (once.events, every.events) == (["gave_up"], [])


def test_a_waiting_requeue_survives_giving_up(db, clock):
    job = db.insert(max_retries=0)
    [run] = db.scan()
    db.execute("select wake.requeue(%s)", job.id)
    db.finish(run, "no")

    assert [(again.cause, again.attempt) for again in db.scan()] == [("requeue", 1)]


def test_a_run_past_its_timeout_is_told_to_stop_and_is_recovered(db, clock):
    job = db.insert(timeout="10 s")
    [run] = db.scan()
    clock.advance("9 s")
    assert db.heartbeat(run) == []
    clock.advance("2 s")
    assert db.heartbeat(run) == [run.run_id]

    db.finish(run, "stopped")
    assert (job.runs[0].status, job.execute_at, job.retries) == ("timed_out", clock.now, 1)
    assert [again.cause for again in db.scan()] == ["recovery"]


def test_cancelling_only_marks_the_run_and_its_failure_is_not_retried(db, clock):
    job = db.insert()
    [run] = db.scan()
    db.execute("select wake.cancel(%s)", job.id)
    assert (job.status, db.heartbeat(run)) == ("running", [run.run_id])

    assert db.finish(run, "stopped") is True
    assert (job.status, job.runs[0].status) == ("cancelled", "cancelled")


def test_a_cancelled_run_whose_runner_died_is_not_recovered(db, clock):
    job = db.insert()
    db.scan()
    db.execute("select wake.cancel(%s)", job.id)
    clock.advance("30 s")

    assert (db.scan(), job.status, job.runs[0].status) == ([], "cancelled", "cancelled")


def test_a_one_off_that_is_given_a_later_time_while_it_runs_runs_again(db, clock):
    job = db.insert()
    [run] = db.scan()
    job.update(next_due_at="2027-01-04 09:00Z")
    db.finish(run)

    assert (job.status, job.next_due_at) == ("pending", utc("2027-01-04 09:00"))


def test_a_batch_records_each_result_and_leaves_out_unknown_runs(db, clock):
    good, bad = db.insert(), db.insert(max_retries=0)
    first, second = db.scan()

    statuses = db.rows(
        "select * from wake.finish_many(%s::bigint[], %s::text[], %s::text[])",
        [second.run_id, 999, first.run_id],
        ["no", None, None],
        [None, "x", "yes"],
    )
    assert dict(statuses) == {first.run_id: "succeeded", second.run_id: "failed"}
    assert (good.runs[0].output, bad.last_error, bad.status) == ("yes", "no", "failed")


def test_a_run_that_was_stopped_for_its_timeout_says_how_long_that_was(db, clock):
    timeouts = {"1 s": "1s", "250 ms": "0.25s", "90 s": "90s", "5 min": "5m", "1 day": "24h"}
    jobs = [db.insert(timeout=timeout) for timeout in timeouts]
    runs = db.scan(lease="2 days")
    clock.advance("1 day")

    for run in runs:
        db.finish(run, f"{STOPPED}\nits last words")

    assert [job.last_error for job in jobs] == [f"timed out after {t}\nits last words" for t in timeouts.values()]
    assert [job.runs[0].error for job in jobs] == [job.last_error for job in jobs]


@pytest.mark.parametrize(
    ("stop", "rest"),
    [
        ("select wake.cancel('a')", ""),
        ("update wake.jobs set status = 'pending'", ""),
        ("select wake.unschedule('a')", ", who deleted the job"),
    ],
)
def test_a_run_that_was_cancelled_says_by_whom(db, clock, member, stop, rest):
    alice = member("write")
    job = db.insert(name="a", owner=alice.role, timeout="1 s")
    db.execute("select wake.requeue('a')")
    [run] = db.scan()
    clock.advance("2 s")

    alice.execute(stop)
    db.finish(run, STOPPED)

    assert [(r.status, r.error) for r in job.runs] == [("cancelled", f"cancelled by {alice.role}{rest}")]


def test_a_cancel_is_not_put_down_to_whoever_requeued_the_job_afterwards(db, clock, member):
    alice = member("write")
    job = alice.insert(name="a")
    [run] = db.scan()

    alice.execute("select wake.cancel('a')")
    db.execute("select wake.requeue('a')")
    db.finish(run, STOPPED)

    assert job.runs[0].error == f"cancelled by {alice.role}"


def test_a_jobs_own_error_is_kept_although_its_run_was_stopped(db, clock):
    job = db.insert(timeout="1 s")
    [run] = db.scan()
    clock.advance("2 s")

    db.finish(run, "disk full")

    assert [(r.status, r.error) for r in job.runs] == [("timed_out", "disk full")]


def test_a_success_shows_from_its_commit_on_just_as_history_will_have_it(db, clock):
    job = db.insert()
    [run] = db.scan()
    clock.advance("2 s")

    db.execute("select wake.succeed(%s, 'done')", run.run_id)
    [shown] = job.runs
    clock.advance("1 s")
    db.execute("select wake.recover(0)")

    assert (shown.status, shown.output, shown.duration.seconds) == ("succeeded", "done", 2)
    assert (job.runs, db.value("select count(*) from wake.history")) == ([shown], 1)


def test_a_committed_success_is_settled_by_the_next_scan_even_if_its_runner_has_died(db, clock):
    jobs = [db.insert(), db.insert()]
    by_runner, by_scan = db.scan()
    db.execute("select wake.succeed(%s, 'done')", by_runner.run_id)
    assert db.value("select wake.next_scan_in()").total_seconds() == 0
    db.scan(0)
    assert [job.status for job in jobs] == ["succeeded", "running"]

    db.execute("select wake.succeed(%s, 'done')", by_scan.run_id)
    clock.advance("1 hour")  # its runner has died, and its lease has expired

    assert db.scan() == []
    assert [(run.status, run.output) for job in jobs for run in job.runs] == [("succeeded", "done")] * 2
    assert jobs[1].status == "succeeded"


def test_a_read_only_transaction_records_no_success_unless_it_has_written(db):
    job = db.insert()
    [run] = db.scan()
    db.execute("begin read only")
    assert db.value("select wake.succeed(%s)", run.run_id) is None
    db.execute("commit; begin; create table written (); set transaction read only")

    with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
        db.execute("select wake.succeed(%s)", run.run_id)
    db.execute("rollback")
    assert (job.runs[0].status, db.value("select wake.succeed(%s)", run.run_id)) == ("running", "succeeded")
