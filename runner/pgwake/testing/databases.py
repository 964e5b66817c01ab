"""The tests' databases. pgwake is installed once, in a template, and each test gets a copy of that."""

import contextlib
import os
import secrets
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict

from pgwake.client.migrate import migrate
from pgwake.database import connection
from pgwake.dev import embedded
from pgwake.errors import Error


@dataclass(frozen=True)
class Template:
    server: str = ""
    name: str = "template0"

    def __repr__(self) -> str:  # pytest prints a fixture's arguments, and the server's may hold a password
        return f"Template({self.name!r})"

    @contextlib.contextmanager
    def copy(self) -> Iterator[str]:
        """Yields the URL of a new database."""
        name = f"pgwake_test_{secrets.token_hex(8)}"
        self._execute(f"create database {name} template {self.name}")
        try:
            yield url(self.server, name)
        finally:
            self._execute(f"drop database {name} with (force)")

    def _execute(self, statement: str) -> None:
        try:
            with connection.connect(self.server) as conn:
                conn.execute(statement.encode())
        except (Error, psycopg.Error) as error:
            reason = str(error).partition(" (check --dsn")[0]
            raise Error(f"{reason} (PGWAKE_TEST_DSN must name a server, and a role with CREATEDB)") from None


@contextlib.contextmanager
def template() -> Iterator[Template]:
    with _server() as server, Template(server).copy() as dsn:
        migrate(dsn)
        yield Template(server, str(conninfo_to_dict(dsn)["dbname"]))


@contextlib.contextmanager
def _server() -> Iterator[str]:
    if dsn := os.environ.get("PGWAKE_TEST_DSN"):
        yield dsn
        return
    try:
        binaries = embedded.find_binaries()
    except Error as error:
        raise Error(f"{error} Or set PGWAKE_TEST_DSN to a server for tests.") from None
    with tempfile.TemporaryDirectory(prefix="pgwake-") as folder:
        os.chmod(folder, 0o755)  # under root, the server runs as another user
        with embedded.Server(Path(folder), binaries) as server:
            yield server.dsn


def url(server: str, database: str) -> str:
    """A URL, since asyncpg and SQLAlchemy do not read libpq's `key=value` form."""
    rest = {key: str(value) for key, value in conninfo_to_dict(server).items() if key != "dbname"}
    login = address = ""
    if "user" in rest:
        login = ":".join(quote(rest.pop(key), safe="") for key in ("user", "password") if key in rest) + "@"
    if rest.get("host") and not set(rest["host"]) & set("/@,:"):  # not a socket, a list or an IPv6 address
        address = ":".join(rest.pop(key) for key in ("host", "port") if key in rest)
    return f"postgresql://{login}{address}/{database}?{urlencode(rest, safe='/', quote_via=quote)}".removesuffix("?")
