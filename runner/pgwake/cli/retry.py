"""`pgwake retry`"""

import click

from pgwake.cli import _job, _query, _waiting
from pgwake.cli._failed import retry_failed
from pgwake.cli._options import dsn_option, json_option
from pgwake.errors import printable


def _check_choice(job: str | None, failed: bool, wait: bool, error: str | None, **needs_failed: object) -> None:
    if failed and job is not None:
        raise click.UsageError("--failed takes every failing job. Leave out either that or JOB.")
    if failed and wait:
        raise click.UsageError("--wait follows one job. Leave it out, and watch with: pgwake runs --follow")
    if error == "":
        raise click.UsageError("--error is empty, so it would match every job. Give some text, or leave it out.")
    for name, value in {"error": error, **needs_failed}.items():
        if value and not failed:
            raise click.UsageError(f"--{name.replace('_', '-')} goes with --failed, in place of JOB.")
    if job is None and not failed:
        raise click.UsageError("Give a JOB, or --failed for every failing job.")


@click.command(cls=_job.JobCommand)
@click.argument("job", required=False)
@click.option("--failed", is_flag=True, help="Retry every failing job. They wait their turn among ordinary work.")
@click.option("--queue", "queues", multiple=True, metavar="NAME", help="With --failed: only this queue. Repeatable.")
@click.option("--error", metavar="TEXT", help="With --failed: only jobs whose error contains this, in any case.")
@click.option("--dry-run", is_flag=True, help="With --failed: show what would be retried, and change nothing.")
@dsn_option
@_waiting.wait_options
@json_option
def retry(
    job: str | None,
    failed: bool,
    queues: tuple[str, ...],
    error: str | None,
    dry_run: bool,
    dsn: str | None,
    wait: bool,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Try what has failed again, for the same slot.

    JOB is a name or an id. For a job of a flow, this takes all failed steps of the pass. If nothing has failed, it
    does nothing. With --failed, it exits 1 if any job was refused.

    \b
    Examples:
      pgwake retry nightly-report
      pgwake retry fill-total --wait
      pgwake retry --failed --queue mail --error 'connection refused' --dry-run
    """
    _check_choice(job, failed, wait, error, queue=queues, dry_run=dry_run)
    _waiting.check_timeout(timeout, wait)
    if failed:
        return retry_failed(dsn, queues, error, dry_run, as_json)
    with _query.transaction(dsn) as conn:
        [answer] = _query.rows(conn, "select wake._job_id(%s) as job_id, wake.retry(%s::text) as retried", job, job)
        answer |= _query.rows(conn, "select wake.why(%s::text)", job)[0]
    if not as_json:
        count = answer["retried"]
        done = f"Requeued {count} job{'s' * (count > 1)}." if count else "There is nothing to try again."
        _query.show(f"{done} {printable(answer['why'])}")
    if wait:
        _waiting.wait_and_exit(dsn, answer["job_id"], timeout, answer if as_json else None)
    elif as_json:
        _query.show_json(answer)
