"""The steps with which a runner begins to serve a database, whether that is its only one or one of many."""

import asyncio
import contextlib
import math
from collections.abc import Iterable

from pgwake.database.connection import Parameters
from pgwake.errors import ConnectionFailed, Error
from pgwake.kinds.sql.logins import Logins
from pgwake.runner.log import Log
from pgwake.runner.options import Options
from pgwake.runner.postgres_store import PostgresStore

OUT_OF_TIME = "PostgreSQL did not answer within the time allowed"


def new_logins(parameters: Parameters, options: Options, log: Log) -> Logins:
    def log_shortage(owner: str, reason: str | None) -> None:
        if reason:
            log.warning("waiting_for_connection", owner=owner, error=reason)
        else:
            log.info("no_longer_waiting", owner=owner)

    return Logins(parameters, options.concurrency, options.trust_owners, log_shortage)


async def open_database(store: PostgresStore, logins: Logins, options: Options, seconds: float) -> None:
    try:
        async with asyncio.timeout(None if seconds == math.inf else seconds):
            logins.runner_role, logins.database = await store.open()
            await _check_trusted_owners(options, store, logins)
    except ConnectionFailed as error:
        raise with_advice(error) from None
    except TimeoutError:
        raise ConnectionFailed(OUT_OF_TIME) from None


def with_advice(error: ConnectionFailed) -> ConnectionFailed:
    if str(error).startswith("the password command"):
        return error
    return ConnectionFailed(f"{error} (check --dsn, PGWAKE_DSN or the PG* variables)")


def log_start(log: Log, database: str, logins: Logins, kinds: Iterable[str], options: Options) -> None:
    log.info(
        "started",
        database=database,
        role=logins.runner_role,
        kinds=",".join(sorted(kinds)),
        queues=",".join(options.queues) or "all",
        runner=options.name,
    )


async def _check_trusted_owners(options: Options, store: PostgresStore, logins: Logins) -> None:
    """Refuse at the start what would otherwise fail each job of such an owner."""
    for owner in options.trust_owners:
        if not await store.has_role(owner):
            raise Error(f"the trusted owner {owner!r} is not a role. Create it, or correct --trust-owner.")
        # Only SQL jobs need SET ROLE. With --all-databases, the role may be named only because it installed pgwake.
        if options.sql and not options.all_databases:
            with contextlib.suppress(ConnectionFailed):  # the server is only full, and the jobs will wait for it
                await logins.check(owner)
