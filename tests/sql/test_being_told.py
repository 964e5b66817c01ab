"""Problems that show before they bite, a heartbeat's rhythm, and the account of last night."""

import random
from datetime import timedelta

import pytest
from psycopg.errors import InvalidParameterValue, UndefinedObject

from support.database import utc
from support.effort import SEED, effort
from support.installs import psql


def problems(db):
    return db.column("select problem from wake.problems")


def why(db, job):
    return db.value("select wake.why(%s)", job)


def scan(runner, name="test", **options):
    arguments = "".join(f", {key} => %s" for key in options)
    runner.execute(f"select wake.scan(%s, 0{arguments})", name, *options.values())


@pytest.mark.parametrize("kind", ["sql", "handler"])
def test_an_owner_without_the_write_level_cannot_run(db, clock, role, kind):
    db.insert(schedule="@daily", owner=role(), kind=kind)
    scan(db)

    [problem] = db.rows("select * from wake.problems")
    assert problem.problem == "cannot_run" and "lacks the write level" in problem.detail
    db.execute(problem.hint)
    assert problems(db) == []


@pytest.mark.parametrize("kind", ["sql", "shell", "http"])
def test_a_job_cannot_run_unless_some_live_runner_could_start_it(db, clock, role, member, kind):
    runner, owner = member("run"), role(options="nologin")
    db.execute("select wake.grant_access(%s, 'write')", owner)
    db.execute(f"grant {owner} to {runner.role}")
    job = db.insert(schedule="@daily", owner=owner, kind=kind)
    scan(runner, poll="10 s")
    scan(runner, "elsewhere", poll="10 s", queues=["other"], trusted_owners=[owner])

    [problem] = db.rows("select * from wake.problems")
    assert (problem.job_id, problem.problem) == (job.id, "cannot_run") and f"--trust-owner {owner}" in problem.hint
    assert f"grant {runner.role} to" not in problem.hint  # PostgreSQL would refuse that circle
    assert problem.hint in why(db, job.id)
    assert 'pgwake_problems{problem="cannot_run"} 1\n' in db.value("select wake.metrics()")

    scan(runner, "trusting", poll="10 s", trusted_owners=[owner])
    assert problems(db) == []


def test_a_failed_login_is_a_problem_until_it_works_even_if_an_earlier_sweep_had_none(db, clock, member):
    runner, owner = member("run"), member("write")
    owner.insert(schedule="@daily")
    for sweep, error in enumerate([None, "password authentication failed", None]):
        clock.advance("5 minutes")
        scan(runner, f"sweep-{sweep}")
        runner.execute("select wake.note_logins(%s, %s, %s)", f"sweep-{sweep}", [owner.role], [error])

        assert problems(db) == (["cannot_run"] if error else [])
        assert error is None or error in db.value("select detail from wake.problems")


def test_a_runner_learns_of_owners_that_are_new_or_edited_in(db, clock, role):
    first, second, third = role(), role(), role()
    job = db.insert(owner=first, schedule="@daily")
    db.insert(owner=third, status="succeeded")
    db.insert(owner=third, queue="other")
    [answer] = db.rows("select owners::text[], highest_id, asked_at from wake.sql_owners('{default}', null, null)")
    assert answer.owners == [first]

    def new_owners():
        return db.value("select owners::text[] from wake.sql_owners('{default}', %s, %s)", *answer[1:])

    assert new_owners() == []
    db.insert(owner=second)
    job.update(owner=third)
    assert sorted(new_owners()) == sorted([second, third])


def beat(db, clock, period, times):
    for _ in range(times):
        clock.advance(period)
        scan(db, f"sweep-{clock.now}")


@pytest.mark.parametrize("beats_before", [2, 30])
def test_one_outage_does_not_stretch_a_heartbeats_alarm(db, clock, beats_before):
    db.insert(schedule="@yearly")
    beat(db, clock, "5 minutes", beats_before)
    beat(db, clock, "7 hours", 1)

    clock.advance("14 minutes")
    assert problems(db) == []
    clock.advance("2 minutes")
    assert problems(db) == ["no_runner"]


def test_a_heartbeat_that_has_slowed_down_is_learnt_after_two_beats(db, clock):
    db.insert(schedule="@yearly")
    beat(db, clock, "5 minutes", 5)
    beat(db, clock, "3 hours", 2)

    clock.advance("3 hours")
    assert problems(db) == []


def test_a_sweep_by_hand_does_not_hide_a_dead_daemon_but_a_heartbeat_can_replace_it(db, clock):
    db.insert(schedule="@yearly")
    scan(db, "daemon", poll="10 s")
    for pause in ("10 minutes", "3 hours"):
        beat(db, clock, pause, 1)
        clock.advance("2 minutes")
        assert problems(db) == ["no_runner"]

    beat(db, clock, "20 minutes", 2)
    clock.advance("20 minutes")
    assert problems(db) == []


def test_wake_work_can_declare_its_period(db, clock, member):
    writer = member("write")
    writer.insert(schedule="@yearly")
    writer.execute("call wake.work(expect_every => '5 minutes')")

    clock.advance("16 minutes")
    assert problems(db) == []
    clock.advance("1 second")
    assert problems(db) == ["no_runner"]


def test_wake_work_starts_no_job_after_stop_after(db):
    db.execute("""create table clock (at) as select timestamptz '2027-01-04 08:00Z';
                  grant select on clock to public;
                  create or replace function wake.now() returns timestamptz return (select at from public.clock)""")
    for _ in range(5):
        db.insert(command="update clock set at = at + '20 seconds'")

    db.execute("call wake.work(stop_after => '50 seconds')")

    assert db.column("select status from wake.jobs order by id") == ["succeeded"] * 3 + ["pending"] * 2
    with pytest.raises(InvalidParameterValue, match="stop_after"):
        db.execute("call wake.work(stop_after => '-1 second')")


