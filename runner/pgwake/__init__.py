"""A job scheduler that lives in plain PostgreSQL. The names exported here are the public Python interface.

Each is imported when it is first used, so that a program that only enqueues does not load the runner.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = [
    "Continue",
    "Error",
    "GiveUp",
    "Run",
    "SkipRun",
    "Snooze",
    "Summary",
    "enqueue",
    "enqueue_async",
    "enqueue_many",
    "handler",
    "migrate",
    "result",
    "result_async",
    "run_once",
    "running",
    "wait",
]

if TYPE_CHECKING:
    from pgwake.client.enqueue import enqueue, enqueue_async, enqueue_many
    from pgwake.client.migrate import migrate
    from pgwake.client.result import result, result_async
    from pgwake.client.wait import wait
    from pgwake.endings import Continue, GiveUp, SkipRun, Snooze
    from pgwake.errors import Error
    from pgwake.kinds.handler_registry import handler
    from pgwake.run import Run
    from pgwake.runner.databases.group import Summary
    from pgwake.runner.in_application import running
    from pgwake.runner.service import run_once
else:  # hidden from type checkers, which would otherwise accept any name
    _MODULES = {
        "Continue": "endings",
        "Error": "errors",
        "GiveUp": "endings",
        "Run": "run",
        "SkipRun": "endings",
        "Snooze": "endings",
        "Summary": "runner.databases.group",
        "enqueue": "client.enqueue",
        "enqueue_async": "client.enqueue",
        "enqueue_many": "client.enqueue",
        "handler": "kinds.handler_registry",
        "migrate": "client.migrate",
        "result": "client.result",
        "result_async": "client.result",
        "run_once": "runner.service",
        "running": "runner.in_application",
        "wait": "client.wait",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
