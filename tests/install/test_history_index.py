"""The index of runs by name may be built beforehand, and the upgrade that needs it holds up no job while it waits."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg.errors import QueryCanceled

from support.database import eventually
from support.released import ROOT

MIGRATION = (ROOT / "migrations/pgwake_0006_speed.sql").read_text()
[BY_HAND] = [line for line in (ROOT / "CHANGELOG.md").read_text().splitlines() if "history_by_name" in line]
INDEX = """select indexrelid, indisvalid, pg_get_indexdef(indexrelid) as definition from pg_index
           where indexrelid = 'wake.history_by_name'::regclass"""


def test_an_index_that_was_built_as_the_manual_says_is_kept(db):
    [original] = db.rows(INDEX)
    db.execute("drop index wake.history_by_name")
    db.execute(BY_HAND)
    [built] = db.rows(INDEX)

    db.execute(MIGRATION)

    assert db.rows(INDEX) == [built]
    assert built.definition == original.definition


def test_an_index_whose_build_failed_is_replaced(db):
    db.execute("drop index wake.history_by_name")
    writer = db.connect()
    writer.execute("begin; delete from wake.history")
    db.execute("set statement_timeout = '1s'")
    with pytest.raises(QueryCanceled):
        db.execute(BY_HAND)
    db.execute("reset statement_timeout")
    writer.execute("commit")
    assert not db.rows(INDEX)[0].indisvalid

    db.execute(MIGRATION)

    assert db.rows(INDEX)[0].indisvalid


def test_runs_end_while_the_upgrade_waits_for_a_transaction_that_has_written_history(db):
    db.execute("drop index wake.history_by_name; set statement_timeout = '5s'")
    writer = db.connect()
    writer.execute("begin; delete from wake.history")
    sleeps = "select count(*) from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'"

    with ThreadPoolExecutor() as thread:
        upgrading = thread.submit(db.connect().execute, MIGRATION)
        try:
            eventually(lambda: db.value(sleeps))
            job = db.insert()
            db.sweep()
            assert (job.status, upgrading.done()) == ("succeeded", False)
        finally:
            writer.execute("commit")
        upgrading.result(20)

    assert db.rows(INDEX)[0].indisvalid
