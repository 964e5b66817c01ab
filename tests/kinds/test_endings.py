"""Handlers decide how their runs end, and every kind of job can have a result. The tests use the pytest plugin."""

import asyncio
import contextlib
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import psycopg
import pytest

import pgwake
from pgwake.testing import databases, fixture, wake, wake_dsn  # noqa: F401
from support.database import Database
from support.receiver import receiving

# ruff: noqa: F811


@pytest.fixture
def _pgwake_template(server_dsn, template):
    return databases.Template(server_dsn, template)


@pytest.fixture
def db(wake):
    wake.travel(datetime(2027, 1, 4, tzinfo=UTC))
    with contextlib.closing(Database(wake.dsn)) as db:
        yield db


@pytest.mark.parametrize("delay", [timedelta(minutes=5), 300, "5 minutes", "5m"])
def test_a_handler_snoozes_past_except_exception_until_its_deadline(db, wake, delay):
    @pgwake.handler("wait")
    def wait(run):
        with contextlib.suppress(Exception):
            raise pgwake.Snooze(delay, give_up_after="8 minutes")

    job = db.insert(kind="wait")
    for pause, statuses in (0, ["snoozed"]), (299, []), (1, ["snoozed"]):
        wake.travel(timedelta(seconds=pause))
        assert [run.status for run in wake.drain()] == statuses

    wake.travel(timedelta(minutes=3))
    with pytest.raises(pgwake.Error, match="its deadline of 2027-01-04 00:08:00 UTC has passed"):
        wake.drain()
    assert job.status == "failed"


def test_a_handler_gives_up_or_skips_even_from_a_task_group(db, wake, caplog):
    async def stop(run):
        raise (pgwake.GiveUp if run.args["fails"] else pgwake.SkipRun)("no \0 way")

    @pgwake.handler("stop")
    async def in_a_group(run):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(stop(run))

    skipper = db.insert(kind="stop", args={"fails": False})
    assert [(run.status, run.output) for run in wake.drain()] == [("skipped", r"no \x00 way")]
    quitter = db.insert(kind="stop", args={"fails": True})
    assert pgwake.run_once(wake.dsn).failed == 1

    assert (skipper.status, quitter.status, quitter.last_error) == ("cancelled", "failed", r"no \x00 way")
    assert [record for record in caplog.records if record.exc_info] == []


def test_a_handler_goes_on_from_its_checkpoint_and_returns_its_result(db, wake):
    @pgwake.handler("count")
    def count(run):
        total = (run.checkpoint or 0) + Decimal("0.10000000000000000001")
        return pgwake.Continue(total) if total < Decimal("0.3") else {"total": total, "day": date(2027, 1, 4)}

    job = db.insert(kind="count")
    runs = wake.drain()

    result = {"total": Decimal("0.30000000000000000003"), "day": "2027-01-04"}
    assert [run.status for run in runs] == ["continued", "continued", "succeeded"]
    assert (runs[0].checkpoint, runs[2].checkpoint) == (None, Decimal("0.20000000000000000002"))
    assert runs[2].result == pgwake.result(db.conn, job.id) == result


def test_drain_stops_a_handler_that_continues_for_ever(db, wake, monkeypatch):
    monkeypatch.setattr(fixture, "MOST_RUNS", 30)
    pgwake.handler("spin")(lambda run: pgwake.Continue(1))
    db.insert(kind="spin")

    with pytest.raises(pgwake.Error, match="stopped after 30 runs"):
        wake.drain()


def test_a_handler_that_is_told_to_stop_keeps_its_progress(db, wake):
    @pgwake.handler("slow")
    def slow(run):
        if run.checkpoint:
            return run.checkpoint
        db.execute("select wake.cancel(%s)", run.job_id)
        while not run.should_stop:
            pass
        return pgwake.Continue("half")

    job = db.insert(kind="slow")
    assert ([run.status for run in wake.drain()], job.status) == (["continued"], "cancelled")
    db.execute("select wake.requeue(%s)", job.id)

    assert [run.result for run in wake.drain()] == ["half"]


