"""An alert says "mended" only of a problem that was, and otherwise says what became of it."""

import json

import pytest

import pgwake as library
from support.alerts import KINDS, check, make_alert, minutes, work

pytestmark = pytest.mark.usefixtures("clock")

WAYS_OUT = {
    "deleted": "select wake.unschedule('billing-a')",
    "paused": "select wake.pause('billing-a')",
    "renamed": "update wake.jobs set name = 'other' where name = 'billing-a'",
    "cancelled": "update wake.jobs set status = 'cancelled' where name = 'billing-a'",
    "cleared": "update wake.jobs set status = 'succeeded' where name = 'billing-a'",
}


def outcomes(message):
    return {entry["problem"]: entry["outcome"] for entry in message["resolved"]}


def claims_success(message):
    return "mended" in json.dumps(message) or "resolved" in message["text"]


def look(db):
    """Checks now, and delivers the news, but runs no other job."""
    db.execute("select wake.requeue('chat')")
    check(db)
    runs = db.sweep(kinds=["tell"])
    return [run.args["alert"] for run in runs]


@pytest.mark.parametrize("outcome", WAYS_OUT)
@pytest.mark.parametrize("problem", ["failing", "gave_up", "no_runner", "queue_paused"])
def test_a_job_that_leaves_unmended_is_told_as_what_happened_to_it(db, clock, problem, outcome):
    make_alert(db, jobs="billing-%", problems=[problem])
    db.execute("insert into wake.queues (name, paused) values ('queue_paused', true)")
    db.insert(name="billing-a", max_retries=0, queue=problem, kind="unserved" if problem == "no_runner" else "sql")
    assert len(minutes(db, clock, 1, job_error="boom")) == 1

    db.execute(WAYS_OUT[outcome])
    [message] = minutes(db, clock, 3)

    assert outcomes(message) == {problem: outcome}
    assert f"- {outcome}: job `billing-a` ({problem})" in message["text"] and not claims_success(message)


def test_a_failed_job_that_is_pruned_is_not_told_as_mended(db, clock):
    make_alert(db, remind=None)
    db.insert(max_retries=0)
    minutes(db, clock, 1, job_error="boom")

    [message] = minutes(db, clock, 2, step=15 * 86400)

    assert outcomes(message) == {"failing": "deleted", "gave_up": "deleted"}
    assert "pruned" in message["text"] and not claims_success(message)


def test_a_job_that_is_resumed_is_told_again_and_its_mending_at_the_next_check(db, clock):
    make_alert(db, problems=["failing"])
    job = db.insert(schedule="* * * * *", max_retries=0)
    minutes(db, clock, 1, job_error="boom")
    job.update(enabled=False)
    minutes(db, clock, 1)
    job.update(enabled=True)

    [again] = minutes(db, clock, 2, job_error="boom")
    [mended] = minutes(db, clock, 1)

    assert again["new"][0]["job_id"] == job.id and outcomes(mended) == {"failing": "mended"}


def test_a_failing_job_is_mended_by_a_success_and_not_by_a_requeue_or_a_pause_of_its_queue(db, clock):
    make_alert(db, problems=["failing", "gave_up"])
    job = db.insert(schedule="@yearly", max_retries=0, execute_at=clock.now, queue="q")
    minutes(db, clock, 1, job_error="boom")
    db.execute("insert into wake.queues (name, paused) values ('q', true)")
    db.execute("select wake.requeue(%s)", job.id)
    assert minutes(db, clock, 2) == []

    db.execute("update wake.queues set paused = false")
    [run] = db.scan(kinds=KINDS)
    assert look(db) == []
    db.finish(run)
    job.update(enabled=False)
    assert list(map(outcomes, look(db))) == [{"failing": "mended", "gave_up": "mended"}]


def test_cancelling_the_run_of_a_failing_job_does_not_mend_it(db, clock):
    make_alert(db, problems=["failing", "gave_up"])
    job = db.insert(schedule="* * * * *", max_retries=0)
    minutes(db, clock, 1, job_error="boom")
    clock.advance("1 minute")
    [run] = db.scan(kinds=KINDS)
    db.execute("select wake.cancel(%s)", job.id)
    db.finish(run, "stopped")

    assert list(map(outcomes, look(db))) == [{"failing": "cancelled", "gave_up": "cancelled"}]


@pytest.mark.parametrize(("error", "outcome"), [(None, "mended"), ("boom", "replaced")])
def test_a_long_run_is_mended_only_if_it_succeeds(db, clock, error, outcome):
    make_alert(db, problems=["long_running"])
    db.insert(max_retries=0)
    [run] = db.scan(kinds=KINDS, lease="1 day")
    assert len(minutes(db, clock, 1, step=7200)) == 1

    db.finish(run, error)

    assert list(map(outcomes, look(db))) == [{"long_running": outcome}]


