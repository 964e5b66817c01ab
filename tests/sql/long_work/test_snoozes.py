"""wake.snooze, wake.give_up and wake.skip_run."""

import psycopg
import pytest

import pgwake
from support.database import utc
from support.flows import problems, states, step, why
from support.long_work import perform, settle, state, statuses, turn

WAIT = "insert into done values (1); select wake.snooze('5 minutes'{}) where not exists (select from files)"


@pytest.fixture
def load(db, clock, done):
    db.execute("create table files ()")
    return lambda deadline=None, **columns: db.insert(
        name="load", command=WAIT.format(f", '{deadline}'" if deadline else ""), **columns
    )


def test_a_snooze_rolls_back_spends_no_retry_and_goes_on_with_the_same_work(db, clock, done, load, sweep):
    job = load(max_retries=0)
    sweep()
    clock.advance("299 s")
    sweep()
    assert (statuses(job), done(), state(job), job.last_error) == (["snoozed"], [], "snoozed", None)
    assert db.column("select problem from wake.problems where problem <> 'no_runner'") == []

    db.execute("insert into files default values")
    clock.advance("1 s")
    sweep()

    assert [(run.cause, run.status, run.attempt) for run in job.runs] == [
        ("schedule", "snoozed", 1),
        ("resume", "succeeded", 1),
    ]
    assert {run.scheduled_for for run in job.runs} == {utc("2027-01-04 08:00")}
    assert (job.status, done()) == ("succeeded", [1])


@pytest.mark.parametrize(
    ("call", "run_status", "job_status"),
    [
        ("snooze('1 h')", "snoozed", "pending"),
        ("give_up('no')", "failed", "failed"),
        ("skip_run('no')", "skipped", "cancelled"),
    ],
)
def test_when_others_catches_none_of_the_three(db, clock, done, sweep, call, run_status, job_status):
    job = db.insert(
        command=f"""insert into done values (1);
                    do $$ begin perform wake.{call}; exception when others then null; end $$"""
    )
    sweep()

    assert (statuses(job), job.status, done()) == ([run_status], job_status, [])
    assert (job.runs[0].error, job.last_error) == (("no", "no") if run_status == "failed" else (None, None))


def test_a_failed_assertion_is_still_a_failure(db, clock, sweep):
    job = db.insert(command="do $$ begin assert false, 'too low'; end $$")
    sweep()

    assert (state(job), job.last_error[:7]) == ("retrying", "too low")


def test_the_job_has_a_last_run_at_its_deadline_and_then_gives_up(db, clock, load, call):
    job = load("12 minutes")
    for _ in range(3):
        [run] = turn(db)
        clock.advance("5 minutes")
    assert db.value("select next_run_at from wake.job_status") == utc("2027-01-04 08:12")
    assert "has snoozed 3 times since 2027-01-04 08:00:00 UTC" in why(db, "load")
    assert "gives up at 2027-01-04 08:12:00 UTC" in why(db, "load")

    assert [last.idempotency_key for last in turn(db)] == [run.idempotency_key]
    assert (statuses(job)[-1], job.status, job.events) == ("failed", "failed", ["gave_up"])
    assert "its deadline of 2027-01-04 08:12:00 UTC has passed" in job.last_error

    call("retry", job)
    turn(db)
    assert "has snoozed 1 time since 2027-01-04 08:15:00 UTC" in why(db, "load")


def test_a_run_that_began_before_the_deadline_is_not_the_last(db, clock, load):
    job = load("6 minutes")
    turn(db)
    clock.advance("5 minutes")
    [run] = db.scan(lease="1 hour")
    clock.advance("2 minutes")
    perform(db, run)
    turn(db)

    assert statuses(job) == ["snoozed", "snoozed", "failed"]


def test_a_snoozed_job_holds_no_place_and_its_steps_wait(db, clock, load):
    db.execute("insert into wake.queues (name, max_running) values ('default', 1)")
    load(schedule="@daily", execute_at=clock.now)
    step(db, "report", "load")
    turn(db)
    other = db.insert()

    assert [run.job_id for run in settle(db)] == [other.id]
    assert states(db, "load") == {"load": "snoozed", "report": "waiting"}


def test_a_pause_holds_it_a_requeue_wakes_it_and_a_cancel_ends_it(db, clock, load, call):
    job = load(schedule="0 * * * *", next_due_at=clock.now)
    turn(db)
    call("pause", job)
    clock.advance("3 days")
    assert turn(db) == []
    call("resume", job)
    assert [run.cause for run in turn(db)] == ["resume"]

    call("requeue", job)
    assert [(run.cause, run.scheduled_for) for run in turn(db)] == [("requeue", utc("2027-01-04 08:00"))]

    call("cancel", job)
    clock.advance("10 minutes")
    assert [run.scheduled_for for run in turn(db)] == [utc("2027-01-07 08:00")]
    assert (None, "failing") not in problems(db) and ("load", "failing") not in problems(db)


def test_a_paused_step_that_has_snoozed_is_held_and_not_skipped(db, clock, load, call):
    db.insert(name="root", schedule="@manual", execute_at=clock.now)
    job = load(after=["root"])
    settle(db)
    call("pause", job)
    db.execute("insert into files default values")
    clock.advance("1 hour")
    assert settle(db) == []

    call("resume", job)
    settle(db)
    assert states(db, "root") == {"root": "succeeded", "load": "succeeded"}


