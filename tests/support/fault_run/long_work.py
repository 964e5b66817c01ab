"""Jobs that go on from checkpoints or fan out while users cancel and requeue them, and the audit of their effects."""

import contextlib
import itertools

from psycopg.errors import ObjectNotInPrerequisiteState

from support.database import eventually
from support.ledger import findings

PARTS = 25

# Each run of a walk writes the next number, and every fifth first snoozes for a moment.
_WALK = f"""
    select wake.snooze('10 ms') where wake.last_checkpoint()::int % 5 = 0 and random() < 0.5;
    insert into public.parts select wake.args() ->> 'name', coalesce(wake.last_checkpoint()::int, 0) + 1;
    select pg_sleep(0.01), wake.continue_from(to_jsonb(n)) from coalesce(wake.last_checkpoint()::int + 1, 1) n
    where n < {PARTS}"""
_FAN_OUT = f"""
    select wake.spawn(format('insert into public.parts select %L, %s from pg_sleep(0.02)', wake.args() ->> 'name', n),
                      max_retries => 100, retry_delay => '20 ms')
    from generate_series(1, {PARTS}) n"""

_AUDIT = {
    "a part of some long work was not done exactly once": f"""
        select j.name, n, count(p.job) from wake.jobs j cross join generate_series(1, {PARTS}) n
        left join public.parts p on (p.job, p.part) = (j.name, n)
        where j.name like 'long-%' group by 1, 2 having count(p.job) <> 1""",
    "long work did not succeed": """
        select name, status from wake.jobs where name like 'long-%' and status <> 'succeeded' """,
}


class LongWork:
    def __init__(self, db, chance):
        self._db = db
        self._chance = chance
        self._numbers = itertools.count(1)
        db.execute("create table public.parts (job text, part int)")

    def add_and_meddle(self):
        for command in (_WALK, _FAN_OUT):
            name = f"long-{next(self._numbers)}"
            self._db.insert(name=name, command=command, args={"name": name}, max_retries=100, retry_delay="20 ms")
        for verb in ("requeue", "cancel", "requeue", "cancel"):
            self._edit(verb, limit=1)
        self._edit("requeue", status="cancelled", limit=self._chance.randint(0, 3))

    def wait_until_done(self, seconds):
        def is_done():
            self._edit("requeue", status="cancelled", limit=None)
            self._edit("requeue", status="failed", limit=None)
            return not self._db.column("select 1 from wake.jobs where name like 'long-%' and status <> 'succeeded'")

        eventually(is_done, seconds)

    def __len__(self):
        return self._db.value("select count(*) from public.parts")

    def audit(self):
        return findings(self._db, _AUDIT)

    def _edit(self, verb, limit, status=None):
        """A requeue asks for new work until a first checkpoint is saved, and once a success is. So it avoids those."""
        query = f"""
            select wake.{verb}(id) from (
              select id from wake.jobs j
              where name like 'long-%%'
                and coalesce(status = %s, case when '{verb}' = 'cancel' then status in ('pending', 'running')
                                               else _is_long and status in ('pending', 'running') end)
              order by random() limit %s for no key update skip locked) chosen"""
        with contextlib.suppress(ObjectNotInPrerequisiteState):
            self._db.execute(query, status, limit)