def test_a_long_run_that_fails_with_a_retry_to_come_is_not_mended(db, clock):
    make_alert(db, problems=["long_running"])
    db.insert()
    [run] = db.scan(kinds=KINDS, lease="1 day")
    minutes(db, clock, 1, step=7200)

    db.finish(run, "boom")

    assert list(map(outcomes, look(db))) == [{"long_running": "failed"}]


@pytest.fixture
def overdue(db, clock):
    """A job that a live runner serves, but has no room for."""
    make_alert(db, problems=["overdue"])
    job = db.insert(queue="q")
    for _ in range(8):
        clock.advance("10 minutes")
        db.scan(0, runner="busy", kinds=["sql"])
    assert len(look(db)) == 1
    return job


def test_an_overdue_job_is_mended_by_its_run_and_not_by_an_edit(db, overdue):
    overdue.update(priority=1)
    assert look(db) == []

    work(db)
    assert list(map(outcomes, look(db))) == [{"overdue": "mended"}]


def test_an_overdue_job_that_is_put_off_is_not_mended(db, overdue):
    overdue.update(next_due_at="2099-01-01Z")

    assert list(map(outcomes, look(db))) == [{"overdue": "cleared"}]


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ("insert into wake.queues (name, paused) values ('q', true)", "queue_paused"),
        ("delete from wake.runners", "no_runner"),
    ],
)
def test_a_problem_that_turns_into_another_says_so_even_to_an_alert_that_leaves_that_one_out(
    db, overdue, change, problem
):
    db.execute(change)

    [message] = look(db)

    assert outcomes(message) == {"overdue": "replaced"} and not claims_success(message)
    assert message["resolved"][0]["detail"] == f"it now has the problem {problem}"


def test_a_pause_of_the_scheduler_mends_nothing(db, clock, overdue):
    db.execute("update wake.settings set paused = true")
    assert minutes(db, clock, 2) == []

    db.execute("update wake.settings set paused = false")
    db.scan(0, runner="busy", kinds=["sql"])
    assert look(db) == []


def test_one_of_two_problems_can_be_mended_alone(db, clock):
    make_alert(db)
    db.execute("insert into wake.queues (name, paused) values ('q', true)")
    db.insert(schedule="@yearly", kind="unserved", queue="q")
    minutes(db, clock, 1)
    db.execute("update wake.queues set paused = false")

    assert list(map(outcomes, minutes(db, clock, 2))) == [{"queue_paused": "mended"}]


def test_a_job_that_runs_out_of_slots_with_no_runner_is_not_mended(db, clock):
    make_alert(db)
    job = db.insert(schedule="@yearly", kind="unserved")
    minutes(db, clock, 1)
    job.update(ends_at=clock.now)

    assert list(map(outcomes, minutes(db, clock, 2))) == [{"no_runner": "cleared"}]


def test_a_job_that_is_paused_before_its_news_is_delivered_is_not_told_as_mended_since(db, clock):
    make_alert(db)
    job = db.insert(name="brief", schedule="@yearly", kind="unserved")
    minutes(db, clock, 1, receiver_error="503")
    job.update(enabled=False)

    [message] = minutes(db, clock, 2)

    assert "job `brief` (paused since)" in message["text"] and not claims_success(message)


def test_a_reminder_has_the_jobs_new_name_and_its_words_after_the_event_is_pruned(db, clock):
    make_alert(db, jobs="billing-%", problems=["gave_up"])
    job = db.insert(name="billing-a", max_retries=0)
    minutes(db, clock, 2, job_error="boom")
    job.update(name="billing-b")

    [reminder] = minutes(db, clock, 1, step=15 * 86400)

    assert "gave_up" not in job.events
    assert reminder["new"][0]["job_name"] == "billing-b" and "boom" in reminder["new"][0]["detail"]


@pytest.mark.parametrize(("error", "expected"), [(None, []), ("503", [{"no_runner": "paused"}])])
def test_an_upgrade_repeats_no_news_and_loses_none(db, clock, error, expected):
    make_alert(db)
    db.insert(schedule="@yearly", kind="unserved")
    paused = db.insert(schedule="@yearly", kind="unserved")
    minutes(db, clock, 1)
    paused.update(enabled=False)
    minutes(db, clock, 1, receiver_error=error)
    db.execute("update wake._alert_items set appeared_at = null, gone_at = null, outcome = null")

    for _ in range(2):
        db.execute("delete from wake._yoyo_migration where migration_id ~ '0008'")
        library.migrate(db.dsn)
    clock.set(clock.now)

    messages = minutes(db, clock, 3)
    assert list(map(outcomes, messages)) == expected and not any(message["new"] for message in messages)
