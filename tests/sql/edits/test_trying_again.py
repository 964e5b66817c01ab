"""Trying again is the same work, and other work has another key. Also wake.retry and wake.dismiss."""

import pytest
from psycopg.errors import InsufficientPrivilege, ObjectNotInPrerequisiteState

from support.database import Clock, utc
from support.flows import drain, names, problems, skips, states, step

LAST_NIGHT = utc("2027-01-04 23:59")


def work(run):
    return run.scheduled_for, run.idempotency_key


def retry(db, job, in_turn=False):
    return db.value("select wake.retry(%s, %s)", job, in_turn)


@pytest.fixture
def nightly(db, clock):
    job = db.insert(name="nightly", schedule="59 23 * * *", max_retries=0)
    clock.set(LAST_NIGHT)
    return job


@pytest.fixture
def failed(db, clock, nightly):
    """Last night's run, which was given up. It is morning."""
    [run] = db.sweep(error="boom")
    clock.set("2027-01-05 08:00Z")
    return run


@pytest.fixture
def etl(db, nightly):
    step(db, "orders", "nightly")
    step(db, "users", "nightly")
    step(db, "report", "orders", "users")


def runs_of(db, failing=()):
    runs = []
    while claimed := db.scan():
        runs += claimed
        for run in claimed:
            db.finish(run, "boom" if run.name in failing else None)
    return {run.name: run for run in runs}


@pytest.mark.parametrize(
    "call", ["select wake.requeue('nightly')", "update wake.jobs set execute_at = wake.now()", None]
)
def test_mending_last_nights_job_does_last_nights_work(db, nightly, failed, call):
    db.scan()
    db.execute(call or db.value("select hint from wake.problems").partition("--")[0])

    assert "keeps the slot at 2027-01-04 23:59:00 UTC" in db.notices[-1]
    assert [work(run) for run in db.sweep()] == [work(failed)]
    assert (problems(db), nightly.next_due_at) == ([], utc("2027-01-05 23:59"))


def test_a_requeue_in_the_place_of_a_retry_is_the_same_work(db, clock, nightly):
    nightly.update(max_retries=3, retry_delay="1 hour")
    [first] = db.sweep(error="boom")
    clock.advance("10 minutes")

    db.execute("select wake.requeue('nightly')")

    assert [(*work(run), run.attempt) for run in db.sweep()] == [(*work(first), 1)]


def test_such_a_requeue_spends_no_slot_and_the_one_that_waits_is_not_missed(db, clock, nightly, failed):
    nightly.update(misfire="skip")
    clock.set("2027-01-05 23:59Z")
    db.execute("select wake.requeue('nightly')")
    [again] = db.scan(lease="1 day")
    clock.advance("2 hours")
    db.finish(again)

    assert [run.scheduled_for for run in (again, *db.sweep())] == [LAST_NIGHT, utc("2027-01-05 23:59")]
    assert skips(db) == {}


@pytest.mark.parametrize("since", ["select wake.dismiss('nightly')", "update wake.jobs set schedule = '@manual'"])
def test_a_requeue_is_new_work_after_a_dismissal_and_for_a_manual_job(db, clock, failed, since):
    db.execute(since)
    db.execute("select wake.requeue('nightly')")

    [run] = db.scan()
    assert run.scheduled_for == clock.now and run.idempotency_key != failed.idempotency_key


def test_a_later_slot_stands_for_one_that_was_given_up(db, clock, failed):
    clock.set("2027-01-05 23:59Z")
    db.sweep()
    clock.advance("1 hour")

    assert retry(db, "nightly") == 0
    db.execute("select wake.requeue('nightly')")
    assert db.scan()[0].scheduled_for == clock.now


def test_a_dismissal_clears_the_problem_and_leaves_an_event(db, nightly, failed):
    db.scan()
    assert problems(db) == [("nightly", "failing")]

    db.execute("select wake.dismiss(%s), wake.dismiss('nightly') as again", nightly.id)

    assert (problems(db), nightly.events, retry(db, "nightly")) == ([], ["gave_up", "dismissed"], 0)


