"""Shell jobs: `sh -c command`, in a session of its own."""

import asyncio
import contextlib
import errno
import os
import pwd
import re
import shutil
import signal
import tempfile
import time
from collections.abc import Sequence
from subprocess import DEVNULL
from typing import IO, Any

from pgwake import exact_json
from pgwake.errors import Error
from pgwake.kinds.base import OUTPUT_LIMIT, TaskKind, as_result, read_command, read_options
from pgwake.kinds.watchdog import REGISTER_AND_RUN, REGISTER_AND_RUN_APART, Watchdog, signal_session
from pgwake.run import ENOUGH_OF_A_RESULT, STOPPED, Outcome, Run

_SECONDS_BEFORE_KILL = 1
_LONGEST_ARGUMENT = 100_000  # bytes; Linux refuses a single argument of 128 KiB
# Reads the output of what a job has left in the background, whose next write would otherwise kill it with SIGPIPE.
_DRAIN = "exec 3<&0; command -p cat <&3 &"
_FROZEN = "killed, because its runner had not renewed the lease in time. The runner was frozen or overloaded."
_CREDENTIAL_NAME = re.compile(r"PG[A-Z]|POSTGRES_|DATABASE_URL$")
_CREDENTIAL_VALUE = re.compile(r"postgres(ql)?(\+\w+)?://|\bpassword\s*=")


def is_inherited(name: str, value: str) -> bool:
    """Whether jobs may get such a variable from the runner. They never get one that leads to a database."""
    return not (_CREDENTIAL_NAME.match(name) or _CREDENTIAL_VALUE.search(value))


