"""Side by side with pg_cron, pgqueuer and graphile-worker. Times run to the last result in the database."""

import contextlib
import random
import statistics
import time
from datetime import UTC, datetime, timedelta
from functools import partial

import psutil

from bench.harness import Missing, cpu_seconds, timed
from support.database import eventually

HANDLERS = ("--import", "noop", "--concurrency", "1000")
QUEUES = {  # how to add N jobs, their table, and whether any is unfinished
    "pgwake": (
        "insert into wake.jobs (kind) select 'noop' from generate_series(1, %s)",
        "wake.jobs",
        "select exists (select from wake._leases)",
    ),
    "pgqueuer": (
        "insert into pgqueuer (priority, status, entrypoint) select 0, 'queued', 'noop' from generate_series(1, %s)",
        "pgqueuer",
        "select exists (select from pgqueuer)",
    ),
    "graphile-worker": (
        """select count(*) from graphile_worker.add_jobs(array(
             select ('noop', '{}', null, null, null, null, null, null)::graphile_worker.job_spec
             from generate_series(1, %s)))""",
        "graphile_worker._private_jobs",
        "select exists (select from graphile_worker._private_jobs)",
    ),
}


def until_false(db, query):
    while db.value(query):
        time.sleep(0.002)
    return time.time()


def wait_until(moment):
    assert moment.timestamp() > time.time(), "the set-up outlasted its allowance"
    time.sleep(moment.timestamp() - time.time())


def soon(seconds):
    return datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=seconds)


@contextlib.contextmanager
def pgwake_recurring(bench, count, kind, *flags):
    """Yields at the instant when so many recurring jobs come due."""
    with bench.database() as db, bench.pgwake(db, *flags, every=count) as worker:
        due = soon(4)
        db.execute(
            """insert into wake.jobs (name, schedule, kind, command)
               select 'job' || n, %s, %s, 'select 1' from generate_series(1, %s) n""",
            f"{due.second} {due.minute} * * * *",
            kind,
            count,
        )
        db.execute("analyze")
        wait_until(due)
        yield db, worker, due
        assert db.value("select count(*) from wake.history where status = 'succeeded'") == count


def recurring_handlers(bench):
    def with_pgwake():
        with pgwake_recurring(bench, 10_000, "noop", *HANDLERS) as (db, worker, due):
            worker.next_time()
            return until_false(db, QUEUES["pgwake"][2]) - due.timestamp()

    def with_pgqueuer():
        due = soon(30)
        schedule = f"{due.minute} * * * * {due.second}"  # it reads seconds last
        with bench.database(pgwake=False) as db, bench.pgqueuer(db, 10_000, 10_000, schedule) as worker:
            eventually(lambda: db.rows("select from pgqueuer_schedules limit 1"))
            db.execute("analyze")
            wait_until(due)
            worker.next_time()
            return (
                until_false(db, "select exists (select from pgqueuer_schedules where status = 'picked')")
                - due.timestamp()
            )

    bench.race("10,000 recurring no-op handlers due at once", "s", {"pgwake": with_pgwake, "pgqueuer": with_pgqueuer})


@contextlib.contextmanager
def queue_worker(bench, name, every):
    with bench.database(pgwake=name == "pgwake") as db:
        start = {
            "pgwake": partial(bench.pgwake, db, *HANDLERS),
            "pgqueuer": partial(bench.pgqueuer, db),
            "graphile-worker": partial(bench.graphile, db),
        }
        with start[name](every=every) as worker:
            yield db, worker


def one_offs(bench):
    def measure(name):
        add, table, unfinished = QUEUES[name]
        with queue_worker(bench, name, 50_000) as (db, worker):
            with db.conn.transaction():
                db.execute(add, 50_000)
                db.execute(f"analyze {table}")
            started = time.time()
            worker.next_time()
            return 50_000 / (until_false(db, unfinished) - started)

    bench.race("50,000 one-offs, no-op handler, one process", "jobs/s", {n: partial(measure, n) for n in QUEUES}, True)


