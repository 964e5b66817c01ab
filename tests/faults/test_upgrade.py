"""A database that an earlier release installed is upgraded with all that it stores, and with its users' objects."""

import contextlib
import difflib
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from pgwake.database import connection
from pgwake.install.migrate import check, migrate
from pgwake.install.script import script
from support import earlier
from support.database import Clock, eventually
from support.installs import open_to_public, psql
from support.processes import PGWAKE, Process
from support.released import ROOT
from support.servers import binaries

# The public columns, which every release has.
DATA = [
    """select id, name, schedule, timezone, kind, command, args, queue, enabled, timeout, max_retries, retry_delay,
              misfire, misfire_grace, owner, status, next_due_at, execute_at, last_executed_at, last_succeeded_at,
              retries, last_error, created_at, updated_at from wake.jobs order by id""",
    """select id, job_id, job_name, cause, scheduled_for, attempt, runner, status, started_at, finished_at, output,
              error from wake.runs order by id""",
    "select at, job_id, job_name, event, detail, actor from wake.events order by at, job_id, event",
    "select retention, paused, environment from wake.settings",
    "select job_id, name, kind, queue, cause, due_at, lane from wake.due",
]
MIDDLE_COMMITS = ["f43598c"]
ROUTINES = "select proname from pg_proc where pronamespace = 'wake'::regnamespace"

USERS_OBJECTS = """
create view public.every_column as select * from wake.jobs;
create view public.overview as select *, wake.why(job_id) as reason from wake.job_status;
create view public.old_cron as select * from cron.job;
create view public.claims as select * from wake.scan('a view', 1, queues => '{views}');
create view public.adds as select wake.enqueue('select 1', queue => 'views'),
  wake.schedule('from a view', '@yearly', 'select 1', queue => 'views');
grant usage on schema wake to {analyst};
grant execute on function wake.schedule, wake.enqueue to {analyst};
grant select on public.adds to public;
grant select on wake.runs, public.claims to {analyst};
grant execute on function wake.scan to {analyst}
"""


@pytest.fixture(scope="module", params=earlier.COMMITS)
def release(request, tmp_path_factory):
    """A folder with an earlier release's files."""
    return earlier.check_out(request.param, tmp_path_factory.mktemp("release"))


@pytest.fixture
def released_command(release, command):
    """Makes that release's `pgwake` command."""

    def make(dsn):
        pgwake = command(dsn)
        pgwake.env["PYTHONPATH"] = str(release / "runner")
        return pgwake

    return make


@pytest.fixture
def old(empty_site, released_command, team):
    """A database that the release has installed, with a role at each level."""
    db = empty_site()
    result = released_command(db.dsn_for(team.installer))("migrate", "--pg-cron")
    assert result.returncode == 0, result.stderr
    team.grant_levels(db)
    return db


def upgrade(db, **options):
    with connection.connect(db.dsn) as conn:
        applied = migrate(conn, **options)
        check(conn)
    return applied


def yoyo_apply(dsn, tree=ROOT):
    parts = conninfo_to_dict(dsn)
    url = f"postgresql+psycopg:///{parts.pop('dbname')}?{urlencode(parts | {'schema': 'wake'})}"
    return [PGWAKE.with_name("yoyo"), "apply", "--batch", "--no-config-file", "-d", url, tree / "migrations"]


def definitions(server, db):
    dump = server.run("pg_dump", "--schema-only", "-n", "wake", "-n", "cron", "-T", "wake.*yoyo*", "-d", db.dsn)
    assert dump.returncode == 0 and "CREATE TABLE wake.jobs" in dump.stdout, dump.stderr
    lines = [line for line in dump.stdout.splitlines() if not line.startswith(("\\restrict", "\\unrestrict"))]
    grants = [line for line in lines if line.startswith("GRANT")]  # their order depends on when they were made
    return [line for line in lines if not line.startswith("GRANT")] + sorted(grants)


def differences(server, one, other):
    return "\n".join(difflib.unified_diff(definitions(server, one), definitions(server, other), lineterm=""))


def test_an_upgraded_database_equals_a_fresh_one_and_its_work_goes_on(server, old, empty_site, team):
    work = earlier.StoredWork(old, team.write)
    work.locker.execute("commit")  # no scan follows, so those results still wait when the upgrade starts
    old.execute("update wake.settings set retention = '30 days'")
    data, routines = [old.rows(query) for query in DATA], set(old.column(ROUTINES))
    fresh = empty_site()
    upgrade(fresh.connect(team.installer), pg_cron=True)
    team.grant_levels(fresh)

    assert upgrade(old) != []

    assert differences(server, old, fresh) == ""
    obsolete = routines - set(old.column(ROUTINES))
    assert obsolete and all(name.startswith("_") for name in obsolete)
    assert [old.rows(query) for query in DATA] == data
    assert work.play_out() == earlier.LIVES


