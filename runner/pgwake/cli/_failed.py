"""`pgwake retry --failed`"""

import sys

from pgwake.cli import _query
from pgwake.errors import printable

# With --error, a cause is shown by the error of a job that matches, since the cause's latest error may not.
_CAUSES = """
select coalesce(min(split_part(left(j.last_error, 1000), chr(10), 1)) filter (where given.error is not null),
                f.error) as error,
       f.kind, f.queue, count(*) as jobs, array_agg(j.id order by j.id) as job_ids
from (select %s::text[], %s::text) given (queues, error), wake.failures f, unnest(f.job_ids) listed (id),
     lateral (select * from wake.jobs where id = listed.id offset 0) j
where (given.queues is null or f.queue = any(given.queues))
  and (given.error is null or strpos(lower(j.last_error), lower(given.error)) > 0) and wake._can_be_retried(j)
group by f.job_ids[1], f.error, f.kind, f.queue
order by count(*) desc, min(j.id)"""

_UNDER_WAY = """
select count(*) from (select %s::text[], %s::text) given (queues, error), wake.jobs j
where j.last_error is not null and wake._is_failing(j) and not wake._can_be_retried(j)
  and (given.queues is null or j.queue = any(given.queues))
  and (given.error is null or strpos(lower(j.last_error), lower(given.error)) > 0)"""

_STILL_FAILED = """
select j.id from unnest(%s::bigint[]) listed (id) join wake.jobs j using (id)
where wake._is_failing(j) and wake._can_be_retried(j) order by j.id"""

# One job speaks for all of its kind and queue, or for all of them while the scheduler is paused.
_SAY_WHAT_HOLDS = """
select wake._say_what_holds(j, concat('job ', j.id, %s::text, case when jobs > 1 then ', like ' || jobs - 1 ||
                                      case when jobs = 2 then ' other' else ' others' end end))
from (select min(j.id) as id, count(*) as jobs
      from unnest(%s::bigint[]) listed (id) join wake.jobs j using (id)
      group by case when not (select paused from wake.settings) then array[j.kind, j.queue] end) alike
join wake.jobs j using (id)"""


def _jobs(count: int) -> str:
    return f"{count} job{'s' * (count != 1)}"


def _show(answer: _query.Row, is_filtered: bool) -> None:
    for cause in answer["causes"]:
        line = f"{_jobs(cause['jobs'])} of kind {cause['kind']} in queue {cause['queue']}: {cause['error']}"
        _query.show(printable(line))
    if not answer["causes"]:
        _query.show("No failed job matches." if is_filtered else "There is nothing to try again.")
    elif answer["dry_run"]:
        _query.show(f"Would requeue {_jobs(answer['retried'])}. Nothing was changed.")
    else:
        _query.show(f"Requeued {_jobs(answer['retried'])}.")


def retry_failed(dsn: str | None, queues: tuple[str, ...], error: str | None, dry_run: bool, as_json: bool) -> None:
    with _query.transaction(dsn) as conn:
        conn.execute("set local jit = off")
        causes = _query.rows(conn, _CAUSES, list(queues) or None, error)
        job_ids = [job_id for cause in causes for job_id in cause["job_ids"]]
        answer: _query.Row = {"retried": len(job_ids), "refused": 0, "refusal": None}
        left = []
        under_way = _query.rows(conn, _UNDER_WAY, list(queues) or None, error)[0]["count"]
        if not dry_run:
            [answer] = _query.rows(conn, "select * from wake._retry_all(%s::bigint[])", job_ids)
            left = [row["id"] for row in _query.rows(conn, _STILL_FAILED, job_ids)]
        conn.execute(_SAY_WHAT_HOLDS, [" would be requeued" if dry_run else " is requeued", list({*job_ids} - {*left})])
    answer |= {"dry_run": dry_run, "causes": causes}
    if as_json:
        _query.show_json(answer)
    else:
        _show(answer, is_filtered=bool(queues or error))
    if under_way:
        _query.remark(f"Left out {_jobs(under_way)} whose next attempt is under way, or about to start.")
    if answer["refused"]:
        sys.exit(printable(f"pgwake: could not requeue {_jobs(answer['refused'])}. The first was {answer['refusal']}"))
    if left:  # such as a step that failed in an earlier pass than the latest
        _query.remark(f"A retry does not apply to {_jobs(len(left))}. For what to do instead: pgwake why {left[0]}")
