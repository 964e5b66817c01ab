"""The page's connections. Each piece of work is one transaction, with a timeout."""

import contextlib
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any, Self

import psycopg
from psycopg_pool import ConnectionPool, PoolTimeout

from pgwake.database import connection
from pgwake.errors import ConnectionFailed

Row = dict[str, Any]

_LOGIN_TIMEOUT = 10  # seconds
_LOCK_TIMEOUT = "3s"

# These last only for the transaction, so that they also work behind a transaction pooler.
_SETTINGS = """
set transaction isolation level read committed {access};
set local statement_timeout = {milliseconds}; set local lock_timeout = '{lock_timeout}'; set local jit = off;
set local timezone = 'UTC'; set local datestyle = 'ISO, YMD'; set local intervalstyle = postgres_verbose"""


class Session:
    """One transaction. Queries name their values, as in %(id)s."""

    def __init__(self, conn: psycopg.Connection[Any]) -> None:
        self._conn = conn
        self.notices: list[tuple[str, str]] = []
        """Each message, with its hint."""

    def add_notice(self, notice: psycopg.errors.Diagnostic) -> None:
        self.notices.append((notice.message_primary or "", notice.message_hint or ""))

    def execute(self, statement: str, /, **values: object) -> psycopg.Cursor[Any]:
        return self._conn.execute(statement, values or None)

    def rows(self, query: str, /, **values: object) -> list[Row]:
        """Rows travel as JSON, which can hold any time that PostgreSQL can."""
        return [row for (row,) in self.execute(f"select pg_catalog.to_json(q) from ({query}) q", **values)]

    def row(self, query: str, /, **values: object) -> Row:
        """The first row, or an empty one."""
        return next(iter(self.rows(query, **values)), {})

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Work that the database may refuse, even with a check that it would make at COMMIT. The session lives on."""
        with self._conn.transaction():
            yield
            self.execute("set constraints all immediate")

    def trial(self) -> contextlib.AbstractContextManager[object]:
        """Work that is rolled back even if it succeeds."""
        return self._conn.transaction(force_rollback=True)


class _Logins:
    """The pool logs in from its own threads, and tells nobody why that failed. This remembers it."""

    def __init__(self) -> None:
        self.failed_at = 0.0
        self.failure = ""
        logins = self

        class Connection(psycopg.Connection[Any]):
            @classmethod
            def connect(cls, conninfo: str = "", **given: Any) -> Self:
                try:
                    return super().connect(conninfo, **given)
                except psycopg.Error as error:
                    logins.failure, logins.failed_at = str(connection.failure(error, given)), time.monotonic()
                    raise psycopg.OperationalError(logins.failure) from None  # the pool logs this

        self.connection_class = Connection


class Database:
    """It connects only when it is first used, because an application that mounts the page sends it no start-up."""

    def __init__(self, dsn: str | None, size: int) -> None:
        self._parameters = {"tcp_user_timeout": "15000"} | connection.parameters(dsn)
        self._size = size
        self._logins = _Logins()
        self._lock = threading.Lock()
        self._pool: ConnectionPool[Any] | None = None
        self._busy: set[psycopg.Connection[Any]] = set()

    def close(self) -> None:
        """This also stops the queries that are under way, which would hold up the process's exit."""
        with self._lock:
            pool, self._pool = self._pool, None
        for conn in self._busy.copy():
            with contextlib.suppress(psycopg.Error):
                conn.cancel_safe(timeout=1)
        if pool:
            pool.close(timeout=1)

    def _open(self) -> ConnectionPool[Any]:
        with self._lock:
            if self._pool is None:
                self._pool = ConnectionPool(
                    connection_class=self._logins.connection_class,
                    kwargs=self._parameters | {"autocommit": True, "prepare_threshold": None},
                    min_size=0,
                    max_size=self._size,
                    max_idle=60,
                    reconnect_timeout=0,  # the next request tries again, so there is no back-off to wait out
                    open=True,
                )
                weakref.finalize(self, self._pool.close, 1)
            return self._pool

    def _take(self, pool: ConnectionPool[Any]) -> psycopg.Connection[Any]:
        began = time.monotonic()
        while time.monotonic() < began + _LOGIN_TIMEOUT:
            try:
                conn: psycopg.Connection[Any] = pool.getconn(timeout=0.25)
            except PoolTimeout:
                if self._logins.failed_at > began:
                    raise ConnectionFailed(self._logins.failure) from None
                continue
            try:
                pool.check_connection(conn)
            except psycopg.Error:
                pool.putconn(conn)  # the server has restarted; the pool discards it
            else:
                return conn
        raise ConnectionFailed(f"PostgreSQL did not answer within {_LOGIN_TIMEOUT} seconds")

    @contextlib.contextmanager
    def session(self, timeout: float, writes: bool = False) -> Iterator[Session]:
        pool = self._open()
        conn = self._take(pool)
        session = Session(conn)
        conn.add_notice_handler(session.add_notice)
        self._busy.add(conn)
        try:
            with conn.transaction():
                session.execute(
                    _SETTINGS.format(
                        access="" if writes else ", read only",
                        milliseconds=int(timeout * 1000),
                        lock_timeout=_LOCK_TIMEOUT,
                    )
                )
                yield session
        finally:
            self._busy.discard(conn)
            conn.remove_notice_handler(session.add_notice)
            pool.putconn(conn)
