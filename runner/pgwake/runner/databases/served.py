"""One of a runner's databases: it is opened, served, and after a failure tried again, all in a task of its own."""

import asyncio
import contextlib
import math
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from pgwake.database import connection, listing
from pgwake.errors import ConnectionFailed, Error, one_line
from pgwake.kinds.base import Kind
from pgwake.kinds.sql.kind import Sql
from pgwake.kinds.sql.logins import Logins
from pgwake.runner.databases.workers import Workers
from pgwake.runner.duties.duties import Duties
from pgwake.runner.log import Log
from pgwake.runner.loop import Loop, wait
from pgwake.runner.options import Options
from pgwake.runner.stagger import Stagger
from pgwake.runner.store import Store

OUT_OF_TIME = "PostgreSQL did not answer within the time allowed"
_LONGEST_PAUSE = 60.0  # seconds between two tries


@dataclass
class Shared:
    """What all the databases of a runner have in common."""

    parameters: connection.Parameters
    kinds: Mapping[str, Kind]
    """All but sql, of which each database needs its own."""
    options: Options
    log: Log
    workers: Workers
    deadline: float
    """When the runner must have exited, by `time.monotonic`."""
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when a database's state has changed."""
    closing: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once no more jobs are to be claimed."""
    openings: Stagger = field(default_factory=lambda: Stagger(8))
    duties: Stagger = field(default_factory=lambda: Stagger(2))
    logins: list[Logins] = field(default_factory=list)
    statuses: Counter[str] = field(default_factory=Counter)
    has_left_work_running: bool = False

    @property
    def seconds_to_work(self) -> float:
        return self.deadline - self.options.reserve - time.monotonic()


class ServedDatabase:
    def __init__(self, name: str | None, shared: Shared) -> None:
        """With no `name` it is the database of the connection string. Its failure is then the runner's own."""
        self.trouble: Error | None = None
        """Why it is not being served, as was last logged."""
        self.loop: Loop | None = None
        self.was_tried = False
        self.task: asyncio.Task[None] | None = None

        self._name = name
        self._shared = shared
        self._options = options = shared.options
        self._log = shared.log if name is None else shared.log.about(name)
        parameters = shared.parameters if name is None else connection.in_database(shared.parameters, name)
        self._store = Store(parameters, options, self._log, name)
        self._logins = Logins(parameters, options.concurrency, options.trust_owners, self._log_shortage)
        sql = Sql(self._logins, options.lease, self._store.refusal_codes)
        self._kinds = {**shared.kinds, **({"sql": sql} if options.sql else {})}
        self._was_paused = True  # unless it says otherwise at the end of a sweep

    @property
    def is_active(self) -> bool:
        return self.task is not None and not self.task.done()

    @property
    def is_skipped(self) -> bool:
        return isinstance(self.trouble, listing.Skipped)

    def health_problem(self) -> str | None:
        """Any thread may call this."""
        if (loop := self.loop) and loop.last_scan:
            return loop.health_problem()
        return "not served; the runner's log says why" if self.trouble else "no scan yet"

    async def is_paused(self) -> bool:
        return await self._store.is_paused() if self.loop else self._was_paused

    def start(self) -> None:
        self.task = asyncio.create_task(self._keep_serving() if self._name else self._serve())
        self.task.add_done_callback(lambda _: self._shared.changed.set())

    def leave(self) -> None:
        if self.loop:
            self.loop.stop_runs("the runner stopped serving this database before the run ended")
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
        self.trouble, self.was_tried = error, True
        self._shared.changed.set()

    async def open(self) -> None:
        """Raises if the set-up is wrong."""
        seconds = self._shared.seconds_to_work
        try:
            async with asyncio.timeout(None if seconds == math.inf else seconds):
                self._logins.runner_role, self._logins.database = await self._store.open()
                # With --all-databases, a role may be trusted only because it installed pgwake.
                if self._options.sql and not self._options.all_databases:
                    await self._logins.check_trusted()
        except BaseException as error:
            self._store.close()
            if isinstance(error, TimeoutError):
                raise ConnectionFailed(OUT_OF_TIME) from None
            raise connection.with_advice(error) if isinstance(error, ConnectionFailed) else error from None

    def log_start(self) -> None:
        kinds, queues = ",".join(sorted(self._kinds)), ",".join(self._options.queues) or "all"
        database, role = self._name or self._logins.database, self._logins.runner_role
        self._log.info("started", database=database, role=role, kinds=kinds, queues=queues, runner=self._options.name)

    def _log_shortage(self, owner: str, reason: str | None) -> None:
        if reason:
            self._log.warning("waiting_for_connection", owner=owner, error=reason)
        else:
            self._log.info("no_longer_waiting", owner=owner)

    async def _keep_serving(self) -> None:
        pause = 0.5
        while True:
            try:
                async with self._shared.openings.turn() as end_turn:
                    await self.open()
                    return await self._serve(end_turn)
            except Error as error:
                self.note_trouble(listing.skipped_if_closed(error) if self._options.all_databases else error)
            except Exception as error:  # whatever it is, the other databases must go on
                self.note_trouble(Error(one_line(f"{type(error).__name__}: {error}")))
            if self._options.once or self.is_skipped:  # the next listing starts a skipped one again
                return
            pause = min(pause * 2, self._options.poll, _LONGEST_PAUSE)
            await wait(self._shared.closing, pause)
            if self._shared.closing.is_set():
                return

    async def _serve(self, end_turn: Callable[[], None] = lambda: None) -> None:
        shared, options = self._shared, self._options
        loop = self.loop = Loop(self._store, self._kinds, shared.workers, options, self._log)
        loop.runs.without_a_connection = lambda: self._logins.waiting
        self._logins.on_waiting = loop.wake
        if shared.closing.is_set():
            loop.stop_claiming()

        def on_first_scan() -> None:
            loop.on_scan = [callback for callback in loop.on_scan if callback is not on_first_scan]
            if self._name:
                self.log_start()
            self.trouble, self.was_tried = None, True
            shared.changed.set()
            # A sweep with little to do keeps its turn, so that few of them are connected at once.
            if not options.once or shared.workers.are_all_busy:
                end_turn()

        loop.on_scan.append(on_first_scan)
        with contextlib.closing(self._store), self._logins.sharing_with(shared.logins):
            try:
                await Duties(loop, self._store, self._logins, options, self._log, shared.duties).run_beside_the_loop()
            finally:
                self.loop = None
                shared.statuses += loop.runs.statuses
                shared.has_left_work_running |= bool(loop.runs.stuck)
            if loop.last_scan is None and not loop.is_draining:
                raise ConnectionFailed(OUT_OF_TIME)
            if options.once and options.ping:
                with contextlib.suppress(Error, TimeoutError):
                    async with asyncio.timeout(min(shared.deadline - time.monotonic(), 60) / 2):
                        self._was_paused = await self._store.is_paused()
