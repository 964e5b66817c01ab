"""Continuations, fan-outs, signals, and scans beside jobs that snooze or wait at a gate."""

import random
import statistics
import time

from bench.flows import scan_that_claims
from bench.harness import figure, timed
from bench.races import HANDLERS, until_false
from bench.scale import IDLE_SCAN, compare
from support.bulk import add_resuming_jobs

UNFINISHED = "select status <> 'succeeded' from wake.jobs where id = {}"


def continuations(bench, count=3_000):
    command = f"""select wake.continue_from(to_jsonb(n)) from coalesce(wake.last_checkpoint()::int + 1, 1) n
                  where n < {count}"""

    def by_a_runner():
        with bench.database() as db, bench.pgwake(db):
            job = db.insert(command=command)
            while job.status != "succeeded":
                time.sleep(0.5)
            return count / (job.last_succeeded_at - job.created_at).total_seconds()

    def by_wake_work():
        with bench.database() as db:
            db.insert(command=command)
            return count / timed(lambda: db.execute("call wake.work()"))

    contestants = {"a runner": by_a_runner, "wake.work": by_wake_work}
    bench.race(f"{count:,} continuations of one SQL job, with no delay", "runs/s", contestants, True)


def fan_out(bench, sizes=(10_000, 100_000)):
    """Ten times the children should take at most twelve times as long."""

    def measure(size):
        with bench.database() as db, bench.pgwake(db, *HANDLERS):
            for children in (10, size):  # the first warms up the sessions
                job = db.insert(command=f"select wake.spawn(kind => 'noop') from generate_series(1, {children})")
                until_false(db, f"select pg_sleep(0.1)::text = '' and ({UNFINISHED.format(job.id)})")
            spawning, whole = job.runs[0].duration, job.last_succeeded_at - job.created_at
        return [part.total_seconds() for part in (spawning, whole - spawning, whole)]

    samples = [[measure(size) for size in sizes] for _ in range(bench.rounds)]
    print(f"\n{'A fan-out of no-op handlers':54} {sizes[0]:>11,} {sizes[1]:>11,}")
    for place, phase in enumerate(("spawning them", "running them", "both")):
        few, many = (statistics.median(sample[size][place] for sample in samples) for size in (0, 1))
        print(f"  {phase:52} {figure(few):>8} s  {figure(many):>8} s   ratio {many / few:.2f}")


def signal_latency(bench, times=200):
    def measure():
        rng, delays = random.Random(1), []
        with bench.database() as db, bench.pgwake(db, *HANDLERS, every=1) as worker:
            gates = [db.value("select wake.enqueue(kind => 'wake.gate', timeout => '1h')") for _ in range(times + 20)]
            for gate in gates:
                db.execute("select wake.enqueue(kind => 'noop', after => %s)", [str(gate)])
            time.sleep(1)  # they open
            for gate in gates:
                time.sleep(rng.uniform(0.03, 0.05))
                began = time.time()
                db.execute("select wake.signal(%s::bigint)", gate)
                delays.append(worker.next_time() - began)
        return statistics.median(delays[20:]) * 1000

    bench.race(
        f"From the call of wake.signal to the start of the next step (p50 of {times})", "ms", {"pgwake": measure}
    )


def resuming(bench, count=1_000_000):
    """A scan beside them should cost at most 1.5 times one beside none."""
    for title, kind in ("snoozed jobs", "sql"), ("open gates", "wake.gate"):
        with bench.database("small") as small, bench.database("large") as large:
            add_resuming_jobs(large, count, kind)
            for db in small, large:
                db.insert(schedule="@yearly")
                db.execute("vacuum analyze")
            print(f"\n{'Median cost, beside this many ' + title:54} {0:>11,} {count:>11,}")
            compare("idle scan", small, large, lambda db: timed(lambda: db.rows(IDLE_SCAN, None)))
            compare("scan that claims another job", small, large, scan_that_claims)
            compare("wake.next_scan_in", small, large, lambda db: timed(lambda: db.rows("select wake.next_scan_in()")))