@pytest.mark.parametrize(("misfire", "slots"), [("once", ["09:00"]), ("all", ["09:00", "10:00"]), ("skip", [])])
def test_the_next_slot_waits_as_blocked_and_misfire_then_applies(db, clock, load, misfire, slots):
    load(schedule="0 * * * *", next_due_at=clock.now, misfire=misfire)
    clock.advance("1 s")
    turn(db)
    clock.set("2027-01-04 09:00:30Z")
    assert [run.cause for run in settle(db)] == ["resume"] and problems(db) == []
    clock.set("2027-01-04 10:30Z")
    settle(db)
    assert problems(db) == [("load", "blocked")]
    assert "Its next slot has been due for 90 minutes" in why(db, "load")

    db.execute("insert into files default values")
    clock.advance("5 minutes")
    assert [f"{run.scheduled_for:%H:%M}" for run in settle(db)] == ["08:00", *slots]


@pytest.mark.parametrize(("deadline", "found"), [(None, [("load", "blocked")]), ("2 days", [])])
def test_snoozing_for_a_day_with_no_deadline_is_blocked(db, clock, load, deadline, found):
    load(deadline)
    turn(db)
    clock.advance("23:59:00")
    turn(db)
    assert problems(db) == []

    clock.advance("1 minute")
    turn(db)
    assert problems(db) == found


def test_history_keeps_the_latest_ten_snoozes_and_counts_the_rest(db, clock, load):
    job = load()
    for _ in range(14):
        turn(db)
        clock.advance("5 minutes")
    assert "snoozed 14 times" in why(db, "load")
    db.execute("insert into files default values")
    turn(db)

    assert statuses(job) == ["snoozed"] * 10 + ["succeeded"]
    assert db.value("select dropped_runs from wake.history order by id desc limit 1") == 4


def test_a_snooze_after_a_failed_attempt_is_not_failing(db, clock, load):
    job = load()
    for _ in range(2):
        db.sweep(error="boom")
        clock.advance("1 minute")
    assert problems(db) == [("load", "failing")]
    turn(db)

    assert (problems(db), job.retries) == ([], 2)


def test_a_skip_skips_the_steps_that_need_its_success_and_is_no_failure(db, clock):
    db.insert(name="root", schedule="@daily", execute_at=clock.now, command="select wake.skip_run('no rows')")
    for run_when in ("succeeded", "failed", "always"):
        step(db, f"on-{run_when}", "root", run_when=run_when)
    settle(db)

    assert states(db, "root") == {
        "root": "skipped",
        "on-succeeded": "skipped",
        "on-failed": "skipped",
        "on-always": "succeeded",
    }
    assert problems(db) == [] and "Its last run was skipped at" in why(db, "root") and "no rows" in why(db, "root")


@pytest.mark.parametrize("is_added_later", [False, True])
def test_a_one_off_that_skips_is_no_failure_for_its_steps(db, clock, is_added_later):
    db.insert(name="first", command="select wake.skip_run('no rows')")
    if is_added_later:
        settle(db)
    db.insert(name="complain", after=["first"], run_when="failed")
    settle(db)

    assert states(db, "first") == {"first": "skipped", "complain": "skipped"}


def test_outside_a_transaction_a_job_may_stop_itself_but_not_continue(db, clock, done):
    outside = {"args": {"transaction": False}, "max_retries": 0}
    snoozer = db.insert(command="insert into done values (1); select wake.snooze('1 hour')", **outside)
    continuer = db.insert(command="select wake.continue_from('1')", **outside)

    assert pgwake.run_once(db.dsn) == pgwake.Summary(succeeded=0, failed=1, handed_back=0, snoozed=1)
    assert (statuses(snoozer), done()) == (["snoozed"], [1])
    assert "needs the job's own transaction" in continuer.last_error


CALLS = ["snooze('1 s')", "give_up('x')", "skip_run('x')", "continue_from('1')", "set_result('1')", "spawn('select')"]


@pytest.mark.parametrize("call", [*CALLS, "children()"])
def test_a_call_acts_only_on_a_live_run_of_ones_own(db, clock, member, call):
    owner, stranger = member("write"), member("write")
    owner.insert(args={"secret": 1})
    [run] = db.scan()

    for session, run_id in (owner, ""), (owner, "x"), (owner, run.run_id + 1), (stranger, run.run_id):
        session.execute("select set_config('wake.run_id', %s::text, false)", run_id)
        with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="only inside a SQL job"):
            session.execute(f"select wake.{call}")
        assert session.rows("select wake.args(), wake.last_checkpoint()") == [(None, None)]

    owner.execute(f"set wake.run_id = {run.run_id}")
    assert owner.value("select wake.args()") == {"secret": 1}


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        ("snooze('-1 s')", "delay"),
        ("snooze(null)", "delay"),
        ("snooze('1 s', '2 years')", "give_up_after"),
        ("give_up(null)", "reason is empty"),
        ("continue_from(null)", "checkpoint is NULL"),
        ("continue_from(to_jsonb(repeat('x', 1048575)))", "larger than 1 MB"),
        ("set_result(to_jsonb(repeat('x', 1048575)))", "larger than 1 MB"),
    ],
)
def test_a_bad_value_fails_the_run_with_the_reason(db, clock, call, complaint):
    job = db.insert(command=f"select wake.{call}")
    db.execute("call wake.work()")

    assert complaint in job.last_error and "SQLSTATE 22023" in job.last_error and "HINT" in job.last_error


@pytest.mark.parametrize("ending", ["", "[1]", '{"status": "won"}', '{"status": "snoozed", "delay": "soon"}'])
def test_a_bad_ending_fails_its_own_run_and_no_other(db, clock, ending):
    db.insert(), db.insert()
    runs = [run.run_id for run in db.scan()]
    ended = db.column("select status from wake.finish_many(%s, endings => %s) order by run_id", runs, [ending, None])

    assert ended == ["failed", "succeeded"]
