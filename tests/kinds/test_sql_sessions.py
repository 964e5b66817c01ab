"""What a SQL job's session has seen before it, and what becomes of its work when it is stopped or says too much."""

import asyncio
import os
import sys

import pytest

from pgwake.install.migrate import migrate
from pgwake.kinds.sql import logins
from support.sql_jobs import SqlJobs, in_a_loop, showing, shown, until

PID = "pg_backend_pid()"
FRESH = {"session": "fresh"}


def set_default(db, setting):
    db.execute(f"alter database {db.value('select current_database()')} set {setting}")


def is_blocked(db):
    return db.rows("select from pg_stat_activity where wait_event = 'advisory' and datname = current_database()")


@in_a_loop
async def test_a_session_never_runs_the_same_job_twice(db):
    job = db.insert(command=showing(PID), schedule="@yearly")
    async with SqlJobs(db) as jobs:
        first, another_job, second = (
            shown(await jobs.run(job=job)),
            await jobs.show(PID),
            shown(await jobs.run(job=job)),
        )

    assert first == another_job != second


@in_a_loop
async def test_a_changed_setting_reaches_jobs_however_busy_their_session_is(db, monkeypatch):
    monkeypatch.setattr(logins, "REUSE_SECONDS", 0.3)
    set_default(db, "app.token = 'old'")
    async with SqlJobs(db) as jobs, asyncio.timeout(20):
        assert await jobs.show("current_setting('app.token')") == "old"
        set_default(db, "app.token = 'new'")
        while await jobs.show("current_setting('app.token')") != "new":
            pass

        # Nor is the last session kept for a job that may not have it.
        others = "select from pg_stat_activity where application_name = 'pgwake' and datname = current_database()"
        await until(lambda: not db.rows(others))


@in_a_loop
async def test_a_fresh_session_is_shared_with_no_job_before_or_after(db):
    async with SqlJobs(db) as jobs:
        pids = [await jobs.show(PID, args=args) for args in ({}, FRESH, FRESH, {})]

    assert [pids.count(pid) for pid in pids[1:3]] == [1, 1]


@pytest.mark.parametrize(("args", "rolled_back", "rows"), [({}, True, 0), ({"transaction": False}, False, 1)])
@in_a_loop
async def test_a_stopped_job_says_whether_its_work_was_rolled_back(db, args, rolled_back, rows):
    db.execute("create table effects (); select pg_advisory_lock(1)")
    async with SqlJobs(db) as jobs:
        job = jobs.start("insert into effects default values; select pg_advisory_xact_lock(1)", args=args)
        await until(lambda: is_blocked(db))
        job.cancel()
        outcome = await job

    assert outcome.error.startswith("stopped by the runner")
    assert (outcome.rolled_back, db.value("select count(*) from effects")) == (rolled_back, rows)


@pytest.mark.parametrize(
    ("check", "answers", "recorded", "rolled_back"),
    [("null", True, True, False), ("raise 'no'", True, False, True), ("null", False, False, False)],
    ids=["commits", "refuses", "says nothing"],
)
@in_a_loop
async def test_a_job_that_is_stopped_as_it_commits_goes_by_the_servers_answer(
    db, check, answers, recorded, rolled_back
):
    db.execute(
        f"""create table effects (); select pg_advisory_lock(1);
            create function slow() returns trigger language plpgsql
              as $$ begin perform pg_advisory_xact_lock(1); {check}; return null; end $$;
            create constraint trigger slow after insert on effects initially deferred
              for each row execute function slow()"""
    )
    async with SqlJobs(db) as jobs:
        job = jobs.start("insert into effects default values")
        await until(lambda: is_blocked(db))
        job.cancel()
        if answers:
            db.execute("select pg_advisory_unlock(1)")
        outcome = await job

    assert (bool(outcome.recorded), outcome.rolled_back) == (recorded, rolled_back)


@pytest.mark.parametrize("args", [{}, {"transaction": False}])
@in_a_loop
async def test_the_servers_limits_stand_a_little_above_the_jobs_timeout(db, args):
    async with SqlJobs(db) as jobs:
        limits = [
            await jobs.show("current_setting('statement_timeout')", timeout=timeout, args=args)
            for timeout in ("1 minute", "300 days", None)
        ]

    assert limits == ["61s", "0", "0"]  # the server cannot count to 300 days


@pytest.mark.parametrize("args", [{}, {"transaction": False}])
@in_a_loop
async def test_a_jobs_timeout_replaces_the_transaction_timeout_of_its_role(db, member, args):
    if db.conn.info.server_version < 170000:
        pytest.skip("transaction_timeout came with PostgreSQL 17")
    owner = member("write").role
    db.execute(f"alter role {owner} set transaction_timeout = '300ms'")

    async with SqlJobs(db, db.dsn_for(owner), role=owner) as jobs:
        bound = await jobs.run("select pg_sleep(5)", owner=owner, args=args)
        free = await jobs.run("select pg_sleep(0.4)", owner=owner, args=args, timeout="1 minute")

    assert (bound.status, free.status) == ("failed", "succeeded")
    assert "transaction timeout" in bound.error


def test_a_huge_error_or_notice_is_cut_before_the_runner_copies_it_on(db, pgwake):
    def peak_megabytes(size):
        job = db.insert(
            command=f"""do $$ begin raise notice '%', repeat('é', {size // 2});
                        raise 'no %', repeat('x', {size}) using hint = 'the fix'; end $$""",
            max_retries=0,
        )
        _, _, usage = os.wait4(pgwake.start("run", "--once").popen.pid, 0)
        [run] = job.runs
        assert run.output == f"NOTICE: {'é' * 8000} [... cut]"
        assert run.error.startswith(f"no {'x' * 7997} [... cut] (SQLSTATE P0001)\nHINT: the fix")
        return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)

    set_default(db, "log_min_messages = fatal")
    # libpq alone holds about five copies of a message.
    assert peak_megabytes(20_000_000) < peak_megabytes(100_000) + 20 * 7


@in_a_loop
async def test_a_latin1_database_keeps_a_jobs_notices_as_they_were_raised(new_db):
    db = new_db("template template0 encoding latin1 locale 'C'")
    db.execute("set client_encoding = utf8")
    migrate(db.conn)

    async with SqlJobs(db) as jobs:
        assert await jobs.show("'café'") == "café"
        assert shown(await jobs.run("set client_encoding = latin1;" + showing("'café'"))) == "café"
