"""Where the database is, and how to connect to it with a clear error when that fails."""

import asyncio
import os
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from pgwake.database.password import PasswordCommand
from pgwake.errors import ConnectionFailed, Error, one_line

Parameters = dict[str, Any]
"""libpq's keywords. The password may be a `PasswordCommand`, so pass them through `with_password` at each login."""

# Each applies unless the connection string or libpq's variable for it says otherwise.
_DEFAULTS = {
    "connect_timeout": ("PGCONNECT_TIMEOUT", "10"),
    "application_name": ("PGAPPNAME", "pgwake"),
    "keepalives_idle": ("", "30"),
    "keepalives_interval": ("", "10"),
    "keepalives_count": ("", "3"),
}


def parameters(dsn: str | None, password_command: PasswordCommand | None = None) -> Parameters:
    """Connection parameters from `dsn`, else PGWAKE_DSN, else libpq's own variables."""
    try:
        given: Parameters = conninfo_to_dict(dsn or os.environ.get("PGWAKE_DSN", ""))
    except psycopg.Error:
        # libpq's message would quote the string, password and all.
        raise Error(
            "the connection string is malformed. Write postgresql://user@host/database, with special characters "
            "percent-encoded, or 'host=... dbname=...'."
        ) from None
    for key, (variable, value) in _DEFAULTS.items():
        if variable not in os.environ:
            given.setdefault(key, value)
    if "," in given.get("host", os.environ.get("PGHOST", "")) and "PGTARGETSESSIONATTRS" not in os.environ:
        given.setdefault("target_session_attrs", "read-write")
    if password_command:
        given["password"] = password_command
    return given | {"client_encoding": "UTF8"}


class _Chosen(str):
    """The name of a database that did not come from the connection string."""

    replaces = ""


def in_database(given: Parameters, name: str) -> Parameters:
    """The same server and role, and another database."""
    chosen = _Chosen(name)
    chosen.replaces = given.get("dbname", "")
    return given | {"dbname": chosen}


def for_listing(given: Parameters) -> Parameters:
    """Where to ask for the server's databases. libpq's own default, the role's name, seldom exists."""
    is_named = given.keys() & {"dbname", "service"} or os.environ.keys() & {"PGDATABASE", "PGSERVICE"}
    return given if is_named else in_database(given, "postgres")


def _has_stray_at(given: Parameters) -> bool:
    """An unencoded @ or / in a URL's password leaves the rest of it in these fields, which libpq's messages quote."""
    values = (given.get(key, "") for key in ("host", "dbname", "port"))
    return any("@" in (value.replaces if isinstance(value, _Chosen) else value) for value in values)


def failure(error: psycopg.Error, given: Parameters) -> ConnectionFailed:
    message = str(error).partition("Multiple connection attempts failed")[0].removeprefix("connection failed: ")
    if _has_stray_at(given):
        message = "the URL has a stray @; percent-encode the special characters of its password"
    return ConnectionFailed(f"cannot connect to PostgreSQL: {one_line(message)}")


def with_advice(error: ConnectionFailed) -> ConnectionFailed:
    if str(error).startswith("the password command"):
        return error
    return ConnectionFailed(f"{error} (check --dsn, PGWAKE_DSN or the PG* variables)")


async def with_password(given: Parameters) -> Parameters:
    """The keywords for one login. This runs the password command, if there is one, and may raise `ConnectionFailed`."""
    if isinstance(command := given.get("password"), PasswordCommand):
        return given | {"password": await command.read()}
    return given


def connect(dsn: str | None, password_command: PasswordCommand | None = None) -> psycopg.Connection[Any]:
    """A blocking connection in autocommit mode, which also works behind a transaction pooler."""
    return open_blocking(parameters(dsn, password_command))


def open_blocking(given: Parameters) -> psycopg.Connection[Any]:
    if isinstance(given.get("password"), PasswordCommand):
        given = asyncio.run(with_password(given))
    try:
        return psycopg.connect(autocommit=True, prepare_threshold=None, **given)
    except psycopg.Error as error:
        raise with_advice(failure(error, given)) from None
