"""`pgwake.wait`, and the same for the commands that wait. Whether the work is over is the database's to say."""

import contextlib
import logging
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

import psycopg

from pgwake.client.result import result
from pgwake.database import connection, polling
from pgwake.errors import Error, from_database, printable
from pgwake.kinds import handler_registry
from pgwake.runner.options import Duration, seconds

Connection = psycopg.Connection[Any]

_FIND = "select wake._job_id(%s), pg_catalog.has_function_privilege('wake.next_scan_in(text[], text[])', 'execute')"
_LOOK = """
select awaited.outcome, awaited.current_id, status.state, status.progress,
       extract(epoch from status.eta - wake.now())::float8, pg_catalog.to_json(wake.now()), j.kind,
       (wake._worker(j) = session_user) is true
from wake._awaited(%(id)s, %(since)s::timestamptz) awaited
left join wake.jobs j on j.id = %(id)s
left join lateral (select * from wake.job_status where job_id = awaited.current_id offset 0) status on true"""


class Look(NamedTuple):
    outcome: str | None = None
    """succeeded, failed, cancelled or deleted. None while the work goes on."""
    current_id: int | None = None
    """The job on which the wait depends. The next three are of that job."""
    state: str | None = None
    progress: float | None = None
    seconds_left: float | None = None


class Wait:
    def __init__(self, dsn: str | None, job: int | str) -> None:
        self.last = Look()
        self._dsn = dsn
        self._since: str | None = None
        self._work: Future[None] | None = None
        with connection.connect(dsn) as conn:
            [(self.job_id, self._may_scan)] = conn.execute(_FIND, [str(job)])

    def until_over(
        self,
        timeout: float | None,
        run: bool,
        environment: str | None,
        show: Callable[[Connection, Look], None],
        tell: Callable[[str], None],
    ) -> None:
        with contextlib.ExitStack() as cleanup:

            def is_over(conn: Connection) -> bool:
                if self._work and self._work.done():
                    _raise_error_of(self._work)
                kind, is_own_work = self._look(conn)
                if run and self.last.outcome is None:
                    self._check_it_can_be_run(kind, is_own_work)
                    if not self._work:
                        from pgwake.runner.one_job import working_on  # most waits need no runner

                        work = working_on(self._dsn, self.job_id, environment, may_scan=self._may_scan)
                        self._work = cleanup.enter_context(work)
                show(conn, self.last)
                return self.last.outcome is not None

            polling.until(self._dsn, timeout, is_over, tell, "the job")

    def why(self, conn: Connection) -> str:
        if self.last.outcome == "deleted":
            return f"Job {self.job_id} was deleted."
        [(answer,)] = conn.execute("select wake.why(%s::bigint)", [self.last.current_id or self.job_id])
        return printable(answer)

    def _look(self, conn: Connection) -> tuple[str, bool]:
        [(*seen, now, kind, is_own_work)] = conn.execute(_LOOK, {"id": self.job_id, "since": self._since})
        self.last = Look(*seen)
        if self.last.current_id is not None:
            self._since = self._since or now
        return kind, is_own_work

    def _check_it_can_be_run(self, kind: str, is_own_work: bool) -> None:
        if kind not in ("sql", "wake.gate", *handler_registry.current()):
            raise Error(f"a wait cannot run a job of the kind {kind!r}. Leave that to a runner, and only wait.")
        if not self._may_scan and not is_own_work and kind != "wake.gate":
            raise Error(
                "without the run level, a role can run only its own sql jobs that have no timeout and run in a "
                "transaction. Leave this one to a runner, or have the installer give this role the run level."
            )


def _raise_error_of(work: Future[None]) -> None:
    """As an Error, so that it is not taken for an outage of the connection that watches."""
    error = work.exception()
    raise Error(str(from_database(error) if isinstance(error, psycopg.Error) else error)) from error


def wait(
    dsn: str | None,
    job: int | str,
    timeout: Duration | None = None,
    run: bool = False,
    *,
    environment: str | None = None,
) -> Any:
    """Wait until a job's occurrence, or its flow's pass, is over, and return the job's result.

    It raises `TimeoutError` after `timeout`, and `pgwake.Error` if the work did not succeed. With `run`, it does that
    job's work itself. It uses connections of its own, so the job must have been committed.
    """
    limit = None if timeout is None else seconds(timeout)
    try:
        waiting = Wait(dsn, job)
        waiting.until_over(limit, run, environment, lambda *_: None, logging.getLogger("pgwake").warning)
        with connection.connect(dsn) as conn:
            if waiting.last.outcome == "succeeded":
                return result(conn, waiting.job_id)
            why = waiting.why(conn)
    except psycopg.Error as error:
        raise from_database(error) from error
    if waiting.last.outcome is None:
        raise TimeoutError(f"the work is not over. {why}")
    raise Error(f"the work did not succeed. {why}")
