"""A private server with the real pg_cron, where it is installed, and schedules that it reads its own way."""

import contextlib
from pathlib import Path

import pytest

from support.database import Database
from support.servers import private_server

# As written, and what pg_cron makes of it.
READ_DIFFERENTLY = {
    "0 3 * * * *": "0 3 * * *",
    "30 4 1 * * 2027 # monthly": "30 4 1 * *",
    "0 0 12 * * ?": "0 0 12 * *",
    "0 9 * * 5#2": "0 9 * * 5",
    "@daily at midnight": "@daily",
}
BACKWARDS = ["0 22-2 * * *", "0 0 * * FRI-SUN", "0 0 1 nov-feb *", "0 1,23-3/2 * * *"]
READ_ALIKE = ["*/5 * * * *", "0  9\t* * MON-FRI", "0 0 * * 5-7", "0 0 $ * *", "30 seconds", "@weekly", "@every 1h30m"]


@contextlib.contextmanager
def real_pg_cron(**settings):
    """A superuser's connection to the database that has the extension. It starts no jobs."""
    libraries = sorted(Path("/usr/lib/postgresql").glob("*/lib/pg_cron.so"))
    if not libraries:
        pytest.skip("the real pg_cron is not installed: apt install postgresql-15-cron")
    settings = {"shared_preload_libraries": "pg_cron", "cron.max_running_jobs": 0, "fsync": "off"} | settings
    with (
        private_server(settings, libraries[-1].parents[1] / "bin") as server,
        contextlib.closing(Database(server.dsn)) as db,
    ):
        db.execute("create extension pg_cron")
        yield db
