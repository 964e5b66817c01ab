"""What goes on beside a database's loop: owners' logins are tried, and alerts are checked.

Each duty is a task of its own, so that one that is slow or failing holds up neither the loop nor the other.
"""

import asyncio
import math
import time

from pgwake.kinds.sql.logins import Logins
from pgwake.runner.duties.alert_checks import AlertChecks
from pgwake.runner.duties.login_trials import LoginTrials
from pgwake.runner.log import Log
from pgwake.runner.loop import Loop, wait
from pgwake.runner.options import Options
from pgwake.runner.stagger import Stagger
from pgwake.runner.store import Store

LONGEST_WAIT_FOR_A_CHECK = 5.0
"""The seconds for which alerts wait for the first logins to be tried, and in a sweep for its jobs to end."""

_SCANS_BETWEEN_LOOKS = 6
_QUICK_SUCCESSION = 0.2  # seconds


class Duties:
    def __init__(self, loop: Loop, store: Store, logins: Logins, options: Options, log: Log, stagger: Stagger) -> None:
        """`stagger` is shared with the duties of the runner's other databases."""
        self._loop = loop
        self._store = store
        self._options = options
        self._logins = LoginTrials(store, logins, log, stagger)
        self._alerts = AlertChecks(store, loop, log, stagger)
        self._has_scanned = asyncio.Event()
        self._scans_until_a_look = _SCANS_BETWEEN_LOOKS
        self._last_scan = -math.inf
        store.watch(self._on_notify)
        loop.on_scan.append(self._on_scan)
        loop.end_sweep = self._end_sweep

    async def run_beside_the_loop(self) -> None:
        """Run the loop to its end."""
        duties = (self._try_logins, self._check_alerts) if self._options.only_job is None else ()
        tasks = [asyncio.create_task(duty()) for duty in duties]
        try:
            await self._loop.run()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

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
        elif not self._store.hears_notify or self._loop.is_full:
            self._scans_until_a_look -= 1
        if self._scans_until_a_look <= 0:
            self._scans_until_a_look = _SCANS_BETWEEN_LOOKS
            self._logins.wake()
            self._alerts.wake()

    async def _try_logins(self) -> None:
        if self._options.sql:
            await self._has_scanned.wait()
            await self._logins.repeat()

    async def _check_alerts(self) -> None:
        await self._has_scanned.wait()
        if self._options.once:
            # A sweep checks when its jobs are done. This is for one that is busy for long, or until its time is up.
            await asyncio.sleep(min(LONGEST_WAIT_FOR_A_CHECK, (self._options.max_time or 3600) / 4))
            await self._alerts.run_now()
            return
        if self._options.sql:  # or a restart would make a login that still fails look mended for a moment
            await wait(self._logins.has_run, LONGEST_WAIT_FOR_A_CHECK)
        await self._alerts.repeat()

    async def _end_sweep(self) -> None:
        if self._options.sql:
            await self._logins.run_now()
        await self._alerts.run_now()
