"""A model of flows, queue limits, priorities and dedupe keys. flow_walk.py holds the engine to it.

The engine passes each ending on from job to job. The model looks at every job again after every change.
"""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from support.model.edits import Refused

GRACE = timedelta(minutes=1)
RETRY_DELAY = timedelta(seconds=10)


def next_hour(moment):
    return moment.replace(minute=0, second=0) + timedelta(hours=1)


@dataclass(eq=False)
class Job:
    id: int = None
    name: str = None
    parents: list = field(default_factory=list)
    recurs: bool = False
    run_when: str = "succeeded"
    queue: str = "default"
    priority: int = 0
    key: str = None
    max_retries: int = 0
    enabled: bool = True

    due_at: datetime = None  # its slot, its time, or when it was decided
    request: datetime = None
    run: "Run" = None
    retry_at: datetime = None
    recovering: bool = False
    retries: int = 0
    hand_backs: int = 0
    is_requeued: bool = False  # a request has taken the place of its retry
    slot: datetime = None  # that of its latest run
    unfinished: datetime = None  # the same, if that run's occurrence did not succeed
    work: object = None  # stands for the idempotency key of that run
    has_new_work: bool = False  # an enqueue has joined its request

    began_with: list = field(default_factory=list)  # its parents when the pass began
    is_gone: bool = False
    decided: bool = False
    outcome: str = None  # how it has ended in this pass
    has_failure: bool = False  # here or upstream
    sits_out: str = None  # "new", "cancelled" or "pass cancelled"

    @property
    def is_root(self):
        return self.recurs and not self.parents

    @property
    def is_finished(self):
        return not self.recurs and self.outcome is not None

    @property
    def has_started(self):
        return bool(self.run or self.retry_at or self.is_requeued)

    @property
    def is_yet_to_start(self):
        return not self.is_finished and (not self.has_started or self.request is not None)

    @property
    def is_only_waiting(self):
        return not (self.outcome or self.has_started or self.request)

    @property
    def cause(self):
        if self.recovering:
            return "recovery"
        return "requeue" if self.request else "retry" if self.retry_at else "after" if self.parents else "schedule"

    @property
    def turn(self):
        """Its lane, its rank there, and its time."""
        if self.recovering or self.request:
            return 1, 0, self.request or self.retry_at, self.id
        return 2, -self.priority, self.retry_at or self.due_at, self.id

    def follows(self, other):
        return any(parent is other or parent.follows(other) for parent in self.parents)

    @property
    def parents_in_pass(self):
        return self.began_with if self.recurs else self.parents

    def follows_in_pass(self, other):
        return any(p is other or (not p.is_gone and p.follows_in_pass(other)) for p in self.began_with)

    @property
    def has_lost_a_parent(self):
        has_gained = set(self.parents) - set(self.began_with)
        return self.recurs and any(p.is_gone or (has_gained and p not in self.parents) for p in self.began_with)

    def forget_attempts(self):
        if self.retry_at or self.is_requeued:
            self.unfinished = self.slot
        self.retry_at, self.recovering, self.retries, self.hand_backs, self.is_requeued = None, False, 0, 0, False

    def replace_retry(self):
        self.retry_at, self.recovering, self.retries, self.hand_backs, self.is_requeued = None, False, 0, 0, True

    def forget_times(self):
        self.forget_attempts()
        self.due_at = self.request = None

    def end(self, outcome):
        self.outcome = outcome
        self.has_failure |= outcome in ("failed", "cancelled")
        if not self.is_root:
            self.forget_times()

    def reopen(self, decided):
        self.decided, self.outcome, self.sits_out = decided, None, None
        self.has_failure = decided and any(parent.outcome and parent.has_failure for parent in self.parents_in_pass)


@dataclass(eq=False)
class Run:
    job: Job
    queue: str
    cause: str
    attempt: int
    pass_at: datetime
    work: object
    id: int = None
    must_stop: bool = False


