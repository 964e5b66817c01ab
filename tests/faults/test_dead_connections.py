"""Connections that stay open and carry nothing, as after a pulled cable or a forgetful firewall."""

import contextlib
import os
import time

import pytest
from psycopg.conninfo import make_conninfo

from support.database import eventually
from support.ledger import Ledger
from support.proxy import Proxy
from support.servers import open_folder
from support.sites import socket_of

LEASE = 2


@pytest.fixture
def db(site):
    return site()


@pytest.fixture
def proxy(server, cleanup):
    return cleanup(contextlib.closing(Proxy(cleanup(open_folder()), socket_of(server))))


@pytest.fixture
def runner(db, proxy, command):
    pgwake = command(make_conninfo(db.dsn, host=proxy.host, connect_timeout=2))
    runner = pgwake.start(
        "run", "--lease", LEASE, "--poll", "200ms", "--allow", "shell", "--import", "support.fault_handlers"
    )
    eventually(lambda: db.rows("select from wake.runners"))
    return runner


def is_alive(pid):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, 0)
        return True
    return False


def test_a_runner_that_is_cut_off_stops_its_jobs_within_a_lease(db, proxy, runner, notes):
    handler = db.insert(name="handler", kind="note", args={"lasting": 600})
    shell = db.insert(kind="shell", command="test -e pid || { echo $$ > pid; exec sleep 60; }")
    [pid] = eventually(lambda: notes("started") and notes("pid"))

    proxy.forwarding = False
    cut = time.monotonic()
    eventually(lambda: notes("stopped") and not is_alive(int(pid)))
    assert time.monotonic() - cut < LEASE + 1  # the second is for a busy machine
    assert "lease_lost" in runner.log

    eventually(lambda: db.value("select bool_and(expires_at < wake.now()) from wake._leases"))
    proxy.forwarding = True
    eventually(lambda: handler.status == shell.status == "succeeded")
    assert [run.status for run in handler.runs] == [run.status for run in shell.runs] == ["lost", "succeeded"]


def test_a_scan_whose_reply_is_lost_strands_nothing(db, proxy, runner, notes):
    proxy.lose_reply_with = b"claimed-unheard"
    job = db.insert(name="claimed-unheard", kind="note")

    eventually(lambda: job.status == "succeeded")
    assert [(run.cause, run.status) for run in job.runs] == [("schedule", "lost"), ("recovery", "succeeded")]
    assert notes("started") == ["claimed-unheard"]


@pytest.mark.parametrize(("reply", "attempts"), [(b"INSERT 0 1", 2), (b"COMMIT", 1)], ids=["command", "commit"])
def test_a_sql_job_whose_own_reply_is_lost_takes_effect_once(db, proxy, runner, reply, attempts):
    """The runner's other connections are well, so it could renew this job's lease for ever."""
    ledger = Ledger(db)
    proxy.lose_reply_with = reply
    ledger.add("job", 1)

    ledger.wait_until_paid(seconds=30)
    runner.wait_for(" run job=job-1 ")
    assert proxy.lose_reply_with is None
    assert (len(ledger), db.value("select count(*) from wake.runs")) == (1, attempts)
    assert ledger.audit() == {}
