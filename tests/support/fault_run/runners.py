"""Four runners under a supervisor."""

import contextlib
import io
import itertools
import signal
import sys
import time

from support.database import eventually
from support.processes import Process

LEASE = 1.5

# The grace is so short that SIGTERM finds runs to hand back.
_OPTIONS = f"--lease {LEASE} --poll 500ms --grace 50ms --concurrency 12 --allow http --import support.fault_handlers"


class Runner(Process):
    def __init__(self, pgwake, number):
        self.name = f"runner-{number}"
        self.frozen_until = None
        command = [sys.executable, "-m", "pgwake", "run", "--name", self.name, *_OPTIONS.split()]
        super().__init__(command, pgwake.env, pgwake.cwd)


class Runners:
    def __init__(self, pgwake, db):
        self._pgwake = pgwake
        self._db = db
        self._numbers = itertools.count(1)
        self.log = pgwake.cwd / "runners.log"
        self.all = [Runner(pgwake, next(self._numbers)) for _ in range(4)]

    def supervise(self):
        """Wakes the frozen runners whose time is up, and replaces those that have exited."""
        for runner in self.all:
            if runner.frozen_until and time.monotonic() > runner.frozen_until:
                runner.signal(signal.SIGCONT)
                runner.frozen_until = None
            if runner.popen.poll() is not None:
                # One that cannot reach the database as it starts says so and exits. No other may give up.
                assert " run job=" not in runner.log and "Traceback" not in runner.log, runner.log[-3000:]
                self.replace(runner)

    def replace(self, runner):
        self._retire(runner)
        self.all[self.all.index(runner)] = Runner(self._pgwake, next(self._numbers))

    def wait_until_whole(self):
        """Until all four are at work, and every run that a fault may have hit has ended."""
        moment = self._db.value("select wake.now()")

        def is_whole():
            self.supervise()
            scanned = self._db.column("select runner from wake.runners")
            return all(runner.name in scanned and not runner.frozen_until for runner in self.all)

        eventually(is_whole, 60)
        eventually(lambda: not self._db.column("select 1 from wake._leases where started_at < %s", moment), 60)

    def shut_down(self):
        for runner in self.all:
            runner.signal(signal.SIGTERM)
        assert [runner.wait(60) for runner in self.all] == [0] * 4

    def close(self):
        for runner in self.all:
            self._retire(runner)

    def _retire(self, runner):
        """Hundreds of logs would bury the test's output, so they go to one file."""
        with self.log.open("a") as log:
            log.write(f"== {runner.name}\n{runner.log}")
        with contextlib.redirect_stdout(io.StringIO()):
            runner.close()
