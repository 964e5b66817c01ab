"""Turns a crontab's entries into shell jobs."""

from pathlib import Path

from pgwake.errors import Error
from pgwake.importing import crontab_dialects, crontab_names, host, schedules
from pgwake.importing.crontab_file import Crontab, Entry
from pgwake.importing.crontab_warnings import command_warnings
from pgwake.importing.plan import Connection, Plan, Value, upsert
from pgwake.install.quoting import literal


def refuse_user_column(crontab: Crontab, path: Path | None) -> None:
    """Stops the import of what seems to be a system crontab, whose user names would be run as commands."""
    for entry in crontab.entries:
        if host.starts_with_a_user(entry.command, in_system_crontab=host.is_system_crontab(path)):
            raise Error(
                f"line {entry.line}: {entry.command.split()[0]!r} looks like a user column. "
                "Give --system if it is one, or --no-system if it is the command."
            )


def _args(entry: Entry) -> dict[str, object]:
    args = {
        "env": entry.variables,
        "shell": entry.variables.get("SHELL"),
        "cwd": entry.variables.get("HOME") or "~",
        "stdin": entry.stdin,
        "user": entry.user,
    }
    return {key: value for key, value in args.items() if value}


def _statement(name: str, entry: Entry, schedule: str, timezone: str) -> str:
    row: dict[str, Value] = {
        "name": name,
        "schedule": schedule,
        "timezone": timezone,
        "kind": "shell",
        "command": entry.command,
        "args": _args(entry),
        "queue": entry.user or "default",
        "max_retries": 0,
    }
    return upsert(row, updated=["timezone", "command", "args"])


def _refuse_duplicates(conn: Connection, label: str, lines: dict[str, Entry]) -> None:
    """Refuses lines that were imported under another label. If the file has only moved, they would run twice."""
    duplicate = conn.execute(
        "select split_part(name, ':', 1), split_part(name, ':', 2) from wake.jobs"
        " where kind = 'shell' and split_part(name, ':', 2) = any(%s)"
        " order by split_part(name, ':', 1) = %s desc, name limit 1",
        [list(lines), label],
    ).fetchone()
    if duplicate and duplicate[0] != label:
        raise Error(
            f"line {lines[duplicate[1]].line} was already imported under the name {duplicate[0]!r}. If this is the "
            f"same crontab, give that as --name; if it is another, give --name {label}."
        )


def _imported_before(conn: Connection, label: str) -> list[str]:
    query = (
        "select name from wake.jobs where kind = 'shell' and owner = current_user and schedule is not null"
        " and starts_with(name, %s) and name ~ %s order by name"
    )
    return [name for (name,) in conn.execute(query, [f"{label}:", f"^[^:]+:{crontab_names.OF_A_LINE}$"])]


def _refuse_pruning_by_mistake(
    conn: Connection, label: str, gone: list[str], result: Plan, left_out: list[Entry]
) -> None:
    """A file that was cut off, or a line whose schedule was mistyped, must not remove jobs."""
    query = "select command from wake.jobs where name = any(%s)"
    commands = {command for (command,) in conn.execute(query, [gone])}
    for entry in left_out:
        if entry.command in commands:
            raise Error(
                f"line {entry.line}: its schedule {entry.schedule!r} cannot carry over, so --prune would remove its "
                "job. Mend the schedule, or take the line out."
            )
    if gone and not result.upserts:
        raise Error(
            "the file has no job to import, so it may have been cut off, and --prune would remove all its jobs. To do "
            f"that, run: delete from wake.jobs where kind = 'shell' and starts_with(name, {literal(label + ':')});"
        )


def _advice(conn: Connection, entries: list[Entry]) -> list[str]:
    [(owner,)] = conn.execute("select quote_ident(current_user)")
    users = sorted({entry.user for entry in entries if entry.user})
    runners = [f"  as the user {user}: pgwake run --allow shell --no-sql --queue '{user}'" for user in users]
    return [
        "The jobs are enabled. Remove their lines from cron as you start a runner on this host, or they run twice:",
        *(runners or ["  as the crontab's user: pgwake run --allow shell --queue default"]),
        f"A shell job's owner must be a member of the runner's role. These belong to {owner}, so log in as that role.",
    ]


def plan(conn: Connection, crontab: Crontab, *, label: str, label_was_given: bool, timezone: str, prune: bool) -> Plan:
    schedules.check_zone(conn, timezone)
    lines = dict(zip(crontab_names.names(crontab.entries), crontab.entries, strict=True))
    result, warnings = Plan(), list(crontab.warnings)
    left_out = []
    for name, entry in lines.items():
        zone = entry.variables.get("CRON_TZ") or timezone
        try:
            translated, rewrites = crontab_dialects.translate(entry.schedule, name)
            schedule, remarks = schedules.carry_over(conn, translated, zone, may_end_on_sunday=True)
        except schedules.CannotCarryOver as reason:
            warnings.append((entry.line, f"not imported: {reason}"))
            left_out.append(entry)
            continue
        except Error as error:
            raise Error(f"line {entry.line}: {error}") from None
        warnings += [(entry.line, warning) for warning in rewrites + remarks + command_warnings(entry)]
        result.upserts[f"{label}:{name}"] = (f"line {entry.line}", _statement(f"{label}:{name}", entry, schedule, zone))
    result.warnings = [f"line {line}: {warning}" for line, warning in sorted(warnings)]

    if not label_was_given:
        _refuse_duplicates(conn, label, lines)
    gone = [name for name in _imported_before(conn, label) if name not in result.upserts]
    if prune:
        _refuse_pruning_by_mistake(conn, label, gone, result, left_out)
        result.removals = gone
    else:
        result.warnings += [f"the line of job {name} has left the file. --prune removes the job." for name in gone]
    if result.upserts:
        result.advice = _advice(conn, crontab.entries)
    return result
