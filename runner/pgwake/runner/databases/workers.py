"""Shares `--concurrency` and `--max-jobs` between databases.

Each free worker goes to the waiting database with the fewest running jobs, and among those to the one that was served
longest ago. Its next scan claims as many runs as it was granted workers.
"""

import asyncio
import itertools
import math
from collections.abc import Callable

from pgwake.runner.live_runs import LiveRuns

LAPSE = 1.0
"""The seconds after which a grant is taken back, so that a database that hangs in a scan keeps no worker."""


class Workers:
    def __init__(self, concurrency: int, max_jobs: int | None, on_all_claimed: Callable[[], None]) -> None:
        self._concurrency = concurrency
        self._unclaimed = math.inf if max_jobs is None else max_jobs
        self._on_all_claimed = on_all_claimed
        self._shares: dict[Share, None] = {}  # those that wait or have runs; an idle database costs nothing
        self._turns = itertools.count(1)

    @property
    def are_all_busy(self) -> bool:
        return sum(share.runs.busy_workers for share in self._shares) >= self._concurrency

    def hand_out(self, changed: "Share") -> None:
        """Call this whenever a share wants workers, or may have freed some."""
        self._shares[changed] = None
        free = self._concurrency - sum(share.runs.busy_workers + share.granted for share in self._shares)
        unclaimed = self._unclaimed
        for share in list(self._shares):
            free -= share.runs.begin_waiting(free)
            unclaimed -= max(share.granted, share.claiming)
            if not (share.wants or share.granted or share.claiming or len(share.runs)):
                del self._shares[share]

        free = int(min(free, unclaimed))
        while free > 0 and (waiting := [share for share in self._shares if share.granted < share.wants]):
            first = min(waiting, key=lambda share: (share.runs.busy_workers + share.granted, share.last_turn))
            count = min(free, first.wants - first.granted) if len(waiting) == 1 else 1
            first.grant(count, next(self._turns))
            free -= count

    def count_claimed(self, runs: int) -> None:
        self._unclaimed -= runs
        if runs and self._unclaimed <= 0:
            self._on_all_claimed()


class Share:
    """One database's part in that."""

    def __init__(self, workers: Workers, runs: LiveRuns, wake: Callable[[], None]) -> None:
        self.runs = runs
        self.wants = 0
        """The most workers that it could use. It waits for some while this is above zero."""
        self.granted = 0
        self.claiming = 0
        """How many runs the scan that is under way may bring."""
        self.last_turn = 0

        self._workers = workers
        self._wake = wake
        self._lapse: asyncio.TimerHandle | None = None

    def ask(self, most: int) -> int:
        """Returns the workers that are granted so far. `wake` is called when there are more."""
        self.wants = most
        self.granted = min(self.granted, most)
        self._workers.hand_out(self)
        return self.granted

    def grant(self, count: int, turn: int) -> None:
        self.granted += count
        self.last_turn = turn
        self._lapse = self._lapse or asyncio.get_running_loop().call_later(LAPSE, self._take_back)
        if not self.claiming:
            self._wake()

    def end_scan(self, claimed: int, *, may_have_more: bool) -> None:
        """The runs that it claimed now wait in `runs`, and get the first workers that are free."""
        self.claiming = 0
        self._withdraw(keeps_waiting=may_have_more)
        self._workers.count_claimed(claimed)
        self._workers.hand_out(self)

    def stop_waiting(self) -> None:
        self._withdraw(keeps_waiting=False)
        self._workers.hand_out(self)

    def _withdraw(self, *, keeps_waiting: bool) -> None:
        if self._lapse:
            self._lapse.cancel()
        self._lapse, self.granted = None, 0
        self.wants = self.wants if keeps_waiting else 0

    def _take_back(self) -> None:
        self.stop_waiting()
        self._wake()
