import json
from types import SimpleNamespace

import pytest

from pgwake.cli import _waiting
from pgwake.database import polling

JANUARY = ["backfill", "report", "--since", "2027-01-01"]


@pytest.fixture
def daily(db, clock):
    """It has had four slots in January."""
    return db.insert(name="report", schedule="0 7 * * *", timezone="Asia/Tokyo", max_retries=0)


@pytest.fixture
def meanwhile(monkeypatch):
    """Puts actions in place of the sleeps of --wait, one for each. The last is repeated."""

    def install(*actions):
        sleeps = []

        def sleep(seconds):
            sleeps.append(seconds)
            assert len(sleeps) < 200, "it never stopped waiting"
            actions[min(len(sleeps), len(actions)) - 1]()

        monkeypatch.setattr(polling, "_FIRST_PAUSE", 1)
        for module in polling, _waiting:
            monkeypatch.setattr(module, "time", SimpleNamespace(sleep=sleep, monotonic=lambda: sum(sleeps)))

    return install


def test_backfill_reads_times_in_the_jobs_zone_unless_they_carry_one(db, command, daily):
    for since, until, first, last in [
        ("2027-01-01", "2027-01-03", 1, 2),
        ("2027-01-01 07:00", "2027-01-03T07:00:00", 1, 2),
        ("2027-01-01 00:00Z", "2027-01-03 00:00 UTC", 2, 3),
        ("2027-01-01 07:00:00.5", "2030-01-01", 2, 4),
        ("3d", "12h", 2, 3),
    ]:
        status, out, _ = command("backfill", "report", "--since", since, "--until", until, "--json")

        assert (status, json.loads(out)) == (
            0,
            {
                "job_id": daily.id,
                "slots": last - first + 1,
                "first_slot": f"2027-01-0{first}T07:00:00+09:00",
                "last_slot": f"2027-01-0{last}T07:00:00+09:00",
            },
        )
        assert command("cancel", "report")[1].startswith("Cancelled.")


def test_since_includes_the_slot_that_it_names_at_a_clock_change(db, command, clock):
    for schedule, zone, since, until, slot in [
        ("@daily", "America/Havana", "2024-11-03", "2024-11-04", "2024-11-03 00:00:00-04"),
        ("30 2 * * *", "Europe/Berlin", "2026-03-29 02:30", "2026-03-30", "2026-03-29 03:00:00+02"),
    ]:
        job = db.insert(schedule=schedule, timezone=zone)

        assert command("backfill", str(job.id), "--since", since, "--until", until)[1] == f"Queued 1 slot, at {slot}.\n"


def test_wait_shows_progress_and_exits_0_only_if_every_slot_succeeded(db, command, daily, meanwhile):
    meanwhile(db.sweep)
    status, out, err = command(*JANUARY, "--wait")

    assert status == 0
    assert out == "Queued 4 slots, from 2027-01-01 07:00:00+09 to 2027-01-04 07:00:00+09.\n4 of 4 succeeded.\n"
    assert err.splitlines()[1:] == [f"{n} of 4 ended; now at 2027-01-0{n + 1} 07:00:00+09" for n in (1, 2, 3)]

    meanwhile(lambda: db.sweep(error="no"), db.sweep)
    status, out, err = command(*JANUARY, "--wait")
    assert status == 1 and "3 of 4 succeeded, 1 failed. To see the errors: pgwake runs" in out

    meanwhile(db.sweep, lambda: db.execute("select wake.cancel('report')"))
    status, out, err = command(*JANUARY, "--wait", "--json")
    assert status == 1 and json.loads(out).items() >= {"succeeded": 1, "failed": 0, "dropped": 3, "left": 0}.items()

    status, out, err = command(*JANUARY, "--until", "2027-01-01 06:00", "--wait")
    assert status == 0 and out.startswith("Queued nothing") and out.count("\n") == 1


def test_wait_says_why_nothing_moves_until_its_timeout(db, command, daily, meanwhile):
    meanwhile(lambda: None)
    status, out, err = command(*JANUARY, "--wait", "--timeout", "10s")

    assert status == 3 and "0 of 4 succeeded, 4 still to end. The backfill goes on." in out
    at_once, later = err.splitlines()
    assert "no live runner" in at_once and later.startswith("Still waiting.") and "To mend it: pgwake run" in later
    assert db.sweep()[0].cause == "backfill"


