"""The calls of docs/protocol.md, over two connections: one scans and listens, the other reports and renews.

A call that may take long gets a third connection, only for as long as it needs one. A runner with many databases
makes do with the first connection for each.
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

from pgwake import exact_json
from pgwake.database import listing, pooler
from pgwake.database.connection import Parameters
from pgwake.database.link import Link, Rows, Values
from pgwake.errors import ConnectionFailed, Error
from pgwake.install import schema
from pgwake.run import ENOUGH_OF_A_RESULT, Outcome, Run
from pgwake.runner.channel import Channel, Event, SharedConnection
from pgwake.runner.log import Log
from pgwake.runner.options import Options
from pgwake.text import clip, escaped, storable

_SPARE_PATIENCE = 60  # seconds
_OTHER_ENVIRONMENT = "this database belongs to environment "

# Times come back as numbers, which no DateStyle can alter, and are clamped to what Python can hold.
_SCAN = """
select run_id, job_id, name, kind, command, nullif(args, '{}')::text,
       date_part('epoch', least(greatest(scheduled_for, '0001-01-02Z'), '9999-12-30Z')), attempt, cause,
       case when timeout is not null then least(greatest(date_part('epoch', timeout), 0), 1e9) end, owner,
       idempotency_key, case when kind <> 'sql' then checkpoint::text end, pg_catalog.to_json(scheduled_date) #>> '{}'
from wake.scan(%(runner)s, %(max_jobs)s::int, %(kinds)s, %(queues)s, %(lease)s, %(environment)s,
               due_by => %(due_by)s, poll => %(poll)s, trusted_owners => %(trusted_owners)s,
               has_limits => %(has_limits)s, only_job => %(only_job)s::bigint)"""
_SCAN_FOR_DELIVERIES = _SCAN.replace("%(max_jobs)s::int", "wake.hold_deliveries(%(kinds)s, %(queues)s, %(due_by)s)")
_NEXT_SCAN_IN = "select extract(epoch from wake.next_scan_in(%(kinds)s, %(queues)s))"
_NEXT_CONTINUATION_IN = """
select extract(epoch from wake.next_continuation_in(%(kinds)s, %(queues)s, %(due_by)s, %(has_limits)s))"""
_HEARTBEAT = """
select must_stop, wake.renew(must_stop, %(lease)s) from wake.heartbeat(%(run_ids)s::bigint[], %(lease)s) must_stop"""
_NOTE_WAITING = "select wake.note_waiting(%(run_ids)s::bigint[], %(reason)s)"
_NOTE_PROGRESS = "select wake.note_progress(%(run_ids)s::bigint[], %(outputs)s::text[], %(shares)s::float8[])"
_DELAY_RETRY = "select wake.delay_retry(%(run_id)s::bigint, %(delay)s)"
_FORBID_RETRY = "select wake.forbid_retry(%(run_id)s::bigint, %(reason)s)"
_FINISH = """
select run_id, status from wake.finish_many(%(run_ids)s::bigint[], %(errors)s, %(outputs)s, %(results)s, %(endings)s)"""
_HAND_BACK = """
select run_id, status from wake.hand_back(%(run_ids)s::bigint[], %(reason)s, %(outputs)s, %(rolled_back)s)"""
_SQL_OWNERS = """
select owners, highest_id, pg_catalog.to_json(asked_at)
from wake.sql_owners(%(queues)s, %(after_id)s::bigint, %(since)s)"""
_NOTE_LOGINS = "select wake.note_logins(%(runner)s, %(owners)s::name[], %(errors)s::text[])"
_NEXT_CHECK_IN = "select extract(epoch from wake.next_check_in())::float8"
_CHECK_ALERTS = "select wake.check_alerts(%(runner)s, %(environment)s, %(due_by)s)"
_SIGN_OFF = "select wake.sign_off(%(runner)s, %(kinds)s, %(queues)s)"
_ROLE = "select 1 from pg_catalog.pg_roles where rolname::text = %(name)s"
_SURROUNDINGS = "select session_user, pg_catalog.current_database(), pg_catalog.getdatabaseencoding()"


@dataclass(frozen=True)
class Scan:
    runs: list[Run] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    unreadable: dict[int, str] = field(default_factory=dict)
    """Why a run cannot be started, by run id."""


Progress = tuple[str | None, float | None]
"""A live run's output so far, and the share of its work that is done."""