def latency(bench):
    def measure(name):
        rng, delays = random.Random(1), []
        with queue_worker(bench, name, 1) as (db, worker):
            for _ in range(220):
                time.sleep(rng.uniform(0.03, 0.05))
                with db.conn.transaction():
                    db.execute(QUEUES[name][0], 1)
                    committing = time.time()
                delays.append(worker.next_time() - committing)
        return statistics.median(delays[20:]) * 1000

    bench.race("From COMMIT to the handler's start, idle (p50 of 200)", "ms", {n: partial(measure, n) for n in QUEUES})


def far_off_schedules(count):
    """The rows (name, schedule) of 1,440 different schedules, none of them due this week."""
    day = (datetime.now(UTC).day + 13) % 28 + 1
    return f"""(select 'job' || n, n % 60 || ' ' || n / 60 % 24 || ' {day} * *'
                from generate_series(1, {count}) n) j (name, schedule)"""


def registering(bench):
    rows = far_off_schedules(100_000)

    def measure(place, statement):
        with place() as db:
            return timed(lambda: db.execute(f"{statement} from {rows}"))

    insert = "insert into wake.jobs (name, schedule, command) select name, schedule, 'select 1'"
    contestants = {
        "pgwake, INSERT": partial(measure, bench.database, insert),
        "pgwake, wake.schedule": partial(
            measure, bench.database, "select count(wake.schedule(name, schedule, 'select 1'))"
        ),
        "pg_cron": partial(measure, bench.pg_cron, "select count(cron.schedule(name, schedule, 'select 1'))"),
    }
    bench.race("Registering 100,000 schedules in one statement", "s", contestants)


def idle(bench):
    def report(name, process, db=None):
        time.sleep(10)  # the connections of its start-up have closed by then
        pids = {process, *(backends(db) if db else ())}
        before = cpu_seconds(pids)
        time.sleep(30)
        share = (cpu_seconds(pids) - before) / 30
        print(f"  {name:34} {psutil.Process(process).memory_info().rss / 1e6:6.1f} MB  {share:.3%} of a core")

    def backends(db):
        return db.column(
            """select pid from pg_stat_activity
               where datname = current_database() and backend_type = 'client backend' and pid <> pg_backend_pid()"""
        )

    def with_pgwake(count, name):
        with bench.database() as db:
            rows = far_off_schedules(count)
            db.execute(f"insert into wake.jobs (name, schedule, command) select name, schedule, 'select 1' from {rows}")
            with bench.pgwake(db) as worker:
                report(name, worker.process.pid, db)

    def with_pgqueuer(name):
        schedule = f"0 0 {(datetime.now(UTC).day + 13) % 28 + 1} * *"
        with bench.database(pgwake=False) as db, bench.pgqueuer(db, schedules=100_000, schedule=schedule) as worker:
            eventually(lambda: db.rows("select from pgqueuer_schedules limit 1"), 300)
            worker_process = psutil.Process(worker.process.pid)
            eventually(lambda: worker_process.cpu_percent(2) < 5, 300)  # its start-up is not idling
            report(name, worker.process.pid, db)

    def with_pg_cron(name):
        with bench.pg_cron() as db:
            db.execute(f"select count(cron.schedule(name, schedule, 'select 1')) from {far_off_schedules(100_000)}")
            db.execute("select cron.schedule('* * * * *', 'select 1')")  # once this has run, all of them are loaded
            eventually(lambda: db.rows("select from cron.job_run_details limit 1"), 200)
            report(name, db.value("select pid from pg_stat_activity where backend_type = 'pg_cron launcher'"))

    print("\nIdle for 30 s: the process's resident memory, and its CPU with that of its backends")
    for name, measure in {
        "pgwake, 1,000 schedules": partial(with_pgwake, 1_000),
        "pgwake, 100,000 schedules": partial(with_pgwake, 100_000),
        "pgqueuer, 100,000 schedules": with_pgqueuer,
        "pg_cron, 100,000 schedules": with_pg_cron,
    }.items():
        try:
            measure(name)
        except Missing:
            print(f"  {name:34} not installed")
