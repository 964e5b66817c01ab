"""Which databases `--database` and `--all-databases` mean, and whose schema wake may be called.

The queries here run in databases that nobody has vouched for. They name the schema of every function, type and
operator, since a database's owner can set its search_path.
"""

import re
from collections.abc import Collection, Sequence
from typing import Any

from pgwake.errors import ConnectionFailed, Error, printable

# Names come as bytes, because one that was made from a database of another encoding would fail the whole query.
LIST = r"""
select pg_catalog.decode(pg_catalog.replace(datname::pg_catalog.text, E'\\', E'\\\\'), 'escape'),
       datallowconn and pg_catalog.has_database_privilege(oid, 'connect')
from pg_catalog.pg_database
where not datistemplate and datconnlimit operator(pg_catalog.<>) -2  -- which marks a half-dropped one
order by datname"""

SCHEMA_OWNER = """
select r.rolname, r.rolsuper, session_user
from pg_catalog.pg_namespace n join pg_catalog.pg_roles r on r.oid operator(pg_catalog.=) n.nspowner
where n.nspname operator(pg_catalog.=) 'wake'"""

# libpq gives no SQLSTATE for a failed login. The last is PgBouncer's.
_NOT_FOR_US = re.compile(r'pg_hba\.conf|permission denied for database|database ".*" does not exist|no such database')
_NO_ENTRY = "it takes no connections, or this role has no CONNECT privilege on it"
_LONGEST_NAME = 63  # bytes; PostgreSQL would cut a longer one, and might reach another database

Rows = Sequence[tuple[Any, ...]]


class Skipped(Error):
    """Why `--all-databases` leaves a database out. That is no failure."""


class NotInstalled(Skipped):
    """The commonest reason, which is not worth a warning."""


def check_choice(names: Collection[str], every: bool) -> None:
    if names and every:
        raise Error("--all-databases finds the databases itself. Leave out either that or --database.")
    for name in names:
        if not isinstance(name, str) or not name or re.search("[\0\ud800-\udfff]", name):
            raise Error(f"{name!r} is not the name of a database. Give one name, in UTF-8, for each --database.")
        if "://" in name or "password=" in name:  # it is not quoted, for the password's sake
            raise Error("--database takes a name. Give the connection string as --dsn.")
        if len(name.encode()) > _LONGEST_NAME:
            raise Error(f"the database name {name[:_LONGEST_NAME]!r}... is longer than {_LONGEST_NAME} bytes.")


def listed(rows: Rows) -> dict[str, Skipped | None]:
    """From the rows of LIST: each database, with the reason why it cannot be looked into, if there is one."""
    found: dict[str, Skipped | None] = {}
    for name, may_connect in rows:
        try:
            found[name.decode()] = None if may_connect else Skipped(_NO_ENTRY)
        except UnicodeDecodeError:
            found[name.decode(errors="backslashreplace")] = Skipped("its name is not UTF-8. Rename it.")
    return found


def require_trust(rows: Rows, trusted_owners: Collection[str]) -> None:
    """Takes the rows of SCHEMA_OWNER. Whoever owns schema wake can make its functions do anything as their caller."""
    if not rows:
        raise NotInstalled("pgwake is not installed in it")
    [(owner, is_superuser, own_role)] = rows
    if not (is_superuser or owner == own_role or owner in trusted_owners):
        raise Skipped(
            f"its schema wake belongs to {owner!r}, which could then do all that {own_role!r} can. "
            "If you trust that role, name it with --trust-owner."
        )


def refuse_copy(rows: Rows) -> None:
    """Takes the row of wake.copy_of()."""
    [(original,)] = rows
    if original is not None:
        raise Skipped(
            f"it is a copy of database {original!r}, whose jobs would then run twice. If they should run here too, "
            "have the role that installed pgwake claim it, in the copy: select wake.claim_copy();"
        )


def skipped_if_closed(error: Error) -> Error:
    """For `--all-databases`: a database that is meant to be out of reach, such as a managed host's own, is skipped."""
    # After a refusal with TLS, libpq tries without. pg_hba.conf may forbid that, but it is not the cause.
    refusals = str(error).split("FATAL:")[1:]
    is_closed = isinstance(error, ConnectionFailed) and refusals and all(map(_NOT_FOR_US.search, refusals))
    return Skipped(str(error)) if is_closed else error


def about(database: str, text: object) -> str:
    """A line for a terminal."""
    return printable(f"database {database}: {text}")
