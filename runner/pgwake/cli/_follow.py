"""The loop of `pgwake runs --follow`, which outlasts its connection and ends when its reader does."""

import os
import select
import stat
import sys
import time
from collections.abc import Iterator

import psycopg

from pgwake.cli import _query
from pgwake.cli._history import Follower
from pgwake.database import connection
from pgwake.errors import ConnectionFailed, from_database

_POLL_SECONDS = 1


def _sleep() -> None:
    """Wait for the next poll. A pipe is watched meanwhile, or `| head` would hang until another run ended."""
    if not stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode):
        time.sleep(_POLL_SECONDS)
        return
    pipe = select.poll()
    pipe.register(sys.stdout, select.POLLERR | select.POLLHUP)
    if pipe.poll(_POLL_SECONDS * 1000):
        raise BrokenPipeError


def batches(follower: Follower, dsn: str | None) -> Iterator[list[_query.Row]]:
    """Yields runs as they end, for ever."""
    failing = False
    while True:
        try:
            with connection.connect(dsn) as conn:
                while True:
                    runs = follower.poll(conn)
                    if failing:
                        _query.remark("Connected again.")
                        failing = False
                    yield runs
                    if not follower.is_behind:
                        _sleep()
        except (ConnectionFailed, psycopg.Error) as error:
            if isinstance(error, psycopg.Error) and not (isinstance(error, psycopg.OperationalError) or conn.broken):
                raise
            if not failing:
                cause = from_database(error) if isinstance(error, psycopg.Error) else error
                _query.remark(f"Cannot read the runs, and will keep trying: {cause}")
                failing = True
        _sleep()
