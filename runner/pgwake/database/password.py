"""`--password-command`: a shell command that prints the runner's own password, for tokens that expire."""

import asyncio
import contextlib
import os
import signal
from asyncio.subprocess import DEVNULL, PIPE
from collections import deque

from pgwake.errors import ConnectionFailed

_MOST_BYTES = 64 * 1024


class PasswordCommand:
    """No error quotes the command or anything that it printed, since either may hold a secret."""

    def __init__(self, command: str, seconds: float = 10) -> None:
        self._command = command
        self._seconds = seconds
        self._recent: deque[str] = deque(maxlen=100)

    async def read(self) -> str:
        """Run the command, and return the line that it prints."""
        try:
            async with asyncio.timeout(self._seconds):
                printed = await self._run()
        except TimeoutError:
            raise _failure(f"did not end within {self._seconds:g} seconds") from None
        except OSError as error:
            raise _failure(f"could not be started ({error.strerror})") from None
        password = printed.decode(errors="replace").strip("\r\n")
        if not password:
            raise _failure("printed nothing")
        if "\n" in password or "\0" in password:
            raise _failure("printed more than one line")
        if password not in self._recent:
            self._recent.append(password)
        return password

    def recent(self) -> list[str]:
        """The passwords that the command has printed lately. Any thread may call this."""
        return list(self._recent.copy())

    async def _run(self) -> bytes:
        process = await asyncio.create_subprocess_shell(
            self._command, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL, start_new_session=True
        )
        assert process.stdout
        try:
            printed = b""
            while chunk := await process.stdout.read(_MOST_BYTES):
                printed += chunk
                if len(printed) > _MOST_BYTES:
                    raise _failure("printed more than 64 kB")
            if status := await process.wait():
                raise _failure(f"ended with status {status}")
            return printed
        except BaseException:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            # Reap it. A child that left the group could hold the pipe open for ever, hence the limit.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.communicate(), 0.2)
            raise


def _failure(what_happened: str) -> ConnectionFailed:
    return ConnectionFailed(
        f"the password command {what_happened}. It must print the password as one line: run it by hand to see why not."
    )
