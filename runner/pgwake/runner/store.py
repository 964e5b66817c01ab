"""What the runner's loop needs from the database. `postgres_store` implements it, and so does the tests' fake."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from pgwake.run import Outcome, Run


@dataclass(frozen=True)
class Event:
    """Something that the scheduler did besides handing out runs, such as an adoption or a recovery."""

    event: str
    job_id: int
    job: str | None = None
    detail: str | None = None


@dataclass(frozen=True)
class Scan:
    runs: list[Run] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    unreadable: dict[int, str] = field(default_factory=dict)
    """Why a run cannot be started, by run id."""
    next_scan_in: float | None = None
    """A scan that found no runs may bring this answer along, which saves asking for it."""


Report = tuple[dict[int, str], list[Event]]
"""The new status of each run that was still live, by run id, and what the scheduler announced meanwhile."""


class Store(Protocol):
    """Every method raises `pgwake.Error` when it fails, and may then be called again."""

    @property
    def is_pooled(self) -> bool:
        """Whether calls pass through a pooler, where they may have to wait for SQL jobs to end."""

    def watch(self, on_change: Callable[[], None]) -> None:
        """Call back whenever work may have become due sooner."""

    async def scan(self, max_jobs: int, kinds: list[str]) -> Scan: ...

    async def scan_ahead(self, max_jobs: int, kinds: list[str]) -> Scan:
        """A scan for runs that are to wait for a slot. It stops at the first job that may not."""

    async def give_back(self, run_ids: Sequence[int]) -> list[Event]:
        """Undo the claims of runs that `scan_ahead` gave, and that never started."""

    async def scan_for_deliveries(self, kinds: list[str]) -> Scan:
        """A scan that claims only the one-offs that deliver alerts' messages."""

    async def next_scan_in(self, kinds: list[str]) -> float:
        """The seconds that the runner may sleep."""

    async def heartbeat(self, run_ids: Sequence[int]) -> list[int]:
        """Renew leases. Returns the runs that must stop, whose leases last until they have."""

    async def note_waiting(self, run_ids: Sequence[int], reason: str | None) -> None:
        """Say why the commands of these runs cannot start, or with None that they have."""

    async def finish(self, results: Sequence[tuple[int, Outcome]]) -> Report:
        """Report outcomes by run id."""

    async def end_reported_runs(self) -> list[Event]:
        """End the runs whose success was committed only as a report."""

    async def hand_back(self, results: Sequence[tuple[int, Outcome]], reason: str) -> Report:
        """End runs that the runner stopped for a reason of its own, so that their jobs can start again at once."""
