"""Jobs that follow jobs: passes, run_when, resuming, cancelling, and flows of one-offs."""

import pytest
from psycopg.errors import InvalidParameterValue, ObjectNotInPrerequisiteState

from support.database import utc
from support.flows import drain, names, problems, skips, states, step, why

TWO = utc("2027-01-05 02:00")


@pytest.fixture
def etl(db, clock):
    """etl -> orders, users -> report, at the moment of its first slot."""
    db.execute("select wake.schedule('etl', '0 2 * * *', 'select 1', max_retries => 0)")
    step(db, "orders", "etl")
    step(db, "users", "etl")
    step(db, "report", "orders", "users")
    clock.set(TWO)


def test_a_pass_runs_each_step_once_after_its_parents(db, clock, etl):
    assert set(states(db, "report").values()) == {"waiting"}
    [root] = db.scan()
    assert db.scan() == []
    clock.advance("10 minutes")
    db.finish(root)
    assert states(db, "etl") == {"etl": "succeeded", "orders": "due", "users": "due", "report": "waiting"}
    assert db.rows("select name, cause, lane from wake.due") == [("orders", "after", 2), ("users", "after", 2)]

    orders, users = db.scan()
    db.finish(users)
    assert db.scan() == [] and 'it waits for "orders"' in why(db, "report")
    db.finish(orders)
    [report] = db.sweep()

    assert (report.name, report.cause, report.scheduled_for, report.attempt) == ("report", "after", TWO, 1)
    assert db.sweep() == [] and problems(db) == []
    assert db.rows("select name, after, started_at, finished_at from wake.flow('users')")[::3] == [
        ("etl", None, TWO, clock.now),
        ("report", ["orders", "users"], clock.now, clock.now),
    ]
    assert db.rows("select status, next_due_at from wake.jobs where name = 'report'") == [("pending", None)]
    assert db.column("select distinct state from wake.job_status") == ["waiting"]
    assert "waits for the next pass" in why(db, "report")


def test_a_step_waits_for_its_parents_retries(db, clock, etl):
    db.execute("update wake.jobs set max_retries = 1 where name = 'orders'")
    assert drain(db, failing={"orders"}) == ["etl", "orders", "users"]
    assert states(db, "etl")["orders"] == "retrying"

    clock.advance("10 seconds")
    assert drain(db) == ["orders", "report"]


@pytest.mark.parametrize(
    ("failing", "ran", "skipped"),
    [
        (set(), ["report", "tidy"], ["page"]),
        ({"orders"}, ["page", "tidy"], ["report"]),
        ({"report"}, ["report", "page", "tidy"], []),
    ],
)
def test_run_when_looks_at_everything_upstream(db, etl, failing, ran, skipped):
    step(db, "page", "report", run_when="failed")
    step(db, "tidy", "report", run_when="always")

    assert drain(db, failing) == ["etl", "orders", "users", *ran]
    assert list(skips(db)) == skipped
    assert "report" not in skipped or skips(db)["report"] == 'its parent "orders" failed'


def test_a_skip_is_neither_success_nor_failure(db, etl):
    step(db, "page", "report", run_when="failed")
    db.execute("select wake.pause('users')")
    assert "each pass skips it" in db.notices[-1]
    db.scan(0)
    [problem] = db.rows("select * from wake.problems")
    assert (problem.job_name, problem.problem) == ("report", "blocked")

    assert drain(db) == ["etl", "orders"]
    assert skips(db)["users"] == "it is disabled" and set(skips(db)) == {"users", "report", "page"}
    db.execute(problem.hint)
    assert problems(db) == []


@pytest.mark.parametrize("when", ["due", "retrying", "running"])
def test_a_disabled_step_is_skipped_even_if_it_was_due_or_retrying(db, etl, when):
    db.execute("update wake.jobs set max_retries = 3, priority = 1 where name = 'orders'")
    db.sweep()
    runs = db.scan(1) if when != "due" else []
    if when == "retrying":
        db.finish(runs.pop(), "boom")

    db.execute("select wake.pause('orders')")
    for run in runs:
        db.finish(run, "boom")

    assert drain(db) == ["users"]
    assert states(db, "etl") == {"etl": "succeeded", "orders": "skipped", "users": "succeeded", "report": "skipped"}


