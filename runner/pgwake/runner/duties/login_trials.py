"""Tries the logins of SQL jobs' owners ahead of their jobs, so that wake.problems can show one that would fail."""

import asyncio
import contextlib
import math
import time

from pgwake.errors import Error
from pgwake.kinds.sql.logins import Logins
from pgwake.runner.duties.periodic import PeriodicTask
from pgwake.runner.log import Log
from pgwake.runner.stagger import Stagger
from pgwake.runner.store import Store

ROUND_EVERY = 300.0
"""The seconds between rounds, in which every owner is tried. In between, only new owners are."""

_PATIENCE = 15.0  # seconds; a pooler with no server connection free may not answer for minutes


class LoginTrials(PeriodicTask):
    failure_event = "login_trial_failed"

    def __init__(self, store: Store, logins: Logins, log: Log, stagger: Stagger) -> None:
        super().__init__(log, stagger)
        self._store = store
        self._logins = logins
        self._next_round = -math.inf
        self._tried: set[str] = set()  # in this round, by a trial or by a job
        self._failing: set[str] = set()
        self._unrecorded: dict[str, str | None] = {}
        logins.on_login = self._take_result

    async def do_what_is_due(self) -> float:
        if time.monotonic() >= self._next_round:
            owners = await self._store.all_sql_owners()
            if self.has_run.is_set():  # the first round can count on the logins of the first jobs
                self._tried.clear()
            self._next_round = time.monotonic() + ROUND_EVERY
        else:
            owners = await self._store.new_sql_owners()

        for owner in owners:
            if owner not in self._tried:
                with contextlib.suppress(Error, TimeoutError):  # the result, if there is one, goes to _take_result
                    async with asyncio.timeout(_PATIENCE):
                        await self._logins.check(owner)
                self._tried.add(owner)
                await self._record()
        await self._record()
        return self._next_round - time.monotonic()

    def _take_result(self, owner: str, error: str | None) -> None:
        has_changed = (error is not None) != (owner in self._failing)
        if has_changed and error is None:
            self._failing.remove(owner)
            self._log.info("login_mended", owner=owner)
        elif has_changed:
            self._failing.add(owner)
            self._log.warning("login_failed", owner=owner, error=error)
        if has_changed or owner not in self._tried:
            self._tried.add(owner)
            self._unrecorded[owner] = error and self._log.redact(error, owner)
            self.wake()

    async def _record(self) -> None:
        results, self._unrecorded = self._unrecorded, {}
        try:
            if results:
                await self._store.note_logins(results)
        except Error:
            self._unrecorded = results | self._unrecorded
            raise
