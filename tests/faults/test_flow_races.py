"""Flows stay whole when several connections end, claim and edit their jobs at the same moment."""

import contextlib
from functools import partial
from random import Random

import pytest
from psycopg.errors import DeadlockDetected, InvalidParameterValue, ObjectNotInPrerequisiteState, SerializationFailure

from support.crowd import at_once, meanwhile
from support.effort import SEED, effort
from support.flows import drain, problems, states, step

pytestmark = pytest.mark.timeout(900)

ROUNDS = effort(6, 200)
REFUSALS = (InvalidParameterValue, ObjectNotInPrerequisiteState, DeadlockDetected, SerializationFailure)


@pytest.fixture
def diamond(db):
    db.execute("select wake.schedule('root', '@manual', 'select 1')")
    step(db, "left", "root")
    step(db, "right", "root")
    step(db, "join", "left", "right")


def succeed_as_a_sql_job(connection, run):
    connection.execute("select wake.succeed(%s)", run.run_id)


def succeed_as_a_handler(connection, run):
    connection.execute("select wake.finish_many(%s::bigint[])", [run.run_id])


@pytest.mark.parametrize("succeed", [succeed_as_a_sql_job, succeed_as_a_handler])
def test_two_parents_that_end_at_once_start_their_step_exactly_once(db, diamond, succeed):
    connections = [db.connect(), db.connect()]

    def end_and_scan(connection, run):
        succeed(connection, run)
        return drain(connection)

    for _ in range(ROUNDS):
        db.execute("select wake.requeue('root')")
        db.sweep()
        started = at_once(*(partial(end_and_scan, *pair) for pair in zip(connections, db.scan(), strict=True)))

        assert started[0] + started[1] + drain(db) == ["join"]


@pytest.mark.parametrize(
    "ending", ["wake.succeed({})", "wake.finish({})", "wake.finish({}, 'boom')", "wake.cancel('right')"]
)
def test_a_parent_that_ends_under_an_old_snapshot_leaves_no_step_undecided(db, diamond, ending):
    db.execute("update wake.jobs set run_when = 'always' where name = 'join'")
    db.execute("select wake.requeue('root')")
    db.sweep()
    runs = db.scan(1 if "cancel" in ending else 2)
    late = db.connect()
    late.execute("begin isolation level repeatable read; select from wake.jobs")
    db.finish(runs[0])

    statement = "select " + ending.format(runs[-1].run_id)
    assert commits(late, statement) or commits(late, f"begin; {statement}")

    assert drain(db) == ["join"]


def test_a_one_off_that_is_linked_while_its_parent_ends_runs_exactly_once(db):
    user = db.connect()
    for number in range(2 * ROUNDS):
        parent = db.insert(after=[str(db.insert().id)] if number % 2 else None)
        if number % 2:
            db.sweep()
        [run] = db.scan()

        at_once(partial(db.finish, run), partial(user.insert, name=f"step{number}", after=[str(parent.id)]))

        assert drain(db) == [f"step{number}"]


