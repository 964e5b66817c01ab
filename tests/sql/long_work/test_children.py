"""wake.spawn and wake.children."""

import psycopg
import pytest

from support.database import Job, utc
from support.flows import problems, states, step, why
from support.long_work import begin, commit, perform, settle, state, statuses, turn

FAN_OUT = """select wake.set_result('"all"');
             select wake.spawn(format('select close_day(%s)', n), max_retries => 0) from generate_series(1, 3) n"""


@pytest.fixture(autouse=True)
def tenants(db, clock, done):
    """A tenant that is listed in `broken` fails."""
    db.execute(
        """create table broken (n int); grant all on broken to public;
           create function close_day(tenant int) returns void language sql as $$
             insert into done select tenant / (1 - count(*)) from broken where n = tenant;
             select wake.set_result(to_jsonb(tenant * 10)) $$"""
    )


def children(parent):
    return [Job(parent.db, row.job_id) for row in parent.db.rows("select * from wake.children(%s)", parent.id)]


def shown(parent):
    return parent.db.rows("select status, result from wake.children(%s)", parent.id)


def parent_in(db, clock, shape, command=FAN_OUT):
    """The job "close", which "report" follows."""
    if shape == "step":
        db.insert(name="root", schedule="@daily", execute_at=clock.now)
    columns = {"one-off": {}, "root": {"schedule": "@daily", "execute_at": clock.now}, "step": {"after": ["root"]}}
    parent = db.insert(name="close", command=command, **columns[shape])
    db.insert(name="report", after=["close"])
    return parent


SHAPES = pytest.mark.parametrize("shape", ["one-off", "root", "step"])


@SHAPES
def test_a_sweep_runs_the_children_and_then_the_steps_of_their_parent(db, clock, done, sweep, call, shape):
    parent = parent_in(db, clock, shape)
    sweep()

    assert (done(), call("result", parent)) == ([1, 2, 3], "all")
    assert shown(parent) == [("succeeded", 10), ("succeeded", 20), ("succeeded", 30)]
    assert set(states(db, "close").values()) == {"succeeded"}
    assert db.value("select job_name from wake.runs order by id desc limit 1") == "report"


def test_a_sweep_on_a_moving_clock_takes_the_children_too(db, done, sweep):
    db.execute("create or replace function wake.now() returns timestamptz language sql return clock_timestamp()")
    parent = db.insert(command=FAN_OUT)
    sweep()

    assert (parent.status, done()) == ("succeeded", [1, 2, 3])


def test_the_parent_stays_open_until_its_last_child_has_ended(db, clock, call):
    parent = parent_in(db, clock, "root")
    turn(db)
    turn(db, 1)

    assert (state(parent), parent.last_succeeded_at, call("result", parent)) == ("waiting_for_children", None, None)
    assert states(db, "close") == {"close": "waiting_for_children", "report": "waiting"}
    assert "waits for 2 of 3 children" in why(db, "close") and problems(db) == []
    assert 'It is a child of job "close"' in why(db, str(children(parent)[2].id))


def test_a_child_has_its_parents_owner_slot_and_zone(db, clock, member):
    owner = member("write")
    db.execute("create table seen (who name, slot timestamptz, day date); grant all on seen to public")
    note = "insert into seen values (current_user, wake.scheduled_for(), wake.scheduled_date())"
    owner.insert(name="root", schedule="0 1 * * *", timezone="Asia/Tokyo")
    owner.insert(after=["root"], command=f"select wake.spawn($a$select wake.spawn($b${note}$b$)$a$)")
    clock.set("2027-01-04 16:20Z")
    owner.execute("call wake.work()")

    assert db.rows("select who, slot, day::text from seen") == [(owner.role, utc("2027-01-04 16:00"), "2027-01-05")]


def test_a_run_that_fails_has_spawned_nothing(db, clock):
    db.insert(command=FAN_OUT + "; select 1 / 0", max_retries=0)
    settle(db)

    assert db.value("select count(*) from wake.jobs") == 1


