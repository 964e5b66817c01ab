"""`--ping`, against a real web server."""

import asyncio
import logging
import subprocess
import sys

import pytest

import pgwake as library
from pgwake.runner import service
from pgwake.runner.databases import group
from pgwake.runner.duties import ping
from pgwake.runner.log import Log
from pgwake.runner.options import Options
from support.database import eventually
from support.receiver import secrets_in
from support.sql_jobs import in_a_loop, until


def test_a_sweep_pings_once_and_its_shell_jobs_do_not_inherit_the_url(db, pgwake, receiver):
    job = db.insert(kind="shell", command="env")

    log = pgwake.sweep("--allow", "shell", env={"PGWAKE_PING": receiver.url, "COPY": receiver.url, "OTHER": "seen"})

    assert (receiver.paths, "OTHER=seen" in job.runs[0].output) == (["/hooks/T0KEN?key=q5ecret"], True)
    assert secrets_in(db, log) == []


def test_a_sweep_sends_no_ping_while_the_scheduler_is_paused_or_when_it_fails(db, receiver):
    db.execute("update wake.settings set paused = true")
    library.run_once(db.dsn, ping=receiver.url)
    db.execute("update wake.settings set paused = false, environment = 'production'")
    with pytest.raises(library.Error, match="production"):
        library.run_once(db.dsn, ping=receiver.url)
    assert receiver.paths == []

    library.run_once(db.dsn, ping=receiver.url, environment="production")
    assert len(receiver.paths) == 1


@pytest.mark.parametrize(
    ("status", "said"), [(500, "HTTP 500"), (302, "HTTP 302"), ("garbage", "ProtocolError"), ("hang", "no response")]
)
def test_a_failed_ping_is_one_warning_without_the_url(db, receiver, caplog, monkeypatch, status, said):
    if status == "hang":
        monkeypatch.setattr(ping, "_PATIENCE", 0.1)
    caplog.set_level(logging.DEBUG)
    receiver.status = status

    library.run_once(db.dsn, ping=receiver.url)

    [warning] = [record.message for record in caplog.records if record.levelno >= logging.WARNING]
    assert ("ping_failed" in warning, said in warning, secrets_in(caplog.text)) == (True, True, [])


def test_jobs_run_while_a_ping_hangs(db, pgwake, receiver):
    receiver.status = "hang"
    runner = pgwake.start("run", "--ping", receiver.url)
    eventually(lambda: receiver.paths)

    job = db.insert()

    eventually(lambda: job.status == "succeeded")
    assert "ping_failed" not in runner.log


@in_a_loop
async def test_a_runner_pings_for_as_long_as_it_is_healthy(db, receiver, monkeypatch):
    monkeypatch.setattr(group, "PING_EVERY", 0.1)
    options, runners = Options(ping=receiver.url, poll=0.02, lease=0.2), []
    serving = asyncio.create_task(service.serve(db.dsn, options, Log(logging.NullHandler()), runners.append))
    await until(lambda: len(receiver.paths) >= 2)

    db.execute("update wake.settings set environment = 'elsewhere'")
    await until(runners[0].health_problem)
    sent = len(receiver.paths) + 1  # one may be on its way
    await asyncio.sleep(0.4)
    assert len(receiver.paths) <= sent

    db.execute("update wake.settings set environment = null")
    await until(lambda: len(receiver.paths) > sent)
    runners[0].shut_down("SIGTERM")
    await serving


def test_a_runner_with_no_ping_and_no_http_jobs_does_without_httpx(db, pgwake):
    script = "import sys, pgwake, pgwake.cli.run; pgwake.run_once(); sys.exit('httpx' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", script], env=pgwake.env).returncode == 0


@pytest.mark.parametrize(
    ("body", "said"),
    [("OK (not found)", "not found"), ("OK (rate limited)", "rate limited"), ('{"ok":false}', "not ok")],
)
def test_a_ping_that_the_service_answers_with_200_but_does_not_count_has_failed(db, receiver, caplog, body, said):
    receiver.body = "OK"
    library.run_once(db.dsn, ping=receiver.url)
    assert "ping_failed" not in caplog.text

    receiver.body = body
    library.run_once(db.dsn, ping=receiver.url)
    assert f"did not count the ping ({said})" in caplog.text
