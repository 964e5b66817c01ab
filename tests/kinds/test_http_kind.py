import asyncio
import contextlib
import json
import os
import socket
import sys
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import pytest

from pgwake import Error, Run
from pgwake.kinds import http
from support.database import eventually
from support.receiver import receiving, secrets_in


class Endpoint(BaseHTTPRequestHandler):
    """/NNN answers with that status, /hang never answers, and /long goes on for 20 MB."""

    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.server.requests.append(self)
        if self.path == "/hang":
            self.rfile.read(1)
            self.server.hung_up.set()
            return
        self.send_response(200 if self.path == "/long" else int(self.path[1:]))
        if self.headers["X-Retry-After"]:
            self.send_header("Retry-After", self.headers["X-Retry-After"])
        self.send_header("Location", "/200")
        self.send_header("Set-Cookie", "a=b")
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(f"saw {self.headers.get('Authorization')}".encode())
            if self.headers["X-Echo"]:
                self.wfile.write(f" and {quote(self.headers['X-Echo'], safe='')}".encode())
            for _ in range(1000 * (self.path == "/long")):
                self.wfile.write(b"\0\xff" * 10_000)
            self.server.answered_in_full += 1

    def date_time_string(self, timestamp=None):
        return "Mon, 01 Jan 2001 00:00:00 GMT"  # a clock that is far off

    do_GET = do_POST = do_PUT = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def web():
    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as server:
        server.requests, server.hung_up, server.answered_in_full = [], threading.Event(), 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_request_carries_its_method_headers_and_body(db, pgwake, web):
    for args in ({}, {"body": {"a": ["é"]}}, {"method": "put", "body": "é", "headers": {"X-Team": "ops"}}):
        db.insert(kind="http", command=f"{web.url}/200", args=args)
    pgwake.sweep("--allow", "http", "--concurrency", 1)

    bare, as_json, as_text = web.requests
    assert [request.command for request in web.requests] == ["GET", "POST", "PUT"]
    assert (bare.body, json.loads(as_json.body), as_text.body) == ("", {"a": ["é"]}, "é")
    assert (as_json.headers["Content-Type"], as_text.headers["X-Team"]) == ("application/json", "ops")
    assert as_text.headers["Cookie"] is None


def test_only_2xx_succeeds_and_redirects_are_not_followed(db, pgwake, web):
    jobs = [db.insert(kind="http", command=f"{web.url}/{code}", max_retries=0) for code in (202, 302, 404, 500)]
    pgwake.sweep("--allow", "http")

    assert [job.status for job in jobs] == ["succeeded", "failed", "failed", "failed"]
    assert (len(web.requests), jobs[3].last_error) == (4, "HTTP 500 Internal Server Error")
    assert jobs[3].runs[0].output.endswith("saw None")


def test_the_idempotency_key_is_the_same_for_every_attempt_of_an_occurrence(db, clock, pgwake, web):
    db.insert(kind="http", command=f"{web.url}/500", schedule="0 * * * *", max_retries=1)
    for time in ("09:00", "09:01", "10:00"):
        clock.set(f"2027-01-04 {time}Z")
        pgwake.sweep("--allow", "http")

    first, retry, following = (request.headers["Idempotency-Key"] for request in web.requests)
    assert first == retry != following


def test_a_header_reads_only_variables_that_the_operator_listed_and_history_never_shows_them(db, pgwake, web):
    listed, unlisted = (
        db.insert(kind="http", command=f"{web.url}/200", args={"headers": {"Authorization": header}})
        for header in ({"env": "TOKEN", "prefix": "Bearer "}, {"env": "OTHER"})
    )
    pgwake.sweep("--allow", "http", "--http-env", "TOKEN", env={"TOKEN": "hunter2", "OTHER": "x"})

    assert [request.headers["Authorization"] for request in web.requests] == ["Bearer hunter2"]
    assert listed.runs[0].output == "HTTP 200 OK\nsaw Bearer *******"
    assert "--http-env" in unlisted.last_error


def request_through(monkeypatch, url, listed=("HOOK",)):
    """The outcome of a job whose command is env:HOOK, or else the error that it raises."""
    monkeypatch.setenv("HOOK", url)
    try:
        return asyncio.run(http.Http(listed).execute(Run(kind="http", command="env:HOOK")))
    except Error as error:
        return error


def test_a_command_reads_its_url_only_from_a_variable_that_the_operator_listed(monkeypatch):
    with receiving() as receiver:
        assert "--http-env" in str(request_through(monkeypatch, receiver.url, listed=()))
        assert request_through(monkeypatch, receiver.url).output == "HTTP 200 OK"
        assert receiver.paths == ["/hooks/T0KEN?key=q5ecret"]


@pytest.mark.parametrize(
    ("status", "location", "said"),
    [
        (404, "", "HTTP 404 Not Found"),
        (302, "/moved", "redirects are not followed"),
        (302, "http://127.0.0.1:T0KEN", "RemoteProtocolError"),
        ("garbage", "", "RemoteProtocolError"),
    ],
)
def test_no_response_gives_away_a_url_from_a_variable(monkeypatch, status, location, said):
    with receiving() as receiver:
        receiver.status, receiver.location = status, location
        outcome = request_through(monkeypatch, receiver.url)

    assert (said in outcome.error, secrets_in(outcome)) == (True, [])


