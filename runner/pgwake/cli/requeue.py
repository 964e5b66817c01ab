"""`pgwake requeue`"""

import click

from pgwake.cli import _job, _query, _waiting
from pgwake.cli._options import dsn_option, json_option
from pgwake.errors import printable


@click.command(cls=_job.JobCommand)
@click.argument("job")
@dsn_option
@_waiting.wait_options
@json_option
def requeue(job: str, dsn: str | None, wait: bool, timeout: float | None, as_json: bool) -> None:
    """Run a job now, ahead of all ordinary work.

    JOB is a name or an id. Its schedule does not move.

    \b
    Examples:
      pgwake requeue nightly-report
      pgwake requeue 42 --wait --json
    """
    _waiting.check_timeout(timeout, wait)
    answer = _job.change("requeue", job, dsn)
    if not as_json:
        _query.show(f"Requeued. {printable(answer['why'])}")
    if wait:
        _waiting.wait_and_exit(dsn, answer["job_id"], timeout, {} if as_json else None)
    elif as_json:
        _query.show_json({"job_id": answer["job_id"], "why": answer["why"]})
