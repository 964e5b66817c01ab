"""Python handlers. They never run on the runner's own event loop, where one that blocks would cost every lease.

Async handlers share a loop in a second thread, or the application's own. Sync ones each take a thread from a pool.
"""

import asyncio
import inspect
import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

from pgwake.kinds import handler_django, handler_outcomes
from pgwake.kinds.base import Done, Stop
from pgwake.kinds.handler_registry import Handler
from pgwake.kinds.handler_threads import LoopThread, Mailbox, ThreadPool
from pgwake.run import Outcome, Run

_BLOCKED_AFTER = 1.0
"""The seconds in which the async handlers' loop must take up a request to stop, or count as blocked."""


def _note_fork() -> None:
    global _forks
    _forks += 1


_forks = 0
"""Grows in the child at each fork. Reading this before and after a handler is faster than asking for the process id."""
os.register_at_fork(after_in_child=_note_fork)


def _exit_child(raised: BaseException | None) -> NoReturn:
    """A handler forked, and the child has now left the handler. It must end as a script would, not become a runner."""
    status = raised.code if isinstance(raised, SystemExit) else raised
    os._exit(status if isinstance(status, int) else int(status is not None))


def _raised(run: Run, error: BaseException, forks_before: int) -> Outcome:
    if _forks != forks_before:
        _exit_child(error)
    return handler_outcomes.raised(run, error)


@dataclass(slots=True)
class _AsyncCall:
    function: Handler
    run: Run
    done: Done
    task: asyncio.Task[None] | None = None

    def cancel(self) -> None:
        """Runs in the task's own thread. A handler that blocks that thread until it returns never hears of this."""
        if self.task and self.task.cancel():
            self.run._has_heard = True


class Handlers:
    def __init__(self, handlers: Mapping[str, Handler], application_loop: asyncio.AbstractEventLoop | None) -> None:
        if handler_django.is_in_use():
            handlers = {kind: handler_django.like_a_request(function) for kind, function in handlers.items()}
        self._handlers = handlers
        self._async_kinds = {kind for kind, function in handlers.items() if inspect.iscoroutinefunction(function)}
        self._to_runner = Mailbox(asyncio.get_running_loop())
        self._threads = ThreadPool()
        self._to_application = application_loop and Mailbox(application_loop)
        self._loops: list[LoopThread] = []  # there is more than one only if a handler has blocked the first
        self._blocked: set[Mailbox] = set()
        # Async runs, before and after a loop has begun them. Whichever loop pops a run from the first has it.
        # The key is `id(run)`, because run ids repeat across databases.
        self._waiting: dict[int, _AsyncCall] = {}
        self._begun: dict[int, _AsyncCall] = {}
        self._is_announced = False  # a loop has been asked to begin the runs that wait, and has yet to do so

    def start(self, run: Run, done: Done) -> Stop:
        if run.kind in self._async_kinds:
            self._start_async(self._handlers[run.kind], run, done)
        else:
            self._threads.submit(partial(self._call, run, done))
        return partial(self._stop, run)

    async def close(self) -> None:
        self._threads.close()
        for loop in self._loops:
            loop.close()

    def _call(self, run: Run, done: Done) -> None:
        """Runs a sync handler, in a thread of the pool."""
        forks = _forks
        try:
            value = self._handlers[run.kind](run)
            if inspect.isawaitable(value):  # an async function behind a plain wrapper
                self._to_runner.post(self._start_async, lambda _: value, run, done)
                return
            outcome = handler_outcomes.returned(run, value)
        except BaseException as error:
            outcome = _raised(run, error, forks)
        if _forks != forks:
            _exit_child(None)
        self._to_runner.post(done, run, outcome)

    async def _await(self, call: _AsyncCall) -> None:
        """Runs an async handler, in a loop's thread."""
        forks = _forks
        try:
            value = await call.function(call.run)
            while value is not None and inspect.iscoroutine(value):  # `return work()`, with no await
                value = await value
            outcome = handler_outcomes.returned(call.run, value)
        except BaseException as error:
            outcome = _raised(call.run, error, forks)
        if _forks != forks:
            _exit_child(None)
        self._report(call, outcome)

    def _report(self, call: _AsyncCall, outcome: Outcome) -> None:
        del self._begun[id(call.run)]
        self._to_runner.post(call.done, call.run, outcome)

    def _on_task_end(self, call: _AsyncCall, task: asyncio.Task[None]) -> None:
        """A task that is cancelled before its first step never enters `_await`, and so has not reported."""
        if id(call.run) in self._begun:
            error = None if task.cancelled() else task.exception()
            self._report(call, handler_outcomes.raised(call.run, error or asyncio.CancelledError()))

    def _start_async(self, function: Handler, run: Run, done: Done) -> None:
        loop = self._free_loop()
        self._waiting[id(run)] = _AsyncCall(function, run, done)
        if not self._is_announced:
            self._is_announced = True
            loop.post(self._begin_waiting)

    def _free_loop(self) -> Mailbox:
        if self._to_application:  # even if it is blocked, since the handlers use what belongs to that loop
            return self._to_application
        for loop in self._loops:
            if loop not in self._blocked:
                return loop
        self._loops.append(LoopThread())
        return self._loops[-1]

    def _begin_waiting(self) -> None:
        """Runs in a loop's thread."""
        self._is_announced = False
        create_task = asyncio.get_running_loop().create_task
        for key in list(self._waiting):
            if call := self._waiting.pop(key, None):
                self._begun[key] = call  # first, since an eager task may end before it is returned
                try:
                    call.task = create_task(self._await(call))
                except Exception as error:  # from the application's task factory
                    self._report(call, handler_outcomes.raised(call.run, error))
                    continue
                call.task.add_done_callback(partial(self._on_task_end, call))
                if call.run._must_stop:
                    call.cancel()

    def _stop(self, run: Run) -> None:
        """Cancel an async handler. A sync one has only `run.should_stop`."""
        call = self._begun.get(id(run))
        if call and call.task:
            call.task.get_loop().call_soon_threadsafe(call.cancel)
        elif not call and id(run) not in self._waiting:
            return
        loop, answered = self._free_loop(), threading.Event()
        loop.post(answered.set)
        asyncio.get_running_loop().call_later(_BLOCKED_AFTER, self._avoid_if_blocked, loop, answered)

    def _avoid_if_blocked(self, loop: Mailbox, answered: threading.Event) -> None:
        """An async handler that never awaits holds up all the others. They use another loop until it lets go."""
        if not answered.is_set() and loop not in self._blocked:
            self._blocked.add(loop)
            loop.post(self._blocked.discard, loop)
            self._is_announced = False
            if self._waiting:
                self._free_loop().post(self._begin_waiting)
