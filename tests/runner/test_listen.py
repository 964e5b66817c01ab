"""`pgwake run --listen` and `--log-format json`."""

import json
import re
import signal
import socket

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.database import eventually


def listening(pgwake, *options):
    runner = pgwake.start("run", "--listen", "127.0.0.1:0", "--poll", "100ms", *options)
    runner.wait_for("listening")
    address = re.search(r"127\.0\.0\.1:\d+", runner.log)[0]
    client = httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=20)
    eventually(lambda: client.get("/healthz").status_code == 200)
    return runner, client


def test_metrics_are_served_for_prometheus(db, pgwake):
    job = db.insert(name="report", schedule="@yearly", execute_at="2020-01-01")
    runner, client = listening(pgwake)
    eventually(lambda: job.last_succeeded_at)

    response = client.get("/metrics?from=test")

    families = {family.name: family for family in text_string_to_metric_families(response.text)}
    [success] = families["pgwake_job_last_success_timestamp_seconds"].samples
    assert success.value == pytest.approx(job.last_succeeded_at.timestamp(), abs=0.001)
    assert response.headers["content-type"] == "text/plain; version=0.0.4; charset=utf-8"
    assert client.head("/healthz").status_code == 200
    assert client.get("/other").status_code == 404
    runner.signal(signal.SIGTERM)
    assert runner.wait() == 0


def test_healthz_fails_while_scans_have_stopped(db, pgwake):
    _, client = listening(pgwake, "--lease", "500ms")

    db.execute("update wake.settings set environment = 'elsewhere'")
    eventually(lambda: client.get("/healthz").status_code == 503)
    db.execute("update wake.settings set environment = null")

    assert eventually(lambda: client.get("/healthz").text == "ok\n")


def test_a_failed_scrape_is_logged_and_tells_the_client_nothing(db, pgwake):
    runner, client = listening(pgwake)
    db.execute("drop function wake.metrics")

    response = client.get("/metrics")

    assert (response.status_code, "wake." in response.text) == (503, False)
    runner.wait_for("metrics_failed")
    assert client.get("/healthz").status_code == 200


def test_a_bad_or_taken_address_is_refused_before_any_job_runs(db, pgwake):
    job = db.insert()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for address in ("9464", "127.0.0.1:99999", f"127.0.0.1:{taken.getsockname()[1]}"):
            result = pgwake("run", "--once", "--listen", address)
            assert result.returncode == 1
            assert result.stderr.startswith(f"pgwake: cannot listen on '{address}'")

    assert job.runs == []


def test_a_json_log_has_one_object_a_line(db, pgwake):
    db.insert(name='two\n"lines"')
    db.insert(name="bad", command="select 1 / 0", max_retries=0)

    lines = [json.loads(line) for line in pgwake.sweep("--log-format", "json").splitlines()]

    assert all({"time", "level", "event"} <= set(line) for line in lines)
    assert {(line["job"], line["status"], line["level"]) for line in lines if line["event"] == "run"} == {
        ('two\n"lines"', "succeeded", "info"),
        ("bad", "failed", "warning"),
    }
