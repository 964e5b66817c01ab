"""Shares work among requests, so that twenty tabs cost little more than one."""

import math
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

_REUSE_FACTOR = 10  # costly work is reused for this many times as long as it took
_LONGEST_REUSE = 120  # seconds
_ABANDONED = 3  # seconds. Work that has not started is dropped when nobody has asked for it for this long
_STALE_TIME = 20  # seconds for which a result that is no longer fresh may be shown until the next is ready
_MOST_KEPT = 200


class Work:
    """One computation, which any number of requests may wait for."""

    def __init__(self, threads: ThreadPoolExecutor, compute: Callable[[], Any], earlier: "Work | None") -> None:
        self.asked_at = self.ended_at = time.monotonic()
        self.cost = 0.0
        self.earlier = earlier
        """The computation before this one, while that is recent enough to show."""
        self.future: Future[Any] = threads.submit(self._run, compute)

    def _run(self, compute: Callable[[], Any]) -> Any:
        began = time.monotonic()
        try:
            return compute()
        finally:
            self.ended_at = time.monotonic()
            self.cost = self.ended_at - began

    @property
    def age(self) -> float:
        return time.monotonic() - self.ended_at

    @property
    def reuse_time(self) -> float:
        return min(self.cost * _REUSE_FACTOR, _LONGEST_REUSE)


class Shared:
    """Runs work in a few threads of its own, so that it takes none from an application that mounts the page."""

    def __init__(self, threads: int, name: str) -> None:
        self.threads = ThreadPoolExecutor(threads, f"pgwake-{name}")
        self._lock = threading.Lock()
        self._work: dict[Hashable, Work] = {}  # the one that was asked for last comes last

    def get(self, key: Hashable, compute: Callable[[], Any], reuse: float, costly: float = math.inf) -> Work:
        """Join the work with this key if it is under way, or ended less than `reuse` seconds ago. Else start it.

        Work that took `costly` seconds or more is reused for longer, so that it cannot keep the database busy.
        """
        with self._lock:
            work = self._work.pop(key, None)
            if work is None or work.future.cancelled():
                work = Work(self.threads, compute, None)
            elif work.future.done() and work.age >= max(reuse, work.reuse_time if work.cost >= costly else 0):
                work.earlier = None
                work = Work(self.threads, compute, work if work.age < work.reuse_time + _STALE_TIME else None)
            work.asked_at = time.monotonic()
            self._work[key] = work
            self._evict()
            return work

    def forget(self, key: Hashable) -> None:
        with self._lock:
            self._work.pop(key, None)

    def forget_all(self) -> None:
        with self._lock:
            self._work.clear()

    def drop_abandoned(self, seconds: float = _ABANDONED) -> None:
        """Such as the searches that somebody has typed past."""
        with self._lock:
            for work in self._work.values():
                if work.asked_at < time.monotonic() - seconds:
                    work.future.cancel()

    def _evict(self) -> None:
        for key, work in list(self._work.items()):
            if len(self._work) <= _MOST_KEPT and work.asked_at > time.monotonic() - _LONGEST_REUSE - _STALE_TIME:
                return
            del self._work[key]
