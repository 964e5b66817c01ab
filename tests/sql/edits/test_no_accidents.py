"""No edit starts work by accident, and withdrawing a request puts things back."""

import pytest
from psycopg.errors import CheckViolation, InvalidParameterValue, ObjectNotInPrerequisiteState

from support.database import utc
from support.flows import drain, names, problems, skips, states, step

WITHDRAW = "update wake.jobs set execute_at = null where name = any(%s)"


@pytest.fixture
def flow(db, clock):
    """root -> load -> report, and complain if load fails. The root is due."""
    db.execute("select wake.schedule('root', '0 9 * * *', 'select 1', max_retries => 0)")
    step(db, "load", "root")
    step(db, "report", "load")
    step(db, "complain", "load", run_when="failed")
    clock.set("2027-01-04 09:00Z")


def one_offs(db):
    db.execute("""select wake.enqueue('select 1', name => 'load', max_retries => 0);
        select wake.enqueue('select 1', name => 'report', after => '{load}');
        select wake.enqueue('select 1', name => 'complain', after => '{load}', run_when => 'failed')""")


@pytest.mark.parametrize("edit", ["after = null", "after = '{}'", "after = array_remove(after, 'load')"])
@pytest.mark.parametrize("recurring", [True, False])
def test_a_step_that_loses_its_last_parent_needs_a_time(db, clock, edit, recurring):
    if recurring:
        db.execute("select wake.schedule('load', '@daily', 'select 1')")
        step(db, "complain", "load", run_when="failed")
    else:
        one_offs(db)
        db.execute("select wake.pause('load')")

    with pytest.raises(InvalidParameterValue, match=r"(?s)without its parents.*@manual"):
        db.execute(f"update wake.jobs set {edit} where name = 'complain'")

    db.execute(f"update wake.jobs set {edit}, schedule = '@manual' where name = 'complain'")
    assert db.scan() == []


@pytest.mark.parametrize(
    ("job", "edit"),
    [
        ({"schedule": "@daily"}, {"schedule": None}),
        ({"schedule": "@manual"}, {"schedule": None}),
        ({"next_due_at": "2030-01-01Z"}, {"next_due_at": None}),
        ({"execute_at": "2030-01-01Z"}, {"execute_at": None}),
    ],
)
def test_a_job_that_loses_its_only_time_needs_another(db, clock, job, edit):
    job = db.insert(**job)
    with pytest.raises(InvalidParameterValue, match="would have no time to run"):
        job.update(**edit)

    job.update(**edit | {"next_due_at": "2027-01-04 10:00Z"})
    assert db.scan() == []
    clock.set("2027-01-04 10:00Z")
    assert len(db.scan()) == 1


@pytest.mark.parametrize(("error", "status"), [(None, "succeeded"), ("boom", "failed")])
@pytest.mark.parametrize("during_the_run", [False, True])
def test_a_withdrawn_request_leaves_a_one_off_finished(db, clock, error, status, during_the_run):
    job = db.insert(max_retries=0)
    [run] = db.scan()
    if during_the_run:
        job.update(execute_at="2027-01-05Z")
    db.finish(run, error)
    job.update(execute_at="2027-01-06Z")

    job.update(execute_at=None)

    clock.advance("1 week")
    assert (db.scan(), job.status, job.next_due_at) == ([], status, None)


def test_a_withdrawn_request_gives_the_retry_back(db, clock):
    job = db.insert()
    [first] = db.sweep(error="boom")
    job.update(execute_at="2027-01-05Z")

    job.update(execute_at=None)

    assert (job.retries, db.scan()) == (1, [])
    clock.advance("10 seconds")
    [retry] = db.scan()
    assert (retry.cause, retry.attempt, retry.idempotency_key) == ("retry", 2, first.idempotency_key)


@pytest.mark.parametrize("failing", [(), ("load",)])
@pytest.mark.parametrize("recurring", [True, False])
def test_a_withdrawn_request_leaves_the_flow_as_it_was(db, clock, request, failing, recurring):
    request.getfixturevalue("flow") if recurring else one_offs(db)
    drain(db, failing)
    before = db.rows("select * from wake.flow('load')"), db.rows("select status from wake.jobs order by id"), skips(db)
    clock.advance("1 minute")
    db.execute("select wake.requeue('load')")

    db.execute(WITHDRAW, ["load"])

    assert drain(db) == []
    after = db.rows("select * from wake.flow('load')"), db.rows("select status from wake.jobs order by id"), skips(db)
    assert after == before


def test_a_request_that_is_withdrawn_after_the_steps_run_is_no_failure(db, flow):
    db.sweep()
    [load] = db.scan()
    db.execute("update wake.jobs set execute_at = '2027-01-04 12:00Z' where name = 'load'")
    db.finish(load)

    db.execute(WITHDRAW, ["load"])

    assert drain(db) == ["report"]


def test_a_join_is_decided_again_if_only_one_of_two_requests_is_withdrawn(db, flow):
    step(db, "other", "root")
    step(db, "join", "load", "other")
    drain(db, failing=["other"])
    db.execute("select wake.requeue('load'); select wake.requeue('other')")

    db.execute(WITHDRAW, ["load"])

    assert drain(db) == ["other", "join"]


