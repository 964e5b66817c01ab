"""Has the database check the alerts that are due, and starts the deliveries of their news."""

import math

from pgwake.runner.gate import Gate
from pgwake.runner.log import Log
from pgwake.runner.lookout import Lookout
from pgwake.runner.loop import Runner
from pgwake.runner.postgres_store import PostgresStore

LONGEST_WAIT = 300.0
"""The most seconds between two looks. An alert that bypassed the triggers, as in a restore, sends no NOTIFY."""

_WHILE_HELD = 5.0
"""The seconds to wait when an alert is due, but another runner or a user holds its row."""


class AlertChecks(Lookout):
    failure_event = "alert_check_failed"

    def __init__(self, store: PostgresStore, runner: Runner, log: Log, gate: Gate | None) -> None:
        super().__init__(log, gate)
        self._store = store
        self._runner = runner
        self._is_due = False

    async def do_what_is_due(self) -> float:
        return min(await self._check_those_due(), LONGEST_WAIT)

    async def _check_those_due(self) -> float:
        self._is_due = False
        seconds = await self._store.next_check_in()
        if seconds == math.inf or self._runner.draining:
            return math.inf
        if self._runner.is_full:  # its scans take nothing, and another runner's check may have left a delivery
            await self._runner.start_deliveries()
        if seconds > 0:
            return seconds

        self._is_due = True
        with self._store.spare_channel() as channel:
            while await self._store.check_an_alert(channel):
                await self._runner.start_deliveries()
        return await self._store.next_check_in() or _WHILE_HELD

    def is_worth_a_warning(self, error: Exception) -> bool:
        """A check can lose its connection while scans go on, and then nothing else would tell of it."""
        return self._is_due or super().is_worth_a_warning(error)
