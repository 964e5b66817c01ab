"""Beside an old snapshot or many locked rows, a scan resumes from a bookmark, and still finds what it would without."""

from datetime import timedelta

import pytest

from support.blocks import blocks
from support.bookmarks import has_bookmark, hold_a_snapshot, run_one_offs
from support.bulk import add_jobs

ONE_JOB = """select wake.finish(run_id), wake.next_scan_in()
             from (select wake.enqueue('select 1') offset 0) job, wake.scan('test', 10 + 0 * enqueue::int)"""
IDLE = "select wake.next_scan_in() where not exists (select from wake.scan('test'))"


@pytest.fixture
def holder(db, clock):
    """Holds a snapshot that is older than a few thousand runs."""
    holder = hold_a_snapshot(db)
    run_one_offs(db, 2_500)
    assert has_bookmark(db)
    return holder


def claimed(db, **options):
    return [run.job_id for run in db.scan(**options)]


@pytest.mark.parametrize("statistics", ["analyze", "select"])
def test_a_job_costs_little_more_however_many_runs_an_old_snapshot_has_seen_end(db, clock, statistics):
    db.execute("alter table wake.jobs set (autovacuum_enabled = off)")
    ordinary, idle = blocks(db, ONE_JOB), blocks(db, IDLE)
    assert not has_bookmark(db)

    hold_a_snapshot(db)
    db.insert(kind="long")
    [_] = db.scan(lease="1 day")
    run_one_offs(db, 15_000)
    db.execute(statistics)

    assert blocks(db, ONE_JOB) < 2.5 * ordinary
    assert blocks(db, IDLE) < idle + 60
    assert blocks(db.connect(), "select wake.next_scan_in()") > 1000  # a session that has no bookmark


@pytest.mark.parametrize("is_still_held", [True, False])
def test_a_long_walk_leaves_a_bookmark_only_if_the_next_walk_would_be_long_too(db, clock, holder, is_still_held):
    if not is_still_held:
        holder.execute("commit")
    clock.advance("2 s")

    assert claimed(db) == []
    assert has_bookmark(db) == is_still_held


def test_an_idle_runner_is_told_its_sleep_from_a_bookmark_and_never_by_another_long_walk(db, clock, holder):
    db.insert(next_due_at=clock.now + timedelta(minutes=5))
    runner = db.connect()

    assert runner.scan() == [] and has_bookmark(runner)
    assert runner.value("select wake.next_scan_in()") == timedelta(minutes=5)


def test_a_scan_costs_little_more_beside_many_due_jobs_that_a_user_has_locked(db, clock):
    add_jobs(db, 15_000, next_due_at="wake.now() - interval '1 hour'")
    locker = db.connect()
    locker.execute("begin; savepoint inner_block; select from wake.jobs for update")

    assert blocks(db, IDLE) < 150
    assert db.value("select extract(epoch from wake.next_scan_in())") == 1
    other = db.insert()
    assert claimed(db) == [other.id]
    assert blocks(db, IDLE) < 150

    locker.execute("commit")
    assert claimed(db, max_jobs=3) == [1, 2, 3]


def test_each_users_locked_jobs_start_as_soon_as_that_user_lets_go(db, clock):
    add_jobs(db, 4_000, next_due_at="wake.now() - interval '1 hour'")
    first, second = db.connect(), db.connect()
    first.execute("begin; select from wake.jobs where id % 2 = 1 for update")
    second.execute("begin; select from wake.jobs where id % 2 = 0 for update")
    assert claimed(db) == claimed(db) == [] and has_bookmark(db)

    second.execute("delete from wake.jobs where id = 2; commit")

    assert claimed(db, max_jobs=2) == [4, 6]


def test_a_foreign_keys_lock_does_not_hide_a_job(db, holder):
    job = db.insert()
    db.connect().execute(f"begin; select from wake.jobs where id = {job.id} for key share")

    assert claimed(db) == [job.id]


