"""wake.set_result, wake.result and wake.args."""

import psycopg
import pytest

from support.long_work import begin, commit, counting_to, settle, turn


def test_a_step_reads_its_parents_result(db, clock, done, sweep, call):
    first = db.insert(name="count", command="select wake.set_result('1'); select wake.set_result('{\"rows\": 42}')")
    db.insert(after=["count"], command="insert into done select (wake.result('count') -> 'rows')::int")
    assert call("result", first) is None
    sweep()

    assert (done(), call("result", first), first.runs[0].result) == ([42], {"rows": 42}, {"rows": 42})


def test_a_result_shows_as_soon_as_the_effects_do(db, clock, call):
    job = db.insert(command="select wake.set_result('7')")
    [run] = db.scan()
    begin(db, run)
    commit(db, run)

    assert (call("result", job), job.runs[0].result) == (7, 7)


def test_only_the_latest_occurrence_counts_and_only_if_it_has_succeeded(db, clock, call):
    job = db.insert(command="select wake.set_result('7')", schedule="@manual", max_retries=0)
    for error, result in (None, 7), ("boom", None), (None, 7):
        call("requeue", job)
        [run] = db.scan()
        assert call("result", job) is None
        begin(db, run)
        db.execute("rollback") if error else commit(db, run)
        db.finish(run, error)
        assert call("result", job) == result

    db.execute("select wake.requeue(%s, 'select 1')", job.id)
    settle(db)
    assert call("result", job) is None


def test_the_result_of_an_earlier_continuation_is_the_occurrences(db, clock, done, call):
    job = db.insert(command=counting_to(3) + "; select wake.set_result('5') where wake.last_checkpoint() is null")
    turn(db)
    assert call("result", job) is None
    settle(db)

    assert call("result", job) == 5


def test_in_a_step_a_job_that_was_skipped_in_this_pass_has_no_result(db, clock, done, call):
    root = db.insert(name="root", schedule="@manual", max_retries=0)
    side = db.insert(name="side", after=["root"], command="select wake.set_result('7')")
    db.insert(
        after=["side"], run_when="always", command="insert into done values (coalesce(wake.result('side'), '0')::int)"
    )
    for command in ("select 1", "select 1 / 0"):
        db.execute("select wake.requeue(%s, %s)", root.id, command)
        settle(db)
        clock.advance("1 hour")

    assert (done(), call("result", side)) == ([0, 7], 7)


def test_a_result_outlasts_the_retention_for_as_long_as_its_job(db, clock, call):
    job = db.insert(name="kept", command="select wake.set_result('7')")
    settle(db)
    clock.advance("30 days")
    db.scan()

    assert call("result", job) == 7


@pytest.mark.parametrize(
    ("result", "complaint"),
    [
        ("1" * 1048577, "larger than 1 MB"),
        ("<html>", "not JSON"),
        ('"\\u0000"', "not JSON"),
        ("[" * 500_000, "not JSON"),
    ],
    ids=["large", "html", "nul", "deep"],
)
def test_a_result_that_cannot_be_kept_raises_only_when_it_is_read(db, clock, call, result, complaint):
    job = db.insert(kind="report")
    [run] = db.scan()
    assert db.value("select wake.finish(%s, result => %s)", run.run_id, result)

    assert (job.status, job.runs[0].result) == ("succeeded", None)
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=complaint):
        call("result", job)


def test_args_are_those_that_the_run_was_claimed_with(db, clock, done):
    job = db.insert(command="insert into done select (wake.args() -> 'n')::int", args={"n": 1})
    [run] = db.scan()
    job.update(args={"n": 2})
    begin(db, run)
    commit(db, run)

    assert done() == [1]


def test_a_reader_sees_results(db, clock, member):
    db.insert(name="job", command="select wake.set_result('7')")
    settle(db)

    assert member("read").value("select wake.result('job')") == 7
