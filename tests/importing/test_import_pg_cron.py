"""`pgwake import pg-cron`, from the real extension where it matters, and else from a copy of its table."""

import re

import pytest
from psycopg.conninfo import make_conninfo

from pgwake import Error
from pgwake.install.script import script
from support.importing import run_import
from support.installs import psql
from support.pg_cron import BACKWARDS, READ_ALIKE, READ_DIFFERENTLY, later_pg_cron_preloaded, real_pg_cron

TABLE = """
    create schema cron;
    create table cron.job (
      jobid bigserial, schedule text, command text, nodename text default 'localhost',
      database text default current_database(), username text default current_user, active boolean default true,
      jobname text)"""


@pytest.fixture
def add(db):
    """Adds a job to a table shaped like pg_cron's."""
    db.execute(TABLE)

    def add(**values):
        values = {"schedule": "0 3 * * *", "command": "select 1"} | values
        marks = ", ".join(["%s"] * len(values))
        db.execute(f"insert into cron.job ({', '.join(values)}) values ({marks})", *values.values())

    return add


def jobs(db, columns):
    return db.rows(f"select {columns} from wake.jobs order by id")


def test_the_printed_steps_cut_a_real_installation_over(pgwake):
    with real_pg_cron(**{"cron.timezone": "Asia/Tokyo"}) as real:
        real.execute("""
            create role alice login;
            grant usage on schema cron to alice;
            select cron.schedule_in_database('six', '0 3 * * * *', 'select current_user', null, 'alice');
            select cron.schedule_in_database('paused', '@daily', 'select 1', null, active => false);
            select cron.schedule_in_database('elsewhere', '@daily', 'select 1', 'template1')""")
        real.execute(script())
        ignores_zone = real.value("select extversion < '1.5' from pg_extension where extname = 'pg_cron'")
        zone = "UTC" if ignores_zone else "Asia/Tokyo"

        result = pgwake("import", "pg-cron", "--dsn", real.dsn)

        assert jobs(real, "name, schedule, timezone, owner, enabled, max_retries") == [
            ("six", "0 3 * * *", zone, "alice", False, 0),
            ("paused", "@daily", zone, "postgres", False, 0),
        ]
        assert "job 1 (six): schedule '0 3 * * * *' is imported as '0 3 * * *'" in result.stderr
        assert "job 3 (elsewhere): not imported: it runs in database 'template1'" in result.stderr

        real.execute("".join(re.findall(r"(?m)^     (.*;)$", result.stderr)))
        assert real.column("select jobname from cron.job where active") == ["elsewhere"]
        assert real.column("select name from wake.jobs where enabled") == ["six"]

        as_alice = ("--from", make_conninfo(real.dsn, user="alice"), "--timezone", zone)
        assert "only its own jobs" in run_import(real, "pg-cron", *as_alice).stderr

        real.execute("drop extension pg_cron; select wake.requeue('six')")
        assert pgwake("migrate", "--pg-cron", "--dsn", real.dsn).returncode == 0
        pgwake.sweep("--dsn", real.dsn)
        assert real.rows("select username, status from cron.job_run_details") == [("alice", "succeeded")]


def test_nothing_fires_until_enable_and_an_inactive_job_never_does(db, add, clock):
    add(jobname="active")
    add(jobname="inactive", active=False)
    run_import(db, "pg-cron")
    clock.advance("2 days")
    assert db.scan() == []

    run_import(db, "pg-cron", "--enable")
    assert db.scan() == []
    clock.advance("1 day")
    assert [run.name for run in db.scan()] == ["active"]


def test_importing_again_changes_nothing_and_does_not_disable(db, add):
    add()
    add(jobname="named")
    run_import(db, "pg-cron", "--enable")
    before = db.rows("select to_jsonb(jobs) from wake.jobs order by id")

    assert "2 unchanged" in run_import(db, "pg-cron").stderr
    assert db.rows("select to_jsonb(jobs) from wake.jobs order by id") == before


def test_jobs_come_from_another_database_in_its_zone(db, add, new_db, template):
    add()
    db.execute(f"alter database {db.conn.info.dbname} set cron.timezone = 'Europe/Berlin'")
    target = new_db(f"template {template}")

    assert "--database" in run_import(target, "pg-cron", "--from", db.dsn).stderr
    run_import(target, "pg-cron", "--from", db.dsn, "--database", db.conn.info.dbname)

    assert jobs(target, "name, timezone") == [("pg_cron:1", "Europe/Berlin")]


def test_schedules_keep_their_real_meaning_or_are_reported(db, add):
    left_out = [*BACKWARDS, "@reboot", "0 0 30 2 *", "nonsense"]
    for written in [*READ_DIFFERENTLY, *READ_ALIKE, *left_out]:
        add(schedule=written)
    add(nodename="elsewhere")

    report = run_import(db, "pg-cron").stderr

    assert db.column("select schedule from wake.jobs order by id") == [*READ_DIFFERENTLY.values(), *READ_ALIKE]
    assert (report.count("is imported as"), report.count("not imported")) == (len(READ_DIFFERENTLY), len(left_out) + 1)


def test_day_fields_that_must_both_match_are_rewritten_or_left_out(db, add):
    for written in ("0 0 1-7 * 1", "30 9 8-14,22-28 jan-jun 5-7", "0 0 1-7 * *", "0 0 13 * 5"):
        add(schedule=written)
    assert "match_dom_and_dow" not in run_import(db, "pg-cron", "--dry-run").stderr
    db.execute(f"alter database {db.conn.info.dbname} set cron.match_dom_and_dow = on")

    report = run_import(db, "pg-cron").stderr

    assert db.column("select schedule from wake.jobs order by id") == [
        "0 0 * * MON#1",
        "30 9 * jan-jun FRI#2,FRI#4,SAT#2,SAT#4,SUN#2,SUN#4",
        "0 0 1-7 * *",
    ]
    assert report.count("is imported as") == 2
    assert "job 4: not imported: under cron.match_dom_and_dow" in report


