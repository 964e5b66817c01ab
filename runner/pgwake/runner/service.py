"""Puts a runner together from its options: the store, the kinds that it serves, the loop and its duties."""

import asyncio
import contextlib
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from pgwake.database import connection
from pgwake.database.password import PasswordCommand
from pgwake.errors import Error
from pgwake.kinds import handler_registry
from pgwake.kinds.base import Kind
from pgwake.kinds.handlers import Handlers
from pgwake.kinds.shell import Shell
from pgwake.kinds.sql.kind import Sql
from pgwake.runner import startup
from pgwake.runner.duties import Duties
from pgwake.runner.fleet import Fleet
from pgwake.runner.log import Log
from pgwake.runner.log_handlers import BackgroundHandler, ToLogger, libraries_silent_in_this_thread
from pgwake.runner.loop import Runner, Summary
from pgwake.runner.options import Duration, Options, default_name, names, seconds
from pgwake.runner.postgres_store import PostgresStore

Serving = Runner | Fleet
OnStart = Callable[[Serving], None]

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
    must_end_by = deadline(options)
    parameters = connection.parameters(dsn, options.password_command)
    kinds = _kinds_but_sql(dsn, options)
    ping = None
    if options.ping:
        from pgwake.runner.ping import Ping  # it needs httpx too

        ping = Ping(options.ping, log)
    if options.serves_many:
        fleet = Fleet(parameters, kinds, ping, options, log)
        await fleet.open()
        if on_start:
            on_start(fleet)
        return await fleet.run()

    logins = startup.new_logins(parameters, options, log)
    if options.sql:
        kinds["sql"] = Sql(logins, options.lease)
    with contextlib.closing(PostgresStore(parameters, options, log)) as store:
        runner = Runner(store, kinds, options, log, waiting=lambda: logins.waiting)
        logins.on_waiting = runner.wake
        await startup.open_database(store, logins, options, options.max_time or math.inf)
        startup.log_start(log, logins.database, logins, kinds, options)
        if on_start:
            on_start(runner)
        return await Duties(runner, store, logins, ping, options, log).run_beside_the_loop(must_end_by)


def serve_blocking(dsn: str | None, options: Options, log: Log, on_start: OnStart | None = None) -> Summary:
    """`serve`, on an event loop of its own."""
    with libraries_silent_in_this_thread(), asyncio.Runner() as runner:
        runner.get_loop().set_exception_handler(
            lambda _, about: log.warning("internal_error", detail=about["message"], error=about.get("exception"))
        )
        # Host names are looked up in these threads. Jobs with slow lookups must leave some for the store's own.
        runner.get_loop().set_default_executor(ThreadPoolExecutor(options.concurrency + 8))
        return runner.run(serve(dsn, options, log, on_start))


def deadline(options: Options) -> float:
    """When a runner that starts now must have exited, by `time.monotonic`."""
    return time.monotonic() + (math.inf if options.max_time is None else options.max_time)


@contextlib.contextmanager
def logging_to(handler: BackgroundHandler, dsn: str | None, options: Options) -> Iterator[Log]:
    must_end_by = deadline(options)
    command = options.password_command
    given = connection.parameters(dsn)
    public = [given.get(key) or os.environ.get(variable, "") for key, variable in _NAMES_IN_MESSAGES.items()]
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
    options = Options(
        once=True,
        databases=names(databases),
        all_databases=all_databases,
        max_jobs=max_jobs,
        max_time=None if max_time is None else seconds(max_time),
        concurrency=concurrency,
        queues=names(queues),
        environment=environment,
        sql=sql,
        allow=names(allow),
        http_env=names(http_env),
        lease=seconds(lease),
        grace=seconds(grace),
        name=name or default_name(),
        trust_owners=names(trust_owner),
        password_command=None if password_command is None else PasswordCommand(password_command),
        ping=os.environ.get("PGWAKE_PING") if ping is None else ping,
        expect_every=None if expect_every is None else seconds(expect_every),
    )
    with logging_to(ToLogger(), dsn, options) as log:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:  # called from async code, whose thread cannot run a second loop
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(serve_blocking, dsn, options, log).result()
        return serve_blocking(dsn, options, log)
