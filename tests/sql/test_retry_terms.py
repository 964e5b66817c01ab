"""What a runner may say about a live run: when its retry may start, that it has none, and that it still goes on."""

from datetime import timedelta

import pytest


@pytest.mark.parametrize(
    ("asked", "waits"),
    [("5 minutes", timedelta(minutes=5)), ("1 second", timedelta(seconds=10)), ("9 years", timedelta(days=1))],
)
def test_a_retry_waits_as_long_as_was_asked_up_to_a_day(db, clock, asked, waits):
    job = db.insert()
    [run] = db.scan()
    db.execute("select wake.delay_retry(%s, %s)", run.run_id, asked)
    db.finish(run, "busy")

    assert db.value("select next_run_at from wake.job_status") == clock.now + waits
    clock.set(clock.now + waits)
    db.sweep(error="busy")
    assert db.value("select next_run_at from wake.job_status") == clock.now + timedelta(seconds=20)
    assert len(job.runs) == 2


@pytest.mark.parametrize("ending", ["wake.finish({}, 'boom')", "wake.hand_back('{{{}}}', 'a deploy')"])
def test_a_forbidden_retry_gives_up_even_if_the_result_has_to_wait(db, clock, ending):
    forbidden, ordinary = db.insert(), db.insert()
    runs = db.scan()
    locker = db.connect()
    locker.execute("begin; select from wake.jobs for update")
    db.execute("select wake.forbid_retry(%s, 'it would charge twice')", runs[0].run_id)
    for run in runs:
        db.execute(f"select {ending.format(run.run_id)}")
    locker.execute("commit")
    db.scan(0)

    assert (forbidden.status, ordinary.status) == ("failed", "pending")
    assert db.value("select detail from wake.events where event = 'gave_up'") == "it would charge twice"


@pytest.mark.parametrize("stop", ["timeout", "cancel"])
def test_work_that_does_not_stop_keeps_its_place_and_is_a_problem(db, clock, stop):
    db.execute("insert into wake.queues values ('default', 1)")
    job, _ = db.insert(timeout="1 second" if stop == "timeout" else None), db.insert()
    [run] = db.scan()
    if stop == "cancel":
        db.execute("select wake.cancel(%s)", job.id)
    for _ in range(4):
        clock.advance("20 seconds")
        db.execute("select wake.renew(%s::bigint[])", db.heartbeat(run))
        assert db.scan() == []

    [problem] = db.rows("select * from wake.problems where job_id = %s", job.id)
    assert (problem.problem, "restart that runner" in problem.hint) == ("long_running", True)
    assert db.value(problem.hint) == "test"
    assert (db.finish(run), job.status, len(db.scan())) == (True, "succeeded", 1)
