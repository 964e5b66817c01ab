"""Spreads out work that all databases would otherwise begin at the same moment, each with a new connection."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

_LONGEST_TURN = 0.5  # seconds


class Stagger:
    """Gives a few a turn at a time. One that is slow goes on, but no longer counts, so a hung database blocks none."""

    def __init__(self, at_once: int) -> None:
        self._turns = asyncio.Semaphore(at_once)

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[Callable[[], None]]:
        """Gives a function that ends the turn early."""
        await self._turns.acquire()
        with contextlib.ExitStack() as turn:
            turn.callback(self._turns.release)
            turn.callback(asyncio.get_running_loop().call_later(_LONGEST_TURN, turn.close).cancel)
            yield turn.close