@SHAPES
@pytest.mark.parametrize("again", ["retry", "requeue"])
def test_trying_the_parent_again_reruns_only_the_children_that_failed(db, clock, done, call, shape, again):
    db.execute("insert into broken values (1), (3)")
    parent = parent_in(db, clock, shape)
    first_keys = {run.job_id: run.idempotency_key for run in settle(db)}
    one, _, three = children(parent)
    assert (states(db, "close")["close"], states(db, "close")["report"]) == ("failed", "skipped")
    assert parent.last_error.startswith(f"2 of its 3 children did not succeed: job {one.id} failed with: division")
    assert ("close", "failing") in problems(db) and "gave_up" in parent.events and call("result", parent) is None

    db.execute("delete from broken")
    clock.advance("1 hour")
    call(again, parent)
    runs = turn(db)
    assert [(run.job_id, run.idempotency_key) for run in runs] == [(c.id, first_keys[c.id]) for c in (one, three)]
    assert {run.scheduled_for for run in runs} == {utc("2027-01-04 08:00")}
    settle(db)

    assert (done(), statuses(parent), call("result", parent)) == ([1, 2, 3], ["succeeded"], "all")
    assert set(states(db, "close").values()) == {"succeeded"} and problems(db) == []


@SHAPES
def test_trying_a_child_again_reopens_the_parent(db, clock, done, call, shape):
    db.execute("insert into broken values (1), (3)")
    parent = parent_in(db, clock, shape)
    settle(db)
    one, _, three = children(parent)
    db.execute("delete from broken")

    call("retry", one)
    assert states(db, "close")["close"] == "waiting_for_children"
    settle(db)
    assert (done(), states(db, "close")["close"]) == ([1, 2], "failed")

    three.update(status="succeeded")
    settle(db)
    assert set(states(db, "close").values()) == {"succeeded"} and problems(db) == []


def test_that_goes_through_grandchildren_in_both_directions(db, clock, done, call):
    db.execute("insert into broken values (1), (3)")
    top = db.insert(command=f"select wake.spawn($${FAN_OUT}$$)")
    settle(db)
    [middle] = children(top)
    db.execute("delete from broken where n = 1")
    call("retry", children(middle)[0])
    assert state(top) == "waiting_for_children"
    settle(db)
    assert (top.status, done()) == ("failed", [1, 2])

    db.execute("delete from broken")
    call("retry", top)
    settle(db)
    assert (top.status, done(), len(middle.runs)) == ("succeeded", [1, 2, 3], 1)


@pytest.mark.parametrize(("verb", "words"), [("cancel", "was cancelled"), ("unschedule", "was deleted")])
def test_the_parent_gives_up_if_a_child_is_taken_away(db, clock, done, call, verb, words):
    parent = db.insert(command=FAN_OUT)
    turn(db)
    call(verb, children(parent)[1])
    settle(db)
    assert (parent.status, done()) == ("failed", [1, 3]) and parent.last_error.endswith(words)

    call("retry", parent)
    settle(db)
    assert (parent.status, done()) == ("succeeded", [1, 2, 3] if verb == "cancel" else [1, 3])


def test_a_skipped_child_is_no_failure(db, clock):
    parent = db.insert(
        command="select wake.spawn('select wake.skip_run(''none'')'), wake.spawn('select', run_when => 'failed') n"
    )
    settle(db)

    assert (parent.status, shown(parent)) == ("succeeded", [("skipped", None)] * 2)


@SHAPES
@pytest.mark.parametrize("verb", ["cancel", "unschedule"])
def test_cancelling_or_deleting_the_parent_cancels_its_children(db, clock, done, call, shape, verb):
    parent = parent_in(db, clock, shape)
    db.execute("select wake.unschedule('report')")
    while not parent.runs:
        turn(db)
    kids = children(parent)
    turn(db, 1)
    [running] = db.scan(1)
    call(verb, parent)

    assert db.scan() == [] and db.heartbeat(running) == [running.run_id]
    db.finish(running, "stopped")
    assert [child.status for child in kids] == ["succeeded", "cancelled", "cancelled"]
    if verb == "cancel":
        call("requeue", parent)
        settle(db)
        assert (done(), len(parent.runs)) == ([1, 2, 3], 1)


