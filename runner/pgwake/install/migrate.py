"""Installs or upgrades the schema through yoyo, in one transaction."""

import glob
from pathlib import Path
from typing import Any

import psycopg
from yoyo import read_migrations
from yoyo.backends import PostgresqlPsycopgBackend

from pgwake.errors import Error, printable
from pgwake.install import schema, steps

_LACKS_CREATE = """
select pg_catalog.quote_ident(pg_catalog.current_database()) as database, pg_catalog.quote_ident(current_user) as role
where pg_catalog.to_regnamespace('wake') is null
  and not pg_catalog.has_database_privilege(pg_catalog.current_database(), 'create')"""


class _Backend(PostgresqlPsycopgBackend):  # type: ignore[misc]
    """yoyo on the caller's connection and inside its transaction. Left alone, it commits after each step."""

    def __init__(self, conn: psycopg.Connection[Any]) -> None:
        self._connection = conn
        self._internal_schema_updated = True
        self.migration_table = "_yoyo_migration"


def applied_migrations(conn: psycopg.Connection[Any]) -> set[str]:
    return {name for (name,) in conn.execute(schema.APPLIED)} if conn.execute(schema.IS_INSTALLED).rowcount else set()


def _has_cron(conn: psycopg.Connection[Any]) -> bool:
    return conn.execute(f"select where {schema.HAS_CRON}").rowcount == 1


def _has_true_clock(conn: psycopg.Connection[Any]) -> bool:
    """Tests replace wake.now(). A database that was left so would run its jobs at the wrong times, or never."""
    [(body,)] = conn.execute("select pg_catalog.pg_get_function_sqlbody(pg_catalog.to_regprocedure('wake.now()'))")
    return body in ("RETURN clock_timestamp()", "RETURN pg_catalog.clock_timestamp()")


def check(conn: psycopg.Connection[Any], *, pg_cron: bool = False) -> None:
    """Raise unless `migrate` has nothing to do."""
    applied = applied_migrations(conn)
    schema.refuse_newer(applied)
    schema.require_current(applied)
    loaded = conn.execute("select pg_catalog.obj_description('wake._yoyo_version'::regclass, 'pg_class')").fetchone()
    if loaded != (schema.stamp(),):
        raise Error("the functions in schema wake are not this version's. Run: pgwake migrate")
    if not _has_true_clock(conn):
        raise Error("the clock wake.now() has been replaced, as a test may do. To restore it, run: pgwake migrate")
    if pg_cron and not _has_cron(conn):
        raise Error("pgwake's schema cron is not installed. Run: pgwake migrate --pg-cron")


def _take(conn: psycopg.Connection[Any], step: steps.Step) -> None:
    if step.only_if is None or conn.execute(f"select where {step.only_if}").rowcount:
        conn.execute(step.sql.encode())


def _require_create(conn: psycopg.Connection[Any]) -> None:
    for database, role in conn.execute(_LACKS_CREATE):
        grant = printable(f"grant create on database {database} to {role};")
        raise Error(f"permission denied for database {printable(database)}. Its owner must first run: {grant}")


def migrate(conn: psycopg.Connection[Any], *, pg_cron: bool = False) -> list[str]:
    """Apply what is pending and load sql/. Returns the names of the migrations that were applied."""
    with conn.transaction():
        conn.execute(
            "set transaction isolation level read committed; set local search_path = wake, pg_temp;"
            "set local statement_timeout = 0; set local lock_timeout = 0;"
            "set local idle_in_transaction_session_timeout = '1min'"
        )
        _require_create(conn)
        for step in steps.before_migrations():
            _take(conn, step)
        schema.refuse_newer(applied_migrations(conn))

        backend = _Backend(conn)
        pending = backend.to_apply(read_migrations(glob.escape(str(schema.migration_files()[0].parent))))
        for migration in pending:
            _take(conn, steps.from_file(Path(migration.path)))
            backend.mark_one(migration, log=False)

        for step in steps.after_migrations(pg_cron=pg_cron):
            _take(conn, step)
    return [migration.id for migration in pending]
