"""The jobs and runs of the model in flows.py: what each holds, and what follows from that alone."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

GRACE = timedelta(minutes=1)
RETRY_DELAY = timedelta(seconds=10)
SNOOZE = timedelta(seconds=10)
GATE_TIMEOUT = timedelta(seconds=60)
NEVER = datetime(9999, 1, 1, tzinfo=UTC)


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
    is_gate: bool = False
    spawner: "Job" = None
    spawned_for: datetime = None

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

    waits_for: str = None  # "snooze", "signal" or "children". retry_at then says until when
    long_slot: datetime = None  # the slot whose work has become long, until that is done or replaced
    children: list = field(default_factory=list)  # those that have not all ended well yet
    stops_children: bool = False
    signal: str = None  # how a signal that it has yet to take will end it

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
    def is_long(self):
        return self.has_started and self.long_slot == self.slot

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
        if self.waits_for and not self.request:
            return "resume"
        if self.request or self.is_requeued:
            return "requeue"
        return "retry" if self.retry_at else "after" if self.parents else "schedule"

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
        self.stops_children |= self.waits_for == "children"
        self.waits_for = None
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
        self.signal = self.signal if decided else None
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
