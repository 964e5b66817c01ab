"""`pgwake next`"""

import click

from pgwake.cli import _query, _table
from pgwake.cli._options import dsn_option, json_option, limit_option

_SLOTS = """
select slot, to_char(slot, 'Dy') as weekday
from wake.next_slots(%s, %s::int, coalesce(%s::text::timestamptz, wake.now()), %s) slot"""


@click.command()
@click.argument("schedule")
@dsn_option
@click.option("--timezone", default="UTC", metavar="ZONE", show_default=True, help="The schedule's IANA zone.")
@click.option("--after", metavar="TIME", help="Start from this time, read in that zone. Default: now.")
@limit_option(5, "slots")
@json_option
def next(schedule: str, dsn: str | None, timezone: str, after: str | None, limit: int, as_json: bool) -> None:
    """Say a schedule in English, and preview its next slots.

    Quote the schedule, or the shell will expand its stars. The English goes to standard error, so a pipe gets only
    the slots.

    \b
    Examples:
      pgwake next '*/15 9-17 * * MON-FRI' --timezone Europe/Berlin
      pgwake next 'every 90 seconds' -n 3 --after '2027-03-28 01:58'
    """
    with _query.transaction(dsn) as conn:
        conn.execute("select wake.next_slot('@daily', timezone => %s)", [timezone])  # it refuses a bad zone
        conn.execute("select pg_catalog.set_config('timezone', %s, true)", [timezone])
        slots = _query.rows(conn, _SLOTS, schedule, limit, after, timezone)
        words = _query.rows(conn, "select wake.describe(%s)", schedule)[0]["describe"]
    if as_json:
        _query.show_json([row["slot"] for row in slots])
    elif not slots:
        _query.remark("This schedule has no slots. A job that has it runs only when it is requeued.")
    else:
        _query.remark(f"Runs {words}:")
        _query.show("\n".join(f"{row['weekday']} {_table.time(row['slot'])}" for row in slots))
