"""One-offs that share a dedupe_key."""

from datetime import timedelta

import pytest
from psycopg.errors import InsufficientPrivilege, InvalidParameterValue

from support.database import Job
from support.flows import problems, why

HOUR = timedelta(hours=1)


@pytest.fixture
def enqueue(db, clock, member):
    """Enqueues under the key "k", as a writer."""
    app = member("write")

    def enqueue(by=app, **arguments):
        arguments = {"command": "select 1", "dedupe_key": "k"} | arguments
        named = ", ".join(f"{name} => %s" for name in arguments)
        return by.value(f"select wake.enqueue({named})", *arguments.values())

    enqueue.app = app
    return enqueue


def ids(runs):
    return [run.job_id for run in runs]


def test_keep_only_moves_a_waiting_job_earlier_and_replace_debounces(db, clock, enqueue):
    job = Job(db, enqueue(at=clock.now + 2 * HOUR))

    assert enqueue(at=clock.now + 3 * HOUR, command="select 2") == job.id
    assert job.next_due_at == clock.now + 2 * HOUR
    assert enqueue(at=clock.now + HOUR, command="select 2", args={"n": 2}) == job.id
    assert (job.next_due_at, job.command, job.args) == (clock.now + HOUR, "select 1", {})

    assert enqueue(at=clock.now + 5 * HOUR, command="select 3", args={"n": 3}, on_conflict="replace") == job.id
    assert (job.next_due_at, job.command, job.args) == (clock.now + 5 * HOUR, "select 3", {"n": 3})
    assert db.scan() == []
    assert enqueue() == job.id and ids(db.sweep()) == [job.id]


def test_the_second_job_waits_for_the_first_with_its_retries_and_then_the_key_is_free(db, clock, enqueue, member):
    reader = member("read")
    first = enqueue(retry_delay=HOUR)
    [run] = db.scan()
    second = enqueue()
    assert second != first and db.scan() == []

    db.finish(run, "boom")
    clock.advance("30 minutes")
    assert enqueue() == second
    assert db.scan() == reader.rows("table wake.due") == [] and db.value("select wake.next_scan_in() > '1 minute'")
    assert f"job {first}, which has the same dedupe_key, has not ended" in why(reader, str(second))
    assert reader.column("select state from wake.job_status order by job_id") == ["retrying", "waiting"]
    assert all("dedupe_key" in detail for detail in reader.column("select detail from wake.problems"))

    clock.advance("30 minutes")
    assert [ids(db.sweep()), ids(db.sweep())] == [[first], [second]]
    assert enqueue(kind="other", queue="elsewhere") > second


def test_runners_hear_when_the_first_job_lets_the_second_go(db, enqueue):
    for ending in ("finish({run})", "succeed({run}), wake.recover()", "cancel({job})", "unschedule({job})"):
        first = enqueue()
        [run] = db.scan()
        second = enqueue()
        if "job" in ending:
            db.finish(run, "boom")
        listener = db.connect()
        listener.execute("listen wake")

        db.execute("select wake." + ending.format(run=run.run_id, job=first))

        listener.execute("select")
        assert list(listener.conn.notifies(timeout=0)), ending
        assert ids(db.sweep()) == [second]


def test_a_key_belongs_to_its_owner(db, enqueue, member):
    other = member("write")
    mine, theirs = enqueue(), enqueue(by=other)
    with pytest.raises(InsufficientPrivilege):
        enqueue(by=other, owner=enqueue.app.role, on_conflict="replace")

    assert enqueue(by=db, owner=other.role) == theirs
    assert ids(db.scan()) == [mine, theirs]


def test_what_would_break_a_keys_promise_is_refused(db, enqueue):
    app = enqueue.app
    ended = enqueue()
    db.sweep()
    started = enqueue()
    db.scan()
    plain = app.insert(enabled=False)

    def refused(words, action, *values, **named):
        with pytest.raises(InvalidParameterValue, match=words) as refusal:
            action(*values, **named)
        assert refusal.value.diag.message_hint

    for _ in ("while one has started", "and while another waits"):
        refused("same kind and queue", enqueue, kind="other")
        refused("same kind and queue", enqueue, queue="other")
        waiting = enqueue()
    refused("same kind and queue", Job(app, waiting).update, queue="other")
    refused(f"job {waiting} is already waiting", app.insert, dedupe_key="k")
    refused("already waiting", plain.update, dedupe_key="k")
    for job in (ended, started):
        refused("already waiting", app.execute, "select wake.requeue(%s)", job)
    refused("already waiting", app.execute, "insert into wake.jobs (kind, dedupe_key) values ('a', 'j'), ('a', 'j')")
    refused("recurring", app.insert, schedule="@daily", dedupe_key="j")
    refused("keep or replace", enqueue, on_conflict="ignore")

    app.execute("select wake.cancel(%s)", waiting)
    app.execute("select wake.requeue(%s)", ended)
    assert enqueue() == ended and db.scan() == []


def test_the_job_that_enqueue_returns_starts_only_after_the_callers_transaction(db, clock, enqueue):
    job = enqueue()
    other = enqueue(dedupe_key="another")
    with enqueue.app.conn.transaction(force_rollback=True):
        assert enqueue() == job
        assert enqueue(on_conflict="replace", command="select 2", dedupe_key="new") > other
        assert ids(db.scan()) == [other]

    assert ids(db.scan()) == [job] and db.value("select count(*) from wake.jobs") == 2


def test_jobs_that_got_one_key_past_the_triggers_run_one_at_a_time(db, clock):
    jobs = [db.insert_without_triggers(dedupe_key="k", next_due_at=clock.now).id for _ in range(3)]

    assert [ids(db.sweep()) for _ in jobs] == [[job] for job in jobs] and problems(db) == []
