"""Fills a database quickly. Where it can, it writes past the triggers the rows that they would have made."""


def add_jobs(db, count, **columns):
    """Recurring jobs named job1 and up, due tomorrow. A column is given as SQL, in which n counts the rows."""
    columns = {
        "name": "'job' || n",
        "schedule": "n % 60 || ' ' || n / 60 % 24 || ' * * *'",
        "command": "'select 1'",
        "next_due_at": "wake.now() + interval '1 day'",
    } | columns
    with db.conn.transaction():
        db.execute("set local session_replication_role = replica")
        db.execute(
            f"""insert into wake.jobs ({", ".join(columns)})
                select {", ".join(columns.values())} from generate_series(1, {count}) n"""
        )


def add_history(db):
    """One successful run for each job, spread over the last day."""
    db.execute(
        """insert into wake.history (job_id, job_name, scheduled_for, started_at, finished_at, attempt, status, cause,
                                     runner, owner)
           select id, name, ran, ran, ran + interval '1 s', 1, 'succeeded', 'schedule', 'bulk', owner
           from wake.jobs, (select wake.now() - interval '1 min', max(id) from wake.jobs) bounds (latest, last_id),
                lateral (select latest - interval '1 day' * (1 - id::float8 / last_id)) t (ran)"""
    )


def add_fan_in(db, count, kind="sql"):
    """One-offs, and one more that follows them all."""
    db.execute(
        """with chunks as (select wake.enqueue('select 1', kind => %s) as id from generate_series(1, %s))
           select wake.enqueue('select 1', kind => %s, after => array_agg(id::text)) from chunks""",
        kind,
        count,
        kind,
    )


def add_chain(db, count, kind="sql"):
    """One-offs, each of which follows the one before."""
    db.execute(
        """with recursive chain (id, n) as (
             select wake.enqueue('select 1', kind => %s), 1
             union all
             select wake.enqueue('select 1', kind => %s, after => array[id::text]), n + 1 from chain where n < %s)
           select count(*) from chain""",
        kind,
        kind,
        count,
    )


def add_jobs_in_a_full_queue(db, count):
    """Due one-offs in the queue "full", whose only place is taken."""
    db.execute("insert into wake.queues (name, max_running) values ('full', 1)")
    add_jobs(db, count, schedule="null", queue="'full'", next_due_at="wake.now() - interval '1 day'")
    [_] = db.scan(lease="1 day")


def add_jobs_behind_a_parent(db, count):
    """One-offs that follow a job which is running. These go through the triggers, which link them."""
    parent = db.insert()
    [_] = db.scan(lease="1 day")
    for done in range(0, count, 50_000):
        steps = "insert into wake.jobs (command, after) select 'select 1', %s from generate_series(1, %s)"
        db.execute(steps, [str(parent.id)], min(50_000, count - done))


def add_finished_one_offs(db, count, **columns):
    """One-offs that have succeeded, each with its run. Each has passed through the index of its lane."""
    add_jobs(db, count, **{"name": "null", "schedule": "null", "next_due_at": "wake.now()"} | columns)
    with db.conn.transaction():
        db.execute("set local session_replication_role = replica")
        db.execute(
            """with done as (
                 update wake.jobs
                 set status = 'succeeded', next_due_at = null, last_executed_at = created_at,
                     last_succeeded_at = created_at
                 where id > (select max(id) from wake.jobs) - %s returning *)
               insert into wake.history (job_id, job_name, scheduled_for, started_at, finished_at, attempt, status,
                                         cause, runner, owner)
               select id, name, created_at, created_at, created_at, 1, 'succeeded', 'schedule', 'bulk', owner
               from done""",
            count,
        )


def add_resuming_jobs(db, count, kind):
    """One-offs that have snoozed until tomorrow. Of the kind wake.gate, they are open gates."""
    now = "wake.now()"
    add_jobs(
        *(db, count),
        **{"name": "null", "schedule": "null", "kind": f"'{kind}'", "next_due_at": now, "_occurrence": now},
        **{"_phase": "'snoozed'", "_cause": "'schedule'", "_is_long": "true", "_retry_at": f"{now} + '1 day'"},
    )
    db.execute(
        """insert into wake._progress (job_id, slot, run_id, wakes_at, snoozes, snoozed_since, deadline, runs)
           select id, _occurrence, id, _retry_at, 1, _occurrence, _retry_at, 1
           from wake.jobs where _phase = 'snoozed'"""
    )
