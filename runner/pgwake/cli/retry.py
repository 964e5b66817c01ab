"""`pgwake retry`"""

import click

from pgwake.cli import _job, _query, _waiting
from pgwake.cli._options import dsn_option, json_option
from pgwake.errors import printable


@click.command(cls=_job.JobCommand)
@click.argument("job")
@dsn_option
@_waiting.wait_options
@json_option
def retry(job: str, dsn: str | None, wait: bool, timeout: float | None, as_json: bool) -> None:
    """Try what has failed again, for the same slot.

    JOB is a name or an id. For a job of a flow, this takes all failed steps of the pass. If nothing has failed, it
    does nothing.

    \b
    Examples:
      pgwake retry nightly-report
      pgwake retry fill-total --wait
    """
    _waiting.check_timeout(timeout, wait)
    with _query.transaction(dsn) as conn:
        [answer] = _query.rows(conn, "select wake._job_id(%s) as job_id, wake.retry(%s::text) as retried", job, job)
        answer |= _query.rows(conn, "select wake.why(%s::text)", job)[0]
    if not as_json:
        count = answer["retried"]
        done = f"Requeued {count} job{'s' * (count > 1)}." if count else "Nothing has failed."
        _query.show(f"{done} {printable(answer['why'])}")
    if wait:
        _waiting.wait_and_exit(dsn, answer["job_id"], timeout, answer if as_json else None)
    elif as_json:
        _query.show_json(answer)
