"""The cost of the engine's calls must not grow with its tables. It is counted in blocks read, never timed."""

import pytest

from support.blocks import blocks, blocks_of_one_call
from support.bulk import (
    add_chain,
    add_fan_in,
    add_history,
    add_jobs,
    add_jobs_behind_a_parent,
    add_jobs_in_a_full_queue,
)

MANY = 30_000  # a full read of any table or index then costs hundreds of blocks
YESTERDAY = "wake.now() - interval '1 day'"
CLAIM_AND_FINISH = "select count(*) from wake.finish_many(array(select run_id from wake.scan('test', 10, '{sql}')))"


@pytest.fixture(params=["fresh statistics", "plans made for empty tables"])
def fill(request, db, clock):
    for table in ("jobs", "history", "_leases"):
        db.execute(f"alter table wake.{table} set (autovacuum_enabled = off)")
    db.execute("vacuum analyze")
    for error in (None, "no") * 4:
        db.insert(max_retries=0)
        db.heartbeat(*db.sweep(error=error))
        db.execute("select wake.next_scan_in()")
    db.execute("select wake.schedule('early', '@yearly', 'select 1')")
    db.execute("select wake.why('early'); select wake.unschedule('early')")

    def fill(**columns):
        add_jobs(db, MANY, **columns)
        add_history(db)
        if request.param == "fresh statistics":
            db.execute("analyze")

    return fill


def test_an_idle_scan_reads_neither_the_jobs_of_the_future_nor_those_due_for_others(db, fill):
    fill(
        kind="case when n % 3 = 0 then 'other' else 'sql' end",
        queue="case when n % 3 = 1 then 'other' else 'default' end",
        next_due_at=f"case when n % 3 = 2 then wake.now() + interval '1 day' else {YESTERDAY} end",
    )

    assert blocks(db, "select * from wake.scan('test', 10, '{sql}', '{default}')") < 50
    assert blocks(db, "select * from wake.scan('test', 10, '{absent}')") < 50
    assert blocks(db, "select wake.next_scan_in()") < 60


def test_why_reads_no_other_job_and_is_not_planned_again(db, fill):
    fill()
    assert blocks(db, "select wake.why('job20000')") < 80

    notices = []
    db.conn.add_notice_handler(lambda notice: notices.append(notice.message_detail or ""))
    for _ in range(6):  # PostgreSQL keeps a plan from a statement's sixth call on
        db.execute("select wake.why('job20000')")
    db.execute("set debug_print_plan = on; set client_min_messages = log; select wake.why('job20000')")
    jobs = db.value("select 'wake.jobs'::regclass::oid")
    assert notices and not any(f":relid {jobs} " in plan for plan in notices)


def test_looking_for_new_owners_reads_only_the_jobs_that_are_new(db, fill):
    fill(next_due_at=YESTERDAY)
    known = db.value("select max(id) - 5 from wake.jobs")

    assert blocks(db, f"select wake.sql_owners(null, {known}, wake.now() + '1 minute')") < 30


def test_a_claim_and_its_results_cost_the_same_behind_any_backlog(db, fill):
    fill(next_due_at=YESTERDAY)
    assert blocks(db, CLAIM_AND_FINISH) < 700

    requeue = "select wake.finish(run_id) from (select wake.requeue('job20000') offset 0) r, wake.scan('test', 1)"
    assert blocks(db, requeue) < 250
    assert blocks(db, "select wake.succeed(run_id) from wake.scan('test', 1)") < 170


def test_runs_that_are_kept_for_ever_are_not_read_again_by_pruning(db, clock):
    add_jobs(db, 5_000, next_due_at="wake.now() + interval '1 year'")
    add_history(db)
    clock.advance("20 days")
    for _ in range(5):
        db.scan()
    db.execute("vacuum wake.history")

    assert db.value("select count(*) from wake.runs") == 5_000
    assert blocks(db, "select * from wake.scan('test')") < 50


@pytest.mark.parametrize(("add", "count"), [(add_jobs_in_a_full_queue, MANY), (add_jobs_behind_a_parent, 3_000)])
def test_a_scan_reads_no_job_that_is_held_back(db, clock, add, count):
    add(db, count)
    db.execute("vacuum analyze")

    assert blocks(db, "select * from wake.scan('test')") < 60
    assert blocks(db, "select wake.next_scan_in()") < 60
    other = db.insert()
    assert [run.job_id for run in db.scan()] == [other.id]


def test_one_parent_of_very_many_steps_makes_other_flows_no_dearer(db, clock):
    db.execute("create function link() returns void language plpgsql as 'begin set constraints all immediate; end'")
    db.execute("insert into wake._flow_links (parent_id, step_id) select 0, n from generate_series(1000, 200000) n")
    db.execute("vacuum analyze")

    for _ in range(3):
        with db.conn.transaction():
            add_chain(db, 2)
            linking = blocks_of_one_call(db, "select link()")

    assert linking < 400


def test_a_step_costs_as_much_to_link_however_many_its_parent_has_already(db, clock):
    db.execute("create function link() returns void language plpgsql as 'begin set constraints all immediate; end'")
    db.insert(name="parent")

    def cost(steps):
        with db.conn.transaction():
            db.execute(
                "insert into wake.jobs (command, after) select 'select 1', '{parent}' from generate_series(1, %s)",
                steps,
            )
            linking = blocks_of_one_call(db, "select link()") / steps
        db.execute("analyze")
        return linking

    first, _, later = cost(100), cost(8000), cost(100)

    assert later < 1.6 * first, (first, later)


@pytest.mark.parametrize("add", [add_fan_in, add_chain])
def test_a_job_of_a_large_flow_costs_as_much_to_link_and_to_end_as_one_of_a_small_flow(db, clock, add):
    db.execute("create function link() returns void language plpgsql as 'begin set constraints all immediate; end'")

    def cost(size):
        with db.conn.transaction():
            add(db, size)
            linking = blocks_of_one_call(db, "select link()") / size
        ending = blocks(db, "select wake.finish(run_id) from wake.scan('test', 1)")
        db.execute("update wake.jobs set enabled = false where next_due_at is not null")
        return linking, ending

    cost(10)
    small, large = cost(50), cost(500)

    # The margin is for indexes that gain a level. A read of the whole flow for each job would cost far more.
    assert 0 < large[0] < 1.6 * small[0] and 0 < large[1] < 1.6 * small[1], (small, large)
