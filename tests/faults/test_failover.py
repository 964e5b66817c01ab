"""A streaming standby takes over in the middle of a run."""

import shutil

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from support.database import eventually
from support.ledger import Ledger
from support.servers import private_server
from support.sites import reconnect, site


def host(server):
    return conninfo_to_dict(server.dsn)["host"]


@pytest.fixture
def primary(cleanup):
    return cleanup(private_server())


def follow(primary, standby):
    """Turn a running server into a standby of the primary."""
    standby.stop()
    for file in standby.data.iterdir():
        shutil.rmtree(file) if file.is_dir() else file.unlink()
    copied = standby.run("pg_basebackup", "-d", primary.dsn, "-D", standby.data, "-R", "--checkpoint=fast")
    assert copied.returncode == 0, copied.stderr
    standby.start()


def promote(standby):
    promoted = standby.run("pg_ctl", "promote", "--wait", "-D", standby.data)
    assert promoted.returncode == 0, promoted.stderr


def test_runners_with_two_hosts_carry_on_after_a_promotion(primary, cleanup, command):
    db = cleanup(site(primary))
    standby = cleanup(private_server())
    follow(primary, standby)
    ledger = Ledger(db)
    ledger.add("recurring", 3, every=1, lasting=0.1)
    # The standby comes first, so a runner that took any host would sit on a read-only one.
    pgwake = command(make_conninfo(db.dsn, host=f"{host(standby)},{host(primary)}"))
    runners = [pgwake.start("run", "--lease", "1500ms", "--poll", "500ms") for _ in range(2)]
    eventually(lambda: db.value("select count(*) from wake.runners") == 2)
    ledger.add("one-off", 200, over=2, lasting=0.2)
    written = db.value("select pg_current_wal_lsn()")
    ledger.wait_for_more(20)
    eventually(lambda: db.value("select bool_and(flush_lsn >= %s) from pg_stat_replication", written))

    primary.stop("immediate")
    promote(standby)
    reconnect(db, make_conninfo(db.dsn, host=host(standby)))
    promoted_at = db.value("select wake.now()")
    ledger.add("afterwards", 50)

    ledger.wait_until_paid()
    eventually(lambda: db.value("select count(*) from wake.runners where last_scan_at > %s", promoted_at) == 2)
    assert [runner.popen.poll() for runner in runners] == [None, None]
    assert db.value("select count(*) from wake.jobs where status = 'succeeded'") == 250
    assert db.rows("select from wake.runs where cause = 'recovery' or status = 'failed'"), "no run was under way"
    assert ledger.audit() == {}


def test_a_run_whose_claim_was_lost_in_a_failover_cannot_report_for_another_job(primary, cleanup):
    db = cleanup(site(primary))
    standby = cleanup(private_server())
    follow(primary, standby)
    standby.stop()  # it lags: nothing from here on reaches it
    Ledger(db).add("lost", 100)
    forgotten = db.scan(100)
    primary.stop("immediate")
    standby.start()
    promote(standby)
    reconnect(db, make_conninfo(db.dsn, host=host(standby)))

    Ledger(db).add("new", 100)
    assert len(db.scan(100)) == len(forgotten) == 100

    assert len(db.heartbeat(*forgotten)) == 100, "their runners are not told to stop"
    assert not any(db.finish(run) for run in forgotten)
