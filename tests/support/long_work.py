"""Runs SQL jobs one step at a time, as docs/protocol.md has a runner do it."""

import psycopg


def begin(session, run):
    """Runs the command in a transaction, which is left open."""
    session.execute("begin")
    session.execute(
        "select set_config('wake.run_id', %s::text, true) || set_config('wake.scheduled_for', %s::text, true)",
        *(run.run_id, run.scheduled_for),
    )
    session.execute(run.command)


def commit(session, run):
    session.execute(f"select wake.succeed({run.run_id}); commit")


def perform(db, run):
    try:
        begin(db, run)
        commit(db, run)
    except psycopg.Error as error:
        db.execute("rollback")
        if (error.sqlstate, error.diag.schema_name) == ("P0004", "wake"):
            db.execute("select wake.finish(%s, ending => %s)", run.run_id, error.diag.message_detail)
        else:
            db.finish(run, error.diag.message_primary)
    db.scan(0)


def turn(db, max_jobs=10):
    """One scan, and its runs."""
    runs = db.scan(max_jobs)
    for run in runs:
        perform(db, run)
    return runs


def settle(db):
    """Runs all that is or becomes due."""
    runs = []
    while more := turn(db, 100):
        runs += more
        assert len(runs) < 1000
    return runs


def statuses(job):
    return [run.status for run in job.runs]


def state(job):
    return job.db.value("select state from wake.job_status where job_id = %s", job.id)


def counting_to(limit, delay="0"):
    """A command that adds one number to the table `done` in each run."""
    return f"""
        insert into done select coalesce(wake.last_checkpoint()::int, 0) + 1;
        select wake.continue_from(to_jsonb(n), '{delay}')
        from coalesce(wake.last_checkpoint()::int + 1, 1) n where n < {limit}"""
