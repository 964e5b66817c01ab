"""What the everyday questions cost after 500,000 one-offs have finished, beside their cost after 5,000."""

import statistics

from bench.harness import timed
from bench.scale import compare
from support.bulk import add_finished_one_offs, add_history, add_jobs

SIZES = (5_000, 500_000)
RUNS = "select * from wake.runs where job_name = 'job5' order by id desc limit 10"


def why(bench):
    def measure():
        with bench.database() as db:
            add_jobs(db, 100)
            add_history(db)
            db.execute("vacuum analyze")
            db.scan()
            return 1000 * statistics.median(timed(lambda: db.rows("select wake.why('job50')")) for _ in range(200))

    bench.race("wake.why of one job among 100 (p50 of 200)", "ms", {"pgwake": measure})


def lookups(bench):
    for title, name in (("without names", "null"), ("with names", "'one-off ' || n")):
        with bench.database("small") as small, bench.database("large") as large:
            print(f"\n{f'Median cost, after this many one-offs {title}':54} {SIZES[0]:>11,} {SIZES[1]:>11,}")
            _measure(small, large, name)


def _measure(small, large, name):
    def call(title, query, times):
        compare(title, small, large, lambda db: timed(lambda: db.rows(query)), times)

    for db, size in zip((small, large), SIZES, strict=True):
        add_jobs(db, 10)
        for _ in range(1000):
            add_history(db)
        add_finished_one_offs(db, size, name=name)
        db.execute("vacuum analyze")
        db.scan(lease="1 day")
    call("one job's last ten runs, by name", RUNS, 100)
    call("wake.problems", "select * from wake.problems", 30)

    for db in (small, large):
        db.execute("update wake.jobs set status = 'failed', last_error = 'no' where id between 1001 and 1010")
        db.execute("select wake.enqueue(kind => 'unserved')")
    call("wake.problems, ten failed and one with no runner", "select * from wake.problems", 30)