def test_mondays_success_never_combines_with_tuesdays(db, clock, etl):
    assert drain(db, failing={"users"}) == ["etl", "orders", "users"]
    clock.advance("1 day")
    assert drain(db, failing={"orders"}) == ["etl", "orders", "users"]


@pytest.mark.parametrize("by_requeue", [False, True])
def test_the_root_waits_for_its_pass_to_end(db, clock, etl, by_requeue):
    db.sweep()
    orders, users = db.scan(lease="1 year")
    if by_requeue:
        db.execute("select wake.requeue('etl')")
    clock.advance("1 hour" if by_requeue else "50 hours")

    assert db.scan() == db.rows("select * from wake.due") == []
    assert db.value("select wake.next_scan_in() > '1 hour'")
    assert ("etl", "blocked") in problems(db) and ("etl", "overdue") not in problems(db)
    assert 'its last pass has not ended, and waits for "orders", "users"' in why(db, "etl")

    db.finish(orders)
    db.finish(users)
    assert drain(db) == ["report", "etl", "orders", "users", "report"]


def test_cancelling_the_root_ends_the_pass_at_any_point(db, clock, etl):
    step(db, "tidy", "report", run_when="always")
    db.sweep()
    [orders] = db.scan(1)

    db.execute("select wake.cancel('etl')")

    assert db.heartbeat(orders) == [orders.run_id] and db.scan() == []
    assert skips(db) == dict.fromkeys(["users", "report", "tidy"], "the pass was cancelled")
    db.finish(orders, "stopped")
    assert drain(db) == [] and states(db, "etl")["orders"] == "cancelled"
    clock.advance("1 day")
    assert len(drain(db)) == 5


@pytest.mark.parametrize("when", ["running", "retrying"])
def test_cancelling_the_root_itself_skips_every_step(db, clock, etl, when):
    db.execute("update wake.jobs set max_retries = 3 where name = 'etl'")
    step(db, "page", "etl", run_when="failed")
    [run] = db.scan()
    if when == "retrying":
        db.finish(run, "boom")
    db.execute("select wake.cancel('etl')")
    db.finish(run, "stopped")

    assert drain(db) == [] and states(db, "etl")["etl"] == "cancelled"
    clock.advance("1 day")
    assert len(drain(db)) == 4


def test_a_requeue_in_place_of_the_roots_retry_starts_a_new_pass(db, etl):
    db.execute("update wake.jobs set max_retries = 3 where name = 'etl'")
    step(db, "page", "etl", run_when="failed")
    db.sweep(error="boom")

    db.execute("select wake.requeue('etl')")

    assert drain(db) == ["etl", "orders", "users", "report"]


@pytest.mark.parametrize(("name", "ran"), [("orders", ["users", "page"]), ("report", ["orders", "users"])])
def test_a_cancelled_step_counts_as_a_failure_only_if_it_was_to_run(db, clock, etl, name, ran):
    step(db, "page", "report", run_when="failed")
    db.sweep()

    db.execute("select wake.cancel(%s)", name)

    assert drain(db) == ran
    clock.advance("1 day")
    assert drain(db) == ["etl", "orders", "users", "report"]


def test_requeuing_a_step_resumes_the_latest_pass(db, clock, etl):
    with pytest.raises(ObjectNotInPrerequisiteState, match="has not had a pass"):
        db.execute("select wake.requeue('orders')")
    db.sweep()
    with pytest.raises(ObjectNotInPrerequisiteState, match="has not been decided"):
        db.execute("select wake.requeue('report')")
    drain(db, failing={"orders"})
    assert 'In its latest pass, "orders" did not succeed' in why(db, "etl")
    clock.advance("1 day")

    db.execute("select wake.requeue('orders')")

    runs = db.sweep() + db.sweep()
    assert [(r.name, r.cause, r.scheduled_for) for r in runs] == [("orders", "requeue", TWO), ("report", "after", TWO)]
    assert drain(db)[0] == "etl"


