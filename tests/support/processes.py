"""Runs the installed `pgwake` command."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from support.database import eventually

PGWAKE = Path(sys.executable).with_name("pgwake")


class Process:
    def __init__(self, command, env, cwd=None):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.popen = subprocess.Popen(
            command, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=self._log, stderr=subprocess.STDOUT
        )

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def wait_for(self, text, seconds=20):
        try:
            eventually(lambda: text in self.log, seconds)
        except AssertionError:
            raise AssertionError(f"{text!r} is not in the log:\n{self.log}") from None

    def signal(self, number):
        self.popen.send_signal(number)

    def wait(self, seconds=20):
        return self.popen.wait(seconds)

    def close(self):
        self.popen.kill()
        self.popen.wait()
        print(self.log[-5000:])  # pytest shows this when the test fails
        self._log.close()


class Pgwake:
    """`pgwake(...)` runs a command to its end; `pgwake.start(...)` leaves it running until the test is over."""

    def __init__(self, dsn, cwd=None):
        self.env = os.environ | {"PGWAKE_DSN": dsn}
        self.cwd = cwd
        self._started = []

    def __call__(self, *arguments, env=None, input=""):
        return subprocess.run(
            [PGWAKE, *map(str, arguments)],
            env=self.env | (env or {}),
            cwd=self.cwd,
            input=input,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def start(self, *arguments, env=None):
        self._started.append(Process([PGWAKE, *map(str, arguments)], self.env | (env or {}), self.cwd))
        return self._started[-1]

    def sweep(self, *arguments, env=None):
        """`pgwake run --once`, which must succeed. Returns its log."""
        result = self("run", "--once", *arguments, env=env)
        assert result.returncode == 0, result.stderr
        return result.stderr

    def close(self):
        for process in self._started:
            process.close()
