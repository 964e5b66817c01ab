"""`pgwake import`"""

from collections import Counter
from pathlib import Path

import click

from pgwake.cli._options import dsn_option
from pgwake.database import connection
from pgwake.errors import Error, printable
from pgwake.importing import crontab, crontab_file, crontab_names, crontab_secrets, host, pg_cron
from pgwake.importing.plan import Connection, Plan
from pgwake.install import schema
from pgwake.install.migrate import applied_migrations

_dry_run_option = click.option("--dry-run", is_flag=True, help="Change nothing, and print the SQL instead.")


def _tell(line: str) -> None:
    click.echo(printable(line), err=True)


def _carry_out(conn: Connection, plan: Plan, dry_run: bool) -> None:
    for warning in plan.warnings:
        _tell(f"warning: {warning}")
    if dry_run:
        click.echo(plan.sql())
        _tell("This was a dry run. Once its SQL has run:" if plan.advice else "This was a dry run.")
    else:
        outcomes = plan.apply(conn)
        for outcome, name in outcomes:
            click.echo(f"{outcome:9} {printable(name)}")
        counts = Counter(outcome for outcome, _ in outcomes)
        _tell(f"Jobs: {', '.join(f'{count} {outcome}' for outcome, count in counts.items()) or 'none to import'}.")
    for line in plan.advice:
        _tell(line)


@click.group("import")
def import_() -> None:
    """Bring jobs over from pg_cron or a crontab."""


@import_.command("pg-cron")
@dsn_option
@click.option("--from", "source_dsn", metavar="DSN", help="The database that has pg_cron. Default: the same one.")
@click.option("--database", metavar="NAME", help="Copy the jobs that ran in this database. Default: pgwake's own.")
@click.option("--timezone", metavar="ZONE", help="The zone of the schedules. Default: cron.timezone.")
@click.option("--enable", is_flag=True, help="Enable the jobs that are active in pg_cron.")
@_dry_run_option
def from_pg_cron(
    dsn: str | None, source_dsn: str | None, database: str | None, timezone: str | None, enable: bool, dry_run: bool
) -> None:
    """Copy pg_cron's jobs, disabled, and print the steps to cut over.

    \b
    Examples:
      pgwake import pg-cron
      pgwake import pg-cron --from postgresql://postgres@localhost/postgres --dry-run
    """
    with connection.connect(dsn) as target, connection.connect(source_dsn or dsn) as source:
        schema.require_current(applied_migrations(target))
        plan = pg_cron.plan(source, target, database=database, timezone=timezone, enable=enable)
        _carry_out(target, plan, dry_run)


@import_.command("crontab")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@dsn_option
@click.option("--system/--no-system", default=None, help="Whether the file has a user column, as /etc/crontab does.")
@click.option(
    "--timezone", metavar="ZONE", help="The zone of the schedules, unless CRON_TZ says. Default: this host's."
)
@click.option("--name", metavar="LABEL", help="What the jobs' names start with. Default: from the host and the path.")
@click.option("--prune", is_flag=True, help="Remove the jobs of lines that have left the file.")
@_dry_run_option
def from_crontab(
    file: str, dsn: str | None, system: bool | None, timezone: str | None, name: str | None, prune: bool, dry_run: bool
) -> None:
    """Make a shell job of each line of a crontab. FILE may be - for standard input.

    \b
    Examples:
      crontab -l | pgwake import crontab - --name alice
      pgwake import crontab /etc/cron.d/backup --system --prune
      pgwake import crontab jobs.cron --name jobs --timezone Europe/Berlin --dry-run
    """
    path = Path(file) if file != "-" and Path(file).is_file() else None
    if name is not None and not crontab_names.LABEL.fullmatch(name):
        raise click.BadParameter("write 1 to 60 letters, digits, dots, hyphens or underscores.", param_hint="--name")
    if prune and not path and not name:
        raise click.UsageError("--prune cannot tell which crontab a pipe holds. Give --name, as on its first import.")
    with connection.connect(dsn) as conn:
        schema.require_current(applied_migrations(conn))
        try:
            with click.open_file(file, "rb") as stream:
                table = crontab_file.read(stream, system=bool(system))
            crontab_secrets.refuse(table)  # first, since another message might quote one
            if system is None:
                crontab.refuse_user_column(table, path)
            if not timezone:
                timezone = host.timezone()
                _tell(f"Schedules are read in this host's time zone, {timezone}. --timezone sets another.")
            label = name or crontab_names.label(path)
            plan = crontab.plan(conn, table, label=label, label_was_given=bool(name), timezone=timezone, prune=prune)
        except OSError as error:
            raise Error(f"cannot read {printable(file)}: {error.strerror}.") from None
        except Error as error:
            raise Error(f"{printable(str(error))} Nothing was imported.") from None
        _carry_out(conn, plan, dry_run)
