"""Copies the jobs of a real pg_cron installation."""

import re
from collections import Counter
from typing import NamedTuple

from psycopg.rows import class_row

from pgwake.errors import Error
from pgwake.importing import pg_cron_settings, schedules, secrets
from pgwake.importing.plan import Connection, Plan, Value, upsert
from pgwake.install import schema
from pgwake.install.quoting import literal

# The function cron._check_command has the same rule.
_NEEDS_A_TABLE = re.compile(r"(?is)(?=.*\bjob_run_details\b).*\b(ctid|truncate)\b")


class Job(NamedTuple):
    jobid: int
    jobname: str | None
    schedule: str
    command: str
    nodename: str
    database: str
    username: str
    active: bool


def _jobs(source: Connection) -> list[Job]:
    if source.execute(f"select where to_regclass('cron.job') is null or {schema.HAS_CRON}").rowcount:
        raise Error(
            f"pg_cron is not installed in database {source.info.dbname!r}. "
            "Give --from the database that cron.database_name names."
        )
    query = (  # before version 1.3, jobs had no names
        "select jobid, to_jsonb(job) ->> 'jobname' as jobname, schedule, command, nodename, database, username, active"
        " from cron.job order by jobid"
    )
    return source.cursor(row_factory=class_row(Job)).execute(query).fetchall()


def _name(job: Job, uses: Counter[str | None]) -> str:
    """pg_cron's names are optional, may be numbers, and are unique only for each user."""
    if not job.jobname:
        return f"pg_cron:{job.jobid}"
    if uses[job.jobname] > 1 or job.jobname.isdigit():
        return f"{job.username}:{job.jobname}"
    return job.jobname


def _check_place(job: Job, database: str) -> None:
    if job.database != database:
        raise Error(f"it runs in database {job.database!r}. Import into that one, or give its name as --database.")
    if job.nodename not in ("", "localhost", "127.0.0.1", "::1") and not job.nodename.startswith("/"):
        raise Error(f"it runs on the server {job.nodename!r}. Install pgwake there, and schedule it there.")
    if not job.command.strip():
        raise Error("its command is empty.")


def _refuse_secrets(job: Job) -> None:
    """pg_cron shows a command only to its owner."""
    if found := secrets.in_sql(job.command):
        raise Error(
            f"every role with read access would see these secrets: {', '.join(s.called for s in found[:20])}. Keep "
            "them in a table that only the job's owner may read, have the command select them, and import again."
        )


def _schedule(target: Connection, job: Job, timezone: str, both_days_must_match: bool | None) -> tuple[str, list[str]]:
    """Returns the job's schedule for pgwake, and warnings. `both_days_must_match` is None when it is not known."""
    schedule, warnings = schedules.carry_over(target, job.schedule, timezone)
    if schedules.restricts_both_days(schedule):
        if both_days_must_match:
            schedule = schedules.on_both_days(target, schedule)
            warnings.append(f"schedule {job.schedule!r} is imported as {schedule!r}, as cron.match_dom_and_dow is on.")
        elif both_days_must_match is None:
            warnings.append(
                "it will run when either day field matches. That is wrong if cron.match_dom_and_dow is on, which "
                "this role may not read. To have it checked, import as a member of pg_read_all_settings."
            )
    return schedule, warnings


def _refuse_clash(target: Connection, name: str, job: Job, schedule: str) -> None:
    """Refuses to overwrite a job, unless it looks as an earlier import left it: disabled, and never yet in use."""
    query = (
        "select from wake.jobs j where name = %s and (schedule, command) is distinct from (%s, %s)"
        " and (enabled or schedule is null or max_retries <> 0 or source is not null or last_executed_at is not null"
        " or exists (select from wake.events e where e.job_id = j.id and e.event = 'paused'))"
    )
    if target.execute(query, [name, schedule, job.command]).rowcount:
        raise Error(f"job {job.jobid}: wake.jobs has a different job named {name!r}. Rename or unschedule one of them.")


