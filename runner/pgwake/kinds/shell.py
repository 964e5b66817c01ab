"""Shell jobs: `sh -c command`, in a process group of its own."""

import asyncio
import contextlib
import errno
import json
import os
import pwd
import re
import signal
import tempfile
from collections.abc import Sequence
from subprocess import DEVNULL, STDOUT
from typing import IO, Any

from pgwake.errors import Error
from pgwake.kinds.base import OUTPUT_LIMIT, TaskKind, read_command, read_options
from pgwake.run import STOPPED, Outcome, Run

_SECONDS_BEFORE_KILL = 1
_LONGEST_ARGUMENT = 100_000  # bytes; Linux refuses a single argument of 128 KiB
# The watchdog leads the job's process group, and waits for a line from the runner on a pipe, the lifeline. If that
# closes without a line, the runner has died or given up, and the watchdog kills the group.
# The line "drain" says that the job left processes in the background. The watchdog was given the reading end of their
# output as its descriptor 1, and leaves `cat` to read that, or their next write would kill them with SIGPIPE.
_WATCHDOG = """
trap '' HUP INT TERM
exec 3<&1 >/dev/null
read line || kill -s KILL 0
if [ "$line" = drain ]; then cd /; command -p cat <&3 & fi"""
_CREDENTIAL_NAME = re.compile(r"PG[A-Z]|POSTGRES_|DATABASE_URL$")
_CREDENTIAL_VALUE = re.compile(r"postgres(ql)?(\+\w+)?://|\bpassword\s*=")

_lifelines: set[int] = set()


def is_inherited(name: str, value: str) -> bool:
    """Whether jobs may get such a variable from the runner. They never get one that leads to a database."""
    return not (_CREDENTIAL_NAME.match(name) or _CREDENTIAL_VALUE.search(value))


def _close_lifelines() -> None:
    """A process that a handler forks must not hold these open, or jobs would outlive a runner that is killed."""
    while _lifelines:
        os.close(_lifelines.pop())


os.register_at_fork(after_in_child=_close_lifelines)


class _Tail:
    """Reads a pipe, and keeps the end of what came through it."""

    def __init__(self) -> None:
        self.reading, self.writing = os.pipe()
        self._kept = bytearray()
        self._total = 0
        self.closed_by_all = asyncio.Event()
        os.set_blocking(self.reading, False)
        asyncio.get_running_loop().add_reader(self.reading, self._read)

    def _read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            chunk = os.read(self.reading, 1 << 20)
            self._total += len(chunk)
            self._kept += chunk
            del self._kept[:-OUTPUT_LIMIT]
            if not chunk:
                asyncio.get_running_loop().remove_reader(self.reading)
                self.closed_by_all.set()

    def text(self) -> str | None:
        self._read()
        self._read()  # a second read sees the end, if every writer has gone
        cut = self._total - len(self._kept)
        return (f"[{cut} earlier bytes cut]\n" if cut else "") + self._kept.decode(errors="replace") or None

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self.reading)
        os.close(self.reading)


def _signal_group(group: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def _file_with(content: bytes) -> IO[bytes]:
    file = tempfile.TemporaryFile()  # noqa: SIM115
    file.write(content)
    file.seek(0)
    return file


def _runs_as(user: str) -> bool:
    with contextlib.suppress(KeyError, ValueError):
        return pwd.getpwnam(user).pw_uid == os.geteuid()
    return False


class Shell(TaskKind):
    def __init__(self, secrets: Sequence[str]) -> None:
        super().__init__()
        if not os.access("/bin/sh", os.X_OK):
            raise Error("cannot run shell jobs: this system has no /bin/sh. Install a shell, or do not allow them.")
        self._inherited = {
            name: value for name, value in os.environ.items() if is_inherited(name, value) and value not in secrets
        }

    async def execute(self, run: Run) -> Outcome:
        options = read_options(run, {"env": dict, "cwd": str, "shell": str, "stdin": str, "user": str})
        if "user" in options and not await asyncio.to_thread(_runs_as, options["user"]):
            raise Error(
                f"the job must run as the user {options['user']!r}, and this runner is another. "
                "Give each runner a --queue, or remove args.user."
            )
        with contextlib.ExitStack() as cleanup:
            tail = cleanup.enter_context(contextlib.closing(_Tail()))
            with contextlib.ExitStack() as childrens_ends:
                childrens_ends.callback(os.close, tail.writing)
                listening, lifeline = os.pipe()
                childrens_ends.callback(os.close, listening)
                cleanup.callback(os.close, lifeline)
                _lifelines.add(lifeline)
                cleanup.callback(_lifelines.discard, lifeline)
                watchdog = await asyncio.create_subprocess_exec(
                    "/bin/sh",
                    "-c",
                    _WATCHDOG,
                    stdin=listening,
                    stdout=tail.reading,
                    stderr=DEVNULL,
                    env={},
                    process_group=0,
                )
                process = await self._spawn(run, options, tail, group=watchdog.pid)

            try:
                status = await process.wait()
            except asyncio.CancelledError:
                with contextlib.suppress(asyncio.CancelledError):  # a runner that is exiting cuts the wait short
                    await self._end(process, tail, group=watchdog.pid)
                return Outcome(error=STOPPED, output=tail.text())
            output = tail.text()
            os.set_blocking(tail.reading, True)  # for `cat`; the runner reads no more
            with contextlib.suppress(BrokenPipeError):  # the job has killed its whole group
                os.write(lifeline, b"done\n" if tail.closed_by_all.is_set() else b"drain\n")
        with contextlib.suppress(asyncio.CancelledError):  # the job has ended, and there is nothing left to stop
            await watchdog.wait()
        if status < 0:
            return Outcome(error=f"killed by signal {-status} ({signal.strsignal(-status)})", output=output)
        return Outcome(error=f"exit status {status}" if status else None, output=output)

    async def _spawn(self, run: Run, options: dict[str, Any], tail: _Tail, group: int) -> asyncio.subprocess.Process:
        command = read_command(run).encode()
        try:
            with contextlib.ExitStack() as files:
                stdin = files.enter_context(_file_with(options["stdin"].encode())) if "stdin" in options else DEVNULL
                script = files.enter_context(_file_with(command)) if len(command) > _LONGEST_ARGUMENT else None
                return await asyncio.create_subprocess_exec(
                    options.get("shell", "/bin/sh"),
                    *([f"/dev/fd/{script.fileno()}"] if script else ["-c", command]),
                    pass_fds=[script.fileno()] if script else [],
                    stdin=stdin,
                    stdout=tail.writing,
                    stderr=STDOUT,
                    cwd=os.path.expanduser(options["cwd"]) if "cwd" in options else None,
                    env=self._environment(run, options.get("env", {})),
                    process_group=group,
                )
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno == errno.E2BIG:
                raise Error("args.env is larger than this system allows. Pass large values in args.stdin.") from None
            raise Error(f"cannot start the command: {error}. Check args.shell, args.cwd and args.env.") from None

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
            "PGWAKE_DATABASE": run.database,
            "PGWAKE_RUN_ID": str(run.run_id),
            "PGWAKE_JOB_ID": str(run.job_id),
            "PGWAKE_JOB_NAME": run.name or "",
            "PGWAKE_SCHEDULED_FOR": run.scheduled_for.isoformat(),
            "PGWAKE_ATTEMPT": str(run.attempt),
            "PGWAKE_CAUSE": run.cause,
        }
