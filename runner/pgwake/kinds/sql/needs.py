"""Finds out, before a command runs, whether it needs to run outside a transaction.

The other way to find out is a trial that PostgreSQL refuses. That repeats whatever a rollback cannot undo, such as
nextval() or dblink. So the runner reads the command and the procedures that it calls, and the database remembers a
refusal. When in doubt the answer is no, because only a transaction makes a job's effects happen exactly once.
"""

import functools
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import psycopg

from pgwake.kinds.sql.owners import Login
from pgwake.kinds.sql.statements import Statement, split, tokens

REFUSED = "this command needs that"

# Matched against a statement's tokens, joined by spaces. A quoted name or a string is there as its first character.
_NAME = r"\S+(?: \. \S+)*"
_NEVER_IN_A_TRANSACTION = re.compile(
    r"(vacuum|alter system|discard all|(?:create|drop) (?:database|tablespace))(?: |$)"
    r"|(?:create (?:unique )?index|drop index|reindex (?:\( [^)]*\) )?(?:index|table)) (concurrently) "
    r"|(reindex) (?:\( [^)]*\) )?(?:schema|database|system)(?: |$)"
    r"|(cluster)(?: verbose)?$"
    r"|(repack)(?: \( [^)]*\))?(?: using index)?$"
    r"|repack \( (?:[^)]* )?(concurrently) (?!false|off|0)"
    r"|alter database \S+ (set tablespace) "
    rf"|alter table .* detach partition {_NAME} (concurrently)$"
)
_MAY_BE_REFUSED = ("call", "do", "vacuum", "reindex", "cluster", "repack", "discard", "create", "alter", "drop")
_BEFORE_A_STATEMENT = (";", "begin", "then", "else", "loop")
_MOST_NESTING = 8
_MOST_PROCEDURES = 100

# PostgreSQL lets no procedure commit that is SECURITY DEFINER or has a SET clause.
_BODIES = b"""
select called.place, case when l.lanname = 'plpgsql' and not p.prosecdef and p.proconfig is null then p.prosrc end
from (values %b) called (place, schema, name)
join pg_catalog.pg_proc p on p.proname = called.name::name and p.prokind = 'p'
join pg_catalog.pg_namespace n on n.oid = p.pronamespace
join pg_catalog.pg_language l on l.oid = p.prolang
where case when called.schema is null then %b else n.nspname = called.schema::name end"""


class Procedure(NamedTuple):
    schema: str | None
    name: str


class Code(NamedTuple):
    """What a command, or the body of a procedure, does about transactions."""

    commits: bool
    calls: frozenset[Procedure]


class Script(NamedTuple):
    """What can be told from the text of a command alone."""

    statements: list[Statement]
    controls_transaction: bool
    reason: str | None
    """Why it needs to run outside a transaction, if that can be seen."""
    may_be_refused: bool
    calls: frozenset[Procedure]


def read(command: str, standard_strings: bool) -> Script:
    return _read_short(command, standard_strings) if len(command) < 2000 else _read(command, standard_strings)


def _read(command: str, standard_strings: bool) -> Script:
    statements = split(command, standard_strings)
    controls_transaction = any(each.controls_transaction for each in statements)
    reason = "the command has its own BEGIN, COMMIT or ROLLBACK" if controls_transaction else None
    suspects = [each for each in statements if each.head[0] in _MAY_BE_REFUSED]
    calls: set[Procedure] = set()
    for statement in suspects:
        if statement.head[0] in ("call", "do"):
            code = _read_code(_do_body(statement, standard_strings) or statement.text, standard_strings)
            calls |= code.calls
            if code.commits:
                reason = reason or "its DO block has a COMMIT or ROLLBACK"
        elif match := _NEVER_IN_A_TRANSACTION.match(
            " ".join(t for t, _, _ in tokens(statement.text, standard_strings))
        ):
            reason = reason or f"{match[match.lastindex or 0].upper()} needs that"
    return Script(statements, controls_transaction, reason, bool(suspects), frozenset(calls))


_read_short = functools.lru_cache(256)(_read)


def _do_body(statement: Statement, standard_strings: bool) -> str | None:
    """The code of a DO block, if that is PL/pgSQL."""
    parts = [statement.text[start:end] for _, start, end in tokens(statement.text, standard_strings)]
    rest = [part for part in parts[1:] if part.lower().strip("'\"") not in ("language", "plpgsql")]
    if statement.head[0] != "do" or len(rest) != 1:
        return None
    [quoted] = rest
    if quoted.startswith("$"):
        tag_length = quoted.find("$", 1) + 1
        return quoted[tag_length:-tag_length]
    return quoted[1:-1].replace("''", "'") if quoted.startswith("'") else None