def test_a_backfill_clears_no_failure_but_its_own(db, nightly, failed):
    db.execute("select wake.backfill('nightly', '2027-01-01Z', '2027-01-04Z')")
    assert (len(drain(db)), problems(db), nightly.last_error) == (3, [("nightly", "failing")], "boom")
    with db.conn.transaction(force_rollback=True):
        db.execute("select wake.requeue('nightly')")
        assert [work(run) for run in db.scan()] == [work(failed)]

    db.execute("select wake.backfill('nightly', '2027-01-04Z')")

    assert ([work(run) for run in db.sweep()], problems(db)) == ([work(failed)], [])


def test_each_failed_slot_of_a_backfill_can_be_retried(db, nightly):
    db.sweep()
    db.execute("select wake.backfill('nightly', '2027-01-01Z', '2027-01-04Z')")
    first, second, _ = [run for error in ("boom", "boom", None) for run in db.sweep(error=error)]

    again = [run for _ in range(3) if retry(db, "nightly") for run in db.sweep()]

    assert ([work(run) for run in again], problems(db)) == ([work(second), work(first)], [])


def test_a_slot_that_has_succeeded_gets_another_key_each_time_it_is_asked_for(db, clock, nightly):
    runs = db.sweep()
    clock.advance("1 hour")
    for ask in ["select wake.backfill('nightly', '2027-01-04Z')"] * 2 + [
        f"update wake.jobs set next_due_at = '{LAST_NIGHT}'"
    ]:
        db.execute(ask)
        runs += db.sweep()

    assert {run.scheduled_for for run in runs} == {LAST_NIGHT}
    assert len({run.idempotency_key for run in runs}) == len(runs) == 4


@pytest.mark.parametrize("edit", [{"command": "select 2"}, {"args": {"n": 2}}])
def test_a_changed_command_moves_the_key_at_a_requeue_but_never_at_a_retry(db, clock, edit):
    job = db.insert()
    [first] = db.sweep(error="boom")
    job.update(**edit)
    clock.advance("10 seconds")
    [second] = db.sweep(error="boom")
    db.execute("select wake.requeue(%s)", job.id)
    [third] = db.sweep(error="boom")
    db.execute("select wake.requeue(%s)", job.id)
    [fourth] = db.sweep()

    assert work(first) == work(second) != work(third) == work(fourth)
    assert third.scheduled_for == first.scheduled_for


def test_a_copy_and_another_installation_have_other_keys(db, new_db, template):
    other = new_db(f"template {template}")
    keys = []
    for each in (db, other, db):
        Clock(each).set("2027-01-04 08:00Z")
        each.execute("delete from wake.jobs")
        each.insert(id=1)
        keys += [run.idempotency_key for run in each.sweep()]
        each.execute("update wake._installations set id = gen_random_uuid()")

    assert len(set(keys)) == 3


def test_a_roots_requeue_after_a_failed_pass_is_a_whole_pass_for_that_slot(db, clock, etl):
    first = runs_of(db, failing=["users"])
    clock.advance("8 hours")

    db.execute("select wake.requeue('nightly')")

    second = runs_of(db)
    assert {name: run.scheduled_for for name, run in second.items()} == dict.fromkeys(states(db, "report"), LAST_NIGHT)
    assert [name for name in first if work(first[name]) == work(second[name])] == ["users"]


def test_dismissing_a_root_dismisses_its_steps(db, clock, etl):
    drain(db, failing=["users"])
    clock.advance("8 hours")

    db.execute("select wake.dismiss('nightly'), wake.requeue('nightly')")

    assert (db.scan()[0].scheduled_for, problems(db)) == (clock.now, [])


