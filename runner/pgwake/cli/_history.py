"""Reads runs for `pgwake runs`: the latest, and then those that have ended since the last poll."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from typing import LiteralString

from pgwake.cli import _query

_LOWEST_ID, _HIGHEST_ID = -(2**63), 2**63 - 1
_BATCH = 500  # runs that one poll reads, each with its whole output
_START_WINDOW = 10_000  # the newest runs, among which a follower looks for gaps when it starts
_GAPS_KEPT = 1000

Range = tuple[int, int]
"""The first and the last of some consecutive run ids."""

_WANTED = """
select *, extract(epoch from finished_at) - extract(epoch from started_at) as seconds,
       (select j.kind from wake.jobs j where j.id = run.job_id) as kind
from wake.runs run
where (%s::bigint is null or job_id = %s)
  and (%s::text[] is null or status = any(%s))
  and (finished_at < %s::timestamptz) is not true"""

_ENDED = """
select run.id
from rows from (pg_catalog.unnest(%s::bigint[]), pg_catalog.unnest(%s::bigint[])) unseen (first, last),
     lateral (select id from wake.runs where id between first and last and finished_at is not null
              order by id limit %s) run
order by run.id limit %s"""

_LATEST_ENDED = "select id from wake.runs where finished_at is not null order by id desc limit %s"
_LIVE = "select id from wake.runs where finished_at is null"  # the planner leaves out history, which has no NULL there


@dataclass(frozen=True)
class Filter:
    """Which runs are wanted. None means any."""

    job_id: int | None = None
    statuses: list[str] | None = None
    since: str | None = None

    def select(self, conn: _query.Connection, rest: LiteralString, *values: object) -> list[_query.Row]:
        """The wanted runs, with their kind and their duration in seconds. `rest` continues the query's WHERE clause."""
        wanted = (self.job_id, self.job_id, self.statuses, self.statuses, self.since)
        runs = _query.rows(conn, f"{_WANTED} {rest}", *wanted, *values)
        for run in runs:
            run["duration"] = run.pop("seconds")
        return runs


def _ids(conn: _query.Connection, query: LiteralString, *values: object) -> list[int]:
    return sorted(run_id for (run_id,) in conn.execute(query, values))


def _within(ids: list[int], span: Range) -> list[int]:
    return ids[bisect_left(ids, span[0]) : bisect_right(ids, span[1])]


def _without(ranges: list[Range], ids: list[int]) -> list[Range]:
    left = []
    for first, last in ranges:
        for run_id in _within(ids, (first, last)):
            left.append((first, run_id - 1))
            first = run_id + 1
        left.append((first, last))
    return [(first, last) for first, last in left if first <= last]


class Follower:
    """Finds each run once, after it has ended.

    Neither the highest id nor the latest time can mark its place, because runs end and commit in any order. So it keeps
    the ranges of ids that it has not yet seen end. After runs 1, 2 and 4 have ended, those are 3, and 5 onwards.
    A poll costs one probe of the primary key for each range, however long the history is.
    """

    def __init__(self, wanted: Filter) -> None:
        self._wanted = wanted
        self._unseen: list[Range] = []
        self.is_behind = False
        """Whether the last poll left ended runs for the next."""

    def start(self, conn: _query.Connection, limit: int) -> list[_query.Row]:
        """The latest runs that have ended, newest first. Whatever ends after them is left for `poll`."""
        with _query.snapshot(conn):
            latest = self._wanted.select(conn, "and finished_at is not null order by id desc limit %s", limit)
            ended = _ids(conn, _LATEST_ENDED, _START_WINDOW)
            live = _ids(conn, _LIVE)
        first = ended[0] if len(ended) == _START_WINDOW else _LOWEST_ID
        older_live = [(run_id, run_id) for run_id in live if run_id < first]
        self._advance([*older_live, (first, _HIGHEST_ID)], ended, live)
        return latest

    def poll(self, conn: _query.Connection) -> list[_query.Row]:
        """The wanted runs that have ended since the last poll. If this raises, the next poll makes up for it."""
        firsts, lasts = [first for first, _ in self._unseen], [last for _, last in self._unseen]
        with _query.snapshot(conn):
            ended = _ids(conn, _ENDED, firsts, lasts, _BATCH, _BATCH)
            live = _ids(conn, _LIVE)
            runs = self._wanted.select(conn, "and id = any(%s::bigint[]) order by finished_at, id", ended)
        self.is_behind = len(ended) == _BATCH
        self._advance(self._unseen, ended, live)
        return runs

    def _advance(self, unseen: list[Range], ended: list[int], live: list[int]) -> None:
        self._unseen = _without(unseen, ended)
        if not self.is_behind:
            # A range with no live run is a gap. Its claim may be yet to commit, but most were rolled back or pruned,
            # and never fill. The oldest gaps are forgotten, so that polls do not grow slower for ever.
            gaps = [span for span in self._unseen if not _within(live, span)]
            self._unseen = sorted(set(self._unseen) - set(gaps[:-_GAPS_KEPT]))
