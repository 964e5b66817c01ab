"""set_progress, in SQL and in handlers, and wake.note_progress."""

import math
import threading
from datetime import timedelta

import psycopg
import pytest

import pgwake
from pgwake.kinds import handler_registry
from support.database import eventually
from support.long_work import begin, commit, turn

LOCKS = """select count(*) from pg_locks where locktype = 'advisory'
           and database = (select oid from pg_database where datname = current_database())"""


def headway(db):
    return db.rows("select progress, eta from wake.job_status")[0]


@pytest.mark.parametrize("way", ["a runner", "no transaction", "wake.work"])
@pytest.mark.parametrize("ending", ["select 1", "select 1/0"])
def test_others_see_a_sql_jobs_progress_before_it_commits_and_no_lock_is_left(db, way, ending):
    db.execute("create table gate (); create table seen (locks bigint)")
    job = db.insert(
        command=f"select wake.set_progress(n, 40) from generate_series(1, 10) n; table gate; {ending}",
        args={"transaction": False} if way == "no transaction" else {},
        max_retries=0,
    )
    db.insert(command=f"insert into seen {LOCKS}", after=[str(job.id)], run_when="always")
    holder, caller = db.connect(), db.connect()
    sweep = threading.Thread(
        target=lambda: caller.execute("call wake.work()") if way == "wake.work" else pgwake.run_once(db.dsn)
    )
    with holder.conn.transaction():
        holder.execute("lock gate")
        sweep.start()
        eventually(lambda: db.value("select progress from wake.job_status where job_id = %s", job.id) == 0.25)
    sweep.join()

    assert job.status == ("succeeded" if ending == "select 1" else "failed")
    assert db.value("table seen") == db.value(LOCKS) == 0


def test_the_eta_follows_from_the_time_that_the_work_has_taken(db, clock, member):
    db.insert(name="load", command="select wake.set_progress(1, 4)")
    [run] = db.scan(lease="1 day")
    clock.advance("10 minutes")
    session = db.connect()
    session.execute(f"set application_name = 'pgwake run {run.run_id}'")
    assert headway(db) == (None, None)

    begin(session, run)
    assert headway(member("read")) == (0.25, clock.now + timedelta(minutes=30))
    assert "It has done 25% of its work, and should end at 2027-01-04 08:40:00" in db.value("select wake.why('load')")

    for done, total, progress in [(1, 10, 0.1), (5, 4, 1), (0, 4, 0), (0, 0, 1)]:
        session.execute("select wake.set_progress(%s, %s)", done, total)
        assert headway(db).progress == progress
    commit(session, run)
    db.scan(0)
    assert headway(db) == (None, None)


def test_progress_lasts_from_one_continuation_to_the_next_but_not_to_the_next_slot(db, clock):
    job = db.insert(
        schedule="@hourly",
        next_due_at=clock.now,
        command="""select wake.set_progress(n, 4), case when n < 4 then wake.continue_from(to_jsonb(n), '1 minute') end
                   from coalesce(wake.last_checkpoint()::int + 1, 1) n""",
    )
    turn(db)
    assert headway(db) == (0.25, None)

    clock.advance("1 minute")
    turn(db)
    assert headway(db) == (0.5, clock.now + timedelta(minutes=3))
    job.update(enabled=False)
    assert headway(db) == (0.5, None)
    job.update(enabled=True)

    for _ in range(2):
        clock.advance("1 minute")
        turn(db)
    assert headway(db) == (None, None)
    clock.advance("1 hour")
    assert len(db.scan()) == 1 and headway(db) == (None, None)


def test_a_handler_that_continues_keeps_its_progress(db, monkeypatch):
    monkeypatch.setattr(handler_registry, "registered", {})

    @pgwake.handler("walk")
    def walk(run):
        run.set_progress(3, 4)
        return pgwake.Continue(3, delay="1 hour")

    db.insert(kind="walk")
    pgwake.run_once(db.dsn)

    assert headway(db).progress == 0.75


def test_bad_values_are_refused(db):
    db.insert()
    [run] = db.scan()
    db.execute(f"set wake.run_id = {run.run_id}")
    for done, total in [(-1, 4), (1, -4), (math.nan, 4), (1, math.nan), (math.inf, 4), (1, math.inf), (None, 4)]:
        with pytest.raises(psycopg.errors.InvalidParameterValue, match="HINT"):
            db.execute("select wake.set_progress(%s, %s)", done, total)
        with pytest.raises(pgwake.Error if done is not None else TypeError):
            pgwake.Run().set_progress(done, total)
    db.execute("select wake.set_progress(1e-300, 1e300)")
    pgwake.Run().set_progress(1, 4)


def test_only_a_runs_owner_may_set_its_progress_and_only_a_runner_note_it(db, member):
    owner, stranger, runner = member("write"), member("write"), member("run")
    job = owner.insert()
    [run] = db.scan()
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState):
        owner.execute("select wake.set_progress(1, 2)")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState):
        stranger.execute(f"set wake.run_id = {run.run_id}; select wake.set_progress(1, 2)")
    owner.execute(f"set wake.run_id = {run.run_id}; select wake.set_progress(1, 2)")

    note = f"select wake.note_progress('{{{run.run_id}}}', %s, %s)"
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        stranger.execute(note, ["forged"], None)
    for outputs, shares in [(["a", "b"], None), (None, [-0.5])]:
        with pytest.raises(psycopg.errors.InvalidParameterValue):
            runner.execute(note, outputs, shares)
    runner.execute(note, ["so far"], [0.5])
    runner.execute(note, None, None)
    assert (job.runs[0].output, headway(db).progress) == ("so far", 0.5)