def test_a_result_that_waited_during_the_upgrade_no_longer_depends_on_history(old, team):
    earlier.StoredWork(old, team.write).locker.execute("commit")
    upgrade(old)

    old.execute("delete from wake.history; select wake.recover()")

    assert old.value("select status from wake.jobs where name = 'locked after a success'") == "succeeded"


@pytest.mark.parametrize("way", ["pgwake migrate", "pgwake sql", "yoyo apply"])
def test_an_upgrade_waits_for_a_reader_and_keeps_users_objects_and_stored_work(
    old, team, command, cleanup, tmp_path, way
):
    old.execute(f"grant create on schema public to {team.installer}")
    old.connect(team.installer).execute(USERS_OBJECTS.replace("{analyst}", team.analyst))
    work = earlier.StoredWork(old, team.write)
    work.locker.execute("table public.overview; table public.old_cron; table wake.runs")
    dsn = old.dsn_for(team.installer)
    (tmp_path / "upgrade.sql").write_text(script())
    arguments = {
        "pgwake migrate": [PGWAKE, "migrate", "--dsn", dsn],
        "pgwake sql": [binaries() / "psql", "-X", "-v", "ON_ERROR_STOP=1", "-d", dsn, "-f", tmp_path / "upgrade.sql"],
        "yoyo apply": yoyo_apply(dsn),
    }[way]

    upgrading = cleanup(contextlib.closing(Process(arguments, command(dsn).env)))
    waits = "select count(*) from pg_stat_activity where usename = %s and wait_event in ('PgSleep', 'relation')"
    eventually(lambda: old.value(waits, team.installer))
    meanwhile = old.insert()
    old.sweep(queues=["default"])
    assert (upgrading.popen.poll(), meanwhile.status) == (None, "succeeded"), upgrading.log
    work.locker.execute("commit")

    assert upgrading.wait() == 0, upgrading.log
    with connection.connect(dsn) as conn:
        check(conn, pg_cron=True)
    assert team.levels(old) == ["read", "write", "run"]
    assert open_to_public(old, "wake") == open_to_public(old, "cron") == []
    assert [name for name in old.column(ROUTINES) if name.startswith(("_replaced", "_released"))] == []
    assert_users_objects_work(old, team)
    assert work.play_out() == earlier.LIVES


@pytest.mark.parametrize("options", [[], ["--once"]], ids=["daemon", "sweep"])
def test_an_upgrade_is_refused_while_an_earlier_runner_has_a_sql_job_under_way(old, team, released_command, options):
    old.execute("select pg_advisory_lock(1)")
    job = old.insert(command="select pg_advisory_xact_lock(1)", owner=team.write, max_retries=0)
    released_command(old.dsn_for(team.run)).start("run", "--name", "earlier", *options)
    eventually(lambda: job.status == "running")

    with pytest.raises(psycopg.errors.ObjectInUse, match=r'(?s)"earlier".*Stop the runners'):
        upgrade(old)
    old.execute("select pg_advisory_unlock(1)")
    eventually(lambda: job.status == "succeeded")
    assert upgrade(old) != []


def test_an_earlier_runner_finishes_its_other_runs_and_then_claims_nothing(
    old, team, released_command, command, tmp_path
):
    old.execute(f"grant {team.run} to {team.write}")
    under_way = old.insert(kind="shell", command=f"until [ -e {tmp_path}/go ]; do sleep 0.05; done", owner=team.write)
    pgwake = released_command(old.dsn_for(team.run))
    runner = pgwake.start("run", "--allow", "shell", "--poll", "200ms")
    eventually(lambda: under_way.status == "running")

    upgrade(old)
    later = old.insert(owner=team.write)
    runner.wait_for("scan_failed")
    (tmp_path / "go").touch()
    eventually(lambda: under_way.status == "succeeded")

    restarted = pgwake("run", "--once")
    assert (restarted.returncode, "too old for this database" in restarted.stderr, later.runs) == (1, True, [])
    command(old.dsn_for(team.run)).sweep()
    assert [[run.status for run in job.runs] for job in (under_way, later)] == [["succeeded"]] * 2


