"""wake.hand_back: a runner gives back the runs that it stopped for its own reasons."""

import pytest
from psycopg.errors import InvalidParameterValue


def hand_back(db, *runs, outputs=None, rolled_back=None, reason="the runner got SIGTERM"):
    query = "select * from wake.hand_back(%s::bigint[], %s, %s::text[], %s::boolean[])"
    return dict(db.rows(query, [run.run_id for run in runs], reason, outputs, rolled_back))


def problems(db):
    return db.column("select problem from wake.problems")


def test_the_run_is_lost_with_its_reason_and_output_and_the_job_returns_to_the_front(db, clock):
    job = db.insert()
    [run] = db.scan()
    db.insert(next_due_at="2020-01-01")

    assert hand_back(db, run, outputs=["half done"]) == {run.run_id: "lost"}

    assert [(r.status, r.error, r.output) for r in job.runs] == [("lost", "the runner got SIGTERM", "half done")]
    [again] = db.scan(max_jobs=1)
    assert (again.job_id, again.cause, again.attempt, again.scheduled_for) == (job.id, "recovery", 2, run.scheduled_for)


def test_three_hand_backs_are_free_and_later_ones_spend_retries_and_are_a_problem(db, clock):
    job = db.insert(max_retries=1)
    for attempt in (1, 2, 3):
        [run] = db.scan()
        hand_back(db, run)
        assert (run.attempt, job.retries, problems(db)) == (attempt, 0, [])

    hand_back(db, *db.scan())
    assert job.retries == 1 and "interrupted" in problems(db)

    [run] = db.scan()
    hand_back(db, run)
    assert (run.attempt, job.status, job.events[-1]) == (5, "failed", "gave_up")


def test_each_occurrence_has_its_own_free_hand_backs(db, clock):
    job = db.insert(schedule="@hourly", max_retries=1)
    for _ in range(2):
        clock.advance("1 hour")
        for _ in range(3):
            hand_back(db, *db.scan())
        assert job.retries == 0
        assert [run.attempt for run in db.sweep()] == [4]


def test_hand_backs_leave_a_job_all_its_retries(db, clock):
    job = db.insert(max_retries=1, retry_delay="0")
    hand_back(db, *db.scan())

    assert [run.attempt for _ in range(3) for run in db.sweep(error="boom")] == [2, 3]
    assert job.status == "failed"


def test_with_no_retries_only_work_that_was_rolled_back_runs_again(db, clock):
    undone, maybe_done, unknown = (db.insert(max_retries=0) for _ in range(3))

    hand_back(db, *db.scan(), rolled_back=[True, False, None])

    assert [run.job_id for run in db.scan()] == [undone.id]
    assert [(job.status, job.events) for job in (maybe_done, unknown)] == [("failed", ["gave_up"])] * 2


def test_a_hand_back_stays_free_when_it_has_to_wait_for_a_locked_row(db, clock):
    job = db.insert(max_retries=0)
    [run] = db.scan()
    user = db.connect()
    with user.conn.transaction():
        user.execute("select from wake.jobs for update")
        assert hand_back(db, run, rolled_back=[True]) == {run.run_id: "lost"}

    assert [(again.cause, again.attempt) for again in db.scan()] == [("recovery", 2)]
    assert job.retries == 0


def test_a_run_that_has_ended_or_was_cancelled_is_not_repeated(db, clock):
    finished, cancelled = db.insert(), db.insert()
    first, second = db.scan()
    db.finish(first)
    db.execute("select wake.cancel(%s)", cancelled.id)

    assert hand_back(db, first, second) == {second.run_id: "cancelled"}
    assert (db.scan(), finished.status, cancelled.status) == ([], "succeeded", "cancelled")


def test_a_job_that_committed_just_before_it_was_handed_back_has_succeeded(db, clock):
    job = db.insert()
    [run] = db.scan()
    db.execute(f"begin isolation level repeatable read; select wake.succeed({run.run_id}, 'done'); commit")

    hand_back(db, run)

    assert (db.scan(), job.status, [r.output for r in job.runs]) == ([], "succeeded", ["done"])


def test_a_lease_of_zero_still_spends_a_retry(db, clock):
    job = db.insert()
    db.heartbeat(*db.scan(), lease="0")

    assert [run.attempt for run in db.scan()] == [2]
    assert job.retries == 1


def test_a_missing_reason_or_lists_of_different_lengths_are_refused(db, clock):
    db.insert()
    [run] = db.scan()

    for arguments in ({"reason": None}, {"reason": ""}, {"outputs": ["a", "b"]}, {"rolled_back": []}):
        with pytest.raises(InvalidParameterValue) as refusal:
            hand_back(db, run, **arguments)
        assert refusal.value.diag.message_hint

    assert hand_back(db, run, run) == {run.run_id: "lost"}
