"""The loop of one database among many. It takes its places from `Places`, and shares most kinds with the others."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Mapping
from functools import partial

from pgwake.database.listing import Skipped
from pgwake.errors import Error
from pgwake.kinds.base import Done, Kind, Stop
from pgwake.run import STOPPED, Outcome, Run
from pgwake.runner.log import Log
from pgwake.runner.loop import Runner, wait
from pgwake.runner.options import Options
from pgwake.runner.places import Places, Share
from pgwake.runner.store import Scan, Store


class _Work:
    """Stands in for every kind, to count this database's runs and to keep back those that have no place yet."""

    def __init__(self, kinds: Mapping[str, Kind], unplaced: Callable[[], int], on_end: Callable[[], None]) -> None:
        """`unplaced` counts the runs that have begun but take no place: they are stuck, or wait for a connection."""
        self.may_begin = math.inf
        self._kinds = kinds
        self._unplaced = unplaced
        self._on_end = on_end
        self._begun: dict[int, Stop] = {}
        self._deferred: dict[int, tuple[Run, Done]] = {}
        self._all_ended = asyncio.Event()

    def __len__(self) -> int:
        return len(self._begun) + len(self._deferred)

    @property
    def places_used(self) -> int:
        return max(len(self._begun) - self._unplaced(), 0) if self._begun else 0

    def start(self, run: Run, done: Done) -> Stop:
        if self.may_begin > 0:
            self.may_begin -= 1
            return self._begin(run, done)
        self._deferred[run.run_id] = run, done
        return partial(self._stop_deferred, run.run_id)

    def begin_deferred(self, most: int) -> int:
        run_ids = list(self._deferred)[:most]
        for run, done in map(self._deferred.pop, run_ids):
            try:
                self._begin(run, done)
            except (OSError, RuntimeError) as error:
                done(run, Outcome(error=f"the runner could not start the job: {error}"))
        return len(run_ids)

    async def close(self) -> None:
        """Only SQL jobs have a kind to themselves. The other kinds go on for the other databases."""
        for stop in list(self._begun.values()):
            stop()  # for the second time, which cuts short the time that a shell job gets to tidy up
        if "sql" in self._kinds:
            await self._kinds["sql"].close()
        if self._begun:
            self._all_ended.clear()
            await wait(self._all_ended, 0.1)
        self._begun.clear()  # work that hangs must not keep a place from the others
        self._on_end()

    def _begin(self, run: Run, done: Done) -> Stop:
        stop = self._begun[run.run_id] = self._kinds[run.kind].start(run, partial(self._ended, done))
        return stop

    def _ended(self, done: Done, run: Run, outcome: Outcome) -> None:
        self._begun.pop(run.run_id, None)
        if not self._begun:
            self._all_ended.set()
        self._on_end()
        done(run, outcome)

    def _stop_deferred(self, run_id: int) -> None:
        if run_id in self._deferred:
            run, done = self._deferred.pop(run_id)
            asyncio.get_running_loop().call_soon(done, run, Outcome(error=STOPPED, rolled_back=True))
        elif run_id in self._begun:
            self._begun[run_id]()


class SharingRunner(Runner):
    def __init__(
        self,
        store: Store,
        kinds: Mapping[str, Kind],
        options: Options,
        log: Log,
        waiting: Callable[[], int],
        places: Places,
        began: float,
    ) -> None:
        """`began` is when --max-time started to count, by `time.monotonic`."""
        self.on_first_scan: Callable[[], None] = lambda: None
        self._places = places
        self._placed = 0  # how many runs of the last scan have a place
        self._runs = _Work(kinds, lambda: waiting() + len(self.stuck), lambda: places.deal_soon(self._share))
        self._share: Share = Share(places, self._runs, super().wake)
        super().__init__(store, dict.fromkeys(kinds, self._runs), options, log, waiting)
        self._created = began

    def wake(self) -> None:
        super().wake()
        self._places.deal_soon(self._share)

    @property
    def is_full(self) -> bool:
        return self._places.is_full or not super()._free() or self._may_claim <= 0

    def stop_claiming(self) -> None:
        super().stop_claiming()
        self._share.leave_line()

    def _log_draining(self) -> None:
        """That is logged once, for all the databases."""

    def _free(self) -> int:
        if self.last_scan is None or self._may_claim <= 0:  # a database gets no place until it has shown that it works
            return 0
        return self._share.ask(super()._free())

    def _room_ahead(self) -> int:
        """A slot that comes free may be another database's turn."""
        return 0

    def _is_fatal(self, error: Error) -> bool:
        return isinstance(error, Skipped) or super()._is_fatal(error)

    async def _claim(self, wanted: int, kinds: list[str]) -> Scan:
        allowed = self._share.begin_scan(wanted)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self._share.end_scan, 0, may_have_more=False)
            scan = await super()._claim(allowed, kinds)
            on_failure.pop_all()
        self._placed = self._share.end_scan(len(scan.runs), may_have_more=len(scan.runs) == allowed)
        if allowed < wanted:  # a failure has cost it its grant, so this scan says nothing about what is due
            self.wake()
        if self.last_scan is None:
            self.on_first_scan()
        return scan

    def _dispatch(self, scan: Scan, claimed_at: float) -> None:
        self._runs.may_begin = self._placed
        super()._dispatch(scan, claimed_at)
        self._runs.may_begin = math.inf  # for alerts' deliveries, which need no place
