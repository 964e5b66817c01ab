"""What a handler's return or exception means for its run."""

import asyncio
import contextlib
import inspect
import json
import logging
import traceback
from collections.abc import Iterator

from pgwake import exact_json
from pgwake.endings import Continue, Ending
from pgwake.errors import printable, quotes_a_row
from pgwake.kinds.handler_registry import NO_YIELD
from pgwake.run import ENOUGH_OF_A_RESULT, STOPPED, SUCCESS, Outcome, Run
from pgwake.text import clip


def returned(run: Run, value: object) -> Outcome:
    """A handler that has heard that it should stop may have returned early. Any other has done its work."""
    if value is None:
        return Outcome(error=STOPPED) if run._has_heard else SUCCESS
    if isinstance(value, Continue | Ending):  # a checkpoint is just what a handler that must stop should return
        return Outcome(ending=value.as_json)
    if inspect.isgenerator(value) or inspect.isasyncgen(value):
        return Outcome(error=f"the handler returned a generator, {NO_YIELD}")
    error = STOPPED if run._has_heard else None
    try:
        output = value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)
        result = exact_json.dumps(value, otherwise=str, ensure_ascii=False)
    except Exception:  # the work is done, and must not be repeated for the sake of its output
        output = result = f"<a {type(value).__name__} that cannot be written as JSON>"
    return Outcome(error=error, output=clip(output), result=result[:ENOUGH_OF_A_RESULT])


def _ending_in(error: BaseException) -> Ending | None:
    """A task group wraps what its tasks raise. If any of them has failed, so has the run."""
    if isinstance(error, BaseExceptionGroup) and all(map(_ending_in, error.exceptions)):
        return _ending_in(error.exceptions[0])
    return error if isinstance(error, Ending) else None


def raised(run: Run, error: BaseException) -> Outcome:
    """Call this where the handler ran, so that an error tracker sees the handler's own context."""
    if ending := _ending_in(error):
        return Outcome(ending=ending.as_json)
    if run._must_stop and isinstance(error, asyncio.CancelledError):
        return Outcome(error=STOPPED)
    with contextlib.suppress(Exception):  # a filter of the application's must not lose the run
        job = printable(repr(run.name or run.job_id))
        logging.getLogger("pgwake").error("job %s failed in run %s", job, run.run_id, exc_info=error)
    try:
        rows = list(_quoted_rows(error))
        if isinstance(error, asyncio.CancelledError):
            summary = "CancelledError: other code in this process cancelled the handler, or a task that it awaited"
        else:
            summary = _without(rows, traceback.format_exception_only(error)[0])[:1000].strip()
        parts = traceback.TracebackException.from_exception(error).format()
        details = "".join(clip(_without(rows, part)) for part in parts)
    except Exception:  # the exception's own attributes raise
        summary, details = type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
    return Outcome(error=clip(f"{summary}\n{details}"))


def _quoted_rows(error: BaseException) -> Iterator[str]:
    """The lines in which the database errors behind an exception quote a row, from psycopg 2 or 3 or from asyncpg."""
    left: list[BaseException | None] = [error]
    seen: set[int] = set()
    while left:
        if (each := left.pop()) is None or id(each) in seen:
            continue
        seen.add(id(each))
        left += [each.__cause__, each.__context__, *(each.exceptions if isinstance(each, BaseExceptionGroup) else ())]
        report = getattr(each, "diag", each)
        detail = getattr(report, "message_detail", None) or getattr(report, "detail", None)
        if isinstance(detail, str) and quotes_a_row(str(getattr(report, "sqlstate", ""))):
            yield detail
            yield from (line for line in detail.splitlines() if len(line) > 3)  # a group's traceback indents them


def _without(rows: list[str], text: str) -> str:
    for row in rows:
        text = text.replace(row, "[left out]")
    return text