@pytest.mark.parametrize("error", [None, "boom"])
def test_what_follows_a_requeued_step_is_decided_again_once_its_run_has_ended(db, etl, error):
    db.execute("update wake.jobs set max_retries = 3 where name = 'report'")
    db.sweep()
    db.sweep()
    [report] = db.scan()

    db.execute("select wake.requeue('orders')")
    assert drain(db) == ["orders"]
    db.finish(report, error)

    [again] = db.sweep()
    assert (again.name, again.cause, again.attempt) == ("report", "after", 1) and drain(db) == []


def test_a_step_that_is_added_during_a_pass_joins_the_next(db, clock, etl):
    db.sweep()
    orders, users = db.scan()
    db.finish(users)
    with db.conn.transaction():
        db.execute("update wake.jobs set after = '{clean,users}' where name = 'report'")
        step(db, "clean", "orders")
    assert db.scan() == [] and '"clean" joins the next pass' in db.notices[-1]

    db.finish(orders)
    assert drain(db) == []
    assert skips(db) == {"report": 'its parent "orders" was deleted or replaced during the pass'}
    clock.advance("1 day")
    assert drain(db) == ["etl", "orders", "users", "clean", "report"]


def test_a_pass_survives_a_deleted_step_a_rename_and_pruning(db, clock, etl):
    db.execute("update wake.settings set retention = '0'")
    db.sweep()
    orders, users = db.scan(lease="1 year")
    db.execute("update wake.jobs set name = 'sales' where name = 'orders'")
    with db.conn.transaction():
        db.execute("select wake.unschedule('users')")
        db.execute("update wake.jobs set after = array_remove(after, 'users') where name = 'report'")
    db.finish(users)
    clock.advance("1 hour")
    db.execute("delete from wake.history")
    assert db.scan() == []

    db.finish(orders)
    assert (drain(db), states(db, "etl")) == ([], {"etl": "succeeded", "sales": "succeeded", "report": "skipped"})
    assert db.value("select after from wake.jobs where name = 'report'") == ["sales"]
    clock.advance("1 day")
    assert drain(db) == ["etl", "sales", "report"]


def test_two_parents_that_end_at_the_same_moment_start_their_step_once(db, etl):
    db.sweep()
    orders, users = db.scan()
    one, other = db.connect(), db.connect()

    with one.conn.transaction(), other.conn.transaction():
        one.execute("select wake.succeed(%s)", orders.run_id)
        other.execute("select wake.succeed(%s)", users.run_id)

    assert db.value("select wake.next_scan_in()").total_seconds() == 0
    assert drain(db) == ["report"]


def test_a_locked_step_holds_up_neither_its_parent_nor_its_sibling(db, etl):
    user = db.connect()
    with user.conn.transaction():
        user.execute("select from wake.jobs where name = 'orders' for update")
        assert drain(db) == ["etl", "users"]
    assert drain(db) == ["orders", "report"]


def test_an_open_edit_of_a_step_does_not_hold_up_the_start_of_a_pass(db, etl):
    user = db.connect()
    drain(db)
    db.execute("select wake.requeue('etl')")
    with user.conn.transaction():
        user.execute("update wake.jobs set command = 'select 2' where name = 'report'")
        assert drain(db) == ["etl", "orders", "users"]
    assert drain(db) == ["report"]


def test_a_last_step_that_was_deleted_past_the_triggers_does_not_hold_the_root(db, clock, etl):
    db.execute("set session_replication_role = replica; delete from wake.jobs where name = 'report'")
    db.execute("reset session_replication_role")
    for _ in range(2):
        assert drain(db) == ["etl", "orders", "users"]
        clock.advance("1 day")


def test_a_step_that_a_trigger_refuses_is_a_problem_and_stops_no_other(db, clock, etl):
    db.execute("alter table wake.jobs add constraint no_orders check (name <> 'orders' or next_due_at is null)")
    assert drain(db) == ["etl", "users"]
    assert problems(db) == [("orders", "cannot_run")]

    db.execute("alter table wake.jobs drop constraint no_orders")
    clock.advance("10 seconds")
    assert drain(db) == ["orders", "report"]


def test_a_sweep_follows_a_pass_to_its_end(db):
    db.execute("select wake.schedule('root', '@manual', 'select 1')")
    for parent, name in zip(["root", "a", "b"], "abc", strict=True):
        step(db, name, parent)
    db.execute("select wake.requeue('root')")

    db.execute("call wake.work()")

    assert db.column("select job_name from wake.runs order by id") == ["root", "a", "b", "c"]


