"""A backfill in batches, against one UPDATE and against a loop by hand, and what an application feels of it."""

import random
import threading
import time

import psutil

from bench.harness import timed

FILL = "update orders set total = price * qty"
BY_HAND = f"""do $$ begin for start in 0..%d by 20000 loop
                {FILL} where id > start and id <= start + 20000; commit;
              end loop; end $$"""


def make_orders(db, rows, key="id"):
    db.execute("create table orders (region int not null, id bigint not null, price numeric, qty int, total numeric)")
    order = "2" if key == "id" else "1, 2"
    db.execute(f"insert into orders select n % 3, n, n % 100, 2 from generate_series(1, {rows}) n order by {order}")
    db.execute(f"alter table orders add primary key ({key})")
    db.execute("vacuum analyze orders")
    db.execute("checkpoint")


def fill_in_batches(db, meanwhile=lambda: None):
    """Returns the seconds that it took. A runner must be there."""
    job = db.value("select wake.in_batches('fill', 'orders', %s)", FILL + " where {batch}")
    while (status := db.value("select status from wake.jobs where id = %s", job)) != "succeeded":
        assert status != "failed"
        meanwhile()
        time.sleep(0.2)
    return db.value("select last_succeeded_at - created_at from wake.jobs where id = %s", job).total_seconds()


def backfill(bench, rows=2_000_000):
    """It should take at most 1.25 times as long as one UPDATE."""

    def in_batches():
        with bench.database() as db, bench.pgwake(db):
            make_orders(db, rows)
            return fill_in_batches(db)

    def by(statement):
        with bench.database() as db:
            make_orders(db, rows)
            return timed(lambda: db.execute(statement))

    contestants = {"in_batches": in_batches, "one UPDATE": lambda: by(FILL), "a loop": lambda: by(BY_HAND % rows)}
    bench.race(f"Filling a column of {rows:,} rows", "s", contestants)


def beside_a_backfill(bench, rows=2_000_000):
    """Each of the application's transactions updates two neighbours, against the order of the walk."""

    def longest_wait(fill):
        waits, errors, is_over = [], [], threading.Event()

        def application(session, rng):
            while not is_over.wait(0.001):
                row = rng.randint(1001, rows)
                both = ";".join(f"update orders set qty = 3 where id = {each}" for each in (row, row - 1000))
                try:
                    waits.append(timed(lambda both=both: session.execute(both)))
                except Exception as error:
                    errors.append(error)

        with bench.database() as db, bench.pgwake(db):
            make_orders(db, rows)
            thread = threading.Thread(target=application, args=[db.connect(), random.Random(1)])
            thread.start()
            try:
                fill(db)
            finally:
                is_over.set()
                thread.join()
        assert not errors, errors
        return max(waits) * 1000

    title = "An application's longest wait meanwhile, with no deadlock lost"
    bench.race(title, "ms", {"in_batches": lambda: longest_wait(fill_in_batches)})


def large_backfill(bench, sizes=(2_000_000, 20_000_000)):
    """The key's first column has three values. Time should be linear, and memory constant."""
    print("\nFilling a column along a key of two columns")
    for rows in sizes:
        with bench.database() as db, bench.pgwake(db) as worker:
            make_orders(db, rows, key="region, id")
            memory = []

            def note_memory(db=db, worker=worker, memory=memory):
                pids = db.column("select pid from pg_stat_activity where application_name = 'pgwake'")
                used = [psutil.Process(pid).memory_info() for pid in (worker.process.pid, *pids)]
                memory.append(sum(each.rss - each.shared for each in used))

            seconds = fill_in_batches(db, note_memory)
        print(f"  {rows:>12,} rows {seconds:8.1f} s {max(memory) / 2**20:6.0f} MB in the runner and its backends")
