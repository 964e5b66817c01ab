"""The server, the workers' processes, and the printing of results."""

import contextlib
import os
import select
import statistics
import subprocess
import sys
import time
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from pgwake.install.migrate import migrate
from support.database import Database, eventually
from support.processes import PGWAKE
from support.servers import binaries, private_server

WORKERS = Path(__file__).with_name("workers")
PEERS = Path(os.environ.get("BENCH_PEERS", Path(sys.prefix) / "peers"))
DEBIAN = Path("/usr/lib/postgresql/15")


class Missing(Exception):
    """A peer that is not installed. It is reported, never estimated."""


class Worker:
    def __init__(self, process):
        self.process = process

    def next_time(self, seconds=300):
        """The next time that the worker prints."""
        assert select.select([self.process.stdout], [], [], seconds)[0], "the worker printed nothing"
        return float(self.process.stdout.readline())


class Bench:
    def __init__(self, server, has_pg_cron, rounds):
        self.server = server
        self.has_pg_cron = has_pg_cron
        self.rounds = rounds
        self.admin = Database(server.dsn)

    @classmethod
    @contextlib.contextmanager
    def start(cls, rounds):
        has_pg_cron = (DEBIAN / "lib/pg_cron.so").exists() and "PGWAKE_TEST_BIN" not in os.environ
        settings = {"shared_preload_libraries": "pg_cron"} if has_pg_cron else {}
        with private_server(settings, DEBIAN / "bin" if has_pg_cron else binaries(), on_disk=True) as server:
            if has_pg_cron:  # its jobs connect by the same socket as everyone else's
                server.settings["cron.host"] = conninfo_to_dict(server.dsn)["host"]
                server.stop()
                server.start()
            bench = cls(server, has_pg_cron, rounds)
            with contextlib.closing(bench.admin):
                yield bench

    @contextlib.contextmanager
    def database(self, name="bench", pgwake=True):
        self.admin.execute(f"create database {name}")
        try:
            with contextlib.closing(Database(make_conninfo(self.server.dsn, dbname=name))) as db:
                if pgwake:
                    migrate(db.conn)
                db.execute("checkpoint")
                yield db
        finally:
            self.admin.execute(f"drop database {name} with (force)")

    @contextlib.contextmanager
    def pg_cron(self):
        if not self.has_pg_cron:
            raise Missing
        # The extension stays between rounds. After it has been dropped and made again, pg_cron may overlook new jobs.
        self.admin.execute("create extension if not exists pg_cron; checkpoint")
        try:
            yield self.admin
        finally:
            self.admin.execute("truncate cron.job, cron.job_run_details")

    @contextlib.contextmanager
    def _worker(self, db, command, every, env):
        given = conninfo_to_dict(db.dsn)
        env = os.environ | env | {"BENCH_EVERY": str(every), "PGDATABASE": given["dbname"], "PGWAKE_DSN": db.dsn}
        env |= {"PGHOST": given["host"], "PGPORT": given["port"], "PGUSER": given["user"]}
        with (self.server.folder / "worker.log").open("w") as log:  # a real file: logging is part of the work
            process = subprocess.Popen(command, env=env, cwd=WORKERS, stdout=subprocess.PIPE, stderr=log, bufsize=0)
        try:
            yield Worker(process)
        finally:
            process.kill()
            process.wait()

    @contextlib.contextmanager
    def pgwake(self, db, *flags, every=10**9):
        before = db.value("select count(*) from wake.runners")
        with self._worker(db, [PGWAKE, "run", *flags], every, {}) as worker:
            eventually(lambda: db.value("select count(*) from wake.runners") > before)
            yield worker

    @contextlib.contextmanager
    def pgqueuer(self, db, every=10**9, schedules=0, schedule=""):
        if not (PEERS / "bin/pgq").exists():
            raise Missing
        env = {"BENCH_SCHEDULES": str(schedules), "BENCH_SCHEDULE": schedule}
        with self._worker(db, [PEERS / "bin/python", "with_pgqueuer.py"], every, env) as worker:
            worker.next_time()
            time.sleep(1)
            yield worker

    @contextlib.contextmanager
    def graphile(self, db, every):
        if not (PEERS / "node_modules/graphile-worker").exists():
            raise Missing
        env = {"NODE_PATH": str(PEERS / "node_modules")}
        with self._worker(db, ["node", "with_graphile.cjs"], every, env) as worker:
            worker.next_time()
            time.sleep(1)
            yield worker

    def race(self, title, unit, contestants, higher_wins=False):
        """Take turns, so that drift in the machine touches all alike. Ratios say how far the first is ahead."""
        samples = {name: [] for name in contestants}
        for _ in range(self.rounds):
            for name, measure in contestants.items():
                with contextlib.suppress(Missing):
                    samples[name].append(measure())
        print(f"\n{title}")
        first = statistics.median(next(iter(samples.values())))
        for place, (name, values) in enumerate(samples.items()):
            if not values:
                print(f"  {name:34} not installed")
                continue
            median = statistics.median(values)
            ratio = f"  ratio {first / median if higher_wins else median / first:.2f}" if place else ""
            print(f"  {name:34} {figure(median):>8} {unit}  ({figure(min(values))} to {figure(max(values))}){ratio}")


def figure(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def timed(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def cpu_seconds(pids):
    """Linux counts this in nanoseconds. An idle process may not use a single clock tick."""
    threads = [thread for pid in pids for thread in Path(f"/proc/{pid}/task").iterdir()]
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9
