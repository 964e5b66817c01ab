"""Settings and states that real databases have, and that a scheduler's author does not."""

import contextlib
from datetime import timedelta

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from support.database import Database, eventually, utc
from support.ledger import Ledger
from support.receiver import receiving
from support.servers import private_server
from support.sites import site

SETTINGS = {
    "serializable": ["default_transaction_isolation = serializable"],
    "short timeouts": [
        "statement_timeout = '500ms'",
        "idle_in_transaction_session_timeout = '500ms'",
        "idle_session_timeout = '10s'",
    ],
    "no search path, and foreign formats": [
        "search_path = ''",
        "timezone = 'Pacific/Chatham'",
        "datestyle = 'SQL, DMY'",
        "intervalstyle = sql_standard",
        "standard_conforming_strings = off",
        "client_min_messages = error",
    ],
}

SHIFTED_CLOCK = """
import datetime, time

real_time, real_datetime = time.time, datetime.datetime

class Shifted(real_datetime):
    @classmethod
    def now(cls, tz=None):
        return real_datetime.fromtimestamp(time.time(), tz)

time.time = lambda: real_time() + {seconds}
time.time_ns = lambda: int(time.time() * 1e9)
datetime.datetime = Shifted
"""


def set_defaults(db, *settings):
    """For later connections. The test's own keeps what it has."""
    for setting in settings:
        db.execute(f"alter database {db.value('select current_database()')} set {setting}")


def not_successes(db):
    return db.rows("select status, error from wake.runs where status not in ('succeeded', 'running')")


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
def test_a_databases_defaults_disturb_neither_migrate_nor_runners(new_db, command, settings):
    db = new_db()
    set_defaults(db, *settings)
    pgwake = command(db.dsn)
    migrated = pgwake("migrate")
    assert migrated.returncode == 0, migrated.stderr
    # Too short for migrate, which needs one round trip after its BEGIN to lift it. A runner needs none.
    set_defaults(db, "idle_in_transaction_session_timeout = '1ms'")
    ledger = Ledger(db)
    runners = [pgwake.start("run", "--poll", "200ms") for _ in range(2)]
    eventually(lambda: db.value("select count(*) from wake.runners") == 2)

    ledger.add("one-off", 200)
    ledger.add("recurring", 3, every=1)
    stray = db.insert_without_triggers(schedule="0 9 29 2 *", timezone="Asia/Tokyo")

    ledger.wait_until_paid()
    assert ledger.audit() == {}
    assert not_successes(db) == []
    assert stray.next_due_at == db.value("select wake.next_slot('0 0 29 2 *')")
    eventually(lambda: any(" adopted " in runner.log for runner in runners))
    assert [line for runner in runners for line in runner.log.splitlines() if " warning " in line] == []


def test_statement_timeout_binds_a_command_without_a_timeout_and_never_the_scheduler(db, pgwake):
    bound = db.insert(command="select pg_sleep(5)", max_retries=0)
    free = db.insert(command="select pg_sleep(0.5)", timeout="1 minute")
    db.execute(
        "create or replace function wake.now() returns timestamptz language sql volatile "
        "as $$ select clock_timestamp() from pg_sleep(case when current_query() ~ 'heartbeat|scan' then 0.11 "
        "else 0 end) $$"
    )
    set_defaults(db, "statement_timeout = '100ms'")

    pgwake.sweep()

    assert (bound.status, free.status) == ("failed", "succeeded")
    assert "statement timeout" in bound.last_error


def test_a_dropped_owner_fails_its_own_jobs_and_no_others(db, pgwake, role):
    gone = role("gone")
    orphans = [db.insert(owner=gone, max_retries=0), db.insert(owner=gone, max_retries=0, kind="shell", command="true")]
    waiting = db.insert(owner=gone, schedule="@yearly")
    other = db.insert()
    db.execute(f"drop role {gone}")

    pgwake.sweep("--allow", "shell")

    assert [job.status for job in (*orphans, other)] == ["failed", "failed", "succeeded"]
    assert all(gone in job.last_error and "owner" in job.last_error for job in orphans)
    assert db.column("select problem from wake.problems where job_id = %s", waiting.id) == ["missing_owner"]
    waiting.update(owner=db.value("select current_user"))
    assert db.column("select problem from wake.problems where job_id = %s", waiting.id) == []


def fill_the_server(db):
    """Takes all of 8 connections but the two that a runner keeps. It has others for a moment, which must not count."""
    others = []
    ours = "select count(*) from pg_stat_activity where backend_type ~ 'client' and application_name = ''"

    def is_full():
        with contextlib.suppress(psycopg.OperationalError):
            others.append(db.connect())
        return db.value(ours) == 6

    eventually(is_full)
    return others


