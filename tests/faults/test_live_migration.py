"""`pgwake migrate` while runners work."""

from support.database import eventually
from support.effort import effort
from support.ledger import Ledger


def test_migrating_under_live_runners_loses_no_run(db, pgwake):
    ledger = Ledger(db)
    runners = [pgwake.start("run", "--poll", "200ms") for _ in range(2)]
    eventually(lambda: db.value("select count(*) from wake.runners") == 2)
    ledger.add("recurring", 10, over=1, every=1, lasting=0.2)

    for round in range(effort(2, 10)):
        ledger.add(f"one-off-{round}", 300, over=1.5, lasting=0.02)
        ledger.wait_for_more(10)
        result = pgwake("migrate")
        assert result.returncode == 0, result.stderr

    ledger.wait_until_paid()
    assert ledger.audit() == {}
    assert db.rows("select status, error from wake.runs where status not in ('succeeded', 'running')") == []
    assert [line for runner in runners for line in runner.log.splitlines() if " warning " in line] == []
