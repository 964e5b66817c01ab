"""The limits in wake.queues, and priorities."""

import pytest
from psycopg.errors import InsufficientPrivilege

from support.flows import drain, names, problems, step, why


@pytest.fixture
def heavy(db, clock):
    """Adds one-offs to the queue "heavy", which has one place."""
    db.execute("insert into wake.queues (name, max_running) values ('heavy', 1)")
    return lambda *jobs, **columns: [db.insert(name=name, queue="heavy", **columns) for name in jobs]


def may_sleep(db):
    return db.value("select wake.next_scan_in() > '10 s'")


def test_a_full_queue_holds_up_only_its_own_jobs_and_says_who_has_the_places(db, clock, heavy, member):
    reader, runner = member("read"), member("run")
    heavy("vacuum", "reindex", "cluster")
    db.insert(name="light")
    assert reader.column("select name from wake.due") == ["vacuum", "light"]

    vacuum, light = runner.scan(2, lease="1 day")

    assert names([vacuum, light]) == ["vacuum", "light"]
    assert runner.scan() == reader.rows("table wake.due") == [] and may_sleep(runner)
    assert f'is full, at max_running = 1, with run {vacuum.run_id} of job "vacuum"' in why(reader, "reindex")
    assert 'pgwake_due_jobs{queue="heavy"} 2\n' in reader.value("select wake.metrics()")
    clock.advance("1 hour")
    runner.execute("select wake.scan('test', poll => '1 s')")
    assert "is full" in reader.value("select detail from wake.problems where job_name = 'reindex'")

    db.execute("update wake.queues set max_running = 2")
    [reindex] = runner.scan()
    db.execute("update wake.queues set max_running = 1")
    runner.finish(reindex)
    assert runner.scan() == []
    db.execute("delete from wake.queues")
    assert names(runner.scan()) == ["cluster"]


def test_the_first_lane_takes_the_next_free_place_even_from_a_runner_of_other_kinds(db, heavy):
    heavy("first", "second", "third", priority=100)
    heavy("urgent", kind="other", schedule="@manual", priority=-100)
    [run] = db.scan(kinds=["sql"])
    db.execute("select wake.requeue('urgent')")
    assert db.scan(runner="other", kinds=["other"]) == []

    db.finish(run)

    assert db.scan(kinds=["sql"]) == [] and db.value("select wake.next_scan_in('{sql}') > '0'")
    assert names(db.sweep(runner="other", kinds=["other"])) == ["urgent"]
    db.execute("select wake.requeue('third')")
    assert drain(db) == ["third", "second"]


def test_a_place_is_held_until_its_run_has_stopped_and_runners_then_hear_of_it(db, clock, heavy):
    listener = db.connect()
    listener.execute("listen wake")

    def notified():
        listener.execute("select")
        return bool(list(listener.conn.notifies(timeout=0)))

    heavy(*"abcdefgh", max_retries=0)
    for edit, ending in [
        ("select %s::bigint", "select wake.finish(%s)"),
        ("select %s::bigint", "select wake.succeed(%s), wake.recover()"),
        ("select wake.cancel(%s::bigint)", "select wake.finish(%s, 'stopped')"),
        ("delete from wake.jobs where id = %s", "select wake.finish(%s, 'stopped')"),
        ("update wake.jobs set queue = 'moved' where id = %s", "select wake.finish(%s, 'boom')"),
        ("select %s::bigint", "select wake.hand_back(array[%s], 'shutting down')"),
    ]:
        [run] = db.scan()
        db.execute(edit, run.job_id)
        assert db.scan() == [], edit
        notified()
        db.execute(ending, run.run_id)
        assert notified(), (edit, ending)

    assert names(db.scan()) == ["g"]
    clock.advance("31 s")  # its runner has died
    assert names(db.scan()) == ["h"]
    notified()
    db.execute("update wake.queues set max_running = 2")
    assert notified()


def test_a_paused_queue_starts_nothing_and_is_a_problem(db, clock, heavy, member):
    reader = member("read")
    heavy("live", "asked")
    heavy("hourly", schedule="@hourly")
    [live] = db.scan()
    db.execute("update wake.queues set paused = true; select wake.requeue('asked')")
    assert 'its queue "heavy" is paused' in db.notices[-1]
    assert db.heartbeat(live) == [] and db.finish(live)
    clock.advance("1 hour")
    db.insert(name="light")

    assert drain(db) == ["light"] and may_sleep(db)
    assert reader.rows("table wake.due") == reader.rows("select * from wake.upcoming()") == []
    assert sorted(problems(reader)) == [("asked", "queue_paused"), ("hourly", "queue_paused")]
    assert 'its queue "heavy" is paused' in why(reader, "hourly")
    assert 'pgwake_problems{problem="queue_paused"} 2\n' in reader.value("select wake.metrics()")

    db.execute(reader.value("select hint from wake.problems limit 1"))
    assert drain(db) == ["asked", "hourly"] and problems(db) == []


@pytest.mark.parametrize("paused", [False, True])
def test_an_alerts_delivery_passes_a_full_or_paused_queue(db, heavy, paused):
    heavy("live", "waiting")
    db.scan()
    db.execute("update wake.queues set paused = %s", paused)
    db.insert_without_triggers(name="bad", schedule="61 * * * *")
    db.execute("select wake.alert('chat', kind => 'tell', queue => 'heavy')")
    assert db.scan() == []

    db.execute("select wake.check_alerts('test', null)")

    assert not may_sleep(db)
    [delivery] = db.sweep()
    assert "bad" in delivery.args["alert"]["text"]
    assert [row for row in problems(db) if row.job_name == "chat"] == []


def test_a_sweep_works_through_a_flow_in_a_queue_with_one_place(db):
    db.execute("insert into wake.queues (name, max_running) values ('default', 1)")
    db.execute("select wake.schedule('root', '@manual', 'select 1'), wake.requeue('root')")
    step(db, "a", "root")
    step(db, "b", "root")

    db.execute("call wake.work()")

    assert db.column("select job_name from wake.runs where status = 'succeeded' order by id") == ["root", "a", "b"]


def test_only_the_installer_writes_the_limits(db, installer, member):
    edits = [
        "insert into wake.queues values ('q', 1)",
        "update wake.queues set paused = true",
        "delete from wake.queues",
    ]
    for user in map(member, ("read", "write", "run")):
        assert user.rows("table wake.queues") == []
        for edit in edits:
            with pytest.raises(InsufficientPrivilege):
                user.execute(edit)
    assert [db.connect(installer).execute(edit).rowcount for edit in edits] == [1, 1, 1]


def test_higher_priority_goes_first_then_the_oldest_and_a_requeue_before_all(db, clock):
    for name, priority, queue in [("low", -1, "a"), ("old", 0, "b"), ("new", 0, "a"), ("high", 9, "b")]:
        db.execute("select wake.enqueue('x', name => %s, priority => %s::int, queue => %s)", name, priority, queue)
        clock.advance("1 s")
    db.insert(name="not yet", priority=100, next_due_at="2030-01-01")
    db.insert(name="slot", priority=5, schedule="@daily", next_due_at=clock.now)
    db.insert(name="raised").update(priority=10)
    db.insert(name="requeued", priority=-100, execute_at=clock.now)
    order = ["requeued", "raised", "high", "slot", "old", "new", "low"]

    assert db.column("select name from wake.due") == order
    assert db.scan(0) == [] and "behind 6 other jobs" in why(db, "low")
    assert names(db.scan(1) + db.scan(2) + db.scan()) == order
