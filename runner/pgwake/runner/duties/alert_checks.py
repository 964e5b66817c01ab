"""Has the database check the alerts that are due, and starts the deliveries of their news."""

import math

from pgwake.runner.duties.periodic import PeriodicTask
from pgwake.runner.log import Log
from pgwake.runner.loop import Loop
from pgwake.runner.stagger import Stagger
from pgwake.runner.store import Store

LONGEST_WAIT = 300.0
"""The most seconds between two looks. An alert that bypassed the triggers, as in a restore, sends no NOTIFY."""

_WHILE_HELD = 5.0
"""The seconds to wait when an alert is due, but another runner or a user holds its row."""


class AlertChecks(PeriodicTask):
    failure_event = "alert_check_failed"

    def __init__(self, store: Store, loop: Loop, log: Log, stagger: Stagger) -> None:
        super().__init__(log, stagger)
        self._store = store
        self._loop = loop
        self._is_due = False

    async def do_what_is_due(self) -> float:
        return min(await self._check_those_due(), LONGEST_WAIT)

    async def _check_those_due(self) -> float:
        self._is_due = False
        seconds = await self._store.next_check_in()
        if seconds == math.inf or self._loop.is_draining:
            return math.inf
        if self._loop.is_full:  # its scans take nothing, and another runner's check may have left a delivery
            await self._loop.start_deliveries()
        if seconds > 0:
            return seconds

        self._is_due = True
        with self._store.spare_channel() as channel:
            while await self._store.check_an_alert(channel):
                await self._loop.start_deliveries()
        return await self._store.next_check_in() or _WHILE_HELD

    def is_worth_a_warning(self, error: Exception) -> bool:
        """A check can lose its connection while scans go on, and then nothing else would tell of it."""
        return self._is_due or super().is_worth_a_warning(error)
