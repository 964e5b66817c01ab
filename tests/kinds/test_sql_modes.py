"""A job may choose any transaction mode, and its effects still commit only together with its success."""

import pytest

from support.sql_jobs import SqlJobs, in_a_loop, showing, shown, until

MODE = """concat_ws(' ', current_setting('transaction_isolation'), current_setting('transaction_read_only'),
                    current_setting('transaction_deferrable'))"""
WRITES_AND_WAITS = "insert into effects default values; select pg_advisory_xact_lock(1)"
LEVELS = ["repeatable read", "serializable"]


@pytest.fixture(autouse=True)
def effects(db):
    db.execute("create table effects (); grant all on effects to public")
    return lambda: db.value("select count(*) from effects")


async def start_and_hold(db, jobs, level):
    """Start a job that takes its snapshot, writes, and waits for advisory lock 1."""
    db.execute("select pg_advisory_lock(1)")
    job = jobs.start(f"set transaction isolation level {level}; {WRITES_AND_WAITS}")
    await until(
        lambda: db.rows("select from pg_stat_activity where wait_event = 'advisory' and datname = current_database()")
    )
    return job, db.value("select max(id) from wake.runs")


@pytest.mark.parametrize("level", LEVELS)
@in_a_loop
async def test_a_heartbeat_does_not_fail_a_job_that_keeps_one_snapshot(db, effects, level):
    async with SqlJobs(db) as jobs:
        job, run_id = await start_and_hold(db, jobs, level)
        db.execute("select wake.heartbeat(array[%s::bigint], '1 hour'), pg_advisory_unlock(1)", run_id)
        outcome = await job

    assert (outcome.error, effects()) == (None, 1)
    assert db.rows("select status, output from wake.runs") == [("succeeded", "SET\nINSERT 0 1\nSELECT 1")]
    assert (db.scan(), db.value("select status from wake.jobs")) == ([], "succeeded")


@pytest.mark.parametrize("level", LEVELS)
@in_a_loop
async def test_a_job_whose_snapshot_still_shows_a_lease_that_has_ended_is_rolled_back(db, effects, level):
    async with SqlJobs(db) as jobs:
        job, run_id = await start_and_hold(db, jobs, level)
        db.execute("select wake.finish(%s, 'taken over')", run_id)
        db.execute("select pg_advisory_unlock(1)")
        outcome = await job

    assert (outcome.rolled_back, effects(), db.value("select error from wake.runs")) == (True, 0, "taken over")


@in_a_loop
async def test_a_runner_that_dies_just_after_such_a_commit_does_not_make_the_job_run_again(db, clock, effects):
    async with SqlJobs(db) as jobs:
        await jobs.run(
            "set transaction isolation level serializable; insert into effects default values", max_retries=3
        )
    clock.advance("1 hour")

    assert (db.scan(), db.column("select status from wake.runs"), effects()) == ([], ["succeeded"], 1)


@pytest.mark.parametrize("way", ["statement", "role", "database", "trusted role"])
@in_a_loop
async def test_a_job_runs_in_the_mode_that_it_or_its_role_or_database_asks_for(db, member, way):
    writer = member("write")
    holder = f"database {db.value('select current_database()')}" if way == "database" else f"role {writer.role}"
    login = {"trusted": [writer.role]} if way == "trusted role" else {"dsn": writer.dsn, "role": writer.role}

    for mode in (("repeatable read", "off", "off"), ("read committed", "on", "off"), ("serializable", "on", "on")):
        settings = [
            f"transaction_{name} = '{value}'"
            for name, value in zip(("isolation", "read_only", "deferrable"), mode, strict=True)
        ]
        command = showing(MODE)
        if way == "statement":
            command = "".join(f"set {setting};" for setting in settings) + command
        else:
            db.execute(";".join(f"alter {holder} set default_{setting}" for setting in settings))
        async with SqlJobs(db, **login) as jobs:
            assert shown(await jobs.run(command, owner=writer.role)) == " ".join(mode)


@in_a_loop
async def test_a_job_that_turns_read_only_after_it_wrote_is_rolled_back_with_the_fix(db, effects):
    async with SqlJobs(db) as jobs:
        too_late = await jobs.run("insert into effects default values; set transaction read only")
        in_time = await jobs.run("set transaction read only; table effects")

    assert (too_late.status, in_time.status, effects()) == ("failed", "succeeded", 0)
    assert "Start the command with SET TRANSACTION READ ONLY" in too_late.error
