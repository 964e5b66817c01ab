"""Tells the database what live runs have printed and done, whenever that has changed."""

import time
from collections.abc import Iterable

from pgwake.run import Run
from pgwake.runner.store import Progress, Store

_EVERY = 2.0
"""The seconds between two reports. With the heartbeat's pause, a live run's output is under five seconds old."""
_MOST_AT_ONCE = 100


class ProgressReports:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._sent: dict[int, Progress] = {}
        self._sent_at = 0.0

    async def send_if_due(self, working: Iterable[Run]) -> None:
        if time.monotonic() - self._sent_at < _EVERY:
            return
        self._sent_at = time.monotonic()
        current = {run.run_id: (run._output_so_far and run._output_so_far(), run._share_done) for run in working}
        await self._send({key: value for key, value in current.items() if value != self._sent.get(key, (None, None))})
        self._sent = current

    async def send_last(self, continuing: Iterable[Run]) -> None:
        """A run that continues keeps its progress for the next."""
        await self._send({run.run_id: (None, run._share_done) for run in continuing if run._share_done is not None})

    async def _send(self, news: dict[int, Progress]) -> None:
        items = list(news.items())
        for start in range(0, len(items), _MOST_AT_ONCE):
            await self._store.note_progress(dict(items[start : start + _MOST_AT_ONCE]))
