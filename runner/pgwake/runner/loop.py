"""The loop of one database: scan, dispatch, sleep. What is due, and when, is the database's business."""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable, Mapping

from pgwake.database.listing import Skipped
from pgwake.errors import Error
from pgwake.kinds.base import Kind
from pgwake.runner.databases.workers import Share, Workers
from pgwake.runner.live_runs import BATCH, LiveRuns
from pgwake.runner.log import Log
from pgwake.runner.options import Options
from pgwake.runner.store import Scan, Store

_HEAD_START = 0.002
"""The seconds in which the loop leaves the interpreter to runs that it has just started (the benchmark "latency")."""


async def wait(event: asyncio.Event, seconds: float) -> None:
    """Wait for an event, or until the seconds have passed."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(None if seconds == math.inf else seconds):
            await event.wait()


class Loop:
    def __init__(self, store: Store, kinds: Mapping[str, Kind], workers: Workers, options: Options, log: Log) -> None:
        self.last_scan: float | None = None
        """When a scan last succeeded, by `time.monotonic`."""
        self.on_scan: list[Callable[[], None]] = []
        self.end_sweep: Callable[[], Awaitable[None]] = lambda: asyncio.sleep(0)
        """Awaited when a sweep's jobs are done. The sweep then waits for the deliveries that this has started."""
        self.is_draining = False
        self.runs = LiveRuns(store, kinds, options, log, on_change=self.wake)

        self._store = store
        self._kinds = kinds
        self._workers = workers
        self._options = options
        self._log = log
        self._news = asyncio.Event()
        self._share = Share(workers, self.runs, self._news.set)
        self._is_claiming = True
        self._announced = -math.inf  # when a scan last named every kind that the runner serves
        self._continuation_in: float | None = None  # what a sweep was last told to wait
        self._scanning = asyncio.Lock()
        self._exit_reason: str | None = None
        self._time_is_up = asyncio.Event()

    def wake(self, for_a_scan: bool = True) -> None:
        """Look again for work, and for workers to run it."""
        if for_a_scan or not self._is_claiming or self._options.once:
            self._news.set()
        self._workers.hand_out(self._share)

    @property
    def is_full(self) -> bool:
        return self._workers.are_all_busy or not self._room()

    def health_problem(self) -> str | None:
        """A busy loop still scans at each poll, so a silent one is stalled or cut off. Any thread may ask."""
        if self.last_scan is None:
            return "no scan yet"
        silence = time.monotonic() - self.last_scan
        if silence > 3 * self._options.poll + self._options.lease:
            return f"no scan for {silence:.0f} seconds"
        return self.runs.stuck.health_problem()

    def stop_claiming(self) -> None:
        self._is_claiming = False
        self._share.stop_waiting()
        self._news.set()

    def stop_runs(self, reason: str) -> None:
        """Stop the running jobs now, hand them back with this reason, and end."""
        self._exit_reason = self._exit_reason or reason
        self._time_is_up.set()

    async def start_deliveries(self) -> None:
        """Start the alerts' deliveries that are waiting. They need no free worker, and --max-jobs leaves them out."""
        async with self._scanning:
            if not self.is_draining and not self._time_is_up.is_set():
                sent = time.monotonic()
                self.runs.add(await self._store.scan_for_deliveries(self._served_kinds()), sent, need_workers=False)

    async def run(self) -> None:
        self._store.watch(self._news.set, is_the_loop=True)
        working = asyncio.create_task(self._work())
        tasks = (working, asyncio.create_task(self.runs.tend()), asyncio.create_task(self._time_is_up.wait()))
        try:
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in ended:
                task.result()
        finally:
            await self._wind_up(working)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _work(self) -> None:
        await self._scan(0)  # a database gets no worker until it has shown that it works
        idle_scans = 0
        while self._is_claiming:
            wanted = self._ask_for_workers()
            scan = await self._scan(wanted)
            idle_scans = 0 if scan.runs or scan.events else idle_scans + 1
            if scan.events:
                continue  # adoption and recovery come in batches, and there may be more
            if len(scan.runs) == wanted:
                await self._wait_until(self._has_reason_to_scan, self._options.poll)
                continue
            if scan.runs:
                await wait(self._news, _HEAD_START)
            if not self._options.once:
                await self._sleep(idle_scans)
            elif not await self._wait_in_sweep(idle_scans):
                break
        await self._see_runs_out()
        if self._options.once and not self.is_draining:
            await self.end_sweep()
            await self._see_runs_out()

    def _served_kinds(self) -> list[str]:
        return sorted(self._kinds.keys() - self.runs.stuck.refused_kinds)

    def _claimable_kinds(self) -> list[str]:
        return [kind for kind in self._served_kinds() if kind != "sql" or self.runs.room_for_sql()]

    def _room(self) -> int:
        """How many more runs this database could take, if it had all the workers."""
        room = min(self.runs.room(), BATCH) if self._is_claiming else 0
        room_for_sql = self.runs.room_for_sql()
        if room_for_sql or not self._claimable_kinds():  # with no room for SQL jobs, other kinds still get workers
            room = int(min(room, room_for_sql))
        return room

    def _ask_for_workers(self) -> int:
        return self._share.ask(self._room())

    def _has_reason_to_scan(self) -> bool:
        return self.runs.have_successes_to_settle or not self._is_claiming or self._ask_for_workers() > 0

    async def _scan(self, wanted: int) -> Scan:
        """Scan and dispatch, and keep trying through an outage."""
        failing_since = complaint = None
        while True:
            sent = time.monotonic()
            try:
                scan = await self._scan_once(wanted)
                break
            except Error as error:
                failing_since = failing_since or sent
                has_failed_for_long = self._options.once and sent - failing_since > self._options.lease
                if self.last_scan is None or isinstance(error, Skipped) or has_failed_for_long:
                    raise  # if the very first scan fails, the set-up is wrong
                if str(error) != complaint:
                    complaint = str(error)
                    self._log.warning("scan_failed", error=error)
            await wait(self._news, min(0.05 + (sent - failing_since) / 4, self._options.poll, 2))
            if not self._is_claiming:
                return Scan()
            wanted = self._ask_for_workers()
        if complaint:
            self._log.info("reconnected")
            self._news.set()  # it may have had fewer workers than its caller thinks
        self.last_scan = time.monotonic()
        for callback in self.on_scan:
            callback()
        return scan

    async def _scan_once(self, wanted: int) -> Scan:
        async with self._scanning:
            self._news.clear()
            self.runs.have_successes_to_settle = False
            kinds, served = self._claimable_kinds(), self._served_kinds()
            if kinds == served or not wanted or time.monotonic() - self._announced > self._options.poll:
                # A scan that leaves SQL jobs out does not say that they are served, and no_runner would follow.
                wanted = wanted if kinds == served else 0
                kinds, self._announced = served, time.monotonic()
            self._share.claiming = wanted
            try:
                await self.runs.hand_back_cut_off()
                sent = time.monotonic()
                scan = await self._store.scan(wanted, kinds)
            except BaseException:
                self._share.end_scan(0, may_have_more=False)
                raise
            self.runs.add(scan, sent, need_workers=True)
            self._share.end_scan(len(scan.runs), may_have_more=len(scan.runs) == wanted)
            return scan

    async def _wait_until(self, is_so: Callable[[], bool], seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not is_so():
                    self._news.clear()
                    await self._news.wait()

    async def _sleep(self, idle_scans: int) -> None:
        if self._news.is_set():
            return
        try:
            seconds = await self._store.next_scan_in(self._claimable_kinds())
        except Error:
            seconds = 0  # the next scan reports it
        if seconds <= 0 and idle_scans:
            # Work is due, yet scans get none of it: someone holds its rows. Do not spin. But zero does not say whether
            # new work would send a NOTIFY, so do not sleep for long either.
            seconds = min(0.01 * idle_scans, 0.05)
        await wait(self._news, min(seconds, self._options.poll))

    async def _wait_in_sweep(self, idle_scans: int) -> bool:
        """Waits for a run to end, or for a continuation. False if there is neither, and so the sweep is over."""
        before, seconds = self._continuation_in, None
        if not self._news.is_set():
            with contextlib.suppress(Error):  # the next scan reports it, or the job is left for the next sweep
                seconds = await self._store.next_continuation_in(self._claimable_kinds())
        self._continuation_in = seconds
        if idle_scans > 1 and seconds == before:  # its row is locked, or a test has stopped the clock
            seconds = None
        if seconds is None and not self._news.is_set() and self.runs.are_over():
            return False
        await wait(self._news, self._options.poll if seconds is None else seconds)
        return True

    async def _see_runs_out(self) -> None:
        """No more is claimed. But it takes a scan to settle the successes that SQL jobs have committed."""
        while self.runs.have_successes_to_settle or not self.runs.are_over():
            await self._wait_until(lambda: self.runs.have_successes_to_settle or self.runs.are_over(), 60)
            if self.runs.have_successes_to_settle:
                await self._scan(0)

    async def _wind_up(self, working: asyncio.Task[None]) -> None:
        """Stop what is still running and hand it back, all within the seconds that are reserved for that."""
        reserve = self._options.reserve
        self.stop_claiming()
        self._time_is_up.set()
        self.runs.interrupt_all(self._exit_reason or "the runner exited on an error before the run ended")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(reserve * 0.1), self._scanning:
                pass  # a scan that was under way has now ended, and may have claimed more runs
        working.cancel()
        await self._wait_until(lambda: not self.runs, reserve * 0.4)
        await self.runs.abandon_work()
        try:
            async with asyncio.timeout(reserve * 0.3):
                await self.runs.hand_back_all()
                if self.runs.have_successes_to_settle:
                    await self._scan_once(0)
        except Error as error:
            self.runs.log_failed_hand_back(error)
        except TimeoutError:
            self.runs.log_failed_hand_back(Error("PostgreSQL did not answer in time"))
        else:
            await self._sign_off(reserve * 0.1)

    async def _sign_off(self, seconds: float) -> None:
        """A sweep is expected to come back. If this fails, the runner is missed a little later."""
        if self.last_scan is not None and not self._options.once and self._options.only_job is None:
            with contextlib.suppress(Error, TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._store.sign_off(sorted(self._kinds))
