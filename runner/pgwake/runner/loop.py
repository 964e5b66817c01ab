"""The loop: scan, dispatch, sleep, and shut down in good order. What is due, and when, is the store's business."""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from pgwake.errors import Error
from pgwake.kinds.base import Kind
from pgwake.runner.log import Log
from pgwake.runner.options import Options
from pgwake.runner.slots import BATCH, Slots
from pgwake.runner.store import Scan, Store

_A_MOMENT = 0.003
"""The seconds in which a short job ends. Waiting for that can save a call to the store."""

_MOST_WAITING = 1000
"""The most runs that wait for a connection without taking a slot."""


@dataclass(frozen=True)
class Summary:
    """How the runs of a sweep ended. `failed` also counts those that timed out, were cancelled or were lost."""

    succeeded: int
    failed: int
    handed_back: int


async def wait(event: asyncio.Event, seconds: float) -> None:
    """Wait for an event, or until the seconds have passed."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(None if seconds == math.inf else seconds):
            await event.wait()


def reserve(options: Options) -> float:
    """The seconds for stopping jobs and handing them back. They are taken from the end of --max-time."""
    return 3.0 if options.max_time is None else min(options.max_time / 3, 3.0)


class Runner:
    def __init__(
        self,
        store: Store,
        kinds: Mapping[str, Kind],
        options: Options,
        log: Log,
        waiting: Callable[[], int] = lambda: 0,
    ) -> None:
        """`waiting` counts the runs that cannot start yet because their owner has no connection to be had."""
        self.last_scan: float | None = None
        """When a scan last succeeded, by `time.monotonic`."""
        self.on_scan: Callable[[], None] = lambda: None
        self.end_sweep: Callable[[], Awaitable[None]] = lambda: asyncio.sleep(0)
        """Awaited when a sweep's jobs are done. The sweep then waits for the deliveries that this has started."""

        self._store = store
        self._kinds = kinds
        self._options = options
        self._log = log
        self._waiting = waiting
        self._announced = -math.inf  # when a scan last named every kind that the runner serves
        self._news = asyncio.Event()
        self._slots = Slots(store, kinds, options, log, on_free=self.wake)
        self.stuck = self._slots.stuck
        self._slots.line.on_given_up = self._count_as_unclaimed
        self._may_claim = math.inf if options.max_jobs is None else options.max_jobs
        self.draining = False
        self._exit_reason: str | None = None
        self._scanning = asyncio.Lock()
        self._time_is_up = asyncio.Event()
        self._reserve = reserve(options)
        self._created = time.monotonic()

    def wake(self) -> None:
        """Look again for work, and for room to run it."""
        self._news.set()

    @property
    def is_full(self) -> bool:
        return not self._free() or self._may_claim <= 0

    @property
    def is_under_way(self) -> bool:
        """It has got past the point where a wrong set-up would make it exit."""
        return self.last_scan is not None

    @property
    def running(self) -> int:
        return len(self._slots)

    @property
    def summary(self) -> Summary:
        statuses = self._slots.statuses
        succeeded, handed_back = statuses["succeeded"], statuses["handed_back"]
        return Summary(succeeded, statuses.total() - succeeded - handed_back, handed_back)

    def ailment(self) -> str | None:
        """Why the runner is not healthy. A busy one still scans at each poll, so a silent one is stalled or cut off."""
        if self.last_scan is None:
            return "no scan yet"
        silence = time.monotonic() - self.last_scan
        if silence > 3 * self._options.poll + self._options.lease:
            return f"no scan for {silence:.0f} seconds"
        return self.stuck.ailment()

    async def start_deliveries(self) -> None:
        """Start the alerts' deliveries that are waiting. They need no free slot, and are not counted by --max-jobs."""
        async with self._scanning:
            if not self.draining and not self._time_is_up.is_set():
                sent = time.monotonic()
                self._slots.start(await self._store.scan_for_deliveries(self._served_kinds()), claimed_at=sent)

    def shut_down(self, cause: str) -> None:
        """Stop claiming and let running jobs end. A second call stops them at once. `cause` is a signal's name."""
        reason = f"the runner was shut down by {cause} before the run ended"
        if self.draining:
            self.call_time(reason)
        else:
            self._log_draining()
            self.draining = True
            self.stop_claiming()
            asyncio.get_running_loop().call_later(self._options.grace, self.call_time, reason)

    async def run(self) -> Summary:
        self._store.watch(self.wake)
        if self._options.max_time is not None:
            loop = asyncio.get_running_loop()
            work_for = self._options.max_time - self._reserve - (time.monotonic() - self._created)
            loop.call_later(work_for - min(self._options.grace, work_for / 5), self.stop_claiming)
            reason = f"the runner reached its --max-time of {self._options.max_time:g}s before the run ended"
            loop.call_later(work_for, self.call_time, reason)

        working = asyncio.create_task(self._work())
        tending = asyncio.create_task(self._slots.tend())
        tasks = (working, tending, asyncio.create_task(self._time_is_up.wait()))
        try:
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in ended:
                task.result()
        finally:
            await self._wind_up(working)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        return self.summary

    def stop_claiming(self) -> None:
        self._may_claim = 0
        self._slots.line.give_up()
        self._news.set()

    def _count_as_unclaimed(self, runs: int) -> None:
        if self._may_claim > 0:
            self._may_claim += runs

    def _log_draining(self) -> None:
        self._log.info("draining", running=self.running, grace=f"{self._options.grace:g}s")

    def call_time(self, reason: str) -> None:
        """Stop the running jobs now, and hand them back with this reason."""
        self._exit_reason = self._exit_reason or reason
        self._time_is_up.set()

    async def _work(self) -> None:
        idle_scans = 0
        while self._may_claim > 0 or self.last_scan is None:
            self._news.clear()
            async with self._scanning:
                wanted, kinds = self._next_claim()
                scan = await self._scan(wanted, kinds)
            self.on_scan()
            idle_scans = 0 if scan.runs or scan.events else idle_scans + 1
            if scan.events:
                continue  # adoption and recovery come in batches, and there may be more
            if len(scan.runs) == wanted:
                await self._claim_ahead()
                await self._wait_for_slots()
            elif self._options.once:
                if self._has_nothing_to_wait_for() and not self._news.is_set():
                    break
                await wait(self._news, min(self._options.poll, 1 if self.stuck else math.inf))
            else:
                await self._sleep(idle_scans, scan.next_scan_in)
        await self._wait_for_runs()
        if self._options.once and not self.draining:
            await self.end_sweep()
            await self._wait_for_runs()

    def _has_nothing_to_wait_for(self) -> bool:
        """A runner that is otherwise done gives stuck work --grace. Its exit then ends that work."""
        return self._slots.empty.is_set() or 0 < len(self._slots) == self.stuck.count_older_than(self._options.grace)

    async def _wait_for_runs(self) -> None:
        while not self._has_nothing_to_wait_for():
            await wait(self._slots.empty, 1)

    def _free(self) -> int:
        free = self._options.concurrency - len(self._slots) + len(self.stuck) + min(self._waiting(), _MOST_WAITING)
        room = self._slots.room_for_sql()
        if room or not self._claimable_kinds():  # with no room for SQL jobs, the other kinds still get the slots
            free = int(min(free, room))
        return max(free, 0)

    def _claimable_kinds(self) -> list[str]:
        return [kind for kind in self._served_kinds() if kind != "sql" or self._slots.room_for_sql()]

    def _served_kinds(self) -> list[str]:
        return sorted(self._kinds.keys() - self.stuck.refused_kinds)

    def _next_claim(self) -> tuple[int, list[str]]:
        """How many runs to ask for, and of which kinds."""
        wanted, kinds = int(min(self._free(), BATCH, self._may_claim)), self._claimable_kinds()
        if kinds != self._served_kinds():
            if wanted and time.monotonic() - self._announced < self._options.poll:
                return wanted, kinds
            wanted = 0  # only to say that SQL jobs are still served, or the database would report no_runner
        self._announced = time.monotonic()
        return wanted, self._served_kinds()

    async def _scan(self, wanted: int, kinds: list[str], ahead: bool = False) -> Scan:
        """Scan and dispatch, and keep trying through an outage."""
        failing_since = None
        complaint = None
        while True:
            sent = time.monotonic()
            try:
                await self._slots.hand_back_cut_off()
                sent = time.monotonic()
                scan = await (self._store.scan_ahead if ahead else self._claim)(wanted, kinds)
            except Error as error:
                failing_since = failing_since or sent
                if self._is_fatal(error) or (self._options.once and sent - failing_since > self._options.lease):
                    raise
                if str(error) != complaint:
                    complaint = str(error)
                    self._log.warning("scan_failed", error=error)
                self._news.clear()
                await wait(self._news, min(0.05 + (sent - failing_since) / 4, self._options.poll, 2))
                if self._may_claim <= 0:
                    return Scan()
                continue
            if complaint:
                self._log.info("reconnected")
            self.last_scan = time.monotonic()
            self._may_claim -= len(scan.runs)
            if ahead:
                self._slots.line_up(scan, claimed_at=sent, may_start=self._may_claim > 0)
            else:
                self._dispatch(scan, claimed_at=sent)
            return scan

    async def _claim_ahead(self) -> None:
        """There is a backlog. While SQL jobs prove short, keep a line of them ready for the slots that come free."""
        line = self._slots.line
        while wanted := self._room_ahead():
            async with self._scanning:
                self._announced = time.monotonic()
                scan = await self._scan(wanted, self._served_kinds(), ahead=True)
            self.on_scan()
            if len(scan.runs) < wanted:  # the next job needs a free slot, or there is none
                break
            await self._wait_until(lambda: line.is_low, 1)
        await self._wait_until(lambda: line.is_empty, 1)

    # A runner that is one of many does these four differently.

    def _room_ahead(self) -> int:
        if self._waiting() or self._slots.room_for_sql() < math.inf:
            return 0
        # The last run of --max-jobs is not claimed ahead, so the loop is still there for any that is given back.
        return int(max(min(self._slots.line.room(), BATCH, self._may_claim - 1), 0))

    def _is_fatal(self, error: Error) -> bool:
        """If the very first scan fails, the set-up is wrong."""
        return self.last_scan is None

    def _claim(self, wanted: int, kinds: list[str]) -> Awaitable[Scan]:
        return self._store.scan(wanted, kinds)

    def _dispatch(self, scan: Scan, claimed_at: float) -> None:
        self._slots.start(scan, claimed_at)

    async def _wait_for_slots(self) -> None:
        """There is a backlog. A scan costs more than a short job, so give the slots a moment to come free."""
        await self._wait_until(lambda: self._free() >= 1, self._options.poll)
        await self._wait_until(lambda: self._free() >= min(self._options.concurrency, BATCH), _A_MOMENT)

    async def _wait_until(self, is_so: Callable[[], bool], seconds: float) -> None:
        if not is_so():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while not is_so() and self._may_claim > 0:
                        self._news.clear()
                        await self._news.wait()

    async def _sleep(self, idle_scans: int, seconds: float | None) -> None:
        """`seconds` is how long the store allows, if the last scan has said so."""
        if not idle_scans:
            await wait(self._news, _A_MOMENT)
        if self._news.is_set():
            return
        try:
            if seconds is None:
                seconds = await self._store.next_scan_in(self._claimable_kinds())
        except Error:
            seconds = 0  # the next scan reports it
        if seconds <= 0 and idle_scans:
            # Work is due, yet scans get none of it: someone holds its rows. Do not spin. But zero does not say whether
            # new work would send a NOTIFY, so do not sleep for long either.
            seconds = min(0.01 * idle_scans, 0.05)
        await wait(self._news, min(seconds, self._options.poll))

    async def _wind_up(self, working: asyncio.Task[None]) -> None:
        """Stop what is still running and hand it back, all within the reserve."""
        self.stop_claiming()
        self._time_is_up.set()
        self._slots.interrupt_all(self._exit_reason or "the runner exited on an error before the run ended")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._reserve * 0.1), self._scanning:
                pass  # a scan that was under way has now ended, and may have claimed more runs
        working.cancel()
        await wait(self._slots.empty, self._reserve * 0.4)
        await asyncio.gather(*(kind.close() for kind in set(self._kinds.values())))
        try:
            async with asyncio.timeout(self._reserve * 0.3):
                await self._slots.hand_back_all()
        except Error as error:
            self._slots.log_failed_hand_back(error)
        except TimeoutError:
            self._slots.log_failed_hand_back(Error("PostgreSQL did not answer in time"))
