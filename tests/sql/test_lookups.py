"""Finished one-offs slow neither wake.problems nor the search for a job's runs. Cost is counted in blocks read."""

import pytest

from support.bulk import add_finished_one_offs, add_history, add_jobs

MANY = 30_000  # a full read of the jobs or of their runs then costs hundreds of blocks


def blocks(db, query):
    """Of the third call, since the first ones read the catalogs."""
    [plan] = [db.value(f"explain (analyze, buffers, format json) {query}") for _ in range(3)][-1]
    return plan["Plan"]["Shared Hit Blocks"] + plan["Plan"]["Shared Read Blocks"]


def blocks_added_by_one_offs(db, query, **columns):
    def cost(count):
        add_finished_one_offs(db, count, **columns)
        db.execute("vacuum analyze")
        return blocks(db, query)

    few = cost(1)
    return cost(MANY) - few


@pytest.mark.parametrize("name", ["null", "'one-off ' || gen_random_uuid()"])
@pytest.mark.parametrize(("runs", "ending"), [(5, ""), (5, "order by id desc"), (1000, "order by id desc limit 10")])
def test_a_jobs_runs_are_found_by_its_name_without_reading_other_runs(db, clock, name, runs, ending):
    add_jobs(db, 1)
    for _ in range(runs):
        add_history(db)
    db.execute("select wake.unschedule('job1')")
    query = f"select * from wake.runs where job_name = 'job1' {ending}"

    assert blocks_added_by_one_offs(db, query, name=name) < 20
    assert len(db.rows(query)) == min(runs, 10)


@pytest.mark.parametrize("name", ["null", "'one-off ' || gen_random_uuid()"])
def test_a_healthy_database_is_checked_without_reading_finished_one_offs(db, clock, name):
    add_jobs(db, 20)
    db.scan()

    assert blocks_added_by_one_offs(db, "table wake.problems", name=name) < 60
    assert db.rows("table wake.problems") == []


def test_problems_are_listed_without_reading_finished_one_offs(db, clock):
    db.insert(max_retries=0)
    db.sweep(error="no", kinds=["sql"])
    db.insert(kind="unserved")
    db.insert(next_due_at=clock.now)
    db.insert(name="parent", schedule="@daily", misfire="skip")
    db.insert(after=["parent"])
    db.insert_without_triggers(schedule="nonsense")
    clock.advance("5 minutes")
    db.scan(0, kinds=["sql"])

    assert blocks_added_by_one_offs(db, "table wake.problems") < 150
    assert set(db.column("select problem from wake.problems")) == {"failing", "no_runner", "invalid_schedule"}


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        ("status = 'failed', last_error = 'no'", "failing"),
        ("status = 'done'", "unscheduled"),
        ("schedule = '@daily'", "unscheduled"),
        ("status = 'cancelled', execute_at = wake.now()", "unscheduled"),
        ("_run_id = 7, _phase = 'running', _cause = 'schedule', _occurrence = created_at", "stale"),
    ],
)
def test_a_finished_job_that_is_a_problem_is_found_among_the_others(db, clock, edit, problem):
    add_finished_one_offs(db, 3_000)
    assert db.rows("table wake.problems") == []

    db.execute(f"set session_replication_role = replica; update wake.jobs set {edit} where id = 7; analyze")

    assert db.rows("select job_id, problem from wake.problems") == [(7, problem)]


def test_an_ordinary_one_off_enters_neither_index(db, clock):
    entries = "select reltuples > 0 from pg_class where relname in ('history_by_name', 'jobs_finished_oddly')"
    db.insert()
    db.sweep(error="once")
    db.insert()
    db.insert(execute_at=clock.now)
    db.execute("select wake.cancel(wake.enqueue('select 1'))")
    clock.advance("1 hour")
    db.sweep()
    db.execute("reindex table wake.jobs; reindex table wake.history")
    assert db.column(entries) == [False, False]

    db.insert(name="named", max_retries=0)
    db.sweep(error="no")
    db.execute("reindex table wake.jobs; reindex table wake.history")
    assert db.column(entries) == [True, True]