@pytest.mark.parametrize("job", ["nightly", "orders", "report"])
@pytest.mark.parametrize("in_turn", [False, True])
def test_retry_resumes_all_failed_steps_of_the_pass_together(db, clock, etl, job, in_turn):
    first = runs_of(db, failing=["orders", "users"])
    clock.advance("8 hours")

    assert [retry(db, job, in_turn), retry(db, job, in_turn)] == [2, 0]

    assert db.column("select lane from wake.due") == [1 + in_turn] * 2
    second = runs_of(db)
    assert list(second) == ["orders", "users", "report"]
    assert all(work(first[name]) == work(second[name]) for name in ("orders", "users"))
    assert (retry(db, job), problems(db)) == (0, [])


def test_a_failed_pass_stays_the_latest_through_a_backfill(db, clock, etl):
    first = runs_of(db, failing=["users"])
    clock.advance("8 hours")
    db.execute("select wake.backfill('nightly', '2027-01-02Z', '2027-01-04Z')")
    assert len(drain(db)) == 8

    assert (problems(db), states(db, "nightly")["users"], retry(db, "nightly")) == ([("users", "failing")], "failed", 1)
    second = runs_of(db)
    assert (work(second["users"]), second["report"].scheduled_for) == (work(first["users"]), LAST_NIGHT)
    assert db.value("select count(*) from wake._passes") == 1


@pytest.fixture
def overtaken(db, etl):
    """In a backfill of 1 to 3 January, a step has failed for the 2nd."""
    drain(db)
    db.execute("select wake.backfill('nightly', '2027-01-01Z', '2027-01-04Z')")
    while runs := db.scan():
        for run in runs:
            db.finish(run, "boom" if (run.name, run.scheduled_for.day) == ("users", 2) else None)


@pytest.mark.parametrize("job", ["nightly", "users", "report"])
@pytest.mark.parametrize("in_turn", [False, True])
def test_a_failed_pass_that_another_has_run_after_starts_again_from_its_root(db, overtaken, job, in_turn):
    assert [retry(db, job, in_turn), retry(db, job, in_turn)] == [1, 0]

    assert {name: run.scheduled_for.day for name, run in runs_of(db).items()} == dict.fromkeys(states(db, job), 2)
    assert (retry(db, job), problems(db)) == (0, [])


def test_no_step_resumes_a_pass_that_another_has_run_after(db, overtaken):
    with pytest.raises(ObjectNotInPrerequisiteState, match="another pass has run after it"):
        db.execute("select wake.requeue('users')")

    retry(db, "users")
    drain(db, failing=["users"])
    db.execute("select wake.requeue('users')")
    assert drain(db) == ["users", "report"]


def test_a_failure_that_later_slots_have_passed_names_its_slot(db, overtaken):
    assert "it gave up the slot at 2027-01-02 23:59:00 UTC" in db.value("select detail from wake.problems")
    assert "In its pass for 2027-01-02 23:59:00 UTC" in db.value("select wake.why('nightly')")


@pytest.mark.parametrize("in_turn", [False, True])
@pytest.mark.parametrize("schedule", ["@manual", None])
def test_retry_always_keeps_the_slot(db, clock, schedule, in_turn):
    db.insert(name="job", schedule=schedule, execute_at=clock.now, max_retries=0)
    if schedule:
        step(db, "step", "job")
    [first] = db.sweep(error="boom")
    db.insert(name="older")
    clock.advance("1 hour")

    assert [retry(db, "job", in_turn), retry(db, "job", in_turn), retry(db, "older")] == [1, 0, 0]

    runs = runs_of(db)
    assert list(runs)[:2] == (["older", "job"] if in_turn else ["job", "older"])
    assert (work(runs["job"]), runs["job"].attempt) == (work(first), 1)
    assert not schedule or runs["step"].scheduled_for == first.scheduled_for


