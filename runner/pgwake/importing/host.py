"""What this host can tell about a crontab: its time zone, and whether a word is a user or a program."""

import os
import pwd
import re
import shutil
from contextlib import suppress
from pathlib import Path

from pgwake.errors import Error
from pgwake.importing.crontab_names import PREAMBLES, WRAPPERS

_USUAL_USERS = {"root", "www-data", "nobody", "postgres", "ubuntu", "ec2-user"}
_USUAL_PROGRAMS = {"java", "flock", "chronic", "cronic", "time", "run-parts", "rsync", "docker", "curl", "wget", "echo"}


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


def _is_program(word: str) -> bool:
    return bool(word in PREAMBLES or word in _USUAL_PROGRAMS or WRAPPERS.fullmatch(word) or shutil.which(word))


def _is_user(word: str) -> bool:
    with suppress(KeyError):
        return bool(pwd.getpwnam(word))
    return False


def starts_with_a_user(command: str) -> bool:
    """Whether this reads as "USER COMMAND": a name that is no program, and is a known user or comes before one."""
    match = re.match(r"([A-Za-z_][\w.-]{0,63})\s+([^-\s>|&;]\S*)", command)
    if not match:
        return False
    first, second = match.groups()
    if first in _USUAL_USERS:
        return True
    starts_a_command = second[0] in "/(" or second in PREAMBLES | _USUAL_PROGRAMS or WRAPPERS.fullmatch(second)
    return not _is_program(first) and (_is_user(first) or bool(starts_a_command))
