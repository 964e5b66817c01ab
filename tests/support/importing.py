"""Runs `pgwake import` in this process, which saves starting Python for each of many cases."""

from click.testing import CliRunner

from pgwake.cli.import_ import import_


def run_import(db, *arguments, input=None):
    """Raises pgwake.Error where the command would print it."""
    return CliRunner().invoke(import_, [*map(str, arguments), "--dsn", db.dsn], input=input, catch_exceptions=False)
