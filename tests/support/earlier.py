"""Earlier releases, taken from git, and work in every state for them to store.

PGWAKE_UPGRADE_FROM names other commits to use instead, with spaces or commas between them.
"""

import os
import shutil
import subprocess

import pytest

from support.database import Clock
from support.released import ROOT

RELEASES = ["d2f0606", "9e41c81"]
"""Add each release's commit."""

COMMITS = os.environ.get("PGWAKE_UPGRADE_FROM", "").replace(",", " ").split() or RELEASES


def check_out(commit, folder):
    command = ["git", "-C", ROOT, "archive", commit, "sql", "migrations", "runner"]
    archive = subprocess.run(command, capture_output=True) if shutil.which("git") else None
    if archive is None or archive.returncode:
        give_up = pytest.fail if "GITHUB_ACTIONS" in os.environ else pytest.skip
        give_up(f"this test needs git, and a clone with the whole history: commit {commit} is not here")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


# Each stored job, and all the runs that it should have had once it is done.
DONE, FAILED, LOST = "schedule 1 succeeded", "schedule 1 failed", "schedule 1 lost"
LIVES = {
    "succeeded": [DONE],
    "failed": [FAILED],
    "retrying": [FAILED, "retry 2 succeeded"],
    "recovering": [LOST, "recovery 2 succeeded"],
    "recovering, with an earlier request": [LOST, "recovery 2 succeeded"],
    "recovering, with a later request": [LOST, "recovery 2 succeeded", "requeue 1 succeeded"],
    "running": [DONE],
    "running, with a request": [DONE, "requeue 1 succeeded"],
    "running, with a new time": [DONE, DONE],
    "running, but cancelled": ["schedule 1 cancelled"],
    "locked after a success": [DONE],
    "locked after a failure": [FAILED, "retry 2 succeeded"],
    "locked, with a new time": [DONE, DONE],
    "requeued": ["requeue 1 succeeded"],
    "cancelled": [],
    "paused": [],
    "unparseable": [],
}


class StoredWork:
    """The jobs of LIVES, in a queue of their own. `locker` has an open transaction that holds the "locked" ones."""

    def __init__(self, db, owner):
        self._db = db
        common = {"queue": "stored", "owner": owner, "retry_delay": "1 hour"}
        for name in [name for name, runs in LIVES.items() if runs and name != "requeued"]:
            db.insert(name=name, max_retries=0 if name == "failed" else 3, **common)
        self._runs = runs = {run.name: run for run in db.scan(100, queues=["stored"], lease="1 day")}

        db.insert(name="requeued", schedule="every 300 days", **common)
        db.insert(name="cancelled", **common)
        db.insert(name="paused", schedule="0 3 * * *", timezone="Europe/Berlin", enabled=False, **common)
        db.insert_without_triggers(name="unparseable", schedule="61 * * * *", **common)
        db.execute("""
            select wake.requeue(name) from wake.jobs where name ~ '^requeued|with (a|an earlier) request';
            select wake.cancel(name) from wake.jobs where name ~ 'cancelled';
            update wake.jobs set execute_at = wake.now() + '1 hour' where name ~ 'later request';
            update wake.jobs set next_due_at = wake.now() + '1 hour' where name ~ 'new time'""")
        db.finish(runs["succeeded"])
        db.finish(runs["failed"], "boom")
        db.finish(runs["retrying"], "boom")
        db.heartbeat(*(run for name, run in runs.items() if name.startswith("recovering")), lease="0")
        db.execute("select wake.recover()")

        self.locker = db.connect()
        self.locker.execute("begin; select from wake.jobs where name ~ '^locked' for update")
        locked = [run for name, run in runs.items() if name.startswith("locked")]
        errors = ["boom" if "failure" in run.name else None for run in locked]
        db.execute("select wake.finish_many(%s::bigint[], %s::text[])", [run.run_id for run in locked], errors)

    def play_out(self):
        """Ends the live runs, and serves all that comes due within three hours. The result should equal LIVES."""
        for name, run in self._runs.items():
            if name.startswith("running"):
                assert self._db.finish(run, "stopped" if "cancelled" in name else None)
        clock = Clock(self._db)
        clock.set(self._db.value("select wake.now()"))
        for _ in range(3):
            self._db.sweep(100, queues=["stored"])
            clock.advance("1 hour")
        self._db.sweep(100, queues=["stored"])
        return dict(
            self._db.rows(
                """select name, array(select concat_ws(' ', cause, attempt, status) from wake.runs
                                      where job_id = j.id order by id)
                   from wake.jobs j where queue = 'stored'"""
            )
        )
