"""The runner's log: one line for each thing that happened, as text or as JSON.

A LogRecord costs a good part of what a whole short job does. So one record holds a batch of events, and the two
formatters make a line of each. `log_handlers` has the places where the lines go.
"""

import json
import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pgwake.errors import printable, without_passwords
from pgwake.masking import mask
from pgwake.run import Run

Fields = dict[str, Any]
Ended = tuple[Run, str, float, str | None]
"""A run, its status, the seconds that it took, and its error."""

_is_plain = re.compile(r"[\w.:/@-]+").fullmatch
_READ_OF_A_MESSAGE = 2000
_SHOWN_OF_A_MESSAGE = 500


@dataclass(slots=True)
class Batch:
    """What a record tells of. Most lines are successes, which are kept as tuples, since dicts would slow the jobs."""

    events: Sequence[Fields] = ()
    successes: Sequence[tuple[str | None, float, int, int, int]] = ()
    """The job's name, the run's seconds, the run's id, the job's id, and the attempt."""
    database: str | None = None

    def __len__(self) -> int:
        return len(self.events) + len(self.successes)

    def lines(self) -> list[Fields]:
        first: Fields = {} if self.database is None else {"database": self.database}
        successes = [
            _run_fields(name or str(job_id), "succeeded", seconds, run_id, job_id, attempt)
            for name, seconds, run_id, job_id, attempt in self.successes
        ]
        return [first | fields for fields in (*self.events, *successes)]


def _run_fields(job: str, status: str, seconds: float, run_id: int, job_id: int, attempt: int) -> Fields:
    return {"job": job, "status": status, "duration": seconds, "run_id": run_id, "job_id": job_id, "attempt": attempt}


def new_record(level: int, event: str, batch: Batch) -> logging.LogRecord:
    """A record whose message is the name of an event, with a batch of such events."""
    record = logging.LogRecord("pgwake", level, "", 0, event, None, None)
    record.batch = batch
    return record


def batch_of(record: logging.LogRecord) -> Batch:
    batch: Batch = vars(record)["batch"]
    return batch


def job_label(run: Run) -> str:
    return run.name or str(run.job_id)


class _Naming(logging.Handler):
    def __init__(self, handler: logging.Handler, database: str) -> None:
        super().__init__()
        self._handler = handler
        self._database = database

    def emit(self, record: logging.LogRecord) -> None:
        batch_of(record).database = self._database
        self._handler.handle(record)


class Log:
    """Takes passwords out of events, and gives them to a handler."""

    def __init__(
        self,
        handler: logging.Handler,
        secrets: Sequence[str] = (),
        changing_secrets: Callable[[], list[str]] = list,
        names: Sequence[str] = (),
    ) -> None:
        """`names` stand in the log anyway, so masking a secret that is part of one would give it away."""
        self._handler = handler
        self._secrets = secrets
        self._changing_secrets = changing_secrets
        self._names = names

    def about(self, database: str) -> "Log":
        """The same log, with the database as the first field of each line."""
        return Log(_Naming(self._handler, database), self._secrets, self._changing_secrets, [*self._names, database])

    def info(self, event: str, **fields: object) -> None:
        self._handler.handle(new_record(logging.INFO, event, Batch([self._redacted(fields)])))

    def warning(self, event: str, **fields: object) -> None:
        self._handler.handle(new_record(logging.WARNING, event, Batch([self._redacted(fields)])))

    def runs(self, runs: Sequence[Ended]) -> None:
        successes, others = [], []
        for run, status, seconds, error in runs:
            if status == "succeeded":
                successes.append((run.name, seconds, run.run_id, run.job_id, run.attempt))
            else:
                fields = _run_fields(job_label(run), status, seconds, run.run_id, run.job_id, run.attempt)
                fields["error"] = error and error[: 2 * _READ_OF_A_MESSAGE].partition("\n")[0]
                others.append(self._redacted(fields))
        if others:
            self._handler.handle(new_record(logging.WARNING, "run", Batch(others)))
        if successes:
            self._handler.handle(new_record(logging.INFO, "run", Batch(successes=successes)))

    def _redacted(self, fields: Fields) -> Fields:
        names = [str(fields[key]) for key in ("job", "owner") if key in fields]
        return {
            key: self.redact(str(value), *names) if key in ("error", "detail") else value
            for key, value in fields.items()
            if value is not None
        }

    def redact(self, text: str, *names: str) -> str:
        text = mask(text, [*self._secrets, *self._changing_secrets()], [*self._names, *names])
        return without_passwords(text[:_READ_OF_A_MESSAGE])[:_SHOWN_OF_A_MESSAGE]


def _time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _quoted(value: object) -> str:
    text = str(value)
    return text if text.isalnum() or _is_plain(text) else printable(json.dumps(text, ensure_ascii=False))


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        start = f"{_time(record)} {record.levelname.lower()} {record.msg}"
        batch = batch_of(record)
        if not batch.successes:
            return "\n".join(" ".join([start, *map(self._pair, fields.items())]) for fields in batch.lines())
        if batch.database is not None:
            start += f" database={_quoted(batch.database)}"
        lines = [  # most lines are successes, so theirs is short
            f"{start} job={_quoted(name) if name else job_id} status=succeeded duration={seconds:.3f}s run_id={run_id}"
            for name, seconds, run_id, job_id, _ in batch.successes
        ]
        return "\n".join(lines)

    def _pair(self, field: tuple[str, Any]) -> str:
        key, value = field
        return f"duration={value:.3f}s" if key == "duration" else f"{key}={_quoted(value)}"


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        start = {"time": _time(record), "level": record.levelname.lower(), "event": record.msg}
        lines: list[Fields] = [start | fields for fields in batch_of(record).lines()]
        for line in lines:
            if "duration" in line:
                line["duration"] = round(line["duration"], 6)
        return "\n".join(map(json.dumps, lines))
