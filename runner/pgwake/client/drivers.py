"""Runs a statement on an application's own connection, whichever library it is from.

No library is imported here. If a connection is one of theirs, the application has imported that library already.
"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from pgwake.client.statement import Statement
from pgwake.errors import Error

# A class is written as module:name.
_PSYCOPG = ("psycopg:Connection",)
_PSYCOPG2 = ("psycopg2.extensions:connection",)
_SQLALCHEMY = ("sqlalchemy.engine:Connection", "sqlalchemy.orm:Session", "sqlalchemy.orm:scoped_session")
_DJANGO = ("django.db.backends.base.base:BaseDatabaseWrapper", "django.utils.connection:ConnectionProxy")
_SYNC = _PSYCOPG + _PSYCOPG2 + _SQLALCHEMY + _DJANGO

_ASYNC_PSYCOPG = ("psycopg:AsyncConnection",)
_ASYNCPG = ("asyncpg:Connection",)
_ASYNC_SQLALCHEMY = tuple(
    f"sqlalchemy.ext.asyncio:{name}" for name in ("AsyncConnection", "AsyncSession", "async_scoped_session")
)
_ASYNC = _ASYNC_PSYCOPG + _ASYNCPG + _ASYNC_SQLALCHEMY
_SCOPED = ("sqlalchemy.orm:scoped_session", "sqlalchemy.ext.asyncio:async_scoped_session")

# By SQLSTATE, for the refusals that come from PostgreSQL itself, and so have no hint of ours.
_NOTES = {
    "3F000": "pgwake is not installed in this database. Run: pgwake migrate",
    "42883": "Schema wake may be older than this pgwake. Run: pgwake migrate",
    "42501": "A role needs write access to enqueue. The installer gives it with wake.grant_access(role, 'write').",
}


def fetch_column(conn: Any, statement: Statement, called: str = "enqueue") -> list[Any]:
    """`called` is the public function that asks."""
    sql, parameter = statement
    with _with_advice():
        if _is(conn, _SQLALCHEMY):
            return list(_through_sqlalchemy(conn, statement))
        # A connection's own cursors may be set up to return dicts.
        if _is(conn, _PSYCOPG):
            cursor = conn.cursor(row_factory=sys.modules["psycopg"].rows.tuple_row)
        elif _is(conn, _PSYCOPG2):
            cursor = conn.cursor(cursor_factory=sys.modules["psycopg2.extensions"].cursor)
        elif _is(conn, _DJANGO) and hasattr(conn, "vendor"):
            _require_postgresql(conn.vendor)
            cursor = conn.cursor()
        elif _is(conn, _ASYNC):
            raise Error(f"{_type_of(conn)} is asynchronous. Write: await pgwake.{called}_async(conn, ...)")
        else:
            raise _not_a_connection(
                conn, called, "a psycopg connection, a SQLAlchemy Session or Connection, or Django's"
            )
        with cursor:
            cursor.execute(sql.format(_placeholder(cursor)), [parameter])
            return [value for (value,) in cursor.fetchall()]


async def fetch_column_async(conn: Any, statement: Statement, called: str = "enqueue") -> list[Any]:
    sql, parameter = statement
    with _with_advice():
        if _is(conn, _ASYNC_SQLALCHEMY):
            return list(await _through_sqlalchemy(conn, statement))
        if _is(conn, _ASYNCPG):
            return [row[0] for row in await conn.fetch(sql.format("$1"), parameter)]
        if _is(conn, _ASYNC_PSYCOPG):
            async with conn.cursor(row_factory=sys.modules["psycopg"].rows.tuple_row) as cursor:
                await cursor.execute(sql.format(_placeholder(cursor)), [parameter])
                return [value for (value,) in await cursor.fetchall()]
    if _is(conn, _SYNC):
        through = ", through sync_to_async" if _is(conn, _DJANGO) else ""
        raise Error(f"{_type_of(conn)} is not asynchronous. Call pgwake.{called}(conn, ...){through}.")
    raise _not_a_connection(conn, called, "a connection of asyncpg, or an AsyncConnection or AsyncSession")


def _is(value: object, classes: tuple[str, ...]) -> bool:
    for path in classes:
        module, _, name = path.partition(":")
        if isinstance(value, getattr(sys.modules.get(module), name, ())):
            return True
    return False


def _placeholder(cursor: object) -> str:
    return "$1" if _is(cursor, ("psycopg:RawCursor", "psycopg:AsyncRawCursor")) else "%s"


def _through_sqlalchemy(conn: Any, statement: Statement) -> Any:
    """Returns the values, or for an asynchronous `conn` something to await for them."""
    options = {}
    if hasattr(conn, "get_bind"):
        session = conn() if _is(conn, _SCOPED) else conn
        options["bind_arguments"] = _bind_arguments(getattr(session, "sync_session", session))
    else:
        _require_postgresql(conn.dialect.name)
    text = sys.modules["sqlalchemy"].text(statement.sql.format(":request"))
    return conn.scalars(text, {"request": statement.parameter}, **options)


def _bind_arguments(session: Any) -> dict[str, Any]:
    """Chooses the session's default bind if that is to PostgreSQL, and else its only bind that is."""
    default = None
    if not _is(session, ("sqlalchemy.ext.horizontal_shard:ShardedSession",)):
        with contextlib.suppress(sys.modules["sqlalchemy.exc"].UnboundExecutionError):
            default = session.get_bind()
    if default is not None and default.dialect.name == "postgresql":
        return {}
    binds = getattr(session, "binds", None) or getattr(session, "_Session__binds", {})  # the second is SQLAlchemy 2.0's
    to_postgresql = {bind for bind in binds.values() if bind.dialect.name == "postgresql"}
    if len(to_postgresql) == 1:
        return {"bind": to_postgresql.pop()}
    if default is not None and not to_postgresql:
        _require_postgresql(default.dialect.name)
    raise Error(
        "this session is not bound to exactly one PostgreSQL database. Give the connection of the one that holds "
        'schema wake, as in session.connection(bind_arguments={"mapper": Order}).'
    )


def _require_postgresql(vendor: str) -> None:
    if vendor != "postgresql":
        raise Error(f"this connection is to {vendor}. Give one to the PostgreSQL database that holds schema wake.")


def _type_of(value: object) -> str:
    """Never its repr, which may hold a password."""
    return f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")


def _not_a_connection(value: object, called: str, wanted: str) -> Error:
    return Error(
        f"cannot {'enqueue' if called == 'enqueue' else 'read a result'} on an object of type {_type_of(value)}. "
        f"Give the connection of your own transaction: {wanted}."
    )


@contextlib.contextmanager
def _with_advice() -> Iterator[None]:
    """The database's errors stay the library's own, so that an application's rollbacks and retries treat them alike."""
    try:
        yield
    except Exception as error:
        original = error.__cause__ or error  # SQLAlchemy and Django wrap the driver's
        if note := _NOTES.get(getattr(original, "sqlstate", None) or getattr(original, "pgcode", "")):
            error.add_note(note)
        raise
