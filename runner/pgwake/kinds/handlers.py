"""Python handlers. They never run on the runner's own event loop, where one that blocks would cost every lease.

Async handlers share a loop in a second thread. Sync ones each take a thread from a pool.
"""

import asyncio
import contextlib
import inspect
import json
import queue
import threading
import traceback
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property, partial
from typing import Any, TypeVar

from pgwake.errors import Error
from pgwake.kinds.base import Done, Stop
from pgwake.run import STOPPED, SUCCESS, Outcome, Run

Handler = Callable[[Run], Any]
H = TypeVar("H", bound=Handler)

registered: dict[str, Handler] = {}

_LONGEST_TEXT = 60_000


def handler(kind: str) -> Callable[[H], H]:
    """Register a function, sync or async, to run the jobs of a kind. The function is returned as it was."""
    if not isinstance(kind, str) or not kind:
        raise Error('a handler needs the name of its kind. Write @pgwake.handler("kind").')
    if kind in ("sql", "shell", "http"):
        raise Error(f"kind {kind!r} is built in. Give the handler another name.")

    def register(function: H) -> H:
        if kind in registered and _origin(registered[kind]) != _origin(function):
            raise Error(f"kind {kind!r} already has the handler {_origin(registered[kind])}. Rename one of them.")
        registered[kind] = function
        return function

    return register


def _origin(function: Handler) -> str:
    return f"{function.__module__}.{getattr(function, '__qualname__', repr(function))}"


def _clip(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:15_000]}\n[... cut ...]\n{text[15_000 - _LONGEST_TEXT :]}"


def _returned(run: Run, value: object) -> Outcome:
    if value is None:
        return Outcome(error=STOPPED) if run.should_stop else SUCCESS
    try:
        output = value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)
    except Exception:  # the work is done, and must not be repeated for the sake of its output
        output = f"<a {type(value).__name__} that cannot be written as JSON>"
    # A handler that was told to stop may have returned early.
    return Outcome(error=STOPPED if run.should_stop else None, output=_clip(output))


def _raised(run: Run, error: BaseException) -> Outcome:
    if run.should_stop and isinstance(error, asyncio.CancelledError):
        return Outcome(error=STOPPED)
    summary = traceback.format_exception_only(error)[0].strip()[:1000]
    return Outcome(error=_clip(f"{summary}\n{''.join(traceback.format_exception(error))}"))


class _Mailbox:
    """Passes calls to another thread's event loop, waking it once for a whole batch."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._calls: deque[tuple[Callable[..., object], tuple[object, ...]]] = deque()
        self._rung = False

    def post(self, function: Callable[..., object], *arguments: object) -> None:
        self._calls.append((function, arguments))
        if not self._rung:
            self._rung = True
            with contextlib.suppress(RuntimeError):  # the runner has ended, and has handed this run back
                self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._rung = False
        for _ in range(len(self._calls)):
            function, arguments = self._calls.popleft()
            function(*arguments)


class _Threads:
    """A pool of daemon threads. ThreadPoolExecutor would keep the process alive for a handler that never returns."""

    def __init__(self) -> None:
        self._work: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, work: Callable[[], None]) -> None:
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._serve, name="pgwake-handler", daemon=True).start()
        self._work.put(work)

    def close(self) -> None:
        self._work.put(None)

    def _serve(self) -> None:
        while work := self._work.get():
            work()
            self._idle.release()
        self._work.put(None)  # for the next thread


class Handlers:
    def __init__(self, handlers: Mapping[str, Handler]) -> None:
        self._handlers = handlers
        self._async_kinds = {kind for kind, function in handlers.items() if inspect.iscoroutinefunction(function)}
        self._to_runner = _Mailbox(asyncio.get_running_loop())
        self._threads = _Threads()
        self._tasks: dict[int, asyncio.Task[None]] = {}  # the handlers' thread alone uses this
        self._closing = asyncio.Event()

    def start(self, run: Run, done: Done) -> Stop:
        to_handlers = self._to_handlers
        if run.kind in self._async_kinds:
            to_handlers.post(self._begin, self._handlers[run.kind], run, done)
        else:
            self._threads.submit(partial(self._call, run, done))
        return partial(to_handlers.post, self._cancel, run)

    async def close(self) -> None:
        self._threads.close()
        if "_to_handlers" in vars(self):
            self._to_handlers.post(self._closing.set)

    @cached_property
    def _to_handlers(self) -> _Mailbox:
        loop = asyncio.new_event_loop()

        def serve() -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                while not self._closing.is_set():
                    with contextlib.suppress(SystemExit, KeyboardInterrupt):  # from a task that a handler started
                        runner.run(self._closing.wait())

        threading.Thread(target=serve, name="pgwake-async-handlers", daemon=True).start()
        return _Mailbox(loop)

    def _call(self, run: Run, done: Done) -> None:
        try:
            value = self._handlers[run.kind](run)
            if inspect.isawaitable(value):  # an async function behind a plain wrapper
                self._to_handlers.post(self._begin, lambda _: value, run, done)
                return
            outcome = _returned(run, value)
        except BaseException as error:
            outcome = _raised(run, error)
        self._to_runner.post(done, run, outcome)

    def _begin(self, function: Callable[[Run], Awaitable[object]], run: Run, done: Done) -> None:
        self._tasks[run.run_id] = asyncio.get_running_loop().create_task(self._await(function, run, done))

    def _cancel(self, run: Run) -> None:
        if task := self._tasks.get(run.run_id):
            # After the task's first step: cancelled before that, it would never call `done`.
            task.get_loop().call_soon(task.cancel)

    async def _await(self, function: Callable[[Run], Awaitable[object]], run: Run, done: Done) -> None:
        try:
            outcome = _returned(run, await function(run))
        except BaseException as error:
            outcome = _raised(run, error)
        del self._tasks[run.run_id]
        self._to_runner.post(done, run, outcome)