def test_a_copy_is_not_told_to_start_a_runner_for_production(db, clock, new_db):
    db.execute("update wake.settings set environment = 'production'")
    db.insert(schedule="@yearly")
    scan(db, environment="production")
    clock.advance("2 hours")
    assert db.value("select hint from wake.problems") == "pgwake run --environment production"

    name = db.conn.info.dbname
    db.close()
    hint = new_db(f"template {name}").value("select hint from wake.problems")

    assert "--environment production" not in hint and "update wake.settings" in hint


def test_why_tells_of_a_late_run_and_the_slots_that_it_stood_for(db, clock):
    job = db.insert(name="sync", schedule="*/5 * * * *")
    clock.advance("6 hours 40 minutes")
    [run] = db.scan()
    clock.advance("3 seconds")
    db.finish(run)

    assert db.rows("select event, detail from wake.events") == [
        ("merged", "80 slots, from 2027-01-04 08:05:00 UTC on, became one run")
    ]
    assert "Its last run started 7 hours late" in why(db, "sync") and "80 slots" in why(db, "sync")
    assert job.runs[0].duration == timedelta(seconds=3)

    clock.advance("5 minutes")
    db.sweep()
    assert "Its last run" not in why(db, "sync") and "slots" not in why(db, "sync")
    assert job.events == ["merged"]


def test_counting_slots_agrees_with_listing_them_across_clock_changes(db):
    chance = random.Random(SEED)
    schedules = ["*/7 * * * *", "30 2 * * *", "15,45 1-3 * * *", "*/20 10 2 * * *", "0 */5 * * 1-5", "every 50 minutes"]
    changes = [
        ("Europe/Berlin", "2027-03-28 01:00"),
        ("Europe/Berlin", "2027-10-31 01:00"),
        ("Australia/Lord_Howe", "2027-04-03 15:00"),
        ("America/Santiago", "2027-09-05 04:00"),
        ("UTC", "2027-01-01"),
    ]
    for _ in range(effort(40, 600)):
        schedule, (zone, change) = chance.choice(schedules), chance.choice(changes)
        after = utc(change) - timedelta(seconds=chance.randrange(chance.choice([5_000, 150_000])))
        slots = db.column("select wake.next_slots(%s, %s, %s, %s)", schedule, chance.randrange(2, 150), after, zone)
        until = slots[-1] - timedelta(microseconds=1)

        counted = db.rows("select * from wake._count_slots(%s, %s, %s, %s, 1000)", schedule, zone, slots[0], until)
        assert counted == [(len(slots) - 1, True)], (schedule, zone, after)


def test_why_tells_of_a_failure_and_of_a_skip(db, clock):
    db.insert(name="sync", schedule="0 * * * *", misfire="skip")
    clock.advance("1 hour")
    db.sweep(error="boom")
    clock.advance("10 seconds")
    db.sweep()
    assert "succeeded only at attempt 2" in why(db, "sync")

    clock.advance("90 minutes")
    db.scan()
    assert "It skipped a run at 2027-01-04 10:30:10 UTC" in why(db, "sync")


def test_why_offers_no_requeue_to_a_job_that_has_one(db, clock):
    db.insert(name="sync", max_retries=0, schedule="@daily", execute_at=clock.now)
    db.sweep(error="boom")
    assert "To mend it: select wake.retry" in why(db, "sync")

    db.execute("select wake.requeue('sync')")
    assert "wake.requeue" not in why(db, "sync") and "Its last run failed at" in why(db, "sync")


def test_why_says_who_paused_or_deleted_a_job_and_when(db, clock, member):
    writer = member("write")
    job = writer.insert(name="sync", schedule="@daily")
    writer.execute("select wake.pause('sync')")
    clock.advance("3 hours")
    assert f'paused by "{writer.role}" at 2027-01-04 08:00:00 UTC (3 hours ago)' in why(db, "sync")

    writer.execute("select wake.unschedule('sync')")
    assert why(db, "sync") == why(db, job.id)
    assert why(db, "sync").startswith(f'Job "sync" was deleted by "{writer.role}" at 2027-01-04 11:00:00 UTC')
    with pytest.raises(UndefinedObject):
        why(db, "never")


def test_edits_that_do_not_do_what_they_seem_to_are_pointed_out(db, clock):
    db.scan()
    db.insert(name="recurring", schedule="@daily")
    db.insert(name="once")
    db.execute("""select wake.requeue('once', args => '{"a": 1}'), wake.requeue('recurring') as plain""")
    assert db.notices == []

    db.execute("""select wake.requeue('recurring', args => '{"a": 1}')""")
    db.insert(args={"database": "other"})

    assert "keeps its new args for all later runs" in db.notices[0]
    assert "runs in this database" in db.notices[1]


@pytest.mark.parametrize(
    "statement",
    [
        "select wake.schedule('a', '0 25 * * *', 'select 1')",
        "insert into wake.jobs (schedule, command) values ('0 25 * * *', 'select 1')",
        "select wake.next_slots('0 25 * * *')",
    ],
)
def test_a_typo_in_a_schedule_prints_a_few_lines_in_psql(db, statement):
    lines = psql(db.dsn, statement).stderr.splitlines()

    assert "25" in lines[0] and lines[1].startswith("HINT") and len(lines) <= 5
