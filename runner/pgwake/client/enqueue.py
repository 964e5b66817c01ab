"""`pgwake.enqueue`, `pgwake.enqueue_async` and `pgwake.enqueue_many`"""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Literal, TypedDict, Unpack

from pgwake.client.drivers import fetch_column, fetch_column_async
from pgwake.client.statement import statement
from pgwake.errors import Error


class SharedOptions(TypedDict, total=False):
    """The arguments of `wake.enqueue` that many jobs can share. None means the default."""

    command: str | None
    at: datetime | timedelta | None
    queue: str | None
    timeout: timedelta | str | None
    max_retries: int | None
    retry_delay: timedelta | str | None
    owner: str | None
    after: int | str | Iterable[int | str] | None
    run_when: Literal["succeeded", "failed", "always"] | None
    priority: int | None


class JobOptions(SharedOptions, total=False):
    name: str | None
    dedupe_key: str | None
    on_conflict: Literal["keep", "replace"] | None


def enqueue(conn: object, kind: str, args: object = None, **options: Unpack[JobOptions]) -> int:
    """Add a job that runs once, and return its id. The job is part of the caller's transaction: this never commits.

    `conn` is a connection of psycopg 3 or 2, a SQLAlchemy Session or Connection, or a connection of Django. The options
    are those of `wake.enqueue`; `at` is an aware datetime, or a timedelta from the database's now.

    `pgwake.Error` means that nothing was sent, so the transaction is as it was. What the database refuses is raised by
    the connection's library, as for any other statement.
    """
    return int(fetch_column(conn, statement(kind, [args], options))[0])


async def enqueue_async(conn: object, kind: str, args: object = None, **options: Unpack[JobOptions]) -> int:
    """`enqueue`, for psycopg's AsyncConnection, asyncpg, and SQLAlchemy's AsyncSession and AsyncConnection."""
    return int((await fetch_column_async(conn, statement(kind, [args], options)))[0])


def enqueue_many(conn: object, kind: str, args_list: Iterable[object], **options: Unpack[SharedOptions]) -> list[int]:
    """`enqueue` for each item of `args_list`, in one statement. Returns the ids, in the same order."""
    if isinstance(args_list, str | bytes | Mapping) or not isinstance(args_list, Iterable):
        raise Error(f"args_list cannot be of type {type(args_list).__name__}. Give a list with the args of each job.")
    given: Mapping[str, object] = options
    for option in ("name", "dedupe_key"):
        if given.get(option) is not None:
            raise Error(f"many jobs cannot share one {option}. Call pgwake.enqueue for each.")
    return fetch_column(conn, statement(kind, args_list, options))