@pytest.mark.parametrize("sweeps_before", [0, 1, 2], ids=["the pass begins", "its parent ends", "the pass ends"])
def test_a_step_that_is_linked_in_mid_pass_runs_at_most_once_and_joins_the_next(db, diamond, sweeps_before):
    user = db.connect()
    for _ in range(ROUNDS // 2):
        db.execute("select wake.requeue('root')")
        started = [run.name for _ in range(sweeps_before) for run in db.sweep()]

        started += at_once(partial(drain, db), partial(step, user, "late", "left"))[0] + drain(db)

        assert sorted(started) in (["join", "left", "right", "root"], ["join", "late", "left", "right", "root"])
        assert "late" not in started or started.index("late") > started.index("left")
        db.execute("select wake.requeue('root')")
        assert sorted(drain(db)) == ["join", "late", "left", "right", "root"]
        db.execute("select wake.unschedule('late')")


def set_after(name, parents):
    return f"update wake.jobs set schedule = null, after = '{{{parents}}}' where name = '{name}'"


# Each edit is fine alone. The flows are root -> a -> b, root -> c -> d, and other -> e.
CLASHES = {
    "a short cycle": (set_after("b", "a,d"), set_after("d", "c,b")),
    "a long cycle": (set_after("a", "root,d"), set_after("c", "root,b")),
    "a second root": (set_after("d", "c,b"), set_after("a", "other")),
    "a second root for a new step": ("insert into wake.jobs (command, after) values ('select 1', '{b,d}')",
                                     set_after("a", "other")),
    "a missing parent": (set_after("d", "c,b"), "select wake.unschedule('b')"),
    "a second owner": (set_after("d", "e"), "update wake.jobs set owner = 'pg_monitor' where name in ('other', 'e')"),
}  # fmt: skip


def make_flows(db):
    with db.conn.transaction():
        db.execute("delete from wake.jobs")
        db.execute("select wake.schedule(name, '@manual', 'select 1') from unnest('{root,other}'::text[]) name")
        for name, parent in {"a": "root", "b": "a", "c": "root", "d": "c", "e": "other"}.items():
            step(db, name, parent)


def commits(connection, edit):
    try:
        connection.execute(f"{edit}; commit")
    except REFUSALS:
        connection.execute("rollback")
        return False
    return True


@pytest.mark.parametrize("isolation", ["read committed", "repeatable read"])
def test_of_two_edits_that_would_break_a_flow_together_only_one_commits(db, isolation):
    users = [db.connect(), db.connect()]
    for user in users:
        user.execute("set deadlock_timeout = '10ms'")

    def begin():
        make_flows(db)
        for user in users:
            user.execute(f"begin isolation level {isolation}; select from wake.jobs")

    broken = set()
    for clash, edits in CLASHES.items():
        for order in (edits, edits[::-1]):
            begin()
            assert commits(users[0], order[0]), "it is fine alone"
            if commits(users[1], order[1]):
                broken.add((clash, *order))
        for _ in range(effort(1, 20)):
            begin()
            if all(at_once(*(partial(commits, *pair) for pair in zip(users, edits, strict=True)))):
                broken.add((clash, "at once"))
    assert broken == set()


CHANGES = ["execute_at = null", "status = 'pending'", "status = 'running'", "max_retries = 2, retry_delay = '0'"]


def test_every_pass_ends_although_users_edit_the_flow_while_it_runs(db, diamond):
    chance = Random(SEED)
    step(db, "tidy", "join", run_when="always")
    step(db, "page", "left", run_when="failed")
    steps = ["left", "right", "join", "tidy", "page"]

    def work(runner):
        for run in runner.scan(chance.randint(1, 2)):
            if chance.random() < 0.1:
                runner.execute("select wake.hand_back(%s::bigint[], 'stopped', null, '{true}')", [run.run_id])
            else:
                runner.finish(run, "boom" if chance.random() < 0.2 else None)

    def edit(user):
        name = chance.choice(steps)
        statement = chance.choice(
            ["select wake.requeue('root')"] * 4
            + [f"select wake.{verb}('{name}')" for verb in ("requeue", "cancel", "pause", "resume", "resume")]
            + ["select wake.cancel('root')", "select wake.unschedule('extra', true)"]
            + [f"select wake.schedule('extra', after => '{{{name}}}', command => 'select 1')"]
            + [f"update wake.jobs set {change} where name = '{chance.choice([name, 'root'])}'" for change in CHANGES]
            + [set_after(name, ",".join(chance.sample(["root", *steps], chance.randint(1, 2))))] * 2
        )
        with contextlib.suppress(*REFUSALS):
            user.execute(statement)

    runners, users = [db.connect() for _ in range(3)], [db, db.connect()]
    for user in users:
        user.execute("set deadlock_timeout = '10ms'")
    for _ in range(effort(2, 100)):
        with meanwhile(*(partial(work, runner) for runner in runners), partial(edit, users[1])):
            for _ in range(12):
                edit(db)
        db.execute("update wake.jobs set enabled = true, max_retries = 0")
        while drain(db) or not db.value("select wake.next_scan_in() > '1 hour'"):
            pass
        assert {problem for _, problem in problems(db)} <= {"failing"}

        db.execute("select wake.requeue('root')")
        started = drain(db)
        flow = states(db, "root")
        assert sorted(started) == sorted(name for name in flow if flow[name] == "succeeded")
        assert "root" in started and set(flow.values()) <= {"succeeded", "skipped"}, flow
