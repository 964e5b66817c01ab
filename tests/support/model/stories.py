"""Which steps a trial takes: every edit in every state, a SQL job's commit, hand-backs, and random walks."""

import itertools
from datetime import timedelta

from support.model.edits import EDITS, edit, seconds
from support.model.job import PERIODS, STATES, UNPARSEABLE

HOURLY = "0 * * * *"
ISOLATIONS = ("read committed", "repeatable read")
TIMEOUT = timedelta(seconds=20)

# Every state of a one-off and of a recurring job, which is never finished.
SITUATIONS = [
    (schedule, state) for schedule in (None, HOURLY) for state in STATES if not (schedule and state == "finished")
]


def jobs_in_state(trial, schedule, state, count=1, **values):
    """Starts the trial again, with new jobs in that state."""
    trial.start_again()
    jobs = trial.insert(count, schedule=schedule, next_due_at=trial.now - timedelta(seconds=5), **values)
    runs = [] if state == "waiting" else trial.scan()
    if state == "stopping":
        trial.edit_all(jobs, edit("cancel"))
    elif state == "recovering":
        trial.hand_back(runs, rolled_back=True)
    elif state == "resuming":
        trial.decide(runs, "continued")
    elif state in ("retrying", "finished"):
        trial.finish_many(runs, ["boom" if state == "retrying" else None] * count)
    trial.move_clock(1)
    return jobs


def play_out(trial, random):
    """Lets the jobs run on for a while, since a wrong edit may show only in a later run."""
    for pause in (1, 20, 700):
        runs = trial.model.live_runs()
        trial.finish_many(runs, [random.choice([None, "boom"]) for _ in runs])
        trial.move_clock(pause)
        trial.scan()


# What may have happened to the jobs in a state, before the edit that is under test.


def nothing(trial, jobs):
    pass


def a_request(trial, jobs):
    trial.edit_all(jobs, edit("execute_at", timedelta(seconds=15)))


def a_request_during_a_lost_run(trial, jobs):
    runs = trial.scan()
    a_request(trial, jobs)
    trial.hand_back(runs, rolled_back=True)


def a_new_time(trial, jobs):
    trial.edit_all(jobs, edit("next_due_at", timedelta(seconds=300)))


def a_new_command(trial, jobs):
    trial.edit_all(jobs, edit("command", "select 3"))


def a_snooze(trial, jobs):
    trial.move_clock(10)
    trial.decide(trial.scan(), "snoozed")


def a_further_run(trial, jobs):
    trial.move_clock(10)
    trial.scan()


def a_failed_further_run(trial, jobs):
    trial.move_clock(10)
    runs = trial.scan()
    trial.finish_many(runs, ["boom"] * len(runs))
    a_long_pause(trial, jobs)


def a_long_pause(trial, jobs):
    trial.edit_all(jobs, edit("pause"))
    trial.move_clock(7200)


def every_edit_in_every_state(trial, random):
    """Each edit gets a job of its own, and they all go through the same scans."""
    for schedule, state in SITUATIONS:
        twists = {
            "running": [a_request, a_new_time],
            "stopping": [a_request, a_new_time],
            "recovering": [a_long_pause, a_new_time, a_request_during_a_lost_run],
            "retrying": [a_long_pause, a_request, a_new_command],
            "resuming": [a_long_pause, a_request, a_snooze, a_further_run, a_failed_further_run],
            "finished": [a_request],
        }.get(state, [])
        for twist in (nothing, *twists):
            jobs = jobs_in_state(trial, schedule, state, len(EDITS))
            twist(trial, jobs)
            trial.edit(*zip(jobs, EDITS, strict=True))
            trial.read_due()
            play_out(trial, random)


# What may happen while a SQL job's transaction is open.


def a_heartbeat(trial, jobs):
    trial.heartbeat(trial.model.live_runs())


def a_cancel(trial, jobs):
    trial.edit_all(jobs, edit("cancel"))


def a_delete(trial, jobs):
    trial.edit_all(jobs, edit("unschedule"))


def a_lost_lease(trial, jobs):
    trial.move_clock(30)
    trial.scan()


def a_hand_back(trial, jobs):
    trial.hand_back(trial.model.live_runs())


def a_locked_row(trial, jobs):
    trial.lock(jobs[0])


MISHAPS = (a_request, a_new_time, a_heartbeat, a_cancel, a_delete, a_lost_lease, a_hand_back, a_locked_row)


def commit_despite(trial, mishap, when, isolation, schedule, report, continues=False):
    [job] = jobs_in_state(trial, schedule, "running")
    run = job.run
    if when == "before":
        mishap(trial, [job])
    trial.begin(run, isolation)
    if when == "during":
        mishap(trial, [job])
    trial.commit(continues=continues)
    if when == "after":
        mishap(trial, [job])
    if report:
        trial.finish(run, None if report == "success" else "the connection was lost")
    trial.move_clock(40)
    trial.scan()
    if trial.model.locked:
        trial.unlock()
        trial.scan()


