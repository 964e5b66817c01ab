"""Alerts from end to end: real runners, a real web server and a real shell command."""

import asyncio
import logging

import pytest

import pgwake as library
from pgwake.kinds import handler_registry
from pgwake.runner.duties import alert_checks, duties
from pgwake.runner.store import Store
from support.database import eventually
from support.fakes import until
from support.receiver import secrets_in

SERVES_THE_HOOK = ["--allow", "http", "--http-env", "HOOK"]


@pytest.fixture(autouse=True)
def alert(db, pgwake, receiver, monkeypatch):
    monkeypatch.setattr(handler_registry, "registered", {})
    monkeypatch.setenv("HOOK", receiver.url)
    pgwake.env["HOOK"] = receiver.url
    return lambda: db.execute("select wake.alert('hook', 'env:HOOK', problems => '{gave_up}')")


def sweep(db, **options):
    return library.run_once(db.dsn, allow="http", http_env="HOOK", **options)


def failing(db, name):
    return db.insert(name=name, command="select 1 / 0", max_retries=0)


def told(receiver):
    return [sorted(item["job_name"] for item in message["new"]) for message in receiver.messages]


def test_one_sweep_tells_of_its_own_failures_by_webhook_shell_and_handler(db, pgwake, receiver, alert, tmp_path):
    (tmp_path / "pager.py").write_text("import pgwake\npgwake.handler('page')(lambda run: run.args['alert']['new'])")
    alert()
    db.execute("select wake.alert('mail', 'cat > mail.txt', kind => 'shell')")
    db.execute("select wake.alert('pager', kind => 'page')")
    failing(db, "billing")

    log = pgwake.sweep(*SERVES_THE_HOOK, "--allow", "shell", "--import", "pager")

    assert told(receiver) == [["billing"]]
    paged = db.value("select output from wake.runs r join wake.jobs j on j.id = job_id where kind = 'page'")
    for text in (receiver.messages[0]["text"], (tmp_path / "mail.txt").read_text(), paged):
        assert "billing" in text and "division by zero" in text
    assert (secrets_in(receiver.paths), secrets_in(db, log)) == (["T0KEN", "q5ecret"], [])


def test_a_receiver_that_is_down_loses_no_news(db, clock, receiver, alert, caplog):
    caplog.set_level(logging.DEBUG)
    alert()
    receiver.status = 503
    for name in ("first", "second"):
        failing(db, name)
        assert sweep(db) == library.Summary(0, 2, 0)
        clock.advance("30 minutes")

    receiver.status = 200
    for _ in range(2):
        sweep(db)
        clock.advance("1 minute")

    assert told(receiver) == [["first", "second"]]
    assert "HTTP 503" in caplog.text
    assert secrets_in(db, caplog.text) == []


def test_two_runners_send_no_message_twice_and_keep_no_connection_for_checks(db, pgwake, receiver, alert):
    runners = [pgwake.start("run", "--poll", "1h", *SERVES_THE_HOOK) for _ in range(2)]
    eventually(lambda: len(db.rows("select from wake.runners")) == 2)
    alert()
    for name in ("first", "second"):
        job = db.insert(name=name, kind="http", command="not a URL", max_retries=0)
        eventually(lambda job=job: job.status == "failed")
        db.execute("select wake.requeue('hook')")
        eventually(lambda name=name: [name] in told(receiver))
        eventually(lambda: not db.rows("select from wake.runs where status = 'running'"))

    assert told(receiver) == [["first"], ["second"]]
    assert not any("alert_check_failed" in runner.log for runner in runners)
    connections = "select count(*) from pg_stat_activity where datname = current_database() and application_name = %s"
    eventually(lambda: db.value(connections, "pgwake") == 4)


