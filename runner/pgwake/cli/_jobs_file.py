"""Reads the TOML file of `pgwake apply` into the arguments of wake.sync, which checks the jobs' keys and values."""

import datetime
import json
import math
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from pgwake import exact_json
from pgwake.errors import Error

_MEGABYTE = 1024 * 1024
_LAYOUT = "Write each job as a table of its own, under a line such as [jobs.nightly]."


class JobsFile(NamedTuple):
    source: str
    jobs: list[dict[str, Any]]


def _quote(text: str) -> str:
    return json.dumps(text if len(text) <= 200 else text[:200] + "...", ensure_ascii=False)


def _text(path: Path, megabytes: int) -> str:
    """Line ends become LF, so that a checkout on Windows gives the same commands as any other."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(megabytes * _MEGABYTE + 1)
    except OSError as error:
        raise Error(f"it cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise Error("it is not UTF-8 text. Save it as UTF-8.") from None
    if len(text.encode()) > megabytes * _MEGABYTE:
        raise Error(f"it is larger than {megabytes} MB. Split it.")
    if "\0" in text:
        raise Error("it is not UTF-8 text. Save it as UTF-8.")
    return text


def _as_json(value: Any) -> Any:
    """Dates and times become strings. What TOML can hold and jsonb cannot is refused."""
    if isinstance(value, dict):
        return {_as_json(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, float) and not math.isfinite(value):
        raise Error(f"JSON has no number {value}. Write it as a string.")
    if isinstance(value, int) and value.bit_length() > 64:
        raise Error("a whole number has more than 64 bits. Write it as a string.")
    if isinstance(value, str) and "\0" in value:
        raise Error("PostgreSQL cannot store a NUL character. Remove it.")
    return value


def _command(folder: Path, written: object) -> str:
    if not isinstance(written, str):
        raise Error("it is not a path. Put it in quotes.")
    if "\\" in written or not written.isprintable():
        raise Error(f"{_quote(written)} has a backslash or a control character. Write / between folders.")
    try:
        return _text(folder / written, megabytes=1)
    except Error as error:
        raise Error(f"{_quote(str(folder / written))}: {error}") from None


def _job(name: str, table: object, folder: Path) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise Error(f"it is not a table. {_LAYOUT}")
    if "name" in table:
        raise Error('key "name" is not needed, since the heading names the job. Remove it.')
    if "command" in table and "command_file" in table:
        raise Error('it has both "command" and "command_file". Remove one.')
    if table and all(isinstance(value, dict) and key != "args" for key, value in table.items()):
        key = next(iter(table))
        raise Error(f"key {_quote(key)} is a table. Put a name with a dot in quotes: [jobs.{_quote(f'{name}.{key}')}].")
    job: dict[str, Any] = {}
    for key, value in ({"name": name} | table).items():
        try:
            job |= {"command": _command(folder, value)} if key == "command_file" else _as_json({key: value})
        except Error as error:
            raise Error(f"{key[:200]}: {error}") from None
    return job


def _read(path: Path) -> JobsFile:
    text = _text(path, megabytes=10) + "\n"  # so that a mistake on the last line has a line number too
    try:
        document = tomllib.loads(text, parse_float=exact_json.number)
    except ValueError as error:  # a TOMLDecodeError, or a number with thousands of digits
        raise Error(f"it is not valid TOML: {error}.") from None

    source, tables = document.pop("source", None), document.pop("jobs", None)
    if document:
        raise Error(f'key {_quote(next(iter(document)))} is not known. A file has only "source" and jobs. {_LAYOUT}')
    if not isinstance(source, str) or "\0" in source:
        raise Error('"source" is missing, or is not text. Start the file with a line such as source = "billing".')
    if tables is None:
        raise Error(
            "it has no jobs, so it may have been cut off. To remove all the jobs of its source, add the line [jobs]."
        )
    if not isinstance(tables, dict):
        raise Error(f'"jobs" is not a table. {_LAYOUT}')

    jobs, size = [], 0
    for name, table in tables.items():
        try:
            jobs.append(_job(name, table, path.parent))
        except Error as error:
            raise Error(f"job {_quote(name)}: {error}") from None
        size += len(jobs[-1]["command"].encode()) if "command_file" in table else 0
        if size > 50 * _MEGABYTE:
            raise Error(f"job {_quote(name)}: command_file: the files add up to over 50 MB. Use several sources.")
    return JobsFile(source, jobs)


def read(path: Path) -> JobsFile:
    """An error names the job and the key, or the line. The caller adds the file, and escapes it for a terminal."""
    try:
        return _read(path)
    except RecursionError:
        raise Error("its arrays or tables are nested too deeply. Flatten them.") from None
