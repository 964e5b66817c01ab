"""Finds out whether connections pass through a transaction pooler, which shares sessions between clients."""

import asyncio
import contextlib
import secrets

from psycopg import sql

from pgwake.database.connection import Parameters
from pgwake.database.link import Link


async def is_proxied(link: Link) -> bool:
    """Whether there is a pooler, in any mode. A pooler makes up the process id that it gives its client."""
    [(pid,)] = await link.query("select pg_catalog.pg_backend_pid()")
    return bool(pid != link.info.backend_pid)


async def shares_sessions(parameters: Parameters) -> bool:
    """Sends a NOTIFY to an idle connection. It arrives only if that connection has a session to itself."""
    channel = sql.Identifier(f"wake_probe_{secrets.token_hex(8)}")
    listen, notify, unlisten = (
        sql.SQL(command).format(channel).as_bytes(None) for command in ("listen {}", "notify {}", "unlisten {}")
    )
    heard = asyncio.Event()
    with contextlib.closing(await Link.open(parameters)) as listener:
        await listener.query(listen)
        listener.on_news(lambda _: heard.set())
        listener.watch()
        with contextlib.closing(await Link.open(parameters)) as notifier:
            await notifier.query(notify)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(heard.wait(), 1)
        shared = not heard.is_set()
        await listener.query(unlisten)
    return shared
