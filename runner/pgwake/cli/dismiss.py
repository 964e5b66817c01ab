"""`pgwake dismiss`"""

import click

from pgwake.cli import _job
from pgwake.cli._options import dsn_option, json_option


@click.command(cls=_job.JobCommand)
@click.argument("job")
@dsn_option
@json_option
def dismiss(job: str, dsn: str | None, as_json: bool) -> None:
    """Accept a job's failure, so that it is no longer failing.

    JOB is a name or an id. This also accepts the failures of its steps or children. Nothing runs.

    \b
    Examples:
      pgwake dismiss nightly-report
      pgwake dismiss 42 --json
    """
    _job.show_change(_job.change("dismiss", job, dsn), "Dismissed.", as_json)