@pytest.mark.parametrize(
    "values",
    ["next_due_at => '2020-01-01Z'", "next_due_at => wake.now()", "execute_at => '2020-01-01Z'", "queue => 'new'"],
)
def test_a_job_that_commits_late_starts_at_the_next_scan_however_early_it_is_due(db, clock, holder, values):
    column, value = values.split(" => ")
    writer = db.connect()
    writer.execute("begin")
    late = writer.value(f"insert into wake.jobs (command, {column}) values ('select 1', {value}) returning id")
    for _ in range(3):
        clock.advance("200 ms")
        other = db.insert()
        assert claimed(db) == [other.id]

    writer.execute("commit")

    assert claimed(db) == [late] and has_bookmark(db)


def test_a_scan_sees_what_its_own_transaction_has_written_and_forgets_what_is_rolled_back(db, holder):
    first = db.insert()
    db.execute("begin")
    assert claimed(db) == [first.id]
    second = db.insert(next_due_at="2020-01-01Z")
    assert claimed(db) == [second.id]
    db.execute("rollback")

    assert claimed(db) == [first.id] and has_bookmark(db)


def test_a_job_that_waits_for_its_key_keeps_no_scan_slow_and_starts_once_the_key_is_free(db, clock):
    hold_a_snapshot(db)
    db.execute("select wake.enqueue('select 1', dedupe_key => 'load')")
    [running] = db.scan(lease="1 day")
    waiting = db.value("select wake.enqueue('select 1', dedupe_key => 'load')")
    run_one_offs(db, 10_000)

    assert blocks(db, IDLE) < 200
    db.finish(running)
    assert claimed(db) == [waiting]


def test_another_runners_lost_run_is_recovered(db, holder):
    job = db.insert()
    other = db.connect()
    [run] = other.scan()
    assert claimed(db) == []
    assert db.value("select extract(epoch from wake.next_scan_in())") == 30

    other.heartbeat(run, lease="0")

    assert [(run.job_id, run.cause) for run in db.scan()] == [(job.id, "recovery")] and has_bookmark(db)


def test_a_job_that_was_marked_running_is_recovered_as_soon_as_its_lock_is_gone(db, clock):
    job = db.insert()
    job.update(status="running")
    user = db.connect()
    user.execute(f"begin; select from wake.jobs where id = {job.id} for update")
    hold_a_snapshot(db)
    run_one_offs(db, 2_500)
    assert claimed(db) == []

    user.execute("rollback")

    assert [(run.job_id, run.cause) for run in db.scan()] == [(job.id, "recovery")]


def test_the_lost_run_of_a_deleted_job_ends_when_the_bookmark_expires(db, holder, clock):
    job = db.insert()
    [run] = db.connect().scan(lease="1 ms")
    db.execute("delete from wake.jobs where id = %s", job.id)

    clock.advance("1 second")
    db.scan()

    assert db.value("select status from wake.history where id = %s", run.run_id) == "cancelled"


def test_a_result_that_had_to_wait_for_its_job_is_settled(db, holder):
    job = db.insert()
    [run] = db.scan()
    locker = db.connect()
    locker.execute(f"begin; select from wake.jobs where id = {job.id} for update")
    db.finish(run)
    assert blocks(db, "select from wake.scan('test')") < 100

    locker.execute("commit")
    db.scan()

    assert job.status == "succeeded" and has_bookmark(db)


def test_an_edit_that_bypasses_the_triggers_is_seen_when_the_bookmark_expires(db, clock, holder):
    job = db.insert(next_due_at="2030-01-01Z")
    assert claimed(db) == claimed(db) == []
    job.update_without_triggers(next_due_at="2020-01-01Z")

    clock.advance("1 second")

    assert claimed(db) == [job.id]


def test_scans_do_without_a_bookmark_again_once_the_snapshot_has_gone(db, clock, holder):
    holder.execute("commit")
    db.execute("vacuum full wake.jobs")
    clock.advance("1 second")
    db.scan()

    assert not has_bookmark(db)


def test_a_bookmark_survives_a_change_of_date_style_and_zone(db, holder):
    job = db.insert(next_due_at="2027-01-04 08:00:00.5Z")
    db.execute("set datestyle = 'SQL, DMY'; set timezone = 'Asia/Kolkata'")
    db.execute("select from wake.scan('test')")
    db.execute("set datestyle = 'ISO, MDY'; set timezone = 'UTC'")

    assert db.value("select extract(epoch from wake.next_scan_in())") == 0.5 and job.status == "pending"
