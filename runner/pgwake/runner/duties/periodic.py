"""A duty that asks the database whether it has anything to do: when it is woken, or when its own time comes."""

import asyncio
import time
from abc import ABC, abstractmethod

from pgwake.errors import ConnectionFailed
from pgwake.runner.log import Log
from pgwake.runner.loop import wait
from pgwake.runner.stagger import Stagger

PACE = 1.0
"""The least seconds between two runs, however often a busy runner wakes it."""
PAUSE_AFTER_FAILURE = 10.0


class PeriodicTask(ABC):
    failure_event: str

    def __init__(self, log: Log, stagger: Stagger) -> None:
        self.has_run = asyncio.Event()
        self._log = log
        self._stagger = stagger
        self._woken = asyncio.Event()
        self._turn = asyncio.Lock()
        self._is_failing = False

    @abstractmethod
    async def do_what_is_due(self) -> float:
        """Returns the seconds until more is due, which may be infinite."""

    def wake(self) -> None:
        self._woken.set()

    async def run_now(self) -> float | None:
        """Returns None after a failure. Only the first failure in a row is logged."""
        async with self._turn, self._stagger.turn():
            try:
                seconds = await self.do_what_is_due()
            except Exception as error:  # whatever it is, the jobs must go on
                if self.is_worth_a_warning(error) and not self._is_failing:
                    self._is_failing = True
                    self._log.warning(self.failure_event, error=error)
                return None
            finally:
                self.has_run.set()
            self._is_failing = False
            return seconds

    def is_worth_a_warning(self, error: Exception) -> bool:
        """The scans already log an outage."""
        return not isinstance(error, ConnectionFailed)

    async def repeat(self) -> None:
        """Runs until it is cancelled."""
        while True:
            self._woken.clear()
            began = time.monotonic()
            seconds = await self.run_now()
            if seconds is None:
                await asyncio.sleep(PAUSE_AFTER_FAILURE)
            else:
                await wait(self._woken, seconds)
                await asyncio.sleep(began + PACE - time.monotonic())
