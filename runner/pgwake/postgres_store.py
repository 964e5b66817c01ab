"""The runner protocol's SQL, over two connections: one scans and listens, the other reports and renews."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import psycopg
from psycopg.errors import Diagnostic

from pgwake import pooler, schema
from pgwake.connection import Parameters
from pgwake.errors import ConnectionFailed, from_database
from pgwake.log import Log
from pgwake.options import Options
from pgwake.run import Outcome, Run
from pgwake.session import Session
from pgwake.store import Event, Scan

Rows = list[tuple[Any, ...]]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SCHEDULER_EVENT = "WK001"

# Times travel as numbers, which no DateStyle can alter, and are clamped to what Python can hold.
_SCAN = b"""
select run_id, job_id, name, kind, command, nullif(args, '{}')::text,
       (extract(epoch from least(greatest(scheduled_for, '0001-01-02Z'), '9999-12-30Z')) * 1000000)::bigint,
       attempt, cause,
       case when timeout is not null then (least(greatest(extract(epoch from timeout), 0), 1e9) * 1000000)::bigint end,
       owner
from wake.scan(%b, %d, %b, %b, %b, %b)"""


def _ids(run_ids: Iterable[int]) -> bytes:
    return b"'{%b}'::bigint[]" % ",".join(map(str, run_ids)).encode()


class _Channel:
    """One connection, opened again whenever it has been lost. Each call is one message and one transaction."""

    def __init__(self, parameters: Parameters, patience: float, on_open: Callable[[Session], Awaitable[None]]) -> None:
        self._parameters = parameters
        self._patience = patience
        self._on_open = on_open
        self._session: Session | None = None
        self._turn = asyncio.Lock()
        # Set in every transaction, since neither the database's defaults nor a pooled session can be relied on.
        self._preamble = (
            b"set transaction isolation level read committed; set local statement_timeout = %d;"
            b"set local client_min_messages = notice;" % int(patience * 1000)
        )

    async def call(self, script: Callable[[Session], bytes]) -> tuple[Rows, list[Event]]:
        events = []

        def on_notice(notice: Diagnostic) -> None:
            if notice.sqlstate == _SCHEDULER_EVENT:
                events.append(Event(**json.loads(notice.message_detail or "")))

        async with self._turn:
            try:
                session = self._session if self._session and not self._session.closed else await self._open()
                session.on_notice = on_notice
                async with asyncio.timeout(self._patience * 1.1):
                    return await session.query(self._preamble + script(session)), events
            except psycopg.Error as error:
                if error.sqlstate == "25006":  # now a standby: the next connection may find the primary
                    self.close()
                raise from_database(error) from None
            except TimeoutError:
                self.close()
                raise ConnectionFailed(f"PostgreSQL did not answer for {self._patience:g} seconds") from None
            except asyncio.CancelledError:
                self.close()
                raise

    async def _open(self) -> Session:
        session = self._session = await Session.open(self._parameters)
        try:
            async with asyncio.timeout(self._patience + 2):
                await self._on_open(session)
        except BaseException:
            self.close()
            raise
        return session

    def close(self) -> None:
        if self._session:
            self._session.close()


class PostgresStore:
    def __init__(self, parameters: Parameters, options: Options, kinds: Sequence[str], log: Log) -> None:
        self._parameters = parameters
        self._options = options
        self._kinds = list(kinds)
        self._log = log
        self._lease = b"'%d milliseconds'" % int(options.lease * 1000)
        self._on_change: Callable[[], None] = lambda: None
        self._hears_notify = not options.once
        self._sweep_start: str | None = None
        self._scan_literals: list[bytes] = []
        patience = min(max(options.lease / 2, 2), 60)
        self._scans = _Channel(parameters, patience, self._listen)
        self._reports = _Channel(parameters, patience, lambda session: asyncio.sleep(0))

    async def open(self) -> tuple[str, str]:
        """Check the schema, and return the names of the role and the database that were reached."""
        [(installed, role, database)], _ = await self._scans.call(
            lambda _: (
                b"select pg_catalog.to_regclass('wake._yoyo_migration') is not null, session_user, "
                b"pg_catalog.current_database()"
            )
        )
        applied: Rows = []
        if installed:
            applied, _ = await self._scans.call(lambda _: b"select migration_id from wake._yoyo_migration")
        schema.require_current({name for (name,) in applied})
        # Open the second connection now: jobs could take the server's last one.
        [(now,)], _ = await self._reports.call(lambda _: b"select pg_catalog.to_json(wake.now())")
        self._sweep_start = now
        return role, database

    def close(self) -> None:
        self._scans.close()
        self._reports.close()

    def watch(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change

    async def _listen(self, session: Session) -> None:
        options = self._options
        self._scan_literals = [
            session.literal(value)
            for value in (options.name, self._kinds, list(options.queues) or None, options.environment)
        ]
        if self._hears_notify and await pooler.is_proxied(session) and await pooler.shares_sessions(self._parameters):
            self._hears_notify = False
            self._log.warning(
                "polling",
                detail=f"NOTIFY does not arrive through this pooler, so new work waits up to {options.poll:g}s. "
                "Lower --poll, or connect directly.",
            )
        if self._hears_notify:
            session.on_news = lambda: self._on_change()
            await session.query(b"listen wake")

    async def scan(self, max_jobs: int) -> Scan:
        def script(session: Session) -> bytes:
            if self._options.once:
                mode = b"set local wake.due_by = %b;" % session.literal(self._sweep_start)
            else:
                mode = b"set local wake.poll = '%d milliseconds';" % int(self._options.poll * 1000)
            name, kinds, queues, environment = self._scan_literals
            return mode + _SCAN % (name, max_jobs, kinds, queues, self._lease, environment)

        rows, events = await self._scans.call(script)
        scan = Scan(events=events)
        for run_id, job_id, name, kind, command, args, slot, attempt, cause, timeout, owner in rows:
            try:
                args = {} if args is None else json.loads(args)
            except (ValueError, RecursionError) as error:
                scan.unreadable[run_id] = f"Python cannot read this job's args: {error}"
            slot = _EPOCH + timedelta(0, 0, slot)
            timeout = None if timeout is None else timedelta(0, 0, timeout)
            scan.runs.append(Run(run_id, job_id, name, kind, command, args, slot, attempt, cause, timeout, owner))
        return scan

    async def next_scan_in(self) -> float:
        [(seconds,)], _ = await self._scans.call(
            lambda _: b"select extract(epoch from wake.next_scan_in(%b, %b))" % tuple(self._scan_literals[1:3])
        )
        return float(seconds)

    async def finish(self, results: Sequence[tuple[int, Outcome]]) -> tuple[dict[int, str], list[Event]]:
        def script(session: Session) -> bytes:
            def texts(values: list[str | None]) -> bytes:
                if values.count(None) == len(values):
                    return b"null"
                return session.literal([session.storable(value) for value in values])

            return b"select * from wake.finish_many(%b, %b, %b)" % (
                _ids(run_id for run_id, _ in results),
                texts([outcome.error for _, outcome in results]),
                texts([outcome.output for _, outcome in results]),
            )

        rows, events = await self._reports.call(script)
        return dict(rows), events

    async def heartbeat(self, run_ids: Sequence[int]) -> list[int]:
        [(must_stop,)], _ = await self._reports.call(
            lambda _: b"select wake.heartbeat(%b, %b)" % (_ids(run_ids), self._lease)
        )
        return list(must_stop)

    async def hand_back(self, run_ids: Sequence[int]) -> list[Event]:
        # Recover them too, so that they do not look stale until some runner next scans.
        _, events = await self._reports.call(
            lambda _: b"select wake.heartbeat(%b, '0'); select wake.recover(%d)" % (_ids(run_ids), len(run_ids))
        )
        return events
