"""Gates that are approved, rejected or left to time out, each with a step in a queue that has a rate."""

import itertools

from support.database import eventually
from support.ledger import findings

MOST_STARTS = 5  # in a second

_AUDIT = {
    "a step did not run exactly once if its gate was approved, and never otherwise": """
        select a.gate, a.approved, count(p.gate) from public.answers a left join public.passed p using (gate)
        group by 1, 2 having count(p.gate) <> a.approved::int""",
    "a queue started more runs than its rate allows": f"""
        select * from (select id, started_at - lag(started_at, {MOST_STARTS}) over (order by started_at) as gap
                       from wake.runs where job_name like 'rated-%') runs
        where gap < '1 second'""",
}


class Approvals:
    def __init__(self, db, chance):
        self._db = db
        self._chance = chance
        self._numbers = itertools.count(1)
        self._unanswered = []
        db.execute(f"""
            create table public.answers (gate text, approved boolean default false);
            create table public.passed (gate text);
            insert into wake.queues (name, max_starts, starts_per) values ('rated', {MOST_STARTS}, '1 second')""")

    def add_and_answer(self):
        """A signal may come early, in time or too late. It counts only if wake.signal says so."""
        for _ in range(3):
            self._add(next(self._numbers))
        self._chance.shuffle(self._unanswered)
        while len(self._unanswered) > 3:
            gate, error = self._unanswered.pop(), self._chance.choice([None, None, None, "no"])
            answer = "update public.answers set approved = wake.signal(gate, error => %s) and %s where gate = %s"
            self._db.execute(answer, error, error is None, gate)

    def wait_until_done(self, seconds):
        waiting = "select from wake.jobs where name ~ '^(gate|rated)-' and status in ('pending', 'running') limit 1"
        eventually(lambda: not self._db.rows(waiting), seconds)

    def __len__(self):
        return self._db.value("select count(*) from public.passed")

    def audit(self):
        return findings(self._db, _AUDIT)

    def _add(self, number):
        gate = f"gate-{number}"
        self._unanswered.append(gate)
        self._db.execute(f"""
            insert into public.answers values ('{gate}');
            select wake.enqueue(kind => 'wake.gate', name => '{gate}', timeout => '4 seconds');
            select wake.enqueue($$insert into public.passed values ('{gate}')$$, name => 'rated-{number}',
                                after => '{{{gate}}}', queue => 'rated', max_retries => 100, retry_delay => '20 ms')""")
