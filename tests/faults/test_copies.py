"""A scheduler that is copied while it works, by pg_dump or by logical replication, goes on in the copy."""

import contextlib

import psycopg
import pytest
from psycopg import sql

from support import sites
from support.database import Clock, eventually
from support.processes import Pgwake

TABLES = ["--data-only", "--disable-triggers", "-t", "wake.jobs", "-t", "wake.history"]
DUMPS = {
    "plain": ["-Fp"],
    "custom": ["-Fc"],
    "parallel": ["-Fd", "-j2"],
    "tables": ["-Fc", *TABLES],
}


def run(server, program, *arguments):
    result = server.run(program, *arguments)
    assert result.returncode == 0, result.stderr


def add_bad_rows(db):
    db.insert_without_triggers(name="unparseable", schedule="61 * * * *")
    db.insert_without_triggers(name="bad zone", schedule="0 9 * * *", timezone="Mars/Olympus")
    db.insert_without_triggers(name="12345", command=None, timeout="-1 s", max_retries=-1, misfire="?", enabled=False)
    db.insert_without_triggers(name="no owner", schedule="@daily", owner="long gone", next_due_at="infinity")


@pytest.fixture(scope="module")
def dumps(server):
    """Dumps in every format, taken while a runner holds one job and works through others."""
    with sites.site(server) as db, contextlib.closing(Pgwake(db.dsn)) as pgwake:
        add_bad_rows(db)
        db.execute("select pg_advisory_lock(1)")
        held = db.insert(name="held", command="select pg_advisory_xact_lock(1)")
        done = db.insert(name="done")
        db.insert(name="recurring", schedule="every 1 second")
        pgwake.start("run")
        eventually(lambda: held.status == "running" and done.status == "succeeded")
        db.insert_without_triggers(name="stray", schedule="0 9 * * *")

        folder = server.data.parent / "socket"  # where the server's user may write
        for name, options in DUMPS.items():
            run(server, "pg_dump", "-d", db.dsn, "-f", folder / f"{name}.dump", *options)
        assert held.status == "running"
    return folder


@pytest.mark.parametrize("form", DUMPS)
def test_a_dump_taken_mid_run_restores_and_its_jobs_resume(server, dumps, site, form):
    copy = site(migrated=form == "tables")
    dump = dumps / f"{form}.dump"
    if form == "plain":
        run(server, "psql", "-X", "-v", "ON_ERROR_STOP=1", "-d", copy.dsn, "-f", dump)
    else:
        options = {"parallel": ["-j2"], "tables": ["--data-only", "--disable-triggers"]}.get(form, [])
        run(server, "pg_restore", "--exit-on-error", *options, "-d", copy.dsn, dump)
    last_job, last_run = copy.rows("select (select max(id) from wake.jobs) job, max(id) from wake.runs")[0]
    Clock(copy).set(copy.value("select wake.now() + '1 minute'"))

    new = copy.insert(name="new")
    runs = copy.sweep()

    assert (runs[0].name, runs[0].cause) == ("held", "recovery")
    assert {"recurring", "new"} <= {run.name for run in runs} <= {"held", "recurring", "new", "stray", "no owner"}
    assert new.id > last_job and min(run.run_id for run in runs) > last_run
    assert copy.column("select status from wake.runs where job_name in ('done', 'new')") == ["succeeded"] * 2
    assert copy.column("select name from wake.jobs where enabled and status = 'pending' and next_due_at is null") == []
    assert copy.column("select name from wake.jobs where status = 'running'") == []
    with pytest.raises(psycopg.errors.InvalidParameterValue):
        copy.insert(schedule="61 * * * *")  # the triggers are back


def test_rows_that_arrive_by_logical_replication_are_adopted_after_the_cut_over(site):
    old, new = site(), site()
    for db in (old, new):
        Clock(db).set("2027-01-04 08:00Z")
    old.insert(name="done")
    old.sweep()
    old.execute("create publication move for table wake.jobs, wake.history, wake.events")
    # Within one server, CREATE SUBSCRIPTION would wait for itself if it made the slot.
    old.execute("select pg_create_logical_replication_slot('move', 'pgoutput')")
    new.execute(
        sql.SQL("create subscription move connection {} publication move with (create_slot = false)").format(old.dsn)
    )
    try:
        old.insert(name="running")
        old.scan()
        add_bad_rows(old)
        old.insert_without_triggers(name="stray", schedule="0 9 * * *")
        for table in ("jobs", "history"):
            rows = f"select t::text from wake.{table} t order by id"
            eventually(lambda rows=rows: new.rows(rows) == old.rows(rows), 60)
    finally:
        new.execute("drop subscription move")

    [recovered] = new.sweep()

    assert (recovered.name, recovered.cause) == ("running", "recovery")
    assert new.column("select status from wake.runs order by id") == ["succeeded"] * 2
    assert new.column("select job_name from wake.events where event = 'adopted' order by job_id") == [
        "unparseable",
        "bad zone",
        "no owner",
        "stray",
    ]
    assert {"sequence_behind", "invalid_schedule"} <= set(new.column("select problem from wake.problems"))
    new.execute(new.value("select hint from wake.problems where problem = 'sequence_behind'"))
    assert new.insert(enabled=False).id > old.value("select max(id) from wake.jobs")
    Clock(new).set("2027-01-04 09:00Z")
    assert [run.name for run in new.sweep()] == ["stray"]
