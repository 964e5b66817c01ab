"""runs --follow."""

import json
import signal
import subprocess

import pytest

from pgwake.cli import _history
from pgwake.cli._history import Filter, Follower
from pgwake.database import connection
from support.processes import PGWAKE


@pytest.fixture
def follow(db, clock):
    """Starts a follower. Returns a function that polls once, and gives the ids of the runs that it found."""
    with connection.connect(db.dsn) as conn:

        def start(**wanted):
            follower = Follower(Filter(**wanted))
            follower.start(conn, 20)
            return lambda: [run["id"] for run in follower.poll(conn)]

        yield start


def start_run(db, **job):
    db.insert(**job)
    [run] = db.scan(1, runner=f"backend {db.conn.info.backend_pid}")
    return run


def whole_run(db, error=None, **job):
    run = start_run(db, max_retries=0, **job)
    db.finish(run, error)
    return run.run_id


def add_history(db, first, last, step=1):
    db.execute(
        "insert into wake.history (id, job_id, scheduled_for, started_at, finished_at, attempt, status, cause, runner,"
        " owner) select id, 0, now(), now(), now(), 1, 'succeeded', 'schedule', 'test', 'test'"
        " from generate_series(%s::bigint, %s, %s) id",
        *(first, last, step),
    )


def test_runs_that_end_out_of_order_or_commit_late_are_each_found_once(db, clock, follow):
    other = db.connect()
    slow = start_run(db)
    with other.conn.transaction():
        uncommitted = whole_run(other)
        whole_run(db)
        poll = follow()
        clock.advance("10 s")
        quick = whole_run(db)
        assert poll() == [quick]
    assert poll() == [uncommitted]
    db.finish(slow)
    assert poll() == [slow.run_id]
    assert poll() == []


def test_a_live_run_is_awaited_however_many_runs_and_gaps_come_after_it(db, follow, monkeypatch):
    for limit in ("_BATCH", "_START_WINDOW", "_GAPS_KEPT"):
        monkeypatch.setattr(_history, limit, 4)
    slow = start_run(db)
    add_history(db, 10, 20)
    poll = follow()
    add_history(db, 30, 68, step=2)

    assert [run_id for _ in range(7) for run_id in poll()] == list(range(30, 70, 2))
    db.finish(slow)
    assert poll() == [slow.run_id]


def test_a_success_that_is_committed_before_it_reaches_history_is_found_once(db, follow):
    before, during = start_run(db), start_run(db)
    db.execute("select wake.succeed(%s, 'done')", before.run_id)
    poll = follow()
    db.execute("select wake.succeed(%s, 'done')", during.run_id)
    assert poll() == [during.run_id]

    db.execute("select wake.recover(0)")
    assert (db.value("select count(*) from wake.history"), poll()) == (2, [])


def test_filters_apply_to_runs_as_they_end(db, follow):
    job = db.insert(enabled=False, max_retries=0)
    failures, of_job = follow(statuses=["failed"]), follow(job_id=job.id)
    failed = whole_run(db, error="no")
    job.update(enabled=True)
    [succeeded] = db.sweep()

    assert (failures(), of_job()) == ([failed], [succeeded.run_id])


def test_a_poll_reads_only_the_new_runs_of_a_long_history(db, clock):
    add_history(db, 1, 30_000)
    db.execute("analyze wake.history")
    follower = Follower(Filter(statuses=["succeeded"]))
    read = "select pg_stat_get_xact_blocks_fetched('wake.history'::regclass)"
    with connection.connect(db.dsn) as conn:
        follower.start(conn, 20)
    add_history(db, 30_001, 30_002)

    with connection.connect(db.dsn) as conn:
        conn.execute("begin isolation level repeatable read")  # the count is kept for one transaction
        assert len(follower.poll(conn)) == 2
        assert 0 < conn.execute(read).fetchone()[0] < 20


def test_follow_catches_up_after_a_lost_connection_and_ends_on_ctrl_c(db, clock, pgwake):
    whole_run(db, name="before")
    process = pgwake.start("runs", "--follow", "--json")
    process.wait_for("before")
    whole_run(db, name="during")
    process.wait_for("during")

    with db.conn.transaction():
        db.execute(
            "select pg_terminate_backend(pid) from pg_stat_activity"
            " where datname = current_database() and application_name = 'pgwake'"
        )
        whole_run(db, name="meanwhile")
    process.wait_for("meanwhile")
    process.signal(signal.SIGINT)

    assert process.wait() == 0
    before, during, lost, back, meanwhile = process.log.splitlines()
    assert [json.loads(line)["id"] for line in (before, during, meanwhile)] == [1, 2, 3]
    assert ("will keep trying" in lost, back) == (True, "Connected again.")


def test_a_followed_table_has_one_heading_and_stays_aligned_after_a_long_name(db, clock, pgwake):
    whole_run(db, name="long" * 10)
    process = pgwake.start("runs", "--follow")
    process.wait_for("longlong")
    whole_run(db, name="short")
    process.wait_for("short")

    heading, first, second = process.log.splitlines()
    assert heading.index("KIND") == first.index("sql") == second.index("sql")


def test_follow_ends_quietly_when_its_pipe_is_closed(db, clock, pgwake):
    whole_run(db, name="first")
    whole_run(db, name="second")
    command = [PGWAKE, "runs", "--follow"]
    with subprocess.Popen(
        command, env=pgwake.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            assert [process.stdout.readline().split()[1] for _ in range(3)] == ["JOB", "first", "second"]
            process.stdout.close()
            assert (process.wait(20), process.stderr.read()) == (0, "")
        finally:
            process.kill()
