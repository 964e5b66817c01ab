"""The `pgwake` command. Each subcommand is imported only when it is used, which keeps the runner small."""

import importlib
import pkgutil
import sys

import click
import psycopg

from pgwake.errors import Error, from_database

# Each public module here defines the subcommand of its name. A keyword, such as import, takes a trailing underscore.
_MODULES = {module.name.rstrip("_"): module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_"}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if not (name := _MODULES.get(cmd_name)):
            return None
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{name}"), name)
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="pgwake")
def pgwake() -> None:
    """A job scheduler that lives in plain PostgreSQL."""


def main() -> None:
    try:
        pgwake(prog_name="pgwake")
    except psycopg.Error as error:
        sys.exit(f"pgwake: {from_database(error)}")
    except Error as error:
        sys.exit(f"pgwake: {error}")
