"""One database among many: it is opened, served, and after a failure tried again, all in a task of its own."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from pgwake.database import connection, listing
from pgwake.errors import ConnectionFailed, Error, one_line
from pgwake.kinds.base import Kind
from pgwake.kinds.sql.kind import Sql
from pgwake.kinds.sql.logins import Logins
from pgwake.runner import startup
from pgwake.runner.duties import Duties
from pgwake.runner.gate import Gate
from pgwake.runner.log import Log
from pgwake.runner.loop import Summary, reserve, wait
from pgwake.runner.options import Options
from pgwake.runner.places import Places
from pgwake.runner.postgres_store import PostgresStore
from pgwake.runner.sharing import SharingRunner
from pgwake.runner.stuck import StuckRuns

_LONGEST_PAUSE = 60.0  # seconds between two tries


@dataclass
class Common:
    """What all the databases of a runner share."""

    parameters: connection.Parameters
    kinds: Mapping[str, Kind]
    """All but sql."""
    options: Options
    log: Log
    places: Places
    on_change: Callable[[], None]
    """Called when a database's state has changed."""
    began: float = field(default_factory=time.monotonic)
    closing: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once no more jobs are to be claimed."""
    openings: Gate = field(default_factory=lambda: Gate(8))
    chores: Gate = field(default_factory=lambda: Gate(2))
    logins: list[Logins] = field(default_factory=list)
    summary: Summary = field(default_factory=lambda: Summary(0, 0, 0))
    stuck: list[StuckRuns] = field(default_factory=list)
    """Those of the loops that have ended, where any are left."""

    @property
    def deadline(self) -> float:
        """When the runner must have exited, by `time.monotonic`."""
        return self.began + (self.options.max_time or math.inf)

    @property
    def seconds_to_work(self) -> float:
        return self.deadline - reserve(self.options) - time.monotonic()


class Member:
    def __init__(self, name: str, common: Common) -> None:
        self.name = name
        self.trouble: Error | None = None
        """Why it is not being served, as was last logged."""
        self.runner: SharingRunner | None = None
        self.was_tried = False
        self.was_paused = False
        """At the end of a sweep that is to ping."""
        self.task: asyncio.Task[None] | None = None

        self._common = common
        self._options = common.options
        self._log = common.log.about(name)
        self._parameters = connection.in_database(common.parameters, name)
        self._store = PostgresStore(self._parameters, self._options, self._log, name)

    @property
    def is_active(self) -> bool:
        return self.task is not None and not self.task.done()

    @property
    def is_skipped(self) -> bool:
        return isinstance(self.trouble, listing.Skipped)

    def ailment(self) -> str | None:
        """Any thread may call this."""
        runner = self.runner
        if runner and runner.last_scan:
            return runner.ailment()
        return "not served; the runner's log says why" if self.trouble else "no scan yet"

    async def is_paused(self) -> bool:
        return await self._store.is_paused() if self.runner else self.was_paused

    def start(self) -> None:
        self.task = asyncio.create_task(self._keep_serving())
        self.task.add_done_callback(lambda _: self._common.on_change())

    def shut_down(self, cause: str) -> None:
        if self.runner:
            self.runner.shut_down(cause)
        elif self.task:
            self.task.cancel()

    def leave(self) -> None:
        if self.runner:
            self.runner.call_time("the runner stopped serving this database before the run ended")
        if self.task:
            self.task.cancel()

    def note_trouble(self, error: Error) -> None:
        """Logs it, unless it is the same as last time."""
        if str(error) != str(self.trouble):
            if isinstance(error, listing.NotInstalled):
                self._log.info("database_skipped", detail=error)
            elif isinstance(error, listing.Skipped):
                self._log.warning("database_skipped", detail=error)
            else:
                self._log.warning("database_failed", error=error)
        self.trouble = error
        self.was_tried = True
        self._common.on_change()

    async def _keep_serving(self) -> None:
        pause = 0.5
        while True:
            try:
                return await self._serve()
            except Error as error:
                self.note_trouble(listing.skipped_if_closed(error) if self._options.all_databases else error)
            except Exception as error:  # whatever it is, the other databases must go on
                self.note_trouble(Error(one_line(f"{type(error).__name__}: {error}")))
            if self._options.once or self.is_skipped:  # the next listing starts a skipped one again
                return
            pause = min(pause * 2, self._options.poll, _LONGEST_PAUSE)
            await wait(self._common.closing, pause)
            if self._common.closing.is_set():
                return

    async def _serve(self) -> None:
        common, options = self._common, self._options
        async with common.openings.turn() as end_turn:
            logins = startup.new_logins(self._parameters, options, self._log)
            with contextlib.closing(self._store), logins.sharing_with(common.logins):
                await startup.open_database(self._store, logins, options, common.seconds_to_work)
                kinds = {**common.kinds, **({"sql": Sql(logins, options.lease)} if options.sql else {})}
                runner = SharingRunner(
                    self._store, kinds, options, self._log, lambda: logins.waiting, common.places, common.began
                )
                logins.on_waiting = runner.wake

                def on_first_scan() -> None:
                    startup.log_start(self._log, self.name, logins, kinds, options)
                    self.trouble, self.was_tried = None, True
                    common.on_change()
                    # A sweep with little to do keeps its turn, so that few of them are connected at once.
                    if not options.once or common.places.is_full:
                        end_turn()

                runner.on_first_scan = on_first_scan
                await self._run(runner, Duties(runner, self._store, logins, None, options, self._log, common.chores))

    async def _run(self, runner: SharingRunner, duties: Duties) -> None:
        common = self._common
        if common.closing.is_set():
            runner.stop_claiming()
        self.runner = runner
        try:
            await duties.run_beside_the_loop(common.deadline)
        finally:
            self.runner = None
            common.summary = add(common.summary, runner.summary)
            if runner.stuck:
                common.stuck.append(runner.stuck)
        if runner.draining:
            return
        if runner.last_scan is None:
            raise ConnectionFailed(startup.OUT_OF_TIME)
        if self._options.once and self._options.ping:
            self.was_paused = True  # unless it says otherwise in time
            with contextlib.suppress(Error, TimeoutError):
                async with asyncio.timeout(min(common.deadline - time.monotonic(), 60) / 2):
                    self.was_paused = await self._store.is_paused()


def add(one: Summary, other: Summary) -> Summary:
    return Summary(one.succeeded + other.succeeded, one.failed + other.failed, one.handed_back + other.handed_back)
