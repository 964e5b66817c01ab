"""Reads the text of a crontab, as crontab(5) describes it, with the flags that cronie and the BSDs add."""

import re
from dataclasses import dataclass, field
from typing import IO

from pgwake.errors import Error

_MEGABYTE = 1024 * 1024
_MOST_ENTRIES = 10_000
_NOT_UTF_8 = "it is not UTF-8 text. Save the file as UTF-8."
_NO_BREAK_SPACES = re.compile("[\u00a0\u2007\u202f]")
_VARIABLE = re.compile(r"""("[^"=]+"|'[^'=]+'|[^\s="']+)\s*=(.*)""")
# FreeBSD allows a group and a login class after the user: www:www/daemon.
_USER_COLUMN = re.compile(r"([^\W\d][\w.@-]{0,63}\$?)(?::([\w.-]+(?:/[\w.-]+)?))?")
_FLAGS = re.compile(r"(?:-[nqs]{1,3}(?:\s+|$)){1,3}")
_REMARKS = {
    "MAILTO": "is not carried over: pgwake sends no mail. Each run's output and errors are in wake.runs.",
    "CRON_WITHIN": "is not carried over: a late job still runs. To skip it, set misfire and misfire_grace.",
    "RANDOM_DELAY": "is not carried over: the jobs start on time, with no delay.",
    "CRON_TZ": "sets the zone of the jobs below it. Debian's cron ignores it: remove it if that is what you ran.",
}


@dataclass(frozen=True)
class Entry:
    line: int
    schedule: str
    user: str | None
    group: str | None
    flags: str
    """cron's own options before the command, such as -n."""
    command: str
    stdin: str | None
    variables: dict[str, str]


@dataclass
class Crontab:
    entries: list[Entry] = field(default_factory=list)
    warnings: list[tuple[int, str]] = field(default_factory=list)
    texts: list[tuple[int, str | None, str]] = field(default_factory=list)
    """For each line that is no comment: its number, and a variable's name and value, or None and the whole line."""


def _text(file: IO[bytes]) -> str:
    data = file.read(10 * _MEGABYTE + 1)
    if len(data) > 10 * _MEGABYTE:
        raise Error("the file is larger than 10 MB. Check that it is a crontab, or split it.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise Error(f"line {line}: {_NOT_UTF_8}") from None
    if not text.strip():
        raise Error("the file is empty, as a failed `crontab -l` leaves it. Give the crontab's lines.")
    return text


def _unquote(text: str) -> str:
    if text[:1] not in ("'", '"'):
        return text
    if len(text) < 2 or text[-1] != text[0]:
        raise Error("a quoted value must end with its quote. Close it, and put any comment on a line of its own.")
    return text[1:-1]


def _split_input(text: str) -> tuple[str, str | None]:
    """The first unescaped % ends the command. The rest is its standard input, in which each further % is a newline."""
    plain = re.sub(r"\\.|%", lambda match: {"%": "\n", r"\%": "%"}.get(match[0], match[0]), text)
    command, _, stdin = plain.partition("\n")
    return command, stdin.removesuffix("\n") + "\n" if stdin else None


def _entry(number: int, line: str, system: bool, variables: dict[str, str]) -> Entry:
    if not line.startswith(tuple("0123456789*@~?")):
        raise Error("it is neither a job nor a variable. Write 'minute hour day month weekday command' or NAME=value.")
    count = 2 if re.match(r"@every\s", line) else 1 if line[0] == "@" else 5
    words = line.split(maxsplit=count + system)
    if len(words) <= count + system:
        user = "a user, " if system else ""
        raise Error(f"it ends too soon. A job has five time fields or a macro such as @daily, {user}then a command.")
    user_column = _USER_COLUMN.fullmatch(words[count]) if system else None
    if system and not user_column:
        raise Error("no user name follows the schedule. Add one, or leave out --system.")
    flags = match[0] if (match := _FLAGS.match(words[-1])) else ""
    command, stdin = _split_input(words[-1].removeprefix(flags))
    if not command:
        raise Error(r"the command is empty. Add one; if it starts with a percent sign, write that as \%.")
    if command.startswith("-"):
        raise Error(f"{command[:2]!r} is not a flag that cron knows (-n, -q or -s). Remove it.")
    name, group = user_column.groups() if user_column else (None, None)
    return Entry(number, " ".join(words[:count]), name, group, flags.strip(), command, stdin, variables)


def read(file: IO[bytes], *, system: bool) -> Crontab:
    crontab = Crontab()
    variables: dict[str, str] = {}
    copied = 0  # every job gets a copy of the variables above it
    for number, written in enumerate(re.split(r"\r{0,2}\n|\r", _text(file)), 1):
        line = _NO_BREAK_SPACES.sub(" ", written).lstrip("\ufeff").strip()
        if not line or line[0] == "#":
            continue
        try:
            if "\0" in line:
                raise Error(_NOT_UTF_8)
            if variable := _VARIABLE.fullmatch(line):
                name, value = _unquote(variable[1]), _unquote(variable[2].strip())
                variables[name] = value
                crontab.texts.append((number, name, value))
                if name in _REMARKS and value:
                    crontab.warnings.append((number, f"{name} {_REMARKS[name]}"))
            else:
                crontab.entries.append(_entry(number, line.removeprefix("-"), system, dict(variables)))
                crontab.texts.append((number, None, line))
                if line.startswith("-"):
                    crontab.warnings.append((number, "the leading - is dropped: pgwake records every run."))
                copied += sum(len(name) + len(value) + 8 for name, value in variables.items())
            if len(crontab.entries) > _MOST_ENTRIES or copied > 20 * _MEGABYTE:
                raise Error(f"the file has over {_MOST_ENTRIES} jobs, or their variables add up to 20 MB. Split it.")
        except Error as error:
            raise Error(f"line {number}: {error}") from None
        if _NO_BREAK_SPACES.search(written):
            crontab.warnings.append((number, "its non-breaking spaces were read as spaces."))
    return crontab