@pytest.mark.parametrize(
    ("start", "said"),
    [
        ("http://ann7:hunter2@127.0.0.1:{closed}", "Connection refused"),
        ("http://127.0.0.1:hunter2", "not a valid URL"),
        ("http://127.0.0.1:{closed}/\udcff", "not a valid URL"),
        ("http://127.0.0.1:99999", "out of range"),
        ("hunter2://127.0.0.1", "http:// or https://"),
    ],
)
def test_no_failure_to_connect_gives_away_a_url_from_a_variable(monkeypatch, start, said):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ending = str(request_through(monkeypatch, start.format(closed=closed.getsockname()[1]) + "/T0KEN?q5ecret"))

    assert (said in ending, "HOOK" in ending, "127.0.0.1" in ending, secrets_in(ending)) == (True, True, False, [])


def test_other_schemes_and_malformed_headers_send_nothing(db, pgwake, web, tmp_path):
    jobs = [db.insert(kind="http", command=url) for url in (tmp_path.as_uri(), web.url.replace("http", "ftp"))]
    for args in ({"headers": {"A": "b\r\nC: d"}}, {"headers": {"A: b": "c"}}, {"method": "GET /x"}):
        jobs.append(db.insert(kind="http", command=f"{web.url}/200", args=args))
    pgwake.sweep("--allow", "http")

    assert ([job.runs[0].status for job in jobs], web.requests) == (["failed"] * 5, [])
    assert "http:// or https://" in jobs[0].last_error


def test_a_long_response_is_read_to_its_end_and_only_its_start_is_kept(db, pgwake, web):
    job, secret = (db.insert(kind="http", command=url) for url in (f"{web.url}/long", "env:HOOK"))
    pgwake.sweep("--allow", "http", "--http-env", "HOOK", "--concurrency", 1, env={"HOOK": f"{web.url}/long"})

    assert (job.status, secret.runs[0].output) == ("succeeded", "HTTP 200 OK")
    assert job.runs[0].output.endswith("[the rest is cut]")
    eventually(lambda: web.answered_in_full == 2)


def test_numbers_are_sent_as_they_are_stored(db, pgwake, web):
    args = (
        '{"body": {"sum": 12345678901234567.89, "rates": [1.50, 1e-9]}, "headers": {"X-Sum": 0.10000000000000000001}}'
    )
    job = db.insert(kind="http", command=f"{web.url}/200", args=args)
    pgwake.sweep("--allow", "http")

    [request] = web.requests
    assert request.body == db.value("select args ->> 'body' from wake.jobs where id = %s", job.id)
    assert request.headers["X-Sum"] == "0.10000000000000000001"


def test_a_retry_waits_as_long_as_the_server_asks(db, clock, pgwake, web):
    waits = {"120": 120, "Mon, 01 Jan 2001 01:00:00 GMT": 3600, "9" * 400: 86400, "2": 10, "soon": 10, "-5": 10}
    for asked in waits:
        db.insert(kind="http", command=f"{web.url}/429", args={"headers": {"X-Retry-After": asked}})
    pgwake.sweep("--allow", "http")

    starts = db.column("select next_run_at from wake.job_status order by job_id")
    assert starts == [clock.now + timedelta(seconds=seconds) for seconds in waits.values()]


def test_an_escaped_secret_is_masked_and_a_trivial_one_that_was_not_sent_leaves_no_gap(db, pgwake, web):
    job = db.insert(kind="http", command=f"{web.url}/200", args={"headers": {"X-Echo": {"env": "TOKEN"}}})
    pgwake.sweep("--allow", "http", "--http-env", "TOKEN", "--http-env", "PIN", env={"TOKEN": "a/b+c=", "PIN": "200"})

    assert job.runs[0].output == "HTTP 200 OK\nsaw None and ************"


def test_a_cancel_closes_the_request(db, pgwake, web):
    job = db.insert(kind="http", command=f"{web.url}/hang")
    pgwake.start("run", "--allow", "http")
    eventually(lambda: web.requests)
    db.execute("select wake.cancel(%s)", job.id)

    assert web.hung_up.wait(20)
    eventually(lambda: job.status == "cancelled")


def test_a_job_with_no_timeout_gets_the_default(web, monkeypatch):
    monkeypatch.setattr(http, "DEFAULT_TIMEOUT", 0.1)
    outcome = asyncio.run(http.Http([]).execute(Run(kind="http", command=f"{web.url}/hang")))

    assert "no complete response within 0.1 seconds" in outcome.error


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("NO_PROXY", "localhost,fd00::/8"),
        ("ALL_PROXY", "socks5://me:hunter2@127.0.0.1:1080"),
        ("HTTPS_PROXY", "ftp://me:hunter2@127.0.0.1"),
        ("SSL_CERT_FILE", "no/such.pem"),
        ("SSL_CERT_FILE", __file__),
        ("SSL_CERT_DIR", "no/such"),
    ],
    ids=["ipv6 range", "socks", "other scheme", "missing file", "no certificate", "missing folder"],
)
def test_an_unusable_variable_is_named_at_start_up(monkeypatch, variable, value):
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith("SSL_CERT"):
            monkeypatch.delenv(name)
    monkeypatch.setitem(sys.modules, "socksio", None)  # as if httpx's extra for SOCKS were not installed
    http.Http([])

    monkeypatch.setenv(variable, value)
    with pytest.raises(Error, match=f"cannot run http jobs: {variable}") as refusal:
        http.Http([])
    assert "hunter2" not in str(refusal.value)
