"""The loop against a fake store and a fake kind: no PostgreSQL."""

import asyncio
import io
import logging
import math
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from pgwake import Error, Run, Summary
from pgwake.kinds.base import TaskKind
from pgwake.run import Outcome
from pgwake.runner.channel import Event
from pgwake.runner.databases.group import DatabaseGroup
from pgwake.runner.log import Log, TextFormatter
from pgwake.runner.options import Options
from pgwake.runner.store import Scan
from pgwake.runner.throttle import Throttle
from support.fakes import FakeStore, until


class FakeKind(TaskKind):
    def __init__(self, endless):
        super().__init__()
        self.endless = endless
        self.started = []
        self.running = self.most_at_once = 0

    async def execute(self, run):
        self.started.append(run.run_id)
        self.running += 1
        self.most_at_once = max(self.most_at_once, self.running)
        try:
            await asyncio.sleep(3600 if self.endless else 0)
        finally:
            self.running -= 1
        return Outcome()


def play(store, story=None, endless=False, **options):
    """Run a runner to its end, with `story` acting on it meanwhile. Returns its summary, kind and log."""
    kind, handler = FakeKind(endless), logging.StreamHandler(io.StringIO())
    handler.setFormatter(TextFormatter())

    async def main():
        with patch("pgwake.runner.databases.served.Store", lambda *_: store):
            runner = DatabaseGroup({}, {"test": kind}, None, Options(sql=False, **options), Log(handler))
            await runner.open()
        running = asyncio.create_task(runner.run())
        if story:
            await story(runner, kind)
        return await running

    return asyncio.run(asyncio.wait_for(main(), 20)), kind, handler.stream.getvalue()


def test_a_scan_that_only_adopts_dispatches_nothing():
    store = FakeStore(script=[Scan(events=[Event("adopted", 7, "stray", "next due at noon")])])
    summary, kind, log = play(store, once=True)

    assert (summary, kind.started, store.results) == (Summary(0, 0, 0), [], {})
    assert "adopted job=stray" in log


def test_it_claims_only_what_it_can_start_and_starts_it_in_the_order_given():
    store = FakeStore(due=50)
    summary, kind, _ = play(store, once=True, concurrency=4)

    assert (summary.succeeded, kind.started) == (50, [*range(1, 51)])
    assert (max(store.asked_for), kind.most_at_once) == (4, 4)


def test_a_committed_success_is_followed_by_a_scan_even_when_no_more_is_claimed(monkeypatch):
    async def execute(self, run):
        await asyncio.sleep(0.01)
        return Outcome(recorded="succeeded")

    monkeypatch.setattr(FakeKind, "execute", execute)
    store = FakeStore(due=2)
    summary, _, _ = play(store, max_jobs=1, poll=3600)

    assert (summary.succeeded, store.asked_for, store.results) == (1, [0, 1, 0], {})


def test_max_jobs_bounds_what_is_claimed():
    store = FakeStore(due=50)

    assert (play(store, once=True, max_jobs=13)[0].succeeded, len(store.due)) == (13, 37)


def test_a_notification_ends_its_sleep():
    store = FakeStore()

    async def story(runner, kind):
        await until(lambda: len(store.asked_for) >= 2)
        store.due.append(Run())
        store.notify()
        await until(lambda: store.results)
        runner.shut_down("SIGTERM")

    assert play(store, story, poll=3600)[0] == Summary(1, 0, 0)


def test_it_scans_each_poll_even_with_every_worker_busy():
    store = FakeStore(due=2)

    async def story(runner, kind):
        await until(lambda: len(store.asked_for) >= 4)
        runner.shut_down("SIGTERM")

    play(store, story, endless=True, concurrency=1, poll=0.01, grace=0)
    assert store.asked_for[:4] == [0, 1, 0, 0]


def test_a_first_scan_that_fails_is_fatal_but_a_later_one_is_not():
    with pytest.raises(Error, match="wrong environment"):
        play(FakeStore(script=[Error("wrong environment")]))

    store = FakeStore(due=1, script=[Scan(), Error("gone"), Error("gone")])
    summary, _, log = play(store, poll=0.01, max_jobs=1)
    assert (summary.succeeded, log.count("scan_failed"), log.count("reconnected")) == (1, 1, 1)


def test_a_run_that_must_stop_is_stopped_and_reported():
    store = FakeStore(due=1)
    store.must_stop = [1]

    assert play(store, endless=True, once=True, lease=2)[0] == Summary(0, 1, 0)
    assert "stopped" in store.results[1].error


def test_a_job_whose_lease_cannot_be_renewed_is_stopped_and_handed_back_with_that_reason():
    store = FakeStore(due=1)
    store.reachable = False
    _, kind, log = play(store, endless=True, once=True, lease=0.1)

    assert (kind.running, store.results) == (0, {})
    assert "lease_lost" in log
    assert "renew the lease" in store.handed_back[1]


def test_a_second_signal_hands_everything_back_at_once():
    store = FakeStore(due=3)

    async def story(runner, kind):
        await until(lambda: kind.running == 2)
        runner.shut_down("SIGTERM")
        runner.shut_down("SIGTERM")

    summary, kind, _ = play(store, story, endless=True, concurrency=2, grace=3600)
    assert (summary, sorted(store.handed_back), kind.running, len(store.due)) == (Summary(0, 0, 2), [1, 2], 0, 1)


def test_a_full_pool_halves_the_sql_jobs_until_those_spared_have_ended_and_a_while_has_passed(monkeypatch):
    def at(seconds):
        monkeypatch.setattr("pgwake.runner.throttle.time", SimpleNamespace(monotonic=lambda: seconds))
        return throttle

    throttle = Throttle(Options(lease=40), Log(logging.NullHandler()))
    assert at(9).surplus(9, [1, 2, 3, 4]) == []
    assert at(10).surplus(10, [1, 2, 3, 4]) == [3, 4]
    assert at(14).surplus(14, [1, 2]) == []
    assert at(15).surplus(15, [1, 2]) == [2]
    assert at(20).surplus(20, [1]) == []

    limits = []
    for seconds, running in ((100, [5]), (1000, [1]), (1000, [5])):
        at(seconds).lift_if_due(running)
        limits.append(throttle.limit)
    assert limits == [1, 1, math.inf]
