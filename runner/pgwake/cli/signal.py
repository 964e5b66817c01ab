"""`pgwake signal`"""

import sys

import click

from pgwake.cli import _job, _query
from pgwake.cli._options import dsn_option, json_option
from pgwake.errors import printable

_SIGNAL = "select wake.signal(%s::text, %s::jsonb, %s, %s::timestamptz) as counted"


@click.command(cls=_job.JobCommand)
@click.argument("job")
@dsn_option
@click.option("--result", metavar="JSON", help="The result that the gate succeeds with.")
@click.option("--error", metavar="TEXT", help="Reject: the gate fails with this error.")
@click.option("--scheduled-for", metavar="TIME", help="The slot that this is for. The gate refuses any other.")
@json_option
def signal(
    job: str, dsn: str | None, result: str | None, error: str | None, scheduled_for: str | None, as_json: bool
) -> None:
    """Approve or reject at a gate.

    JOB is the name or id of a job of the kind wake.gate. The exit status is 1 if the signal does not count, because
    the gate has had one already, or has timed out.

    \b
    Examples:
      pgwake signal approve
      pgwake signal approve --result '{"version": 7}' --scheduled-for '2027-01-04 02:00Z'
      pgwake signal approve --error 'the totals are wrong'
    """
    with _query.transaction(dsn) as conn:
        [answer] = _query.rows(conn, _SIGNAL, job, result, error, scheduled_for)
        [about] = _query.rows(conn, "select wake._job_id(%s) as job_id, wake.why(%s::text)", job, job)
    if as_json:
        _query.show_json(about | answer)
    else:
        done = "Signalled." if answer["counted"] else "Too late: this signal does not count."
        _query.show(f"{done} {printable(about['why'])}")
    sys.exit(0 if answer["counted"] else 1)