def test_retry_reaches_the_failed_jobs_of_a_flow_of_one_offs(db, clock):
    for name in "abc":
        db.insert(name=name, max_retries=0)
    db.insert(name="merge", after=["a", "b", "c"])
    drain(db, failing="ab")

    assert (retry(db, "merge"), drain(db)) == (2, ["a", "b", "merge"])


def test_retry_leaves_alone_what_was_cancelled_and_refuses_what_is_paused(db, nightly, failed):
    db.insert(name="cancelled")
    [run] = db.scan()
    db.execute("select wake.cancel('cancelled'), wake.pause('nightly')")
    db.finish(run, "stopped")

    assert retry(db, "cancelled") == 0
    with pytest.raises(ObjectNotInPrerequisiteState, match="is disabled"):
        retry(db, "nightly")


@pytest.mark.parametrize(
    "call",
    [
        "wake.retry(%s)",
        "wake.dismiss(%s)",
        "wake.backfill(%s, '2027-01-01Z')",
        "wake._keep_failed_slot(%s, true)",
        "wake._requeue_recovery(%s)",
        "wake._start_backfill(%s, '2027-01-01Z', '2027-01-02Z')",
    ],
)
def test_only_who_may_edit_a_job_may_ask_for_it_again(db, clock, member, call):
    owner, other, reader = member("write"), member("write"), member("read")
    job = owner.insert(schedule="@daily", execute_at=clock.now, max_retries=0)
    db.sweep(error="boom")

    for role in (other, reader):
        with pytest.raises(InsufficientPrivilege):
            role.execute(f"select {call}", job.id)
    assert names(db.scan()) == []
    owner.execute(f"select {call}", job.id)


def test_the_hints_mend_a_step_that_failed_in_several_passes_of_a_backfill(db, etl):
    drain(db)
    db.execute("select wake.backfill('nightly', '2027-01-02Z', '2027-01-04Z')")
    drain(db, failing=["users"])

    days = []
    while hints := db.column("select hint from wake.problems"):
        db.execute(hints[0].partition("--")[0])
        days.append(runs_of(db)["report"].scheduled_for.day)

    assert days == [3, 2]


def test_each_retry_of_a_flow_takes_the_next_pass_of_its_backfill_that_failed(db, etl):
    drain(db)
    db.execute("select wake.backfill('nightly', '2027-01-01Z', '2027-01-04Z')")
    drain(db, failing=["users"])

    days = [runs_of(db)["report"].scheduled_for.day for _ in range(4) if retry(db, "users")]

    assert (days, problems(db)) == ([3, 2, 1], [])


def test_cancelling_a_backfill_hides_no_other_failure(db, nightly, failed):
    db.execute("select wake.backfill('nightly', '2027-01-01Z', '2027-01-04Z')")
    [run] = db.scan()
    db.execute("select wake.cancel('nightly')")
    db.finish(run, "stopped")

    assert (problems(db), nightly.last_error, retry(db, "nightly")) == ([("nightly", "failing")], "boom", 1)
    assert [work(run) for run in db.sweep()] == [work(failed)]


@pytest.mark.parametrize("is_withdrawn", [False, True])
def test_work_that_joins_a_job_which_is_tried_again_gets_a_new_key(db, clock, is_withdrawn):
    job = db.insert(name="digest", dedupe_key="k", max_retries=0)
    [first] = db.sweep(error="boom")
    retry(db, "digest")
    assert not any("dedupe_key" in notice for notice in db.notices)

    assert db.value("select wake.enqueue('select 1', dedupe_key => 'k')") == job.id
    if is_withdrawn:
        job.update(execute_at=None)

    [run] = db.scan()
    assert run.idempotency_key != first.idempotency_key


def test_retry_passes_over_another_step_that_is_paused(db, etl):
    drain(db, failing=["orders", "users"])
    db.execute("select wake.pause('orders')")

    assert (retry(db, "users"), drain(db)) == (1, ["users"])
    assert any('"orders" has failed too' in notice for notice in db.notices)
