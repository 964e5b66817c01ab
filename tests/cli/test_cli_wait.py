"""`pgwake wait`, `pgwake.wait`, and --wait on requeue and retry."""

import json
import os
import pty
import signal
import subprocess

import pytest

import pgwake as library
from support.batches import counts, in_batches, make_orders
from support.database import eventually
from support.long_work import settle, turn
from support.processes import PGWAKE


@pytest.mark.parametrize("level", ["run", "write"])
def test_run_does_that_jobs_work_and_no_other_jobs(db, pgwake, member, level):
    owner = member(level)
    db.execute(f"grant create on schema public to {owner.role}")
    make_orders(owner, 500)
    other = owner.insert(priority=100)
    in_batches(owner, max_rows=100)

    result = pgwake("wait", "fill", "--run", "--dsn", owner.dsn)

    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("Succeeded.") and '"rows": 500' in result.stdout
    assert counts(db) == {1: 500}
    assert other.runs == []
    assert db.value("select count(*) from wake.runners") == 0  # so nothing hides that the other job has no runner


def test_run_does_a_parents_children_and_python_gets_the_result(db):
    job = db.insert(command="select wake.spawn('select 1'), wake.set_result('[1]') from generate_series(1, 3)")

    assert library.wait(db.dsn, job.id, timeout="20s", run=True) == [1]
    assert db.column("select status from wake.children(%s)", job.id) == ["succeeded"] * 3


def test_python_raises_for_a_failure_a_timeout_and_an_unknown_job(db):
    job = db.insert(command="select 1/0", max_retries=0)

    with pytest.raises(TimeoutError, match="No live runner"):
        library.wait(db.dsn, job.id, timeout=0)
    with pytest.raises(library.Error, match="division by zero"):
        library.wait(db.dsn, job.id, run=True)
    with pytest.raises(library.Error, match="nope"):
        library.wait(db.dsn, "nope")


def test_run_says_at_once_what_it_cannot_do(db, member):
    owner = member("write")
    db.execute("create table t (n int)")

    with pytest.raises(library.Error, match="kind 'shell'"):
        library.wait(db.dsn, db.insert(kind="shell").id, run=True)
    with pytest.raises(library.Error, match="run level"):
        library.wait(owner.dsn, owner.insert(command="vacuum t").id, timeout=20, run=True)
    db.execute("update wake.settings set environment = 'live'")
    for who in db, owner:
        job = who.insert()
        with pytest.raises(library.Error, match="belongs to environment"):
            library.wait(who.dsn, job.id, timeout=20, run=True)
        library.wait(who.dsn, job.id, timeout=20, run=True, environment="live")
        assert job.status == "succeeded"


def test_a_wait_shows_a_bar_says_why_it_stalls_and_exits_3_at_its_timeout_or_130_when_interrupted(db, pgwake):
    make_orders(db, 100)
    in_batches(db)
    turn(db)
    terminal, its_end = pty.openpty()

    result = subprocess.run([PGWAKE, "wait", "fill", "--timeout", "0"], env=pgwake.env, stderr=its_end, check=False)
    assert result.returncode == 3
    assert os.read(terminal, 1000).startswith(b"\r[###---------------------------] 10%, 0:00:0")
    os.close(terminal)
    os.close(its_end)

    waiting = pgwake.start("wait", "fill")
    waiting.wait_for('Still waiting. Job "fill"')
    assert waiting.log.count("] 10%") == 1
    waiting.signal(signal.SIGINT)
    assert waiting.wait() == 130
    assert "due (10%)" in pgwake("status").stdout


def test_requeue_and_retry_wait_for_the_whole_pass(db, pgwake):
    db.execute("select wake.schedule('root', '@yearly', 'select 1')")
    db.execute("select wake.schedule('step', after => '{root}', command => 'table missing', max_retries => 0)")
    pgwake.start("run")

    failed = pgwake("requeue", "root", "--wait", "--json")
    assert (failed.returncode, json.loads(failed.stdout)["outcome"]) == (1, "failed")
    assert pgwake("wait", "step").returncode == 1

    db.execute("create table missing ()")
    mended = pgwake("retry", "root", "--wait")
    assert mended.returncode == 0
    assert mended.stdout.startswith("Requeued 1 job.") and "Succeeded." in mended.stdout
    assert json.loads(pgwake("retry", "root", "--json").stdout)["retried"] == 0
    assert pgwake("retry", "root", "--timeout", "1s").returncode == 2


def outcome(db, job, since):
    return db.value("select outcome from wake._awaited(%s, %s)", job.id, since)


def test_a_wait_for_a_job_that_is_always_busy_ends_with_the_occurrence_that_it_found(db, clock):
    job = db.insert(schedule="* * * * *", misfire="all")
    clock.advance("5 minutes")
    [run] = db.scan()
    assert outcome(db, job, clock.now) is None

    db.finish(run)
    db.scan()
    assert outcome(db, job, clock.now) == "succeeded"


def test_an_earlier_success_does_not_stand_for_a_request_that_was_cancelled_or_has_yet_to_run(db, clock):
    job = db.insert(schedule="@manual")
    assert outcome(db, job, None) is None
    db.execute("select wake.requeue(%s)", job.id)
    settle(db)
    assert outcome(db, job, None) == "succeeded"

    clock.advance("1 minute")
    db.execute("select wake.requeue(%s)", job.id)
    assert outcome(db, job, clock.now) is None
    db.execute("select wake.cancel(%s)", job.id)
    assert outcome(db, job, clock.now) == "cancelled"


def test_a_wait_ends_if_its_job_is_deleted(db, pgwake):
    job = db.insert()
    waiting = pgwake.start("wait", job.id)
    eventually(
        lambda: db.value(
            "select count(*) from pg_stat_activity where datname = current_database() and query ~ '^\\s*select awaited'"
        )
    )
    db.execute("delete from wake.jobs")

    assert waiting.wait() == 1
    assert "was deleted" in waiting.log
