"""No retry of CREATE INDEX CONCURRENTLY trips over an invalid index, or succeeds over one."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import pgwake as library
from pgwake.kinds.sql.indexes import names_in
from pgwake.kinds.sql.statements import split
from support.database import eventually

VALIDITY = "select indisvalid from pg_index where indrelid = %s::regclass"
IS_BUILDING = "select count(*) from pg_stat_progress_create_index where datname = current_database() and phase ~ 'wait'"


@pytest.mark.parametrize(
    ("statement", "names"),
    [
        ("CREATE INDEX CONCURRENTLY By_N ON Orders(n)", ("by_n", "orders")),
        ('create unique index concurrently if not exists "On" on only s . "T x" using gin (n)', ('"On"', 's."T x"')),
        ("create /* on */ index concurrently i -- on\n on t (n)", ("i", "t")),
        ("create index concurrently on t (n)", None),
        ("create index i on t (n)", None),
        ("drop index concurrently i", None),
    ],
)
def test_the_index_and_its_table_are_read_from_the_statement(statement, names):
    assert names_in(split(statement)[0], True) == names


@pytest.mark.parametrize("guard", ["", "if not exists"])
def test_a_retry_drops_what_a_failed_build_has_left_and_leaves_other_indexes_alone(db, guard):
    db.execute('create schema s; create table s."T" (n int); insert into s."T" values (1), (1)')
    db.execute("create table other as select 1 as n from generate_series(1, 2)")
    with pytest.raises(psycopg.errors.UniqueViolation):
        db.execute('create unique index concurrently "By n" on other (n)')
    command = f'set search_path = s; create unique index concurrently {guard} "By n" on "T" (n)'
    job = db.insert(command=command, max_retries=0)

    for _ in range(2):
        library.run_once(db.dsn)
        assert "could not create unique index" in job.last_error
        db.execute("select wake.retry(%s)", job.id)
    db.execute('truncate s."T"')
    library.run_once(db.dsn)

    assert job.status == "succeeded"
    assert 'Dropped the invalid index s."By n"' in job.runs[-1].output
    assert (db.column(VALIDITY, 's."T"'), db.column(VALIDITY, "other")) == ([True], [False])


def test_an_index_that_another_role_is_building_is_waited_for_and_kept(db, pgwake, member):
    owner, writer = member("write"), db.connect()
    db.execute(f"create table t (n int); alter table t owner to {owner.role}")
    db.execute(f"grant create on schema public to {owner.role}")
    writer.execute("begin; insert into t values (1)")
    with ThreadPoolExecutor() as thread:
        build = thread.submit(db.connect().execute, "create index concurrently i on t (n)")
        eventually(lambda: db.value(IS_BUILDING))
        index = db.value("select 'i'::regclass::oid")
        job = owner.insert(command="create index concurrently if not exists i on t (n)")
        pgwake.start("run")
        asked = "select count(*) from pg_stat_activity where usename = %s and query ~ 'wake.invalid_index'"
        eventually(lambda: db.value(asked, owner.role))
        writer.execute("commit")
        build.result()

    eventually(lambda: job.status == "succeeded")
    assert db.value("select 'i'::regclass::oid") == index
    assert db.column(VALIDITY, "t") == [True]


def test_a_builds_progress_is_postgresqls_own(db, pgwake):
    db.execute("create table t (n int)")
    writer = db.connect()
    writer.execute("begin; insert into t values (1)")
    job = db.insert(command="create index concurrently i on t (n)")
    progress = f"select progress from wake.job_status where job_id = {job.id}"
    assert db.value(progress) is None

    pgwake.start("run")
    eventually(lambda: db.value(IS_BUILDING))
    assert db.value(progress) == 0
    assert 'through the phase "waiting for writers before build"' in db.value("select wake.why(%s)", job.id)
    writer.execute("commit")
    eventually(lambda: job.status == "succeeded")
