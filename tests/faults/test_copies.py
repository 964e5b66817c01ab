"""A scheduler that is copied while it works, by pg_dump or by logical replication, goes on in the copy."""

import contextlib
import re

import psycopg
import pytest
from psycopg import sql

from pgwake.database import connection
from pgwake.errors import Error
from pgwake.install.migrate import check, migrate
from pgwake.install.script import script
from support import sites
from support.database import Clock, eventually
from support.flows import drain, step
from support.installs import level_in_effect, open_to_public
from support.processes import Pgwake
from support.released import ROOT
from support.servers import private_server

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


def leave_a_pass_half_done(db):
    """root -> a, b -> last. Only root and a have run, and their queue is paused."""
    db.execute("select wake.schedule('root', '@manual', 'select 1')")
    step(db, "a", "root")
    step(db, "b", "root")
    step(db, "last", "a", "b")
    db.execute("update wake.jobs set queue = 'flow' where name in ('root', 'a', 'b', 'last')")
    db.execute("update wake.jobs set priority = 1 where name = 'a'; select wake.requeue('root')")
    assert [db.sweep(1, queues=["flow"])[0].name for _ in range(2)] == ["root", "a"]
    db.execute("insert into wake.queues (name, paused) values ('flow', true)")


def assert_the_pass_goes_on(db):
    assert db.scan(queues=["flow"]) == []
    db.execute("update wake.queues set paused = false")
    assert drain(db) == ["b", "last"]
    assert db.value("select count(distinct scheduled_for) from wake.runs where job_name in ('root', 'last')") == 1


def test_rows_that_arrive_by_logical_replication_are_adopted_after_the_cut_over(site, cleanup):
    # Within one server, DROP SUBSCRIPTION can wait for ever on the first copy of a table, which waits for it in turn.
    old, new = site(), cleanup(sites.site(cleanup(private_server())))
    for db in (old, new):
        Clock(db).set("2027-01-04 08:00Z")
    old.insert(name="done")
    old.sweep()
    old.execute(re.search(r"create publication pgwake .*?;", (ROOT / "docs/deployment.md").read_text(), re.S)[0])
    new.execute(sql.SQL("create subscription move connection {} publication pgwake").format(old.dsn))
    try:
        old.insert(name="running")
        old.insert(name="locked")
        running, locked = old.scan()
        with old.connect().conn as user:
            user.execute("begin; select from wake.jobs where name = 'locked' for update")
            old.finish(locked)
        old.execute("delete from wake.history where job_name = 'locked'")  # its result now waits in wake._results alone
        leave_a_pass_half_done(old)
        add_bad_rows(old)
        old.insert_without_triggers(name="stray", schedule="0 9 * * *")
        tables = old.column("select tablename from pg_publication_tables")
        assert {"jobs", "history", "events", "_leases", "_results"} <= set(tables)
        for table in tables:
            rows = f"select t::text from wake.{table} t order by 1"
            eventually(lambda rows=rows: set(old.rows(rows)) <= set(new.rows(rows)), 60)
            assert len(new.rows(rows)) == len(old.rows(rows)) + (table == "_installations")
    finally:
        new.execute("drop subscription move")
    Clock(new).set("2027-01-04 08:00:30Z")  # the old runner's lease has expired

    [recovered] = new.sweep(queues=["default"])

    assert (recovered.name, recovered.cause) == ("running", "recovery")
    assert recovered.idempotency_key == running.idempotency_key
    assert new.column("select status from wake.runs where job_name in ('done', 'running') order by id") == [
        "succeeded",
        "lost",
        "succeeded",
    ]
    assert new.value("select status from wake.jobs where name = 'locked'") == "succeeded"
    assert new.column("select job_name from wake.events where event = 'adopted' order by job_id") == [
        "unparseable",
        "bad zone",
        "no owner",
        "stray",
    ]
    assert {"sequence_behind", "invalid_schedule"} <= set(new.column("select problem from wake.problems"))
    new.execute(new.value("select hint from wake.problems where problem = 'sequence_behind'"))
    assert new.insert(enabled=False).id > old.value("select max(id) from wake.jobs")
    assert_the_pass_goes_on(new)
    Clock(new).set("2027-01-04 09:00Z")
    assert [run.name for run in new.sweep()] == ["stray"]


