"""Among many queues, a scan visits only the nearest. Jobs must start just as they would if it visited them all."""

import random
from datetime import timedelta

import pytest

from support.blocks import blocks
from support.bulk import add_jobs

ONE_OFFS = {"schedule": "null", "next_due_at": "wake.now() - interval '1 hour'"}


@pytest.mark.parametrize("seed", range(4))
def test_scans_take_jobs_in_the_order_of_the_view_due(db, clock, seed):
    chance = random.Random(seed)
    db.execute("select setseed(%s)", chance.random())
    add_jobs(
        db,
        400,
        schedule="null",
        kind="case when random() < 0.8 then 'sql' else 'other' end",
        queue="'queue' || floor(random() ^ 3 * 60)",
        priority=f"floor(random() ^ 4 * {chance.choice([1, 3])})",
        next_due_at=f"wake.now() - interval '1 minute' * floor(random() * {chance.choice([1, 20])})",
    )
    db.execute(
        """insert into wake.queues (name, max_running, paused)
           select 'queue' || n, 1 + floor(random() * 5), random() < 0.2 from generate_series(0, 30) n
           where random() < %s""",
        chance.choice([0, 0.5, 1]),
    )
    db.execute("select wake.requeue(id) from wake.jobs where random() < 0.02")
    live, started = [], 0

    while (due := db.column("select job_id from wake.due")) or live:
        wanted = chance.choice([1, 2, 5, 20])
        runs = db.scan(wanted)
        assert [run.job_id for run in runs] == due[:wanted]
        live, started = live + runs, started + len(runs)
        while live and chance.random() < 0.9:
            db.finish(live.pop(chance.randrange(len(live))))
    assert started > 100


def test_a_scan_goes_past_the_locked_jobs_of_many_queues(db, clock):
    add_jobs(db, 200, queue="'queue' || n", **ONE_OFFS)
    db.connect().execute("begin; select from wake.jobs where id <= 150 for update")

    assert [run.job_id for run in db.scan(3)] == [151, 152, 153]


def test_a_runner_sleeps_until_the_soonest_job_of_many_queues_however_many_are_more_urgent(db, clock):
    add_jobs(db, 500, queue="'queue' || n", priority="1", next_due_at="wake.now() + interval '3 seconds'")
    db.insert(next_due_at=db.value("select wake.now() + interval '2 seconds'"))

    assert db.value("select wake.next_scan_in()") == timedelta(seconds=2)


@pytest.mark.parametrize("limited", [False, True])
def test_a_scan_costs_as_much_among_ten_thousand_queues_as_among_a_hundred(db, clock, limited):
    def cost(queues):
        db.execute("truncate wake.jobs, wake._leases, wake.queues")
        add_jobs(db, 10_000, queue=f"'queue' || n % {queues}", **ONE_OFFS)
        db.execute(
            "insert into wake.queues (name, max_running) select distinct queue, 1 from wake.jobs where %s", limited
        )
        return blocks(db, "select * from wake.scan('test', 5)")

    assert cost(10_000) < 1.5 * cost(100)


def test_an_idle_runner_visits_none_of_ten_thousand_queues(db, clock):
    add_jobs(db, 10_000, queue="'queue' || n")

    assert blocks(db, "select * from wake.scan('test')") < 120
    assert blocks(db, "select wake.next_scan_in()") < 400
