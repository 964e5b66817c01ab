"""PgBouncer in transaction mode, with a single server connection so that every client shares one session."""

import contextlib
import http.server
import os
import shutil
import subprocess
import threading

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import pgwake as library
from pgwake.database import listing
from support.database import Database, eventually
from support.ledger import Ledger
from support.servers import open_folder
from support.sql_jobs import SqlJobs, in_a_loop, showing, shown

PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ.get('PATH', '')}:/usr/sbin")
pytestmark = pytest.mark.skipif(not PGBOUNCER, reason="pgbouncer is not installed")

CONFIGURATION = """
[databases]
* = host={server} port=5432
[pgbouncer]
listen_addr =
listen_port = 5432
unix_socket_dir = {folder}
auth_type = trust
auth_file = {folder}/users
pool_mode = transaction
default_pool_size = {size}
"""

SESSION_STATE = """
select json_build_array(pg_backend_pid(), current_user,
       array(select name || '=' || setting from pg_settings where source = 'session'
               and name not in ('application_name', 'client_encoding', 'transaction_isolation') order by 1),
       concat(current_setting('wake.run_id', true), current_setting('wake.engine', true),
              current_setting('app.tenant', true)),
       (select count(*) from pg_class where relnamespace = pg_my_temp_schema()),
       (select count(*) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()),
       (select count(*) from pg_prepared_statements), (select count(*) from pg_cursors where name <> ''),
       array(select pg_listening_channels()))"""

MAKES_A_MESS = """
set app.tenant = 'a'; set work_mem = '77MB'; set search_path = ''; create temp table scratch (n int);
select pg_advisory_lock(1); prepare statement as select 1; declare held cursor with hold for select 1; listen news;
set role pg_monitor"""


def answers(dsn):
    with contextlib.suppress(psycopg.OperationalError), psycopg.connect(dsn):
        return True
    return False


@pytest.fixture
def db(site):
    return site()


@pytest.fixture
def pool(server, db, cleanup):
    """Starts a pool of some size, and gives the connection string that leads through it."""

    def start(size):
        folder = cleanup(open_folder())
        owner = server.data.stat()  # PgBouncer refuses root, as PostgreSQL does
        os.chown(folder, owner.st_uid, owner.st_gid)
        (folder / "users").write_text('"postgres" ""\n')
        host = conninfo_to_dict(server.dsn)["host"]
        (folder / "ini").write_text(CONFIGURATION.format(server=host, folder=folder, size=size))
        as_owner = {"user": owner.st_uid, "group": owner.st_gid} if os.geteuid() == 0 else {}
        process = cleanup(subprocess.Popen([PGBOUNCER, folder / "ini"], **as_owner))
        cleanup(contextlib.ExitStack()).callback(process.kill)
        dsn = make_conninfo(db.dsn, host=str(folder))
        eventually(lambda: answers(dsn))
        return dsn

    return start


@pytest.fixture
def url(cleanup):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(204)
            self.end_headers()

        do_POST = do_GET

    web = cleanup(http.server.HTTPServer(("127.0.0.1", 0), Handler))
    threading.Thread(target=web.serve_forever, args=[0.05], daemon=True).start()
    yield f"http://127.0.0.1:{web.server_port}/"
    web.shutdown()


def test_every_kind_works_by_polling_with_one_warning(db, pool, command, url):
    runner = command(pool(size=4)).start(
        "run", "--poll", "200ms", "--allow", "shell,http", "--import", "support.fault_handlers"
    )
    eventually(lambda: db.rows("select from wake.runners"))

    ledger = Ledger(db)
    ledger.add("sql", 100)
    jobs = [db.insert(kind="note"), db.insert(kind="shell", command="true"), db.insert(kind="http", command=url)]

    ledger.wait_until_paid()
    eventually(lambda: all(job.ended_runs for job in jobs))
    assert db.column("select distinct status from wake.runs") == ["succeeded"]
    assert ledger.audit() == {}
    [warning] = [line for line in runner.log.splitlines() if " warning " in line]
    assert "polling" in warning and "NOTIFY" in warning


def test_a_runner_that_polls_finds_a_new_alert(db, pool, command):
    command(pool(size=4)).start("run", "--poll", "100ms")
    first = db.insert()
    eventually(lambda: first.status == "succeeded")
    first_scan = db.value("select last_scan_at from wake.runners")
    eventually(lambda: db.value("select last_scan_at from wake.runners") > first_scan)  # its first look is over

    db.execute("select wake.alert('hook', 'env:HOOK', problems => '{gave_up}', every => '1 second')")
    eventually(lambda: db.rows("select from wake.runs where job_name = 'hook' and status = 'succeeded'"))


