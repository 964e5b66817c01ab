"""Flags that can be set in the environment, as PGWAKE_CONCURRENCY sets --concurrency."""

import difflib
import os
import shlex
from typing import Any

import click
from click.core import ParameterSource

from pgwake.errors import Error, printable

# The Python interface reads these two as well, so they are read further down.
_READ_ELSEWHERE = {"PGWAKE_DSN", "PGWAKE_PING"}


class _Words(click.types.StringParamType):
    """A repeatable flag's type. Its variable has commas or spaces between the values, which may be quoted."""

    def __init__(self, variable: str) -> None:
        self._variable = variable

    def split_envvar_value(self, rv: str) -> list[str]:
        words = shlex.shlex(rv, posix=True)
        words.whitespace += ","
        words.whitespace_split = True
        words.commenters = ""
        try:
            return list(words)
        except ValueError:
            raise click.BadParameter(
                "a quote is not closed, or a backslash ends it.", param_hint=self._variable
            ) from None


def _variable(option: click.Parameter) -> str:
    return "PGWAKE_" + option.opts[0].removeprefix("--").replace("-", "_").upper()


def _is_from_variable(ctx: click.Context, option: click.Parameter) -> bool:
    return ctx.get_parameter_source(option.name or "") is ParameterSource.ENVIRONMENT


def _warn_of_misspellings(known: list[str]) -> None:
    """Other commands and shell jobs have variables of their own, so only a near miss is worth a word."""
    for name in sorted(os.environ.keys() - known):
        if name.startswith("PGWAKE_") and (meant := difflib.get_close_matches(name, known, 1, cutoff=0.9)):
            click.echo(f"pgwake: warning: {printable(name)} is not read. Did you mean {meant[0]}?", err=True)


class EnvironmentCommand(click.Command):
    """A command that also reads each flag from its variable. Its errors name the variables, but not their values."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # In a shell job, PGWAKE_DATABASE says where that job came from, and is not meant for a runner that it starts.
        ignored = _READ_ELSEWHERE | ({"PGWAKE_DATABASE"} if "PGWAKE_RUN_ID" in os.environ else set())
        for option in self.params:
            option.envvar = None if _variable(option) in ignored else _variable(option)
            if option.multiple:
                option.type = _Words(_variable(option))
        try:
            return super().parse_args(ctx, args)
        except click.BadParameter as error:
            if error.param and _is_from_variable(ctx, error.param):
                error.param_hint = _variable(error.param)
            raise

    def invoke(self, ctx: click.Context) -> Any:
        _warn_of_misspellings([_variable(option) for option in self.params])
        try:
            return super().invoke(ctx)
        except Error as error:
            if variables := [_variable(option) for option in self.params if _is_from_variable(ctx, option)]:
                raise type(error)(f"{error} (The environment sets {', '.join(variables)}.)") from None
            raise
