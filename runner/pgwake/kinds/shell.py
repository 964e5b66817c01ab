"""Shell jobs: `sh -c command`, in a process group of its own."""

import asyncio
import contextlib
import json
import os
import pwd
import re
import signal
import tempfile
from collections.abc import Sequence
from subprocess import DEVNULL, STDOUT
from typing import Any

from pgwake.errors import Error
from pgwake.kinds.base import OUTPUT_LIMIT, TaskKind, read_command, read_options
from pgwake.run import STOPPED, Outcome, Run

_SECONDS_BEFORE_KILL = 1
# Leads the job's process group, reading a pipe from the runner. If that closes without a line, the runner has died
# or given up, and the whole group goes with it.
_WATCHDOG = "trap '' HUP INT TERM; read line || kill -s KILL 0"
_CREDENTIAL_NAME = re.compile(r"PG[A-Z]|POSTGRES_|DATABASE_URL$")
_CREDENTIAL_VALUE = re.compile(r"postgres(ql)?(\+\w+)?://|\bpassword\s*=")


class _Tail:
    """Reads a pipe, and keeps the end of what came through it."""

    def __init__(self) -> None:
        self._reading, self.writing = os.pipe()
        self._kept = bytearray()
        self._total = 0
        self.closed_by_all = asyncio.Event()
        os.set_blocking(self._reading, False)
        asyncio.get_running_loop().add_reader(self._reading, self._read)

    def _read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            chunk = os.read(self._reading, 1 << 20)
            self._total += len(chunk)
            self._kept += chunk
            del self._kept[:-OUTPUT_LIMIT]
            if not chunk:
                asyncio.get_running_loop().remove_reader(self._reading)
                self.closed_by_all.set()

    def text(self) -> str | None:
        self._read()
        cut = self._total - len(self._kept)
        return (f"[{cut} earlier bytes cut]\n" if cut else "") + self._kept.decode(errors="replace") or None

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._reading)
        os.close(self._reading)


def _signal_group(group: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def _runs_as(user: str) -> bool:
    with contextlib.suppress(KeyError, ValueError):
        return pwd.getpwnam(user).pw_uid == os.geteuid()
    return False


class Shell(TaskKind):
    def __init__(self, secrets: Sequence[str]) -> None:
        super().__init__()
        self._inherited = {
            name: value
            for name, value in os.environ.items()
            if not (_CREDENTIAL_NAME.match(name) or _CREDENTIAL_VALUE.search(value) or value in secrets)
        }

    async def execute(self, run: Run) -> Outcome:
        options = read_options(run, {"env": dict, "cwd": str, "shell": str, "stdin": str, "user": str})
        if "user" in options and not _runs_as(options["user"]):
            raise Error(
                f"the job must run as the user {options['user']!r}, and this runner is another. "
                "Give each runner a --queue, or remove args.user."
            )
        with contextlib.ExitStack() as cleanup:
            listening, lifeline = os.pipe()
            cleanup.callback(os.close, listening)
            cleanup.callback(os.close, lifeline)
            watchdog = await asyncio.create_subprocess_exec(
                "/bin/sh", "-c", _WATCHDOG, stdin=listening, stdout=DEVNULL, stderr=DEVNULL, env={}, process_group=0
            )
            tail = cleanup.enter_context(contextlib.closing(_Tail()))
            try:
                process = await self._spawn(run, options, tail, group=watchdog.pid)
            except (OSError, ValueError) as error:
                raise Error(f"cannot start the command: {error}. Check args.shell, args.cwd and args.env.") from None

            try:
                status = await process.wait()
            except asyncio.CancelledError:
                await self._end(process, tail, group=watchdog.pid)
                return Outcome(error=STOPPED, output=tail.text())
            os.write(lifeline, b"\n")
            output = tail.text()
        with contextlib.suppress(asyncio.CancelledError):  # the job has ended, and there is nothing left to stop
            await watchdog.wait()
        if status < 0:
            return Outcome(error=f"killed by signal {-status} ({signal.strsignal(-status)})", output=output)
        return Outcome(error=f"exit status {status}" if status else None, output=output)

    async def _spawn(self, run: Run, options: dict[str, Any], tail: _Tail, group: int) -> asyncio.subprocess.Process:
        try:
            with tempfile.TemporaryFile() if "stdin" in options else open(os.devnull, "r+b") as stdin:
                stdin.write(options.get("stdin", "").encode())
                stdin.seek(0)
                return await asyncio.create_subprocess_exec(
                    *(options.get("shell", "/bin/sh"), "-c", read_command(run)),
                    stdin=stdin,
                    stdout=tail.writing,
                    stderr=STDOUT,
                    cwd=os.path.expanduser(options["cwd"]) if "cwd" in options else None,
                    env=self._environment(run, options.get("env", {})),
                    process_group=group,
                )
        finally:
            os.close(tail.writing)

    async def _end(self, process: asyncio.subprocess.Process, tail: _Tail, group: int) -> None:
        _signal_group(group, signal.SIGTERM)
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_SECONDS_BEFORE_KILL):
                    await process.wait()
                    await tail.closed_by_all.wait()  # its children may still be tidying up
        finally:
            _signal_group(group, signal.SIGKILL)
            with contextlib.suppress(ProcessLookupError):
                if process.returncode is None:  # it may have left the group
                    os.kill(process.pid, signal.SIGKILL)
        await process.wait()

    def _environment(self, run: Run, own: dict[str, Any]) -> dict[str, str]:
        return {
            **self._inherited,
            **{name: value if isinstance(value, str) else json.dumps(value) for name, value in own.items()},
            "PGWAKE_RUN_ID": str(run.run_id),
            "PGWAKE_JOB_ID": str(run.job_id),
            "PGWAKE_JOB_NAME": run.name or "",
            "PGWAKE_SCHEDULED_FOR": run.scheduled_for.isoformat(),
            "PGWAKE_ATTEMPT": str(run.attempt),
            "PGWAKE_CAUSE": run.cause,
        }
