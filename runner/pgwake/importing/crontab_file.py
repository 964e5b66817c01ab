"""Reads the text of a crontab, as crontab(5) describes it."""

import codecs
import re
from dataclasses import dataclass, field
from typing import IO

from pgwake.errors import Error

_MEGABYTE = 1024 * 1024
_MOST_ENTRIES = 10_000
_NO_BREAK_SPACES = re.compile("[\u00a0\u2007\u202f]")
_VARIABLE = re.compile(r"""("[^"=]+"|'[^'=]+'|[^\s="']+)\s*=(.*)""")
_USER = re.compile(r"[^\W\d][\w.@-]{0,63}\$?")
_REMARKS = {
    "MAILTO": "is not carried over: pgwake sends no mail. Each run's output and errors are in wake.runs.",
    "RANDOM_DELAY": "is not carried over: the jobs start on time, with no delay.",
    "CRON_TZ": "sets the zone of the jobs below it. Debian's cron ignores it: remove it if that is what you ran.",
}


@dataclass(frozen=True)
class Entry:
    line: int
    schedule: str
    user: str | None
    command: str
    stdin: str | None
    variables: dict[str, str]


@dataclass
class Crontab:
    entries: list[Entry] = field(default_factory=list)
    warnings: list[tuple[int, str]] = field(default_factory=list)


def _text(file: IO[bytes]) -> str:
    data = file.read(10 * _MEGABYTE + 1)
    if len(data) > 10 * _MEGABYTE:
        raise Error("the file is larger than 10 MB. Check that it is a crontab, or split it.")
    utf_16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if utf_16 else "utf-8-sig", errors="replace")
    if not text.strip():
        raise Error("the file is empty, as a failed `crontab -l` leaves it. To prune every job, leave a comment in it.")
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
    if line[0] not in "0123456789*@":
        raise Error("it is neither a job nor a variable. Write 'minute hour day month weekday command' or NAME=value.")
    count = 2 if line.startswith("@every") else 1 if line[0] == "@" else 5
    words = line.split(maxsplit=count + system)
    if len(words) <= count + system:
        user = "a user, " if system else ""
        raise Error(f"it ends too soon. A job has five time fields or a macro such as @daily, {user}then a command.")
    if system and not _USER.fullmatch(words[count]):
        raise Error("no user name follows the schedule. Add one, or leave out --system.")
    command, stdin = _split_input(words[-1])
    if not command:
        raise Error(r"the command is empty, since % ends it. Write \% for a percent sign.")
    return Entry(number, " ".join(words[:count]), words[count] if system else None, command, stdin, variables)


def _doubts(entry: Entry) -> list[str]:
    checks = {
        "the command starts with what looks like a sixth time field. cron reads five, and so did this import.": (
            re.match(r"[0-9*?][0-9*/,-]*\s", entry.command)
        ),
        r"% ends the command, and the rest is its standard input, as in cron. Write \% for a percent sign.": (
            entry.stdin and entry.command.rstrip("'\"").endswith("+")  # as in date +%F
        ),
        r"\\ is kept as written, though some crons pass it on as one backslash.": r"\\" in entry.command,
    }
    return [doubt for doubt, applies in checks.items() if applies]


def read(file: IO[bytes], *, system: bool) -> Crontab:
    crontab = Crontab()
    variables: dict[str, str] = {}
    copied = 0
    for number, written in enumerate(re.split(r"\r{0,2}\n|\r", _text(file)), 1):
        line = _NO_BREAK_SPACES.sub(" ", written).lstrip("\ufeff").strip()
        if not line or line[0] == "#":
            continue
        try:
            if "\ufffd" in line or "\0" in line:
                raise Error("it is not UTF-8 text. Save the file as UTF-8.")
            if variable := _VARIABLE.fullmatch(line):
                name, value = _unquote(variable[1]), _unquote(variable[2].strip())
                variables[name] = value
                if name in _REMARKS and value:
                    crontab.warnings.append((number, f"{name} {_REMARKS[name]}"))
            else:
                crontab.entries.append(_entry(number, line, system, dict(variables)))
                crontab.warnings += [(number, doubt) for doubt in _doubts(crontab.entries[-1])]
                copied += sum(len(name) + len(value) + 8 for name, value in variables.items())
            if len(crontab.entries) > _MOST_ENTRIES or copied > 20 * _MEGABYTE:
                raise Error(f"the file has over {_MOST_ENTRIES} jobs, or their variables add up to 20 MB. Split it.")
        except Error as error:
            raise Error(f"line {number}: {error}") from None
        if _NO_BREAK_SPACES.search(written):
            crontab.warnings.append((number, "its non-breaking spaces were read as spaces."))
    return crontab