def test_settings_that_the_role_may_not_read_are_asked_for_or_warned_of():
    with later_pg_cron_preloaded(**{"cron.timezone": "Asia/Tokyo", "cron.match_dom_and_dow": "on"}) as db:
        db.execute(script())
        db.execute(f"""{TABLE}; create role alice login; grant usage on schema cron to alice;
            grant select on cron.job to alice; insert into cron.job (schedule, command) values ('0 0 1-7 * 1', 'a')""")
        as_alice = ("pg-cron", "--dry-run", "--from", make_conninfo(db.dsn, user="alice"))

        with pytest.raises(Error, match=r"may not read cron\.timezone.*--timezone"):
            run_import(db, *as_alice)
        assert "job 1: it will run when either day" in run_import(db, *as_alice, "--timezone", "UTC").stderr

        run_import(db, "pg-cron")
        assert jobs(db, "schedule, timezone") == [("0 0 * * MON#1", "Asia/Tokyo")]


def test_a_job_that_may_not_do_what_its_author_expects_is_imported_with_one_warning(db, add):
    add(schedule="*/60 */24 * * *", command="delete from cron.job_run_details where runid < 9")
    add(schedule="*/90 * * * *")
    add(command="delete from cron.job_run_details where ctid in (select ctid from cron.job_run_details limit 9)")
    db.execute(f"alter database {db.conn.info.dbname} set cron.launch_active_jobs = off")

    paused, step, purge = re.findall("(?m)^warning: (.*)", run_import(db, "pg-cron").stderr)

    assert paused.startswith("cron.launch_active_jobs is off")
    assert step.startswith("job 2: the step /90 is larger than the minute field")
    assert purge.startswith("job 3: ctid will fail")
    assert len(jobs(db, "id")) == 3


def test_names_that_pgwake_cannot_hold_get_their_owner_in_front(db, add, role):
    one, other = role(), role()
    for name, owner in [("same", one), ("same", other), ("42", one)]:
        add(jobname=name, username=owner)
    run_import(db, "pg-cron")
    assert jobs(db, "name, owner") == [(f"{one}:same", one), (f"{other}:same", other), (f"{one}:42", one)]


def test_a_missing_owner_is_named_and_nothing_is_imported(db, add):
    add()
    add(username="long_gone")
    with pytest.raises(Error, match=r'job 2: owner "long_gone" is not a role.*Nothing was imported'):
        run_import(db, "pg-cron")
    assert jobs(db, "id") == []


@pytest.mark.parametrize("enabled", [True, False])
def test_a_job_that_is_already_there_is_not_overwritten(db, add, installer, enabled):
    add(jobname="report")
    owner = {} if enabled else {"owner": installer}
    job = db.insert(name="report", schedule="@hourly", command="select 'mine'", enabled=enabled, **owner)
    with pytest.raises(Error, match="'report'"):
        run_import(db, "pg-cron")
    assert job.command == "select 'mine'"


@pytest.mark.parametrize("max_retries", [0, 3])
def test_a_paused_job_is_not_taken_for_an_earlier_import(db, add, max_retries):
    add(jobname="report")
    job = db.insert(name="report", schedule="@hourly", command="select 'mine'", max_retries=max_retries)
    db.execute("select wake.pause('report')")

    with pytest.raises(Error, match="a different job named 'report'"):
        run_import(db, "pg-cron")
    assert job.command == "select 'mine'"


def test_a_job_that_waits_for_the_cut_over_follows_an_edit_in_pg_cron(db, add):
    add(jobname="report")
    run_import(db, "pg-cron")
    db.execute("update cron.job set command = 'select 2'")

    assert "1 updated" in run_import(db, "pg-cron").stderr
    assert jobs(db, "command") == [("select 2",)]


def test_a_dry_run_changes_nothing_and_its_sql_keeps_any_text(db, add):
    name, command = "it's\n; drop table cron.job; -- \x1b[2J", "select E'a\\'b', $$ :x $$, '100%'\r\n\t-- é\n\\q"
    add(jobname=name, command=command)

    result = run_import(db, "pg-cron", "--dry-run")

    assert jobs(db, "id") == []
    assert all(line.isprintable() for line in result.output.split("\n"))
    assert psql(db.dsn, result.stdout).returncode == 0
    assert jobs(db, "name, command") == [(name, command)]
    assert db.value("select count(*) from cron.job") == 1


def test_a_database_without_the_extension_is_named(new_db):
    db = new_db()
    db.execute(script())
    for _ in ("without schema cron", "with ours"):
        with pytest.raises(Error, match=r"pg_cron is not installed in database .* --from"):
            run_import(db, "pg-cron")
        db.execute(script(pg_cron=True))


def test_a_job_whose_command_holds_a_secret_is_left_out_and_stays_active_in_pg_cron(db, add):
    add(jobname="remote", command="select dblink_exec('host=db password=hunter2', 'vacuum')")
    add(jobname="plain")

    for options in (["--dry-run"], []):
        result = run_import(db, "pg-cron", *options)
        assert "job 1 (remote): not imported: every role with read access would see" in result.stderr
        assert "where jobid in (2);" in result.stderr and "hunter2" not in result.output
    assert jobs(db, "name") == [("plain",)]
