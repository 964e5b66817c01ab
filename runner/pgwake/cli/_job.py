"""What the subcommands that take a JOB share: reading the argument, finding the job, and changing it."""

import re
from typing import LiteralString

import click

from pgwake.cli import _query
from pgwake.errors import printable

# Events and history outlive a job, so one that is gone is looked for there. The last call raises the error.
_FIND = """
select coalesce(
  wake._job_id(job, missing_ok => true),
  (select job_id from wake.events where job_name = job and event = 'deleted' order by at desc, id desc limit 1),
  (select job_id from wake.events where job_id = number limit 1),
  (select job_id from wake.runs where job_id = number limit 1),
  (select max(job_id) from wake.runs where job_name = job),
  wake._job_id(job)) as id
from (select %s::text, %s::bigint offset 0) given (job, number)"""

# The lock keeps a runner from changing the row between the two reads. Cancelling a pass or a waiting step leaves
# the row as it was, and marks the steps that are not to run, so those are counted too. So are the steps with
# an error, which dismissing their root clears.
_ROW = """
select pg_catalog.to_jsonb(j) - 'updated_at' - '_written_in' as job,
       (select count(*) from wake.flow(j.id) member join wake._pass_steps s using (job_id)
        where s.skip_reason is not null) as cancelled_steps,
       (select count(*) from wake.flow(j.id) member join wake.jobs step on step.id = member.job_id
        where step.last_error is not null) as failed_steps
from wake.jobs j where id = %s for no key update"""


class JobCommand(click.Command):
    """A command whose JOB may be a negative id, which click would otherwise read as an option."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [param for param in self.params if isinstance(param, click.Option)]
        takes_a_value = {flag for option in options if not option.is_flag for flag in option.opts}
        if "--" not in args:
            for place, word in enumerate(args):
                if re.fullmatch("-[0-9]+", word) and (place == 0 or args[place - 1] not in takes_a_value):
                    return super().parse_args(ctx, [*args[:place], *args[place + 1 :], "--", word])
        return super().parse_args(ctx, args)


def find(conn: _query.Connection, job: str) -> int:
    """The id of the job with this name or id, even if it has been deleted."""
    is_id = re.fullmatch("-?[0-9]{1,19}", job) and -(2**63) <= int(job) < 2**63
    job_id: int = _query.rows(conn, _FIND, job, job if is_id else None)[0]["id"]
    return job_id


def change(function: LiteralString, job: str, dsn: str | None) -> _query.Row:
    """Call one of the SQL functions that manage a job. Returns job_id, why (afterwards) and changed."""
    with _query.transaction(dsn) as conn:
        job_id = _query.rows(conn, "select wake._job_id(%s) as id", job)[0]["id"]
        before = _query.rows(conn, _ROW, job_id)
        conn.execute(f"select wake.{function}(%s::text)", [job])
        changed = _query.rows(conn, _ROW, job_id) != before
        [answer] = _query.rows(conn, "select wake.why(%s::text)", job)
    return {"job_id": job_id, "why": answer["why"], "changed": changed}


def show_change(answer: _query.Row, done: str, as_json: bool) -> None:
    if as_json:
        _query.show_json(answer)
    else:
        _query.show(f"{done if answer['changed'] else 'Nothing changed.'} {printable(answer['why'])}")
