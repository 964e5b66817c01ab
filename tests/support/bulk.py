"""Fills a database quickly, past the triggers, with the rows that they would have made."""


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
