"""Whether the speed holds: for minutes, with stale statistics, under an old snapshot, and with several runners."""

import contextlib
import time
from functools import partial

from bench.harness import figure
from bench.races import HANDLERS, QUEUES, until_false

ADD = QUEUES["pgwake"][0]
TABLES = ("jobs", "history", "_leases")


def drain(bench, runners=1, prepare=lambda db: None, analyze=True):
    """Jobs a second over 50,000 one-offs."""
    with bench.database() as db, contextlib.ExitStack() as stack:
        prepare(db)
        for _ in range(runners):
            stack.enter_context(bench.pgwake(db, *HANDLERS))
        db.execute(ADD, runners)  # so that the plans are made, and cached, while the tables are empty
        until_false(db, "select count(*) = 0 from wake.history")
        with db.conn.transaction():
            db.execute(ADD, 50_000)
            if analyze:
                db.execute("analyze wake.jobs")
        started = time.time()
        while db.value("select pg_sequence_last_value('wake.history_id_seq')") < 50_000 + runners:
            time.sleep(0.01)
        return 50_000 / (until_false(db, QUEUES["pgwake"][2]) - started)


def conditions(bench):
    def freeze_statistics(db):
        for table in TABLES:
            db.execute(f"alter table wake.{table} set (autovacuum_enabled = off)")
        db.execute("vacuum analyze")

    def hold_a_snapshot(db):
        db.connect().execute("begin isolation level repeatable read; select from wake.settings")

    contestants = {
        "1 runner": partial(drain, bench),
        "2 runners": partial(drain, bench, 2),
        "4 runners": partial(drain, bench, 4),
        "statistics of empty tables": partial(drain, bench, prepare=freeze_statistics, analyze=False),
        "an old snapshot held open": partial(drain, bench, prepare=hold_a_snapshot),
    }
    bench.race("50,000 one-offs under other conditions", "jobs/s", contestants, True)


def steady(bench, minutes=10):
    """A producer keeps up to 20,000 one-offs waiting, and everything is pruned after 30 seconds."""
    print(f"\n{minutes} minutes of one-offs, added, run and pruned at once (sizes in MB, with indexes)")
    print(f"  {'minute':>6} {'jobs/s':>8}" + "".join(f"{table:>9}" for table in TABLES))
    with bench.database() as db, bench.pgwake(db, *HANDLERS):
        db.execute("update wake.settings set retention = '30 seconds'")
        started, added, claimed, claimed_before = time.time(), 0, 0, 0
        for minute in range(1, minutes + 1):
            while time.time() < started + 60 * minute:
                claimed = db.value("select coalesce(pg_sequence_last_value('wake.history_id_seq'), 0)")
                if added - claimed < 20_000:
                    added += db.execute(ADD, 2_000).rowcount
                else:
                    time.sleep(0.05)
            sizes = [db.value("select pg_total_relation_size(%s)", f"wake.{table}") / 1e6 for table in TABLES]
            print(
                f"  {minute:6} {figure((claimed - claimed_before) / 60):>8}" + "".join(f"{size:9.0f}" for size in sizes)
            )
            claimed_before = claimed