def sql_jobs_commit(trial, random):
    """Each mishap strikes before the job's transaction, during it, and between its commit and the runner's report."""
    reports = ("success", "failure", None)
    for mishap, isolation in itertools.product(MISHAPS, ISOLATIONS):
        commit_despite(trial, mishap, "during", isolation, None, random.choice(reports))
        commit_despite(trial, mishap, "during", isolation, HOURLY, random.choice(reports))
        commit_despite(trial, mishap, "before", isolation, None, random.choice(reports))
    for mishap, report in itertools.product(MISHAPS, reports):
        commit_despite(trial, mishap, "after", "repeatable read", None, report)
    for mishap, when in itertools.product(MISHAPS, ("during", "after")):
        commit_despite(trial, mishap, when, random.choice(ISOLATIONS), None, random.choice(reports), continues=True)

    for isolation in ISOLATIONS:
        [job] = jobs_in_state(trial, None, "running")
        run = job.run
        trial.begin(run, isolation)
        trial.commit(deletes_its_job=True)
        trial.finish(run)


def runs_are_handed_back(trial, random):
    """Hands every run back, until the occurrences are given up."""
    for rolled_back in (False, True):
        trial.start_again()
        for schedule, max_retries in itertools.product((None, HOURLY), (0, 1, 2)):
            trial.insert(schedule=schedule, max_retries=max_retries, next_due_at=trial.now)
        while runs := trial.scan():
            trial.move_clock(1)
            trial.hand_back(runs, rolled_back=rolled_back)
            if len(trial.model.jobs) < 8:  # older work, which must still go after the recoveries
                trial.insert(next_due_at=trial.now - timedelta(hours=1), max_retries=0)


class Walk:
    """Users, runners and the clock, in a random order."""

    def __init__(self, trial, random):
        self.trial, self.random, self.choose = trial, random, random.choice

    def take(self, steps):
        self.trial.start_again()
        for _ in range(3):
            self.insert()
        weights = {
            self.insert: 2,
            self.bypass_the_triggers: 2,
            self.edit: 12,
            self.lock_or_unlock: 1,
            self.move_clock: 6,
            self.scan: 10,
            self.end_a_run: 9,
            self.heartbeat: 2,
            self.begin_or_commit: 5,
            self.trial.read_due: 2,
            self.trial.read_problems: 1,
        }
        for action in self.random.choices(list(weights), list(weights.values()), k=steps):
            action()

    def definition(self):
        return {
            "schedule": self.choose([None, None, "*/5 * * * *", "0 9 * * *", "* * * * *", *PERIODS]),
            "timezone": self.choose(["UTC", "Asia/Kathmandu"]),
            "max_retries": self.choose([3, 3, 1, 0]),
            "misfire": self.choose(["once", "skip", "all"]),
            "timeout": self.choose([None, TIMEOUT]),
        }

    def a_job(self):
        """Any job that a user could write without waiting."""
        return self.choose(self.trial.model.free_jobs() or self.insert())

    def a_run(self):
        """Usually a live one, if there is any."""
        model = self.trial.model
        return self.choose((self.random.random() < 0.9 and model.live_runs()) or model.runs)

    def insert(self):
        due_in = self.choose([None, *seconds(-300, -30, 0, 45)])
        return self.trial.insert(**self.definition(), next_due_at=None if due_in is None else self.trial.now + due_in)

    def bypass_the_triggers(self):
        job = self.a_job()
        if job.schedule and self.choose([True, False]):
            self.trial.update_without_triggers(job, **self.choose([{"next_due_at": None}, {"schedule": UNPARSEABLE}]))
        else:
            oddity = self.choose([{}, {"schedule": UNPARSEABLE}, {"status": "running"}])
            self.trial.insert_without_triggers(**self.definition() | oddity)

    def edit(self):
        self.trial.edit((self.a_job(), self.choose(EDITS)))

    def lock_or_unlock(self):
        if self.trial.model.locked:
            self.trial.unlock()
        else:
            self.trial.lock(self.a_job())

    def move_clock(self):
        self.trial.move_clock(self.choose([1, 10, 10, 25, 25, 60, 300, 3600, 90000, -5, -120, -4000]))

    def scan(self):
        self.trial.scan(self.choose([0, 1, 2, 10, 10]))

    def end_a_run(self):
        if not self.trial.model.runs:
            return
        how = self.choose(["succeed", "fail", "fail", "hand back", "decide", "decide"])
        if how == "decide":
            self.trial.decide([self.a_run()], self.choose(["snoozed", "continued"] * 3 + ["skipped", "failed"]))
        elif how == "hand back":
            self.trial.hand_back([self.a_run()], rolled_back=self.choose([True, False]))
        else:
            self.trial.finish(self.a_run(), "boom" if how == "fail" else None)

    def heartbeat(self):
        self.trial.heartbeat(self.trial.model.runs[-5:], self.choose(seconds(30, 30, 0)))

    def begin_or_commit(self):
        if self.trial.open_run:
            self.trial.commit(continues=self.choose([True, False]))
        elif self.trial.model.runs and not (run := self.a_run()).committed_at:  # a runner executes a run only once
            self.trial.begin(run, self.choose(ISOLATIONS))
