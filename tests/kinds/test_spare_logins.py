"""With more owners than workers, a runner keeps their idle logins, but only while the server has room."""

import pytest
from psycopg.conninfo import conninfo_to_dict

from support.database import PASSWORD
from support.sql_jobs import SqlJobs, in_a_loop


@pytest.fixture(autouse=True)
def slow_expiry(monkeypatch):
    monkeypatch.setattr("pgwake.kinds.sql.logins.REUSE_SECONDS", 600)
    monkeypatch.setenv("PGPASSWORD", PASSWORD)


@pytest.fixture
def owners(db, role):
    def make(count):
        names = [role("owner") for _ in range(count)]
        db.execute("select wake.grant_access(unnest(%s::name[]), 'write')", names)
        return names

    return make


async def logins_for_two_rounds(db, names):
    async with SqlJobs(db, limit=1) as jobs:
        return len({await jobs.show("pg_backend_pid()", owner=name) for name in names * 2})


@in_a_loop
async def test_each_owner_logs_in_once(db, owners):
    assert await logins_for_two_rounds(db, owners(4)) == 4


@in_a_loop
async def test_no_more_than_five_times_the_limit_stay_open(db, owners):
    assert await logins_for_two_rounds(db, owners(6)) == 12


@in_a_loop
async def test_none_are_kept_beyond_the_limit_once_half_of_the_connections_are_taken(db, admin, owners):
    admin.execute(f"alter database {conninfo_to_dict(db.dsn)['dbname']} connection limit 8")

    assert await logins_for_two_rounds(db, owners(4)) == 8
