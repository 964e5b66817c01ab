"""Four runners work through a ledger while they, their backends and their server are killed, frozen and restarted."""

import os
import random
import time
from collections import Counter
from contextlib import closing

import pytest

from support.effort import SEED, effort
from support.fault_run.alerts import Alerts
from support.fault_run.approvals import Approvals
from support.fault_run.backfills import Backfills
from support.fault_run.faults import Faults
from support.fault_run.long_work import LongWork
from support.fault_run.migrations import Migrations
from support.fault_run.runners import Runners
from support.fault_run.snapshot import OldSnapshot
from support.fault_run.workload import Workload
from support.ledger import Ledger
from support.receiver import receiving
from support.servers import private_server
from support.sites import site

FAULTS = int(os.environ.get("PGWAKE_FAULTS_COUNT", effort(11, 1_000)))
PAUSE = effort(0.3, 0.2)  # between faults, on average
PATIENCE = effort(60, 300)  # for each kind of work to be done, once the faults are over

MIX = {
    Faults.kill_a_runner: effort(2, 5),
    Faults.freeze_a_runner: effort(2, 4),
    Faults.terminate_backends: effort(2, 6),
    Faults.stop_a_runner: effort(2, 3),
    Faults.crash_the_server: 1,
    Faults.restart_the_server: 1,
    Faults.deploy: 1,
}

# The server is seldom up for a minute, so by default it would never vacuum.
SETTINGS = {"max_connections": 200, "max_prepared_transactions": 1, "autovacuum_naptime": "2s"}


def plan(chance):
    """The faults in their order. Each round has the whole mix."""
    one_round = list(Counter(MIX).elements())
    faults = []
    while len(faults) < FAULTS:
        faults += chance.sample(one_round, len(one_round))
    return faults[:FAULTS]


def in_spell(number, length):
    """True for a third of the faults, `length` of them at a time."""
    return number // length % 3 == 1


def places_in(db, queue):
    """How many jobs a scan can start in a queue."""
    db.execute("select wake.enqueue(kind => 'probe', queue => %s) from generate_series(1, 10)", queue)
    return len(db.scan(kinds=["probe"]))


def in_words(counts):
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in Counter(counts).most_common())


@pytest.mark.timeout(effort(300, 3600))
def test_no_effect_is_doubled_and_no_occurrence_is_lost_under_faults(cleanup, command, notes, capsys):
    began = time.monotonic()
    chance = random.Random(SEED)
    planned = plan(chance)
    server = cleanup(private_server(SETTINGS))
    db = cleanup(site(server))
    ledger = Ledger(db)
    work = Workload(ledger, chance, notes)
    backfills = Backfills(ledger, chance)
    long_work = LongWork(db, chance)
    migrations, approvals = Migrations(db, chance), Approvals(db, chance)
    alerts = Alerts(db, cleanup(receiving()))
    snapshot = OldSnapshot(db)
    runners = cleanup(closing(Runners(command(db.dsn), db)))
    faults = Faults(runners, server, db, chance, work)

    runners.wait_until_whole()
    for number, fault in enumerate(planned):
        if in_spell(number, effort(3, 50)):
            snapshot.hold()
        else:
            snapshot.release()
        alerts.set_receiver(down=in_spell(number, effort(3, 10)))
        alerts.make_news()
        backfills.ask()
        long_work.add_and_meddle()
        migrations.add_and_meddle()
        approvals.add_and_answer()
        fault(faults)
        work.meddle()
        for _ in range(3):
            work.enqueue_with_key()
            time.sleep(chance.uniform(0, 2 * PAUSE) / 3)
    snapshot.release()
    alerts.set_receiver(down=False)
    runners.wait_until_whole()
    backfills.wait_until_done(PATIENCE)
    long_work.wait_until_done(PATIENCE)
    migrations.wait_until_done(PATIENCE)
    approvals.wait_until_done(PATIENCE)
    ledger.wait_until_flows_and_keys_rest(PATIENCE)
    ledger.wait_until_paid(PATIENCE)
    alerts.wait_until_told(PATIENCE)
    runners.shut_down()

    db.execute("analyze; set work_mem = '256MB'; set jit = off")  # for the audits
    runs = Counter(dict(db.rows("select status, count(*) from wake.runs group by 1")))
    with capsys.disabled():
        print(
            f"\nSeed {SEED}, {time.monotonic() - began:.0f} s. "
            f"{len(planned):,} faults: {in_words(fault.__name__ for fault in planned)}. "
            f"{db.value('select count(*) from wake.jobs'):,} jobs made {runs.total():,} runs: {in_words(runs)}. "
            f"SIGTERM handed back {faults.hand_backs():,}. "
            f"Very short jobs: {in_words(work.tiny_jobs())}. "
            f"{len(ledger):,} ledger rows, {len(backfills):,} backfilled slots, {len(alerts):,} alert messages. "
            f"{len(long_work):,} parts of long work, {len(migrations):,} rows in batches, "
            f"{len(approvals):,} approvals. The runners' logs are in {runners.log}."
        )
    audited = (ledger, work, backfills, long_work, migrations, approvals, alerts, faults)
    assert {fault: rows for part in audited for fault, rows in part.audit().items()} == {}
    assert db.column("select name from wake.jobs where status = 'running'") == []
    assert "running" not in runs
    assert places_in(db, "narrow") == 3
    assert "deadlock" not in (server.data / "server.log").read_text(errors="replace")

    assert runs["lost"] > faults.hand_backs() > 0, "the faults hit nothing"
    assert work.tiny_jobs().get("succeeded") and len(migrations) and len(approvals)
    assert db.value("select count(*) from ledger where job like 'flow%-join'") >= 3
