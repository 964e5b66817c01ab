"""The runs that a runner holds, from their start until their result is stored: it keeps their leases and reports."""

import asyncio
import contextlib
import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from pgwake.errors import ConnectionFailed, Error
from pgwake.kinds.base import Kind, Stop
from pgwake.run import STOPPED, Outcome, Run
from pgwake.runner.ahead import Line
from pgwake.runner.log import Ended, Log, job_label
from pgwake.runner.options import Options
from pgwake.runner.store import Event, Scan, Store
from pgwake.runner.stuck import StuckRuns
from pgwake.runner.throttle import POOL_FULL, Throttle

BATCH = 500
"""The most runs in one scan or report. Smaller than a large concurrency, so that scans, jobs and reports overlap."""

_GATHER_SECONDS = 0.05
"""How long to let committed reports gather before they are ended together."""

_SECONDS_FOR_AN_EMPTY_JOB = 0.00003
"""A report waits for the runs that started together, but no longer than this for each of them."""

_LONG_WAIT = 5.0
"""The seconds after which a run whose command cannot start is a problem."""

_LEFT_RUNNING = f"{STOPPED}\nThe work did not stop when it was told to, and the runner exited."
_CUT_OFF = "the runner stopped the run because it could not reach the database in time to renew the lease"
_CUT_OFF_IN_POOL = f"{_CUT_OFF}; the pooler may have had no server connection free"


@dataclass(slots=True)
class _Slot:
    run: Run
    started: float
    renewed: float
    """When the call that last renewed the lease was sent, which is no later than the database's own reading."""
    stop: Stop | None = None
    """None once the work has ended or has been told to."""
    stopping_since: float | None = None
    """When the work was told to stop. None before that, and once it has ended."""
    interrupted: str | None = None
    """Why the runner stopped the work for a reason of its own. Such a run is handed back, and has not failed."""
    noted_wait: str | None = None
    """What the database has been told about why the command has not started."""


_Result = tuple[_Slot, Outcome, float]
"""A run whose work is over, how it ended, and the seconds that it took."""


def _logged(result: _Result, status: str) -> Ended:
    """The work knows only that it was stopped. The status says why."""
    slot, outcome, seconds = result
    error = outcome.error
    if error and error.startswith(STOPPED):
        if status == "timed_out" and slot.run.timeout:
            error = f"timed out after {slot.run.timeout.total_seconds():g}s"
        elif status == "cancelled":
            error = "the job was cancelled or deleted"
        elif status == "lost":
            error = "the database had already ended the run"
    return slot.run, status, seconds, error


