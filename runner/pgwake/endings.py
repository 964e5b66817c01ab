"""How a handler ends its run, if not with a success or a failure. What follows from each is decided in the database."""

from datetime import timedelta
from typing import Any

from pgwake import exact_json
from pgwake.errors import Error

Delay = timedelta | float | str
"""A number counts seconds. A string is an interval, such as "5 minutes" or "30s"."""


def _interval(delay: Delay | None, called: str) -> float | str | None:
    if isinstance(delay, bool) or not isinstance(delay, timedelta | int | float | str | None):
        raise Error(f"{called} cannot be of type {type(delay).__name__}. Give a timedelta, seconds, or an interval.")
    return delay.total_seconds() if isinstance(delay, timedelta) else delay


def _as_json(**ending: object) -> str:
    try:
        return exact_json.dumps(ending, allow_nan=False, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise Error(
            f"the checkpoint or the delay cannot be written as JSON: {str(error)[:200]}. "
            "Use dicts, lists, strings, finite numbers, booleans and None."
        ) from None


class Ending(BaseException):
    """Not an Exception, so that `except Exception` lets it pass."""

    as_json: str


class Snooze(Ending):
    """Raise it to run again after `delay`, with no retry spent. `give_up_after` counts from the first snooze."""

    def __init__(self, delay: Delay, give_up_after: Delay | None = None) -> None:
        super().__init__(delay, give_up_after)
        self.as_json = _as_json(
            status="snoozed", delay=_interval(delay, "delay"), give_up_after=_interval(give_up_after, "give_up_after")
        )


class _WithReason(Ending):
    _status: str

    def __init__(self, reason: object) -> None:
        super().__init__(reason)
        # The database cannot store a NUL or half of a surrogate pair, and the ending must not be lost for one.
        text = str(reason)[:4000].replace("\0", "\\x00").encode(errors="backslashreplace").decode()
        self.as_json = _as_json(status=self._status, reason=text)


class GiveUp(_WithReason):
    """Raise it to fail with no retry."""

    _status = "failed"


class SkipRun(_WithReason):
    """Raise it if there is nothing to do. The steps that need this job's success are skipped too."""

    _status = "skipped"


class Continue:
    """Return it to run again after `delay`, with this as `run.checkpoint`."""

    def __init__(self, checkpoint: Any, delay: Delay = 0) -> None:
        self.checkpoint = checkpoint
        self.delay = delay
        self.as_json = _as_json(status="continued", checkpoint=checkpoint, delay=_interval(delay, "delay"))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Continue) and (self.checkpoint, self.delay) == (other.checkpoint, other.delay)

    def __repr__(self) -> str:
        return f"Continue({self.checkpoint!r}, delay={self.delay!r})"
