"""A store with no PostgreSQL behind it, for tests of the runner's loop."""

import asyncio
import math

from pgwake import Error, Run
from pgwake.runner.store import Scan


class FakeStore:
    """Answers scans from `script` while that lasts, and then from `due`."""

    is_pooled = False
    hears_notify = True
    refusal_codes = ()

    def __init__(self, due=0, script=()):
        self.due = [Run(run_id=n, job_id=n) for n in range(1, due + 1)]
        self.script = list(script)
        self.asked_for = []
        self.results = {}
        self.handed_back = {}
        self.must_stop = []
        self.reachable = True
        self.has_signed_off = False
        self._watchers = []

    async def open(self):
        return "runner", "app"

    def close(self):
        pass

    def watch(self, on_change, is_the_loop=False):
        self._watchers.append(on_change)

    def notify(self):
        for watcher in self._watchers:
            watcher()

    async def next_check_in(self):
        return math.inf

    async def scan(self, max_jobs, kinds):
        self.asked_for.append(max_jobs)
        await asyncio.sleep(0)
        if self.script:
            if isinstance(step := self.script.pop(0), Error):
                raise step
            return step
        runs, self.due = self.due[:max_jobs], self.due[max_jobs:]
        return Scan(runs)

    async def next_scan_in(self, kinds):
        return 3600

    async def next_continuation_in(self, kinds):
        return None

    async def finish(self, results):
        self.results.update(results)
        return {run_id: "failed" if outcome.error else "succeeded" for run_id, outcome in results}, []

    async def heartbeat(self, run_ids):
        if not self.reachable:
            raise Error("no answer")
        return self.must_stop

    async def sign_off(self, kinds):
        self.has_signed_off = True

    async def hand_back(self, results, reason):
        self.handed_back |= {run_id: reason for run_id, _ in results}
        return {run_id: "lost" for run_id, _ in results}, []


async def until(condition):
    while not condition():
        await asyncio.sleep(0.001)
