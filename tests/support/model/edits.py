"""Each edit that a user can make: its SQL, the values to try, and what it should do to the job."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta

from support.model.job import MINUTE, SECOND, Occurrence, Replaced, earliest, has_come


class Refused(Exception):
    """The edit should raise an error, and change nothing."""


@dataclass(frozen=True)
class Edit:
    name: str
    sql: str
    effect: Callable
    value: object = None  # a timedelta stands for that long from now

    def __repr__(self):
        if isinstance(self.value, timedelta):
            return f"{self.name} = now {self.value.total_seconds():+.0f} s"
        return f"{self.name} = {self.value}" if self.sql.startswith("update") else self.name

    def value_at(self, now):
        return now + self.value if isinstance(self.value, timedelta) else self.value

    def apply(self, job, now):
        before = replace(job)
        self.effect(job, now, self.value_at(now))
        if job == before or job.state == "deleted":
            return
        slot = before.next_due_at
        had_come = before.schedule and not before.found_unparseable and has_come(slot, now)
        if had_come and self.name != "last_executed_at" and not (job.schedule and has_come(job.next_due_at, slot)):
            job.events.append("skipped")  # no slot vanishes in silence

        if job.state == "retrying":
            next_attempt_at = job.occurrence.next_attempt_at
        else:
            next_attempt_at = job.state == "waiting" and job.occurrence and job.request > now and job.request
        if next_attempt_at and job.slot_comes_by(next_attempt_at):
            job.events.append("gave_up")
            job.start_afresh("failed")


EDITS = []


def function(effect):
    """Adds a call of the SQL function of the same name."""
    EDITS.append(Edit(effect.__name__, f"select wake.{effect.__name__}(%(id)s::bigint)", effect))
    return effect


def column(*values):
    """Adds an UPDATE of the column of the same name, for each value."""

    def add(effect):
        name = effect.__name__

        def if_changed(job, now, value):
            if value != getattr(job, name):
                effect(job, now, value)

        sql = f"update wake.jobs set {name} = %(value)s where id = %(id)s"
        EDITS.extend(Edit(name, sql, if_changed, value) for value in values)
        return effect

    return add


def edit(name, value=None):
    return replace(next(known for known in EDITS if known.name == name), value=value)


def seconds(*amounts):
    return [timedelta(seconds=amount) for amount in amounts]


def give_it_a_time(job, now):
    if job.schedule is None:
        job.next_due_at = job.scheduled_for or job.execute_at or now
        job.replaced.is_only_time |= bool(job.request and not job.scheduled_for)


def find_the_next_slot(job, after, known=None):
    job.next_due_at = known if known and known > after else job.slot_after(after, known)
    job.found_unparseable &= job.next_due_at is None


def request(job, now, at):
    was_finished = job.state == "finished"
    if at != job.request or job.state == "recovering":
        job.events.append("requeued")
    job.request = at
    if not job.is_running and job.state != "resuming":
        replaced = job.replaced
        replaced.retries = job.retries if replaced.retries is None else replaced.retries
        replaced.state = job.state if job.state in ("retrying", "recovering") else replaced.state
        replaced.ending = job.ending if was_finished else replaced.ending
        job.state, job.retries = "waiting", 0
    if was_finished:
        give_it_a_time(job, now)


def withdraw(job):
    """The job is as it was before its request."""
    replaced = job.replaced
    is_plain_one_off = job.state == "waiting" and not job.occurrence and not job.schedule
    if is_plain_one_off and replaced.is_only_time and not replaced.ending:
        raise Refused
    job.request, job.replaced = None, Replaced()
    if job.state == "waiting":
        job.state, job.retries = replaced.state or "waiting", replaced.retries or job.retries
    if is_plain_one_off and replaced.ending:
        job.state, job.ending, job.next_due_at = "finished", replaced.ending, None


def stop(job, ending):
    job.request, job.has_new_time, job.replaced = None, False, Replaced()
    job.unfinished = None if ending == "succeeded" else job.unfinished
    if job.run:
        job.state = "stopping"
        job.next_due_at = job.next_due_at if job.schedule else job.scheduled_for
    else:
        job.retries = 0
        job.close(ending, is_dropped=True)


@function
def pause(job, now, _):
    if job.enabled:
        job.events.append("paused")
        job.enabled = False


@function
def resume(job, now, _):
    if job.enabled:
        return
    job.events.append("resumed")
    job.enabled = True
    if job.schedule is None:
        return
    missed_a_slot = has_come(job.next_due_at, now)
    if missed_a_slot or job.next_due_at is None:
        within_grace = missed_a_slot and not job.found_unparseable
        find_the_next_slot(job, now - MINUTE - SECOND if within_grace else now, job.next_due_at)
    if job.state in ("retrying", "recovering") and not job.is_long:
        overdue = now - job.occurrence.next_attempt_at
        if overdue > timedelta(hours=24) or (missed_a_slot and overdue >= timedelta()):
            job.events.append("gave_up")
            job.start_afresh("failed")


@function
def requeue(job, now, _):
    if not job.enabled:
        raise Refused
    if job.state == "recovering" or not has_come(job.request, now):
        request(job, now, earliest(job.execute_at, now))


@function
def cancel(job, now, _):
    if job.state != "finished":
        stop(job, "cancelled")


@function
def unschedule(job, now, _):
    job.events.append("deleted")
    job.state = "deleted"


@column("pending", "running", "succeeded", "failed", "cancelled")
def status(job, now, value):
    if value in ("succeeded", "failed") and job.schedule:
        raise Refused
    if value == "running":
        job.state, job.occurrence, job.replaced = "running", job.occurrence or Occurrence(), Replaced()
    elif value == "pending":
        if job.run:
            job.state = "stopping"
        elif job.state == "running":  # it was only marked so
            job.occurrence = job.occurrence if job.scheduled_for else None
            job.state = "retrying" if job.occurrence else "waiting"
        request(job, now, earliest(job.request, now))
    else:
        return stop(job, value)
    if job.next_due_at is None:
        give_it_a_time(job, now)


@column(*seconds(-300, 0, 5, 600), None)
def execute_at(job, now, value):
    if value:
        request(job, now, value)
    elif job.request:
        withdraw(job)
    else:  # a recovery is dropped
        job.retries = 0
        job.close("cancelled", is_dropped=True)


@column(*seconds(-300, 5, 600), None)
def next_due_at(job, now, value):
    if value is None and job.schedule is None and job.state == "waiting" and not job.request:
        raise Refused
    job.next_due_at = value
    if job.schedule:
        if value is None:
            find_the_next_slot(job, now)
    elif value is None:
        job.has_new_time = False
        give_it_a_time(job, now)
    elif job.state == "finished":
        job.start_afresh("cancelled")
    elif job.state == "retrying":
        job.occurrence.next_attempt_at, job.has_new_time = value, False
    elif job.state == "resuming":
        job.occurrence.next_attempt_at = value
    elif job.state == "waiting" and not job.occurrence:
        job.replaced = Replaced()
    else:
        job.has_new_time = True


def slot_of_both(job, old, now):
    """The first slot that has come under the old schedule, and that the new one names too."""
    slot = None if old.found_unparseable or not old.schedule else old.next_due_at
    while has_come(slot, now) and slot - old.next_due_at < timedelta(days=1):
        if job.slot_after(slot - SECOND) == slot:
            return slot
        slot = old.slot_after(slot, slot)
    return None


@column("* * * * *", "every 90 seconds", None)
def schedule(job, now, value):
    if value is None and not job.request:
        raise Refused
    old = replace(job)
    job.schedule, job.has_new_time, job.found_unparseable = value, False, False
    if value:
        job.next_due_at = slot_of_both(job, old, now) or job.slot_after(now)
        if job.state == "finished":
            job.start_afresh("cancelled")
    else:
        give_it_a_time(job, now)


@column(*seconds(-7200, 7200))
def last_executed_at(job, now, value):
    job.last_executed_at = value
    if not has_come(job.next_due_at, value):
        return
    if job.schedule:
        job.next_due_at = job.slot_after(value, job.next_due_at)
    elif job.status == "pending" and job.execute_at is None:
        stop(job, "succeeded")


@column("once", "skip", "all")
def misfire(job, now, value):
    job.misfire = value


@column(0, 5)
def max_retries(job, now, value):
    job.max_retries = value


@column("select 2")
def command(job, now, value):
    job.command = value
    for occurrence in filter(None, [job.unfinished, job.occurrence]):
        occurrence.is_edited = bool(occurrence.scheduled_for)


@column(False, True)
def enabled(job, now, value):
    (resume if value else pause)(job, now, None)


@function
def dismiss(job, now, _):
    if job.last_error is not None:
        job.events.append("dismissed")
        job.last_error = job.unfinished = None