def test_a_manual_job_has_no_slots_and_runs_when_requeued(db, clock):
    job = db.insert(name="by-hand", schedule=" @MANUAL ")
    copy = db.insert_without_triggers(schedule="@Manual")
    for _ in range(2):
        clock.advance("1 year")
        assert db.scan() == [] and problems(db) == []
    assert "runs only when requeued" in why(db, "by-hand")
    assert db.rows("select * from wake.next_slots('@manual')") == db.rows("select * from wake.upcoming()") == []

    job.update(execute_at=clock.now)
    copy.update(next_due_at=clock.now)
    assert len(drain(db)) == 2
    assert (job.schedule, job.status, job.next_due_at, copy.next_due_at) == ("@manual", "pending", None, None)


@pytest.fixture
def merge(db, clock):
    """Three chunks, and a merge that follows them by id."""
    db.execute("select wake.enqueue('select 1', name => 'chunk' || n, max_retries => 0) from generate_series(1, 3) n")
    db.execute("select wake.enqueue('select 1', name => 'merge', after => array_agg(id::text)) from wake.jobs")


def test_a_one_off_may_follow_many_roots(db, merge):
    assert db.rows("select status, next_due_at from wake.jobs where name = 'merge'") == [("pending", None)]
    assert drain(db) == ["chunk1", "chunk2", "chunk3", "merge"]

    db.execute("select wake.enqueue('select 1', name => 'late', after => '{merge}')")
    assert db.column("select name from wake.due") == ["late"]


def test_a_skipped_one_off_ends_cancelled_and_a_requeue_upstream_reopens_it(db, merge):
    db.execute("select wake.enqueue('select 1', name => 'mail', after => '{merge}')")
    db.execute("select wake.enqueue('select 1', name => 'page', after => '{merge}', run_when => 'failed')")
    assert drain(db, failing={"chunk2"})[3:] == ["page"]
    assert db.column("select status from wake.jobs where name in ('merge', 'mail')") == ["cancelled"] * 2
    assert 'its parent "chunk2" failed' in why(db, "merge")

    db.execute("select wake.requeue('chunk2')")

    assert drain(db) == ["chunk2", "merge", "mail"]


def test_a_disabled_one_off_waits_and_blocks_what_follows(db, merge):
    db.execute("select wake.enqueue('select 1', name => 'mail', after => '{merge}'), wake.pause('merge')")
    assert len(drain(db)) == 3 and problems(db) == [("mail", "blocked")]
    with pytest.raises(ObjectNotInPrerequisiteState, match="still waits"):
        db.execute("select wake.requeue('mail')")

    db.execute("select wake.resume('merge')")
    assert drain(db) == ["merge", "mail"]


def test_a_parent_is_not_pruned_before_its_steps_have_ended(db, clock):
    parent = db.insert()
    child = db.insert(after=[str(parent.id)], enabled=False)
    db.sweep()
    clock.advance("15 days")
    db.scan()
    assert parent.status == "succeeded"

    child.update(enabled=True)
    assert len(db.sweep()) == 1
    for _ in range(3):
        clock.advance("15 days")
        db.scan()
    for table in ("jobs", "_flow_jobs", "_flow_links", "_flow_work", "_passes", "_pass_steps", "_pass_links"):
        assert db.value(f"select count(*) from wake.{table}") == 0


def test_a_one_off_step_that_has_ended_holds_no_parent(db, merge):
    with pytest.raises(InvalidParameterValue, match='cannot be deleted, since step "merge" follows it'):
        db.execute("select wake.unschedule('chunk1')")
    drain(db)
    db.execute("select wake.unschedule('chunk1')")
    db.execute("select wake.requeue('chunk2')")
    assert drain(db) == ["chunk2"] and problems(db) == []


def test_more_steps_than_one_look_takes_are_all_decided(db, clock):
    db.insert(name="parent")
    db.execute("insert into wake.jobs (command, after) select 'select 1', '{parent}' from generate_series(1, 2500)")

    runs = []
    while batch := db.scan(5000):
        db.execute("select wake.finish_many(%s::bigint[])", [run.run_id for run in batch])
        runs += batch
    assert len(set(names(runs))) == 2 and len(runs) == 2501