def test_sql_jobs_leave_nothing_in_the_shared_session(db, pool, command, cleanup):
    dsn = pool(size=1)
    application = cleanup(contextlib.closing(Database(dsn)))
    before = application.rows(SESSION_STATE)
    succeeds = db.insert(command=MAKES_A_MESS)
    fails = db.insert(command=f"{MAKES_A_MESS}; select 1 / 0", max_retries=0)

    command(dsn).sweep("--concurrency", 1)

    assert (succeeds.status, fails.status) == ("succeeded", "failed")
    assert "division by zero" in fails.last_error
    assert application.rows(SESSION_STATE) == before


@in_a_loop
async def test_a_job_has_todays_settings_on_a_server_connection_that_logged_in_earlier(db, pool):
    dsn = pool(size=1)
    async with SqlJobs(db, dsn) as jobs:
        backend = await jobs.show("pg_backend_pid()")
    for setting in ("app.token = 'new'", "default_transaction_isolation = serializable"):
        db.execute(f"alter database {db.value('select current_database()')} set {setting}")

    async with SqlJobs(db, dsn) as jobs:
        seen = await jobs.show(
            "array[pg_backend_pid()::text, current_setting('app.token'), current_setting('transaction_isolation')]"
        )

    assert seen == f"{{{backend},new,serializable}}"


@pytest.mark.parametrize("prefix", ["", "set transaction isolation level repeatable read;"])
@in_a_loop
async def test_the_pool_drops_the_server_connection_of_a_job_with_a_fresh_session(db, pool, prefix):
    async with SqlJobs(db, pool(size=1)) as jobs:
        shared, fresh, after = [
            shown(await jobs.run(prefix + showing("pg_backend_pid()"), args=args))
            for args in ({}, {"session": "fresh"}, {})
        ]

    assert shared == fresh != after


def test_outside_a_transaction_only_maintenance_runs_and_the_rest_names_the_fix(db, pool, command):
    db.execute("create table things (n int)")
    maintenance = db.insert(command="vacuum things; create index concurrently on things (n)")
    other = db.insert(command="insert into things values (1); commit; set work_mem = '77MB'", max_retries=0)

    command(pool(size=2)).sweep()

    assert (maintenance.status, other.status) == ("succeeded", "failed")
    assert "connects directly" in other.last_error
    assert db.rows("select from things") == []


def test_migrate_works_through_the_pool(site, pool, command):
    empty = site(migrated=False)

    result = command(make_conninfo(pool(size=1), dbname=empty.value("select current_database()")))("migrate")

    assert result.returncode == 0, result.stderr
    assert empty.scan() == []


def test_sql_jobs_that_fill_the_pool_run_fewer_at_once_and_all_finish(db, pool, command):
    db.execute("select pg_advisory_lock(1)")
    jobs = [db.insert(command="select pg_advisory_xact_lock_shared(1)", max_retries=0) for _ in range(8)]
    pgwake = command(pool(size=6))
    # Each runner may need a quarter of a lease to notice, one after the other, and they look only twice a second.
    flags = ["--concurrency", 4, "--lease", "8s", "--poll", "200ms", "--allow", "shell"]
    db.execute("update wake.settings set paused = true")  # until both runners are there
    runners = [pgwake.start("run", *flags) for _ in range(2)]
    eventually(lambda: all("polling" in runner.log for runner in runners))
    db.execute("update wake.settings set paused = false")

    outlasted_a_lease = "select from wake.runs where status = 'running' and started_at < wake.now() - interval '8.5 s'"
    eventually(lambda: db.rows(outlasted_a_lease))
    of_another_kind = db.insert(kind="shell", command="true")
    eventually(lambda: of_another_kind.status == "succeeded")
    db.execute("select pg_advisory_unlock(1)")

    eventually(lambda: all(job.status == "succeeded" for job in jobs))
    log = "".join(runner.log for runner in runners)
    assert ("pool_full" in log, "lease_lost" in log) == (True, False)
    [error] = db.column("select distinct error from wake.runs where status <> 'succeeded'")
    assert "pool was full" in error


def test_all_databases_are_swept_through_the_pooler_and_nothing_stays_on_the_session(db, pool, monkeypatch):
    only_this_one = f"and datname = '{db.conn.info.dbname}' order by"  # the server has other tests' databases too
    monkeypatch.setattr(listing, "LIST", listing.LIST.replace("order by", only_this_one))
    dsn = pool(1)
    job = db.insert()
    with contextlib.closing(Database(dsn)) as neighbour:
        before = neighbour.value(SESSION_STATE)

        library.run_once(dsn, all_databases=True)

        assert (job.status, neighbour.value(SESSION_STATE)) == ("succeeded", before)
