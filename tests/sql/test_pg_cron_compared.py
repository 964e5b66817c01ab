"""The same calls against the real pg_cron and against schema cron. docs/moving-in.md lists each difference."""

import contextlib

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from pgwake.database import connection
from pgwake.install.migrate import migrate
from pgwake.install.script import script
from support.database import Database
from support.pg_cron import real_pg_cron

JOBS = (
    "select jobname::text, command, nodename, nodeport, database = current_database(), username, active from cron.job"
)
ID = "(select jobid from cron.job where jobname = 'a')"
ALICES_JOB = "select cron.schedule_in_database('b', '@daily', 'select 1', null, 'alice')"
AS_ALICE_WITH_ALL_FUNCTIONS = "grant execute on all functions in schema cron to alice; set local role alice"
ALIKE = [
    "select cron.schedule(schedule => '*/5 * * * *', command => 'select 1') > 0",
    "select cron.schedule(job_name => 'b', schedule => '@hourly', command => 'vacuum') > 0",
    f"select cron.schedule('a', '0 4 * * *', 'select 2') = {ID}",
    f"select cron.alter_job({ID}, active => false); select cron.schedule('a', '0 4 * * *', 'select 2') = {ID}",
    f"select cron.alter_job(job_id => {ID}, schedule => '0 5 * * 1', command => 'select 3', username => 'alice')",
    f"select cron.alter_job({ID}, schedule => '0 5 * * 1'); select schedule from cron.job",
    "select cron.schedule_in_database('b', '@daily', 'select 1', current_database(), 'alice', false) > 0",
    "select cron.schedule_in_database('a', '@daily', 'select 2', database => null, active => false) > 0",
    "select cron.schedule(null, 'select 1'), cron.unschedule(null::bigint) as by_id",
    f"select cron.unschedule(job_id => {ID})",
    "select cron.unschedule(job_name => 'a')",
    "select cron.unschedule(jobname) from cron.job",
    "select cron.unschedule(404)",
    "select cron.unschedule('gone')",
    "select cron.alter_job(404, active => false)",
    "select cron.schedule('61 * * * *', 'select 1')",
    "select cron.schedule('0 3 * *', 'select 1')",
    "update cron.job set active = false, schedule = '@weekly' returning schedule",
    "delete from cron.job returning jobname::text",
    "delete from cron.job_run_details where end_time < now() - interval '7 days' returning runid",
    "set local role alice; select count(*) from cron.job",
    "set local role alice; select cron.schedule('b', '@daily', 'select 1') > 0",
    "set local role alice; select cron.unschedule('a')",
    "select cron.schedule('*/90 * * * *', 'select 1') > 0",
    "select jobname::text from cron.job for update skip locked",
    "delete from cron.job_run_details where runid in (select runid from cron.job_run_details for update skip locked)",
    "select to_regclass('cron.job') is not null, to_regprocedure('cron.schedule(text,text,text)') is not null as also",
    "select count(*) from information_schema.tables where table_schema = 'cron' and table_name = 'job'",
    "alter role alice bypassrls; set local role alice; select count(*) from cron.job",
    # A user's view over cron.job, by its owner and its reader.
    *(
        f"{ALICES_JOB}; create view v as table cron.job; alter view v owner to {owner}; grant select on v to public; "
        f"set local role {reader}; select jobname::text from v order by 1"
        for owner in ("postgres", "alice")
        for reader in ("alice", "bob", "guest")
    ),
]
# The call; how it ends with pg_cron 1.4; how it ends here.
DIFFERENT = [
    ("select cron.schedule('@reboot', 'select 1')", "ok", "22023"),
    ("select cron.schedule('0 0 30 2 *', 'select 1')", "ok", "22023"),
    ("select cron.schedule('0 22-2 * * *', 'select 1')", "ok", "22023"),
    ("select cron.schedule('5/10 * L * monday', 'select 1')", "22023", "ok"),
    ("select cron.schedule('123', '@daily', 'select 1')", "ok", "22023"),
    ("select cron.schedule('@daily', '')", "ok", "22023"),
    ("select cron.schedule(null, '@daily', 'select 1')", "XX000", "22023"),
    (f"select cron.alter_job({ID})", "XX000", "22023"),
    (f"select cron.alter_job({ID}, username => 'no_one')", "XX000", "22023"),
    ("select cron.schedule_in_database('b', '@daily', 'select 1', 'template1')", "ok", "0A000"),
    ("update cron.job set nodeport = 1", "ok", "0A000"),
    ("update cron.job set schedule = 'soon'", "ok", "22023"),
    ("insert into cron.job (schedule, command, nodeport) values ('@daily', 'select 1', 1)", "ok", "0A000"),
    ("set local role alice; select cron.schedule('a', '@daily', 'select 1')", "ok", "23505"),
    ("set local role alice; update cron.job set active = false", "42501", "ok"),
    ("set local role alice; select cron.schedule_in_database('b', '@daily', 'select 1', null)", "42501", "ok"),
    (f"grant bob to alice; {AS_ALICE_WITH_ALL_FUNCTIONS}; {ALICES_JOB.replace('alice', 'bob')}", "XX000", "ok"),
    ("select cron.schedule('30 seconds', 'select 1')", "22023", "ok"),  # pg_cron 1.5 accepts it
    ("delete from cron.job_run_details where ctid in (select ctid from cron.job_run_details)", "ok", "42703"),
    ("truncate cron.job_run_details", "ok", "42809"),
    ("update cron.job_run_details set status = 'failed'", "ok", "55000"),
    ("create index on cron.job_run_details (jobid)", "ok", "42809"),
    ("create table t (job bigint references cron.job)", "ok", "42809"),
    ("select jobname, count(*) from cron.job group by jobid", "ok", "42803"),
    ("select nextval('cron.jobid_seq')", "ok", "42P01"),
]
# The call; what it returns with pg_cron 1.4; what it returns here.
ANSWERED_DIFFERENTLY = [
    ("select count(*) from pg_extension where extname = 'pg_cron'", 1, 0),
    ("select count(*) from pg_tables where schemaname = 'cron' and tablename = 'job'", 1, 0),
    ("select cron.schedule('a', '0 3 * * * *', 'select 1'); select schedule from cron.job", "0 3 * * * *", "0 3 * * *"),
    ("select cron.schedule('a', '0 9 * * 5#2', 'select 1'); select schedule from cron.job", "0 9 * * 5#2", "0 9 * * 5"),
    ("update cron.job set nodename = '127.0.0.1'; select nodename from cron.job", "127.0.0.1", "localhost"),
    ("set local role reader; select count(*) from cron.job", 0, 1),
]