class _Tail:
    """Reads a pipe, and keeps the end of what came through it."""

    def __init__(self, limit: int = OUTPUT_LIMIT, also: "_Tail | None" = None) -> None:
        """`also` gets all that this reads, among what it reads itself."""
        self._limit = limit
        self._also = also
        self.reading, self.writing = os.pipe()
        self._kept = bytearray()
        self._total = 0
        self.closed_by_all = asyncio.Event()
        os.set_blocking(self.reading, False)
        asyncio.get_running_loop().add_reader(self.reading, self._read)

    def _read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            chunk = os.read(self.reading, 1 << 20)
            self._keep(chunk)
            if not chunk:
                asyncio.get_running_loop().remove_reader(self.reading)
                self.closed_by_all.set()

    def _keep(self, chunk: bytes) -> None:
        self._total += len(chunk)
        self._kept += chunk
        del self._kept[: -self._limit]
        if self._also:
            self._also._keep(chunk)

    def text(self) -> str | None:
        self._read()
        self._read()  # a second read sees the end, if every writer has gone
        return self.so_far()

    def so_far(self) -> str | None:
        cut = self._total - len(self._kept)
        return (f"[{cut} earlier bytes cut]\n" if cut else "") + self._kept.decode(errors="replace") or None

    def stop_reading(self) -> None:
        asyncio.get_running_loop().remove_reader(self.reading)
        os.set_blocking(self.reading, True)

    def close(self) -> None:
        self.stop_reading()
        os.close(self.reading)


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
        self._watchdog = Watchdog()
        self._inherited = {
            name: value for name, value in os.environ.items() if is_inherited(name, value) and value not in secrets
        }

    async def execute(self, run: Run) -> Outcome:
        options = read_options(run, {"env": dict, "cwd": str, "shell": str, "stdin": str, "user": str, "result": str})
        if "user" in options and not await asyncio.to_thread(_runs_as, options["user"]):
            raise Error(
                f"the job must run as the user {options['user']!r}, and this runner is another. "
                "Give each runner a --queue, or remove args.user."
            )
        with contextlib.ExitStack() as cleanup:
            pipes = [cleanup.enter_context(contextlib.closing(_Tail()))]
            if "result" in options:  # standard output then has a pipe of its own, which comes first
                pipes.insert(0, cleanup.enter_context(contextlib.closing(_Tail(ENOUGH_OF_A_RESULT, also=pipes[0]))))
            try:
                process = await self._spawn(run, options, pipes)
            finally:
                for pipe in pipes:
                    os.close(pipe.writing)
            run._on_renewal = lambda: self._watchdog.watch(process.pid, run._must_end_by)
            run._output_so_far = pipes[-1].so_far
            try:
                return await self._see_through(run, process, pipes, options.get("result"))
            finally:
                run._on_renewal = run._output_so_far = None
                self._watchdog.forget(process.pid)

    async def close(self) -> None:
        await super().close()
        self._watchdog.close()

    async def _see_through(
        self, run: Run, process: asyncio.subprocess.Process, pipes: list[_Tail], form: str | None
    ) -> Outcome:
        try:
            status = await process.wait()
        except asyncio.CancelledError:
            status = None
        if status == 0:
            texts = [pipe.text() for pipe in pipes]
            for pipe in pipes:
                if not pipe.closed_by_all.is_set():
                    await self._drain(pipe)
            return Outcome(output=texts[-1], result=form and as_result(texts[0] or "", form))

        if status is None:
            error = STOPPED
        elif status == -signal.SIGKILL and time.monotonic() >= run._must_end_by:
            error = _FROZEN
        elif status < 0:
            error = f"killed by signal {-status} ({signal.strsignal(-status)})"
        else:
            error = f"exit status {status}"
        with contextlib.suppress(asyncio.CancelledError):  # a runner that is exiting cuts the wait short
            await self._end(process, pipes[-1])  # what a failed command has started would overlap its retry
        return Outcome(error=error, output=[pipe.text() for pipe in pipes][-1])

    async def _spawn(self, run: Run, options: dict[str, Any], pipes: list[_Tail]) -> asyncio.subprocess.Process:
        command = read_command(run).encode()
        shell = options.get("shell", "/bin/sh")
        folder = os.path.expanduser(options["cwd"]) if "cwd" in options else None
        environment = self._environment(run, options.get("env", {}))
        apart = [pipe.writing for pipe in pipes[1:]]
        wrapper = REGISTER_AND_RUN_APART.format(*apart) if apart else REGISTER_AND_RUN
        try:
            if not shutil.which(
                os.path.join(folder or "", shell) if "/" in shell else shell, path=environment.get("PATH")
            ):
                raise ValueError(f"there is no program {shell!r}")
            with contextlib.ExitStack() as files:
                stdin = files.enter_context(_file_with(options["stdin"].encode())) if "stdin" in options else DEVNULL
                script = files.enter_context(_file_with(command)) if len(command) > _LONGEST_ARGUMENT else None
                return await asyncio.create_subprocess_exec(
                    *("/bin/sh", "-c", wrapper, str(run._must_end_by), shell),
                    *([f"/dev/fd/{script.fileno()}"] if script else ["-c", command]),
                    pass_fds=apart + ([script.fileno()] if script else []),
                    stdin=stdin,
                    stdout=pipes[0].writing,
                    stderr=self._watchdog.pipe(),
                    cwd=folder,
                    env=environment,
                    start_new_session=True,
                )
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno == errno.E2BIG:
                raise Error("args.env is larger than this system allows. Pass large values in args.stdin.") from None
            raise Error(f"cannot start the command: {error}. Check args.shell, args.cwd and args.env.") from None

    async def _end(self, process: asyncio.subprocess.Process, tail: _Tail) -> None:
        signal_session(process.pid, signal.SIGTERM)
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_SECONDS_BEFORE_KILL):
                    await process.wait()
                    await tail.closed_by_all.wait()  # its children may still be tidying up
        finally:
            signal_session(process.pid, signal.SIGKILL)
        await process.wait()

    async def _drain(self, tail: _Tail) -> None:
        tail.stop_reading()
        with contextlib.suppress(OSError, asyncio.CancelledError):  # the job has succeeded, whatever happens here
            drain = await asyncio.create_subprocess_shell(
                _DRAIN, stdin=tail.reading, stdout=DEVNULL, stderr=DEVNULL, cwd="/", env={}, start_new_session=True
            )
            await drain.wait()

    def _environment(self, run: Run, own: dict[str, Any]) -> dict[str, str]:
        return {
            **self._inherited,
            **{name: value if isinstance(value, str) else exact_json.dumps(value) for name, value in own.items()},
            "PGWAKE_DATABASE": run.database,
            "PGWAKE_RUN_ID": str(run.run_id),
            "PGWAKE_JOB_ID": str(run.job_id),
            "PGWAKE_JOB_NAME": run.name or "",
            "PGWAKE_SCHEDULED_FOR": run.scheduled_for.isoformat(),
            "PGWAKE_ATTEMPT": str(run.attempt),
            "PGWAKE_CAUSE": run.cause,
        }
