"""`pgwake wait`"""

import click

from pgwake.cli import _job, _waiting
from pgwake.cli._options import dsn_option, duration_option, json_option


@click.command(cls=_job.JobCommand)
@click.argument("job")
@dsn_option
@duration_option("--timeout", None, "Stop waiting after this long. The job goes on, if it has a runner.")
@click.option("--run", is_flag=True, help="Also do this job's work, and no other job's.")
@click.option("--environment", metavar="NAME", help="With --run: must match wake.settings.environment, if that is set.")
@json_option
def wait(job: str, dsn: str | None, timeout: float | None, run: bool, environment: str | None, as_json: bool) -> None:
    """Show a job's progress until it is over.

    JOB is a name or an id. For a recurring job, this waits for the occurrence or the flow's pass that is due or under
    way. If there is none, the latest one counts.

    The exit status is 0 if the work succeeded, 1 if not, and 3 after --timeout.

    \b
    Examples:
      pgwake wait fill-total --timeout 2h
      pgwake wait fill-total --run
    """
    _waiting.wait_and_exit(dsn, job, timeout, {} if as_json else None, run, environment)
