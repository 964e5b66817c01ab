"""Dates, blackouts, spread and backfills survive a dump, and hold for the runners of earlier releases."""

from datetime import date

from support.calendars import DAY, HOUR, backfill, blackout, daily, delay, details, january, progress, serve, status
from support.database import Clock, Job, utc
from support.flows import problems, step
from support.installs import psql


def test_a_dump_taken_in_mid_backfill_and_in_a_blackout_goes_on_in_the_copy(server, site):
    db, copy = site(), site(migrated=False)
    clock = Clock(db)
    clock.set("2027-01-03 08:00Z")
    blackout(db, "2027-01-03", "2027-01-05", "told")
    blackout(db, "2027-01-06", note="to come")
    daily(db, "calendar", skip_during=["closed"], spread="1 hour", ends_at="2027-01-08")
    daily(db, "ended", ends_at="2027-01-01")
    serve(db, clock, "2027-01-04 08:00")
    daily(db, ends_at="2027-01-04")
    step(db, "publish", "report")
    backfill(db)
    db.sweep(), db.sweep(), db.scan()  # the second slot is running

    restored = psql(copy.dsn, server.run("pg_dump", "-d", db.dsn).stdout)

    assert restored.returncode == 0, restored.stderr
    calendar, ended, report = (Job(copy, job_id) for job_id in (1, 2, 3))
    assert progress(report) == (3, 1, 0, 0)
    clock = Clock(copy)
    clock.set("2027-01-04 08:01")
    assert serve(copy, clock, "2027-01-09") == january(2, 2, 3, 3, 5, 7)
    assert [run.started_at for run in calendar.runs] == [slot + delay("calendar", HOUR) for slot in january(5, 7)]
    assert len(details(calendar)) == 2 and "to come" in details(calendar)[1]
    assert (progress(report), status(ended), problems(copy)) == ((3, 3, 0, 0), ("ended", None), [])


def test_a_sweep_keeps_to_the_calendar_and_carries_out_a_backfill(site, command):
    db = site()
    pgwake = command(db.dsn)
    clock = Clock(db)
    clock.set("2027-01-04 08:00Z")
    blackout(db, "2027-01-06", note="holiday")
    db.execute("create table days (day date)")
    job = daily(
        db,
        schedule="0 7 * * *",
        timezone="Asia/Tokyo",
        command="insert into days values (wake.scheduled_date())",
        skip_during=["closed"],
        spread="1 hour",
        misfire="all",
    )
    daily(db, "ended", ends_at="2027-01-01")
    backfill(db, since="2027-01-01 00:00+09", until="2027-01-04 00:00+09")
    clock.set(utc("2027-01-04 22:00") + 2 * DAY)  # the slot of the 7th has come, but not its start

    pgwake.sweep()

    assert db.column("select day from days") == [date(2027, 1, day) for day in (5, 1, 2, 3)]
    assert [run.cause for run in job.runs] == ["schedule"] + ["backfill"] * 3
    assert len(details(job)) == 1 and "holiday" in details(job)[0]
    shown = pgwake("status")
    assert shown.returncode == 0 and "ended" in shown.stdout, shown.stderr