def _steps(jobs: dict[str, Job], enable: bool) -> list[str]:
    active = {name: job for name, job in jobs.items() if job.active}
    owners = sorted({job.username for job in jobs.values()})
    ids = ", ".join(str(job.jobid) for job in active.values()) or "null"
    names = ", ".join(map(literal, active)) or "null"
    return [
        "The jobs are enabled, and run twice until you have done step 3." if enable else "New jobs are disabled.",
        "To cut over:",
        "1. A job runs logged in as its owner, and records its own result. Put each owner's password in the runner's",
        "   ~/.pgpass, and as the role that installed pgwake:",
        *(f"     select wake.grant_access({literal(owner)}, 'write');" for owner in owners),
        "2. Start a runner: pgwake run",
        "3. In pg_cron's database, stop these jobs. This cancels any that is running, so choose a quiet moment:",
        f"     select cron.alter_job(jobid, active => false) from cron.job where jobid in ({ids});",
        "4. In pgwake's database, enable those that were active:",
        f"     update wake.jobs set enabled = true where name in ({names});",
        "5. When pg_cron has no job left that you need, drop the extension. If migrations, dashboards or jobs use",
        "   schema cron, then run: pgwake migrate --pg-cron",
    ]


def plan(source: Connection, target: Connection, *, database: str | None, timezone: str | None, enable: bool) -> Plan:
    result = Plan()
    jobs = _jobs(source)
    if source.execute("select where row_security_active('cron.job')").rowcount:
        result.warnings.append("pg_cron shows this role only its own jobs. To copy all, connect as a superuser.")
    timezone = timezone or pg_cron_settings.timezone(source, result.warnings)
    both_days_must_match = pg_cron_settings.switch(source, "cron.match_dom_and_dow", result.warnings, default=False)
    if pg_cron_settings.switch(source, "cron.launch_active_jobs", result.warnings, default=True) is False:
        result.warnings.append("cron.launch_active_jobs is off, so pg_cron runs no job. Once enabled here, they run.")
    schedules.check_zone(target, timezone)
    [(here,)] = target.execute("select current_database()")
    database = database or here

    uses = Counter(job.jobname for job in jobs if job.database == database)
    copied: dict[str, Job] = {}
    for job in jobs:
        origin = f"job {job.jobid}" + (f" ({job.jobname})" if job.jobname else "")
        try:
            _check_place(job, database)
            _refuse_secrets(job)
            schedule, warnings = _schedule(target, job, timezone, both_days_must_match)
        except Error as reason:
            result.warnings.append(f"{origin}: not imported: {reason}")
            continue
        if unsupported := _NEEDS_A_TABLE.match(job.command):
            warnings.append(
                f"{unsupported[1]} will fail on pgwake's cron.job_run_details, which is a view. Delete by runid "
                "instead, or drop the job: pgwake prunes its own history."
            )
        result.warnings += [f"{origin}: {warning}" for warning in warnings]
        name = _name(job, uses)
        if name in copied:
            raise Error(f"jobs {copied[name].jobid} and {job.jobid} would both be named {name!r}. Rename one.")
        if job.jobname and name != job.jobname:
            result.warnings.append(f"{origin}: named {name!r}, since a name must be unique and not a number.")
        _refuse_clash(target, name, job, schedule)
        row: dict[str, Value] = {
            "name": name,
            "schedule": schedule,
            "timezone": timezone,
            "command": job.command,
            "owner": job.username,
            "enabled": enable and job.active,
            "max_retries": 0,
        }
        updated = ["schedule", "timezone", "command", *(["enabled"] if row["enabled"] else [])]
        result.upserts[name] = (origin, upsert(row, updated))
        copied[name] = job
    if copied:
        result.advice = [f"Schedules are read in the time zone {timezone}.", *_steps(copied, enable)]
    return result