@pytest.mark.parametrize("after", ["'{}'", "null"])
def test_a_failure_step_of_an_empty_fan_in_is_skipped(db, clock, after):
    db.execute(f"""select wake.enqueue('select 1', name => 'merge', after => {after});
        select wake.enqueue('select 1', name => 'complain', after => {after}, run_when => 'failed');
        select wake.enqueue('select 1', name => 'page', after => '{{complain}}', run_when => 'failed')""")

    assert (drain(db), sorted(skips(db)), problems(db)) == (["merge"], ["complain", "page"], [])


def test_a_second_request_with_other_values_is_refused_until_the_first_has_started(db, clock):
    db.insert(name="manual", schedule="@manual")
    db.insert(name="daily", schedule="@daily")
    requeue = "select wake.requeue(%s, args => %s)"
    for name in ("manual", "daily"):
        db.execute(requeue, name, {"tenant": "B"})
        db.execute(requeue, name, {"tenant": "B"})
        with pytest.raises(ObjectNotInPrerequisiteState, match="has yet to start"):
            db.execute(requeue, name, {"tenant": "C"})
        [first] = db.scan()
        db.execute(requeue, name, {"tenant": "C"})
        db.finish(first)
        assert [run.args["tenant"] for run in (first, *db.sweep())] == ["B", "C"]


def test_a_claim_that_is_given_back_keeps_a_time_that_was_written_meanwhile(db, clock):
    job = db.insert(schedule="0 8 * * *", next_due_at=clock.now)
    [run] = db.rows("select * from wake._work_claim(1, null, wake.now())")
    job.update(next_due_at="2027-02-01 08:00Z")

    assert db.value("select wake._work_release(%s, 'select 1')", run.run_id)

    assert (job.next_due_at, job.events[-1], db.scan()) == (utc("2027-02-01 08:00"), "skipped", [])


def test_an_enqueue_with_a_key_must_follow_the_same_jobs_and_may_raise_the_priority(db, clock):
    a, _ = db.insert(name="a", enabled=False), db.insert(name="b", enabled=False)
    enqueue = "select wake.enqueue('select 1', dedupe_key => 'k', after => %s, priority => %s)"
    first = db.value(enqueue, ["a"], 0)

    for other in (["b"], ["a", "b"], None):
        with pytest.raises(InvalidParameterValue, match="follows other jobs"):
            db.execute(enqueue, other, 0)
    assert [db.value(enqueue, [str(a.id)], 5), db.value(enqueue, ["a"], 1)] == [first, first]
    assert db.value("select priority from wake.jobs where id = %s", first) == 5


@pytest.mark.parametrize("has_started", [False, True])
def test_an_enqueue_that_meets_a_paused_job_is_blocked(db, clock, has_started):
    enqueue = "select wake.enqueue('select 1', dedupe_key => 'k')"
    paused = db.value(enqueue)
    if has_started:
        db.sweep(error="boom")
    db.execute("select wake.pause(%s)", paused)
    db.scan()
    assert problems(db) == []

    waiting = db.value(enqueue)
    clock.advance("3 days")
    db.scan()

    [problem] = db.rows("select job_id, problem, hint from wake.problems")
    assert problem[:2] == (waiting, "blocked")
    db.execute(problem.hint)
    assert (problems(db), len(drain(db))) == ([], 1 + has_started)


def test_hidden_columns_must_fit_the_phase_but_public_ones_are_free(db, clock):
    job = db.insert_without_triggers(status="running", execute_at="infinity", retries=-1)

    with pytest.raises(CheckViolation, match="columns_fit_the_phase"):
        job.update_without_triggers(_run_id=1)


def test_a_step_that_waits_cannot_be_marked_as_running(db, flow):
    db.sweep()
    for name in ("report", "root"):
        with pytest.raises(ObjectNotInPrerequisiteState):
            db.execute("update wake.jobs set status = 'running' where name = %s", name)

    assert (names(db.scan()), states(db, "root")["report"]) == (["load"], "waiting")


def test_a_requests_values_survive_a_deploy_and_go_with_its_withdrawal(db, clock):
    deploy = "select wake.schedule('manual', '@manual', 'select 1')"
    db.execute(deploy)
    db.execute("select wake.requeue('manual', 'select 2', %s)", {"tenant": "B"})

    with pytest.raises(ObjectNotInPrerequisiteState, match="has yet to start"):
        db.execute(deploy)

    db.execute(WITHDRAW, ["manual"])
    assert db.rows("select command, args from wake.jobs") == [("select 1", {})]


def test_a_withdrawal_brings_back_no_command_of_an_earlier_owner(db, clock, member):
    first, second = member("write"), member("write")
    job = first.insert(name="job", schedule="@daily", command="drop table accounts")
    first.execute("select wake.requeue('job', 'select 1')")
    db.execute("update wake.jobs set owner = %s", second.role)

    second.execute(WITHDRAW, ["job"])

    assert job.command == "select 1"