@pytest.fixture(scope="module")
def both():
    with real_pg_cron() as real:
        real.execute("create role alice login; create role bob login; create role reader; create role guest")
        real.execute("grant usage on schema cron to alice, bob, reader")
        real.execute("create database ours")
        with contextlib.closing(Database(make_conninfo(real.dsn, dbname="ours"))) as ours:
            ours.execute(script(pg_cron=True))
            ours.execute("select wake.grant_access(writer, 'write') from unnest('{alice,bob}'::name[]) writer")
            ours.execute("select wake.grant_access('reader', 'read')")
            for db in (real, ours):
                db.execute("select cron.schedule('a', '0 3 * * *', 'select 1')")
            yield real, ours


def outcome(db, call):
    """How a call ends, what it returns, and the jobs that it leaves."""
    try:
        with db.conn.transaction(force_rollback=True):
            cursor = db.conn.cursor(row_factory=psycopg.rows.tuple_row)
            for statement in call.split("; "):
                cursor.execute(statement)
            result = cursor.fetchall() if cursor.description else cursor.rowcount
            cursor.execute("reset role")
            return "ok", result, cursor.execute(f"{JOBS} order by jobid").fetchall()
    except psycopg.Error as error:
        return error.sqlstate, error.diag.message_primary if "unschedule" in call else None


@pytest.mark.parametrize("call", ALIKE)
def test_a_call_gives_the_same_result_or_error(both, call):
    real, ours = both
    assert outcome(ours, call) == outcome(real, call)


@pytest.mark.parametrize(("call", "there", "here"), DIFFERENT)
def test_a_known_difference_is_as_documented(both, call, there, here):
    assert [outcome(db, call)[0] for db in both] == [there, here]


@pytest.mark.parametrize(("call", "there", "here"), ANSWERED_DIFFERENTLY)
def test_a_known_difference_in_the_answer_is_as_documented(both, call, there, here):
    assert [outcome(db, call)[1] for db in both] == [[(there,)], [(here,)]]


@pytest.mark.parametrize("view", ["job", "job_run_details"])
def test_the_views_have_the_same_columns(both, view):
    columns = (
        "select column_name, replace(udt_name, 'name', 'text') from information_schema.columns"
        " where table_schema = 'cron' and table_name = %s order by ordinal_position"
    )
    real, ours = both
    assert ours.rows(columns, view) == real.rows(columns, view) != []


def test_schema_cron_is_refused_beside_the_extension_and_nothing_is_installed(both):
    real, _ = both
    with connection.connect(real.dsn) as conn, pytest.raises(psycopg.Error, match="pg_cron extension is installed"):
        migrate(conn, pg_cron=True)
    with pytest.raises(psycopg.Error, match="pg_cron extension is installed"):
        real.execute(script(pg_cron=True))
    assert real.value("select to_regnamespace('wake')") is None
