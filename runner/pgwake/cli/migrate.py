"""`pgwake migrate`"""

import click

from pgwake import connection, schema
from pgwake import migrate as migrations
from pgwake.cli._options import dsn_option


@click.command()
@dsn_option
@click.option("--check", is_flag=True, help="Change nothing, and exit 1 if a migration is pending.")
def migrate(dsn: str | None, check: bool) -> None:
    """Install or upgrade schema wake, in one transaction.

    \b
    Examples:
      pgwake migrate --dsn postgresql://app@localhost/app
      pgwake migrate --check
    """
    with connection.connect(dsn) as conn:
        if check:
            applied = migrations.applied_migrations(conn)
            schema.refuse_newer(applied)
            schema.require_current(applied)
        else:
            for name in migrations.migrate(conn):
                click.echo(f"Applied {name}.")
    click.echo("Schema wake is up to date.")
