"""Warns of the commands in a crontab that may not do, as a job, what their author expects."""

import re

from pgwake.importing.crontab_file import Entry

POSTGRES_CLIENTS = re.compile(
    r"psql|pgbench|pg_(dump|dumpall|restore|basebackup|amcheck|isready|repack)"
    r"|(vacuum|reindex|cluster|create|drop)db|(create|drop)user|vacuumlo"
)
_CALLS_A_CLIENT = re.compile(rf"(?<![\w.-])({POSTGRES_CLIENTS.pattern})(?![\w./-])")
# The variables that the runner keeps from shell jobs, as a command refers to them.
_READS_A_CREDENTIAL = re.compile(r"\$\{?((?!PGWAKE_)PG[A-Z]\w*|POSTGRES_\w+|DATABASE_URL\b)")


def _lost_credentials(entry: Entry) -> str | None:
    is_set = {*entry.variables, *re.findall(r"\b(\w+)=", entry.command)}
    for name in _READS_A_CREDENTIAL.findall(entry.command):
        if name not in is_set:
            return (
                f"${name} will be empty: a job never gets the runner's database variables. Set it in the crontab, or "
                f'if it is secret, start the command with: export {name}="$(cat FILE)";'
            )
    client = _CALLS_A_CLIENT.search(entry.command)
    if client and not is_set & {"PGPASSWORD", "PGPASSFILE", "PGSERVICE"}:
        return (
            f"{client[1]} will not get the runner's PG* variables. Set the host and the user in the crontab, and the "
            "password in ~/.pgpass. Give it --no-password, so that it fails instead of waiting at a prompt."
        )
    return None


def command_warnings(entry: Entry) -> list[str]:
    checks = {
        "the command starts with what looks like a sixth time field. cron reads five, and so did this import.": (
            re.match(r"[0-9*?][0-9*/,-]*\s", entry.command)
        ),
        r"% ends the command, and the rest is its standard input, as in cron. Write \% for a percent sign.": (
            entry.stdin and entry.command.rstrip("'\"").endswith("+")  # as in date +%F
        ),
        r"\\ is kept as written, though some crons pass it on as one backslash.": r"\\" in entry.command,
        f"cron's flag {entry.flags} is dropped: pgwake sends no mail, records every run, and never overlaps a job.": (
            entry.flags
        ),
        f"pgwake cannot switch to user {entry.user}: the job is in that user's queue.": entry.user,
        f"the group {entry.group} is dropped: the job runs in the groups of its runner.": entry.group,
    }
    return [warning for warning in [*filter(checks.get, checks), _lost_credentials(entry)] if warning]
