"""pgwake.enqueue and its variants, on each library's real connections."""

import asyncio
import contextlib
import subprocess
import sys
import uuid
from datetime import UTC, datetime, timedelta
from typing import get_type_hints
from zoneinfo import ZoneInfo

import asyncpg
import psycopg
import psycopg2
import psycopg2.extras
import pytest
import sqlalchemy
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row
from sqlalchemy import orm
from sqlalchemy.ext import asyncio as sqlalchemy_async
from sqlalchemy.ext.horizontal_shard import ShardedSession

import pgwake
from pgwake.client import statement
from pgwake.client.enqueue import JobOptions
from pgwake.testing.databases import url
from support.database import Job

AWKWARD = {"text": "100% :name $1 {} 'é' \"😀\" \\u0000", "list": [1, 2.5, None, True], "big": 2**70}


def url_of(db, driver=None):
    plain = url(db.dsn, conninfo_to_dict(db.dsn)["dbname"])
    return plain.replace("postgresql:", f"postgresql+{driver}:", 1) if driver else plain


def engine(db, driver):
    return sqlalchemy.create_engine(url_of(db, driver), poolclass=sqlalchemy.NullPool)


def async_engine(db, driver):
    return sqlalchemy_async.create_async_engine(url_of(db, driver), poolclass=sqlalchemy.NullPool)


class Base(orm.DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)


CACHE = sqlalchemy.Table("cache", sqlalchemy.MetaData())
SQLITE = sqlalchemy.create_engine("sqlite://")

SYNC = {
    "psycopg": lambda db: psycopg.connect(db.dsn),
    "psycopg, dicts and $1": lambda db: psycopg.connect(db.dsn, row_factory=dict_row, cursor_factory=psycopg.RawCursor),
    "psycopg, client-side": lambda db: psycopg.connect(db.dsn, cursor_factory=psycopg.ClientCursor),
    "psycopg2, dicts": lambda db: psycopg2.connect(db.dsn, cursor_factory=psycopg2.extras.RealDictCursor),
    "Connection": lambda db: engine(db, "psycopg").connect(),
    "Session": lambda db: orm.Session(engine(db, "psycopg2")),
    "scoped_session": lambda db: orm.scoped_session(orm.sessionmaker(engine(db, "psycopg"))),
    "Session, binds": lambda db: orm.Session(binds=dict.fromkeys([Base, CACHE], engine(db, "psycopg"))),
    "Session, SQLite by default": lambda db: orm.Session(SQLITE, binds={Order: engine(db, "psycopg2")}),
    "scoped_session, binds": lambda db: orm.scoped_session(
        orm.sessionmaker(binds={CACHE: SQLITE, Order: engine(db, "psycopg")})
    ),
}
ASYNC = {
    "psycopg": lambda db: psycopg.AsyncConnection.connect(db.dsn, row_factory=dict_row),
    "AsyncConnection": lambda db: async_engine(db, "psycopg").connect(),
    "AsyncSession": lambda db: asyncio.sleep(0, sqlalchemy_async.AsyncSession(async_engine(db, "asyncpg"))),
    "async_scoped_session": lambda db: asyncio.sleep(
        0,
        sqlalchemy_async.async_scoped_session(
            sqlalchemy_async.async_sessionmaker(async_engine(db, "asyncpg")), asyncio.current_task
        ),
    ),
    "AsyncSession, binds": lambda db: asyncio.sleep(
        0, sqlalchemy_async.AsyncSession(binds={Order: async_engine(db, "psycopg")})
    ),
    "async_scoped_session, binds": lambda db: asyncio.sleep(
        0,
        sqlalchemy_async.async_scoped_session(
            sqlalchemy_async.async_sessionmaker(binds={Base: async_engine(db, "asyncpg")}), asyncio.current_task
        ),
    ),
}


@pytest.mark.parametrize("connect", SYNC.values(), ids=SYNC)
def test_a_rollback_leaves_no_job_and_a_commit_leaves_one(db, connect):
    with contextlib.closing(connect(db)) as conn:
        pgwake.enqueue(conn, "mail")
        pgwake.enqueue_many(conn, "mail", [1, 2])
        conn.rollback()
        job_id = pgwake.enqueue(conn, "mail", AWKWARD, at=timedelta(hours=1))
        with pytest.raises(pgwake.Error, match="JSON"):
            pgwake.enqueue(conn, "mail", {1, 2})
        assert db.rows("table wake.jobs") == []
        conn.commit()

    assert db.rows("select id, kind, args from wake.jobs") == [(job_id, "mail", AWKWARD)]


