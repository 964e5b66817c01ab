"""Does one job's work in a thread, for `pgwake wait --run`."""

import asyncio
import contextlib
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from pgwake.database import connection
from pgwake.runner import service
from pgwake.runner.databases.group import DatabaseGroup
from pgwake.runner.log import to_logger
from pgwake.runner.options import Options

_PAUSE = 0.05  # seconds
_WORK = "call wake.work(only_job => %s::bigint, environment => %s::text, stop_after => '1 second')"


@contextlib.contextmanager
def working_on(dsn: str | None, job_id: int, environment: str | None, *, may_scan: bool) -> Iterator[Future[None]]:
    """The future ends early only with an error. A role that may not scan does the work with `wake.work`."""
    stop = threading.Event()
    with ThreadPoolExecutor(1, "pgwake-wait") as thread:
        try:
            yield thread.submit(_as_a_runner if may_scan else _as_its_owner, dsn, job_id, environment, stop)
        finally:
            stop.set()


def _as_a_runner(dsn: str | None, job_id: int, environment: str | None, stop: threading.Event) -> None:
    def shut_down_when_told(runner: DatabaseGroup) -> None:
        if stop.is_set():
            runner.shut_down("the end of its wait")
        else:
            asyncio.get_running_loop().call_later(_PAUSE, shut_down_when_told, runner)

    options = Options(only_job=job_id, environment=environment, poll=1, grace=5)
    with service.logging_to(to_logger, dsn, options) as log:
        service.serve_blocking(dsn, options, log, shut_down_when_told)


def _as_its_owner(dsn: str | None, job_id: int, environment: str | None, stop: threading.Event) -> None:
    with connection.connect(dsn) as conn:
        while not stop.wait(_PAUSE):
            conn.execute(_WORK, [job_id, environment])
