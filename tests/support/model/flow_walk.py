"""A random walk over random flows. It takes each step in the database and in flows.py, and compares the two."""

import contextlib
import json
from collections import Counter
from datetime import timedelta

from psycopg.errors import InvalidParameterValue, ObjectNotInPrerequisiteState

from support.model.edits import Refused
from support.model.flow_job import GATE_TIMEOUT, SNOOZE, Job, next_hour
from support.model.flows import Flows
from support.model.trial import PREPARE, START, Disagreement, Trial

QUEUES = ["default", "narrow"]


def label(job):
    return job.name or str(job.id)


class FlowWalk:
    def __init__(self, db, random):
        self.db = db
        self.random = random
        self.seen = Counter()  # what the walks have come across
        self.model = Flows(START)
        db.execute(PREPARE + "; update wake.settings set retention = '30 minutes'")
        db.conn.prepare_threshold = 2

    def take(self, steps):
        self.start_again()
        actions = [self.scan] * 8 + [self.end_a_run] * 10 + [self.requeue] * 4 + [self.resume, self.add_one_off] * 2
        actions += [self.cancel, self.pause, self.delete, self.add_step, self.set_parents, self.set_limit, self.wait]
        actions += [self.enqueue_with_key, self.move_job, self.requeue_and_withdraw, self.signal, self.signal]
        for _ in range(steps):
            self.move_clock(self.random.choice([0, 1, 5]))
            self.random.choice(actions)()
            self.compare()
        self.play_out()

    def start_again(self):
        self.model = Flows(START)
        self.story = []
        self.move_clock(0)
        self.db.execute("delete from wake.jobs; delete from wake.queues; delete from wake.history")
        hourly = self.random.random() < 0.5
        self.model.is_manual, self.keys = not hourly, {}
        with self.db.conn.transaction():
            root = self.new_job(name="root", recurs=True, due_at=next_hour(START) if hourly else None)
            self.create(root, "wake.schedule", schedule="0 * * * *" if hourly else "@manual")
            for _ in range(self.random.randint(1, 5)):
                self.add_step()
        self.model.decide_steps()
        self.requeue(root)
        self.compare()

    def play_out(self):
        """With nothing in its way, every pass ends, and so does every one-off."""
        model = self.model
        self.db.execute("delete from wake.queues")
        model.limits.clear()
        for job in model.jobs:
            if not job.enabled:
                self.resume(job)
                self.compare()
        for _ in range(100):
            if not model.runs and not model.pass_is_live and all(job.outcome for job in model.jobs):
                return self.compare_at_rest()
            self.move_clock(30)
            self.scan()
            while model.runs:
                self.end_a_run()
                self.compare()
        self.expect("jobs that never end", [label(job) for job in model.jobs if not job.outcome], [])

    # Comparing

    def note(self, text):
        self.story.append(f"{self.model.now:%d %H:%M:%S} {text}")

    def expect(self, what, found, expected):
        if found != expected:
            steps = "\n".join(self.story)
            raise Disagreement(f"{what}: the engine has {found!r}, and the model {expected!r}\nafter\n{steps}")

    def compare(self):
        model = self.model
        model.decide_steps()
        states = dict(self.db.rows("select id, state from wake.jobs j, wake.flow(j.id) f where f.job_id = j.id"))
        self.expect("the jobs", sorted(states), [job.id for job in model.jobs])
        for job in model.jobs:
            self.expect(f"wake.flow of {label(job)}", states[job.id], model.shown_state(job))
        self.seen.update(states.values())
        self.expect(
            "wake.due",
            [tuple(row) for row in self.db.rows("select job_id, cause, lane from wake.due")],
            [(job.id, job.cause, job.turn[0]) for job in model.due()],
        )
        must_stop = self.db.value("select wake.heartbeat(%s::bigint[], '100 days')", [run.id for run in model.runs])
        expected = [run.id for run in model.runs if run.must_stop or run.job not in model.jobs]
        self.expect("the runs that must stop", sorted(must_stop), sorted(expected))

    def compare_at_rest(self):
        listed = self.db.column("select job_id from wake.flow('root')")
        self.expect("the jobs of wake.flow", sorted(listed), [job.id for job in self.model.members])
        for job in self.model.members:
            late = [label(parent) for parent in job.parents if listed.index(parent.id) > listed.index(job.id)]
            self.expect(f"parents that wake.flow lists after {label(job)}", late, [])
        query = "select detail from wake.problems where problem in ('blocked', 'broken_flow', 'cannot_run')"
        self.expect("problems", self.db.column(query), [])

    def edit(self, change, query, *values):
        """A user's edit, which the model and the engine must both accept or both refuse."""
        self.note(query % values)
        refusal = None
        try:
            self.db.execute(query, *values)
        except (InvalidParameterValue, ObjectNotInPrerequisiteState) as error:
            refusal = error.diag.message_primary
            self.note(f"refused: {refusal}")
            self.seen["refused"] += 1
        try:
            change()
        except Refused:
            self.expect("whether it is refused", refusal is not None, True)
        else:
            self.expect("whether it is refused", refusal, None)

    # What runners and the clock do

    def move_clock(self, seconds):
        self.model.now += timedelta(seconds=seconds)
        Trial.set_clock(self.db, self.model.now)

    def wait(self):
        self.move_clock(self.random.choice([30, 3600]))

    def scan(self, max_jobs=None):
        model = self.model
        max_jobs = self.random.choice([1, 2, 10]) if max_jobs is None else max_jobs
        rows = self.db.scan(max_jobs, lease="100 days")
        self.note(f"scan({max_jobs}) gives {[row.name or row.job_id for row in rows]}")
        runs = model.scan(max_jobs)
        self.expect("the order of claims", [row.job_id for row in rows], [run.job.id for run in runs])
        for row, run in zip(rows, runs, strict=True):
            run.id = row.run_id
            found = row.cause, row.attempt, row.scheduled_for
            self.expect(f"the run of {label(run.job)}", found, (run.cause, run.attempt, run.pass_at))
            Trial.expect_key(self, row, run.work)
            if row.cause == "after":
                open_parents = [label(parent) for parent in run.job.parents_in_pass if not parent.outcome]
                self.expect(f"the parents of {label(run.job)} that have not ended", open_parents, [])
            self.seen[run.cause] += 1

        left = self.db.column("select id from wake.jobs")
        for job in [job for job in model.jobs if job.id not in left]:
            self.note(f"{job.id} is pruned")
            self.expect(f"whether {job.id} may be pruned", True, job.is_finished and not model.is_needed(job))
            self.expect(f"whether {job.id} may be reopened", False, model.may_be_reopened(job) or model.is_awaited(job))
            model.jobs.remove(job)
            self.seen["pruned"] += 1

    def end_a_run(self):
        if not self.model.runs:
            return self.scan()
        run = self.random.choice(self.model.runs)
        result = self.random.choice(["succeeded"] * 6 + ["failed"] * 2 + ["lost", "handed back", "snoozed", "skipped"])
        if result == "skipped" and not (run.job.recurs or run.job.parents or run.job.spawner):
            result = "snoozed"  # wake.flow shows a one-off that is in no flow by its status
        if result == "succeeded" and not run.job.spawner and not run.job.is_gone and self.random.random() < 0.25:
            return self.spawn(run)
        self.note(f"the run of {label(run.job)}: {result}")
        if result == "lost":
            self.db.execute("select wake.heartbeat(%s::bigint[], '0')", [run.id])
            self.db.execute("select wake.recover()")
        elif result == "handed back":
            self.db.execute("select wake.hand_back(%s::bigint[], 'stopped')", [run.id])
        elif result in ("snoozed", "skipped"):
            ending = json.dumps({"status": result, "delay": SNOOZE.seconds})
            self.db.execute("select wake.finish(%s, ending => %s)", run.id, ending)
        else:
            error = "boom" if result == "failed" else None
            self.db.execute("select wake.finish_many(%s::bigint[], %s::text[])", [run.id], [error])
        self.model.end_run(run, result)

    def spawn(self, run):
        children = [self.new_job(spawner=run.job, spawned_for=run.pass_at, due_at=self.model.now) for _ in range(2)]
        with self.db.conn.transaction():
            self.db.execute(f"set local wake.run_id = {run.id}")
            for child in children:
                query = "select wake.spawn('select 1', queue => %s, priority => %s, max_retries => %s)"
                child.id = self.db.value(query, child.queue, child.priority, child.max_retries)
                self.model.add(child)
            self.db.execute("select wake.finish(%s)", run.id)
        self.note(f"the run of {label(run.job)} spawns {[child.id for child in children]}")
        self.model.end_run(run, "succeeded", children)

    # What users do

    def signal(self):
        model = self.model
        gates = [job for job in model.jobs if job.is_gate and job.sits_out != "new"]
        if gates:
            gate, outcome = self.random.choice(gates), self.random.choice(["succeeded", "succeeded", "failed"])
            before = self.db.value("select count(*) from wake.events where event = 'signalled'")
            values = label(gate), "no" if outcome == "failed" else None, model.pass_at if gate.recurs else None
            counted = []
            self.edit(
                lambda: counted.append(model.give_signal(gate, outcome)),
                "select wake.signal(%s, null, %s, %s)",
                *values,
            )
            signals = self.db.value("select count(*) from wake.events where event = 'signalled'") - before
            self.expect("whether the signal counts", signals, sum(counted))

    def any_job(self):
        return self.random.choice(self.model.jobs)

    def some_parents(self, recurs):
        candidates = [job for job in self.model.jobs if job.recurs == recurs and not job.spawner]
        return self.random.sample(candidates, min(len(candidates), self.random.choice([1, 1, 2, 3])))

    def new_job(self, **values):
        choice = self.random.choice
        usual = {"queue": choice(QUEUES), "priority": choice([0, 0, -1, 5]), "max_retries": choice([0, 0, 2])}
        if values.get("parents"):
            usual["run_when"] = choice(["succeeded", "succeeded", "failed", "always"])
            usual["is_gate"] = self.random.random() < 0.2
        return Job(**usual | values)

    def call(self, job, function, **arguments):
        arguments |= {name: getattr(job, name) for name in ("name", "queue", "priority", "max_retries", "run_when")}
        arguments["after"] = [label(parent) for parent in job.parents] or None
        arguments |= {"kind": "wake.gate", "timeout": GATE_TIMEOUT} if job.is_gate else {"command": "select 1"}
        named = ", ".join(f"{name} => %s" for name in arguments)
        job_id = self.db.value(f"select {function}({named})", *arguments.values())
        self.note(f"{function}({', '.join(f'{name}={value}' for name, value in arguments.items() if value)}): {job_id}")
        return job_id

    def create(self, job, function, **arguments):
        job.id = self.call(job, function, **arguments)
        self.model.add(job)

    def add_step(self):
        name = f"step{len(self.story)}"
        self.create(self.new_job(name=name, recurs=True, parents=self.some_parents(recurs=True)), "wake.schedule")

    def add_one_off(self):
        parents = self.some_parents(recurs=False) if self.random.random() < 0.7 else []
        self.create(self.new_job(parents=parents, due_at=None if parents else self.model.now), "wake.enqueue")

    def enqueue_with_key(self):
        at = self.model.now + timedelta(seconds=self.random.choice([0, 0, 20]))
        job = self.new_job(key="digest", queue="default", due_at=at)
        waiting = next((other for other in self.model.sharing_key(job) if other.is_yet_to_start), None)
        replace = self.random.random() < 0.5 and not (waiting and waiting.request)
        arguments = {"at": at, "dedupe_key": job.key, "on_conflict": "replace" if replace else "keep"}
        if waiting:
            self.expect("the job that enqueue returns", self.call(job, "wake.enqueue", **arguments), waiting.id)
            self.model.enqueue_again(waiting, at, replace, job.priority)
            self.seen["deduplicated"] += 1
        else:
            self.create(job, "wake.enqueue", **arguments)

    def set_parents(self):
        if (step := self.any_job()).parents:
            parents = self.some_parents(step.recurs)
            query = "update wake.jobs set after = %s where id = %s"
            self.edit(lambda: self.model.set_parents(step, parents), query, list(map(label, parents)), step.id)

    def move_job(self):
        if not (job := self.any_job()).key:
            job.queue, job.priority = self.random.choice(QUEUES), self.random.choice([0, -1, 5])
            query = "update wake.jobs set queue = %s, priority = %s where id = %s"
            self.edit(lambda: None, query, job.queue, job.priority, job.id)

    def set_limit(self):
        queue, limit = self.random.choice(QUEUES), self.random.choice([None, 1, 1, 2])
        paused = self.random.random() < 0.2
        query = """insert into wake.queues values (%s, %s, %s)
                   on conflict (name) do update set max_running = excluded.max_running, paused = excluded.paused"""
        self.edit(lambda: self.model.limits.update({queue: 0 if paused else limit}), query, queue, limit, paused)

    def manage(self, verb, job, change, *arguments):
        self.edit(lambda: change(job, *arguments), f"select wake.{verb}(%s)", label(job))

    def requeue(self, job=None):
        self.manage("requeue", job or self.any_job(), self.model.requeue)

    def requeue_and_withdraw(self):
        """That puts a job and its flow back as they were, so the model has nothing to do."""
        job = self.any_job()
        followers = [other for other in self.model.jobs if other.follows(job) or other.follows_in_pass(job)]
        if job.request or job.spawner or job.sits_out == "new" or not all(follower.outcome for follower in followers):
            return
        if any(follower.signal for follower in followers):  # the requeue discards it for good
            return
        self.note(f"{label(job)} is requeued, and that is withdrawn")
        with contextlib.suppress(InvalidParameterValue, ObjectNotInPrerequisiteState):
            self.db.execute("select wake.requeue(%s)", job.id)
            self.db.execute("update wake.jobs set execute_at = null where id = %s", job.id)
            self.seen["withdrawn"] += 1

    def cancel(self):
        self.manage("cancel", self.any_job(), self.model.cancel)

    def pause(self):
        self.manage("pause", self.any_job(), self.model.set_enabled, False)

    def resume(self, job=None):
        paused = [job for job in self.model.jobs if not job.enabled]
        self.manage("resume", job or self.random.choice(paused or self.model.jobs), self.model.set_enabled, True)

    def delete(self):
        if not (job := self.any_job()).is_root:
            self.manage("unschedule", job, self.model.delete)
            self.scan(0)  # if the pass waited only for that step, it is the next scan that ends it
