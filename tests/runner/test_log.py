"""The log's lines, and what happens when nobody reads them."""

import json
import signal
import subprocess
import threading
import time
from http.server import HTTPServer, SimpleHTTPRequestHandler

from pgwake import Run
from pgwake.runner.log import BackgroundHandler, JsonFormatter, Log, TextFormatter
from support.database import eventually
from support.processes import PGWAKE

NOISY = """
import logging, pgwake

logging.basicConfig(level=logging.DEBUG)
pgwake.handler("log")(lambda run: logging.info("x" * 1_000_000))
pgwake.handler("print")(lambda run: print("x" * 1_000_000))
"""


class Reader(BackgroundHandler):
    def __init__(self, formatter):
        self.lines = []
        self.reading = threading.Event()
        super().__init__(lambda record: self.reading.wait() and self.lines.extend(formatter.format(record).split("\n")))

    def read_all(self):
        self.reading.set()
        self.end(time.monotonic() + 20)
        return self.lines


def test_both_formats_tell_the_same_events_and_neither_shows_a_secret():
    text, as_json = Reader(TextFormatter()), Reader(JsonFormatter())
    for reader in (text, as_json):
        log = Log(reader, ["hunter2"])
        log.runs([(Run(name="a b"), "succeeded", 0.25, None)])
        log.runs([(Run(job_id=7), "failed", 1, "hunter2 or password=other\nsecond line")])

    assert [line.split(" ", 1)[1] for line in text.read_all()] == [
        'info run job="a b" status=succeeded duration=0.250s run_id=1',
        'warning run job=7 status=failed duration=1.000s run_id=1 job_id=7 attempt=1 error="*** or password=***"',
    ]
    assert [(line["level"], line["job"], line.get("error")) for line in map(json.loads, as_json.read_all())] == [
        ("info", "a b", None),
        ("warning", "7", "*** or password=***"),
    ]


def test_lines_beyond_the_backlog_are_dropped_and_counted(monkeypatch):
    monkeypatch.setattr("pgwake.runner.log.BACKLOG", 10)
    reader = Reader(TextFormatter())
    for n in range(25):
        Log(reader).info("adopted", job=n)

    *kept, last = reader.read_all()
    assert (len(kept) in (10, 11), f"warning log_dropped lines={25 - len(kept)}" in last) == (
        True,
        True,
    )  # one is in hand


def test_jobs_run_and_the_runner_exits_though_nobody_reads_its_output(db, pgwake, tmp_path):
    """One handler blocks while it holds the lock of Python's log, and another while it holds that of sys.stdout."""
    (tmp_path / "noisy.py").write_text(NOISY)
    command = [PGWAKE, "run", "--import", "noisy", "--allow", "http,shell", "--grace", "0"]
    with (
        HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as web,
        subprocess.Popen(
            command, env=pgwake.env, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as runner,
    ):
        threading.Thread(target=web.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{web.server_port}/"
        try:
            blocked = [db.insert(kind="log"), db.insert(kind="print")]
            eventually(lambda: all(job.status == "running" for job in blocked))
            for values in ({}, {"kind": "shell", "command": "true"}, {"kind": "http", "command": url}):
                job = db.insert(**values)
                eventually(lambda job=job: job.status == "succeeded")

            assert [job.status for job in blocked] == ["running", "running"]
            runner.send_signal(signal.SIGTERM)
            assert runner.wait(20) == 0
            assert [job.status for job in blocked] == ["pending", "pending"]
        finally:
            runner.kill()
            web.shutdown()