Report = tuple[dict[int, str], list[Event]]
"""The new status of each run that was still live, by run id, and what the scheduler announced meanwhile."""


def _interval(seconds: float) -> str:
    """Not a timedelta, whose days would last 23 or 25 hours when the clocks change.

    Nor milliseconds, of which PostgreSQL 14 reads no more than 24 days' worth.
    """
    return f"{seconds:.3f} seconds"


def _enough_of(json: str) -> str:
    return json[:ENOUGH_OF_A_RESULT]


def _ids(run_ids: Iterable[int]) -> str:
    """The value of a bigint[] parameter. psycopg would convert a list item by item, which slows short jobs."""
    return "{" + ",".join(map(str, run_ids)) + "}"


class Store:
    """Every method raises `pgwake.Error` when it fails, and may then be called again."""

    def __init__(self, parameters: Parameters, options: Options, log: Log, database: str | None = None) -> None:
        """`database` is its name, if it is one of many."""
        self.refusal_codes: set[str] = set()
        """`open` fills this."""
        self._database = database or ""
        self._is_one_of_many = database is not None
        self._guard = self._require_trust if options.all_databases else None
        self._parameters = parameters
        self._options = options
        self._log = log
        self._watchers: list[tuple[Callable[[], None], bool]] = []
        self._is_scanning = False
        self._owners_read: Values = {}
        self._hears_notify = not options.once
        self._encoding = "UTF8"
        period = options.expect_every if options.once else options.poll
        self._arguments: dict[str, object] = {
            "runner": options.name,
            "queues": list(options.queues) or None,
            "lease": _interval(options.lease),
            "environment": options.environment,
            "due_by": None,
            "poll": None if period is None else _interval(period),
            "trusted_owners": list(options.trust_owners) or None,
            "has_limits": options.max_jobs is not None or options.max_time is not None,
            "only_job": options.only_job,
        }
        patience = min(max(options.lease / 2, 2), 60)
        self._scans = Channel(parameters, patience, self._prepare_for_scans, self._guard)
        own = Channel(parameters, patience, guard=self._guard)
        self._reports = SharedConnection(self._scans, own, min(options.lease / 10, 1)) if self._is_one_of_many else own

    async def open(self) -> tuple[str, str]:
        """Check the schema, and return the names of the role and the database that were reached."""
        [(role, database, self._encoding)], _ = await self._reports.call(_SURROUNDINGS)
        is_installed, _ = await self._reports.call(schema.IS_INSTALLED)
        applied, _ = await self._reports.call(schema.APPLIED) if is_installed else ([], [])
        schema.require_current({name for (name,) in applied})
        [(codes,)], _ = await self._reports.call("select wake.refusal_codes()")
        self.refusal_codes.update(codes)
        if self._options.once:
            [(self._arguments["due_by"],)], _ = await self._reports.call("select pg_catalog.to_json(wake.now())")
        for owner in self._options.trust_owners:
            if not (await self._reports.call(_ROLE, {"name": owner}))[0]:
                raise Error(f"the trusted owner {owner!r} is not a role. Create it, or correct --trust-owner.")
        self._database = self._database or database
        return role, database

    def close(self) -> None:
        self._scans.close()
        self._reports.close()
        self._watchers.clear()

    @property
    def is_pooled(self) -> bool:
        return self._reports.proxied

    @property
    def hears_notify(self) -> bool:
        return self._hears_notify

    def watch(self, on_change: Callable[[], None], *, is_the_loop: bool = False) -> None:
        """The loop need not hear of what its own scan has done, since it then asks how long to sleep."""
        self._watchers.append((on_change, is_the_loop))

    async def scan(self, max_jobs: int, kinds: list[str]) -> Scan:
        self._is_scanning = True
        try:
            rows, events = await self._scans.call(_SCAN, {**self._arguments, "max_jobs": max_jobs, "kinds": kinds})
        except Error as error:
            if self._options.all_databases and str(error).startswith(_OTHER_ENVIRONMENT):
                raise listing.Skipped(str(error)) from None
            raise
        finally:
            self._is_scanning = False
        if len(rows) < max_jobs:  # with a backlog, the runner scans again as soon as it can, and needs no NOTIFY
            self._scans.watch()
        return self._as_scan(rows, events)

    async def scan_for_deliveries(self, kinds: list[str]) -> Scan:
        rows, events = await self._scans.call(_SCAN_FOR_DELIVERIES, {**self._arguments, "kinds": kinds})
        self._scans.watch()
        return self._as_scan(rows, events)

    async def next_scan_in(self, kinds: list[str]) -> float:
        [(seconds,)] = await self._between_scans(_NEXT_SCAN_IN, kinds=kinds)
        return float(seconds)

    async def next_continuation_in(self, kinds: list[str]) -> float | None:
        [(seconds,)] = await self._between_scans(_NEXT_CONTINUATION_IN, kinds=kinds)
        return None if seconds is None else float(seconds)

    async def heartbeat(self, run_ids: Sequence[int]) -> list[int]:
        [(must_stop, _)], _ = await self._reports.call(_HEARTBEAT, {**self._arguments, "run_ids": _ids(run_ids)})
        return list(must_stop)

    async def note_waiting(self, run_ids: Sequence[int], reason: str | None) -> None:
        reason = reason and storable(reason, self._encoding)
        await self._reports.call(_NOTE_WAITING, {"run_ids": _ids(run_ids), "reason": reason})

    async def note_progress(self, news: Mapping[int, Progress]) -> None:
        outputs, shares = self._texts([output for output, _ in news.values()]), [share for _, share in news.values()]
        await self._reports.call(_NOTE_PROGRESS, {"run_ids": _ids(news), "outputs": outputs, "shares": shares})

    async def sign_off(self, kinds: list[str]) -> None:
        await self._reports.call(_SIGN_OFF, {**self._arguments, "kinds": kinds})

    async def finish(self, results: Sequence[tuple[int, Outcome]]) -> Report:
        await self._set_retry_terms(results)
        values = {
            "run_ids": _ids(run_id for run_id, _ in results),
            "errors": self._texts([outcome.error for _, outcome in results]),
            "outputs": self._texts([outcome.output for _, outcome in results]),
            "results": self._texts([outcome.result for _, outcome in results], _enough_of),
            "endings": self._texts([outcome.ending for _, outcome in results], _enough_of),
        }
        rows, events = await self._reports.call(_FINISH, values)
        return dict(rows), events

    async def hand_back(self, results: Sequence[tuple[int, Outcome]], reason: str) -> Report:
        await self._set_retry_terms(results)
        values = {
            "run_ids": _ids(run_id for run_id, _ in results),
            "reason": reason,
            "outputs": self._texts([outcome.output for _, outcome in results]),
            "rolled_back": [outcome.rolled_back for _, outcome in results],
        }
        rows, events = await self._reports.call(_HAND_BACK, values)
        return dict(rows), events

    def spare_channel(self) -> contextlib.closing[Channel]:
        return contextlib.closing(Channel(self._parameters, _SPARE_PATIENCE, guard=self._guard))

    async def is_paused(self) -> bool:
        return bool(await self._between_scans("select true from wake.settings where paused"))

    async def all_sql_owners(self) -> list[str]:
        with self.spare_channel() as channel:
            rows, _ = await channel.call(_SQL_OWNERS, {**self._arguments, "after_id": None, "since": None})
        return self._as_owners(rows)

    async def new_sql_owners(self) -> list[str]:
        """The owners of the SQL jobs that were added or edited since this or `all_sql_owners` last answered."""
        return self._as_owners(await self._between_scans(_SQL_OWNERS, **self._owners_read))

    async def note_logins(self, errors: Mapping[str, str | None]) -> None:
        await self._between_scans(_NOTE_LOGINS, owners=list(errors), errors=self._texts(list(errors.values())))

    async def next_check_in(self) -> float:
        """The seconds until an alert is due. They are infinite if there is none."""
        [(seconds,)] = await self._between_scans(_NEXT_CHECK_IN)
        return math.inf if seconds is None else float(seconds)

    async def check_an_alert(self, spare: Channel) -> bool:
        """False if none was due. A full server is just when alerts must go out, so `spare` is not relied on."""
        try:
            await spare.connect()
        except ConnectionFailed:
            [(checked,)] = await self._between_scans(_CHECK_ALERTS)
        else:
            [(checked,)], _ = await spare.call(_CHECK_ALERTS, self._arguments)
        return bool(checked)

    async def _set_retry_terms(self, results: Sequence[tuple[int, Outcome]]) -> None:
        for run_id, outcome in results:
            if outcome.retry_after:
                await self._reports.call(_DELAY_RETRY, {"run_id": run_id, "delay": _interval(outcome.retry_after)})
            if outcome.no_retry_because:
                await self._reports.call(_FORBID_RETRY, {"run_id": run_id, "reason": outcome.no_retry_because})

    async def _between_scans(self, query: str, **values: object) -> Rows:
        """A quick call on the connection that scans, which then goes back to listening."""
        try:
            rows, _ = await self._scans.call(query, self._arguments | values)
            return rows
        finally:
            self._scans.watch()

    def _as_scan(self, rows: Rows, events: list[Event]) -> Scan:
        scan = Scan(events=events)
        db = self._database
        for run_id, job_id, name, kind, command, args, slot, attempt, cause, timeout, owner, key, saved, day in rows:
            try:
                read = exact_json.loads_as_written if kind in ("http", "shell") else exact_json.loads
                args = {} if args is None else read(args)
                saved = saved and read(saved)
            except (ValueError, RecursionError) as error:
                scan.unreadable[run_id] = f"Python cannot read this job's args or checkpoint: {error}"
            slot = datetime.fromtimestamp(slot, UTC)
            timeout = None if timeout is None else timedelta(seconds=timeout)
            if self._is_one_of_many and key.endswith("Z"):  # an earlier release stored it, and sent it with this ending
                key = f"{key}-{quote(db, safe='')}"
            run = Run(
                run_id, job_id, name, kind, command, args, slot, attempt, cause, timeout, owner, False, db, key, saved
            )
            run._scheduled_date = day
            scan.runs.append(run)
        return scan

    def _as_owners(self, rows: Rows) -> list[str]:
        [(owners, highest_id, asked_at)] = rows
        self._owners_read = {"after_id": highest_id, "since": asked_at}
        return list(owners)

    def _on_change(self, is_own: bool) -> None:
        for watcher, is_the_loop in self._watchers:
            if not (is_the_loop and is_own and self._is_scanning):  # the benchmark "continuations" needs this
                watcher()

    def _texts(self, texts: list[str | None], shorten: Callable[[str], str] = clip) -> list[str | None] | None:
        """An array with no text in it goes as NULL, which is faster."""
        if texts.count(None) == len(texts):
            return None
        return [text and escaped(shorten(text), self._encoding) for text in texts]

    async def _require_trust(self, link: Link) -> None:
        """Asked before each call, since the schema can be dropped and made again by another role at any time."""
        listing.require_trust(await link.query(listing.SCHEMA_OWNER), self._options.trust_owners)

    async def _prepare_for_scans(self, link: Link) -> None:
        if self._options.all_databases:  # at each login, since a copy may have taken the database's place meanwhile
            listing.refuse_copy(await link.query("select wake.copy_of()"))
        if self._hears_notify and self._scans.proxied and await pooler.shares_sessions(self._parameters):
            self._hears_notify = False
            self._log.warning(
                "polling",
                detail=f"NOTIFY does not arrive through this pooler, so new work waits up to {self._options.poll:g}s. "
                "Lower --poll, or connect directly.",
            )
        if self._hears_notify:
            link.on_news(self._on_change)
            await link.query("listen wake")
