"""A batch job waits for a streaming replica that has fallen behind."""

import contextlib
import shutil

import pytest
from psycopg.conninfo import make_conninfo

from support import sites
from support.batches import counts, in_batches, make_orders
from support.database import Database, eventually
from support.long_work import begin, commit
from support.servers import private_server


@pytest.fixture(scope="module")
def servers():
    with private_server() as primary, private_server({"wal_receiver_status_interval": "1s"}) as standby:
        standby.stop("immediate")
        for file in standby.data.iterdir():
            shutil.rmtree(file) if file.is_dir() else file.unlink()
        source = make_conninfo(primary.dsn, application_name="reports")
        copied = standby.run("pg_basebackup", "-d", source, "-D", standby.data, "-R", "--checkpoint=fast", "--no-sync")
        assert copied.returncode == 0, copied.stderr
        standby.start()
        yield primary, standby
        standby.stop("immediate")
        primary.stop("immediate")


@pytest.fixture
def db(servers):
    with sites.site(servers[0]) as db:
        make_orders(db, 100)
        yield db


@pytest.fixture
def replica(servers, db):
    """It has caught up."""
    written = db.value("select pg_current_wal_lsn()")
    eventually(lambda: db.value("select bool_and(replay_lsn >= %s) from pg_stat_replication", written))
    with contextlib.closing(Database(servers[1].dsn)) as replica:
        yield replica
        replica.execute("select pg_wal_replay_resume()")


def fall_behind(db, replica):
    replica.execute("select pg_wal_replay_pause()")
    eventually(lambda: replica.value("select pg_get_wal_replay_pause_state()") == "paused")
    db.execute("create table traffic ()")

    def is_behind():
        db.execute("insert into traffic default values")
        return db.value("select replay_lag > '300 ms' from pg_stat_replication")

    eventually(is_behind)


def why(db):
    return db.value("select wake.why('fill')")


def test_a_replica_that_is_behind_holds_a_job_until_it_catches_up(db, replica, command):
    fall_behind(db, replica)
    job = in_batches(db, max_rows=20, max_lag="200 ms")
    db.execute("create table others as table orders; alter table others add primary key (id)")
    heedless = in_batches(db, "update others set n = 1 where {batch}", "heedless", "others", max_lag=None)
    command(db.dsn).start("run", "--poll", "100ms")

    eventually(lambda: heedless.status == "succeeded" and len(job.ended_runs) >= 3)
    assert counts(db) == {0: 100}
    assert 'because replica "reports" is' in why(db)

    replica.execute("select pg_wal_replay_resume()")
    eventually(lambda: job.status == "succeeded")
    assert counts(db) == {1: 100}
    assert "failed" not in [run.status for run in job.runs]


def test_an_owner_that_cannot_see_the_lag_is_given_a_grant_that_works(db, replica):
    db.execute('create role "Shop" login; alter table orders owner to "Shop"')
    db.execute("select wake.grant_access('Shop', 'write')")
    owner = db.connect("Shop")
    grant = 'grant pg_read_all_stats to "Shop";'
    fall_behind(db, replica)

    def next_run():
        [run] = eventually(db.scan)
        begin(owner, run)
        commit(owner, run)
        db.scan(0)

    job = in_batches(owner, max_rows=10, max_lag="200 ms")
    [warning] = [notice for notice in owner.notices if "will not wait" in notice]
    assert warning.endswith(grant)
    next_run()
    assert counts(db) == {1: 10, 0: 90}
    assert grant in why(owner)

    db.execute(grant)
    next_run()
    assert counts(db) == {1: 10, 0: 90}
    assert 'because replica "reports" is' in why(owner) and grant not in why(owner)

    replica.execute("select pg_wal_replay_resume()")
    while job.status != "succeeded":
        next_run()
    assert counts(db) == {1: 100}
