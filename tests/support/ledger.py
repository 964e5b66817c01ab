"""Jobs that write each of their effects to a table, and the audit of that table against the scheduler's history."""

from support.database import eventually

# A job's name is in its command, so that an effect does not depend on the scheduler to say whose it is.
# A job that lasts for NULL seconds is a single statement.
_COMMAND = """format($$insert into public.ledger values (%%L, current_setting('wake.scheduled_for')::timestamptz,
                       current_setting('wake.run_id')::bigint)%%s$$, name, '; select pg_sleep(' || %s::float8 || ')')"""

# For each queue, the most runs that it has had at one time.
MOST_AT_ONCE = """
    select queue, max(running) as most from (
      select j.queue, sum(edge.change) over (partition by j.queue order by edge.at, edge.change) as running
      from wake.runs r join wake.jobs j on j.id = r.job_id,
      lateral (values (r.started_at, 1), (r.finished_at, -1)) edge (at, change)) counted
    group by 1"""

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
    "a step did not run exactly once in a pass": """
        select step.name, pass.scheduled_for from wake.jobs step cross join unnest(step.after) parent
        join (select distinct job, scheduled_for from public.ledger) pass on pass.job = parent
        where (select count(*) from wake.runs r
               where (r.job_id, r.scheduled_for, r.cause) = (step.id, pass.scheduled_for, 'after')) <> 1
           or (step.name, pass.scheduled_for) not in (select job, scheduled_for from public.ledger)""",
    "a step started before a parent had succeeded in the same pass": """
        select r.id, parent from wake.runs r join wake.jobs j on j.id = r.job_id, unnest(j.after) parent
        where not exists (select from wake.runs p
                          where (p.job_name, p.status) = (parent, 'succeeded') and p.finished_at <= r.started_at
                            and (p.scheduled_for = r.scheduled_for or not j.args ? 'flow'))""",
    "two passes overlapped": """
        select * from (select flow, scheduled_for, min(r.id) as first_run,
                              lag(max(r.id)) over (partition by flow order by min(r.id)) as last_run_before
                       from wake.runs r join wake.jobs j on j.id = r.job_id, jsonb_extract_path(j.args, 'flow') flow
                       where flow is not null group by 1, 2) pass
        where first_run < last_run_before""",
    "a flow's slots ran out of order": """
        select * from (select r.id, scheduled_for, lag(scheduled_for) over (partition by j.id order by r.id) as before
                       from wake.runs r join wake.jobs j on j.id = r.job_id
                       where j.args ? 'flow' and cause = 'schedule') run
        where scheduled_for < before""",
    "a limit was exceeded": f"""
        select * from ({MOST_AT_ONCE}) seen join wake.queues q on q.name = seen.queue where most > max_running""",
    "two jobs with one key overlapped": """
        select * from (select r.job_id, min(started_at) as started_at,
                              lag(max(finished_at)) over (partition by dedupe_key order by r.job_id) as free_at
                       from wake.runs r join wake.jobs j on j.id = r.job_id
                       where dedupe_key is not null group by dedupe_key, r.job_id) job
        where started_at < free_at""",
    "an enqueue was lost": """
        select * from public.enqueued e
        where (select min(started_at) > e.at and bool_or(status = 'succeeded') from wake.runs r
               where r.job_id = e.job_id) is not true""",
}


def shown(evidence):
    """What went wrong, with some of the rows that show it."""
    return {fault: rows[:5] for fault, rows in evidence.items() if rows}


def findings(db, audit):
    """Runs an audit: for each thing that may go wrong, a query for the rows that would show it."""
    return shown({fault: db.rows(query) for fault, query in audit.items()})


class Ledger:
    def __init__(self, db):
        self.db = db
        db.execute(
            "create table if not exists public.ledger (job text, scheduled_for timestamptz, run_id bigint);"
            "create table if not exists public.owed ("
            "  name text, first_slot timestamptz, period interval, last_slot timestamptz);"
            "create table if not exists public.enqueued (job_id bigint, at timestamptz)"
        )

    def add(self, prefix, count, *, over=0, lasting=0, every=None, kind="sql", max_retries=10, queue="default"):
        """Jobs whose first times are spread `over` some seconds. Those that recur owe a run for every slot."""
        self.db.execute(
            f"""with added as (
                  insert into wake.jobs (name, kind, command, args, schedule, next_due_at, misfire, max_retries,
                                         retry_delay, queue)
                  select name, %s, case when %s then {_COMMAND} end, jsonb_build_object('lasting', %s::float8),
                         %s::int || ' seconds', wake.now() + make_interval(secs => %s::float8 * (n - 1) / %s), 'all',
                         %s, '20 ms', %s
                  from generate_series(1, %s::int) n, concat(%s::text, '-', n) name
                  returning name, next_due_at, schedule::interval)
                insert into public.owed select * from added""",
            *(kind, kind == "sql", lasting, lasting, every, over, count, max_retries, queue, count, prefix),
        )

    def add_flow(self, prefix, *, lasting, queue, every=1):
        """A root, two steps and their join. Every slot gets a pass, with retries enough to succeed."""
        flow = {"root": [], "left": ["root"], "right": ["root"], "join": ["left", "right"]}
        for name, parents in flow.items():
            self.db.execute(
                f"""select wake.schedule(name, %s, {_COMMAND}, after => %s, args => %s, queue => %s, priority => 1,
                                         max_retries => 100, retry_delay => '20 ms', misfire => 'all')
                    from concat(%s::text) name""",
                *(None if parents else f"{every} seconds", lasting, [f"{prefix}-{parent}" for parent in parents]),
                *({"flow": prefix}, queue, f"{prefix}-{name}"),
            )

    def enqueue_with_key(self, key, *, lasting):
        self.db.execute(
            """insert into public.enqueued
               select wake.enqueue(%s, dedupe_key => %s, max_retries => 100, retry_delay => '20 ms'), wake.now()""",
            *(f"select pg_sleep({lasting})", key),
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

    def wait_until_flows_and_keys_rest(self, seconds=90):
        """Lets no further pass begin, and waits for those under way and for the jobs with a key."""
        self.db.execute("update wake.jobs set schedule = '@manual' where args ? 'flow' and after is null")
        eventually(
            lambda: self.db.value(
                """select not exists (
                     select from wake.jobs j, wake.flow(j.id) member
                     where (j.schedule = '@manual' or j.dedupe_key is not null) and member.state <> 'succeeded')"""
            ),
            seconds,
        )

    def audit(self):
        return findings(self.db, _AUDIT)
