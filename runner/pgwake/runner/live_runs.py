"""The runs that a runner holds in one database, from their claim until their result is stored."""

import asyncio
import contextlib
import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from pgwake.errors import ConnectionFailed, Error
from pgwake.kinds.base import Kind, Stop
from pgwake.run import STOPPED, SUCCESS, Outcome, Run
from pgwake.runner.channel import Event
from pgwake.runner.log import Log, job_label
from pgwake.runner.options import Options
from pgwake.runner.progress import ProgressReports
from pgwake.runner.store import Scan, Store
from pgwake.runner.stuck import StuckRuns
from pgwake.runner.throttle import POOL_FULL, Throttle

BATCH = 500
"""The most runs in one scan or report. Smaller than a large concurrency, so that scans, jobs and reports overlap."""

_MOST_WAITING = 1000
"""The most runs that wait for a connection without counting towards --concurrency."""
_LONG_WAIT = 5.0
"""The seconds after which a run whose command cannot start is a problem."""

_LEFT_RUNNING = f"{STOPPED}\nThe work did not stop when it was told to, and the runner exited."
_CUT_OFF = "the runner stopped the run because it could not reach the database in time to renew the lease"
_CUT_OFF_IN_POOL = f"{_CUT_OFF}; the pooler may have had no server connection free"


@dataclass(slots=True)
class _Held:
    run: Run
    claimed: float
    renewed: float = 0
    """When the call that last renewed the lease was sent, which is no later than the database's own reading."""
    stopping_since: float | None = None
    interrupted: str | None = None
    """Why the runner stopped the work for a reason of its own. Such a run is handed back, and has not failed."""
    noted_wait: str | None = None
    """What the database has been told about why the command has not started."""
    outcome: Outcome = SUCCESS
    seconds: float = 0