@pytest.mark.parametrize("commit", MIDDLE_COMMITS)
def test_the_load_does_not_depend_on_the_shapes_of_an_unreleased_commit(server, empty_site, command, tmp_path, commit):
    db, fresh = empty_site(), empty_site()
    pgwake = command(db.dsn)
    pgwake.env["PYTHONPATH"] = str(earlier.check_out(commit, tmp_path) / "runner")
    assert pgwake("migrate").returncode == 0

    for each in (db, fresh):
        upgrade(each)

    assert sorted(db.column(ROUTINES)) == sorted(fresh.column(ROUTINES))
    assert (db.insert().id, db.value("select count(*) from wake.due"), len(db.sweep())) == (1, 1, 1)


def assert_users_objects_work(db, team):
    analyst = db.connect(team.analyst)
    first, second = db.insert(queue="views"), db.insert(queue="views")

    assert analyst.column("select job_id from public.claims") == [first.id]
    assert analyst.column("select job_id from wake.scan('a call', 1, queues => '{views}')") == [second.id]
    assert analyst.column("select status from wake.runs where job_id >= %s", first.id) == ["running"] * 2
    assert not db.value("select has_table_privilege(%s, 'wake.jobs', 'select')", team.analyst)
    added = db.connect(team.write).rows("table public.adds")[0]
    assert db.column("delete from wake.jobs where id = any(%s) returning owner", list(added)) == [team.write] * 2
    for function in ("wake.schedule", "wake.enqueue"):
        assert db.value("select has_function_privilege(%s, %s::regproc::oid, 'execute')", team.analyst, function)
    for view in ("every_column", "overview", "old_cron"):
        assert db.rows(f"select 1 from public.{view}") != []


def test_of_the_calls_that_wait_for_an_upgrade_only_a_runners_may_have_to_be_made_again(old, team):
    jobs = [old.insert(name=f"job {number}", owner=team.write) for number in range(1, 7)]
    old.scan(5)
    calls = [
        (team.run, "select wake.scan('test', 1)"),
        (team.run, "select wake.heartbeat('{1}')"),
        (team.run, "select wake.finish_many('{2}')"),
        (team.run, "select wake.finish_many('{3}', '{boom}')"),
        (team.run, "select wake.next_scan_in()"),
        (team.run, "select wake.finish(4, null, 'done')"),
        (team.write, "select wake.cancel('job 5')"),
        (team.write, "select wake.enqueue('select 1', at => '2100-01-01')"),
        (team.write, "select wake.schedule('new', '@daily', 'select 1')"),
        (team.read, "select wake.why('job 1')"),
        (team.read, "table wake.problems"),
    ]
    installer = old.connect(team.installer)
    installer.execute(f"begin; {script()}")
    waiting = "select count(*) from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"

    with ThreadPoolExecutor(len(calls)) as threads:
        sessions = [old.connect(role) for role, _ in calls]
        results = [threads.submit(session.execute, call) for session, (_, call) in zip(sessions, calls, strict=True)]
        try:
            eventually(lambda: old.value(waiting) == len(calls))
        finally:
            installer.execute("commit")

    for (role, call), session, result in zip(calls, sessions, results, strict=True):
        if result.exception():
            assert role == team.run, f"{call}: {result.exception()}"
            session.execute(call)
    # A report that met a dropped column was kept, and its job was set aside for ten seconds.
    Clock(old).set(old.value("select wake.now() + '11 seconds'"))
    old.scan(0)
    assert [job.status for job in jobs] == ["running", "succeeded", "pending", "succeeded", "running", "running"]


def test_a_schema_only_copy_of_a_release_can_be_upgraded(server, old, empty_site, team):
    copy = empty_site()
    dump = server.run("pg_dump", "--schema-only", "-d", old.dsn).stdout
    assert psql(copy.dsn, dump).returncode == 0

    assert upgrade(copy) == upgrade(old)

    assert differences(server, copy, old) == ""
    assert team.levels(copy) == ["read", "write", "run"]
    job = copy.insert()
    assert [run.job_id for run in copy.sweep()] == [job.id]


def test_stock_yoyo_loads_a_change_to_sql_only_with_a_new_migration(site, tmp_path):
    for folder in ("sql", "migrations"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    db = site()
    with (tmp_path / "sql/manage/manage.sql").open("a") as file:
        file.write("create or replace function wake._new() returns int return 1;")

    subprocess.run(yoyo_apply(db.dsn, tmp_path), check=True)
    assert "_new" not in db.column(ROUTINES)

    (tmp_path / "migrations/pgwake_9999_reload.sql").write_text("select wake._lock_for_upgrade(false);\n")
    subprocess.run(yoyo_apply(db.dsn, tmp_path), check=True)
    assert "_new" in db.column(ROUTINES)
