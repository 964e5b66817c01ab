"""One job, as docs/jobs.md and docs/states.md describe it."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim

SECOND = timedelta(seconds=1)
MINUTE = timedelta(minutes=1)
PERIODS = {"every 90 seconds": timedelta(seconds=90)}
UNPARSEABLE = "61 * * * *"
FREE_HAND_BACKS = 3
DELAY = timedelta(seconds=10)  # of each snooze and continuation
PATIENCE = timedelta(seconds=25)  # each snooze's give_up_after
STATES = ("waiting", "running", "stopping", "retrying", "recovering", "resuming", "finished")

# The columns of wake.jobs that the model predicts.
COLUMNS = (
    *("schedule", "timezone", "command", "enabled", "timeout", "max_retries", "misfire"),
    *("status", "next_due_at", "execute_at", "retries", "last_executed_at", "last_succeeded_at", "last_error"),
)


class AnyText:
    """Stands for an error that the engine puts in its own words."""

    def __eq__(self, other):
        return isinstance(other, str | AnyText)

    def __repr__(self):
        return "<any text>"


def earliest(*times):
    return min(filter(None, times), default=None)


def has_come(time, now):
    return time is not None and time <= now


@dataclass
class Occurrence:
    scheduled_for: datetime | None = None  # None if the job was only marked as running
    hand_backs: int = 0
    next_attempt_at: datetime | None = None
    work: object = field(default_factory=object)  # stands for its idempotency key
    is_edited: bool = False  # the command has changed since its first attempt
    is_long: bool = False  # one of its runs has snoozed or continued
    checkpoint: int | None = None
    snoozed_since: datetime | None = None
    error: object = None  # that with which it was given up

    def again(self):
        """The same work, with all its attempts."""
        work = object() if self.is_edited else self.work
        return replace(self, hand_backs=0, next_attempt_at=None, work=work, is_edited=False, error=None)


@dataclass
class Replaced:
    """What a request has taken the place of."""

    state: str | None = None
    ending: str | None = None
    retries: int | None = None
    is_only_time: bool = False


@dataclass
class Run:
    job_id: int
    cause: str | None = None
    scheduled_for: datetime | None = None
    attempt: int | None = None
    started_at: datetime | None = None
    timeout: timedelta | None = None
    id: int | None = None
    lease_ends: datetime | None = None
    status: str = "running"
    finished_at: datetime | None = None
    error: object = None
    output: str | None = None
    handed_back: bool = False
    rolled_back: bool = False
    work: object = None
    continues: bool = False  # it saves its own id as its checkpoint
    gives_up: bool = False
    committed_at: datetime | None = None  # when its effects committed, if it is a SQL job's run

    @property
    def is_live(self):
        return self.finished_at is None

    def is_past_timeout(self, now):
        return self.timeout is not None and now - self.started_at >= self.timeout


@dataclass
class Job:
    id: int
    schedule: str | None = None
    timezone: str = "UTC"
    command: str = "select 1"
    enabled: bool = True
    timeout: timedelta | None = None
    max_retries: int = 3
    misfire: str = "once"
    next_due_at: datetime | None = None
    retries: int = 0
    last_executed_at: datetime | None = None
    last_succeeded_at: datetime | None = None
    last_error: object = None

    state: str = "waiting"
    ending: str | None = None  # how a finished one-off ended
    request: datetime | None = None
    replaced: Replaced = field(default_factory=Replaced)
    occurrence: Occurrence | None = None  # a waiting job has one if a request has replaced its retry
    unfinished: Occurrence | None = None  # its last one, if that did not succeed
    was_tried_again: bool = False  # the last run kept an earlier slot
    last_run_ended_at: datetime | None = None
    run: Run | None = None  # the run that has yet to be settled
    has_new_time: bool = False  # a one-off whose next_due_at was written during its occurrence
    found_unparseable: bool = False
    events: list = field(default_factory=list)  # those since the last comparison

    # What the public columns show

    @property
    def is_running(self):
        return self.state in ("running", "stopping")

    @property
    def status(self):
        return "running" if self.is_running else self.ending if self.state == "finished" else "pending"

    @property
    def execute_at(self):
        return earliest(self.request, self.occurrence.next_attempt_at if self.state == "recovering" else None)

    @property
    def scheduled_for(self):
        return self.occurrence and self.occurrence.scheduled_for

    @property
    def is_long(self):
        return bool(self.occurrence and self.occurrence.is_long)

    # Slots

    def slot_after(self, time, phase=None):
        """An interval keeps in step with `phase`, which is any one of its slots."""
        if self.schedule == UNPARSEABLE:
            return None
        if period := PERIODS.get(self.schedule):
            phase = phase or time
            return phase if phase > time else time + period - (time - phase) % period
        return next(CronSim(self.schedule, time.astimezone(ZoneInfo(self.timezone)))).astimezone(UTC)

    def slot_comes_by(self, time):
        slots_wait = self.schedule is None or self.misfire == "all" or self.found_unparseable or self.is_long
        return not slots_wait and has_come(self.next_due_at, time)

    def note_unparseable(self, now):
        if not self.found_unparseable:
            self.events.append("invalid_schedule")
        self.found_unparseable = True
        self.next_due_at = now + MINUTE

    def adopt(self, now):
        if self.next_due_at is None:
            self.events.append("adopted")
        if self.schedule == UNPARSEABLE:
            self.note_unparseable(now)
        elif self.schedule:
            self.next_due_at = self.slot_after(now)
        else:
            self.next_due_at = self.scheduled_for or self.execute_at or now + MINUTE

    def take_slot(self, now):
        """Moves past the slot that is due. Returns the slot to serve, which is None if all are skipped."""
        slot = served = self.next_due_at
        if self.schedule == UNPARSEABLE:
            return self.note_unparseable(now)
        grace = MINUTE
        if self.was_tried_again:
            grace += max(filter(None, [slot, self.last_run_ended_at, self.last_succeeded_at])) - slot
        if self.misfire == "skip" and now - slot > grace:
            self.events.append("skipped")
            served = self.slot_after(now - grace - SECOND, slot)  # the clock moves in whole seconds
        self.next_due_at = self.slot_after(slot if self.misfire == "all" else now, slot)
        return served if served <= now else None

    # Starting

    def turn(self, now):
        """The job's lane, the time since which it has stood there, and its cause. None unless it is ready."""
        if not self.enabled or self.status != "pending":
            return None
        if has_come(self.execute_at, now):
            return 1, self.execute_at, "recovery" if self.state == "recovering" else "requeue"
        if self.state in ("retrying", "resuming") and self.occurrence.next_attempt_at <= now:
            return 2, self.occurrence.next_attempt_at, "retry" if self.state == "retrying" else "resume"
        keeps_its_time = not self.found_unparseable if self.schedule else self.request is None
        if self.state == "waiting" and not self.occurrence and keeps_its_time and has_come(self.next_due_at, now):
            return 2, self.next_due_at, "schedule"
        return None

    def would_run(self, now):
        return deepcopy(self).claim(now) is not None

    def claim(self, now):
        """Returns the new run, or None if the job moves on without one."""
        _, since, cause = self.turn(now)
        if cause in ("retry", "recovery", "resume"):
            if cause == "recovery" and has_come(self.request, self.occurrence.next_attempt_at):
                self.request = None
        elif cause == "requeue" and (kept := self.occurrence or self.unfinished):
            self.occurrence = kept.again()
            self.request, self.retries, self.unfinished, self.was_tried_again = None, 0, None, True
        elif self.schedule is None and self.unfinished and self.unfinished.is_long:
            self.occurrence, self.unfinished, self.was_tried_again = self.unfinished.again(), None, False
        else:
            slot_is_due = self.schedule and not self.found_unparseable and has_come(self.next_due_at, now)
            slot = self.take_slot(now) if slot_is_due else None
            self.was_tried_again = False
            if cause == "requeue":
                self.request, self.retries = None, 0
            elif self.schedule and slot is None:
                return None
            self.occurrence, self.has_new_time = Occurrence(slot or since), False
            if self.unfinished:
                self.events += ["discarded"] * (self.unfinished.checkpoint is not None)
                self.unfinished.is_long, self.unfinished.checkpoint = False, None

        self.replaced = Replaced()
        if self.schedule is None and not self.has_new_time:
            self.next_due_at = earliest(self.next_due_at, now)
        attempt = 1 + self.retries + min(self.occurrence.hand_backs, FREE_HAND_BACKS)
        self.state, self.run = "running", Run(self.id, cause, self.scheduled_for, attempt, now, self.timeout)
        self.run.work = self.occurrence.work
        return self.run

    # Ending

    def settle(self, run, now):
        self.run, self.last_error, self.replaced = None, run.error, Replaced()
        self.last_run_ended_at = run.finished_at or self.last_run_ended_at
        if run.status != "lost":
            self.last_executed_at = run.started_at
        self.note_progress(run)
        if run.status in ("snoozed", "continued") and self.state != "stopping":
            self.state, self.last_error = "resuming", self.unfinished and self.unfinished.error
            return None
        if run.status in ("succeeded", "skipped") and self.occurrence.checkpoint and has_come(self.request, now):
            self.request = None  # it has joined this work
        if run.status == "skipped":
            self.unfinished, self.retries = None, 0
            return self.close("cancelled")
        if run.status == "succeeded":
            self.last_succeeded_at, self.retries = run.finished_at, 0
            return self.close("succeeded")
        if self.state == "stopping":
            return self.close("cancelled", is_dropped=True)

        must_not_repeat = self.max_retries == 0 and not run.rolled_back
        is_free = run.handed_back and self.occurrence.hand_backs < FREE_HAND_BACKS and not must_not_repeat
        retry_at = now + min(timedelta(seconds=10) * 2**self.retries, timedelta(hours=1))
        if run.gives_up or (not is_free and self.retries >= self.max_retries):
            self.events.append("gave_up")
            self.unfinished = None
            self.close("failed")
        elif run.status in ("lost", "timed_out"):
            self.events.append("recovered")
            self.state, self.occurrence.next_attempt_at = "recovering", now
            if self.scheduled_for is None:
                self.occurrence.scheduled_for, self.was_tried_again = self.execute_at, False
            self.retries += not is_free
            self.occurrence.hand_backs += run.handed_back
        elif has_come(self.request, retry_at):
            self.replaced = Replaced("retrying", retries=self.retries + 1)
            self.state, self.occurrence.next_attempt_at, self.retries = "waiting", retry_at, 0
        elif self.slot_comes_by(retry_at):
            self.events.append("gave_up")
            self.close("failed")
        else:
            self.state, self.occurrence.next_attempt_at = "retrying", retry_at
            self.retries += 1

    def note_progress(self, run):
        occurrence = self.occurrence
        if run.status == "snoozed":
            occurrence.is_long, occurrence.snoozed_since = True, occurrence.snoozed_since or run.finished_at
            occurrence.next_attempt_at = min(run.finished_at + DELAY, occurrence.snoozed_since + PATIENCE)
        elif run.status == "continued":
            self.retries = 0
            self.occurrence = Occurrence(
                self.scheduled_for, 0, run.finished_at + DELAY, is_long=True, checkpoint=run.id
            )
        elif run.status != "lost":
            occurrence.snoozed_since = None

    def close(self, ending, is_dropped=False):
        """The occurrence is over. A one-off is finished, unless someone has asked for it again."""
        if is_dropped and self.is_long and ending != "succeeded" and self.last_error is None:
            self.last_error = "cancelled"
        ends_here = self.schedule is None and not self.has_new_time
        if ends_here:
            self.next_due_at = self.request
        retries = self.retries
        self.start_afresh(ending)
        if ends_here and self.request:
            self.replaced = Replaced(ending=ending)
        elif ends_here:
            self.state, self.ending, self.retries = "finished", ending, retries

    def start_afresh(self, ending):
        if ending == "succeeded":
            self.unfinished = None
        elif self.scheduled_for:
            self.occurrence.snoozed_since = None
            self.occurrence.error = self.last_error if ending == "failed" else None
            self.unfinished = self.occurrence if self.last_error is not None else None
        self.state, self.occurrence, self.retries, self.has_new_time = "waiting", None, 0, False
        self.replaced = Replaced()
