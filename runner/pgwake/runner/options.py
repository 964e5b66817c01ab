"""A runner's settings, read and checked in one way for the command line, `run_once` and `running`."""

import asyncio
import math
import os
import re
import socket
import time
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from pgwake.database.listing import check_choice
from pgwake.database.password import PasswordCommand
from pgwake.errors import Error

Duration = str | float | timedelta

_UNITS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_PART = r"([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d)"
_A_YEAR = 366 * 86400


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


@dataclass(frozen=True, kw_only=True)
class Options:
    """Durations are in seconds."""

    name: str = field(default_factory=lambda: f"{socket.gethostname()}:{os.getpid()}")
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
    only_job: int | None = None
    """The id of the one job that it is to run. It then has no other duties."""
    application_loop: asyncio.AbstractEventLoop | None = None
    """Where async handlers run, if not on a loop of their own."""

    @property
    def serves_many(self) -> bool:
        """Also with a single --database, so that the log and the metrics keep their shape as the list changes."""
        return bool(self.databases) or self.all_databases

    @property
    def reserve(self) -> float:
        """The seconds for stopping jobs and handing them back. They are taken from the end of --max-time."""
        return 3.0 if self.max_time is None else min(self.max_time / 3, 3.0)

    def deadline_from_now(self) -> float:
        """When a runner that starts now must have exited, by `time.monotonic`."""
        return time.monotonic() + (self.max_time or math.inf)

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


def from_keywords(**given: Any) -> Options:
    """Takes the documented keywords, which are the command's flags. None means the default."""
    given = {key: value for key, value in given.items() if value is not None}
    given["trust_owners"] = given.pop("trust_owner", ())
    given.setdefault("ping", os.environ.get("PGWAKE_PING"))
    if not given.get("name"):
        given.pop("name", None)
    for key in given.keys() & {"databases", "queues", "allow", "http_env", "trust_owners"}:
        given[key] = (given[key],) if isinstance(given[key], str) else tuple(given[key])
    for key in given.keys() & {"poll", "lease", "grace", "max_time", "expect_every"}:
        given[key] = seconds(given[key])
    if "password_command" in given:
        given["password_command"] = PasswordCommand(given["password_command"])
    return Options(**given)