def test_wait_names_a_step_that_no_runner_serves_and_counts_its_failure(db, command, daily, meanwhile):
    db.insert(name="mail", kind="shell", after=["report"], max_retries=0)
    meanwhile(*[lambda: db.sweep(kinds=["sql"])] * 6, lambda: db.sweep(error="no"))
    status, out, err = command(*JANUARY, "--until", "2027-01-02", "--wait")

    assert 'Still waiting. Job "mail"' in err and "pgwake run --allow shell" in err
    assert status == 1 and "0 of 1 succeeded, 1 failed" in out


def test_wait_outlasts_its_connection_but_not_its_backfill_or_ctrl_c(db, clock, command, daily, meanwhile):
    def disconnect():
        db.execute(
            "select pg_terminate_backend(pid, 10000) from pg_stat_activity "
            "where datname = current_database() and application_name = 'pgwake'"
        )

    def replace():
        clock.advance("1 s")
        db.execute("select wake.cancel('report'); select wake.backfill('report', '2027-01-03')")

    def interrupt():
        raise KeyboardInterrupt

    meanwhile(disconnect, db.sweep)
    status, out, err = command(*JANUARY, "--wait")
    assert status == 0 and "will keep trying" in err and "Connected again." in err

    for action, expected_status, words in [
        (interrupt, 130, "The backfill goes on"),
        (replace, 1, "another has replaced"),
        (lambda: db.execute("select wake.unschedule('report')"), 1, "was deleted"),
    ]:
        db.execute("select wake.cancel('report')")
        meanwhile(action)
        status, out, err = command(*JANUARY, "--wait")
        assert status == expected_status and words in out + err


def test_a_mistaken_backfill_is_refused_and_queues_nothing(db, command, daily, member):
    db.insert(name="once", next_due_at="2030-01-01")
    for arguments, expected_status, complaint in [
        (["backfill", "report"], 2, "--since"),
        (["backfill", "report", "--since", "01/02/2027"], 2, "neither a duration nor a time"),
        ([*JANUARY, "--timeout", "1m"], 2, "Add --wait"),
        (["backfill", "report", "--since", "2026-02-30"], 1, '"2026-02-30"'),
        ([*JANUARY, "--until", "2026-12-01"], 1, "Give the earlier time first"),
        (["backfill", "report", "--since", "0001-01-02", "--until", "9999-12-31"], 1, "over 10000 slots"),
        (["backfill", "nope", "--since", "1d"], 1, "does not exist"),
        (["backfill", "once", "--since", "1d"], 1, "a one-off"),
        ([*JANUARY, "--dsn", member("read").dsn], 1, "permission denied"),
    ]:
        status, out, err = command(*arguments)

        assert (status, out) == (expected_status, "") and complaint in err, arguments
    assert db.scan() == []


def test_other_commands_show_a_backfills_slots_and_a_job_that_has_ended(db, clock, command, daily):
    daily.update(ends_at=clock.now)
    assert command("status")[1].split()[-1] == "ended"
    assert "no slots left" in command("why", "report")[1]
    assert command("check")[0] == 0

    command(*JANUARY)
    db.sweep()
    heading, run = command("runs")[1].splitlines()
    assert "SCHEDULED FOR" in heading and "backfill  2026-12-31 22:00:00+00" in run


def test_a_writer_waits_for_a_real_runner_to_backfill_its_job(db, member, pgwake):
    writer = member("write")
    db.execute(f"create table days (day date); grant insert on days to {writer.role}")
    writer.execute(
        "select wake.schedule('report', '0 7 1 * *', 'insert into days values (wake.scheduled_date())', "
        "timezone => 'Asia/Tokyo', ends_at => '2024-06-01')"
    )
    waiting = pgwake.start(
        "backfill", "report", "--since", "2024-01-01", "--until", "2024-03-01", "--wait", "--dsn", writer.dsn
    )
    waiting.wait_for("Queued 2 slots")
    pgwake.sweep()

    assert waiting.wait() == 0 and "2 of 2 succeeded." in waiting.log
    assert db.column("select day::text from days") == ["2024-01-01", "2024-02-01"]