@pytest.mark.parametrize("connect", ASYNC.values(), ids=ASYNC)
def test_the_same_holds_for_async_connections(db, connect):
    async def main():
        conn = await connect(db)
        await pgwake.enqueue_async(conn, "mail")
        await conn.rollback()
        job_id = await pgwake.enqueue_async(conn, "mail", AWKWARD, at=timedelta(hours=1))
        with pytest.raises(pgwake.Error, match="naive"):
            await pgwake.enqueue_async(conn, "mail", at=datetime(2030, 1, 1))
        with pytest.raises(pgwake.Error, match=r"await pgwake\.enqueue_async"):
            pgwake.enqueue(conn, "mail")
        assert db.rows("table wake.jobs") == []
        await conn.commit()
        await conn.close()
        return job_id

    job_id = asyncio.run(main())

    assert db.rows("select id, kind, args from wake.jobs") == [(job_id, "mail", AWKWARD)]


def test_a_job_joins_the_transaction_of_a_sessions_bound_models(db):
    db.execute("create table orders (id int primary key)")
    with orm.Session(binds={Order: engine(db, "psycopg")}) as session:
        session.add(Order(id=1))
        pgwake.enqueue(session, "mail")
        session.commit()

    assert db.value("select o.xmin = j.xmin from orders o, wake.jobs j")


def test_a_session_with_no_single_database_is_asked_for_a_connection(db, new_db):
    two = orm.Session(binds={Order: engine(db, "psycopg"), CACHE: engine(new_db(), "psycopg")})
    sharded = ShardedSession(
        shard_chooser=print, identity_chooser=print, execute_chooser=print, shards={"a": engine(db, "psycopg")}
    )
    for session in (two, sharded, orm.Session(), orm.Session(binds={Order: SQLITE})):
        with pytest.raises(pgwake.Error, match=r"session\.connection\(bind_arguments="):
            pgwake.enqueue(session, "mail")

    with two, two.begin():
        job_id = pgwake.enqueue(two.connection(bind_arguments={"mapper": Order}), "mail")
    assert db.column("select id from wake.jobs") == [job_id]


def test_the_same_holds_for_asyncpg_whatever_its_json_codec(db):
    async def main():
        async with asyncpg.create_pool(url_of(db), min_size=1) as pool, pool.acquire() as conn:
            await conn.set_type_codec("jsonb", encoder=repr, decoder=repr, schema="pg_catalog")
            with pytest.raises(ZeroDivisionError):
                async with conn.transaction():
                    await pgwake.enqueue_async(conn, "mail") / 0
            with pytest.raises(pgwake.Error, match=r"type asyncpg\.pool\.Pool"):
                await pgwake.enqueue_async(pool, "mail")
            async with conn.transaction():
                return await pgwake.enqueue_async(conn, "mail", AWKWARD)

    job_id = asyncio.run(main())

    assert db.rows("select id, args from wake.jobs") == [(job_id, AWKWARD)]


def test_every_argument_of_the_sql_function_is_an_option(db):
    in_sql = db.value("select proargnames from pg_proc where oid = 'wake.enqueue'::regproc")

    assert set(in_sql) - {"kind", "args"} == set(get_type_hints(JobOptions)) == set(statement._OPTIONS)


def test_each_option_reaches_its_column_and_none_means_the_default(db, member):
    owner = member("write").role
    options = {"command": "select '%s'", "queue": "q", "name": "n", "max_retries": 0, "owner": owner, "priority": -5}
    options |= {"timeout": timedelta(days=2, microseconds=7), "dedupe_key": "k"}
    at = datetime(2040, 7, 1, 9, tzinfo=ZoneInfo("Asia/Tokyo"))

    job = Job(db, pgwake.enqueue(db.conn, "sql", at=at, retry_delay="5 minutes", **options))
    step = Job(db, pgwake.enqueue(db.conn, "mail", after=job.id, run_when="always", owner=owner, max_retries=None))

    assert {name: getattr(job, name) for name in options} == options
    assert (job.next_due_at, job.retry_delay, job.args) == (at, timedelta(minutes=5), {})
    assert (step.after, step.run_when, step.max_retries) == ([str(job.id)], "always", 3)

    again = pgwake.enqueue(
        db.conn, "sql", command="select 2", queue="q", owner=owner, dedupe_key="k", on_conflict="replace"
    )
    assert (again, job.command) == (job.id, "select 2")


def test_a_delay_is_elapsed_time_from_the_clock_of_the_database(db, clock):
    clock.set("2027-03-27 12:00Z")  # the clocks go forward tonight
    db.execute("set timezone = 'Europe/Berlin'; set intervalstyle = 'sql_standard'")

    for delay in (timedelta(days=1), timedelta(seconds=-1.5), timedelta(days=36500), timedelta(0)):
        assert Job(db, pgwake.enqueue(db.conn, "mail", at=delay)).next_due_at.astimezone(UTC) == clock.now + delay


def test_many_jobs_take_one_statement_and_their_ids_are_in_order(db):
    statements = []
    with engine(db, "psycopg").begin() as conn:
        sqlalchemy.event.listen(conn, "before_cursor_execute", lambda *about: statements.append(about[2]))
        ids = pgwake.enqueue_many(conn, "mail", (number or None for number in range(200)), queue="bulk")
        assert len(statements) == 1
        assert pgwake.enqueue_many(conn, "mail", []) == []

    jobs = db.rows("select id, args from wake.jobs where queue = 'bulk' order by id")
    assert jobs == list(zip(ids, [{}, *range(1, 200)], strict=True))


