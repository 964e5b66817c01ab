"""pgwake.running: a runner inside an application."""

import asyncio
import logging
import signal
import threading

import pytest
from psycopg.conninfo import make_conninfo

import pgwake
from pgwake.kinds import handler_registry
from pgwake.runner.loop import Loop
from support.database import eventually


@pytest.fixture(autouse=True)
def handlers_of_this_test_only():
    with handler_registry.replaceable():
        yield


def runner_threads():
    return [thread for thread in threading.enumerate() if thread.name == "pgwake-runner"]


def test_async_handlers_run_on_the_loop_of_the_application_and_no_signal_is_taken(db):
    async def main():
        inbox = asyncio.Queue()

        @pgwake.handler("mail")
        async def mail(run):
            await inbox.put((run.args, asyncio.get_running_loop()))

        before = [signal.getsignal(number) for number in signal.Signals]
        async with pgwake.running(db.dsn):
            pgwake.enqueue(db.conn, "mail", {"to": "ada"})
            assert await inbox.get() == ({"to": "ada"}, asyncio.get_running_loop())
            assert [signal.getsignal(number) for number in signal.Signals] == before

    asyncio.run(main())

    assert db.column("select status from wake.runs") == ["succeeded"]
    eventually(lambda: not runner_threads())


def test_the_runner_goes_on_while_the_application_blocks_its_loop(db):
    async def main():
        async with pgwake.running(db.dsn):
            job = db.insert()
            eventually(lambda: job.status == "succeeded")

    asyncio.run(main())


def test_on_exit_a_running_job_ends_and_no_other_starts(db, caplog):
    caplog.set_level(logging.INFO, "pgwake")

    async def main():
        started = asyncio.Event()

        @pgwake.handler("slow")
        async def slow(run):
            started.set()
            while "draining" not in caplog.text:
                await asyncio.sleep(0.01)

        pgwake.enqueue_many(db.conn, "slow", [1, 2])
        async with pgwake.running(db.dsn, concurrency=1):
            await started.wait()
            raise KeyError("the application failed")

    with pytest.raises(KeyError):
        asyncio.run(main())

    assert db.column("select status from wake.jobs order by id") == ["succeeded", "pending"]


@pytest.mark.parametrize("impatience", ["grace", "cancel"])
def test_a_job_that_outlasts_the_exit_is_handed_back(db, impatience):
    async def main():
        started = asyncio.Event()

        @pgwake.handler("endless")
        async def endless(run):
            started.set()
            await asyncio.Event().wait()

        pgwake.enqueue(db.conn, "endless")
        async with asyncio.timeout(None) as patience:
            async with pgwake.running(db.dsn, grace="1h" if impatience == "cancel" else 0):
                await started.wait()
                if impatience == "cancel":
                    patience.reschedule(0)

    if impatience == "cancel":
        with pytest.raises(TimeoutError):
            asyncio.run(main())
    else:
        asyncio.run(main())

    reason = "the runner was shut down by its application before the run ended"
    assert db.rows("select status, error from wake.runs") == [("lost", reason)]
    assert db.rows("select status, retries from wake.jobs") == [("pending", 0)]


def test_a_runner_that_cannot_start_raises_before_the_block(db, member):
    async def enter(dsn, **options):
        async with pgwake.running(dsn, **options):
            return "entered"

    db.execute("update wake.settings set environment = 'production'")
    with pytest.raises(pgwake.Error, match="environment"):
        asyncio.run(enter(db.dsn))
    with pytest.raises(pgwake.Error, match="permission denied"):
        asyncio.run(enter(member("write").dsn, environment="production"))
    with pytest.raises(pgwake.Error, match="does not exist"):
        asyncio.run(enter(make_conninfo(db.dsn, dbname="missing")))

    assert asyncio.run(enter(member("run").dsn, environment="production")) == "entered"


def test_a_start_that_is_cancelled_leaves_no_runner(db):
    async def main():
        async with asyncio.timeout(0), pgwake.running(db.dsn):
            await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        asyncio.run(main())

    eventually(lambda: not runner_threads())


def test_a_runner_that_dies_says_so_at_once_and_raises_on_exit(db, caplog, monkeypatch):
    async def main():
        async with pgwake.running(db.dsn, poll="20ms"):
            monkeypatch.setattr(Loop, "_ask_for_workers", lambda _: 1 / 0)
            eventually(lambda: "runs no more jobs" in caplog.text)

    with pytest.raises(ZeroDivisionError):
        asyncio.run(main())
