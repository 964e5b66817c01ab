"""`pgwake requeue`"""

import click

from pgwake.cli import _query
from pgwake.cli._options import dsn_option, json_option
from pgwake.errors import printable


@click.command()
@click.argument("job")
@dsn_option
@json_option
def requeue(job: str, dsn: str | None, as_json: bool) -> None:
    """Run a job now, ahead of all ordinary work.

    JOB is a name or an id. Its schedule does not move. This asks for the run, and does not wait for it.

    \b
    Examples:
      pgwake requeue nightly-report
      pgwake requeue 42 --json
    """
    with _query.transaction(dsn) as conn:
        conn.execute("select wake.requeue(%s::text)", [job])
        [answer] = _query.rows(conn, "select wake._job_id(%s) as job_id, wake.why(%s::text)", job, job)
    if as_json:
        _query.show_json(answer)
    else:
        _query.show(f"Requeued. {printable(answer['why'])}")