@pytest.mark.parametrize(
    ("ending", "complaint"),
    [
        (lambda: pgwake.Continue("x" * 2**21), "checkpoint is larger than 1 MB"),
        (lambda: pgwake.Continue("\0"), "ending is not valid"),
        (lambda: pgwake.Continue(date(2027, 1, 4)), "cannot be written as JSON"),
        (lambda: pgwake.Continue(1, delay=-1), "delay"),
        (lambda: pgwake.Continue(1, delay=[1]), "delay cannot be of type list"),
    ],
)
def test_a_checkpoint_that_cannot_be_kept_fails_the_run(db, wake, ending, complaint):
    pgwake.handler("bad")(lambda run: ending())
    db.insert(kind="bad")

    with pytest.raises(pgwake.Error, match=complaint):
        wake.drain()


@pytest.mark.parametrize(
    "value", ["x" * 2**21, float("nan"), "\0", "\ud800", {(1, 2): 3}], ids=lambda value: ascii(value)[:9]
)
def test_a_result_that_cannot_be_kept_is_a_success_that_raises_when_it_is_read(db, wake, value):
    pgwake.handler("odd")(lambda run: value)
    job = db.insert(kind="odd")
    wake.drain()

    assert job.status == "succeeded"
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="was not kept"):
        pgwake.result(db.conn, job.id)


def test_a_result_is_read_on_an_async_connection_too(db, wake):
    async def read(job):
        async with await psycopg.AsyncConnection.connect(wake.dsn) as conn:
            return await pgwake.result_async(conn, job)

    db.insert(name="answer", command="select wake.set_result('42')")
    assert asyncio.run(read("answer")) is None
    wake.drain()
    assert asyncio.run(read("answer")) == 42


@pytest.mark.parametrize(
    ("form", "command", "result"),
    [
        ("json", """echo busy >&2; echo '{"n": 1}'""", {"n": 1}),
        ("text", "echo busy >&2; echo é", "é\n"),
        ("text", "echo busy >&2", ""),
        ("text", "head -c 1000000 /dev/zero | tr '\\0' x; echo busy >&2", "x" * 1_000_000),
        (None, "echo busy", None),
    ],
    ids=["json", "text", "empty", "large", "none"],
)
def test_a_shell_jobs_result_is_its_standard_output_alone(db, wake, form, command, result):
    db.insert(kind="shell", command=command, args={"result": form})
    [run] = wake.drain(allow="shell")

    assert run.result == result and "busy" in run.output


@pytest.mark.parametrize("form", ["json", "text"])
def test_output_that_is_too_long_is_never_cut_to_a_result(db, wake, form):
    job = db.insert(kind="shell", command="head -c 2000000 /dev/zero | tr '\\0' 1", args={"result": form})
    wake.drain(allow="shell")

    with pytest.raises(psycopg.errors.InvalidParameterValue, match="larger than 1 MB"):
        pgwake.result(db.conn, job.id)


def test_an_http_jobs_result_is_its_whole_response_with_secrets_masked(db, wake, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cr3t-t0ken")
    with receiving() as server:
        server.body = f'{{"pad": "{"x" * 100_000}", "echo": "s3cr3t-t0ken"}}'
        db.insert(kind="http", command=f"http://127.0.0.1:{server.server_port}/", args={"result": "json"})
        [run] = wake.drain(allow="http", http_env="TOKEN")

    assert run.result == {"pad": "x" * 100_000, "echo": "*" * 12} and run.output.endswith("[the rest is cut]")


@pytest.mark.parametrize(("command", "form"), [("env:HOOK", "text"), ("http://127.0.0.1/", "xml")])
def test_a_result_is_refused_for_a_secret_url_or_in_an_unknown_form(db, command, form):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=r"args\.result"):
        db.insert(kind="http", command=command, args={"result": form})