class Flows:
    """One recurring flow, any number of one-offs, and the queues that they share."""

    def __init__(self, now):
        self.now = now
        self.jobs = []
        self.runs = []  # those that are live
        self.limits = {}  # a paused queue has a limit of 0
        self.pass_at = None
        self.is_manual = False

    @property
    def root(self):
        return next(job for job in self.jobs if job.is_root)

    @property
    def members(self):
        return [job for job in self.jobs if job.recurs]

    @property
    def pass_is_live(self):
        return not all(job.outcome for job in self.members)

    def steps_of(self, job):
        return [step for step in self.jobs if job in step.parents]

    def sharing_key(self, job):
        return [other for other in self.jobs if job.key and other.key == job.key and other is not job]

    def shown_state(self, job):
        """Its state in wake.flow."""
        if job.run:
            return "running"
        if job.sits_out == "new" or (job.is_root and not self.pass_at):
            return "waiting"
        if (job.outcome and not job.is_requeued) or not job.enabled:
            return (not job.is_requeued and job.outcome) or "disabled"
        if job.retry_at:
            return "retrying"
        return "due" if job.request or (job.due_at and job.due_at <= self.now) else "waiting"

    # Deciding steps

    def decide_steps(self):
        while any(self.move_on(job) for job in self.jobs if job.parents and not (job.run or job.outcome)):
            pass

    def move_on(self, step):
        """Whether this ends the step."""
        if step.sits_out == "pass cancelled" or (step.decided and step.recurs and not step.enabled):
            step.end("skipped")
        elif not step.decided:
            step.forget_times()
            if all(parent.outcome for parent in step.parents_in_pass) and (step.enabled or step.recurs):
                self.decide(step)
        return step.outcome is not None

    def decide(self, step):
        step.has_failure = any(parent.has_failure for parent in step.parents_in_pass)
        all_succeeded = all(parent.outcome == "succeeded" for parent in step.parents_in_pass)
        wanted = {"succeeded": all_succeeded, "failed": step.has_failure, "always": True}[step.run_when]
        if step.sits_out or not step.enabled or not wanted or step.has_lost_a_parent:
            step.end("skipped")
        else:
            step.decided, step.due_at = True, self.now

    # What runners do

    def may_start(self, job):
        time = job.turn[2]
        return (
            job.enabled
            and not job.run
            and time is not None
            and time <= self.now
            and not (job.is_root and job.outcome and self.pass_is_live)
            and not any(other.has_started for other in self.sharing_key(job))
        )

    def due(self):
        chosen = []
        for job in sorted(filter(self.may_start, self.jobs), key=lambda job: job.turn):
            limit = self.limits.get(job.queue)
            if limit is None or sum(each.queue == job.queue for each in self.runs + chosen) < limit:
                chosen.append(job)
        return chosen

    def begin_pass(self, root):
        has_failed = any(job.unfinished == self.pass_at and job.sits_out != "new" for job in self.members)
        if not (root.is_requeued or (root.request and self.pass_at and has_failed and not self.is_manual)):
            slot_is_due = root.due_at and root.due_at <= self.now
            self.pass_at = root.due_at if slot_is_due else root.request
            root.due_at = next_hour(self.now) if slot_is_due else root.due_at
        for member in self.members:
            member.began_with = member.parents
            member.reopen(decided=member is root)

    def claim(self, job):
        cause = job.cause
        if job.is_root and job.outcome:
            self.begin_pass(job)
        slot = self.pass_at if job.recurs else job.slot if job.has_started else None
        if not job.recurs and not slot:
            slot = (job.request and job.unfinished) or job.request or job.due_at
        if not job.has_started and job.unfinished != slot:
            job.work = object()
        elif not job.has_started:
            job.work = object() if job.is_root and self.is_manual else job.work
        if job.has_new_work and cause not in ("retry", "recovery"):
            job.work, job.has_new_work = object(), False
        job.slot, job.unfinished = slot, None
        job.request, job.retry_at, job.recovering, job.is_requeued = None, None, False, False
        job.run = Run(job, job.queue, cause, job.retries + min(job.hand_backs, 3) + 1, slot, job.work)
        self.runs.append(job.run)
        return job.run

    def end_run(self, run, result):
        """The result is succeeded, failed, lost or handed back."""
        self.runs.remove(run)
        job = run.job
        job.run = None
        if job not in self.jobs:
            return
        if result != "succeeded" and not run.must_stop and self.try_again(job, result):
            return
        job.forget_attempts()
        job.unfinished = None if result == "succeeded" else job.slot
        if job.is_root or (job.decided and not job.request):
            job.end(result if result == "succeeded" else "cancelled" if run.must_stop else "failed")

    def try_again(self, job, result):
        is_free = result == "handed back" and job.max_retries > 0 and job.hand_backs < 3
        retry_at = self.now + RETRY_DELAY * 2**job.retries if result == "failed" else self.now
        slot_overtakes = job.is_root and job.due_at and job.due_at <= retry_at
        if not is_free and job.retries >= job.max_retries:
            return False
        if result == "failed" and job.request:
            job.replace_retry()
            return True
        if result == "failed" and slot_overtakes:
            return False
        job.retry_at, job.recovering = retry_at, result != "failed"
        job.retries += not is_free
        job.hand_backs += result == "handed back"
        return True

    # What users do

    def add(self, job):
        if job.recurs:
            job.outcome, job.sits_out = "skipped", None if job.is_root else "new"
        job.decided = not job.parents
        self.jobs.append(job)

    def enqueue_again(self, job, at, replace, priority):
        job.priority = max(job.priority, priority)
        job.has_new_work |= job.request is not None
        if not job.request:
            job.due_at = at if replace else min(at, job.due_at)

    def set_parents(self, step, parents):
        if any(parent is step or parent.follows(step) for parent in parents):
            raise Refused
        if parents != step.parents and step.is_only_waiting:
            step.decided = False
        step.parents = parents

    def is_needed(self, job):
        return any(not step.is_finished for step in self.steps_of(job))

    def may_be_reopened(self, job):
        return job.outcome == "skipped" and any(p in self.jobs and p.outcome != "succeeded" for p in job.parents)

    def delete(self, job):
        if self.is_needed(job):
            raise Refused
        self.jobs.remove(job)
        job.is_gone = True
        if not job.outcome:  # a finished step may still name it, and be reopened
            job.outcome, job.has_failure = "skipped", False

    def set_enabled(self, job, enabled):
        if job.is_root and enabled and not job.enabled and job.due_at and job.due_at <= self.now:
            job.due_at = next_hour(self.now - GRACE - timedelta(seconds=1))
            if job.retry_at and (job.retry_at <= self.now or (not job.recovering and job.due_at <= job.retry_at)):
                job.forget_attempts()
                job.end("failed")
        job.enabled = enabled

    def requeue(self, job):
        if not job.enabled or any(other.is_yet_to_start for other in self.sharing_key(job)):
            raise Refused
        if job.recurs and job.parents and not job.request:
            self.resume_pass(job)
        elif job.is_finished:
            if not all(parent.outcome for parent in job.parents):
                raise Refused
            self.reopen_one_off(job, decided=True)
        elif not job.decided and not job.request:
            raise Refused
        job.request = job.request or (job.retry_at if job.recovering else self.now)
        if job.retry_at:
            job.replace_retry()

    def resume_pass(self, step):
        is_new = step.sits_out == "new"
        undecided = not (step.decided or step.outcome) or (is_new and self.pass_is_live)
        parents = step.parents if is_new else step.began_with
        is_ending = any(job.sits_out == "pass cancelled" and not job.outcome for job in self.members)
        if not self.pass_at or undecided or is_ending or self.root.has_started:
            raise Refused
        if not all(parent.outcome and parent.sits_out != "new" for parent in parents):
            raise Refused
        step.began_with = parents
        step.reopen(decided=True)
        for follower in self.members:
            if follower.follows_in_pass(step):
                follower.reopen(decided=False)

    def reopen_one_off(self, job, decided):
        job.reopen(decided)
        for step in self.steps_of(job):
            if step.outcome == "skipped" or step.is_only_waiting:
                self.reopen_one_off(step, decided=False)

    def cancel(self, job):
        if job.is_root:
            for step in self.members:
                if step.parents and not step.outcome and step.sits_out != "new":
                    step.sits_out = "pass cancelled"
                    if step.run and not step.run.must_stop:
                        step.run.must_stop, step.request = True, None
        job.request = None
        if job.run:
            job.run.must_stop = True
        if job.recurs and not (job.decided or job.outcome):
            job.sits_out = job.sits_out or "cancelled"
        elif not (job.run or job.outcome):
            job.forget_attempts()
            job.end("cancelled")
