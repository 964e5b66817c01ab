"""A connection for the scheduler's own calls, opened again whenever it has been lost."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import psycopg
from psycopg.errors import Diagnostic

from pgwake.database import pooler
from pgwake.database.connection import Parameters
from pgwake.database.link import Link, Rows, Values
from pgwake.errors import ConnectionFailed, from_database

_SCHEDULER_EVENT = "WK001"

# These override whatever defaults the database or the role has.
_SESSION_SETTINGS = """
set default_transaction_isolation = 'read committed'; set statement_timeout = %(statement_timeout)s;
set client_min_messages = notice; set array_nulls = on; set idle_session_timeout = 0"""
# Behind a pooler nothing may stay on the session, so these go before each call, in the same message.
_TRANSACTION_SETTINGS = """
set local transaction_isolation = 'read committed'; set local statement_timeout = %(statement_timeout)s;
set local client_min_messages = notice; set local array_nulls = on;"""
_PINNED_PATH = "search_path = pg_catalog, pg_temp;"

Step = Callable[[Link], Awaitable[None]]


@dataclass(frozen=True)
class Event:
    """Something that the scheduler did besides handing out runs, such as an adoption or a recovery."""

    event: str
    job_id: int
    job: str | None = None
    detail: str | None = None


class Channel:
    """Each call is one round trip and one transaction. It fails if there is no answer in `patience` seconds."""

    def __init__(
        self, parameters: Parameters, patience: float, on_open: Step | None = None, guard: Step | None = None
    ) -> None:
        """`guard` comes before every call, in a database that nobody has vouched for. It raises to forbid the call."""
        self.proxied = False
        self._parameters = parameters
        self._patience = patience
        self._settings = {"statement_timeout": int(patience * 1000)}
        self._on_open = on_open
        self._guard = guard
        self._for_session = f"set {_PINNED_PATH}" * bool(guard) + _SESSION_SETTINGS
        self._for_transaction = _TRANSACTION_SETTINGS + f"set local {_PINNED_PATH}" * bool(guard)
        self._link: Link | None = None
        self._turn = asyncio.Lock()
        self._events: list[Event] = []

    async def call(self, query: str, values: Values | None = None) -> tuple[Rows, list[Event]]:
        """Returns the query's rows, and what the scheduler announced meanwhile."""
        async with self._turn:
            return await self._call(query, values)

    async def call_if_free(self, query: str, values: Values | None, within: float) -> tuple[Rows, list[Event]] | None:
        """The same, but None if other calls keep the channel for `within` seconds."""
        try:
            async with asyncio.timeout(within):
                await self._turn.acquire()
        except TimeoutError:
            return None
        try:
            return await self._call(query, values)
        finally:
            self._turn.release()

    async def connect(self) -> None:
        """A call does this by itself. Doing it first tells a refused login from a call that failed."""
        await self.call("select")

    def watch(self) -> None:
        """Hear NOTIFY, and the loss of the connection, until the next call."""
        if self._link:
            self._link.watch()

    def close(self) -> None:
        if self._link:
            self._link.close()

    async def _call(self, query: str, values: Values | None) -> tuple[Rows, list[Event]]:
        was_open = self._link if self._link and not self._link.closed else None
        try:
            link = was_open or await self._open()
            if self.proxied:
                query, values = self._for_transaction + query, {**self._settings, **(values or {})}
            self._events = []
            async with asyncio.timeout(self._patience * 1.1):
                if self._guard:
                    await self._guard(link)
                return await link.query(query, values), self._events
        except psycopg.Error as error:
            if error.sqlstate == "25006":  # the server is now a standby; a new connection may find the primary
                self.close()
            raise from_database(error) from error
        except TimeoutError:
            self.close()
            raise ConnectionFailed(f"PostgreSQL did not answer for {self._patience:g} seconds") from None
        finally:
            if was_open and was_open.closed:  # whoever waits for a NOTIFY on it may not be this caller
                was_open.tell_of_loss()

    async def _open(self) -> Link:
        link = self._link = await Link.open(self._parameters)
        link.on_notice(self._on_notice)
        try:
            async with asyncio.timeout(self._patience + 2):
                self.proxied = await pooler.is_proxied(link)
                if not self.proxied:
                    await link.query(self._for_session, self._settings)
                    link.prepare_queries()
                if self._on_open:
                    if self._guard:
                        await self._guard(link)
                    await self._on_open(link)
        except BaseException:
            self.close()
            raise
        return link

    def _on_notice(self, notice: Diagnostic) -> None:
        if notice.sqlstate == _SCHEDULER_EVENT:
            self._events.append(Event(**json.loads(notice.message_detail or "")))


class SharedConnection:
    """Makes its calls on another channel's connection. Only while that one is held up does it open one of its own."""

    def __init__(self, shared: Channel, spare: Channel, longest_wait: float) -> None:
        self._shared = shared
        self._spare = spare
        self._longest_wait = longest_wait
        self._turn = asyncio.Lock()

    @property
    def proxied(self) -> bool:
        return self._shared.proxied

    async def call(self, query: str, values: Values | None = None) -> tuple[Rows, list[Event]]:
        async with self._turn:
            try:
                answer = await self._shared.call_if_free(query, values, self._longest_wait)
                return answer or await self._spare.call(query, values)
            finally:
                self._spare.close()
                self._shared.watch()

    def close(self) -> None:
        self._spare.close()
