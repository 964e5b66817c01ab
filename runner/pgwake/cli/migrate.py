"""`pgwake migrate`"""

import click

from pgwake.cli._options import dsn_option
from pgwake.database import connection
from pgwake.install import migrate as migrations


@click.command()
@dsn_option
@click.option("--check", is_flag=True, help="Change nothing, and exit 1 if anything is pending.")
@click.option("--pg-cron", is_flag=True, help="Also install schema cron, with pg_cron's functions and views.")
def migrate(dsn: str | None, check: bool, pg_cron: bool) -> None:
    """Install or upgrade schema wake, in one transaction.

    \b
    Examples:
      pgwake migrate --dsn postgresql://app@localhost/app
      pgwake migrate --check
    """
    with connection.connect(dsn) as conn:
        if check:
            migrations.check(conn, pg_cron=pg_cron)
        else:
            for name in migrations.migrate(conn, pg_cron=pg_cron):
                click.echo(f"Applied {name}.")
    click.echo("Schemas wake and cron are up to date." if pg_cron else "Schema wake is up to date.")
