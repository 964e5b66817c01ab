"""A problem that keeps coming back makes a few messages, of which the last is true."""

import pytest

from support.alerts import check, codes, make_alert, minutes, work

pytestmark = pytest.mark.usefixtures("clock")


def still_open(messages):
    """The codes that a receiver holds to be wrong after these messages."""
    wrong = set()
    for new, resolved in map(codes, messages):
        wrong = (wrong | set(new)) - set(resolved)
    return wrong


def flap(db, clock, times, checks=1, step=60):
    messages = []
    for _ in range(times):
        messages += minutes(db, clock, checks, step, job_error="boom") + minutes(db, clock, checks, step)
    return messages


@pytest.mark.parametrize(("step", "checks", "times"), [(1, 1, 15), (60, 1, 15), (60, 12, 3), (3600, 1, 15)])
def test_a_flapping_job_is_told_twice_and_as_mended_once_it_stays_so(db, clock, step, checks, times):
    make_alert(db, every=f"{step} seconds", remind=None)
    db.insert(schedule=f"every {step} seconds", max_retries=0)

    messages = flap(db, clock, times, checks, step)
    assert len(messages) == 3 and "failing" in still_open(messages)
    assert "it has come back" in messages[-1]["text"]

    messages += minutes(db, clock, 11 + checks, step)
    assert len(messages) == 4 and still_open(messages) == set()


def test_a_flapping_job_that_ends_up_failing_is_last_told_as_failing(db, clock):
    make_alert(db)
    db.insert(schedule="* * * * *", max_retries=0)

    messages = flap(db, clock, 5) + minutes(db, clock, 20, job_error="boom")

    assert len(messages) == 3 and still_open(messages) == {"failing", "gave_up"}


def test_a_job_that_gives_up_and_succeeds_between_checks_is_not_told_at_each(db, clock):
    make_alert(db)
    db.insert(schedule="every 30 seconds", max_retries=0)
    work(db)
    check(db)

    messages = flap(db, clock, 15, step=30) + minutes(db, clock, 15)

    assert len(messages) <= 4 and codes(messages[0])[0] == ["gave_up"] and still_open(messages) == set()


@pytest.mark.parametrize(
    ("problem", "cause", "cure"),
    [
        ("no_runner", "update wake.jobs set kind = 'x' where id = 1", "update wake.jobs set kind = 'sql' where id = 1"),
        ("queue_paused", "update wake.queues set paused = true", "update wake.queues set paused = false"),
        (
            "triggers_disabled",
            "alter table wake.queues disable trigger c_queue",
            "alter table wake.queues enable trigger c_queue",
        ),
    ],
)
def test_any_problem_that_flaps_makes_four_messages(db, clock, problem, cause, cure):
    db.insert(schedule="@yearly", queue="q")
    db.execute("insert into wake.queues (name) values ('q')")
    make_alert(db)
    messages = []
    for change in [cause, cure] * 8:
        db.execute(change)
        messages += minutes(db, clock, 1)

    messages += minutes(db, clock, 13)

    assert list(map(codes, messages)) == [[[problem], []], [[], [problem]]] * 2


def test_a_job_that_flaps_for_days_is_told_again_after_remind(db, clock):
    make_alert(db, every="1 hour", problems=["failing"])
    db.insert(schedule="@hourly", max_retries=0)

    assert list(map(codes, flap(db, clock, 15, step=3600)[2:])) == [[["failing"], []]] * 2


def test_a_flapping_job_hides_no_other_and_its_pause_is_told_at_once(db, clock):
    make_alert(db, problems=["failing"])
    job = db.insert(schedule="* * * * *", max_retries=0)
    flap(db, clock, 3)
    other = db.insert(max_retries=0)

    [message] = minutes(db, clock, 1, job_error="boom")
    assert [entry["job_id"] for entry in message["new"]] == [other.id]

    job.update(enabled=False)
    [message] = minutes(db, clock, 1)
    assert [entry["outcome"] for entry in message["resolved"]] == ["paused"]


def test_a_problem_that_comes_back_hours_later_is_told_as_mended_at_the_next_check(db, clock):
    make_alert(db)
    db.insert(schedule="* * * * *", max_retries=0)
    assert len(flap(db, clock, 1) + minutes(db, clock, 2, step=3600)) == 2
    assert db.value("select count(*) from wake._alert_items") == 0

    assert len(flap(db, clock, 1)) == 2
