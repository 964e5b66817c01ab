"""How databases share one runner's workers. The loops are real, and their stores are fakes: no PostgreSQL."""

import asyncio
import logging
import random
from collections import Counter

from pgwake import Error, Run
from pgwake.kinds.base import TaskKind
from pgwake.run import Outcome
from pgwake.runner.databases import workers
from pgwake.runner.log import Log
from pgwake.runner.loop import Loop
from pgwake.runner.options import Options
from pgwake.runner.store import Scan
from support.sql_jobs import in_a_loop, until


class FakeStore:
    is_pooled = False

    def __init__(self, name, due):
        self.due = [Run(run_id=n, database=name) for n in range(due)]
        self.answers = asyncio.Event()
        """While this is clear, a scan that may claim runs hangs."""
        self.answers.set()
        self.hangs = self.refuses_results = self.fails_once = False

    def watch(self, on_change, is_the_loop=False):
        self.notify = on_change

    async def scan(self, max_jobs, kinds):
        await asyncio.sleep(0)
        if max_jobs:
            self.hangs = not self.answers.is_set()
            await self.answers.wait()
            if self.fails_once:
                self.fails_once = False
                raise Error("no answer")
        runs, self.due = self.due[:max_jobs], self.due[max_jobs:]
        return Scan(runs)

    async def next_scan_in(self, kinds):
        return 3600

    async def next_continuation_in(self, kinds):
        return None

    async def finish(self, results):
        if self.refuses_results:
            raise Error("no answer")
        return {run_id: "succeeded" for run_id, _ in results}, []

    async def heartbeat(self, run_ids):
        return []

    async def hand_back(self, results, reason):
        return {run_id: "lost" for run_id, _ in results}, []

    async def sign_off(self, kinds):
        pass


class Site(TaskKind):
    """The one kind of job, and the runners that share it. A run lasts until `end` is called, or for `seconds()`."""

    def __init__(self, seconds=None, **options):
        super().__init__()
        self.seconds = seconds
        self.options = Options(**options)
        self.workers = workers.Workers(self.options.concurrency, self.options.max_jobs, self.stop_claiming)
        self.runners, self.loops, self.started, self.live = [], [], [], []
        self.most_at_once = 0

    def add(self, name, due):
        store, log = FakeStore(name, due), Log(logging.NullHandler())
        runner = Loop(store, {"test": self}, self.workers, self.options, log)
        self.runners.append(runner)
        self.loops.append(asyncio.create_task(runner.run()))
        return store

    def stop_claiming(self):
        for runner in self.runners:
            runner.stop_claiming()

    @property
    def running(self):
        return Counter(name for name, _ in self.live)

    async def end(self, name):
        """End one run of a database, and wait for the next to start."""
        before = len(self.started)
        next(ending for each, ending in self.live if each == name).set()
        await until(lambda: len(self.started) > before)

    async def execute(self, run):
        entry = run.database, asyncio.Event()
        self.started.append(run.database)
        self.live.append(entry)
        self.most_at_once = max(self.most_at_once, len(self.live))
        try:
            await (asyncio.sleep(self.seconds()) if self.seconds else entry[1].wait())
        finally:
            self.live.remove(entry)
        return Outcome()


@in_a_loop
async def test_a_database_alone_gets_every_worker_and_gives_up_half_as_its_jobs_end():
    site = Site(concurrency=4)
    site.add("big", 100)
    await until(lambda: site.running == {"big": 4})

    site.add("small", 100)
    await until(lambda: site.runners[1].last_scan)
    for name in ("big", "big", "big", "small", "small", "big"):
        await site.end(name)

    assert site.started[4:] == ["small", "small", "big", "small", "small", "big"]
    assert site.running == {"big": 2, "small": 2}


@in_a_loop
async def test_more_databases_than_workers_take_turns():
    site = Site(concurrency=1)
    for name in "abcd":
        site.add(name, 10)
    await until(lambda: site.live)

    for _ in range(11):
        await site.end(site.live[0][0])

    assert sorted(site.started[:4]) == list("abcd")
    assert site.started == site.started[:4] * 3


@in_a_loop
async def test_a_hung_scan_loses_its_workers_and_what_it_brings_late_waits_for_one(monkeypatch):
    monkeypatch.setattr(workers, "LAPSE", 0.05)
    site = Site(concurrency=2)
    hung = site.add("hung", 2)
    hung.answers.clear()
    await until(lambda: hung.hangs)
    site.add("well", 100)
    await until(lambda: site.running == {"well": 2})

    hung.answers.set()
    await until(lambda: len(site.runners[0].runs) == 2)
    await site.end("well")
    await site.end("well")

    assert (site.running, site.most_at_once) == ({"hung": 2}, 2)


@in_a_loop
async def test_results_that_cannot_be_stored_keep_no_worker_from_the_others():
    site = Site(lambda: 0, concurrency=2, lease=1)
    down = site.add("down", 10)
    down.refuses_results = True
    await until(lambda: len(site.started) == 2)

    site.add("well", 20)

    await until(lambda: Counter(site.started) == {"down": 2, "well": 20})
    down.refuses_results = False
    site.stop_claiming()
    await asyncio.gather(*site.loops)


@in_a_loop
async def test_a_sweep_goes_on_after_a_scan_that_failed():
    site = Site(lambda: 0, once=True)
    site.add("flaky", 3).fails_once = True

    await site.loops[0]
    assert site.runners[0].runs.statuses == {"succeeded": 3}


@in_a_loop
async def test_any_mix_of_sweeps_runs_every_job_within_the_concurrency_and_max_jobs():
    for seed in range(15):
        dice = random.Random(seed)
        due = [dice.choice([0, 1, 5, 20]) for _ in range(dice.randint(1, 8))]
        concurrency, max_jobs = dice.choice([1, 3, 10]), dice.choice([None, 7])
        site = Site(
            lambda dice=dice: dice.choice([0, 0.001]), once=True, concurrency=concurrency, max_jobs=max_jobs, poll=3600
        )
        for number, jobs in enumerate(due):
            site.add(str(number), jobs)

        await asyncio.wait_for(asyncio.gather(*site.loops), 20)

        assert sum(loop.runs.statuses["succeeded"] for loop in site.runners) == min(sum(due), max_jobs or sum(due)), (
            seed
        )
        assert site.most_at_once <= concurrency, seed
