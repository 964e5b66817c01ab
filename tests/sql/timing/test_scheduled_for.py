"""A SQL job can ask for its slot, and for the slot's date in its own zone."""

import json
from datetime import date

import pytest

from support.calendars import backfill, daily, january
from support.database import utc

NOTE = "insert into seen select '{}', wake.scheduled_for(), wake.scheduled_date()"
TOKYO = {"schedule": "0 7 * * *", "timezone": "Asia/Tokyo"}


@pytest.fixture
def writer(db, clock, member):
    db.execute("create table public.seen (name text, slot timestamptz, day date); grant all on seen to public")
    writer = member("write")
    db.execute(f"alter role {writer.role} set timezone = 'Pacific/Honolulu'")
    db.execute(f"alter role {writer.role} set datestyle = 'SQL, DMY'")
    return writer


@pytest.fixture(params=["a runner", "wake.work"])
def sweep(request, writer, pgwake):
    if request.param == "a runner":
        return pgwake.sweep
    writer.execute("set timezone = 'Pacific/Honolulu'; set datestyle = 'ISO, DMY'")
    return lambda: writer.execute("call wake.work()")


def seen(db):
    assert db.rows("select error from wake.runs where status <> 'succeeded'") == []
    return db.rows("select * from seen order by name, slot")


def test_a_job_sees_its_slot_and_its_date_and_a_step_sees_its_roots(db, clock, writer, sweep):
    daily(writer, command=NOTE.format("report"), **TOKYO)
    writer.insert(name="step", after=["report"], timezone="America/Lima", command=NOTE.format("step"))
    writer.insert(next_due_at="2027-01-05 01:00Z", timezone="America/Lima", command=NOTE.format("one-off"))
    backfill(writer, since="2027-01-02 00:00+09", until="2027-01-03 00:00+09")
    clock.set("2027-01-05 16:00")

    sweep()

    slots = list(zip(january(1, 4, at="22:00"), [date(2027, 1, 2), date(2027, 1, 5)], strict=True))
    assert seen(db) == [
        ("one-off", utc("2027-01-05 01:00"), date(2027, 1, 4)),
        *((name, *slot) for name in ("report", "step") for slot in slots),
    ]
    assert writer.rows("select wake.scheduled_for(), wake.scheduled_date()") == [(None, None)]


def test_they_work_outside_a_transaction_and_whatever_the_job_does(db, clock, writer, pgwake):
    db.execute(f"create procedure twice() language plpgsql as $$ begin commit; {NOTE.format('commits')}; end $$")
    db.execute(f"""
        create table later (); grant all on later to public;
        create function note() returns trigger language plpgsql
        as $$ begin {NOTE.format("deferred")}; return null; end $$;
        create constraint trigger note after insert on later initially deferred for each row execute function note()""")
    commands = {
        "commits": "call twice()",
        "deferred": "insert into later default values",
        "deletes itself": "{}; select wake.unschedule('deletes itself')",
        "keeps a snapshot": "set transaction isolation level serializable; {}",
        "no transaction": "{}",
        "own zone": "set local timezone = 'America/Lima'; {}",
    }
    for name, command in commands.items():
        args = json.dumps({"transaction": False} if name in ("commits", "no transaction") else {})
        daily(writer, name, command=command.format(NOTE.format(name)), args=args, **TOKYO)
    clock.set("2027-01-04 22:00")

    pgwake.sweep()

    assert seen(db) == [(name, clock.now, date(2027, 1, 5)) for name in commands]


def test_outside_a_job_they_are_null_unless_you_set_a_slot_to_try(db, member):
    reader = member("read")
    both = "select wake.scheduled_for(), wake.scheduled_date()"
    assert reader.rows(both) == [(None, None)]

    reader.execute("set timezone = 'Asia/Tokyo'; set wake.scheduled_for = '2027-01-04 22:00Z'")
    assert reader.rows(both) == [(utc("2027-01-04 22:00"), date(2027, 1, 5))]

    reader.execute("reset wake.scheduled_for")
    assert reader.rows(both) == [(None, None)]


def test_asking_for_the_date_in_each_row_reads_no_table(db, clock, writer, sweep):
    lookups = "pg_stat_get_xact_numscans('wake._leases_pkey'::regclass)"
    command = f"""
        create temp table before as select {lookups} as scans;
        select count(*) from generate_series(1, 1000) n where date '2027-01-01' + n = wake.scheduled_date();
        insert into seen select ({lookups} - scans)::text, null, wake.scheduled_date() from before"""
    daily(writer, command=command, **TOKYO)
    clock.set("2027-01-04 22:00")

    sweep()

    assert seen(db) == [("0", None, date(2027, 1, 5))]


def test_a_runner_that_sets_no_date_still_gives_its_jobs_the_right_one(db, clock):
    daily(db, **TOKYO)
    clock.set("2027-01-04 22:00")
    [run] = db.scan()

    db.execute(f"set wake.run_id = {run.run_id}; set wake.scheduled_for = '{run.scheduled_for}'")

    assert db.value("select wake.scheduled_date()") == run.scheduled_date == date(2027, 1, 5)
