"""The runner's log: one line for each thing that happened, as text or as JSON.

A thread writes it, so that a reader who stops reading cannot stall the jobs. One record holds all the runs of a report,
because making a record for each would slow short jobs (the benchmark "one_offs").
"""

import contextlib
import contextvars
import json
import logging
import queue
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from logging.handlers import QueueHandler
from typing import Any

from pgwake.errors import printable, without_passwords
from pgwake.masking import mask
from pgwake.run import NOT_FAILURES, Run

Fields = dict[str, Any]

BACKLOG = 50_000
"""The most records that wait for a slow reader. Later ones are dropped, and their lines are counted."""

_PATIENCE_AT_EXIT = 2  # seconds
_READ_OF_A_MESSAGE = 2000
_SHOWN_OF_A_MESSAGE = 500
_LIBRARY_LOGGERS = ("asyncio", "psycopg", "httpx", "httpcore.connection", "httpcore.http11", "httpcore.proxy")
_is_plain = re.compile(r"[\w.:/@-]+").fullmatch


def job_label(run: Run) -> str:
    return run.name or str(run.job_id)


def _record(level: int, event: str, lines: list[Fields]) -> logging.LogRecord:
    record = logging.LogRecord("pgwake", level, "", 0, event, None, None)
    record.lines = lines
    return record


@dataclass(frozen=True)
class Log:
    """Takes passwords out of events, and gives them to a handler."""

    handler: logging.Handler
    secrets: Sequence[str] = ()
    changing_secrets: Callable[[], list[str]] = list
    names: Sequence[str] = ()
    """These stand in the log anyway, so masking a secret that is part of one would give it away."""
    database: str | None = None

    def about(self, database: str) -> "Log":
        """The same log, with the database as the first field of each line."""
        return replace(self, names=[*self.names, database], database=database)

    def info(self, event: str, **fields: object) -> None:
        self._write(logging.INFO, event, [self._redacted(fields)])

    def warning(self, event: str, **fields: object) -> None:
        self._write(logging.WARNING, event, [self._redacted(fields)])

    def runs(self, ended: Sequence[tuple[Run, str, float, str | None]]) -> None:
        """Each has its status, the seconds that it took, and its error."""
        successes, others = [], []
        for run, status, seconds, error in ended:
            line = {"job": job_label(run), "status": status, "duration": seconds, "run_id": run.run_id}
            line["job_id"], line["attempt"] = run.job_id, run.attempt
            if status in NOT_FAILURES:
                successes.append(line)
            else:
                others.append(self._redacted(line | {"error": error and error.partition("\n")[0]}))
        self._write(logging.WARNING, "run", others)
        self._write(logging.INFO, "run", successes)

    def redact(self, text: str, *names: str) -> str:
        text = mask(text, [*self.secrets, *self.changing_secrets()], [*self.names, *names])
        return without_passwords(text[:_READ_OF_A_MESSAGE])[:_SHOWN_OF_A_MESSAGE]

    def _redacted(self, fields: Fields) -> Fields:
        names = [str(fields[key]) for key in ("job", "owner") if key in fields]
        return {
            key: self.redact(str(value), *names) if key in ("error", "detail") else value
            for key, value in fields.items()
            if value is not None
        }

    def _write(self, level: int, event: str, lines: list[Fields]) -> None:
        if self.database is not None:
            lines = [{"database": self.database} | line for line in lines]
        if lines:
            self.handler.handle(_record(level, event, lines))


def _time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _quoted(value: object) -> str:
    text = str(value)
    return text if text.isalnum() or _is_plain(text) else printable(json.dumps(text, ensure_ascii=False))


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        start = f"{_time(record)} {record.levelname.lower()} {record.msg}"
        return "\n".join([f"{start} {self._pairs(line)}" for line in vars(record)["lines"]])

    def _pairs(self, line: Fields) -> str:
        if line.get("status") == "succeeded":  # most lines are successes, so theirs is short
            rest = (
                f"job={_quoted(line['job'])} status=succeeded duration={line['duration']:.3f}s run_id={line['run_id']}"
            )
            return f"database={_quoted(line['database'])} {rest}" if "database" in line else rest
        return " ".join(
            f"{key}={f'{value:.3f}s' if key == 'duration' else _quoted(value)}" for key, value in line.items()
        )


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        start = {"time": _time(record), "level": record.levelname.lower(), "event": record.msg}
        lines = (
            start | line | {key: round(line[key], 6) for key in line.keys() & {"duration"}}
            for line in vars(record)["lines"]
        )
        return "\n".join(map(json.dumps, lines))


def to_standard_error(formatter: logging.Formatter) -> Callable[[logging.LogRecord], object]:
    # Not through sys.stderr or a logging.Handler: Python cannot exit while a blocked thread holds their locks.
    stream = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    return lambda record: stream.write(formatter.format(record) + "\n")


def to_logger(record: logging.LogRecord) -> None:
    """Passes each line of text to the logger "pgwake", which the application sets up."""
    logger = logging.getLogger("pgwake")
    if logger.isEnabledFor(record.levelno):
        for line in TextFormatter().format(record).split("\n"):
            logger.log(record.levelno, "%s", line)


class BackgroundHandler(QueueHandler):
    """Unlike the standard QueueListener, its thread lets the runner exit while the reader is stuck."""

    def __init__(self, write: Callable[[logging.LogRecord], object]) -> None:
        self._records: queue.Queue[logging.LogRecord] = queue.Queue(BACKLOG)
        super().__init__(self._records)
        self._write = write
        self._dropped = 0
        # The context goes along, for an application's log filters that read it.
        threading.Thread(
            target=contextvars.copy_context().run, args=[self._serve], name="pgwake-log", daemon=True
        ).start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.enqueue(record)
        except queue.Full:
            self._dropped += len(vars(record)["lines"])

    def end(self, deadline: float) -> None:
        """Wait for the last lines to be written, until `deadline` by `time.monotonic` or until the reader stalls."""
        left, stalled_at = None, 0.0
        deadline = max(deadline, time.monotonic() + 0.1)
        while self._records.unfinished_tasks:
            if left != self._records.unfinished_tasks:
                left, stalled_at = self._records.unfinished_tasks, time.monotonic() + _PATIENCE_AT_EXIT
            if time.monotonic() > min(deadline, stalled_at):
                break
            time.sleep(0.001)
        self.emit(_record(logging.NOTSET, "the end", []))

    def _serve(self) -> None:
        told = 0
        while (record := self._records.get()).levelno:
            with contextlib.suppress(Exception):  # a log that is closed or broken must not stop the jobs
                self._write(record)
                if (dropped := self._dropped - told) and self._records.empty():
                    told += dropped
                    line = {"lines": dropped, "detail": "the log was not being read"}
                    self._write(_record(logging.WARNING, "log_dropped", [line]))
            self._records.task_done()


@contextlib.contextmanager
def libraries_silent_in_this_thread() -> Iterator[None]:
    """For the runner's loop. httpx, for one, logs each request to the application's handlers, which may block."""
    thread = threading.get_ident()

    def is_from_elsewhere(record: logging.LogRecord) -> bool:
        return threading.get_ident() != thread

    with contextlib.ExitStack() as cleanup:
        for logger in map(logging.getLogger, _LIBRARY_LOGGERS):
            logger.addFilter(is_from_elsewhere)
            cleanup.callback(logger.removeFilter, is_from_elsewhere)
        yield
