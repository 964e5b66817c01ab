"""The diagram in docs/states.md shows exactly the transitions that the engine makes."""

import re
from datetime import timedelta
from pathlib import Path

from support.model.edits import EDITS, edit
from support.model.job import STATES
from support.model.stories import SITUATIONS, TIMEOUT, a_long_pause, a_request, jobs_in_state, nothing
from support.model.trial import Trial

PAGE = Path(__file__).parents[2] / "docs/states.md"
NO_ROW = "[*]"


def drawn_transitions():
    [diagram] = re.findall(r"```mermaid\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    arrows = re.findall(r"(\S+) --> (\S+): (.+)", diagram)
    assert len(arrows) == diagram.count("-->"), "an arrow has no label"
    return {
        (state, event, after)
        for before, after, events in arrows
        for state in (STATES if before == "job" else [before])
        for event in events.split(", ")
    }


def event_of(change):
    """The diagram's name for an edit. An edit that should never change the state keeps its own name."""
    match change.name, change.value:
        case "execute_at", time:
            return "withdraw" if time is None else "requeue"
        case "status", status:
            return {"pending": "restart", "running": "mark running"}.get(status, "cancel")
        case "enabled", enabled:
            return "resume" if enabled else "pause"
        case "schedule" | "next_due_at" | "misfire", _:
            return "reschedule"
    return {"last_executed_at": "mark done", "unschedule": "delete"}.get(change.name, change.name)


def claim(trial, runs):
    trial.move_clock(10)  # the retry is due by then, and a live run keeps its lease
    trial.scan()


def success(trial, runs):
    trial.finish_many(runs, [None] * len(runs))


def failure(trial, runs):
    trial.finish_many(runs, ["boom"] * len(runs))


def timeout(trial, runs):
    trial.move_clock(TIMEOUT.total_seconds())
    failure(trial, runs)


def lost_lease(trial, runs):
    trial.move_clock(60)
    trial.scan(max_jobs=0)


def hand_back(trial, runs):
    trial.hand_back(runs)


RUNNERS_EVENTS = {
    "claim": claim,
    "success": success,
    "failure": failure,
    "timeout": timeout,
    "lost lease": lost_lease,
    "hand-back": hand_back,
    "snooze": lambda trial, runs: trial.decide(runs, "snoozed"),
    "continuation": lambda trial, runs: trial.decide(runs, "continued"),
    "skip": lambda trial, runs: trial.decide(runs, "skipped"),
}


class Observer:
    def __init__(self, db):
        self.trial = Trial(db)
        self.seen = set()

    def states(self, jobs):
        states = dict(self.trial.db.rows("select id, wake._state(j) from wake.jobs j"))
        assert states == {job.id: job.state for job in self.trial.model.existing_jobs()}
        assert not any(job.schedule and job.state == "finished" for job in jobs)
        return [states.get(job.id, NO_ROW) for job in jobs]

    def watch(self, jobs, events, action, *args):
        before = self.states(jobs)
        action(*args)
        self.seen |= {step for step in zip(before, events, self.states(jobs), strict=True) if step[0] != step[2]}

    def try_inserting(self, schedule):
        jobs = self.trial.insert(schedule=schedule)
        self.seen.add((NO_ROW, "insert", *self.states(jobs)))

    def try_every_edit(self, jobs, suffix=""):
        events = [event_of(change) + (suffix if change.name != "unschedule" else "") for change in EDITS]
        self.watch(jobs, events, self.trial.edit, *zip(jobs, EDITS, strict=True))

    def try_every_event_of_runners(self, schedule, state):
        """On three jobs: a plain one, one with no retry left, and one with a request waiting."""
        for event, happen in RUNNERS_EVENTS.items():
            jobs = jobs_in_state(self.trial, schedule, state, 3, timeout=TIMEOUT)
            self.trial.edit((jobs[1], edit("max_retries", 0)), (jobs[2], edit("execute_at", timedelta(minutes=5))))
            self.watch(jobs, [event] * 3, happen, self.trial, self.trial.model.runs)

    def try_giving_back(self, schedule, state):
        """The model knows nothing of this, since a claim that is undone leaves nothing to compare."""
        db = self.trial.db
        jobs_in_state(self.trial, schedule, state)
        self.trial.move_clock(10)
        [run] = db.scan()
        before = db.value("select wake._state(j) from wake.jobs j")
        db.execute("update wake._leases set runner = wake._work_name(), owner = session_user")
        assert db.value("select wake._work_release(%s, 'another command')", run.run_id)
        assert db.value("select wake._state(j) from wake.jobs j") == state
        self.seen.add((before, "give back", state))


def test_the_engine_makes_every_transition_that_is_drawn_and_no_other(db):
    observer = Observer(db)
    trial = observer.trial
    for schedule, state in SITUATIONS:
        observer.try_every_event_of_runners(schedule, state)
        for twist in (nothing, a_request, a_long_pause):
            jobs = jobs_in_state(trial, schedule, state, len(EDITS))
            twist(trial, jobs)
            observer.try_every_edit(jobs)
        if state in ("waiting", "retrying", "recovering", "resuming"):
            observer.try_giving_back(schedule, state)
        if state == "waiting":
            observer.try_inserting(schedule)
            jobs = jobs_in_state(trial, schedule, state, len(EDITS))
            trial.edit_all(jobs, edit("status", "running"))
            observer.try_every_edit(jobs, suffix=" (no run)")

    assert observer.seen == drawn_transitions()