def load(db, **options):
    with connection.connect(db.dsn) as conn:
        migrate(conn, **options)


@pytest.fixture
def original(empty_site, team):
    """A database with schema cron, a job, and a role at each level."""
    db = empty_site()
    load(db.connect(team.installer), pg_cron=True)
    team.grant_levels(db)
    db.insert(name="nightly", schedule="@daily")
    return db


@pytest.fixture
def copy_of(server, empty_site):
    """Dumps a database with some options of pg_dump, and restores it into a new one."""

    def copy(db, form, *options, meanwhile=None):
        target = empty_site()
        dump = server.data.parent / f"socket/{target.conn.info.dbname}.dump"
        run(server, "pg_dump", "-d", db.dsn, "-f", dump, "--format", form, *options)
        if meanwhile:
            db.execute(meanwhile)
        if form == "plain":
            run(server, "psql", "-X", "-v", "ON_ERROR_STOP=1", "--single-transaction", "-d", target.dsn, "-f", dump)
        else:
            run(server, "pg_restore", "--single-transaction", "-d", target.dsn, dump)
        return target

    return copy


def test_a_pass_goes_on_in_a_restored_dump(original, copy_of):
    leave_a_pass_half_done(original)

    assert_the_pass_goes_on(copy_of(original, "custom"))


@pytest.mark.parametrize(
    ("form", "options", "way"),
    [
        ("plain", "", "migrate"),
        ("custom", "--no-comments", "sql"),
        ("custom", "--no-acl", "migrate"),
        ("plain", "--no-acl --no-comments", "migrate"),
    ],
)
def test_migrating_mends_a_schema_only_copy(original, copy_of, team, form, options, way):
    copy = copy_of(original, form, "--schema-only", *options.split())
    with connection.connect(copy.dsn) as conn:
        with pytest.raises(Error, match="Run: pgwake migrate"):
            check(conn)

        if way == "migrate":
            load(copy.connect(team.installer))
        else:
            copy.connect(team.installer).execute(script())

        check(conn, pg_cron=True)
    job = copy.insert()
    assert [run.job_id for run in copy.sweep()] == [job.id]
    assert copy.rows("table wake.settings") == original.rows("table wake.settings")
    assert copy.rows("table wake.problems") == []
    assert open_to_public(copy, "wake") == open_to_public(copy, "cron") == []
    levels = "select role, level from wake._access order by 1"
    assert copy.rows(levels) == ([] if "--no-acl" in options else original.rows(levels))


def test_roles_get_their_levels_back_after_a_restore_without_privileges(original, copy_of, team):
    copy = copy_of(original, "custom", "--no-acl")
    assert team.levels(copy) == [None] * 3 and "scan" in open_to_public(copy, "wake")

    load(copy)

    assert team.levels(copy) == ["read", "write", "run"]
    assert open_to_public(copy, "wake") == open_to_public(copy, "cron") == []


def test_a_reader_that_is_added_after_such_a_restore_is_only_a_reader(original, copy_of, team):
    copy = copy_of(original, "custom", "--no-acl")

    copy.execute("select wake.grant_access(%s, 'read')", team.analyst)

    assert level_in_effect(copy, team.analyst) == "read"
    assert open_to_public(copy, "wake") == open_to_public(copy, "cron") == []


@pytest.mark.parametrize(("options", "level"), [([], "run"), (["--no-acl"], None)])
def test_on_another_server_a_role_has_its_level_only_if_the_dump_had_privileges(
    original, copy_of, team, options, level
):
    anew = f"drop owned by {team.run}; drop role {team.run}; create role {team.run}"  # as on another server
    copy = copy_of(original, "custom", *options, meanwhile=anew)
    copy.execute("drop function wake.scan")  # so that the load has something to grant

    load(copy)

    assert level_in_effect(copy, team.run) == level
