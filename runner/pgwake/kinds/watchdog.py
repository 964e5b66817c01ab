"""Ends the shell jobs of a runner that has died or is frozen, before their leases let another runner start them.

This file is also the watchdog's program, and runs apart from the package. It reads lines from the runner, each with
a job's session and the `time.monotonic` by which that must be gone. Zero says that the job has ended.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time

REGISTER_AND_RUN = 'echo $$ "$0" >&2 && exec "$@" 2>&1'
"""A job starts as this script, with the watchdog's pipe as its standard error. So it never runs unwatched."""
REGISTER_AND_RUN_APART = 'echo $$ "$0" >&2 && exec "$@" 2>/dev/fd/{}'
"""The same, with its standard error in a pipe of its own. The shell itself can name only descriptors below ten."""


def _members(session: int) -> set[int]:
    if os.path.exists("/proc/self"):
        listed = os.listdir("/proc")
    else:
        listed = subprocess.run(["/bin/ps", "-A", "-o", "pid="], capture_output=True, text=True).stdout.split()
    members = set()
    for pid in map(int, filter(str.isdigit, listed)):
        with contextlib.suppress(OSError):
            if os.getsid(pid) == session:
                members.add(pid)
    return members


def signal_session(session: int, number: int) -> None:
    """A process group would not do: `timeout`, and any shell with job control, puts its children into another."""
    signalled: set[int] = set()
    while pids := _members(session) - signalled:
        for pid in pids:
            with contextlib.suppress(OSError):
                os.kill(pid, number)
        if number != signal.SIGKILL:  # what a process starts in order to tidy up is left alone
            return
        signalled |= pids


class Watchdog:
    """The runner's end of the pipe. The process starts with the first job, and again if something has killed it."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        os.register_at_fork(after_in_child=self._close_pipe)  # a handler's child must not stand in for a dead runner

    def pipe(self) -> int:
        if self._process is None or self._process.poll() is not None:
            self._close_pipe()
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", __file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
        assert self._process.stdin
        return self._process.stdin.fileno()

    def watch(self, session: int, until: float) -> None:
        with contextlib.suppress(OSError):  # the next renewal of the lease tries again
            os.write(self.pipe(), f"{session} {until}\n".encode())

    def forget(self, session: int) -> None:
        if self._process:
            self.watch(session, 0)

    def close(self) -> None:
        """The watchdog kills what is left, and exits."""
        if process := self._process:
            self._close_pipe()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.2)

    def _close_pipe(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()
        self._process = None


def _keep_watch() -> None:
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    deadlines: dict[int, float] = {}
    unread = b""
    while True:
        seconds = min(min(deadlines.values()) - time.monotonic(), 60) if deadlines else 3600
        if select.select([0], [], [], max(seconds, 0))[0]:
            if not (chunk := os.read(0, 1 << 16)):
                break
            *lines, unread = (unread + chunk).split(b"\n")
            for line in lines:
                with contextlib.suppress(ValueError):  # the shell may complain of its environment
                    pid, deadline = line.split()
                    if until := float(deadline):
                        deadlines[int(pid)] = max(until, deadlines.get(int(pid), 0))
                    else:
                        deadlines.pop(int(pid), None)
        else:
            for session in [session for session, until in deadlines.items() if until <= time.monotonic()]:
                signal_session(session, signal.SIGKILL)
                del deadlines[session]
    for session in deadlines:
        signal_session(session, signal.SIGKILL)


if __name__ == "__main__":
    _keep_watch()