@pytest.mark.parametrize("verb", ["cancel", "unschedule"])
def test_so_it_does_just_after_the_run_that_spawned_them_has_committed(db, clock, done, call, verb):
    parent = db.insert(command=FAN_OUT)
    [run] = db.scan()
    begin(db, run)
    commit(db, run)
    call(verb, parent)

    assert settle(db) == [] and set(db.column("select status from wake.jobs")) == {"cancelled"}


def test_a_child_that_is_locked_is_cancelled_later(db, clock, call):
    parent = db.insert(command=FAN_OUT)
    turn(db)
    kids, user = children(parent), db.connect()
    with user.conn.transaction():
        user.execute("select from wake.jobs where id = %s for update", kids[0].id)
        call("cancel", parent)
        assert [child.status for child in kids] == ["pending", "cancelled", "cancelled"]

    assert db.scan() == [] and kids[0].status == "cancelled"


CHAIN = """select wake.spawn('select close_day(3)', after => array[
             wake.spawn('select close_day(2)', max_retries => 0, after => array[
               wake.spawn('select close_day(1)', max_retries => 0)::text])::text])"""


@pytest.mark.parametrize("trouble", ["failure", "cancel"])
def test_siblings_follow_each_other_also_when_they_are_tried_again(db, clock, done, call, trouble):
    db.execute("insert into broken values (2)")
    parent = db.insert(command=CHAIN)
    turn(db)
    call("cancel", parent) if trouble == "cancel" else settle(db)
    db.execute("delete from broken")
    call("requeue", parent)

    while parent.status != "succeeded":
        assert len(turn(db)) == 1
    assert db.column("table done") == [1, 2, 3]


def test_a_child_may_follow_only_its_siblings(db, clock):
    db.insert(name="other", next_due_at="2030-01-01")
    parent = db.insert(command="select wake.spawn('select', after => '{other}')")
    turn(db)

    assert "not its sibling" in parent.last_error


def test_a_parent_that_continues_reads_the_answers_of_its_children(db, clock, done, sweep, call):
    parent = db.insert(
        command="""insert into done select result::int from wake.children();
                   select wake.spawn(format('select close_day(%s)', n)), wake.continue_from(to_jsonb(n))
                   from coalesce(wake.last_checkpoint()::int + 1, 1) n where n < 3"""
    )
    sweep()

    assert (done(), statuses(parent)) == ([1, 2, 10, 20], ["continued", "continued", "succeeded"])
    assert shown(parent) == [("succeeded", 20)]


def test_after_its_children_are_mended_it_goes_on_from_its_checkpoint(db, clock, done, call):
    db.execute("insert into broken values (2)")
    parent = db.insert(
        command="""select wake.spawn(format('select close_day(%s)', n), max_retries => 0),
                          wake.continue_from(to_jsonb(n))
                   from coalesce(wake.last_checkpoint()::int + 1, 1) n where n < 4"""
    )
    settle(db)
    db.execute("delete from broken")
    call("retry", parent)
    settle(db)

    assert (done(), parent.status) == ([1, 2, 3], "succeeded")


def test_a_requeue_joins_a_parent_that_waits(db, clock, done, call):
    parent = db.insert(command=FAN_OUT)
    [run] = db.scan()
    call("requeue", parent)
    perform(db, run)
    turn(db, 1)
    call("requeue", parent)
    settle(db)

    assert (done(), parent.status, len(parent.runs)) == ([1, 2, 3], "succeeded", 1)


