"""A runner as a whole. It finds its databases, keeps a `ServedDatabase` for each, and answers for them together."""

import asyncio
import contextlib
import random
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pgwake.database import connection, listing
from pgwake.errors import ConnectionFailed, Error
from pgwake.kinds.base import Kind
from pgwake.run import NOT_FAILURES
from pgwake.runner.channel import Channel
from pgwake.runner.databases.served import OUT_OF_TIME, ServedDatabase, Shared
from pgwake.runner.databases.workers import Workers
from pgwake.runner.log import Log
from pgwake.runner.loop import Loop, wait
from pgwake.runner.options import Options

if TYPE_CHECKING:
    from pgwake.runner.duties.ping import Ping

LIST_EVERY = 60.0
"""The seconds between two looks for databases, with --all-databases."""
PING_EVERY = 60.0

_LISTING_PATIENCE = 10.0  # seconds
_NAMED_IN_AN_ERROR = 5
_NONE_FOUND = "--all-databases found no database to serve. Run pgwake migrate in one, or see why each was skipped."

Listing = Mapping[str, listing.Skipped | None]


@dataclass(frozen=True)
class Summary:
    """How the runs of a sweep ended. `failed` also counts those that timed out, were cancelled or were lost."""

    succeeded: int
    failed: int
    handed_back: int
    snoozed: int = 0
    continued: int = 0
    skipped: int = 0


