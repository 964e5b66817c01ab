"""What the loop needs from a kind of job. A kind knows nothing of leases, retries or reports."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from pgwake.errors import Error
from pgwake.run import STOPPED, Outcome, Run
from pgwake.text import clip

Done = Callable[[Run, Outcome], None]
Stop = Callable[[], object]

OUTPUT_LIMIT = 32 * 1024
"""The bytes of a process's or a response's output that are kept."""


class Kind(Protocol):
    def start(self, run: Run, done: Done) -> Stop:
        """Begin the work, and return a way to stop it. `done` is called later, once, when it has really ended."""

    async def close(self) -> None:
        """End whatever is left, without delay."""


class TaskKind(ABC):
    """A kind whose work is a coroutine on the runner's loop, and is stopped by cancelling that."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Outcome]] = set()

    @abstractmethod
    async def execute(self, run: Run) -> Outcome:
        """May raise `Error` for a job that cannot be run as written."""

    def start(self, run: Run, done: Done) -> Stop:
        began = False

        async def work() -> Outcome:
            nonlocal began
            began = True
            return await self.execute(run)

        def on_end(task: asyncio.Task[Outcome]) -> None:
            self._tasks.discard(task)
            if task.cancelled():
                done(run, Outcome(error=STOPPED, rolled_back=not began))
            elif error := task.exception():
                prefix = "" if isinstance(error, Error) else f"{type(error).__name__}: "
                done(run, Outcome(error=prefix + clip(str(error))))
            else:
                done(run, task.result())

        task = asyncio.create_task(work())
        task.add_done_callback(on_end)
        self._tasks.add(task)
        return task.cancel

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=0.2)


def read_options(run: Run, expected: Mapping[str, type]) -> dict[str, Any]:
    """The job's `args`, without nulls. A misspelt option would otherwise be ignored in silence."""
    if not isinstance(run.args, dict):
        raise Error(f"the args of a {run.kind} job must be a JSON object")
    options = {name: value for name, value in run.args.items() if value is not None}
    for name, value in options.items():
        if name not in expected:
            raise Error(f"args has no option {name!r} for a {run.kind} job. Its options are {', '.join(expected)}.")
        if not isinstance(value, expected[name]):
            raise Error(f"args.{name} must be {'an object' if expected[name] is dict else 'a string'}")
    return options


def read_command(run: Run) -> str:
    if not run.command:
        raise Error(f"a {run.kind} job needs a command")
    return run.command


def as_result(text: str, form: str) -> str:
    """The JSON for a shell or HTTP job's output. `form` is its args.result."""
    return text.removeprefix("\ufeff") if form == "json" else json.dumps(text, ensure_ascii=False)