def test_a_mistake_is_named_and_leaves_the_transaction_usable(db):
    circle = []
    circle.append(circle)
    conn = db.connect().conn
    mistakes = [
        ("type str. Give the connection", lambda: pgwake.enqueue("postgresql://app:hunter2@db/app", "mail")),
        ("type psycopg.Cursor", lambda: pgwake.enqueue(conn.cursor(), "mail")),
        ("type sqlalchemy.engine.base.Engine", lambda: pgwake.enqueue(engine(db, "psycopg"), "mail")),
        ("is to sqlite", lambda: pgwake.enqueue(orm.Session(sqlalchemy.create_engine("sqlite://")), "mail")),
        ("not asynchronous", lambda: asyncio.run(pgwake.enqueue_async(conn, "mail"))),
        ('"sql", command=', lambda: pgwake.enqueue(conn, "delete from visits")),
        ("kind must be a name", lambda: pgwake.enqueue(conn, print)),
        ("no time zone", lambda: pgwake.enqueue(conn, "mail", at=datetime(2030, 1, 1))),
        ("at cannot be of type str", lambda: pgwake.enqueue(conn, "mail", at="tomorrow")),
        ("timeout cannot be of type int", lambda: pgwake.enqueue(conn, "mail", timeout=30)),
        ("priority cannot be of type bool", lambda: pgwake.enqueue(conn, "mail", priority=True)),
        ("after holds something", lambda: pgwake.enqueue(conn, "mail", after=[None])),
        ("no option 'to'. Put the job's own data in args", lambda: pgwake.enqueue(conn, "mail", to="ada")),
        ("JSON: Object of type UUID", lambda: pgwake.enqueue(conn, "mail", {"id": uuid.uuid4()})),
        ("JSON: Out of range float", lambda: pgwake.enqueue(conn, "mail", [float("nan")])),
        ("JSON: Circular", lambda: pgwake.enqueue(conn, "mail", circle)),
        ("surrogates not allowed", lambda: pgwake.enqueue(conn, "mail", "\ud83d")),
        ("NUL", lambda: pgwake.enqueue(conn, "mail", {"a": "\\\0"})),
        ("NUL", lambda: pgwake.enqueue(conn, "sql", command="\0")),
        ("JSON", lambda: pgwake.enqueue_many(conn, "mail", [1, b"2"])),
        ("args_list cannot be of type dict", lambda: pgwake.enqueue_many(conn, "mail", {"to": "ada"})),
        ("cannot share one dedupe_key", lambda: pgwake.enqueue_many(conn, "mail", [1, 2], dedupe_key="k")),
        ("at most 100,000 jobs", lambda: pgwake.enqueue_many(conn, "mail", [None] * 100_001)),
        ("64 MB", lambda: pgwake.enqueue_many(conn, "mail", ["x" * 1_000_000] * 70)),
    ]
    with conn.transaction():
        job_id = pgwake.enqueue(conn, "mail")
        for message, mistake in mistakes:
            with pytest.raises(pgwake.Error) as raised:
                mistake()
            assert message in str(raised.value)
            assert "hunter2" not in str(raised.value)

    assert db.column("select id from wake.jobs") == [job_id]


def test_what_the_database_refuses_is_the_error_of_the_library_and_names_the_fix(db, member):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="from -100 to 100"):
        pgwake.enqueue(db.conn, "mail", priority=1000)
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="grant_access"):
        pgwake.enqueue(member("read").conn, "mail")
    assert pgwake.enqueue(member("write").conn, "mail")

    db.execute("alter schema wake rename to gone")
    with pytest.raises(sqlalchemy.exc.ProgrammingError, match="pgwake migrate"), SYNC["Session"](db) as session:
        pgwake.enqueue(session, "mail")


def test_importing_pgwake_to_enqueue_loads_no_runner_driver_or_framework():
    program = """
import sys
before = set(sys.modules)
from pgwake import Error, Run, enqueue, enqueue_async, enqueue_many, handler
print(*set(sys.modules) - before)
from pgwake import *
"""
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()

    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"pgwake"}
    assert not {"pgwake.runner", "pgwake.install", "asyncio"} & set(loaded)
    assert set(pgwake.__all__) <= set(dir(pgwake))
    assert not hasattr(pgwake, "enqeue")


def test_migrate_installs_the_schema_and_puts_the_clock_back(new_db):
    db = new_db()
    assert pgwake.migrate(db.dsn)[0] == "pgwake_0001_tables"
    db.execute("create or replace function wake.now() returns timestamptz return timestamptz '2001-01-01Z'")

    assert pgwake.migrate(db.dsn, pg_cron=True) == []

    assert db.value("select wake.now() >= now() and not exists (table cron.job)")


def test_migrate_raises_the_refusal_of_the_database_as_an_error_of_ours(db, member):
    with pytest.raises(pgwake.Error, match="installed by role"):
        pgwake.migrate(member("run").dsn)
