"""What a runner does beside its jobs: it tries owners' logins, has alerts checked, and pings a dead-man's switch.

Each duty is a task of its own, so that one that is slow or failing holds up neither the loop nor the others.
"""

import asyncio
import contextlib
import math
import time
from typing import TYPE_CHECKING

from pgwake.errors import Error
from pgwake.kinds.sql.logins import Logins
from pgwake.runner.alert_checks import AlertChecks
from pgwake.runner.gate import Gate
from pgwake.runner.log import Log
from pgwake.runner.login_trials import LoginTrials
from pgwake.runner.loop import Runner, Summary, wait
from pgwake.runner.options import Options
from pgwake.runner.postgres_store import PostgresStore

if TYPE_CHECKING:
    from pgwake.runner.ping import Ping

LONGEST_WAIT_FOR_A_CHECK = 5.0
"""The seconds for which alerts wait for the first logins to be tried, and in a sweep for its jobs to end."""
PING_EVERY = 60.0

_SCANS_BETWEEN_LOOKS = 6
_QUICK_SUCCESSION = 0.2  # seconds


class Duties:
    def __init__(
        self,
        runner: Runner,
        store: PostgresStore,
        logins: Logins,
        ping: "Ping | None",
        options: Options,
        log: Log,
        gate: Gate | None = None,
    ) -> None:
        """`gate` is shared with the duties of the runner's other databases."""
        self._runner = runner
        self._store = store
        self._ping = ping
        self._options = options
        self._logins = LoginTrials(store, logins, log, gate)
        self._alerts = AlertChecks(store, runner, log, gate)
        self._has_scanned = asyncio.Event()
        self._scans_until_a_look = _SCANS_BETWEEN_LOOKS
        self._last_scan = -math.inf
        store.watch(self._on_notify)
        runner.on_scan = self._on_scan
        runner.end_sweep = self._end_sweep

    async def run_beside_the_loop(self, deadline: float) -> Summary:
        """Run the runner to its end. `deadline` is when it must have exited, by `time.monotonic`."""
        tasks = [asyncio.create_task(duty) for duty in (self._try_logins(), self._check_alerts(), self._keep_pinging())]
        try:
            summary = await self._runner.run()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        if self._options.once and not self._runner.draining:
            await self._ping_if_well(deadline - time.monotonic())
        return summary

    def _on_notify(self) -> None:
        self._scans_until_a_look = 0

    def _on_scan(self) -> None:
        """Look for new owners and alerts after a NOTIFY. Where none arrives, look after every few scans.

        Writers send none while they are many. The runner is then full, or scans in quick succession.
        """
        self._has_scanned.set()
        before, self._last_scan = self._last_scan, time.monotonic()
        if self._last_scan - before < _QUICK_SUCCESSION:
            self._scans_until_a_look = 0
        elif not self._store.hears_notify or self._runner.is_full:
            self._scans_until_a_look -= 1
        if self._scans_until_a_look <= 0:
            self._scans_until_a_look = _SCANS_BETWEEN_LOOKS
            self._logins.nudge()
            self._alerts.nudge()

    async def _try_logins(self) -> None:
        if self._options.sql:
            await self._has_scanned.wait()
            await self._logins.keep_looking()

    async def _check_alerts(self) -> None:
        await self._has_scanned.wait()
        if self._options.once:
            # A sweep checks when its jobs are done. This is for one that is busy for long, or until its time is up.
            await asyncio.sleep(min(LONGEST_WAIT_FOR_A_CHECK, (self._options.max_time or 3600) / 4))
            await self._alerts.look()
            return
        if self._options.sql:  # or a restart would make a login that still fails look mended for a moment
            await wait(self._logins.has_looked, LONGEST_WAIT_FOR_A_CHECK)
        await self._alerts.keep_looking()

    async def _end_sweep(self) -> None:
        if self._options.sql:
            await self._logins.look()
        await self._alerts.look()

    async def _keep_pinging(self) -> None:
        await self._has_scanned.wait()
        while self._ping and not self._options.once:
            await asyncio.gather(self._ping_if_well(PING_EVERY), asyncio.sleep(PING_EVERY))

    async def _ping_if_well(self, seconds: float) -> None:
        if not self._ping or (not self._options.once and self._runner.ailment()):
            return
        began = time.monotonic()
        with contextlib.suppress(Error, TimeoutError):  # a runner that cannot reach its database is not well
            async with asyncio.timeout(min(seconds, PING_EVERY) / 2):
                is_paused = await self._store.is_paused()
            if not is_paused:
                await self._ping.send(0.8 * (seconds - (time.monotonic() - began)))
