"""What the fixture `wake` offers a test: a clock to move, and a way to run the jobs that are due."""

import contextlib
import inspect
import warnings
from collections.abc import Awaitable, Iterable
from dataclasses import astuple, dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import psycopg
from psycopg import sql
from psycopg.rows import class_row
from psycopg.types.json import set_json_loads

from pgwake import exact_json
from pgwake.database import connection
from pgwake.endings import Ending
from pgwake.errors import Error
from pgwake.kinds import handler_registry
from pgwake.kinds.handler_registry import Handler
from pgwake.run import NOT_FAILURES, Run
from pgwake.runner.service import run_once

MOST_RUNS = 10_000

_ENDED_RUNS = """
select h.id as run_id, h.job_id, h.job_name as name, j.kind, j.command, j.args, h.scheduled_for, h.attempt, h.cause,
       j.timeout, h.owner, h.status, h.output, h.error, h.result
from wake.history h left join wake.jobs j on j.id = h.job_id
where h.id > %s and h.runner = %s order by h.id"""
_OTHER_OWNERS = """
select rolname from pg_roles
where rolname <> current_user and pg_has_role(oid, 'usage') and rolname in (select owner from wake.jobs)"""
_KINDS_DUE = "select distinct kind from wake.due where kind <> 'wake.alert' order by kind"
_RUNNER = "pgwake.testing"


@dataclass
class EndedRun(Run):
    """A run, with how it ended."""

    status: str = "succeeded"
    output: str | None = None
    error: str | None = None
    result: Any = None


class Wake:
    def __init__(self, dsn: str, cleanup: contextlib.ExitStack) -> None:
        self.dsn = dsn
        """A URL that psycopg, asyncpg and SQLAlchemy all accept."""
        self._cleanup = cleanup
        self._has_travelled = False

    def travel(self, to: datetime | timedelta) -> datetime:
        """Move the database's clock to a time, or by a duration, and return that time. The clock then stands still.

        This replaces `wake.now()`. It changes neither SQL's `now()` nor Python's clock.
        """
        __tracebackhide__ = True
        with self._connect() as conn:
            if isinstance(to, timedelta):
                to = conn.execute("select wake.now()").fetchall()[0][0].astimezone(UTC) + to
            if not isinstance(to, datetime) or to.utcoffset() is None:
                raise Error(f"cannot travel to {to!r}. Give an aware datetime, with a time zone, or a timedelta.")
            if not self._has_travelled:
                [(definition,)] = conn.execute("select pg_get_functiondef('wake.now()'::regprocedure)")
                self._cleanup.callback(self._put_clock_back, definition)
                self._has_travelled = True
            clock = "create or replace function wake.now() returns timestamptz language sql volatile return {}"
            conn.execute(sql.SQL(clock).format(to))
            conn.execute("notify wake")  # for a runner that the test has started
        return to

    def drain(self, *, allow: str | Iterable[str] = (), http_env: str | Iterable[str] = ()) -> list[EndedRun]:
        """Run the jobs that are due, one at a time, and those that they enqueue. Returns the runs, in order.

        If any failed, it then raises the first one's error: a handler's own exception, or else `pgwake.Error`.
        Shell and HTTP jobs run only if `allow` names them, as with `pgwake run`.
        """
        __tracebackhide__ = True
        allow, http_env = ([names] if isinstance(names, str) else list(names) for names in (allow, http_env))
        raised: dict[int, BaseException] = {}
        seen: dict[int, Run] = {}
        handlers = {kind: _watched(function, raised, seen) for kind, function in handler_registry.current().items()}
        served = {"sql", *allow, *handlers}
        runs: list[EndedRun] = []
        dropped = 0  # history keeps only the latest ten runs of a job that goes on and on
        with self._connect() as conn, handler_registry.replaceable() as replacements:
            replacements |= handlers
            set_json_loads(lambda data: exact_json.loads(data if isinstance(data, str) else data.decode()), conn)
            while (made := len(runs) + dropped) < MOST_RUNS:
                [(last_run_id,)] = conn.execute("select coalesce(max(id), 0) from wake.history")
                summary = run_once(
                    self.dsn,
                    name=_RUNNER,
                    concurrency=1,
                    max_jobs=MOST_RUNS - made,
                    allow=allow,
                    http_env=http_env,
                    trust_owner=[owner for (owner,) in conn.execute(_OTHER_OWNERS)],
                )
                ended = conn.cursor(row_factory=class_row(EndedRun)).execute(_ENDED_RUNS, [last_run_id, _RUNNER])
                runs += ended
                dropped += max(sum(astuple(summary)) - ended.rowcount, 0)
                # A sweep takes only what was due when it began, and its jobs may have enqueued more.
                if not ended.rowcount or not _has_more_to_run(conn, served):
                    break
            left = [kind for (kind,) in conn.execute(_KINDS_DUE) if kind not in served]

        for run in runs:
            given = seen.get(run.run_id, run)
            run.idempotency_key, run.checkpoint = given.idempotency_key, given.checkpoint
        for kind in left:
            fix = f"Call drain(allow={kind!r})." if kind in ("shell", "http") else "Import or register its handler."
            warnings.warn(f"drain() did not run the jobs of kind {kind!r}. {fix}", stacklevel=2)
        _raise_first_failure(runs, raised)
        if len(runs) + dropped >= MOST_RUNS:
            raise Error(f"drain() stopped after {MOST_RUNS:,} runs. Does a job enqueue itself, or continue, for ever?")
        return runs

    def _put_clock_back(self, definition: str) -> None:
        """A database of the user's own outlives the test."""
        with self._connect() as conn, contextlib.suppress(psycopg.errors.InvalidSchemaName):
            conn.execute(definition.encode())

    def _connect(self) -> psycopg.Connection[Any]:
        return connection.connect(self.dsn)


def _has_more_to_run(conn: psycopg.Connection[Any], kinds: set[str]) -> bool:
    """Slots do not count, or a job that takes longer than its interval would keep a drain going for ever."""
    query = """
        select from wake.due d join wake.jobs j on j.id = d.job_id
        where j.kind = any(%s) and (j.schedule is null or d.cause <> 'schedule')"""
    return conn.execute(query, [list(kinds)]).rowcount > 0


def _raise_first_failure(runs: list[EndedRun], raised: dict[int, BaseException]) -> None:
    __tracebackhide__ = True
    for run in runs:
        job = f"job {run.name or run.job_id!r} of kind {run.kind!r}"
        if run.status == "failed" and run.run_id in raised and not isinstance(raised[run.run_id], Ending):
            raised[run.run_id].add_note(f"It was raised by {job}, in attempt {run.attempt}.")
            raise raised[run.run_id]
        if run.status not in (*NOT_FAILURES, "cancelled"):
            raise Error(f"{job} ended as {run.status}: {run.error}")


def _watched(function: Handler, raised: dict[int, BaseException], seen: dict[int, Run]) -> Handler:
    """History has only an exception's text, and no idempotency key or checkpoint. This keeps them, by the run's id."""

    async def awaited(run: Run, work: Awaitable[object]) -> object:
        __tracebackhide__ = True
        try:
            return await work
        except BaseException as error:
            raised[run.run_id] = error
            raise

    def call(run: Run) -> object:
        __tracebackhide__ = True
        seen[run.run_id] = run
        try:
            value = function(run)
        except BaseException as error:
            raised[run.run_id] = error
            raise
        return awaited(run, value) if inspect.isawaitable(value) else value

    return call
