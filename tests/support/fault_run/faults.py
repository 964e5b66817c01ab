"""What befalls the runners and their server, and the audit of the stops that should have cost nothing."""

import signal
import time

from pgwake.install.migrate import migrate
from support.database import eventually
from support.fault_run.runners import LEASE
from support.ledger import findings
from support.sites import reconnect

_HANDED_BACK = "starts_with(r.error, 'the runner was shut down by SIGTERM')"

_AUDIT = {
    # A run from before calm_since may have been hit by an earlier fault.
    "SIGTERM lost a run": f"""
        select r.id, r.job_name, r.runner, r.status, r.error
        from public.stops s join wake.runs r using (runner) join public.owed o on o.name = r.job_name
        where r.started_at > s.calm_since and r.finished_at > s.at and r.status <> 'succeeded'
          and not (r.status = 'lost' and {_HANDED_BACK})""",
    # With max_retries = 0, any retry that is spent ends the job. Only SQL is known to have had no effects.
    "one of the first three hand-backs spent a retry": f"""
        select r.id, r.job_name, r.attempt from wake.runs r join wake.jobs j on j.id = r.job_id
        join public.owed o using (name)
        where {_HANDED_BACK} and r.attempt <= 3 and (j.kind = 'sql' or r.attempt <= j.max_retries)
          and j.status = 'failed' and not exists (select from wake.runs n where n.job_id = j.id and n.id > r.id)""",
}


class Faults:
    def __init__(self, runners, server, db, chance, work):
        self._runners = runners
        self._server = server
        self._db = db
        self._chance = chance
        self._work = work
        self._note_trouble()
        db.execute("create table public.stops (runner text, calm_since timestamptz, at timestamptz)")

    def kill_a_runner(self):
        runner = self._victim()
        runner.signal(signal.SIGKILL)
        runner.wait()
        self._runners.replace(runner)

    def freeze_a_runner(self):
        runner = self._victim()
        runner.signal(signal.SIGSTOP)
        runner.frozen_until = time.monotonic() + LEASE * self._chance.uniform(1.2, 2)

    def stop_a_runner(self):
        """No other fault overlaps it."""
        runner = self._victim(
            "job_name like 'patient-%%' and started_at > wake.now() - interval '0.5 s'",
            since=self._calm_since,
        )
        self._db.execute(
            "insert into public.stops values (%s, greatest(%s, wake.now() - make_interval(secs => %s)), wake.now())",
            *(runner.name, self._calm_since, LEASE),  # a freeze is longer than a lease, so it hit only older runs
        )
        runner.signal(signal.SIGTERM)
        assert runner.wait() == 0, runner.log[-3000:]
        self._runners.replace(runner)

    def terminate_backends(self):
        self._victim()
        pids = self._db.column("select pid from pg_stat_activity where application_name ~ '^pgwake'")
        chosen = self._chance.sample(pids, min(len(pids), self._chance.choice([3, 10, 100])))
        self._db.execute("select pg_terminate_backend(pid) from unnest(%s::int[]) pid", chosen)
        self._note_trouble()

    def crash_the_server(self):
        self._restart("immediate")

    def restart_the_server(self):
        self._restart("fast")

    def deploy(self):
        """Loads all of sql/ again. That holds the runners up for about as long as their leases last."""
        self._victim()
        migrate(self._db.conn)
        self._note_trouble()

    def hand_backs(self):
        return self._db.value(f"select count(*) from public.stops join wake.runs r using (runner) where {_HANDED_BACK}")

    def audit(self):
        return findings(self._db, _AUDIT)

    def _restart(self, mode):
        self._victim()
        self._server.stop(mode)
        self._server.start()
        reconnect(self._db)
        self._note_trouble()

    def _note_trouble(self):
        self._calm_since = self._db.value("select wake.now()")

    def _victim(self, run="true", since="-infinity"):
        """A runner that holds such a run, so that the fault has something to break. A burst of jobs is under way."""

        def at_work():
            self._runners.supervise()
            self._work.top_up()
            busy = self._db.column(
                f"select runner from wake._leases where expires_at > wake.now() and started_at > %s and {run}", since
            )
            return [each for each in self._runners.all if each.name in busy and not each.frozen_until]

        eventually(at_work, 60)
        self._work.burst()
        time.sleep(self._chance.uniform(0, 0.05))
        return self._chance.choice(eventually(at_work, 60))
