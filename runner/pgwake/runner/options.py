"""A runner's settings, checked once for the command line and for `run_once` alike."""

import asyncio
import os
import re
import socket
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import timedelta

from pgwake.database.listing import check_choice
from pgwake.database.password import PasswordCommand
from pgwake.errors import Error

Duration = str | float | timedelta

_UNITS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_PART = r"([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d)"
_A_YEAR = 366 * 86400


def names(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def seconds(duration: Duration) -> float:
    """Read `500ms`, `30s`, `5m` or `1h30m`. A bare number counts seconds."""
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    if not isinstance(duration, str):
        return float(duration)
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", duration):
        return float(duration)
    if not re.fullmatch(f"({_PART})+", duration):
        raise Error(f"{duration!r} is not a duration. Write 500ms, 30s or 5m.")
    return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_PART, duration))


def default_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


@dataclass(frozen=True, kw_only=True)
class Options:
    """Durations are in seconds."""

    name: str = field(default_factory=default_name)
    databases: tuple[str, ...] = ()
    all_databases: bool = False
    concurrency: int = 10
    queues: tuple[str, ...] = ()
    environment: str | None = None
    sql: bool = True
    allow: tuple[str, ...] = ()
    http_env: tuple[str, ...] = ()
    trust_owners: tuple[str, ...] = ()
    password_command: PasswordCommand | None = None
    poll: float = 10
    lease: float = 30
    grace: float = 25
    once: bool = False
    max_jobs: int | None = None
    max_time: float | None = None
    expect_every: float | None = None
    ping: str | None = field(default=None, repr=False)
    application_loop: asyncio.AbstractEventLoop | None = None
    """Where async handlers run, if not on a loop of their own."""

    @property
    def serves_many(self) -> bool:
        """Also with a single --database, so that the log and the metrics keep their shape as the list changes."""
        return bool(self.databases) or self.all_databases

    def __post_init__(self) -> None:
        check_choice(self.databases, self.all_databases)
        for called, value, lowest, highest, unit in (
            ("concurrency", self.concurrency, 1, 100_000, ""),
            ("max-jobs", self.max_jobs, 0, 10**12, ""),
            ("poll", self.poll, 0.001, _A_YEAR, " seconds"),
            ("lease", self.lease, 0.1, _A_YEAR, " seconds"),
            ("grace", self.grace, 0, _A_YEAR, " seconds"),
            ("max-time", self.max_time, 0.1, _A_YEAR, " seconds"),
            ("expect-every", self.expect_every, 0.001, _A_YEAR, " seconds"),
        ):
            if value is not None and not lowest <= value <= highest:
                raise Error(f"{called} {value:g} is out of range. Give {lowest} to {highest}{unit}.")
        if self.expect_every is not None and not self.once:
            raise Error("--expect-every says how often a sweep is started. Add --once, or set --poll instead.")
        for kind in self.allow:
            if kind not in ("shell", "http"):
                raise Error(f"cannot allow {kind!r}. Write shell or http; a handler is enabled by importing it.")
        for variable in self.http_env:
            if variable not in os.environ:
                raise Error(f"environment variable {variable!r} is listed for HTTP jobs, but is not set.")
