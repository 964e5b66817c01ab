"""The wait of `pgwake backfill --wait`. It says how far the backfill has come, and why it is not moving."""

import contextlib
import math
import time
from dataclasses import dataclass

import psycopg

from pgwake.cli import _query, _table
from pgwake.database import connection
from pgwake.errors import ConnectionFailed, Error, from_database, printable

_POLL_SECONDS = 1.0
_EXPLAIN_AFTER = 3.0  # seconds for which a job may wait before we say why
_EXPLAIN_AFTER_WHILE_RUNNING = 60.0

# "current" is the job of the flow, if there is one, on which the backfill now depends.
_PROGRESS = """
select p.*, b.asked_at = %s::timestamptz as is_ours, coalesce(current.job_id, b.job_id) as current_id, current.state
from wake._backfills b
join wake.jobs j on j.id = b.job_id
cross join lateral wake._backfill_progress(b.job_id) p
left join lateral (select * from wake.flow(b.job_id)
                   where state not in ('waiting', 'disabled', 'succeeded', 'failed', 'cancelled', 'skipped')
                   order by state <> 'running', job_id limit 1) current on true
where b.job_id = %s"""


@dataclass(frozen=True)
class Progress:
    """Counts of slots. Those that have failed are among those that have ended."""

    total: int
    ended: int = 0
    failed: int = 0
    dropped: int = 0

    @property
    def succeeded(self) -> int:
        return self.ended - self.failed

    @property
    def left(self) -> int:
        return self.total - self.ended - self.dropped


class Watcher:
    def __init__(self, queued: _query.Row) -> None:
        self.progress = Progress(queued["slots"])
        self._queued = queued
        self._last_state: tuple[object, ...] = ()
        self._unchanged_since = self._explain_at = 0.0
        self._is_disconnected = False

    def wait(self, dsn: str | None, timeout: float | None) -> None:
        """Returns when the backfill is over or the time is up. A lost connection is made again."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        conn: _query.Connection | None = None
        with contextlib.ExitStack() as cleanup:
            while self.progress.left:
                try:
                    conn = conn or cleanup.enter_context(contextlib.closing(connection.connect(dsn)))
                    self._poll(conn)
                except (ConnectionFailed, psycopg.Error) as error:
                    self._note_lost_connection(error, is_broken=conn is None or conn.broken)
                    cleanup.close()
                    conn = None
                if not self.progress.left or time.monotonic() >= deadline:
                    return
                time.sleep(max(0, min(_POLL_SECONDS, deadline - time.monotonic())))

    def _note_lost_connection(self, error: ConnectionFailed | psycopg.Error, is_broken: bool) -> None:
        if not (is_broken or isinstance(error, psycopg.OperationalError)):
            raise error
        if not self._is_disconnected:
            cause = from_database(error) if isinstance(error, psycopg.Error) else error
            _query.remark(f"Cannot see the backfill, and will keep trying: {cause}")
        self._is_disconnected = True

    def _poll(self, conn: _query.Connection) -> None:
        with _query.snapshot(conn):
            conn.execute("select pg_catalog.set_config('timezone', %s, true)", [self._queued["timezone"]])
            found = _query.rows(conn, _PROGRESS, self._queued["asked_at"], self._queued["job_id"])
            if not found:
                raise Error("the job was deleted before its backfill was seen to end. See its runs with: pgwake runs")
            [row] = found
            if not row["is_ours"]:
                raise Error("this backfill is over, but another has replaced its counts. See: pgwake runs")
            if self._is_disconnected:
                _query.remark("Connected again.")
                self._is_disconnected = False

            before, self.progress = self.progress, Progress(row["total"], row["ended"], row["failed"], row["dropped"])
            if not self.progress.left:
                return
            if self.progress != before:
                failed = f", {row['failed']} failed" if row["failed"] else ""
                slot = f"; now at {_table.time(row['next_slot'])}" if row["next_slot"] else ""
                _query.remark(f"{row['ended']} of {row['total']} ended{failed}{slot}")
            if self._is_time_to_explain(row):
                [answer] = _query.rows(conn, "select wake.why(%s::bigint)", row["current_id"])
                _query.remark(f"Still waiting. {printable(answer['why'])}")

    def _is_time_to_explain(self, row: _query.Row) -> bool:
        """True once nothing has changed for a while, and then less and less often."""
        now = time.monotonic()
        state = (self.progress, row["current_id"], row["state"])
        if state != self._last_state:
            self._last_state, self._unchanged_since = state, now
            self._explain_at = now + (_EXPLAIN_AFTER_WHILE_RUNNING if row["state"] == "running" else _EXPLAIN_AFTER)
        if now < self._explain_at:
            return False
        self._explain_at = now + max(_EXPLAIN_AFTER_WHILE_RUNNING, now - self._unchanged_since)
        return True
