"""A connection that sends a whole script as one message.

One message is one round trip and, behind a transaction pooler, one server connection. psycopg's cursors cannot
do what the runner needs of that: drop the rows of several statements as they arrive, and give up on a connection
that has gone dead without waiting for it. So this drives psycopg's libpq wrapper from the event loop.
"""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any, Self

import psycopg
from psycopg import pq, sql
from psycopg.adapt import Transformer
from psycopg.errors import Diagnostic
from psycopg.pq import DiagnosticField as Field
from psycopg.pq.abc import PGresult

from pgwake.database import connection

_ROW = int(pq.ExecStatus.SINGLE_TUPLE)
_FAILED = int(pq.ExecStatus.FATAL_ERROR)
_COPY_IN = int(pq.ExecStatus.COPY_IN)
_COPY_OUT = int(pq.ExecStatus.COPY_OUT)
_MOST_FIELD_BYTES = 40_000
_FIELDS: list[int] = [
    Field.SEVERITY_NONLOCALIZED,
    Field.SQLSTATE,
    Field.MESSAGE_PRIMARY,
    Field.MESSAGE_DETAIL,
    Field.MESSAGE_HINT,
    Field.CONTEXT,
    Field.SCHEMA_NAME,
    Field.SOURCE_FUNCTION,
]


def _ignore(*_: object) -> None:
    pass


def _short_field(result: PGresult, field: int) -> bytes:
    """A part of an error or a notice. It may be a gigabyte long, so it is cut before anything decodes it."""
    return (result.error_field(field) or b"")[:_MOST_FIELD_BYTES]


def _short_error(result: PGresult) -> psycopg.Error:
    fields = {field: _short_field(result, field) or None for field in _FIELDS}
    report = Diagnostic(fields)
    try:
        error_class = psycopg.errors.lookup(report.sqlstate or "")
    except KeyError:  # a code of the user's own, or none because libpq itself gave up
        error_class = psycopg.DatabaseError if report.sqlstate else psycopg.OperationalError
    message = report.message_primary or result.error_message[:_MOST_FIELD_BYTES].decode(errors="replace")
    return error_class(message, info=fields)


class Session:
    def __init__(self, conn: psycopg.AsyncConnection[Any]) -> None:
        self.info = conn.info
        self.closed = False
        self.received = 0
        """How many times data has arrived. While this grows, the connection is alive."""
        self.on_notice: Callable[[bytes, bytes], None] = _ignore
        """Takes the severity and the message of each notice."""

        self._conn = conn
        self._pgconn = conn.pgconn
        self._socket = conn.pgconn.socket
        self._loop = asyncio.get_running_loop()
        self._on_result: Callable[[PGresult], None] = _ignore
        self._busy = False
        self._copying = False
        self._error: psycopg.Error | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._pgconn.notice_handler = self._take_notice
        self._loop.add_reader(self._socket, self._read)

    @classmethod
    async def open(cls, parameters: connection.Parameters) -> Self:
        keywords = await connection.with_password(parameters)
        try:
            return cls(await psycopg.AsyncConnection.connect(autocommit=True, **keywords))
        except psycopg.Error as error:
            raise connection.failure(error, keywords) from None

    @property
    def in_transaction(self) -> bool:
        return self._pgconn.transaction_status != pq.TransactionStatus.IDLE

    @property
    def standard_strings(self) -> bool:
        return self._pgconn.parameter_status(b"standard_conforming_strings") != b"off"

    def literal(self, value: object) -> bytes:
        return sql.Literal(value).as_bytes(self._conn)

    def identifier(self, name: str) -> bytes:
        return sql.Identifier(name).as_bytes(self._conn)

    def send(self, script: bytes, on_result: Callable[[PGresult], None] = _ignore, *, drop_rows: bool = False) -> None:
        """Start a script. `on_result` hears of each statement that succeeds."""
        self._on_result = on_result
        self._error = None
        self._busy = True
        try:
            self._pgconn.send_query(script)
            if drop_rows:
                self._pgconn.set_single_row_mode()
            if self._pgconn.flush():
                self._loop.add_writer(self._socket, self._write)
        except psycopg.Error as error:
            self._lose(error)

    async def wait(self) -> None:
        """Wait for the script to end, and raise its error. If this is cancelled, it can be called again."""
        if self._busy:
            self._waiter = self._loop.create_future()
            await self._waiter
        if self._error:
            raise self._error

    async def query(self, script: bytes) -> list[tuple[Any, ...]]:
        """Run a script, and return the rows of its last statement."""
        results: list[PGresult] = []
        self.send(script, results.append)
        await self.wait()
        if not results[-1].ntuples:
            return []
        loader = Transformer(self._conn)
        loader.set_pgresult(results[-1])
        return loader.load_rows(0, results[-1].ntuples, tuple)

    async def cancel(self) -> None:
        """Ask the server to stop the running script."""
        if self._busy:
            with contextlib.suppress(psycopg.Error):
                await self._conn.cancel_safe(timeout=1)

    def close(self) -> None:
        self._lose(psycopg.OperationalError("the connection was closed"))

    def _write(self) -> None:
        try:
            if not self._pgconn.flush():
                self._loop.remove_writer(self._socket)
        except psycopg.Error as error:
            self._lose(error)

    def _read(self) -> None:
        self.received += 1
        pgconn = self._pgconn
        try:
            pgconn.consume_input()
            self._take_results()
            while pgconn.notifies():  # a job may LISTEN, and libpq would keep all that it hears
                pass
            if pgconn.status == pq.ConnStatus.BAD:
                raise psycopg.OperationalError("the server closed the connection")
        except psycopg.Error as error:
            self._lose(error)

    def _take_results(self) -> None:
        pgconn = self._pgconn
        while self._busy:
            while self._copying:
                size, _ = pgconn.get_copy_data(1)
                if size == 0:
                    return
                self._copying = size > 0
            if pgconn.is_busy():
                return
            result = pgconn.get_result()
            if result is None:
                self._end()
            elif (status := result.status) == _ROW:
                pass
            elif status == _FAILED:
                self._error = self._error or _short_error(result)
            elif status == _COPY_OUT:
                self._copying = True
            elif status == _COPY_IN:
                pgconn.put_copy_end(b"a job has no standard input")
                pgconn.flush()
            else:
                self._on_result(result)

    def _take_notice(self, notice: PGresult) -> None:
        self.on_notice(_short_field(notice, Field.SEVERITY), _short_field(notice, Field.MESSAGE_PRIMARY))

    def _end(self) -> None:
        self._busy = False
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _lose(self, error: psycopg.Error) -> None:
        if not self.closed:
            self.closed = True
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)
            self._pgconn.finish()
            self._pgconn.notice_handler = None  # it refers to this object, which could then not be freed at once
        if self._busy:
            self._error = self._error or error
            self._end()
