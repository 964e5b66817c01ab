"""What this host can tell about a crontab: its time zone, and whether a word is a user or a program."""

import os
import pwd
import re
import shutil
from contextlib import suppress
from pathlib import Path

from pgwake.errors import Error
from pgwake.importing.crontab_names import PREAMBLES, WRAPPERS
from pgwake.importing.crontab_warnings import POSTGRES_CLIENTS

_USUAL_USERS = {"root", "www-data", "nobody", "postgres", "ubuntu", "ec2-user"}
_USUAL_PROGRAMS = {
    *("java", "flock", "chronic", "cronic", "time", "run-parts", "rsync", "docker", "curl", "wget", "echo"),
    *("find", "rm", "tar", "bundle", "npm", "if", "for"),
}
# A path, a variable, a subshell or a group, perhaps in quotes; or an assignment with more words after it.
_START_OF_A_COMMAND = re.compile(r"""["']?(?:[/$~({`]|[\w.-]+/)|[A-Z_][A-Z0-9_]*=\S*\s+[^\s>|&;]""")


def timezone(etc: Path = Path("/etc")) -> str:
    if zone := os.environ.get("TZ", "").removeprefix(":"):
        if not zone.startswith("/"):
            return zone
        localtime = Path(zone)
    else:
        localtime = etc / "localtime"
    if not localtime.is_symlink() and not localtime.exists():
        return "UTC"
    with suppress(OSError):
        if link := re.search(r"zoneinfo[^/]*/(?:posix/)?(.+)", str(localtime.readlink())):
            return link[1]
    with suppress(OSError):
        return (etc / "timezone").read_text().strip()
    raise Error("this host's time zone has no name. Give the crontab's zone, as in --timezone Europe/Berlin.")


def is_system_crontab(path: Path | None) -> bool:
    """Whether the file lies where cron expects a user column."""
    return path is not None and (path.absolute().parent.name == "cron.d" or path.absolute().match("etc/crontab"))


def _is_usual_program(word: str) -> bool:
    return bool(word in PREAMBLES | _USUAL_PROGRAMS or WRAPPERS.fullmatch(word) or POSTGRES_CLIENTS.fullmatch(word))


def _is_user(word: str) -> bool:
    with suppress(KeyError):
        return bool(pwd.getpwnam(word))
    return False


def starts_with_a_user(command: str, *, in_system_crontab: bool) -> bool:
    """Whether this reads as "USER COMMAND". A wrong yes only makes the importer ask, so doubt counts as yes."""
    match = re.match(r"([A-Za-z_][\w.-]{0,63})(?::[\w./-]+)?\s+(?:-[nq]s?\s+)?([^-\s>|&;].*)", command)
    if not match:
        return False
    first, rest = match.groups()
    if first in _USUAL_USERS:
        return True
    a_command_follows = bool(_START_OF_A_COMMAND.match(rest)) or _is_usual_program(rest.split()[0])
    if _is_usual_program(first) or shutil.which(first):
        return a_command_follows and _is_user(first)  # git and backup are often both a program and a user
    return a_command_follows or in_system_crontab or _is_user(first)
