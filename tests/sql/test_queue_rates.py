"""A queue's rate: max_starts and starts_per."""

from datetime import timedelta
from random import Random

import pytest
from psycopg.errors import InvalidParameterValue

from support.effort import SEED, effort
from support.flows import drain, names, problems, why


@pytest.fixture
def mail(db, clock):
    """Adds one-offs to the queue "mail", in which two runs may start in a minute."""
    db.execute("insert into wake.queues (name, max_starts, starts_per) values ('mail', 2, '1 minute')")
    return lambda *jobs, **columns: [db.insert(name=name, queue="mail", **columns) for name in jobs]


def sleep(db):
    return db.value("select wake.next_scan_in()").total_seconds()


def test_a_run_starts_just_when_the_stretch_before_it_has_room(db, clock, mail):
    chance, span, most = Random(SEED), timedelta(seconds=10), 5
    db.execute("update wake.queues set starts_per = %s", span)
    db.execute("select wake.enqueue('select 1', queue => 'mail') from generate_series(1, %s)", effort(300, 6000))

    for _ in range(effort(100, 2000)):
        most = chance.randint(1, 9) if chance.random() < 0.2 else most
        db.execute("update wake.queues set max_starts = %s", most)
        recent = db.column("select started_at from wake.runs where started_at > %s order by 1", clock.now - span)
        room, wanted = max(most - len(recent), 0), chance.randint(1, 3)

        assert sleep(db) == (0 if room else (recent[-most] + span - clock.now).total_seconds())
        assert len(db.sweep(wanted)) == min(room, wanted)
        clock.advance(chance.choice(["0", "1 us", "999999 us", "1 s", "1 s", "2 s", "5 s"]))

    assert db.value("select count(*) from wake._starts") <= 9


def test_a_spent_rate_holds_up_only_its_own_jobs_and_says_until_when(db, clock, mail, member):
    reader, runner = member("read"), member("run")
    mail("a", "b", "c")
    db.insert(name="other")
    assert reader.column("select name from wake.due") == ["a", "b", "other"]
    assert drain(runner) == ["a", "b", "other"]

    clock.advance("55 s")

    assert runner.scan() == reader.rows("table wake.due") == [] and sleep(runner) == 5
    assert '"mail" has used its 2 starts per 00:01:00, and has more at 2027-01-04 08:01:00' in why(reader, "c")
    assert reader.value("select state from wake.job_status where name = 'c'") == "due"
    clock.advance("5 s")
    assert drain(runner) == ["c"]


def test_retries_and_continuations_count(db, clock, mail):
    mail("a", retry_delay="0")
    db.sweep(error="boom")
    [retry] = db.scan()
    db.execute("select wake.finish(%s, ending => %s)", retry.run_id, '{"status": "continued", "checkpoint": 1}')
    assert db.scan() == []

    clock.advance("1 minute")
    mail("b", "c")

    assert [run.cause for run in db.scan()] == ["resume", "schedule"]


def test_a_job_needs_both_a_start_and_a_place(db, clock, mail):
    db.execute("update wake.queues set max_running = 1")
    mail("a", "b", "c")
    [a] = db.scan()
    assert db.scan() == [] and "is full" in why(db, "b") and sleep(db) > 0
    db.finish(a)
    assert drain(db) == ["b"] and "has used" in why(db, "c")


@pytest.mark.parametrize(
    "edit",
    [
        "update wake.queues set max_starts = null, starts_per = null; "
        "update wake.queues set max_starts = 2, starts_per = '1 minute'",
        "update wake.queues set name = 'post'; update wake.queues set name = 'mail'",
        "delete from wake.queues; "
        "insert into wake.queues (name, max_starts, starts_per) values ('mail', 2, '1 minute')",
    ],
    ids=["removed", "renamed", "deleted"],
)
def test_a_rate_counts_only_starts_made_while_it_is_set(db, mail, edit):
    mail(*"abcde")
    assert drain(db) == ["a", "b"]
    db.execute("insert into wake.queues values ('mail') on conflict (name) do update set max_running = 5")
    assert drain(db) == []

    db.execute(edit)

    assert drain(db) == ["c", "d"]
    db.execute("update wake.queues set max_starts = null, starts_per = null")
    assert drain(db) == ["e"] and db.rows("table wake._starts") == []


