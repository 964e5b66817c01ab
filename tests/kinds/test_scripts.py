"""A script that runs outside a transaction does not repeat what it has committed."""

import pytest

from pgwake.kinds.sql import needs
from support.database import eventually

WRITE = "insert into t values (1)"


@pytest.fixture(autouse=True)
def table(db):
    db.execute(f"create table t (n int); create function write() returns void language sql as '{WRITE}'")


def test_a_failure_after_rows_were_committed_gives_up_and_any_other_is_retried(db, pgwake):
    gives_up = [
        f"{WRITE}; vacuum nosuch",
        "select write(); vacuum t; select 1 / 0",
        f"begin; {WRITE}; commit; select 1 / 0",
        f"begin; {WRITE}; commit and chain; select 1 / 0",
        f"{WRITE}; begin",
    ]
    is_retried = [
        "vacuum t; set work_mem = '8MB'; select 1; vacuum nosuch",
        f"begin; {WRITE}; select 1 / 0; commit",
        f"begin; {WRITE}; rollback; vacuum nosuch",
        "drop index concurrently if exists i; create index concurrently i on t (nosuch)",
        "insert into t values (1 / 0); vacuum t",
    ]
    jobs = [db.insert(command=command) for command in gives_up + is_retried]
    jobs.append(db.insert(command=gives_up[0], args={"transaction": False}))
    pgwake.sweep()

    assert [job.status for job in jobs] == ["failed"] * len(gives_up) + ["pending"] * (len(is_retried) + 1)
    assert db.value("select count(*) from t") == len(gives_up) + 1
    assert jobs[0].last_error.startswith('relation "nosuch" does not exist')
    assert "set args.transaction to false" in jobs[0].last_error
    assert "already committed" in db.value("select detail from wake.events where job_id = %s", jobs[0].id)


@pytest.mark.parametrize(("stop", "status"), [("timeout", "timed_out"), ("shutdown", "lost")])
def test_being_stopped_in_a_later_statement_gives_up_too(db, clock, pgwake, stop, status):
    job = db.insert(command=f"{WRITE}; vacuum t; select pg_sleep(600)", timeout="1 hour")
    runner = pgwake.start("run", "--grace", "0")
    eventually(lambda: db.rows("select from pg_stat_activity where query = 'select pg_sleep(600)'"))
    clock.advance("2 hours") if stop == "timeout" else runner.popen.terminate()

    eventually(lambda: job.status == "failed")
    assert ([run.status for run in job.runs], db.value("select count(*) from t")) == ([status], 1)


@pytest.mark.parametrize(
    ("command", "needs_none"),
    [
        ("repack (concurrently) t", True),
        ("REPACK (VERBOSE, CONCURRENTLY true) t", True),
        ("repack", True),
        ("repack (concurrently false) t", False),
        ("repack t", False),
    ],
)
def test_repack_is_known_to_need_no_transaction(command, needs_none):
    assert bool(needs.read(command, standard_strings=True).reason) == needs_none
