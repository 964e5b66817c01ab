"""`pgwake.migrate`"""

import psycopg

from pgwake.database import connection
from pgwake.errors import from_database
from pgwake.install import migrate as migrations


def migrate(dsn: str | None = None, *, pg_cron: bool = False) -> list[str]:
    """Install or upgrade schema wake, as `pgwake migrate` does. Returns the names of the migrations that it applied.

    It uses a connection and a transaction of its own. Many processes may call it at once, and they take turns.
    """
    try:
        with connection.connect(dsn) as conn:
            return migrations.migrate(conn, pg_cron=pg_cron)
    except psycopg.Error as error:
        raise from_database(error) from error
