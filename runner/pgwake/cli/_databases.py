"""`--database` and `--all-databases`, for the subcommands that take them."""

import sys
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import click

from pgwake.cli import _query
from pgwake.cli._options import F
from pgwake.database import listing
from pgwake.database.survey import Survey
from pgwake.errors import Error

T = TypeVar("T")

PATIENCE = 20.0
"""The seconds that each database gets to answer."""

trust_option = click.option(
    "--trust-owner",
    "trust_owners",
    multiple=True,
    metavar="ROLE",
    help="With --all-databases: also take those whose schema wake belongs to this role. Repeatable.",
)


def database_options(command: F) -> F:
    named = click.option(
        "--database", "databases", multiple=True, metavar="NAME", help="A database on the server of --dsn. Repeatable."
    )
    every = click.option(
        "--all-databases", is_flag=True, help="Each database there whose schema wake belongs to a trusted role."
    )
    return named(every(command))


def are_chosen(names: Sequence[str], every: bool, trust_owners: Sequence[str]) -> bool:
    listing.check_choice(names, every)
    if trust_owners and not every:
        raise Error("--trust-owner says which databases --all-databases takes. Add that, or leave it out.")
    return bool(names) or every


class DatabaseResults(Generic[T]):
    """What a command has read from each database, by name. Without names, it reads all that are trusted."""

    def __init__(
        self, dsn: str | None, names: Sequence[str], trust_owners: Sequence[str], read: Callable[[_query.Connection], T]
    ) -> None:
        survey = Survey(dsn=dsn, patience=PATIENCE, trusted_owners=None if names else trust_owners)
        found = dict.fromkeys(names) if names else survey.list_databases()
        read_in = survey.read([name for name, reason in found.items() if not reason], read)
        self.found: dict[str, T] = {}
        self.failed: dict[str, Error] = {}
        self.skipped: dict[str, Error] = {}
        """Those that may have pgwake, but were left out."""
        for name in sorted(found):
            result = found[name] or read_in[name]
            if not isinstance(result, Error):
                self.found[name] = result
            elif not isinstance(result, listing.NotInstalled):
                (self.skipped if isinstance(result, listing.Skipped) else self.failed)[name] = result

    def report_skipped_and_failed(self) -> None:
        for name, reason in self.skipped.items():
            _query.remark(f"skipped {listing.about(name, reason)}")
        for name, error in self.failed.items():
            _query.remark(f"pgwake: {listing.about(name, error)}")
        if not (self.found or self.failed):
            sys.exit("pgwake: --all-databases found no database with pgwake in it that this role trusts.")