def test_a_delivery_waits_neither_for_a_backlog_nor_for_a_free_slot(db, pgwake, receiver):
    db.execute("select wake.alert('hook', 'env:HOOK', problems => '{gave_up}', every => '1 second')")
    failing(db, "billing")
    db.execute("select wake.enqueue('select pg_sleep(600)') from generate_series(1, 50)")
    pgwake.start("run", "--poll", "1h", "--concurrency", 1, *SERVES_THE_HOOK)

    assert eventually(lambda: told(receiver)) == [["billing"]]
    assert db.value("select count(*) from wake.jobs where command ~ 'pg_sleep' and status <> 'pending'") <= 1


def test_a_sweep_that_has_spent_its_max_jobs_still_delivers_and_starts_nothing_else(db, receiver, alert):
    alert()
    failing(db, "billing")
    left = db.insert()

    sweep(db, max_jobs=1)

    assert (told(receiver), left.runs) == ([["billing"]], [])


def test_a_sweep_that_is_busy_until_its_time_is_up_still_delivers(db, receiver, alert):
    alert()
    failing(db, "billing")
    db.sweep(error="disk full")
    db.insert(command="select pg_sleep(600)")

    assert sweep(db, max_time="2s", concurrency=1) == library.Summary(1, 0, 1)
    assert told(receiver) == [["billing"]]


def test_a_long_sweep_delivers_before_its_jobs_are_done(db, receiver, alert, monkeypatch):
    monkeypatch.setattr(duties, "LONGEST_WAIT_FOR_A_CHECK", 0.05)
    alert()
    failing(db, "billing")
    db.sweep(error="disk full")
    library.handler("wait")(lambda run: eventually(lambda: receiver.messages, 10))
    db.insert(kind="wait")

    assert sweep(db, concurrency=1) == library.Summary(2, 0, 0)


def test_an_alert_that_arrives_without_a_notification_is_checked(db, receiver, alert, monkeypatch):
    async def serve():
        async with library.running(db.dsn, allow="http", http_env="HOOK", poll="1h"):
            await until(lambda: len(looks) > 1)
            db.execute("set session_replication_role = replica; update wake.jobs set enabled = true")
            await until(lambda: receiver.messages)

    def look(store):
        looks.append(store)
        return next_check_in(store)

    looks, next_check_in = [], Store.next_check_in
    monkeypatch.setattr(Store, "next_check_in", look)
    monkeypatch.setattr(alert_checks, "LONGEST_WAIT", 0.05)
    alert()
    failing(db, "billing")
    db.sweep(error="disk full")
    db.execute("select wake.requeue('hook')")
    db.execute("set session_replication_role = replica; update wake.jobs set enabled = false where name = 'hook'")

    asyncio.run(asyncio.wait_for(serve(), 30))
    assert told(receiver) == [["billing"]]


def test_a_check_that_hangs_and_then_fails_touches_no_job(db, pgwake, alert):
    db.execute("""
        create or replace function wake.check_alerts(runner text, environment text, due_by timestamptz default null)
        returns boolean language plpgsql as $$ begin perform pg_advisory_xact_lock(1); raise 'broken'; end $$;
        select pg_advisory_lock(1)""")
    alert()
    runner = pgwake.start("run", "--poll", "1h")
    eventually(lambda: db.rows("select from pg_stat_activity where wait_event = 'advisory' and query ~ 'check_alerts'"))
    during = db.insert()
    eventually(lambda: during.status == "succeeded")

    db.execute("select pg_advisory_unlock(1)")
    runner.wait_for("alert_check_failed error=broken")
    after = db.insert()
    eventually(lambda: after.status == "succeeded")


def test_a_receiver_gets_the_alerts_own_body(db, receiver):
    args = {"body": {"content": "ops: {text}"}}
    db.execute("select wake.alert('hook', 'env:HOOK', args => %s, problems => '{gave_up}')", args)
    failing(db, 'a "quoted" {text}')

    sweep(db)

    [message] = receiver.messages
    assert list(message) == ["content"]
    assert message["content"].startswith("ops: pgwake") and 'job `a "quoted" {text}`' in message["content"]
