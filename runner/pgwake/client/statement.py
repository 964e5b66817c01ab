"""Turns Python's values into one call of `wake.enqueue` for each job, all in one statement.

The values travel as a single JSON text, so that no driver's adapters, codecs or client encoding can alter them.
An option that is not given is left out of the call, so its default is the database's.
"""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from pgwake import exact_json
from pgwake.errors import Error, printable

_TEXT = ("text", (str,), "a string")
_INTEGER = ("int", (int,), "an integer")
_DURATION = ("interval", (timedelta, str), 'a timedelta, or an interval such as "10 minutes"')
# Each option's type in SQL, its types in Python, and those in words.
_OPTIONS: dict[str, tuple[str, tuple[type, ...], str]] = {
    "command": _TEXT,
    "at": ("timestamptz", (datetime, timedelta), "an aware datetime, or a timedelta from now"),
    "queue": _TEXT,
    "name": _TEXT,
    "timeout": _DURATION,
    "max_retries": _INTEGER,
    "retry_delay": _DURATION,
    "owner": ("name", (str,), "a role's name"),
    "after": ("text[]", (int, str, Iterable), "a job's id or name, or a list of them"),
    "run_when": _TEXT,
    "priority": _INTEGER,
    "dedupe_key": _TEXT,
    "on_conflict": _TEXT,
}
_MOST_JOBS = 100_000
_MOST_BYTES = 64 * 1024 * 1024
_ESCAPED_NUL = re.compile(r"(?<!\\)(?:\\\\)*\\u0000")


class Statement(NamedTuple):
    sql: str
    """`{}` stands where the driver's placeholder goes. It holds none of the caller's text."""
    parameter: str


def statement(kind: str, args_list: Iterable[object], options: Mapping[str, object]) -> Statement:
    """Raises `Error` for a value that cannot be sent. Whether a value is in range is for the database to say."""
    _check_kind(kind)
    values: dict[str, object] = {"kind": kind}
    columns, arguments = ["kind text"], ["kind => o.kind", "args => a.args"]
    for name, value in options.items():
        _check_option(name, value)
        if value is not None:
            is_delay = name == "at" and isinstance(value, timedelta)
            values[name] = _plain(name, value)
            columns.append(f"{name} {'interval' if is_delay else _OPTIONS[name][0]}")
            arguments.append("at => wake.now() + o.at" if is_delay else f"{name} => o.{name}")
    sql = (
        f"select wake.enqueue({', '.join(arguments)}) "
        "from cast(cast({} as text) as jsonb) request, "
        f"jsonb_to_record(request -> 0) o ({', '.join(columns)}), "
        "jsonb_array_elements(request -> 1) with ordinality a (args, place) order by a.place"
    )
    return Statement(sql, f"[{_json(values, 'the kind or an option')},{_json_of_all(args_list)}]")


def _check_kind(kind: object) -> None:
    if not isinstance(kind, str) or not kind:
        raise Error('kind must be a name. Write enqueue(conn, "kind"), with the name given to @pgwake.handler.')
    if re.search(r"\s", kind):
        raise Error(
            f"kind {kind[:100]!r} has white space. Name a handler's kind there; for SQL, "
            'write enqueue(conn, "sql", command="...").'
        )


def _check_option(name: str, value: object) -> None:
    if name not in _OPTIONS:
        raise Error(
            f"enqueue has no option {name[:100]!r}. Put the job's own data in args. "
            f"The options are {', '.join(_OPTIONS)}."
        )
    _, types, wanted = _OPTIONS[name]
    if value is not None and (isinstance(value, bool | bytes) or not isinstance(value, types)):
        raise Error(f"{name} cannot be of type {type(value).__name__}. Give {wanted}.")


def _plain(name: str, value: Any) -> object:
    """The value as JSON can hold it, and as PostgreSQL reads it under any DateStyle and IntervalStyle."""
    if isinstance(value, datetime):
        if value.utcoffset() is None:
            raise Error(
                f"{name} {value.isoformat()} is naive: it has no time zone. Give it one, as in datetime.now(UTC), "
                "or give a timedelta."
            )
        return value.isoformat()
    if isinstance(value, timedelta):  # not in days, which last 23 or 25 hours when the clocks change
        return f"{value.days * 24:+} hours +{value.seconds}.{value.microseconds:06} seconds"
    if name == "after":
        parents = [value] if isinstance(value, int | str) else list(value)
        if not all(isinstance(parent, int | str) for parent in parents):
            raise Error("after holds something that is not a job. Give ids or names.")
        return parents
    return value


def _json_of_all(args_list: Iterable[object]) -> str:
    texts: list[str] = []
    size = 0
    for args in args_list:
        texts.append("{}" if args is None else _json(args, "args"))
        size += len(texts[-1])
        if len(texts) > _MOST_JOBS or size > _MOST_BYTES:
            raise Error(
                f"one call takes at most {_MOST_JOBS:,} jobs and 64 MB of args. "
                "Enqueue them in several calls, and keep large data in a table."
            )
    return f"[{','.join(texts)}]"


def _json(value: object, called: str) -> str:
    try:
        text = exact_json.dumps(value, allow_nan=False)
        if "\\ud" in text:  # PostgreSQL refuses half of a surrogate pair, and so does this
            exact_json.dumps(value, ensure_ascii=False).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise Error(
            f"{called} cannot be written as JSON: {printable(str(error)[:200])}. "
            "Use dicts, lists, strings, finite numbers, booleans and None."
        ) from None
    if "\\u0000" in text and _ESCAPED_NUL.search(text):
        raise Error(f"{called} cannot hold a NUL character, which PostgreSQL does not store. Remove or encode it.")
    return text
