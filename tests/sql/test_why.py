"""wake.why has an answer for every state that a job can be in."""

import psycopg
import pytest


def why(job):
    return job.db.value("select wake.why(%s)", job.id)


@pytest.fixture
def job(db, clock):
    """A daily job, with a runner there for it."""
    db.scan()
    return db.insert(name="report", schedule="0 10 * * *", timezone="Europe/Berlin")


def test_not_due_yet_gives_the_time_in_the_jobs_zone(db, job):
    db.execute("set timezone = 'Asia/Tokyo'; set datestyle = 'SQL, DMY'")

    assert db.value("select wake.why('report')") == (
        'Job "report" is not due yet: its next run is at 2027-01-04 10:00:00 Europe/Berlin (in 60 minutes).'
    )


def test_requeued_for_later(job):
    job.update(execute_at="2027-01-04 08:10Z")

    assert "it is requeued for 2027-01-04 09:10:00 Europe/Berlin (in 10 minutes)" in why(job)


def test_disabled(job):
    job.update(enabled=False)

    assert why(job) == (
        'Job "report" is disabled, so nothing starts it. '
        f'It was paused by "{job.db.conn.info.user}" at 2027-01-04 09:00:00 Europe/Berlin (0 seconds ago). '
        "To resume it: select wake.resume(1);"
    )


def test_paused(db, job):
    db.execute("update wake.settings set paused = true")

    assert why(job).startswith('Job "report" is held by a pause. The scheduler is paused, so no job starts. It is not')
    assert why(job).endswith("To mend it: update wake.settings set paused = false;")


def test_running_says_where_and_since_when(db, clock, job):
    clock.advance("1 hour")
    db.scan(runner="web-1")
    clock.advance("20 s")

    assert why(job) == (
        'Job "report" has been running on "web-1" since 2027-01-04 10:00:00 Europe/Berlin (20 seconds ago), '
        "as run 1, attempt 1."
    )
    db.execute("select wake.cancel('report')")
    assert "was cancelled" in why(job)
    clock.advance("20 s")
    assert "the next scan will recover it" in why(job)


def test_waiting_for_a_retry_quotes_the_error(db, clock, job):
    clock.advance("1 hour")
    db.sweep(error="no \x1b[31mdisk\nDETAIL: more")

    assert why(job) == (
        'Job "report" failed with "no \\u001b[31mdisk", and waits for retry 1 of 3 at '
        "2027-01-04 10:00:10 Europe/Berlin (in 10 seconds)."
    )


def test_due_counts_the_jobs_ahead_as_the_scan_orders_them(db, clock, job):
    db.insert(queue="other")
    db.insert(kind="handler")
    clock.advance("1 hour")
    db.insert()  # as old, but with a higher id
    db.insert(execute_at=clock.now)
    db.scan(0)

    assert why(job).endswith("(0 seconds ago), behind 3 other jobs.")
    assert db.column("select job_id from wake.due").index(job.id) == 3
    db.execute("select wake.requeue('report')")
    assert why(job).endswith("as a requeue, and is next in line.")


def test_jobs_for_other_runners_are_not_counted(db, clock):
    db.insert(queue="other")
    job = db.insert()
    db.scan(0, queues=["default"])

    assert why(job).endswith("is next in line.")


def test_a_long_queue_is_not_counted_to_its_end(db, clock, job):
    db.execute("insert into wake.jobs (command) select 'select 1' from generate_series(1, 1100)")
    clock.advance("1 hour")

    assert why(job).endswith("behind at least 1000 other jobs.")


def test_no_live_runner_for_its_kind_or_queue(db, clock):
    db.scan(kinds=["sql"], queues=["default"])
    job = db.insert(kind="http", command="https://example.invalid/", queue="mail")

    assert why(job).startswith('Job 1 has no runner. No live runner serves kind "http" in queue "mail". It has been')
    assert why(job).endswith("To mend it: pgwake run --allow http --queue mail")


def test_a_bad_schedule(db, clock):
    job = db.insert_without_triggers(schedule="0 25 * * *")
    db.scan()

    assert why(job).startswith('Job 1 has a bad schedule. Hour "25" is out of range')
    assert "It runs only when requeued." in why(job)


def test_awaiting_adoption(db, job):
    assert why(db.insert_without_triggers()) == "Job 2 has no next time yet, and will get one from the next scan."


@pytest.mark.parametrize(
    ("error", "ending"),
    [(None, "is finished: it succeeded at {}"), ("boom", 'failed at {} with "boom", and is finished')],
    ids=["succeeded", "failed"],
)
def test_finished(db, clock, error, ending):
    job = db.insert(max_retries=0)
    db.sweep(error=error)
    clock.advance("3 hours")

    ending = ending.format("2027-01-04 08:00:00 UTC (3 hours ago)")
    assert why(job) == f"Job 1 {ending}. To run it again: select wake.requeue(1);"


def test_a_missing_job_is_named(db):
    with pytest.raises(psycopg.errors.UndefinedObject, match='job "reprot" does not exist'):
        db.execute("select wake.why('reprot')")


def test_requeue_gives_a_notice_only_when_nobody_will_take_the_job(db, clock):
    db.insert(name="report", schedule="@daily")
    db.execute("select wake.requeue('report')")
    db.scan(0)
    db.execute("select wake.requeue('report')")
    db.execute("update wake.settings set paused = true")
    db.execute("select wake.requeue('report')")

    absent, paused = db.notices
    assert absent == (
        'job "report" is requeued, but no live runner serves kind "sql" in queue "default" Start one: pgwake run'
    )
    assert "the scheduler is paused" in paused
