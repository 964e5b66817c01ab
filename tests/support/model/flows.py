"""A model of flows, children, gates, queue limits, priorities and keys. flow_walk.py holds the engine to it.

The engine passes each ending on from job to job. The model looks at every job again after every change.
"""

from datetime import timedelta

from support.model.edits import Refused
from support.model.flow_job import GATE_TIMEOUT, GRACE, NEVER, RETRY_DELAY, SNOOZE, Job, Run, next_hour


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
        if job.waits_for:
            is_due = job.request or job.retry_at <= self.now
            return "due" if is_due else "snoozed" if job.waits_for == "snooze" else f"waiting_for_{job.waits_for}"
        if job.retry_at:
            return "retrying"
        return "due" if job.request or (job.due_at and job.due_at <= self.now) else "waiting"

    # Deciding steps

    def decide_steps(self):
        while any(self.move_on(job) for job in self.jobs if job.parents and not (job.run or job.outcome)) or any(
            self.see_to_children(job) for job in self.jobs if job.children
        ):
            pass

    def see_to_children(self, parent):
        """Whether this changes anything."""
        unended = [child for child in parent.children if not child.outcome]
        if parent.waits_for == "children" and not unended:
            has_failed = any(child.outcome in ("failed", "cancelled") for child in parent.children)
            parent.children, parent.request = parent.children if has_failed else [], None
            self.close(parent, "failed" if has_failed else "succeeded")
            return True
        to_stop, parent.stops_children = unended * parent.stops_children, False
        for child in to_stop:
            self.cancel(child)
        return bool(to_stop)

    def move_on(self, step):
        """Whether this ends the step."""
        if step.sits_out == "pass cancelled" or (step.decided and step.recurs and not (step.enabled or step.is_long)):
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
        for job in sorted(
            (job for job in self.jobs if self.may_start(job) and not job.is_gate), key=lambda job: job.turn
        ):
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
            member.began_with, member.signal = member.parents, None
            member.reopen(decided=member is root)

    def claim(self, job):
        cause = job.cause
        if job.is_root and job.outcome:
            self.begin_pass(job)
        slot = self.pass_at if job.recurs else job.slot if job.has_started else None
        if not job.recurs and not slot:
            slot = (job.request and job.unfinished) or job.request or job.due_at
        slot = job.spawned_for if job.spawner else slot
        if slot != job.long_slot or (job.is_root and self.is_manual and not job.has_started):
            job.long_slot, job.children = None, []
        if not job.has_started and job.unfinished != slot:
            job.work = object()
        elif not job.has_started:
            job.work = object() if job.is_root and self.is_manual else job.work
        if job.has_new_work and cause not in ("retry", "recovery"):
            job.work, job.has_new_work = object(), False
        job.slot, job.unfinished = slot, None
        job.request, job.retry_at, job.recovering, job.is_requeued = None, None, False, False
        job.waits_for = None
        if cause == "requeue":
            job.retries = job.hand_backs = 0
        job.run = Run(job, job.queue, cause, job.retries + min(job.hand_backs, 3) + 1, slot, job.work)
        self.runs.append(job.run)
        return job.run

    def scan(self, max_jobs):
        """The runs that it hands out. It serves gates first, and a parent that is tried again gets no run."""
        self.decide_steps()
        for gate in [
            job for job in self.jobs if job.is_gate and self.limits.get(job.queue) != 0 and self.may_start(job)
        ]:
            self.serve(gate)
        self.decide_steps()
        runs = []
        while due := self.due()[: max_jobs - len(runs)]:
            claimed = [self.claim(job) for job in due]
            runs += [run for run in claimed if not run.job.children]
            for parent in [run.job for run in claimed if run.job.children]:
                self.rerun_children(parent)
            self.decide_steps()
        return runs

    def serve(self, gate):
        deadline = gate.retry_at if gate.waits_for else self.now + GATE_TIMEOUT
        self.runs.remove(self.claim(gate))
        gate.run = None
        if gate.signal or deadline <= self.now:
            outcome, gate.signal = gate.signal or "failed", None
            self.close(gate, outcome)
        else:
            self.wait(gate, "signal", deadline)

    def rerun_children(self, parent):
        self.runs.remove(parent.run)
        parent.run = None
        parent.children = [child for child in parent.children if not child.is_gone]
        for child in parent.children:
            if child.outcome in ("failed", "cancelled"):
                child.reopen(decided=True)
                child.due_at, child.is_requeued, child.work = self.now, True, child.work or object()
        self.wait(parent, "children", NEVER)
        parent.children = parent.children or [Job(outcome="succeeded")]

    def wait(self, job, what, until):
        job.waits_for, job.retry_at, job.long_slot = what, until, job.slot

    def end_run(self, run, result, children=()):
        """The result is succeeded, failed, lost, handed back, snoozed or skipped."""
        self.runs.remove(run)
        job = run.job
        job.run = None
        if job not in self.jobs:
            return
        job.children, job.stops_children = list(children), False
        if run.must_stop and (children or result != "succeeded"):
            job.long_slot, job.stops_children = job.slot if children else job.long_slot, True
            self.close(job, "cancelled")
        elif children or result == "snoozed":
            self.wait(job, *(("children", NEVER) if children else ("snooze", self.now + SNOOZE)))
        elif result in ("succeeded", "skipped"):
            self.close(job, result)
        elif not self.try_again(job, result):
            self.close(job, "failed")

    def close(self, job, outcome):
        job.forget_attempts()
        job.unfinished = job.slot if outcome in ("failed", "cancelled") else None
        job.long_slot = job.unfinished and job.long_slot
        if job.is_root or (job.decided and not job.request):
            job.end(outcome)

    def try_again(self, job, result):
        is_free = result == "handed back" and job.max_retries > 0 and job.hand_backs < 3
        retry_at = self.now + RETRY_DELAY * 2**job.retries if result == "failed" else self.now
        slot_overtakes = job.is_root and job.due_at and job.due_at <= retry_at and job.long_slot != job.slot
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

    def is_awaited(self, child):
        return bool(child.spawner) and child.spawner in self.jobs and child in child.spawner.children

    def may_be_reopened(self, job):
        return job.outcome == "skipped" and any(p in self.jobs and p.outcome != "succeeded" for p in job.parents)

    def delete(self, job):
        if self.is_needed(job):
            raise Refused
        self.jobs.remove(job)
        job.is_gone = True
        if not job.outcome:  # a finished step may still name it, and be reopened
            job.outcome, job.has_failure = "cancelled" if job.spawner else "skipped", False
        for child in job.children:
            self.cancel(child)

    def set_enabled(self, job, enabled):
        if job.is_root and enabled and not job.enabled and job.due_at and job.due_at <= self.now:
            job.due_at = next_hour(self.now - GRACE - timedelta(seconds=1))
            if (
                job.retry_at
                and not job.is_long
                and (job.retry_at <= self.now or (not job.recovering and job.due_at <= job.retry_at))
            ):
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
            self.reopen_parent(job)
            self.reopen_one_off(job, decided=True)
        elif not job.decided and not job.request:
            raise Refused
        elif not job.request:
            for step in self.steps_of(job):
                step.signal = None if not job.recurs and job.run else step.signal
        job.request = job.request or (job.retry_at if job.recovering else self.now)
        if job.retry_at and not job.waits_for:
            job.replace_retry()

    def reopen_parent(self, child):
        parent = child.spawner
        if not self.is_awaited(child) or not parent.outcome or parent.has_started or parent.request:
            return
        if parent.recurs and self.pass_at != child.spawned_for:
            return
        if parent.recurs and parent.parents:
            self.resume_pass(parent)
        elif parent.recurs:
            self.reopen_followers(parent)
        else:
            self.reopen_one_off(parent, decided=True)
        parent.unfinished, parent.stops_children = None, False
        self.wait(parent, "children", NEVER)

    def give_signal(self, gate, outcome):
        """For the slot of the latest pass, if the gate recurs. Returns whether the signal counts."""
        if self.may_start(gate):
            self.serve(gate)
        if gate.recurs and gate.outcome == "skipped" and not gate.signal:
            raise Refused
        if gate.outcome or gate.signal or (gate.waits_for and gate.retry_at <= self.now):
            return False
        gate.signal = outcome
        if gate.waits_for:
            gate.retry_at = min(gate.retry_at, self.now)
        if self.may_start(gate):
            self.serve(gate)
        return True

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
        self.reopen_followers(step)

    def reopen_followers(self, step):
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
        job.request = job.signal = None
        if job.run:
            job.run.must_stop = True
        if job.recurs and not (job.decided or job.outcome):
            job.sits_out = job.sits_out or "cancelled"
        elif not (job.run or job.outcome):
            job.forget_attempts()
            job.end("cancelled")
