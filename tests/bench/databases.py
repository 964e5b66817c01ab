"""One runner on many databases: what it costs while idle, how soon it starts a job, and how it shares a backlog."""

import contextlib
import statistics
import time
from collections import Counter

import psutil
from psycopg.conninfo import make_conninfo

from bench.harness import cpu_seconds, figure
from bench.races import HANDLERS, QUEUES
from support.database import Database, eventually

ADD = QUEUES["pgwake"][0]
COUNT = 50
MOST_MEGABYTES = 60
RUNNERS_BACKENDS = "select pid, datname from pg_stat_activity where application_name = 'pgwake'"


@contextlib.contextmanager
def tenants(bench):
    """Gives their names. Each has 100 schedules that are not due."""
    names = [f"tenant_{number}" for number in range(COUNT)]
    with bench.database(names[0]) as first:
        first.execute(
            """insert into wake.jobs (name, schedule, command)
               select 'job-' || n, 'every 30 days', 'select 1' from generate_series(1, 100) n"""
        )
        first.close()
        try:
            for name in names[1:]:
                bench.admin.execute(f"create database {name} template {names[0]}")
                with connected(bench, name) as copy:
                    copy.execute("select wake.claim_copy()")
            yield names
        finally:
            for name in names[1:]:
                bench.admin.execute(f"drop database if exists {name} with (force)")


def connected(bench, name):
    return contextlib.closing(Database(make_conninfo(bench.server.dsn, dbname=name)))


def many_databases(bench):
    print(f"\nOne runner with --all-databases on {COUNT} databases, one round")
    with tenants(bench) as names, connected(bench, names[0]) as first:
        with bench.pgwake(first, "--all-databases", *HANDLERS, every=1) as worker:
            idle(bench, names, worker.process.pid)
            delays = []
            for name in names * 3:
                with connected(bench, name) as db:
                    with db.conn.transaction():
                        db.execute(ADD, 1)
                        time.sleep(0.05)
                        before_commit = time.time()
                    delays.append(worker.next_time() - before_commit)
            print(f"  from COMMIT to a handler's start: {figure(statistics.median(delays[COUNT:]) * 1000)} ms (median)")

        backlog(bench, names, first)


def idle(bench, names, pid):
    """The window takes in one look for new databases."""
    eventually(lambda: {row.datname for row in bench.admin.rows(RUNNERS_BACKENDS)} >= set(names), 60)
    time.sleep(10)
    pids = {pid, *(row.pid for row in bench.admin.rows(RUNNERS_BACKENDS))}
    began, cpu_before, counts = time.time(), cpu_seconds(pids), []
    while time.time() < began + 60:
        time.sleep(1)
        counts.append(len(bench.admin.rows(RUNNERS_BACKENDS)))
    share = (cpu_seconds(pids) - cpu_before) / (time.time() - began)
    megabytes = psutil.Process(pid).memory_info().rss / 1e6
    held = Counter(row.datname for row in bench.admin.rows(RUNNERS_BACKENDS) if row.pid in pids)
    print(f"  idle for 60 s: {megabytes:.1f} MB, {share:.2%} of a core with its backends")
    print(f"  connections: {statistics.median(counts):g} (median), {max(counts)} at most")
    assert megabytes < MOST_MEGABYTES and held == Counter(names), held


def backlog(bench, names, first, each=1000):
    first.execute("delete from wake.runners")  # so that the harness can tell when the next runner is there
    for name in names:
        with connected(bench, name) as db:
            db.execute(ADD, each)
    with bench.pgwake(first, "--all-databases", *HANDLERS, every=COUNT * each // 5) as worker:
        times = [worker.next_time() for _ in range(5)]
        print(f"  {each:,} one-offs waiting in each: {figure(COUNT * each * 0.8 / (times[-1] - times[0]))} jobs/s")
