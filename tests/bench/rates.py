"""Scans beside a queue that is closed, or has spent its rate."""

from bench.flows import scan_that_claims
from bench.harness import timed
from bench.scale import IDLE_SCAN, compare
from support.bulk import add_jobs

LIMITS = {
    "in a closed queue": "open_during = format('* %s * * *', (extract(hour from now() at time zone 'UTC') + 12) % 24)",
    "beyond a rate": "max_starts = 1, starts_per = '1 day'",
}


def closed_queues(bench, count=1_000_000):
    """A scan beside them should cost at most 1.5 times one beside none."""
    for title, limit in LIMITS.items():
        with bench.database("small") as small, bench.database("large") as large:
            large.execute(f"insert into wake.queues values ('held'); update wake.queues set {limit}")
            add_jobs(large, count, schedule="null", queue="'held'", next_due_at="wake.now() - interval '1 day'")
            large.sweep()
            assert large.scan() == []
            for db in small, large:
                db.insert(schedule="@yearly")
                db.execute("vacuum analyze")
            print(f"\n{'Median cost, beside this many jobs ' + title:54} {0:>11,} {count:>11,}")
            compare("idle scan", small, large, lambda db: timed(lambda: db.rows(IDLE_SCAN, None)))
            compare("scan that claims another job", small, large, scan_that_claims)
            compare("wake.next_scan_in", small, large, lambda db: timed(lambda: db.rows("select wake.next_scan_in()")))
