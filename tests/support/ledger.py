"""Jobs that write each of their effects to a table, and the audit of that table against the scheduler's history."""

from support.database import eventually

# A job's name is in its command, so that an effect does not depend on the scheduler to say whose it is.
_COMMAND = """format($$insert into public.ledger values (%%L, current_setting('wake.scheduled_for')::timestamptz,
                       current_setting('wake.run_id')::bigint); select pg_sleep(%%s)$$, name, %s::float8)"""

_AUDIT = {
    "an effect happened twice": "select job, scheduled_for from public.ledger group by 1, 2 having count(*) > 1",
    "an effect has no recorded success": """
        select job, scheduled_for, run_id from public.ledger
        except select job_name, scheduled_for, id from wake.runs where status = 'succeeded'""",
    "a recorded success has no effect": """
        select job_name, scheduled_for, r.id from wake.runs r join wake.jobs j on j.id = r.job_id
        where r.status = 'succeeded' and j.command like '%public.ledger%'
        except select job, scheduled_for, run_id from public.ledger""",
    "a slot made two occurrences": """
        select job_id, scheduled_for from wake.runs where cause = 'schedule' group by 1, 2 having count(*) > 1""",
    "a job overlapped itself": """
        select * from (select id, started_at, lag(finished_at) over (partition by job_id order by id) as free_at
                       from wake.runs) run
        where started_at < free_at""",
    "an occurrence was lost without a reason": """
        with owed as (
          select j.id, j.max_retries, slot from public.owed o join wake.jobs j using (name),
          generate_series(o.first_slot, coalesce(o.last_slot, o.first_slot), coalesce(o.period, '1 day')) slot)
        select id, slot from owed
        except select job_id, scheduled_for from wake.runs where status = 'succeeded'
        except select r.job_id, r.scheduled_for from wake.runs r join wake.jobs j on j.id = r.job_id
               where r.attempt > j.max_retries and r.error is not null
                 and exists (select from wake.events e
                             where e.job_id = r.job_id and e.event = 'gave_up' and e.at >= r.finished_at)""",
}


class Ledger:
    def __init__(self, db):
        self.db = db
        db.execute(
            "create table if not exists public.ledger (job text, scheduled_for timestamptz, run_id bigint);"
            "create table if not exists public.owed ("
            "  name text, first_slot timestamptz, period interval, last_slot timestamptz)"
        )

    def add(self, prefix, count, *, over=0, lasting=0, every=None, kind="sql", max_retries=10):
        """Jobs whose first times are spread `over` some seconds. Those that recur owe a run for every slot."""
        self.db.execute(
            f"""with added as (
                  insert into wake.jobs (name, kind, command, args, schedule, next_due_at, misfire, max_retries,
                                         retry_delay)
                  select name, %s, case when %s then {_COMMAND} end, jsonb_build_object('lasting', %s::float8),
                         %s::int || ' seconds', wake.now() + make_interval(secs => %s::float8 * (n - 1) / %s), 'all',
                         %s, '20 ms'
                  from generate_series(1, %s::int) n, concat(%s::text, '-', n) name
                  returning name, next_due_at, schedule::interval)
                insert into public.owed select * from added""",
            *(kind, kind == "sql", lasting, lasting, every, over, count, max_retries, count, prefix),
        )

    def __len__(self):
        return self.db.value("select count(*) from public.ledger")

    def wait_for_more(self, count=1):
        wanted = len(self) + count
        eventually(lambda: len(self) >= wanted, 60)

    def wait_until_paid(self, seconds=90):
        """Until every one-off has ended, and so has every slot up to now."""
        self.db.execute("update public.owed set last_slot = wake.now() where period is not null")
        eventually(
            lambda: self.db.value(
                """select not exists (
                     select from wake.jobs j join public.owed o using (name)
                     where j.status in ('pending', 'running')
                       and (o.period is null or least(j.next_due_at, j._occurrence) <= o.last_slot))"""
            ),
            seconds,
        )

    def audit(self):
        """What went wrong, with some rows that show it."""
        findings = {fault: self.db.rows(query)[:5] for fault, query in _AUDIT.items()}
        return {fault: rows for fault, rows in findings.items() if rows}
