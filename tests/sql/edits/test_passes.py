"""A step never runs without its parents, and a pass has the graph that it began with."""

import json

import pytest
from psycopg.errors import ObjectNotInPrerequisiteState

from support.blocks import blocks, blocks_of_one_call
from support.flows import drain, problems, skips, states


def deploy(db, **parents):
    jobs = [
        {"name": name, "command": "select 1"} | ({"after": after.split()} if after else {"schedule": "0 9 * * *"})
        for name, after in parents.items()
    ]
    db.execute("select wake.sync('app', %s::jsonb)", json.dumps(jobs))


@pytest.fixture
def flow(db, clock):
    deploy(db, root="", backup="root", purge="backup", report="purge")
    clock.set("2027-01-04 09:00Z")


@pytest.mark.parametrize("sweeps", [0, 1, 2], ids=["root runs", "backup runs", "purge is due"])
@pytest.mark.parametrize("stays", [False, True], ids=["deleted", "kept"])
def test_a_step_whose_parent_is_replaced_in_mid_pass_is_skipped(db, clock, flow, sweeps, stays):
    for _ in range(sweeps):
        db.sweep()
    live = db.scan() if sweeps < 2 else []

    deploy(db, root="", archive="root", purge="archive", report="purge", **{"backup": "root"} if stays else {})

    for run in live:
        db.finish(run)
    assert set(drain(db)) <= {"backup"}
    assert "was deleted or replaced during the pass" in skips(db)["purge"] and "report" in skips(db)
    clock.advance("1 day")
    assert [name for name in drain(db) if name != "backup"] == ["root", "archive", "purge", "report"]


def test_a_parent_that_is_added_or_taken_away_counts_from_the_next_pass(db, clock, flow):
    deploy(db, root="", backup="root", check="root", purge="backup check")
    db.sweep()
    backup, check = db.scan()

    deploy(db, root="", backup="root", check="root", audit="root", purge="backup")
    db.finish(backup)
    assert db.scan() == []
    deploy(db, root="", backup="root", check="root", audit="root", purge="backup check audit")
    db.finish(check)

    assert drain(db) == ["purge"]


def test_only_a_requeue_of_the_very_step_overrides_its_parents(db, flow):
    db.sweep()
    deploy(db, root="", backup="root", archive="root", purge="archive", report="purge")
    drain(db)

    db.execute("select wake.requeue('backup')")
    assert drain(db) == ["backup"]
    db.execute("select wake.requeue('purge')")
    assert drain(db) == ["purge", "report"]


@pytest.mark.parametrize("sweeps", [0, 1], ids=["root runs", "backup runs"])
def test_a_pass_goes_on_under_a_new_root(db, clock, flow, sweeps):
    for _ in range(sweeps):
        db.sweep()
    [live] = db.scan()

    deploy(db, first="", root="first", backup="root", purge="backup", report="purge")
    db.execute("select wake.requeue('first')")

    assert db.scan() == []
    db.finish(live)
    assert drain(db) == [*["backup", "purge", "report"][sweeps:], "first", "root", "backup", "purge", "report"]
    assert (skips(db), problems(db)) == ({}, [])


def test_the_steps_of_a_root_that_is_replaced_in_mid_pass_are_skipped_with_events(db, clock, flow):
    [root] = db.scan()

    deploy(db, other="", backup="other", purge="backup", report="purge")

    db.finish(root)
    assert (drain(db), sorted(skips(db))) == ([], ["backup", "purge", "report"])
    clock.advance("1 day")
    assert drain(db) == ["other", "backup", "purge", "report"]


def test_a_step_that_moves_to_another_flow_leaves_the_pass_with_an_event(db, clock, flow):
    db.insert(name="other", schedule="@manual")
    db.sweep()

    db.execute("update wake.jobs set after = '{other}' where name = 'purge'")

    assert (drain(db), sorted(skips(db))) == (["backup"], ["purge", "report"])
    db.execute("select wake.requeue('root'); select wake.requeue('other')")
    assert sorted(drain(db)) == ["backup", "other", "purge", "report", "root"]