class DatabaseGroup:
    def __init__(
        self,
        parameters: connection.Parameters,
        kinds: Mapping[str, Kind],
        ping: "Ping | None",
        options: Options,
        log: Log,
    ) -> None:
        workers = Workers(options.concurrency, options.max_jobs, self._stop_claiming)
        self.shared = Shared(parameters, kinds, options, log, workers, options.deadline_from_now())
        self.is_draining = False

        self._options = options
        self._log = log
        self._ping = ping
        self._all_were_tried = asyncio.Event()
        self._members: dict[str, ServedDatabase] = {}  # the database of the connection string has the name ""
        self._leaving: list[asyncio.Task[None]] = []  # the tasks of databases that have gone
        self._first_listing: Listing = dict.fromkeys(options.databases or [""])
        self._listing_error: str | None = None

    @property
    def is_under_way(self) -> bool:
        """It has got past the point where a wrong set-up would make it exit. Any thread may ask."""
        has_one_working = None in self.problems_by_database().values()
        return has_one_working or (self._options.all_databases and self._all_were_tried.is_set())

    def problems_by_database(self) -> dict[str, str | None]:
        """Each database that should be served, and what is wrong with it. Any thread may call this."""
        members = self._members.copy()
        return {name: members[name].health_problem() for name in sorted(members) if not members[name].is_skipped}

    def health_problem(self) -> str | None:
        """Why the runner as a whole is not healthy. Restarting it would not mend one database, and stops the rest."""
        for loop in self._loops():
            if problem := loop.runs.stuck.health_problem():
                return problem
        problems = self.problems_by_database()
        return None if None in problems.values() else problems.get("", "no database is being scanned")

    def shut_down(self, cause: str) -> None:
        """Stop claiming and let running jobs end. A second call stops them at once. `cause` is a signal's name."""
        reason = f"the runner was shut down by {cause} before the run ended"
        if self.is_draining:
            return self._stop_runs(reason)
        running = sum(len(loop.runs) for loop in self._loops())
        self._log.info("draining", running=running, grace=f"{self._options.grace:g}s")
        self.is_draining = True
        for member in self._members.values():
            if member.loop:
                member.loop.is_draining = True
            else:
                member.leave()
        self._stop_claiming()
        asyncio.get_running_loop().call_later(self._options.grace, self._stop_runs, reason)

    async def open(self) -> None:
        """If the connection string leads nowhere at the start, the set-up is wrong."""
        if self._options.all_databases:
            try:
                async with asyncio.timeout(self._options.max_time):
                    self._first_listing = await self._list()
            except ConnectionFailed as error:
                raise connection.with_advice(error) from None
            except TimeoutError:
                raise ConnectionFailed(OUT_OF_TIME) from None
        elif not self._options.databases:
            only = self._members[""] = ServedDatabase(None, self.shared)
            await only.open()
            only.log_start()

    async def run(self) -> Summary:
        if self._options.max_jobs == 0:
            self._stop_claiming()
        if not self.is_draining:
            self._take_listing(self._first_listing)
        chores = [
            asyncio.create_task(chore) for chore in (self._keep_time(), self._keep_listing(), self._keep_pinging())
        ]
        try:
            await self._supervise()
        finally:
            tasks = [*chores, *(member.task for member in self._members.values() if member.task)]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, *self._leaving, return_exceptions=True)
            await asyncio.gather(*(kind.close() for kind in set(self.shared.kinds.values())))
        if self._options.once and not self.is_draining:
            self._require_all_swept()
            await self._ping_if_well(self.shared.deadline - time.monotonic())
        counts = {status: self.shared.statuses[status] for status in (*NOT_FAILURES, "handed_back")}
        return Summary(**counts, failed=self.shared.statuses.total() - sum(counts.values()))

    def _loops(self) -> list[Loop]:
        return [loop for member in self._members.copy().values() if (loop := member.loop)]

    async def _supervise(self) -> None:
        """Returns when all the work is over."""
        while True:
            self.shared.changed.clear()
            members = self._members.values()
            for task in (member.task for member in members):
                if task and task.done() and not task.cancelled():
                    task.result()
            if not self._all_were_tried.is_set() and all(member.was_tried for member in members):
                self._all_were_tried.set()
                if not (self._options.once or self.is_draining):
                    self._check_start()
            if (self._options.once or self.shared.closing.is_set()) and not any(each.is_active for each in members):
                return
            await self.shared.changed.wait()

    def _check_start(self) -> None:
        """A runner that can serve none of the databases that it was given is set up wrongly. Found ones may come."""
        if self._options.databases and all(member.trouble for member in self._members.values()):
            raise self._failure("serve")
        if not self.problems_by_database():
            self._log.warning("no_databases", detail=_NONE_FOUND)

    def _require_all_swept(self) -> None:
        if not self.problems_by_database():
            raise Error(_NONE_FOUND)
        if any(member.trouble and not member.is_skipped for member in self._members.values()):
            raise self._failure("sweep")

    def _failure(self, verb: str) -> Error:
        names = self.problems_by_database()
        failed = {name: error for name in names if (error := self._members[name].trouble)}
        reasons = [listing.about(name, self._log.redact(str(error), name)) for name, error in failed.items()]
        if len(reasons) > _NAMED_IN_AN_ERROR:
            reasons[_NAMED_IN_AN_ERROR:] = ["the log has the rest"]
        return Error(f"could not {verb} {len(failed)} of {len(names)} databases: {'; '.join(reasons)}")

    def _stop_claiming(self) -> None:
        self.shared.closing.set()
        self.shared.changed.set()
        for loop in self._loops():
            loop.stop_claiming()

    def _stop_runs(self, reason: str) -> None:
        for loop in self._loops():
            loop.stop_runs(reason)

    async def _keep_time(self) -> None:
        if self._options.max_time is not None:
            seconds = self.shared.seconds_to_work
            await asyncio.sleep(seconds - min(self._options.grace, seconds / 5))
            self._stop_claiming()
            await asyncio.sleep(self.shared.seconds_to_work)
            self._stop_runs(f"the runner reached its --max-time of {self._options.max_time:g}s before the run ended")

    async def _list(self) -> Listing:
        with contextlib.closing(Channel(connection.for_listing(self.shared.parameters), _LISTING_PATIENCE)) as channel:
            rows, _ = await channel.call(listing.LIST)
        return listing.listed(rows)

    async def _keep_listing(self) -> None:
        while self._options.all_databases and not (self._options.once or self.shared.closing.is_set()):
            await wait(self.shared.closing, LIST_EVERY)
            try:
                found = await self._list()
            except Error as error:
                if str(error) != self._listing_error:
                    self._log.warning("listing_failed", error=error)
                self._listing_error = str(error)
                continue
            self._listing_error = None
            if not self.shared.closing.is_set():
                self._take_listing(found)

    def _take_listing(self, found: Listing) -> None:
        self._leaving = [task for task in self._leaving if not task.done()]
        for name, member in list(self._members.items()):
            if name not in found or (found[name] and member.is_active):
                if name not in found and not member.is_skipped:
                    self._log.info("database_gone", database=name)
                self._members.pop(name).leave()
                self._leaving += [member.task] if member.task else []
        # In no fixed order, or sweeps that are cut short would always serve the same ones.
        for name in random.sample(list(found), len(found)):
            member = self._members.get(name) or self._members.setdefault(name, ServedDatabase(name, self.shared))
            if member.is_active:
                continue
            if reason := found[name]:
                member.note_trouble(reason)
            elif member.is_skipped or not member.task:
                member.start()

    async def _keep_pinging(self) -> None:
        await self._all_were_tried.wait()
        while self._ping and not self._options.once:
            await asyncio.gather(self._ping_if_well(PING_EVERY), asyncio.sleep(PING_EVERY))

    async def _ping_if_well(self, seconds: float) -> None:
        """Every database must be well: one that is down cannot send its own alerts, so nothing else would tell."""
        members = [each for each in self._members.values() if each.was_tried and not each.is_skipped]
        if not self._ping or not members or self._listing_error:
            return
        if not self._options.once and any(member.health_problem() for member in members):
            return
        began = time.monotonic()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(seconds, PING_EVERY) / 2):
                paused = await asyncio.gather(*(member.is_paused() for member in members), return_exceptions=True)
            if not any(paused):  # an error counts as well
                await self._ping.send(0.8 * (seconds - (time.monotonic() - began)))
