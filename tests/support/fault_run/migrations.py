"""Batch jobs that add one to each row, while users pause, cancel, requeue and redefine them."""

import itertools

from support.database import eventually
from support.ledger import findings

ROWS = 600
_MOST_UNDER_WAY = 3

_AUDIT = {
    "a row was not in exactly one batch": "select walk, n, count(*) from public.walked where n <> 1 group by 1, 2",
    "a batch job's result does not count its rows": f"""
        select name from wake.jobs where name like 'walk-%' and wake.result(id) ->> 'rows' is distinct from '{ROWS}'""",
}


class Migrations:
    def __init__(self, db, chance):
        self._db = db
        self._chance = chance
        self._numbers = itertools.count(1)
        db.execute("create table public.walked (walk int, id int, n int default 0) partition by list (walk)")

    def add_and_meddle(self):
        if len(under_way := self._unfinished()) < _MOST_UNDER_WAY:
            self._add(next(self._numbers))
        for job_id in under_way:
            self._edit(job_id, self._chance.choice(["pause", "resume", "resume", "cancel", "requeue", "redefine"]))

    def wait_until_done(self, seconds):
        def is_done():
            for job_id in (under_way := self._unfinished()):
                self._edit(job_id, "resume")
            return not under_way

        eventually(is_done, seconds)

    def __len__(self):
        return self._db.value("select count(*) from public.walked")

    def audit(self):
        return findings(self._db, _AUDIT)

    def _add(self, number):
        table = f"public.walked_{number}"
        self._db.execute(f"""
            create table {table} (like public.walked including defaults, primary key (id));
            insert into {table} (walk, id) select {number}, generate_series(1, {ROWS});
            alter table public.walked attach partition {table} for values in ({number});
            select wake.in_batches('walk-{number}', '{table}', 'update {table} set n = n + 1 where {{batch}}',
                                   max_rows => 20, sleep => '20 ms')""")

    def _unfinished(self):
        return self._db.column("select id from wake.jobs where name like 'walk-%' and wake.result(id) is null")

    def _edit(self, job_id, verb):
        """A job that has done its last batch meanwhile refuses some of these, and that changes nothing."""
        statement = {
            "redefine": f"update wake.jobs set command = command || ' ' where id = {job_id}",
            "resume": f"""perform wake.resume({job_id});
                          perform wake.requeue(id) from wake.jobs
                          where id = {job_id} and status in ('cancelled', 'failed')""",
        }.get(verb, f"perform wake.{verb}({job_id})")
        self._db.execute(f"do $$ begin {statement}; exception when object_not_in_prerequisite_state then null; end $$")