def _read_code(code: str, standard_strings: bool) -> Code:
    commits = False
    calls = set()
    for first, rest in _starts_of_statements(code, standard_strings):
        if first != "call":
            commits |= rest[:1] == [";"] or rest[:2] in (["and", "chain"], ["and", "no"])
        elif "(" in rest[1:]:
            names = [
                part[1:-1].replace('""', '"') if part[0] == '"' else part for part in rest[: rest.index("(", 1) : 2]
            ]
            calls.add(Procedure(names[-2] if len(names) > 1 else None, names[-1]))
    return Code(commits, frozenset(calls))


def _starts_of_statements(code: str, standard_strings: bool) -> Iterator[tuple[str, list[str]]]:
    """Each COMMIT, ROLLBACK or CALL that starts a statement, with the few tokens after it."""
    words = [code[start:end] if token == '"' else token for token, start, end in tokens(code, standard_strings)]
    for place, word in enumerate(words):
        if word in ("commit", "rollback", "call") and (place == 0 or words[place - 1] in _BEFORE_A_STATEMENT):
            yield word, words[place + 1 : place + 7]


async def ask_database(login: Login, job_id: int, command: str, script: Script) -> str | None:
    """Why the command needs to run outside a transaction, going by its procedures and by its earlier runs."""
    session = login.session
    try:
        # A command that sets its own search_path may mean a procedure of any schema.
        if procedure := await _find_commit(login, script.calls, any_schema="search_path" in command.lower()):
            return f"procedure {procedure.name} has a COMMIT or ROLLBACK, or calls one that has"
        [(refused,)] = await session.query(
            _as_owner(login, b"select wake.needs_no_transaction(%d, %b)" % (job_id, session.literal(command)))
        )
    except psycopg.Error:  # such as an owner with no access to schema wake. A trial will tell.
        if session.closed:
            raise
        return None
    return REFUSED if refused else None


async def remember(login: Login, run_id: int) -> None:
    """Have the database remember that this run's command was refused. If that fails, the next run has a trial too."""
    try:
        await login.session.query(
            b"set transaction isolation level read committed, read write;"
            + _as_owner(login, b"select wake.remember_no_transaction(%d)" % run_id, with_settings=False)
        )
    except psycopg.Error:
        if login.session.closed:
            raise


def is_refusal(error: psycopg.Error, script: Script, codes: Collection[str]) -> bool:
    """Whether a command failed only because it ran in a transaction. `codes` are those of wake.refusal_codes()."""
    # A SET TRANSACTION that comes too late has such a code too. Outside a transaction it would silently do nothing.
    source = error.diag.source_function or ""
    if error.sqlstate not in codes or source.endswith("_check_hook") or source == "ImportSnapshot":
        return False
    # Only a procedure or a DO block can ever be allowed a COMMIT.
    is_commit = isinstance(error, psycopg.errors.InvalidTransactionTermination)
    return not is_commit or any(each.head[0] in ("call", "do") for each in script.statements)


def _as_owner(login: Login, query: bytes, with_settings: bool = True) -> bytes:
    settings = [each for each in login.settings if with_settings or each.startswith(b"role =")]
    return b"".join(b"set local %b;" % each for each in settings) + query


async def _find_commit(login: Login, calls: frozenset[Procedure], any_schema: bool) -> Procedure | None:
    """One of these procedures that commits. Where a name is overloaded, every procedure of that name must."""
    session = login.session
    overloads: dict[Procedure, list[Code]] = {}
    unread = set(calls)
    for _ in range(_MOST_NESTING):
        if not (batch := list(unread)[: _MOST_PROCEDURES - len(overloads)]):
            break
        names = b", ".join(
            b"(%d, %b::text, %b::text)" % (place, session.literal(each.schema), session.literal(each.name))
            for place, each in enumerate(batch)
        )
        query = _BODIES % (names, b"true" if any_schema else b"n.nspname = any(pg_catalog.current_schemas(true))")
        overloads |= {each: [] for each in batch}
        for place, body in await session.query(_as_owner(login, query)):
            overloads[batch[place]].append(_read_code(body or "", session.standard_strings))
        unread = {called for each in batch for code in overloads[each] for called in code.calls} - overloads.keys()

    committing: set[Procedure] = set()
    for _ in range(_MOST_NESTING):  # each round carries the answer from a procedure to those that call it
        committing = {
            procedure
            for procedure, codes in overloads.items()
            if codes and all(code.commits or code.calls & committing for code in codes)
        }
    return min(committing & calls, key=str, default=None)
