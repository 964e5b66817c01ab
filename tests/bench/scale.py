"""What a call costs with a million jobs, beside its cost with a thousand."""

import statistics

from bench.harness import figure, timed
from support.bulk import add_history, add_jobs

SIZES = (1_000, 1_000_000)
IDLE_SCAN = "select * from wake.scan('bench', 10, '{sql}', %s)"


def compare(title, small, large, measure, times=300):
    samples = [[measure(db) for db in (small, large)] for _ in range(times)]
    few, many = (statistics.median(column) * 1000 for column in zip(*samples, strict=True))
    print(f"  {title:52} {figure(few):>8} ms {figure(many):>8} ms  ratio {many / few:.2f}")


def requeued_scan(db):
    db.execute("select wake.requeue('job1')")
    runs = []
    seconds = timed(lambda: runs.extend(db.scan(1)))
    assert [run.name for run in runs] == ["job1"]
    db.finish(runs[0])
    return seconds


def scale(bench):
    with bench.database("small") as small, bench.database("large") as large:

        def load(**values):
            for db, size in zip((small, large), SIZES, strict=True):
                db.execute("truncate wake.jobs, wake.history restart identity")
                add_jobs(db, size, **values)
                db.execute("vacuum analyze")

        def call(title, query, *values, times=300):
            compare(title, small, large, lambda db: timed(lambda: db.rows(query, *values)), times)

        print(f"\n{'Median cost of one call, with this many jobs':54} {SIZES[0]:>11,} {SIZES[1]:>11,}")
        half_due = "wake.now() + interval '1 day' * case when n % 2 = 0 then -1 else 1 end"
        load(kind="case when n % 2 = 0 then 'other' else 'sql' end", next_due_at=half_due)
        call("idle scan, half due for another kind", IDLE_SCAN, None)
        load(queue="case when n % 2 = 0 then 'other' else 'default' end", next_due_at=half_due)
        call("idle scan, half due for another queue", IDLE_SCAN, ["default"])
        load(**dict.fromkeys(("next_due_at", "updated_at"), "wake.now() - interval '1 day'"))
        compare("scan for a requeue behind all of them, due", small, large, requeued_scan)
        call("wake.why, last in the backlog", "select wake.why(max(id)) from wake.jobs", times=20)
        call("wake.problems, all overdue", "select count(*) from wake.problems", times=5)
        call("wake.metrics(), all overdue", "select length(wake.metrics())", times=5)

        load()
        for db in (small, large):
            add_history(db)
            db.execute("vacuum analyze")
        call("idle scan (from here on, as many runs as jobs)", IDLE_SCAN, None)
        call("wake.why", "select wake.why('job500')", times=50)
        call("one job's history", "select * from wake.runs where job_id = 500 order by id desc")
        call("wake.problems", "select * from wake.problems", times=5)
        call("wake.metrics()", "select length(wake.metrics())", times=5)
        for db in (small, large):
            db.execute("update wake.jobs set last_error = 'no' where id <= 10")
        call("wake.problems, ten jobs failing", "select * from wake.problems", times=5)
        call("wake.metrics(), ten jobs failing", "select length(wake.metrics())", times=5)