class LiveRuns:
    def __init__(
        self, store: Store, kinds: Mapping[str, Kind], options: Options, log: Log, on_change: Callable[[bool], None]
    ) -> None:
        """`on_change` hears when a worker may have come free, and whether a scan could now find something new."""
        self.statuses: Counter[str] = Counter()
        self.stuck = StuckRuns(options, log)
        self.without_a_connection: Callable[[], int] = lambda: 0
        """Counts the SQL runs that cannot start yet, because their owner has no connection to be had."""
        self.have_successes_to_settle = False

        self._store = store
        self._kinds = kinds
        self._options = options
        self._margin = min(options.lease / 5, 2.5)  # once the lease has ended, another runner may start the same job
        self._log = log
        self._on_change = on_change
        self._throttle = Throttle(options, log)
        self._progress = ProgressReports(store)
        self._exit_reason: str | None = None
        # A run goes through the next three in turn, or is to be handed back instead of reported.
        self._held: dict[int, _Held] = {}
        self._waiting: dict[int, _Held] = {}
        self._working: dict[int, Stop] = {}
        self._to_report: list[_Held] = []
        self._to_hand_back: dict[str, list[_Held]] = {}  # by reason
        self._has_reports = asyncio.Event()
        self._has_runs = asyncio.Event()
        self._will_tell = False
        self._is_worth_a_scan = False
        self._unanswered_since: float | None = None  # when the first heartbeat that has had no answer was sent
        self._is_renewing = False

    def __len__(self) -> int:
        return len(self._held)

    @property
    def busy_workers(self) -> int:
        return max(len(self._working) - self._without_a_worker(), 0) if self._working else 0

    def room(self) -> int:
        """A run counts until it is reported, so that results cannot pile up while the database refuses them."""
        return max(self._options.concurrency - len(self._held) + self._without_a_worker(), 0)

    def room_for_sql(self) -> float:
        """How many more SQL jobs may start. It is infinite unless they have filled a pooler's pool."""
        if self._throttle.limit == math.inf:
            return math.inf
        running = [run_id for run_id, held in self._held.items() if held.run.kind == "sql"]
        self._throttle.lift_if_due(running)
        return max(self._throttle.limit - len(running), 0)

    def are_over(self) -> bool:
        """A runner that is otherwise done gives stuck work --grace. Its exit then ends that work."""
        if self._held:
            return len(self._held) == self.stuck.count_older_than(self._options.grace)
        return not self._is_renewing and not self._will_tell

    def add(self, scan: Scan, claimed_at: float, *, need_workers: bool) -> None:
        self._log_events(scan.events)
        for run in scan.runs:
            held = self._held[run.run_id] = _Held(run, claimed_at)
            self._note_renewal(held, claimed_at)
            if run.run_id in scan.unreadable:
                self._close(held, Outcome(error=scan.unreadable[run.run_id]))
            elif need_workers:
                self._waiting[run.run_id] = held
            else:
                self._begin(held)
        if scan.runs:
            self._has_runs.set()
        if self._exit_reason:  # the scan was under way when the runner began to exit
            self.interrupt_all(self._exit_reason)

    def begin_waiting(self, free_workers: int) -> int:
        """Returns how many runs it has begun."""
        run_ids = list(itertools.islice(self._waiting, max(free_workers, 0)))
        for run_id in run_ids:
            self._begin(self._waiting.pop(run_id))
        return len(run_ids)

    def interrupt_all(self, reason: str) -> None:
        """The runner is exiting: tell all work to stop, and start no more."""
        self._exit_reason = reason
        for held in list(self._held.values()):
            self._stop(held, reason)

    async def abandon_work(self) -> None:
        """After `interrupt_all`, stop waiting for the work that has not ended."""
        for stop in list(self._working.values()):
            stop()  # for the second time, which cuts short the time that it gets to tidy up
        if self._working:
            await asyncio.sleep(0.1)
        while self._working:
            self._close(self._held[self._working.popitem()[0]], Outcome(error=_LEFT_RUNNING))

    async def hand_back_all(self) -> None:
        """After `abandon_work`, end every run in the database."""
        try:
            await self.hand_back_cut_off()
            while self._held:
                await asyncio.sleep(0.005)  # for the last reports
        finally:
            self._release(self._to_report, {})
            self._to_report = []
            while self._to_hand_back:
                self._log_ends(self._to_hand_back.popitem()[1], {})

    async def hand_back_cut_off(self) -> None:
        """Tell the database why runs were stopped. Otherwise a scan would recover them with no reason."""
        for reason, stopped in list(self._to_hand_back.items()):
            while batch := stopped[:BATCH]:
                try:
                    statuses, events = await self._store.hand_back(_results(batch), reason)
                except ConnectionFailed:
                    raise
                except Error as error:
                    self.log_failed_hand_back(error)
                    statuses, events = {}, []
                del stopped[: len(batch)]
                lost = "lost" if reason.startswith(_CUT_OFF) else "handed_back"
                self._log_ends(batch, {key: lost if status == "lost" else status for key, status in statuses.items()})
                self._log_events(events)

    def log_failed_hand_back(self, error: Exception) -> None:
        self._log.warning("hand_back_failed", detail="the runs return when their leases expire", error=error)

    async def tend(self) -> None:
        """Runs until it is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._report())
            tasks.create_task(self._renew())
            tasks.create_task(self._enforce_deadlines())

    def _without_a_worker(self) -> int:
        return len(self.stuck) + min(self.without_a_connection(), _MOST_WAITING)

    def _begin(self, held: _Held) -> None:
        try:
            self._working[held.run.run_id] = self._kinds[held.run.kind].start(held.run, self._on_end)
        except (OSError, RuntimeError) as error:  # the system has no more threads or descriptors to give
            self._close(held, Outcome(error=f"the runner could not start the job: {error}"))

    def _stop(self, held: _Held, interrupted: str | None = None) -> None:
        run = held.run
        if run._must_stop or not (run.run_id in self._working or run.run_id in self._waiting):
            return
        held.stopping_since, held.interrupted, run._must_stop = time.monotonic(), interrupted, True
        if self._waiting.pop(run.run_id, None):
            self._close(held, Outcome(error=STOPPED, rolled_back=True))
        else:
            self._working[run.run_id]()

    def _on_end(self, run: Run, outcome: Outcome) -> None:
        self.stuck.remove(run)
        if self._working.pop(run.run_id, None):  # or else it was abandoned
            self._close(self._held[run.run_id], outcome)

    def _close(self, held: _Held, outcome: Outcome) -> None:
        held.outcome, held.seconds, held.stopping_since = outcome, time.monotonic() - held.claimed, None
        if outcome.recorded:
            self.have_successes_to_settle = True
            self._release([held], {held.run.run_id: outcome.recorded})
        elif held.interrupted is None or outcome.error is None:
            self._to_report.append(held)
            self._has_reports.set()
            self._tell_of_change(is_worth_a_scan=False)
        else:
            self._to_hand_back.setdefault(held.interrupted, []).append(self._held.pop(held.run.run_id))
            self._tell_of_change()

    def _release(self, ended: list[_Held], statuses: Mapping[int, str]) -> None:
        for held in ended:
            del self._held[held.run.run_id]
        self._log_ends(ended, statuses)
        self._tell_of_change()

    def _tell_of_change(self, *, is_worth_a_scan: bool = True) -> None:
        """Many runs may end at one moment, so this tells of them all at once."""
        self._is_worth_a_scan |= is_worth_a_scan
        if not self._will_tell:
            self._will_tell = True
            asyncio.get_running_loop().call_soon(self._tell)

    def _tell(self) -> None:
        is_worth_a_scan, self._is_worth_a_scan, self._will_tell = self._is_worth_a_scan, False, False
        self._on_change(is_worth_a_scan)

    def _log_ends(self, ended: list[_Held], statuses: Mapping[int, str]) -> None:
        """A run with no status was no longer live, or could not be reported."""
        lines = [
            (held.run, statuses.get(held.run.run_id, "lost"), held.seconds, held.interrupted or held.outcome.error)
            for held in ended
        ]
        self.statuses.update([status for _, status, _, _ in lines])
        self._log.runs(lines)

    def _log_events(self, events: Sequence[Event]) -> None:
        for event in events:
            write = self._log.info if event.event == "adopted" else self._log.warning
            write(event.event, job=event.job or str(event.job_id), detail=event.detail)

    async def _report(self) -> None:
        batch_size = BATCH
        while await self._has_reports.wait():
            batch = self._to_report[:batch_size]
            try:
                await self._progress.send_last(held.run for held in batch if held.outcome.ending)
                statuses, events = await self._store.finish(_results(batch))
            except Error as error:
                # One result may be the trouble. So send them one at a time, and move this one to the back.
                if batch_size > 1:
                    self._log.warning("report_failed", error=error)
                batch_size = 1
                self._to_report = self._to_report[1:] + self._to_report[:1]
                await asyncio.sleep(min(self._options.lease / 10, 0.5))
                continue
            batch_size = BATCH
            del self._to_report[: len(batch)]
            if not self._to_report:
                self._has_reports.clear()
            self._release([held for held in batch if held.run.run_id in self._held], statuses)
            self._log_events(events)

    async def _renew(self) -> None:
        # Far more often than the lease needs, because this is also how cancels and timeouts arrive.
        pause = min(self._options.lease / 4, 0.5)
        while await self._has_runs.wait():
            await asyncio.sleep(pause)
            sent = time.monotonic()
            if due := [held for held in self._held.values() if sent - held.renewed > pause / 2]:
                self._unanswered_since, self._is_renewing = self._unanswered_since or sent, True
                with contextlib.suppress(Error):  # the scans log the outage, and _enforce_deadlines acts on it
                    await self._send_heartbeat(due, sent)
                    await self._progress.send_if_due(self._held[run_id].run for run_id in self._working)
                self._is_renewing = False
                # A scan passes over a success whose lease this heartbeat had locked.
                self.have_successes_to_settle |= any(held.outcome.recorded for held in due)
                if any(held.run.run_id not in self._working for held in due):
                    self._tell_of_change()
            elif not self._held:
                self._unanswered_since = None
                self._has_runs.clear()

    async def _send_heartbeat(self, due: list[_Held], sent: float) -> None:
        must_stop = set(await self._store.heartbeat([held.run.run_id for held in due]))
        self._unanswered_since = None
        waits: dict[str | None, list[_Held]] = {}
        for held in due:
            if held.run.run_id in must_stop:
                self._stop(held)
            else:
                self._note_renewal(held, sent)
            reason = held.run._why_waiting() if held.run._why_waiting and sent - held.claimed > _LONG_WAIT else None
            if reason != held.noted_wait:
                waits.setdefault(reason, []).append(held)
        for reason, alike in waits.items():
            await self._store.note_waiting([held.run.run_id for held in alike], reason and self._log.redact(reason))
            for held in alike:
                held.noted_wait = reason

    def _note_renewal(self, held: _Held, sent: float) -> None:
        held.renewed = sent
        held.run._must_end_by = sent + self._options.lease - self._margin / 5
        if held.run._on_renewal:
            held.run._on_renewal()

    async def _enforce_deadlines(self) -> None:
        """Stop work whose lease is about to end, and take the worker from work that does not stop."""
        while await self._has_runs.wait():
            await asyncio.sleep(min(self._margin / 2, 0.5))
            now = time.monotonic()
            going_on = [self._held[run_id] for run_id in [*self._working, *self._waiting]]
            if self._store.is_pooled and self._unanswered_since:
                sql = [each.run.run_id for each in going_on if each.run.kind == "sql" and not each.run._must_stop]
                for run_id in self._throttle.surplus(now - self._unanswered_since, sql):
                    self._stop(self._held[run_id], POOL_FULL)
            for held in going_on:
                if not held.run._must_stop and now - held.renewed > self._options.lease - self._margin:
                    self._log.warning("lease_lost", job=job_label(held.run), run_id=held.run.run_id)
                    self._stop(held, _CUT_OFF_IN_POOL if self._store.is_pooled else _CUT_OFF)
                is_stuck = now - (held.stopping_since or now) > self.stuck.patience
                if is_stuck and (self.stuck.add(held.run) or self.are_over()):
                    self._tell_of_change()


def _results(ended: list[_Held]) -> list[tuple[int, Outcome]]:
    return [(held.run.run_id, held.outcome) for held in ended]
