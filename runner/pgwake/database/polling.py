"""Asks the database the same question until the answer is yes, and outlasts a lost connection."""

import contextlib
import math
import time
from collections.abc import Callable
from typing import Any

import psycopg

from pgwake.database import connection
from pgwake.errors import ConnectionFailed, from_database

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0  # seconds


def until(
    dsn: str | None,
    timeout: float | None,
    is_over: Callable[[psycopg.Connection[Any]], bool],
    tell: Callable[[str], None],
    subject: str,
) -> None:
    """Returns when `is_over` says so, or when the time is up. `tell` hears when `subject` cannot be seen."""
    began = time.monotonic()
    deadline = began + (math.inf if timeout is None else timeout)
    conn: psycopg.Connection[Any] | None = None
    is_disconnected = False
    with contextlib.ExitStack() as cleanup:
        while True:
            try:
                conn = conn or cleanup.enter_context(contextlib.closing(connection.connect(dsn)))
                has_ended = is_over(conn)
            except (ConnectionFailed, psycopg.Error) as error:
                if not (conn is None or conn.broken or isinstance(error, psycopg.OperationalError)):
                    raise
                if not is_disconnected:
                    cause = from_database(error) if isinstance(error, psycopg.Error) else error
                    tell(f"Cannot see {subject}, and will keep trying: {cause}")
                cleanup.close()
                conn, is_disconnected, has_ended = None, True, False
            else:
                if is_disconnected:
                    tell("Connected again.")
                is_disconnected = False
            now = time.monotonic()
            if has_ended or now >= deadline:
                return
            time.sleep(min(max(_FIRST_PAUSE, (now - began) / 10), _LONGEST_PAUSE, deadline - now))
