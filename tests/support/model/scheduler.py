"""All jobs and runs: what a scan hands out, and how runs end."""

from datetime import timedelta

from support.model.job import PATIENCE, AnyText, Run, has_come

LEASE = timedelta(seconds=30)


class Scheduler:
    def __init__(self, now):
        self.now = now
        self.jobs = {}  # by id. Deleted ones stay, in the state "deleted"
        self.runs = []
        self.locked = None  # the job whose row a user holds

    def existing_jobs(self):
        return [job for job in self.jobs.values() if job.state != "deleted"]

    def free_jobs(self):
        return [job for job in self.existing_jobs() if job is not self.locked]

    def live_runs(self):
        return [run for run in self.runs if run.is_live]

    def job_of(self, run):
        return self.jobs[run.job_id]

    def is_orphan(self, run):
        return self.job_of(run).state == "deleted"

    def ready(self):
        """The jobs that may start, in order."""
        ready = [job for job in self.existing_jobs() if job.turn(self.now)]
        return sorted(ready, key=lambda job: (*job.turn(self.now)[:2], job.id))

    def scan(self, max_jobs):
        for job in self.free_jobs():
            lacks_a_time = job.next_due_at is None or (job.found_unparseable and job.next_due_at <= self.now)
            if job.enabled and job.state != "finished" and lacks_a_time:
                job.adopt(self.now)

        for run in self.live_runs():
            if run.committed_at or run.lease_ends <= self.now:
                self.end(run, "lost", AnyText())
        for job in self.free_jobs():
            if job.is_running and not (job.run and job.run.is_live):
                self.settle(job, job.run or Run(job.id, status="lost", error=AnyText()))

        claimed = []
        for job in self.ready():
            if len(claimed) < max_jobs and job is not self.locked and (run := job.claim(self.now)):
                run.lease_ends = self.now + LEASE
                claimed.append(run)
        self.runs += claimed
        return claimed

    def heartbeat(self, runs, lease):
        """Returns the runs that must stop."""
        must_stop = [
            run
            for run in runs
            if not run.is_live or self.job_of(run).state in ("stopping", "deleted") or run.is_past_timeout(self.now)
        ]
        for run in runs:
            if not lease or run not in must_stop:
                run.lease_ends = self.now + lease
        return must_stop

    def end(self, run, reported, error=None, output=None):
        """Ends a live run. A commit counts for more than anything that is reported afterwards."""
        job = self.job_of(run)
        run.finished_at, run.error, run.output = self.now, error, output
        if run.committed_at:
            run.status = "continued" if run.continues else "succeeded"
            if reported != "succeeded" or run.continues:
                run.finished_at, run.error, run.output = run.committed_at, None, None
        elif job.state == "deleted" or (job.state == "stopping" and reported not in ("succeeded", "continued")):
            run.status = "cancelled"
        elif reported == "failed" and run.is_past_timeout(self.now):
            run.status = "timed_out"
        else:
            run.status = reported
        if job.state != "deleted" and job is not self.locked:
            self.settle(job, run)

    def end_as_it_decides(self, run, status):
        occurrence = self.job_of(run).occurrence
        since = occurrence and occurrence.snoozed_since
        if status == "failed" or (status == "snoozed" and since and run.started_at >= since + PATIENCE):
            run.gives_up = not run.committed_at
            self.end(run, "failed", AnyText())
        else:
            self.end(run, status, output="because" if status == "skipped" else None)

    def settle(self, job, run):
        job.settle(run, self.now)

    def is_overdue_for_adoption(self, job, last_scan_at):
        no_runner_is_expected = last_scan_at is None or has_come(last_scan_at + timedelta(hours=1), self.now)
        return job.next_due_at is None and no_runner_is_expected
