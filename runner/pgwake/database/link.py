"""An async connection that can be given up at any moment, and that hears NOTIFY between its queries."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable, Mapping
from typing import Any, Self

import psycopg
from psycopg.errors import Diagnostic

from pgwake.database import connection

Rows = list[tuple[Any, ...]]
Values = Mapping[str, object]


class _Connection(psycopg.AsyncConnection[tuple[Any, ...]]):
    was_cut = False

    def cut(self) -> None:
        """Shut the socket, so that a query under way fails at once."""
        self.was_cut = True
        with contextlib.suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(self.fileno())) as copy:
            copy.shutdown(socket.SHUT_RDWR)

    async def cancel_safe(self, *, timeout: float = 30.0) -> None:
        """psycopg calls this when a query's task is cancelled, and then waits for a server that may be gone."""
        self.cut()


class Link:
    def __init__(self, conn: _Connection) -> None:
        self.info = conn.info
        self._conn = conn
        self._socket = conn.fileno()
        self._loop = asyncio.get_running_loop()
        self._cursors: dict[str | bytes, psycopg.AsyncCursor[tuple[Any, ...]]] = {}
        self._on_news: Callable[[], None] | None = None
        self._busy = False
        self._watching = False

    @classmethod
    async def open(cls, parameters: connection.Parameters) -> Self:
        """A new link keeps nothing on the server's session, so it works behind any pooler."""
        keywords = await connection.with_password(parameters)
        try:
            return cls(
                await _Connection.connect(
                    autocommit=True, prepare_threshold=None, cursor_factory=psycopg.AsyncClientCursor, **keywords
                )
            )
        except psycopg.Error as error:
            raise connection.failure(error, parameters) from None

    @property
    def closed(self) -> bool:
        return self._conn.closed or self._conn.was_cut

    def prepare_queries(self) -> None:
        """From now on each query is a single statement, which the server parses only once."""
        self._conn.cursor_factory = psycopg.AsyncCursor
        self._conn.prepare_threshold = 0
        self._cursors.clear()

    def on_notice(self, callback: Callable[[Diagnostic], None]) -> None:
        self._conn.add_notice_handler(callback)

    def on_news(self, callback: Callable[[bool], None]) -> None:
        """Call back on a NOTIFY, and when the connection is lost. Between queries, this needs `watch`.

        The callback is told whether the query under way has sent that NOTIFY itself.
        """
        self._on_news = lambda: callback(False)
        self._conn.add_notify_handler(lambda notify: callback(notify.pid == self.info.backend_pid))

    def tell_of_loss(self) -> None:
        if self._on_news:
            self._on_news()

    def watch(self) -> None:
        """Read the socket until the next query. psycopg's own `notifies()` would need a connection to itself."""
        if self._on_news and not (self._watching or self._busy or self.closed):
            self._watching = True
            self._loop.add_reader(self._socket, self._read_news, self._on_news)

    async def query(self, query: str | bytes, values: Values | None = None) -> Rows:
        """Send one message, and return the rows of its last statement. Cancelling this closes the link."""
        self._stop_watching()
        # A cursor that repeats its query keeps its adapters, which is faster.
        cursor = self._cursors.get(query) or self._cursors.setdefault(query, self._conn.cursor())
        self._busy = True
        try:
            await cursor.execute(query, values)
            while cursor.nextset():
                pass
            return [] if cursor.rownumber is None else await cursor.fetchall()
        except psycopg.Error:
            if self._conn.was_cut and (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError from None  # psycopg 3.2 reports the cut in place of the cancellation
            raise
        finally:
            self._busy = False
            if self.closed:
                self.close()

    def close(self) -> None:
        self._stop_watching()
        if self._busy:
            self._conn.cut()  # the query still waits on the socket, and closes it when it fails
        else:
            self._conn.pgconn.finish()

    def _stop_watching(self) -> None:
        if self._watching:
            self._watching = False
            self._loop.remove_reader(self._socket)

    def _read_news(self, callback: Callable[[], None]) -> None:
        try:
            self._conn.pgconn.consume_input()
            while self._conn.pgconn.notifies():
                callback()
        except psycopg.Error:
            self.close()
            callback()
