"""A live SQL run's backend, and the locks that it waits for."""

import threading

import pytest

import pgwake
from support.database import eventually

WAIT = "select pg_advisory_xact_lock(7)"


def live_run(job):
    """Once it waits for a lock."""
    waits = "select r.* from wake.runs r join pg_locks using (pid) where job_id = %s and not granted"
    return eventually(lambda: job.db.rows(waits, job.id))[0]


@pytest.fixture
def held(db):
    """Starts a sweep beside a session that holds the lock of WAIT. Calling `release` lets the sweep end."""
    holder, threads = db.connect(), []
    holder.execute("set application_name = 'psql'; select pg_advisory_lock(7)")

    def start(sweep):
        threads.append(threading.Thread(target=sweep))
        threads[-1].start()

    def release():
        holder.execute("select pg_advisory_unlock_all()")
        for thread in threads:
            thread.join()

    holder.start, holder.release = start, release
    yield holder
    release()


@pytest.mark.parametrize("way", ["a runner", "no transaction", "wake.work"])
def test_a_live_run_shows_its_backend_and_why_names_what_it_waits_for(db, held, member, way):
    job = db.insert(name="load", command=WAIT, args={"transaction": False} if way == "no transaction" else {})
    caller = db.connect()
    held.start(lambda: caller.execute("call wake.work()") if way == "wake.work" else pgwake.run_once(db.dsn))

    run = live_run(job)

    assert db.value("select application_name from pg_stat_activity where pid = %s", run.pid) == f"pgwake run {run.id}"
    reader, blocker = member("read"), held.conn.info.backend_pid
    assert reader.value("select pid from wake.runs") == run.pid
    for why in (db.value("select wake.why('load')"), reader.value("select wake.why('load')")):
        assert why.startswith(f'Job "load" waits for a lock behind backend {blocker} (role "')
        assert 'application "psql"' in why and f"in backend {run.pid}" in why
        assert f"select pg_terminate_backend({blocker});" in why
    held.release()
    assert [(run.status, run.pid) for run in job.runs] == [("succeeded", None)]


def test_wake_work_gives_its_caller_its_own_name_back_however_a_job_ends(db):
    db.execute("set application_name = 'mine'")
    for command in ["select 1", "select 1/0", "set application_name = 'other'", "do $$ begin execute 'select'; end $$"]:
        db.insert(command=command, max_retries=0)
        db.execute("call wake.work()")
        assert db.value("show application_name") == "mine"


def test_a_session_that_merely_takes_the_name_is_not_shown(db, member):
    owner, stranger = member("write"), member("write")
    owner.insert()
    [run] = db.scan()

    stranger.execute(f"set application_name = 'pgwake run {run.run_id}'")
    assert db.value("select pid from wake.runs") is None
    owner.execute(f"set application_name = 'pgwake run {run.run_id}'")
    assert db.value("select pid from wake.runs") == owner.conn.info.backend_pid


def test_the_hint_of_long_running_ends_the_session_at_the_head_of_the_line(db, clock, held):
    first, second = db.insert(command=WAIT), db.insert(command=WAIT)
    for job, run in zip([first, second], db.scan(lease="1 day"), strict=True):
        session = db.connect()
        session.execute(f"set application_name = 'pgwake run {run.run_id}'")
        held.start(lambda session=session: session.execute(WAIT))
        live_run(job)
    clock.advance("2 hours")
    problem = "select detail, hint from wake.problems where problem = 'long_running' and job_id = %s"

    [(detail, hint)] = db.rows(problem, second.id)
    assert "waits for a lock behind" in detail and f"run {first.runs[0].id} of job {first.id}" in detail
    assert hint.startswith(f"select pg_terminate_backend({held.conn.info.backend_pid});")

    held.release()
    assert db.rows(problem, second.id)[0].hint.startswith(f"select wake.cancel({second.id});")
