"""An upgrade waits for open transactions without making anyone else wait, and runners work through it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from pgwake.database import connection
from pgwake.install.migrate import migrate
from support.database import eventually
from support.effort import effort
from support.installs import later_release
from support.ledger import Ledger


def upgrade(db):
    with connection.connect(db.dsn) as conn:
        return migrate(conn)


def test_migrations_under_live_runners_lose_no_run(db, pgwake, monkeypatch, tmp_path):
    later_release(monkeypatch, tmp_path)
    ledger = Ledger(db)
    runners = [pgwake.start("run", "--poll", "200ms") for _ in range(2)]
    eventually(lambda: db.value("select count(*) from wake.runners") == 2)
    ledger.add("recurring", 10, over=1, every=1, lasting=0.2)

    for round in range(effort(2, 10)):
        name = f"pgwake_91{round:02}_a_column"
        (tmp_path / f"migrations/{name}.sql").write_text(
            f"select wake._lock_for_upgrade(tables_change => true); alter table wake.jobs add _later_{round} int;"
        )
        ledger.add(f"one-off-{round}", 300, over=1.5, lasting=0.02)
        ledger.wait_for_more(10)
        assert name in upgrade(db)

    ledger.wait_until_paid()
    assert ledger.audit() == {}
    assert db.rows("select status, error from wake.runs where status not in ('succeeded', 'running')") == []
    assert [line for runner in runners for line in runner.log.splitlines() if " warning " in line] == []


@pytest.mark.parametrize(
    ("open_transaction", "tables_change"),
    [
        ("table wake.settings", True),
        ("table wake.runs", False),
        ("select wake.enqueue('select 1')", False),
        ("select wake.grant_access('pg_monitor', 'read')", False),
    ],
)
def test_scans_go_on_while_an_upgrade_waits_for_a_transaction(
    db, monkeypatch, tmp_path, open_transaction, tables_change
):
    if tables_change:
        later_release(monkeypatch, tmp_path)
    user = db.connect()
    user.execute(f"begin; {open_transaction}")
    db.execute("set statement_timeout = '5s'")
    waits = """select count(*) from pg_stat_activity
               where datname = current_database() and (wait_event = 'PgSleep' or wait_event_type = 'Lock')"""

    with ThreadPoolExecutor() as thread:
        upgrading = thread.submit(upgrade, db)
        try:
            eventually(lambda: db.value(waits))
            job = db.insert()
            [run] = db.scan()
            assert (db.heartbeat(run), db.finish(run), job.status) == ([], True, "succeeded")
            assert not upgrading.done()
        finally:
            user.execute("commit")
        assert upgrading.result(20) == (["pgwake_9000_later"] if tables_change else [])


def test_an_upgrade_that_changes_no_table_does_not_wait_for_a_running_pg_dump(db):
    tables = db.value("select string_agg('wake.' || tablename, ', ') from pg_tables where schemaname = 'wake'")
    db.connect().execute(f"begin; lock table {tables} in access share mode")  # as pg_dump does

    assert upgrade(db) == []