@pytest.mark.parametrize("edit", ["execute_at = wake.now()", "next_due_at = wake.now()", "status = 'pending'"])
def test_a_cancelled_one_off_step_is_reopened_only_once_its_parents_have_ended(db, clock, edit):
    db.insert(name="backup")
    db.insert(name="purge", after=["backup"])
    db.execute("select wake.cancel('purge')")
    reopen = f"update wake.jobs set {edit} where name = 'purge'"

    with pytest.raises(ObjectNotInPrerequisiteState, match='its parent "backup" has not ended'):
        db.execute(reopen)

    assert drain(db) == ["backup"]
    db.execute(reopen)
    assert drain(db) == ["purge"]


def test_marking_a_failed_one_off_as_succeeded_reaches_its_flow(db, clock):
    load = db.insert(name="load", max_retries=0)
    db.insert(name="report", after=["load"])
    drain(db, failing=["load"])

    load.update(status="succeeded")

    assert (states(db, "load"), drain(db)) == ({"load": "succeeded", "report": "due"}, ["report"])


def test_a_skipped_step_is_not_pruned_while_its_parent_can_be_requeued(db, clock):
    db.insert(name="load", max_retries=0)
    first = db.insert(after=["load"])
    db.insert(after=[str(first.id)])
    drain(db, failing=["load"])
    clock.advance("30 days")
    db.scan()

    db.execute("select wake.retry('load')")
    assert drain(db) == ["load", None, None]

    clock.advance("30 days")
    db.scan()
    assert db.column("select name from wake.jobs") == ["load"]


@pytest.mark.parametrize("triggers", ["origin", "replica"])
@pytest.mark.parametrize("sweeps", [0, 2])
def test_a_copy_of_the_jobs_and_the_history_alone_tells_of_the_pass_that_it_lost(
    db, clock, flow, new_db, template, triggers, sweeps
):
    for _ in range(sweeps):
        db.sweep()
    copy = new_db(f"template {template}")
    copy.execute(f"set session_replication_role = {triggers}")
    for table in ("jobs", "history"):
        with db.conn.cursor().copy(f"copy wake.{table} to stdout") as rows:
            data = b"".join(rows)
        with copy.conn.cursor().copy(f"copy wake.{table} from stdin") as rows:
            rows.write(data)
    copy.execute("reset session_replication_role; select setval('wake.jobs_id_seq', 100)")
    copys_clock = type(clock)(copy)
    copys_clock.set(clock.now)

    if sweeps:
        assert (drain(copy), drain(copy), sorted(skips(copy))) == ([], [], ["purge", "report"])
        copys_clock.advance("1 day")
    assert (drain(copy), problems(copy)) == (["root", "backup", "purge", "report"], [])


def growth(cost):
    """Of the cost, when the input is four times as large."""
    return cost(400) / cost(100)


def test_the_problems_behind_a_paused_step_cost_no_more_than_their_number(new_db, template):
    def cost(length):
        db = new_db(f"template {template}")
        db.insert(name="step 0", enabled=False)
        chain = "select 'step ' || n, 'select 1', array['step ' || n - 1] from generate_series(1, %s::int) n"
        db.execute(f"insert into wake.jobs (name, command, after) {chain}", length)
        assert [problem for _, problem in problems(db)].count("blocked") == length
        return blocks(db, "table wake.problems")

    assert growth(cost) < 6


def test_renaming_a_fan_ins_parents_costs_no_more_than_their_number(new_db, template):
    def cost(width):
        db = new_db(f"template {template}")
        db.execute("select wake.enqueue('select 1', name => md5(n::text)) from generate_series(1, %s::int) n", width)
        merge = db.insert(after=db.column("select name from wake.jobs order by id"))
        with db.conn.transaction():
            db.execute("update wake.jobs set name = name || '!' where name is not null")
            spent = db.value("select sum(pg_stat_get_xact_blocks_fetched(oid)) from pg_class where oid > 16383")
        assert merge.after == db.column("select name from wake.jobs where name is not null order by id")
        assert len(drain(db)) == width + 1
        return spent

    assert growth(cost) < 6


@pytest.mark.parametrize("on_conflict", ["keep", "replace"])
def test_debouncing_one_key_in_one_transaction_costs_no_more_than_the_calls(db, on_conflict):
    def cost(calls):
        enqueue = (
            f"wake.enqueue('select 1', now() + '1 minute', dedupe_key => '{calls}', on_conflict => '{on_conflict}')"
        )
        return blocks_of_one_call(db, f"select {enqueue} from generate_series(1, {calls} * 5)")

    cost(1)
    assert growth(cost) < 5