def test_a_full_server_makes_sql_jobs_wait_and_not_fail(cleanup, command):
    server = cleanup(private_server({"max_connections": 8, "superuser_reserved_connections": 0}))
    db = cleanup(site(server))
    ledger = Ledger(db)
    runner = command(db.dsn).start("run", "--concurrency", 40, "--import", "support.fault_handlers")
    eventually(lambda: db.rows("select from wake.runners"))
    others = fill_the_server(db)

    ledger.add("sql", 30, max_retries=0)
    handler = db.insert(kind="note")
    eventually(lambda: handler.ended_runs and "too many clients" in (server.data / "server.log").read_text())
    assert len(ledger) == 0
    others.pop().close()

    ledger.wait_until_paid()
    assert len(ledger) == 30
    assert not_successes(db) == []
    assert runner.popen.poll() is None


def test_an_alert_tells_that_a_full_server_holds_sql_jobs_up_and_then_that_they_ran(cleanup, command):
    server = cleanup(private_server({"max_connections": 8, "superuser_reserved_connections": 0}))
    db, receiver = cleanup(site(server)), cleanup(receiving())
    db.execute("select wake.alert('hook', %s, every => '1 second')", receiver.url)
    command(db.dsn).start("run", "--allow", "http")
    eventually(lambda: db.rows("select from wake.history"))
    fill_the_server(db)
    job = db.insert(name="report", max_retries=0)
    [message] = eventually(lambda: receiver.messages, 30)
    assert [(item["job_name"], item["problem"]) for item in message["new"]] == [("report", "cannot_run")]
    assert "too many clients" in message["text"] and "too many clients" in db.value("select wake.why('report')")

    db.close_others()
    eventually(lambda: receiver.messages[-1]["resolved"])
    assert (job.status, db.rows("table wake.problems")) == ("succeeded", [])


@pytest.mark.parametrize("seconds", [300, -300])
def test_a_runners_own_clock_decides_nothing(db, pgwake, tmp_path, seconds):
    (tmp_path / "sitecustomize.py").write_text(SHIFTED_CLOCK.format(seconds=seconds))
    began = db.value("select wake.now()")
    due = db.insert(command="select pg_sleep(0.6)", timeout="1 minute")
    not_due = db.insert(next_due_at=began + timedelta(minutes=4))

    log = pgwake.sweep(env={"PYTHONPATH": str(tmp_path)})

    [run] = due.runs
    [logged_at] = [line.split()[0] for line in log.splitlines() if " info run " in line]
    assert abs((utc(logged_at) - run.finished_at).total_seconds() - seconds) < 100, "its clock was not shifted"
    assert run.status == "succeeded"
    assert began < run.started_at < run.finished_at < db.value("select wake.now()")
    assert not_due.runs == []


def test_two_runners_with_one_name_do_not_take_each_others_runs(db, pgwake):
    ledger = Ledger(db)
    db.execute("select pg_advisory_lock(1)")
    held = db.insert(command="select pg_advisory_xact_lock(1)")
    first = pgwake.start("run", "--name", "twin", "--concurrency", 2)
    eventually(lambda: held.status == "running")
    ledger.add("one-off", 100, lasting=0.05)

    second = pgwake.start("run", "--name", "twin")
    second.wait_for("status=succeeded")
    second.popen.terminate()
    assert second.wait() == 0
    db.execute("select pg_advisory_unlock(1)")

    ledger.wait_until_paid()
    first.wait_for(f"job={held.id} status=succeeded")
    assert ledger.audit() == {}
    assert not_successes(db) == []


@pytest.mark.parametrize(("encoding", "byte"), [("SQL_ASCII", "e9"), ("WIN1252", "81")])
def test_text_that_has_no_form_in_utf8_fails_only_its_own_job(new_db, command, cleanup, encoding, byte):
    dsn = new_db(f"template template0 encoding '{encoding}' locale 'C'").dsn
    pgwake = command(dsn)
    migrated = pgwake("migrate")
    assert migrated.returncode == 0, migrated.stderr
    db = cleanup(contextlib.closing(Database(make_conninfo(dsn, client_encoding="UTF8"))))
    db.execute(
        "insert into wake.jobs (command, max_retries) values ('select 1 -- ' || convert_from(%s, %s), 0)",
        bytes.fromhex(byte),
        encoding,
    )
    other = db.insert(schedule="0 9 * * MON", execute_at="2020-01-01")

    pgwake.sweep()

    assert [run.status for run in other.runs] == ["succeeded"]
    assert db.rows("select from wake.due") == []
