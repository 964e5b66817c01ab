"""`pgwake.running`: a runner inside an asyncio application.

The runner has a thread and an event loop of its own, so that a busy application costs it no lease. Async handlers
run on the application's loop, where its pools and clients live.
"""

import asyncio
import concurrent.futures
import contextlib
import logging
import threading
from collections.abc import AsyncIterator, Iterable

from pgwake.runner import service
from pgwake.runner.databases.group import DatabaseGroup
from pgwake.runner.log import to_logger
from pgwake.runner.options import Duration, Options, from_keywords

_SHUT_DOWN_BY = "its application"


@contextlib.asynccontextmanager
async def running(
    dsn: str | None = None,
    *,
    concurrency: int = 10,
    queues: str | Iterable[str] = (),
    environment: str | None = None,
    sql: bool = True,
    allow: str | Iterable[str] = (),
    http_env: str | Iterable[str] = (),
    poll: Duration = "10s",
    lease: Duration = "30s",
    grace: Duration = "25s",
    name: str | None = None,
    trust_owner: str | Iterable[str] = (),
    password_command: str | None = None,
    ping: str | None = None,
) -> AsyncIterator[None]:
    """Run jobs while an `async with` block lasts: `pgwake run` inside an application. It takes no signals.

    It serves the handlers registered so far, logs to the logger "pgwake", and raises `pgwake.Error` if it cannot start.
    On exit, running jobs get `grace` to end, and the rest are handed back.
    """
    options = from_keywords(**locals() | {"dsn": None}, application_loop=asyncio.get_running_loop())
    thread = _RunnerThread(dsn, options)
    try:
        await thread.first_scan()
        yield
    finally:
        await thread.drain()


class _RunnerThread:
    def __init__(self, dsn: str | None, options: Options) -> None:
        self._started: concurrent.futures.Future[tuple[asyncio.AbstractEventLoop, DatabaseGroup]] = (
            concurrent.futures.Future()
        )
        self._is_awaited = True  # whether an error would reach the application at once
        ended: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._ended = asyncio.wrap_future(ended)
        threading.Thread(target=self._serve, args=[dsn, options, ended], name="pgwake-runner", daemon=True).start()

    async def first_scan(self) -> None:
        """That is where a wrong environment, or a lack of access, shows."""
        while not (self._started.done() and self._started.result()[1].is_under_way):
            if self._ended.done():
                return self._ended.result()
            await asyncio.wait([self._ended], timeout=0.01)
        self._is_awaited = False

    async def drain(self) -> None:
        self._is_awaited = True
        self._shut_down()
        try:
            await asyncio.shield(self._ended)
        except asyncio.CancelledError:  # the application will not wait, so hand the jobs back now
            self._shut_down()
            await asyncio.wait([self._ended])
            raise

    def _shut_down(self) -> None:
        """Now, or as soon as the runner has started."""

        def ask(_: object) -> None:
            loop, runner = self._started.result()
            with contextlib.suppress(RuntimeError):  # the loop is closed, because the runner has ended
                loop.call_soon_threadsafe(runner.shut_down, _SHUT_DOWN_BY)

        self._started.add_done_callback(ask)

    def _serve(self, dsn: str | None, options: Options, ended: concurrent.futures.Future[None]) -> None:
        def on_start(runner: DatabaseGroup) -> None:
            self._started.set_result((asyncio.get_running_loop(), runner))

        ended.set_running_or_notify_cancel()
        try:
            with service.logging_to(to_logger, dsn, options) as log:
                service.serve_blocking(dsn, options, log, on_start)
        except BaseException as error:
            if not self._is_awaited:
                logging.getLogger("pgwake").exception("the runner has stopped, and runs no more jobs")
            ended.set_exception(error)
        else:
            ended.set_result(None)
