"""`pgwake retry --failed` and `pgwake dismiss`."""

import json

import pytest

from support.long_work import settle


@pytest.fixture
def fail(db, clock):
    def fail(error, count=1, by=db, **columns):
        jobs = [by.insert(max_retries=0, **columns).id for _ in range(count)]
        db.sweep(count, error=error)
        return jobs

    return fail


def due(db):
    return db.column("select job_id from wake.due")


def test_it_retries_every_failing_job_in_turn_with_a_line_for_each_cause(db, clock, command, fail):
    failed = fail("no row 7\nDETAIL: none", 2) + fail("\x1b[2Jdisk full", queue="mail")
    clock.advance("1 s")
    waiting = db.insert()
    clock.advance("1 s")
    causes = "2 jobs of kind sql in queue default: no row 7\n1 job of kind sql in queue mail: \\x1b[2Jdisk full\n"

    assert command("retry", "--failed", "--dry-run") == (0, f"{causes}Would requeue 3 jobs. Nothing was changed.\n", "")
    assert due(db) == [waiting.id]
    assert command("retry", "--failed") == (0, f"{causes}Requeued 3 jobs.\n", "")
    assert due(db) == [waiting.id, *failed]
    left_out = "Left out 3 jobs whose next attempt is under way, or about to start.\n"
    assert command("retry", "--failed") == (0, "There is nothing to try again.\n", left_out)


def test_the_filters_take_each_jobs_own_error_literally_and_in_any_case(db, command, fail):
    [seven], [eight], [percent] = fail("No row 7"), fail("No row 8"), fail("a\n100%_full\\", queue="mail")

    def chosen(*filters):
        answer = json.loads(command("retry", "--failed", "--dry-run", "--json", *filters)[1])
        return [(cause["error"], cause["job_ids"]) for cause in answer["causes"]]

    assert chosen("--error", "no ROW") == [("No row 7", [seven, eight])]
    assert chosen("--error", "row 8") == [("No row 8", [eight])]
    assert chosen("--error", "%") == chosen("--error", "\\") == chosen("--queue", "mail") == [("a", [percent])]
    assert chosen("--error", "row _") == chosen("--error", "row", "--queue", "mail") == []
    assert command("retry", "--failed", "--queue", "none")[1] == "No failed job matches.\n"
    assert json.loads(command("retry", "--failed", "--error", "row 8", "--json")[1])["retried"] == 1
    assert due(db) == [eight]


def test_a_job_that_is_already_requeued_is_not_counted(db, clock, command, fail):
    fail("no", 2, schedule="@daily", next_due_at=clock.now)
    db.execute("select wake.requeue(1)")

    assert "Would requeue 1 job." in command("retry", "--failed", "--dry-run")[1]
    assert "Requeued 1 job." in command("retry", "--failed")[1]
    assert command("retry", "--failed", "--dry-run")[1] == "There is nothing to try again.\n"


def test_another_roles_jobs_are_refused_and_stop_none_of_ones_own(db, command, fail, member):
    writer, reader = member("write"), member("read")
    db.insert(name="root")
    db.sweep()
    fail("no", 2, after=["root"])
    own = fail("no", by=writer)
    assert "Would requeue 3 jobs." in command("retry", "--failed", "--dry-run", "--dsn", reader.dsn)[1]
    assert "permission denied" in command("retry", "--failed", "--dsn", reader.dsn)[2]

    status, out, err = command("retry", "--failed", "--dsn", writer.dsn)

    assert (status, out.splitlines()[-1], due(db)) == (1, "Requeued 1 job.", own)
    assert err.startswith("pgwake: could not requeue 2 jobs. The first was job 2: permission denied")
    assert command("retry", "--failed")[0] == 0


def test_a_flow_is_retried_once_however_many_of_its_steps_have_failed(db, command, fail):
    db.insert(name="root")
    db.sweep()
    steps = fail("no", 5, after=["root"])
    db.execute("begin; set local track_functions = 'pl'")

    assert db.value("select retried from wake._retry_all(%s::bigint[])", steps) == 5
    assert db.value("select calls from pg_stat_xact_user_functions where funcname = 'retry'") == 1


def test_it_says_once_what_keeps_the_jobs_from_running(db, clock, command, fail):
    fail("no", 3)
    fail("no", queue="mail")
    clock.advance("1 day")
    assert command("retry", "--failed", "--dry-run", "--queue", "default")[2].startswith(
        'notice: job 1 would be requeued, like 2 others, but no live runner serves kind "sql" in queue "default"'
    )

    db.execute("update wake.settings set paused = true")
    [notice] = command("retry", "--failed")[2].splitlines()
    assert notice.startswith("notice: job 1 is requeued, like 3 others, but the scheduler is paused.")


def test_a_step_that_failed_in_an_earlier_pass_is_pointed_out(db, clock, command):
    db.insert(name="root", schedule="@daily", next_due_at=clock.now, max_retries=0)
    db.insert(name="step", after=["root"], command="select 1/0", max_retries=0)
    settle(db)
    db.execute("update wake.jobs set command = $$select wake.skip_run('nothing')$$ where name = 'root'")
    clock.advance("1 day")
    settle(db)

    status, out, err = command("retry", "--failed")

    assert (status, out.splitlines()[-1]) == (0, "Requeued 0 jobs.")
    assert err == "A retry does not apply to 1 job. For what to do instead: pgwake why 2\n"


def test_options_that_do_not_go_together_are_refused(db, command, fail):
    fail("no")
    for arguments, complaint in [
        ([], "Give a JOB, or --failed"),
        (["1", "--failed"], "Leave out either that or JOB"),
        (["--failed", "--wait"], "--wait follows one job"),
        (["--failed", "--error", ""], "--error is empty"),
        (["1", "--queue", "mail"], "--queue goes with --failed"),
        (["1", "--error", "no"], "--error goes with --failed"),
        (["1", "--dry-run"], "--dry-run goes with --failed"),
    ]:
        status, out, err = command("retry", *arguments)
        assert (status, out, due(db)) == (2, "", [])
        assert complaint in err


def test_dismiss_accepts_a_failure_or_those_of_a_roots_steps(db, clock, command, fail):
    fail("no", name="alone")
    db.insert(name="root", schedule="@daily", next_due_at=clock.now)
    db.insert(after=["root"], command="select 1/0", max_retries=0)
    settle(db)

    assert command("dismiss", "alone")[1].startswith('Dismissed. Job "alone"')
    assert command("dismiss", "alone")[1].startswith("Nothing changed. ")
    assert json.loads(command("dismiss", "root", "--json")[1])["changed"] is True
    assert db.rows("select * from wake.failures") == due(db) == []
