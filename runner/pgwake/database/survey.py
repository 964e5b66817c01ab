"""Reads several databases side by side, in threads, so that one that is down or hung holds up no other for long."""

import contextlib
import math
import os
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import psycopg

from pgwake.database import connection, listing
from pgwake.database.password import PasswordCommand
from pgwake.errors import ConnectionFailed, Error, from_database

T = TypeVar("T")
Connection = psycopg.Connection[Any]

_AT_ONCE = 8


@dataclass(frozen=True, kw_only=True)
class Survey:
    dsn: str | None
    patience: float
    """The seconds that each database gets."""
    trusted_owners: Collection[str] | None = None
    """For `--all-databases`. With None, the databases were named, and so are trusted."""
    password_command: PasswordCommand | None = None

    def list_databases(self) -> dict[str, listing.Skipped | None]:
        given = connection.for_listing(connection.parameters(self.dsn, self.password_command))
        with self._transaction(given, self.patience) as conn:
            return listing.listed(conn.execute(listing.LIST).fetchall())

    def read(
        self, names: Iterable[str], read_one: Callable[[Connection], T], within: float = math.inf
    ) -> dict[str, T | Error]:
        """What `read_one` returns for each database, or why it failed. `within` is the seconds for all together.

        The name "" stands for the database of the connection string.
        """
        given = connection.parameters(self.dsn, self.password_command)
        deadline = time.monotonic() + within

        def visit(name: str) -> tuple[str, T | Error]:
            seconds = min(self.patience, deadline - time.monotonic())
            if seconds < 0.1:
                return name, ConnectionFailed("the other databases left no time for this one")
            try:
                with self._transaction(connection.in_database(given, name) if name else given, seconds) as conn:
                    if self.trusted_owners is not None:
                        listing.require_trust(conn.execute(listing.SCHEMA_OWNER).fetchall(), self.trusted_owners)
                    return name, read_one(conn)
            except Error as error:
                return name, error if self.trusted_owners is None else listing.skipped_if_closed(error)

        threads = ThreadPoolExecutor(_AT_ONCE)
        try:
            return dict(threads.map(visit, names))
        finally:
            threads.shutdown(cancel_futures=True)

    @contextlib.contextmanager
    def _transaction(self, given: connection.Parameters, seconds: float) -> Iterator[Connection]:
        deadline = time.monotonic() + seconds
        try:
            with (
                connection.open_blocking(given | {"connect_timeout": min(math.ceil(seconds), 10)}) as conn,
                _cut_off_after(conn, deadline - time.monotonic()),
                conn.transaction(),
            ):
                conn.execute(f"set local statement_timeout = {math.ceil(seconds * 1000)}")
                if self.trusted_owners is not None:
                    conn.execute("set local search_path = pg_catalog, pg_temp")
                yield conn
        except psycopg.Error as error:
            if time.monotonic() >= deadline:
                raise ConnectionFailed(f"PostgreSQL did not answer for {seconds:.2g} seconds") from None
            raise from_database(error) from None


@contextlib.contextmanager
def _cut_off_after(conn: Connection, seconds: float) -> Iterator[None]:
    """A statement_timeout does not help when the server, or the way to it, has gone dead."""
    with socket.socket(fileno=os.dup(conn.fileno())) as copy:

        def cut() -> None:
            with contextlib.suppress(OSError):
                copy.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(seconds, cut)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