class Slots:
    def __init__(
        self, store: Store, kinds: Mapping[str, Kind], options: Options, log: Log, on_free: Callable[[], None]
    ) -> None:
        self.statuses: Counter[str] = Counter()
        self.stuck = StuckRuns(options, log)
        self.line = Line(options, self._give_back)
        self._store = store
        self._kinds = kinds
        self._lease = options.lease
        self._margin = min(options.lease / 5, 2.5)  # once the lease has ended, another runner may start the same job
        self._concurrency = options.concurrency
        self._log = log
        self._on_free = on_free
        self._held: dict[int, _Slot] = {}
        self._results: list[_Result] = []  # to be reported; these still hold their slots
        self._started_together = 0
        self._wait_for_them_until = 0.0
        self._cut_off: dict[str, list[_Result]] = {}  # by reason; to be handed back when the database answers again
        self._interrupted: list[_Result] = []  # to be handed back as the runner exits
        self._exit_reason: str | None = None
        self._throttle = Throttle(options, log)
        self._unanswered_since: float | None = None  # when the first heartbeat that has had no answer was sent
        self._has_results = asyncio.Event()
        self._needs_ending = asyncio.Event()  # runs have committed reports, and hold no slots any more
        self._is_ending = False
        self._occupied = asyncio.Event()
        self.empty = asyncio.Event()
        self.empty.set()

    def __len__(self) -> int:
        return len(self._held)

    def room_for_sql(self) -> float:
        """How many more SQL jobs may start. It is infinite unless they have filled a pooler's pool."""
        if self._throttle.limit == math.inf:
            return math.inf
        running = [run_id for run_id, slot in self._held.items() if slot.run.kind == "sql"]
        self._throttle.lift_if_due(running)
        return max(self._throttle.limit - len(running), 0)

    def start(self, scan: Scan, claimed_at: float) -> None:
        self._log_events(scan.events)
        if not scan.runs:
            return
        self.empty.clear()
        self._occupied.set()
        now = time.monotonic()
        self._started_together = len(scan.runs)
        self._wait_for_them_until = now + len(scan.runs) * _SECONDS_FOR_AN_EMPTY_JOB
        for run in scan.runs:
            self._start(_Slot(run, now, claimed_at), scan.unreadable.get(run.run_id))

    def line_up(self, scan: Scan, claimed_at: float, may_start: bool) -> None:
        """These runs were claimed ahead, and each waits for a free slot."""
        unreadable = [run for run in scan.runs if run.run_id in scan.unreadable]
        self.start(Scan(unreadable, scan.events, scan.unreadable), claimed_at)  # these only fail, and need no slot
        self.line.add([run for run in scan.runs if run.run_id not in scan.unreadable], claimed_at)
        if not may_start:
            self.line.give_up()
        if not self.line.is_empty:
            self.empty.clear()
        self._start_from_line()

    def interrupt_all(self, reason: str) -> None:
        """The runner is exiting: tell all work to stop, and start no more."""
        self._exit_reason = reason
        for slot in self._held.values():
            self._stop(slot, reason)

    async def hand_back_all(self) -> None:
        """After `interrupt_all`, end every run in the database, whether or not its work has stopped."""
        for slot in [slot for slot in self._held.values() if slot.stopping_since is not None]:
            self._close(slot, Outcome(error=_LEFT_RUNNING))
        interrupted, reason = self._interrupted, self._exit_reason or STOPPED
        statuses = dict.fromkeys((slot.run.run_id for slot, _, _ in interrupted), "lost")
        try:
            if interrupted:
                statuses = await self._hand_back(interrupted, reason)
            await self.hand_back_cut_off()
            await self.empty.wait()  # for the last reports
        finally:
            for result in interrupted:
                slot, _, seconds = result
                status = statuses.get(slot.run.run_id)
                handed_back = (slot.run, "handed_back", seconds, reason)
                self._release([handed_back if status == "lost" else _logged(result, status or "lost")])
            self._release(
                [(slot.run, "lost", seconds, "its result was not stored") for slot, _, seconds in self._results]
            )
            self._results.clear()
            self._has_results.clear()

    async def hand_back_cut_off(self) -> None:
        """Tell the database why runs were stopped while it did not answer. A scan would recover them with no reason."""
        for reason, results in list(self._cut_off.items()):
            while batch := results[:BATCH]:
                try:
                    await self._hand_back(batch, reason)
                except ConnectionFailed:
                    raise
                except Error as error:
                    self.log_failed_hand_back(error)
                del results[: len(batch)]

    def log_failed_hand_back(self, error: Exception) -> None:
        self._log.warning("hand_back_failed", detail="the runs return when their leases expire", error=error)

    async def tend(self) -> None:
        """Runs until it is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._report())
            tasks.create_task(self._end_reported_runs())
            tasks.create_task(self.line.keep_giving_back(on_empty=lambda: self._release([])))
            tasks.create_task(self._renew())
            tasks.create_task(self._enforce_deadlines())

    def _start(self, slot: _Slot, unreadable: str | None = None) -> None:
        run = slot.run
        self._held[run.run_id] = slot
        self._note_renewal(slot, slot.renewed)
        if unreadable:
            self._ended(run, Outcome(error=unreadable))
        elif self._exit_reason:  # the scan was under way when the runner began to exit
            slot.interrupted = self._exit_reason
            self._ended(run, Outcome(error=STOPPED, rolled_back=True))
        else:
            try:
                slot.stop = self._kinds[run.kind].start(run, self._ended)
            except (OSError, RuntimeError) as error:  # the system has no more threads or descriptors to give
                self._ended(run, Outcome(error=f"the runner could not start the job: {error}"))

    def _start_from_line(self) -> None:
        while len(self._held) < self._concurrency and self.room_for_sql() and (first := self.line.take()):
            run, claimed_at = first
            self._occupied.set()
            self._start(_Slot(run, time.monotonic(), claimed_at))

    async def _give_back(self, run_ids: list[int]) -> None:
        try:
            self._log_events(await self._store.give_back(run_ids))
        except ConnectionFailed:
            raise
        except Error as error:
            self.log_failed_hand_back(error)

    async def _hand_back(self, results: list[_Result], reason: str) -> dict[int, str]:
        statuses, events = await self._store.hand_back([(slot.run.run_id, how) for slot, how, _ in results], reason)
        self._log_events(events)
        return statuses

    def _log_events(self, events: Sequence[Event]) -> None:
        for event in events:
            write = self._log.info if event.event == "adopted" else self._log.warning
            write(event.event, job=event.job or str(event.job_id), detail=event.detail)

    def _ended(self, run: Run, outcome: Outcome) -> None:
        self.stuck.remove(run)
        slot = self._held.get(run.run_id)
        if slot and (slot.stopping_since is not None or not run._must_stop):  # or else an exiting runner has closed it
            self._close(slot, outcome)

    def _close(self, slot: _Slot, outcome: Outcome) -> None:
        run = slot.run
        slot.stop = slot.stopping_since = None
        seconds = time.monotonic() - slot.started
        if outcome.needs_ending:
            self._needs_ending.set()
        if outcome.recorded:
            self.line.note_ending()
            self._release([(run, "succeeded", seconds, None)])
        elif slot.interrupted is None or outcome.error is None:
            self._results.append((slot, outcome, seconds))
            self._has_results.set()
        elif slot.interrupted != self._exit_reason:
            self._cut_off.setdefault(slot.interrupted, []).append((slot, outcome, seconds))
            status = "handed_back" if slot.interrupted == POOL_FULL else "lost"
            self._release([(run, status, seconds, slot.interrupted)])
        else:
            self._interrupted.append((self._held.pop(run.run_id), outcome, seconds))
            self._release([])

    def _release(self, runs: list[Ended]) -> None:
        for run, _, _, _ in runs:
            self._held.pop(run.run_id, None)
        self.statuses.update([status for _, status, _, _ in runs])
        self._log.runs(runs)
        self._start_from_line()
        if not self._held:
            self._unanswered_since = None
            self._occupied.clear()
            if self.line.is_empty and not (self._needs_ending.is_set() or self._is_ending):
                self.empty.set()
        if self.line.is_low:
            self._on_free()

    def _stop(self, slot: _Slot, interrupted: str | None = None) -> None:
        if stop := slot.stop:
            slot.stop = None
            slot.stopping_since = time.monotonic()
            slot.interrupted = interrupted
            slot.run._must_stop = True
            stop()

    async def _report(self) -> None:
        batch_size = BATCH
        while await self._has_results.wait():
            await self._let_results_gather()
            batch = self._results[:batch_size]
            try:
                statuses, events = await self._store.finish([(slot.run.run_id, outcome) for slot, outcome, _ in batch])
            except Error as error:
                # One result may be the trouble. So send them one at a time, and move this one to the back.
                if batch_size > 1:
                    self._log.warning("report_failed", error=error)
                batch_size = 1
                self._results[:] = self._results[1:] + self._results[:1]
                await asyncio.sleep(min(self._lease / 10, 0.5))
                continue
            batch_size = BATCH
            del self._results[: len(batch)]
            if not self._results:
                self._has_results.clear()
            self._release([_logged(result, statuses.get(result[0].run.run_id, "lost")) for result in batch])
            self._log_events(events)

    async def _let_results_gather(self) -> None:
        """A report of only the first few results would keep all the others waiting for its commit."""
        if len(self._results) < self._started_together and (left := self._wait_for_them_until - time.monotonic()) > 0:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(left):
                    while len(self._results) < self._started_together:
                        self._has_results.clear()
                        await self._has_results.wait()
            self._has_results.set()

    async def _end_reported_runs(self) -> None:
        while await self._needs_ending.wait():
            await asyncio.sleep(_GATHER_SECONDS)
            self._needs_ending.clear()
            self._is_ending = True
            with contextlib.suppress(Error):  # the reports are stored, so a later scan can end the runs instead
                self._log_events(await self._store.end_reported_runs())
            self._is_ending = False
            self._release([])

    async def _renew(self) -> None:
        # Far more often than the lease needs, because this is also how cancels and timeouts arrive.
        pause = min(self._lease / 4, 0.5)
        while await self._occupied.wait():
            await asyncio.sleep(pause)
            sent = time.monotonic()
            slots = [slot for slot in self._held.values() if sent - slot.renewed > pause / 2]
            self._unanswered_since = self._unanswered_since or (sent if slots else None)
            try:
                must_stop = set(await self._store.heartbeat([slot.run.run_id for slot in slots]) if slots else ())
            except Error:
                continue  # the scans log the outage, and _enforce_deadlines acts on it
            self._unanswered_since = None
            for slot in slots:
                if slot.run.run_id in must_stop:
                    self._stop(slot)
                else:
                    self._note_renewal(slot, sent)
            await self._note_long_waits(slots)

    def _note_renewal(self, slot: _Slot, sent: float) -> None:
        slot.renewed = sent
        slot.run._must_end_by = sent + self._lease - self._margin / 5
        if slot.run._on_renewal:
            slot.run._on_renewal()

    async def _note_long_waits(self, slots: list[_Slot]) -> None:
        changed: dict[str | None, list[_Slot]] = {}
        for slot in slots:
            ask = slot.run._why_waiting
            reason = ask() if ask and time.monotonic() - slot.started > _LONG_WAIT else None
            if reason != slot.noted_wait:
                changed.setdefault(reason, []).append(slot)
        for reason, alike in changed.items():
            with contextlib.suppress(Error):  # it is tried again after the next heartbeat
                await self._store.note_waiting([slot.run.run_id for slot in alike], reason and self._log.redact(reason))
                for slot in alike:
                    slot.noted_wait = reason

    async def _enforce_deadlines(self) -> None:
        """Stop work whose lease is about to end, and take the worker from work that does not stop."""
        while await self._occupied.wait():
            await asyncio.sleep(min(self._margin / 2, 0.5))
            now = time.monotonic()
            if self._store.is_pooled and self._unanswered_since:
                running = [run_id for run_id, slot in self._held.items() if slot.run.kind == "sql" and slot.stop]
                for run_id in self._throttle.surplus(now - self._unanswered_since, running):
                    self._stop(self._held[run_id], POOL_FULL)
            for slot in list(self._held.values()):
                if slot.stop and now - slot.renewed > self._lease - self._margin:
                    self._log.warning("lease_lost", job=job_label(slot.run), run_id=slot.run.run_id)
                    self._stop(slot, _CUT_OFF_IN_POOL if self._store.is_pooled else _CUT_OFF)
                elif now - (slot.stopping_since or now) > self.stuck.patience and self.stuck.add(slot.run):
                    self._on_free()
