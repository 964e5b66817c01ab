"""The wait of `pgwake backfill --wait`. It says how far the backfill has come, and why it is not moving."""

from dataclasses import dataclass

from pgwake.cli import _query, _table
from pgwake.cli._waiting import Stall
from pgwake.database import polling
from pgwake.errors import Error, printable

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
        self._stall = Stall()

    def wait(self, dsn: str | None, timeout: float | None) -> None:
        """Returns when the backfill is over or the time is up."""
        if self.progress.left:
            polling.until(dsn, timeout, self._is_over, _query.remark, "the backfill")

    def _is_over(self, conn: _query.Connection) -> bool:
        with _query.snapshot(conn):
            conn.execute("select pg_catalog.set_config('timezone', %s, true)", [self._queued["timezone"]])
            found = _query.rows(conn, _PROGRESS, self._queued["asked_at"], self._queued["job_id"])
            if not found:
                raise Error("the job was deleted before its backfill was seen to end. See its runs with: pgwake runs")
            [row] = found
            if not row["is_ours"]:
                raise Error("this backfill is over, but another has replaced its counts. See: pgwake runs")

            before, self.progress = self.progress, Progress(row["total"], row["ended"], row["failed"], row["dropped"])
            if not self.progress.left:
                return True
            if self.progress != before:
                failed = f", {row['failed']} failed" if row["failed"] else ""
                slot = f"; now at {_table.time(row['next_slot'])}" if row["next_slot"] else ""
                _query.remark(f"{row['ended']} of {row['total']} ended{failed}{slot}")
            seen = (self.progress, row["current_id"], row["state"])
            if self._stall.is_time_to_explain(seen, row["state"] == "running"):
                [answer] = _query.rows(conn, "select wake.why(%s::bigint)", row["current_id"])
                _query.remark(f"Still waiting. {printable(answer['why'])}")
        return False