def test_children_are_kept_for_as_long_as_their_parent_can_be_tried_again(db, clock, call):
    db.execute("insert into broken values (2)")
    parent = db.insert(name="close", command=FAN_OUT)
    settle(db)
    for verb, left in ("why", 4), ("dismiss", 1):
        call(verb, parent)
        for _ in range(3):
            clock.advance("15 days")
            db.scan()
        assert db.value("select count(*) from wake.jobs") == left
    assert db.rows("table wake._pass_steps") == []


def test_the_next_slot_spawns_afresh(db, clock, done):
    db.execute("insert into broken values (2)")
    parent = parent_in(db, clock, "root")
    settle(db)
    db.execute("delete from broken")
    clock.advance("1 day")
    settle(db)

    assert (done(), parent.last_error) == ([1, 1, 2, 3, 3], None)


def test_a_disabled_child_blocks_its_parent_and_says_so(db, clock, call):
    parent = db.insert(name="close", command=FAN_OUT)
    turn(db)
    child = children(parent)[0]
    call("pause", child)
    settle(db)

    assert db.rows("select job_name, problem, hint from wake.problems") == [
        ("close", "blocked", f"select wake.resume({child.id});")
    ]


def test_children_nest_ten_deep_and_no_deeper(db, clock):
    db.execute(
        """create function deeper() returns bigint language sql
           as $$ select wake.spawn('select deeper()', max_retries => 0) $$"""
    )
    top = db.insert(command="select deeper()")
    settle(db)

    assert (db.value("select count(*) from wake.jobs"), top.status) == (11, "failed")
    assert "more than 10 deep" in top.last_error


def test_a_run_may_spawn_a_hundred_thousand(db, clock):
    db.insert(command="select wake.spawn('select')")
    [run] = db.scan()
    begin(db, run)
    db.execute("update wake._pass_steps set place = 99999")
    db.execute(run.command)

    with pytest.raises(psycopg.errors.InvalidParameterValue, match="more than 100000 children"):
        db.execute(run.command)


def test_a_child_cannot_be_made_a_job_of_its_own(db, clock):
    parent = db.insert(command=FAN_OUT)
    turn(db)

    with pytest.raises(psycopg.errors.InvalidParameterValue, match="is a child"):
        children(parent)[0].update(schedule="@daily")


def test_a_child_reads_results_of_its_parents_pass(db, clock, done):
    db.insert(name="root", schedule="@manual", execute_at=clock.now, command="select wake.set_result('7')")
    step(db, "fan", "root")
    db.execute(
        "update wake.jobs set command = %s where name = 'fan'",
        "select wake.spawn($$insert into done select wake.result('root')::int$$)",
    )
    settle(db)

    assert done() == [7]


def test_a_requeue_that_joined_a_parent_does_not_undo_a_later_cancel_of_its_child(db, clock):
    parent = db.insert(command="select wake.spawn('select 1', at => wake.now() + '1 hour')")
    settle(db)
    db.execute("select wake.requeue(%s)", parent.id)
    db.execute("select wake.cancel(job_id) from wake.children(%s)", parent.id)

    assert settle(db) == []
    assert parent.status == "failed"


def test_one_sweep_tries_a_parents_failed_child_again(db):
    parent = db.insert(command="select wake.spawn('select from missing', max_retries => 0)")
    db.execute("call wake.work()")
    db.execute(f"create table missing (); select wake.retry({parent.id})")
    db.execute("call wake.work()")

    assert parent.status == "succeeded"


def test_a_parent_that_gave_up_shows_that_at_a_glance_until_it_is_dismissed_with_its_children(db, clock):
    parent = db.insert(schedule="@daily", command="select wake.spawn('select 1/0', max_retries => 0)")
    db.execute("select wake.requeue(%s)", parent.id)
    settle(db)
    failing = "select count(*) from wake.problems where problem = 'failing'"

    assert db.value("select last_runs from wake.job_status where job_id = %s", parent.id) == "✗"
    assert db.value(failing) == 2
    db.execute("select wake.dismiss(%s)", parent.id)
    assert db.value(failing) == 0
