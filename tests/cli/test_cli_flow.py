"""`pgwake flow`, and what the other commands make of steps."""

import json

import pytest
from psycopg.errors import InvalidParameterValue, UniqueViolation

from pgwake.database import connection
from pgwake.install.migrate import migrate
from support.bulk import add_chain, add_fan_in
from support.flows import drain, overtake_a_failed_pass, step
from support.importing import run_import


@pytest.fixture
def etl(db, clock):
    """A pass whose root has ended."""
    db.execute("select wake.schedule('etl', '@manual', 'select 1'), wake.requeue('etl')")
    step(db, "orders", "etl")
    step(db, "users", "etl")
    step(db, "report", "orders", "users")
    db.sweep()


def test_flow_draws_each_step_once_and_escapes_names(db, command, etl):
    step(db, "x\x1b[2J\n", "report")

    assert command("flow", "users")[1].splitlines() == [
        "JOB                STATE      STARTED AT              DURATION  ALSO AFTER",
        "etl                succeeded  2027-01-04 08:00:00+00  0ms",
        "`- orders          due",
        "`- users           due",
        "  `- report        waiting                                      orders",
        r"    `- x\x1b[2J\n  waiting",
    ]
    jobs = json.loads(command("flow", "1", "--json")[1])
    assert (len(jobs), jobs[3]["after"], jobs[3]["state"]) == (5, ["orders", "users"], "waiting")
    assert command("flow", "typo")[0] == 1
    assert "is in no flow" in command("flow", str(db.insert().id))[2]


def test_flow_names_the_slot_of_a_pass_that_others_have_run_after(db, clock, command, member):
    overtake_a_failed_pass(db)
    reader = db.dsn_for(member("read").role)

    assert "the pass for 2027-01-01 00:00:00 UTC" in command("flow", "load", "--dsn", reader)[2]


def test_a_big_fan_in_shows_its_failures_and_a_deep_chain_stays_narrow(db, clock, command):
    add_fan_in(db, 100)
    db.execute("select wake.cancel(77)")
    lines = [" ".join(line.split()) for line in command("flow", "1", "-n", "2")[1].splitlines()]
    assert [line.split(" 2027")[0] for line in lines[1:]] == [
        "job 1 due",
        "job 77 cancelled",
        "job 100 due",
        "`- job 101 waiting 99 more jobs",
        "and 97 more due",
    ]

    add_chain(db, 60)
    lines = command("flow", "102")[1].splitlines()
    assert len(lines) == 61 and max(map(len, lines)) < 80 and "`-(59) job 161" in lines[-1]


def test_cancel_says_when_it_has_cancelled_a_waiting_step_or_a_pass(db, command, etl):
    for job in ("report", "etl"):
        assert command("cancel", job)[1].startswith("Cancelled. ")
        assert command("cancel", job)[1].startswith("Nothing changed. ")
    assert drain(db) == []


def test_status_and_next_explain_steps_and_manual_jobs(db, command, etl):
    db.insert(name="a one-off")
    lines = command("status")[1].splitlines()

    assert "@manual" in lines[1] and "after orders, users" in lines[3] and "a one-off" in lines[-1]
    assert "only when it is requeued" in command("next", "@manual")[2]
    assert json.loads(command("next", "@manual", "--json")[1]) == []


def test_an_import_and_schema_cron_leave_steps_alone(db, installer):
    db.execute(f"grant create on database {db.conn.info.dbname} to {installer}")
    with connection.connect(db.dsn) as conn:
        migrate(conn, pg_cron=True)

    def load(text):
        return run_import(db, "crontab", "-", "--name", "web", "--timezone", "UTC", "--prune", input=text)

    load("@daily stays\n@daily parent")
    step(db, "follower", db.value("select name from wake.jobs where command = 'parent'"))
    assert "2 unchanged" in load("@daily stays\n@daily parent").stderr
    with pytest.raises(InvalidParameterValue, match='"follower" follows'):
        load("@daily stays")

    assert db.rows("table cron.job") == []
    with pytest.raises(UniqueViolation, match="is taken"):
        db.execute("select cron.schedule('follower', '@daily', 'select 1')")
    db.execute("select wake.unschedule('follower')")
    load("@daily stays")
    assert db.column("select command from wake.jobs") == ["stays"]
