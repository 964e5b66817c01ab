"""Puts a runner together from its options, and runs it on an event loop of its own."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from pgwake.database import connection
from pgwake.errors import Error
from pgwake.kinds import handler_registry
from pgwake.kinds.base import Kind
from pgwake.kinds.handlers import Handlers
from pgwake.kinds.shell import Shell
from pgwake.runner.databases.group import DatabaseGroup, Summary
from pgwake.runner.log import BackgroundHandler, Log, libraries_silent_in_this_thread, to_logger
from pgwake.runner.options import Duration, Options, from_keywords

OnStart = Callable[[DatabaseGroup], None]

_NAMES_IN_MESSAGES = {"user": "PGUSER", "dbname": "PGDATABASE", "host": "PGHOST"}


def secrets(dsn: str | None, options: Options) -> list[str]:
    """The values that must reach neither the log nor a shell job."""
    passwords = [connection.parameters(dsn).get("password", ""), os.environ.get("PGPASSWORD", ""), options.ping]
    return [secret for secret in passwords + [os.environ[name] for name in options.http_env] if secret]


def _kinds_but_sql(dsn: str | None, options: Options) -> dict[str, Kind]:
    handlers = handler_registry.current()
    kinds: dict[str, Kind] = dict.fromkeys(handlers, Handlers(handlers, options.application_loop))
    if "shell" in options.allow:
        kinds["shell"] = Shell(secrets(dsn, options))
    if "http" in options.allow:
        from pgwake.kinds.http import Http  # httpx is large, and most runners do without it

        kinds["http"] = Http(options.http_env)
    if not kinds and not options.sql:
        raise Error("this runner serves no kind of job. Import a handler, or allow shell or http.")
    return kinds


async def serve(dsn: str | None, options: Options, log: Log, on_start: OnStart | None = None) -> Summary:
    kinds, ping = _kinds_but_sql(dsn, options), None
    if options.ping:
        from pgwake.runner.duties.ping import Ping  # it needs httpx too

        ping = Ping(options.ping, log)
    runner = DatabaseGroup(connection.parameters(dsn, options.password_command), kinds, ping, options, log)
    await runner.open()
    if on_start:
        on_start(runner)
    return await runner.run()


def serve_blocking(dsn: str | None, options: Options, log: Log, on_start: OnStart | None = None) -> Summary:
    """`serve`, on an event loop of its own."""
    with libraries_silent_in_this_thread(), asyncio.Runner() as runner:
        runner.get_loop().set_exception_handler(
            lambda _, about: log.warning("internal_error", detail=about["message"], error=about.get("exception"))
        )
        # Host names are looked up in these threads. Jobs with slow lookups must leave some for the store's own.
        runner.get_loop().set_default_executor(ThreadPoolExecutor(options.concurrency + 8))
        return runner.run(serve(dsn, options, log, on_start))


@contextlib.contextmanager
def logging_to(write: Callable[[logging.LogRecord], object], dsn: str | None, options: Options) -> Iterator[Log]:
    must_end_by = options.deadline_from_now()
    command = options.password_command
    given = connection.parameters(dsn)
    public = [given.get(key) or os.environ.get(variable, "") for key, variable in _NAMES_IN_MESSAGES.items()]
    handler = BackgroundHandler(write)
    try:
        yield Log(handler, secrets(dsn, options), command.recent if command else list, [*public, *options.trust_owners])
    finally:
        handler.end(must_end_by)


def run_once(
    dsn: str | None = None,
    *,
    max_jobs: int | None = None,
    max_time: Duration | None = None,
    concurrency: int = 10,
    queues: str | Iterable[str] = (),
    environment: str | None = None,
    sql: bool = True,
    allow: str | Iterable[str] = (),
    http_env: str | Iterable[str] = (),
    lease: Duration = "30s",
    grace: Duration = "25s",
    name: str | None = None,
    trust_owner: str | Iterable[str] = (),
    password_command: str | None = None,
    ping: str | None = None,
    expect_every: Duration | None = None,
    databases: str | Iterable[str] = (),
    all_databases: bool = False,
) -> Summary:
    """Do the work that is due now, and return: `pgwake run --once` for a serverless function.

    It serves the handlers registered so far, logs to the logger "pgwake", and raises `pgwake.Error` when no sweep
    could be made. Jobs that fail are counted, not raised. With `databases` or `all_databases`, it sweeps all that it
    can, and then raises if there was one that it could not.
    """
    options = from_keywords(**locals() | {"dsn": None}, once=True)
    with logging_to(to_logger, dsn, options) as log:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:  # called from async code, whose thread cannot run a second loop
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(serve_blocking, dsn, options, log).result()
        return serve_blocking(dsn, options, log)
