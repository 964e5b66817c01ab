"""Clears away the invalid index that an earlier CREATE INDEX CONCURRENTLY has left, before it runs again."""

import asyncio
import itertools

from pgwake.kinds.sql.session import Session
from pgwake.kinds.sql.statements import Statement, tokens

_PAUSE = 1  # seconds


def names_in(statement: Statement, standard_strings: bool) -> tuple[str, str] | None:
    """The index and the table, as a CREATE INDEX CONCURRENTLY writes them. None for any other statement."""
    if statement.head[0] != "create" or ("index", "concurrently") not in (statement.head[1:3], statement.head[2:4]):
        return None
    before_columns = itertools.takewhile(
        lambda found: found[0] not in ("(", "using"), tokens(statement.text, standard_strings)
    )
    words = [statement.text[start:end] if token == '"' else token for token, start, end in before_columns]
    if "on" not in words:
        return None
    place = words.index("on")
    index, table = words[place - 1], "".join(word for word in words[place + 1 :] if word not in ("only", "*"))
    return None if index == "concurrently" else (index, table)


async def drop_if_invalid(session: Session, index: str, table: str) -> str | None:
    """Returns the name of the index that it has dropped. A build that is under way may yet succeed, so it waits."""
    query = b"select * from wake.invalid_index(%b, pg_catalog.to_regclass(%b))"
    while found := await session.query(query % (session.literal(index), session.literal(table))):
        [(qualified_name, is_being_built)] = found
        if not is_being_built:
            await session.query(b"drop index concurrently if exists " + qualified_name.encode())
            return str(qualified_name)
        await asyncio.sleep(_PAUSE)
    return None
