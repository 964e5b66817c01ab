"""Shorthands for tests of flows."""


def step(db, name, *parents, run_when="succeeded"):
    query = "select wake.schedule(%s, after => %s, command => 'select 1', run_when => %s, max_retries => 0)"
    return db.value(query, name, list(parents), run_when)


def names(runs):
    return [run.name for run in runs]


def drain(db, failing=()):
    """Runs all that is or becomes due, and returns the names in the order in which they started."""
    started = []
    while runs := db.scan():
        started += names(runs)
        for run in runs:
            db.finish(run, "boom" if run.name in failing else None)
    return started


def states(db, job):
    return dict(db.rows("select name, state from wake.flow(%s)", job))


def skips(db):
    return dict(db.rows("select job_name, detail from wake.events where event = 'skipped' order by id"))


def problems(db):
    return db.rows("select job_name, problem from wake.problems")


def why(db, job):
    return db.value("select wake.why(%s)", job)


def overtake_a_failed_pass(db):
    """The step "load" of the flow "daily" fails for 1 January, in a backfill that goes on with the 2nd."""
    db.insert(name="daily", schedule="@daily")
    step(db, "load", "daily")
    db.execute("select wake.backfill('daily', '2027-01-01Z', '2027-01-03Z')")
    db.sweep(), db.sweep(error="boom"), drain(db)
