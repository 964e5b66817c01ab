"""The ledger's jobs, which keep arriving for as long as the faults last."""

import itertools
import time
from collections import Counter

from support.effort import effort
from support.ledger import findings, shown

# How many one-offs of each sort arrive in a second.
_STREAMS = {
    "quick": (effort(60, 20), {}),
    "slow": (3, {"lasting": 0.4}),
    "no-retry": (4, {"lasting": 0.1, "max_retries": 0}),
    "patient": (4, {"lasting": 0.8, "max_retries": 0}),  # these outlast a runner's grace
    "at-least-once": (4, {"lasting": 0.1, "kind": "note"}),
    "at-most-once": (4, {"lasting": 0.1, "kind": "note", "max_retries": 0}),
    "narrow": (3, {"lasting": 0.05, "queue": "narrow"}),
}

_AUDIT = {
    "a job with no retries started again, and not after a hand-back": """
        select r.id, r.job_name, r.status, r.error from wake.runs r join wake.jobs j on j.id = r.job_id
        join public.owed o using (name)
        where j.max_retries = 0 and exists (select from wake.runs n where n.job_id = j.id and n.id > r.id)
          and (r.status <> 'lost' or r.error like '%gave up or lost its lease%')""",
    "a one-off's status disagrees with its effects": """
        select j.name, j.status, effects from wake.jobs j join public.owed o using (name)
        left join (select job as name, count(*) as effects from public.ledger group by 1) counted using (name)
        where j.kind = 'sql' and o.period is null
          and (j.status, coalesce(effects, 0)) not in (('succeeded', 1), ('failed', 0))""",
}


class Workload:
    def __init__(self, ledger, chance, notes):
        self._ledger = ledger
        self._db = ledger.db
        self._chance = chance
        self._notes = notes
        self._batches = itertools.count(1)
        self._supplied_until = 0
        ledger.add("recurring", effort(10, 20), over=3, lasting=0.2, every=3)
        self._db.execute("insert into wake.queues (name, max_running) values ('narrow', 3)")
        for number, queue in enumerate(["default", "default", "narrow"]):
            ledger.add_flow(f"flow{number}", lasting=0.1, queue=queue)

    def top_up(self):
        """Adds the next second's one-offs, once the last second's have all come due."""
        if time.monotonic() >= self._supplied_until:
            self._supplied_until = time.monotonic() + 1
            batch = next(self._batches)
            with self._db.conn.transaction():
                for name, (count, options) in _STREAMS.items():
                    self._ledger.add(f"{name}-{batch}", count, over=1, **options)

    def burst(self):
        """Jobs of one short statement, all due at once."""
        count, retries = self._chance.choice([(10, 0), (30, 0), (120, 0), (400, 1)])
        self._ledger.add(f"tiny-{next(self._batches)}", count, lasting=None, max_retries=retries)

    def meddle(self):
        """A user edits running jobs, in an order of their own."""
        self._db.execute("update wake.jobs set misfire_grace = misfire_grace + '1 s' where schedule is not null")

    def enqueue_with_key(self):
        self._ledger.enqueue_with_key(self._chance.choice("ab"), lasting=0.2)

    def tiny_jobs(self):
        """How many ended in each status."""
        return dict(self._db.rows("select status, count(*) from wake.jobs where name like 'tiny-%' group by 1"))

    def audit(self):
        started = Counter(self._notes("started"))
        succeeded = self._db.column("select name from wake.jobs where kind = 'note' and status = 'succeeded'")
        return findings(self._db, _AUDIT) | shown(
            {
                "a handler succeeded without starting": [name for name in succeeded if not started[name]],
                "a handler with no retries started twice": [
                    name for name, times in started.items() if name.startswith("at-most-once") and times > 1
                ],
            }
        )
