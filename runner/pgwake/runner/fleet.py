"""A runner on many databases. It finds them, keeps a `Member` for each, and answers for them together."""

import asyncio
import contextlib
import math
import random
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from pgwake.database import connection, listing
from pgwake.errors import ConnectionFailed, Error
from pgwake.kinds.base import Kind
from pgwake.runner import duties, startup
from pgwake.runner.channel import Channel
from pgwake.runner.log import Log
from pgwake.runner.loop import Summary, wait
from pgwake.runner.member import Common, Member
from pgwake.runner.options import Options
from pgwake.runner.places import Places

if TYPE_CHECKING:
    from pgwake.runner.ping import Ping

LIST_EVERY = 60.0
"""The seconds between two looks for databases, with --all-databases."""

_LISTING_PATIENCE = 10.0  # seconds
_NAMED_IN_AN_ERROR = 5
_NONE_FOUND = "--all-databases found no database to serve. Run pgwake migrate in one, or see why each was skipped."


class Fleet:
    def __init__(
        self,
        parameters: connection.Parameters,
        kinds: Mapping[str, Kind],
        ping: "Ping | None",
        options: Options,
        log: Log,
    ) -> None:
        """`kinds` has all but sql, of which each database needs its own."""
        self.draining = False
        self._options = options
        self._log = log
        self._ping = ping
        self._changed = asyncio.Event()
        self._all_were_tried = asyncio.Event()
        places = Places(options.concurrency, options.max_jobs, self._stop_claiming)
        self._common = Common(parameters, kinds, options, log, places, self._changed.set)
        self._members: dict[str, Member] = {}
        self._leaving: list[asyncio.Task[None]] = []  # the tasks of databases that have gone
        self._first_listing: Mapping[str, listing.Skipped | None] = dict.fromkeys(options.databases)
        self._listing_error: str | None = None

    @property
    def is_under_way(self) -> bool:
        """It has got past the point where a wrong set-up would make it exit. Any thread may ask."""
        return None in self.ailments().values() or (self._options.all_databases and self._all_were_tried.is_set())

    @property
    def stuck(self) -> int:
        runners = [member.runner for member in self._members.values()]
        return sum(map(len, self._common.stuck)) + sum(len(runner.stuck) for runner in runners if runner)

    def ailments(self) -> dict[str, str | None]:
        """Each database that should be served, and what is wrong with it. Any thread may call this."""
        members = self._members.copy()
        return {name: members[name].ailment() for name in sorted(members) if not members[name].is_skipped}

    def ailment(self) -> str | None:
        """Why the runner as a whole is not healthy. Restarting it would not mend one database, and stops the rest."""
        for member in self._members.copy().values():
            if (runner := member.runner) and (ailment := runner.stuck.ailment()):
                return ailment
        return None if None in self.ailments().values() else "no database is being scanned"

    def shut_down(self, cause: str) -> None:
        """Stop claiming and let running jobs end. A second call stops them at once. `cause` is a signal's name."""
        if not self.draining:
            running = sum(member.runner.running for member in self._members.values() if member.runner)
            self._log.info("draining", running=running, grace=f"{self._options.grace:g}s")
        self.draining = True
        self._stop_claiming()
        for member in self._members.values():
            member.shut_down(cause)

    async def open(self) -> None:
        """If the databases cannot be listed at the start, the set-up is wrong."""
        if self._options.all_databases:
            try:
                async with asyncio.timeout(self._options.max_time):
                    self._first_listing = await self._list()
            except ConnectionFailed as error:
                raise startup.with_advice(error) from None
            except TimeoutError:
                raise ConnectionFailed(startup.OUT_OF_TIME) from None

    async def run(self) -> Summary:
        if self._options.max_jobs == 0:
            self._stop_claiming()
        if not self.draining:
            self._take_listing(self._first_listing)
        chores = [asyncio.create_task(self._close_in_time())]
        if not self._options.once:
            chores += [asyncio.create_task(self._keep_listing()), asyncio.create_task(self._keep_pinging())]
        try:
            await self._supervise()
        finally:
            tasks = [*chores, *(member.task for member in self._members.values() if member.task)]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, *self._leaving, return_exceptions=True)
            await asyncio.gather(*(kind.close() for kind in set(self._common.kinds.values())))
        if self._options.once and not self.draining:
            self._require_all_swept()
            await self._ping_if_well(self._common.deadline - time.monotonic())
        return self._common.summary

    async def _supervise(self) -> None:
        """Returns when all the work is over."""
        while True:
            self._changed.clear()
            members = self._members.values()
            if not self._all_were_tried.is_set() and all(member.was_tried for member in members):
                self._all_were_tried.set()
                if not (self._options.once or self.draining):
                    self._check_start()
            if (self._options.once or self._common.closing.is_set()) and not any(each.is_active for each in members):
                return
            await self._changed.wait()

    def _check_start(self) -> None:
        """A runner that can serve none of the databases that it was given is set up wrongly. Found ones may come."""
        if self._options.databases and all(member.trouble for member in self._members.values()):
            raise self._failure("serve")
        if not self.ailments():
            self._log.warning("no_databases", detail=_NONE_FOUND)

    def _require_all_swept(self) -> None:
        if not self.ailments():
            raise Error(_NONE_FOUND)
        if any(member.trouble and not member.is_skipped for member in self._members.values()):
            raise self._failure("sweep")

    def _failure(self, verb: str) -> Error:
        failed = {name: error for name in self.ailments() if (error := self._members[name].trouble)}
        reasons = [listing.about(name, self._log.redact(str(error))) for name, error in failed.items()]
        if len(reasons) > _NAMED_IN_AN_ERROR:
            reasons[_NAMED_IN_AN_ERROR:] = ["the log has the rest"]
        return Error(f"could not {verb} {len(failed)} of {len(self.ailments())} databases: {'; '.join(reasons)}")

    def _stop_claiming(self) -> None:
        self._common.closing.set()
        self._changed.set()
        for member in self._members.values():
            if member.runner:
                member.runner.stop_claiming()

    async def _close_in_time(self) -> None:
        if self._common.seconds_to_work < math.inf:
            await asyncio.sleep(self._common.seconds_to_work)
            self._stop_claiming()

    async def _list(self) -> dict[str, listing.Skipped | None]:
        with contextlib.closing(Channel(connection.for_listing(self._common.parameters), _LISTING_PATIENCE)) as channel:
            rows, _ = await channel.call(listing.LIST)
        return listing.listed(rows)

    async def _keep_listing(self) -> None:
        while self._options.all_databases:
            await wait(self._common.closing, LIST_EVERY)
            if self._common.closing.is_set():
                return
            try:
                listing = await self._list()
            except Error as error:
                if str(error) != self._listing_error:
                    self._log.warning("listing_failed", error=error)
                self._listing_error = str(error)
                continue
            self._listing_error = None
            if not self._common.closing.is_set():
                self._take_listing(listing)

    def _take_listing(self, listing: Mapping[str, listing.Skipped | None]) -> None:
        self._leaving = [task for task in self._leaving if not task.done()]
        for name, member in list(self._members.items()):
            if name not in listing or (listing[name] and member.is_active):
                if name not in listing and not member.is_skipped:
                    self._log.info("database_gone", database=name)
                self._members.pop(name).leave()
                self._leaving += [member.task] if member.task else []
        # In no fixed order, or sweeps that are cut short would always serve the same ones.
        for name in random.sample(list(listing), len(listing)):
            member = self._members.get(name) or self._members.setdefault(name, Member(name, self._common))
            if member.is_active:
                continue
            if reason := listing[name]:
                member.note_trouble(reason)
            elif member.is_skipped or not member.task:
                member.start()

    async def _keep_pinging(self) -> None:
        await self._all_were_tried.wait()
        while self._ping:
            await asyncio.gather(self._ping_if_well(duties.PING_EVERY), asyncio.sleep(duties.PING_EVERY))

    async def _ping_if_well(self, seconds: float) -> None:
        """Every database must be well: one that is down cannot send its own alerts, so nothing else would tell."""
        members = [each for each in self._members.values() if each.was_tried and not each.is_skipped]
        if not self._ping or not members or self._listing_error:
            return
        if not self._options.once and any(member.ailment() for member in members):
            return
        began = time.monotonic()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(seconds, duties.PING_EVERY) / 2):
                paused = await asyncio.gather(*(member.is_paused() for member in members), return_exceptions=True)
            if not any(paused):  # an error counts as well
                await self._ping.send(0.8 * (seconds - (time.monotonic() - began)))