def test_a_clock_that_goes_back_a_little_frees_no_start_and_one_that_goes_far_does_not_stop_the_queue(db, clock, mail):
    mail(*"abcdef", next_due_at="2027-01-01Z")
    assert drain(db) == ["a", "b"]
    clock.set("2027-01-04 07:59:50Z")
    assert drain(db) == [] and sleep(db) > 0

    clock.set("2027-01-03 08:00Z")

    assert drain(db) == ["c", "d"]
    clock.advance("1 minute")
    assert drain(db) == ["e", "f"]


def test_gates_and_deliveries_neither_wait_for_a_start_nor_use_one(db, mail):
    db.insert_without_triggers(name="bad", schedule="61 * * * *")
    db.execute("select wake.alert('chat', kind => 'tell', queue => 'mail')")
    gate = "select wake.signal(wake.enqueue(kind => 'wake.gate', timeout => '1h', queue => 'mail'))"
    db.execute(gate)
    db.scan()
    db.execute("select wake.check_alerts('test', null)")
    assert [run.kind for run in db.sweep()] == ["tell"]
    mail("a", "b", "c")
    assert drain(db) == ["a", "b"]

    db.execute(gate)
    db.execute("select wake.test_alert('chat')")

    assert [run.kind for run in db.sweep()] == ["tell"]
    assert db.column("select status from wake.jobs where kind = 'wake.gate'") == ["succeeded"] * 2


def test_wake_work_keeps_to_the_rate(db, clock, mail):
    jobs = mail("a", "b", "c")
    db.execute("call wake.work()")
    assert [job.status for job in jobs] == ["succeeded", "succeeded", "pending"]
    clock.advance("1 minute")
    db.execute("call wake.work()")
    assert jobs[2].status == "succeeded"


@pytest.mark.parametrize("lowered_to", [2, 1])
def test_a_long_wait_is_overdue_and_the_hint_starts_the_job(db, clock, mail, member, lowered_to):
    db.execute("update wake.queues set starts_per = '1 day'")
    mail("a", "b", "c")
    drain(db)
    db.execute("update wake.queues set max_starts = %s", lowered_to)
    clock.advance("1 hour")
    assert db.scan(poll="1 s") == []

    [problem] = member("read").rows("table wake.problems")

    assert problem.problem == "overdue" and "has used its" in problem.detail
    db.execute(problem.hint)
    assert drain(db) == ["c"] and problems(db) == []


def test_a_bad_rate_is_refused_with_a_hint(db, mail):
    edit = "update wake.queues set max_starts = %s, starts_per = %s"
    for bad in (0, "1 s"), (1_000_001, "1 s"), (1, None), (None, "1 s"), (1, "0"), (1, "-1 s"), (1, "2 years"):
        with pytest.raises(InvalidParameterValue) as refusal:
            db.execute(edit, *bad)
        assert refusal.value.diag.message_hint, bad
    db.execute(edit, 1, "1 ms")
    db.execute(edit, 1_000_000, "1 year")


def test_a_bad_rate_written_past_the_triggers_breaks_no_scan(db, clock, mail):
    for number, (values, starts) in enumerate(
        [
            ("max_starts = 1, starts_per = null", True),
            ("max_starts = null, starts_per = '1 s'", True),
            ("max_starts = 1, starts_per = '-1 s'", True),
            ("max_starts = 0, starts_per = '1 s'", False),
            ("max_starts = -2147483648, starts_per = '1 s'", False),
            ("max_starts = 1, starts_per = '170000000 years', timezone = 'Mars'", None),
        ]
    ):
        db.execute(f"set session_replication_role = replica; update wake.queues set {values}; reset all")
        jobs = [f"a{number}", f"b{number}"]
        mail(*jobs)
        db.insert(name=f"other{number}")
        clock.advance("1 hour")

        started = names(db.sweep(poll="1 s")) + drain(db)

        assert f"other{number}" in started and (jobs[1] in started) == bool(starts) and sleep(db) > 0, values
        if starts is None:
            assert "has used" in why(db, jobs[1])
        elif not starts:
            assert "its max_starts is not valid" in why(db, jobs[0])
            db.execute(db.value("select hint from wake.problems limit 1"))
            assert drain(db) == jobs
