import psycopg
import pytest

from support.database import Job, utc


def test_schedule_is_an_upsert_that_leaves_enabled_alone(db, clock):
    job = Job(db, db.value("select wake.schedule('a', '0 9 * * *', 'select 1')"))
    db.execute("select wake.pause('a')")

    assert db.value("select wake.schedule('a', '0 9 * * *', 'select 2', timezone => 'America/Lima')") == job.id
    assert (job.enabled, job.command, job.next_due_at) == (False, "select 2", utc("2027-01-04 14:00"))


def test_enqueue_belongs_to_the_callers_transaction(db, clock):
    with db.conn.transaction(force_rollback=True):
        db.execute("select wake.enqueue('select 1')")
    db.execute("""select wake.enqueue(kind => 'mail', args => '{"to": 1}', at => '2027-01-05 00:00Z')""")

    assert db.rows("select kind, args, next_due_at from wake.jobs") == [("mail", {"to": 1}, utc("2027-01-05"))]


def test_a_job_is_found_by_name_or_id_and_a_missing_one_is_named(db):
    job = db.insert(name="a")
    for call in ("pause('a')", f"resume({job.id})", f"pause('{job.id}')"):
        db.execute(f"select wake.{call}")
    assert job.events == ["paused", "resumed", "paused"]

    for function in ("pause", "resume", "requeue", "cancel", "unschedule"):
        with pytest.raises(psycopg.errors.UndefinedObject, match='job "b" does not exist'):
            db.execute(f"select wake.{function}('b')")
    assert db.rows("select wake.unschedule('b', missing_ok => true) as b, wake.unschedule('a') as a") == [(False, True)]


def test_asking_twice_keeps_a_requeues_place_and_can_carry_a_fix(db, clock):
    first, second = db.insert(schedule="@daily"), db.insert(schedule="@daily")
    for job in (second, first):
        db.execute("select wake.requeue(%s)", job.id)
        clock.advance("1 s")
    db.execute("select wake.requeue(%s, command => 'select 2', args => %s)", second.id, {"a": 1})

    assert [(run.job_id, run.command, run.args) for run in db.scan()] == [
        (second.id, "select 2", {"a": 1}),
        (first.id, "select 1", {}),
    ]


def test_requeue_raises_for_a_disabled_job(db):
    job = db.insert(enabled=False)

    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="disabled"):
        db.execute("select wake.requeue(%s)", job.id)
    assert job.execute_at is None


def test_cancel_drops_a_waiting_requeue_or_retry_but_not_the_schedule(db, clock):
    retrying, one_off = db.insert(schedule="@daily", next_due_at=clock.now), db.insert()
    db.sweep(error="no")
    requeued = db.insert(schedule="@daily", execute_at=clock.now)
    db.execute("select wake.cancel(id) from wake.jobs")
    clock.advance("1 hour")

    assert (db.scan(), one_off.status) == ([], "cancelled")
    clock.set("2027-01-05 00:00Z")
    assert [(run.job_id, run.attempt) for run in db.scan()] == [(retrying.id, 1), (requeued.id, 1)]
