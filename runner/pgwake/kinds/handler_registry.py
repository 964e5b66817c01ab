"""`@pgwake.handler`, and the handlers that it has registered."""

import contextlib
import inspect
import traceback
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from pgwake.errors import Error
from pgwake.run import Run

Handler = Callable[[Run], Any]
H = TypeVar("H", bound=Handler)

NO_YIELD = "so its body would never run. Take the yield out, or loop over the generator in a plain function."

registered: dict[str, Handler] = {}
_replacements: list[dict[str, Handler]] = []  # one for each `replaceable` block that is open


def handler(kind: str) -> Callable[[H], H]:
    """Register a function, sync or async, to run the jobs of a kind. The function is returned as it was."""
    if not isinstance(kind, str) or not kind:
        raise Error('a handler needs the name of its kind. Write @pgwake.handler("kind").')
    if kind in ("sql", "shell", "http", "wake.gate"):
        raise Error(f"kind {kind!r} is built in. Give the handler another name.")

    def register(function: H) -> H:
        _check_callable(kind, function)
        if _replacements and not _is_importing():
            _replacements[-1][kind] = function
        elif kind in registered and _origin(registered[kind]) != _origin(function):
            raise Error(f"kind {kind!r} already has the handler {_origin(registered[kind])}. Rename one of them.")
        else:
            registered[kind] = function
        return function

    return register


def current() -> dict[str, Handler]:
    """The handler of each kind, for a runner that starts now."""
    return {kind: function for layer in (registered, *_replacements) for kind, function in layer.items()}


@contextlib.contextmanager
def replaceable() -> Iterator[dict[str, Handler]]:
    """For tests. A handler that is registered in this block replaces its kind's own, until the block ends.

    Those of a module that is first imported in the block stay, since it will not be imported again.
    """
    _replacements.append({})
    try:
        yield _replacements[-1]
    finally:
        _replacements.pop()


def _is_importing() -> bool:
    return any(frame.f_globals.get("__name__") == "importlib._bootstrap" for frame, _ in traceback.walk_stack(None))


def _check_callable(kind: str, function: Handler) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise Error(f"the handler of kind {kind!r} is a generator, {NO_YIELD}")
    try:
        inspect.signature(function, follow_wrapped=False).bind(Run())
    except ValueError:  # some built-in functions do not tell their signature
        pass
    except TypeError:
        raise Error(f"the handler of kind {kind!r} must be a function that takes one argument, the run.") from None


def _origin(function: Handler) -> str:
    return f"{function.__module__}.{getattr(function, '__qualname__', repr(function))}"
