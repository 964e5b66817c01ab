"""`pgwake run`"""

import contextlib
import gc
import logging
import os
import sys
import threading
import time
from typing import Any

import click

from pgwake.cli._databases import database_options
from pgwake.cli._environment import EnvironmentCommand
from pgwake.cli._options import dsn_option, duration_option
from pgwake.kinds import handler_registry
from pgwake.kinds.handler_modules import import_modules
from pgwake.runner import service
from pgwake.runner.databases.group import DatabaseGroup
from pgwake.runner.log import JsonFormatter, TextFormatter, to_standard_error
from pgwake.runner.options import from_keywords
from pgwake.runner.signals import call_on_signals

_FORMATTERS = {"text": TextFormatter, "json": JsonFormatter}
_SECONDS_TO_EXIT = 2


def _exit_by(deadline: float) -> None:
    """Python waits at exit for the threads and processes that handlers left running. This puts a limit on that."""
    timer = threading.Timer(max(deadline - time.monotonic(), 0.2), os._exit, [0])
    timer.daemon = True
    timer.start()
    # A handler that is stuck in `print` holds the stream's lock. Wait for that here, where the timer can still fire:
    # later in its exit, Python would abort.
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()


def _split(ctx: click.Context, option: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(part for value in values for part in value.split(","))


@click.command(cls=EnvironmentCommand)
@dsn_option
@database_options
@click.option("--once", is_flag=True, help="Do the work that is due now, then exit.")
@duration_option("--expect-every", None, "With --once: how often sweeps start, so that missing ones are noticed.")
@click.option("--concurrency", default=10, show_default=True, help="How many jobs may run at once.")
@click.option("--queue", "queues", multiple=True, metavar="NAME", help="Serve only this queue. Repeatable.")
@click.option("--environment", metavar="NAME", help="Must match wake.settings.environment, if that is set.")
@click.option(
    "--allow", multiple=True, metavar="KIND", callback=_split, help="Also run shell or http jobs. Repeatable."
)
@click.option("--import", "modules", multiple=True, metavar="MODULE", help="Serve this module's handlers. Repeatable.")
@click.option("--no-sql", "no_sql", is_flag=True, help="Leave sql jobs to other runners.")
@click.option("--http-env", multiple=True, metavar="VARIABLE", help="Let HTTP jobs read this variable. Repeatable.")
@click.option(
    "--trust-owner",
    "trust_owner",
    multiple=True,
    metavar="ROLE",
    help="Run this role's jobs with no login of its own. It can then do all that this runner can. Repeatable.",
)
@click.option(
    "--password-command",
    metavar="CMD",
    help="A shell command that prints the runner's password. It is run at each login.",
)
@duration_option("--poll", "10s", "The longest time between scans.")
@duration_option("--lease", "30s", "How long after a runner's death its jobs are recovered.")
@duration_option("--grace", "25s", "How long running jobs get after SIGTERM.")
@click.option("--max-jobs", type=int, help="Exit after this many runs.")
@duration_option("--max-time", None, "Exit within this time, handing back what is unfinished.")
@click.option("--name", help="The runner's name in history. Default: host:pid.")
@click.option("--listen", metavar="HOST:PORT", help="Serve /metrics and /healthz here, as in 127.0.0.1:9464.")
@click.option(
    "--ping",
    metavar="URL",
    help="GET this each minute while healthy, or after a sweep. Default: PGWAKE_PING.",
)
@click.option("--log-format", type=click.Choice(list(_FORMATTERS)), default="text", help="Default: text.")
def run(
    dsn: str | None, modules: tuple[str, ...], no_sql: bool, listen: str | None, log_format: str, **settings: Any
) -> None:
    """Run jobs as they come due. Logs go to standard error.

    Each flag can also be set in the environment: PGWAKE_CONCURRENCY=4, PGWAKE_NO_SQL=true, PGWAKE_QUEUE=mail,reports.
    A flag wins over its variable.

    \b
    Examples:
      pgwake run
      pgwake run --allow shell --allow http --import myapp.jobs
      pgwake run --once --max-time 4m --expect-every 5m
      pgwake run --database shop --database billing
      pgwake run --listen 127.0.0.1:9464 --log-format json
    """
    options = from_keywords(sql=not no_sql, **settings)
    # Handlers' exceptions go to this logger, for error trackers. Python would otherwise print them into the log.
    logging.getLogger("pgwake").addHandler(logging.NullHandler())
    import_modules(modules)
    # A batch of runs allocates enough to set off several collections, and each would walk all the imported modules.
    gc.freeze()
    gc.set_threshold(20_000)
    deadline = options.deadline_from_now()
    started: list[DatabaseGroup] = []
    with contextlib.ExitStack() as cleanup:
        log = cleanup.enter_context(service.logging_to(to_standard_error(_FORMATTERS[log_format]()), dsn, options))
        monitor = None
        if listen is not None:
            from pgwake.runner.duties.monitor import Monitor  # most runners do without an HTTP server

            monitor = cleanup.enter_context(Monitor(listen, dsn, options, log))

        def on_start(runner: DatabaseGroup) -> None:
            started.append(runner)
            call_on_signals(runner.shut_down)
            if monitor:
                monitor.runner = runner
                log.info("listening", address=monitor.address)
            if modules and not handler_registry.registered:
                log.warning("no_handlers", detail='--import found no function marked @pgwake.handler("kind")')

        service.serve_blocking(dsn, options, log, on_start)

    if started[0].is_draining or started[0].shared.has_left_work_running:
        _exit_by(min(deadline, time.monotonic() + _SECONDS_TO_EXIT))
    elif options.max_time is not None:
        _exit_by(deadline)
