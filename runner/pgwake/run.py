"""One attempt at a job, and how it ended."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, cast

from pgwake.errors import Error


class _Live:
    """What the runner and a kind tell each other about a run while it lasts. Handlers do not see these."""

    _must_stop = False
    _has_heard = False
    """The work knows that it must stop, and so may have ended before it was done."""
    _must_end_by = math.inf
    """Just before the lease ends, by `time.monotonic`."""
    _on_renewal: Callable[[], None] | None = None
    _why_waiting: Callable[[], str | None] | None = None
    """While the command cannot start, this says why."""
    _scheduled_date: str | None = None
    """For a SQL job, as in 2027-01-31."""
    _output_so_far: Callable[[], str | None] | None = None
    _share_done: float | None = None


class _ShouldStop:
    def __get__(self, run: _Live | None, owner: type) -> bool:
        if run is None or not run._must_stop:
            return False
        run._has_heard = True
        return True

    def __set__(self, run: _Live, value: object) -> None:
        run._must_stop = value is not self and bool(value)  # as the field's default, it is given itself


@dataclass
class Run(_Live):
    """A row of `wake.scan`. Every field has a default, so that a unit test can write `Run(args={...})`."""

    run_id: int = 1
    job_id: int = 1
    name: str | None = None
    kind: str = "test"
    command: str | None = None
    args: Any = field(default_factory=dict)
    scheduled_for: datetime = field(default_factory=lambda: datetime.now(UTC))
    attempt: int = 1
    cause: str = "schedule"
    timeout: timedelta | None = None
    owner: str = "postgres"
    should_stop: bool = field(default=cast(bool, _ShouldStop()), repr=False, compare=False)
    """Becomes true on a cancel, a timeout, a lost lease or a shutdown. A long sync handler should watch it.

    A handler that has read it as true, and returns, has not succeeded.
    """
    database: str = "postgres"
    """The database that the job is in. The ids of runs and jobs mean something only there."""
    idempotency_key: str = ""
    """The same whenever this piece of work is tried, and different for any other."""
    checkpoint: Any = None
    """What an earlier run of this occurrence gave to `Continue`, if any did."""

    def __post_init__(self) -> None:
        self.idempotency_key = self.idempotency_key or f"pgwake-{self.job_id}-{self.scheduled_for.timestamp()}"

    def set_progress(self, done: float, total: float) -> None:
        """Say how much of the work is done. It costs next to nothing, and `wake.job_status` shows it in seconds."""
        if not (0 <= done < math.inf and 0 <= total < math.inf):
            raise Error(f"progress of {done} out of {total} is not valid. Give two finite numbers, 0 or more.")
        self._share_done = 1.0 if done >= total else float(done) / float(total)


@dataclass(frozen=True, slots=True)
class Outcome:
    error: str | None = None
    output: str | None = None
    recorded: str | None = None
    """The status that was committed with the job's own work. The run needs no report, but a scan to settle it."""
    rolled_back: bool = False
    """The work is known to have had no effects, so it is safe to run again even if the job allows no retry."""
    retry_after: float | None = None
    """The seconds for which a retry must wait at least."""
    no_retry_because: str | None = None
    result: str | None = None
    """As JSON. If it is too long or is not JSON, the database says so to whoever reads it."""
    ending: str | None = None
    """The JSON with which a run snoozes, continues, skips its turn or gives up. See docs/protocol.md."""


SUCCESS = Outcome()
NOT_FAILURES = ("succeeded", "snoozed", "continued", "skipped")
ENOUGH_OF_A_RESULT = 2**20 + 2000
"""This many bytes show the database that a result or a checkpoint is too large, so no more are kept or sent."""
STOPPED = "stopped by the runner"
"""The error of work that was told to stop. The database knows these words, and puts the real reason in their place."""
