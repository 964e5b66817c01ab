import pytest
from psycopg.errors import InvalidParameterValue

from support.database import utc


def test_an_insert_gets_its_first_slot_or_keeps_the_one_given(db, clock):
    assert db.insert(schedule="0 10 * * *", timezone="Europe/Berlin").next_due_at == utc("2027-01-04 09:00")
    assert db.insert(schedule="@daily", next_due_at="2027-02-01 12:00Z").next_due_at == utc("2027-02-01 12:00")
    assert db.insert().next_due_at == clock.now


def test_a_one_off_runs_once_at_execute_at_if_that_is_set(db, clock):
    job = db.insert(next_due_at="2027-01-04 07:00Z", execute_at="2027-01-04 09:00Z")
    assert db.scan() == []
    clock.set("2027-01-04 09:00Z")
    assert len(db.sweep() + db.sweep()) == 1
    assert job.status == "succeeded"


def test_copy_schedules_and_validates_like_insert(db, clock):
    def copy(*rows):
        with db.conn.cursor().copy("copy wake.jobs (name, schedule, command) from stdin") as stream:
            for row in rows:
                stream.write_row(row)

    copy(("a", "0 9 * * *", "select 1"), ("b", None, "select 1"))
    with pytest.raises(InvalidParameterValue, match='hour "25"'):
        copy(("c", "@daily", "select 1"), ("d", "0 25 * * *", "select 1"))
    assert db.column("select next_due_at from wake.jobs order by name") == [utc("2027-01-04 09:00"), clock.now]


def test_bad_values_are_refused_with_a_hint_on_insert_and_update(db):
    job = db.insert()
    for values in [
        {"name": "123"},
        {"name": ""},
        {"schedule": "often"},
        {"timezone": "EST"},
        {"command": None},
        {"kind": "shell", "command": " \n"},
        {"args": "[]"},
        {"args": {"transaction": "no"}},
        {"misfire": "never"},
        {"status": "paused"},
        {"next_due_at": "infinity"},
        {"execute_at": "-infinity"},
        {"timeout": "0"},
        {"max_retries": -1},
        {"owner": "nobody at all"},
    ]:
        for write in (db.insert, job.update):
            with pytest.raises(InvalidParameterValue) as refusal:
                write(**values)
            assert refusal.value.diag.message_hint, values


def test_a_bad_row_can_still_be_paused_resumed_and_mended(db, clock):
    job = db.insert_without_triggers(schedule="often", timezone="CET", max_retries=-1)
    job.update(enabled=False)
    job.update(enabled=True)
    job.update(schedule="0 9 * * *", timezone="UTC")

    assert job.next_due_at == utc("2027-01-04 09:00")


@pytest.mark.parametrize(
    ("edit", "slot"),
    [({"schedule": "0 11 * * *"}, "11:00"), ({"timezone": "America/Lima"}, "14:00"), ({"next_due_at": None}, "09:00")],
)
def test_a_new_schedule_zone_or_null_computes_the_slot_again(db, clock, edit, slot):
    job = db.insert(schedule="0 9 * * *", next_due_at="2027-03-01")
    job.update(**edit)

    assert (job.next_due_at, job.events) == (utc(f"2027-01-04 {slot}"), ["changed"])


def test_the_same_definition_again_moves_nothing(db, clock):
    upsert = """insert into wake.jobs (name, schedule, command) values ('a', 'every 1 hour', 'select 1')
                on conflict (name) do update set schedule = excluded.schedule, command = excluded.command
                returning *"""
    before = db.rows(upsert)
    clock.advance("3 hours")

    assert db.rows(upsert) == before
    assert db.rows("select * from wake.events") == []


def test_a_pause_builds_no_backlog_and_a_one_off_keeps_its_time(db, clock):
    cron, interval = db.insert(schedule="0 * * * *", misfire="all"), db.insert(schedule="every 2 hours")
    one_off = db.insert(next_due_at="2027-01-04 09:00Z")
    db.execute("update wake.jobs set enabled = false")
    clock.set("2027-01-04 14:30Z")
    assert db.scan() == []
    db.execute("update wake.jobs set enabled = true")

    assert [job.next_due_at for job in (cron, interval, one_off)] == [
        utc(f"2027-01-04 {time}") for time in ("15:00", "16:00", "09:00")
    ]
    assert cron.events == ["paused", "resumed", "skipped"]


def test_a_written_next_due_at_is_kept_and_a_past_one_is_a_missed_slot(db, clock):
    job = db.insert(schedule="0 * * * *", next_due_at=clock.now)
    db.sweep()
    job.update(next_due_at="2027-01-04 07:13Z")

    assert [run.scheduled_for for run in db.scan()] == [utc("2027-01-04 07:13")]


def test_last_executed_at_at_or_after_the_pending_slot_serves_it(db, clock):
    job, one_off = db.insert(schedule="0 * * * *"), db.insert()
    job.update(last_executed_at="2027-01-04 08:59Z")
    assert job.next_due_at == utc("2027-01-04 09:00")
    job.update(last_executed_at="2027-01-04 09:00Z")
    one_off.update(last_executed_at=clock.now)

    assert (job.next_due_at, one_off.status) == (utc("2027-01-04 10:00"), "succeeded")


def test_execute_at_changes_neither_the_schedule_nor_last_executed_at(db, clock):
    job = db.insert(schedule="0 9 * * *", last_executed_at="2027-01-03 09:00Z")
    job.update(execute_at="2027-01-04 08:30Z")

    assert (job.next_due_at, job.last_executed_at) == (utc("2027-01-04 09:00"), utc("2027-01-03 09:00"))
    assert (job.events, db.scan()) == (["requeued"], [])


def test_execute_at_replaces_a_waiting_retry_and_resets_retries(db, clock):
    job = db.insert()
    db.sweep(error="no")
    job.update(execute_at="2027-01-04 09:00Z")
    clock.advance("1 min")
    assert (job.retries, db.scan()) == (0, [])

    clock.set("2027-01-04 09:00Z")
    assert [(run.cause, run.attempt) for run in db.scan()] == [("requeue", 1)]


@pytest.mark.parametrize("edit", [{"execute_at": "2027-01-04 08:00Z"}, {"status": "pending"}])
def test_execute_at_or_status_pending_reopens_a_finished_one_off(db, clock, edit):
    job = db.insert(max_retries=0)
    db.sweep(error="no")
    job.update(**edit)

    assert (job.status, job.execute_at) == ("pending", clock.now)
    assert [run.cause for run in db.sweep() + db.sweep()] == ["requeue"]


def test_status_pending_on_a_running_job_cancels_the_run_and_requeues(db, clock):
    job = db.insert()
    [run] = db.scan()
    job.update(status="pending")
    assert (job.status, db.scan(), db.heartbeat(run)) == ("running", [], [run.run_id])

    db.finish(run, "stopped")
    db.sweep()
    assert [(r.cause, r.status) for r in job.runs] == [("schedule", "cancelled"), ("requeue", "succeeded")]


def test_status_pending_on_a_pending_job_only_points_to_requeue(db, clock):
    job = db.insert(schedule="@daily")
    job.update(max_retries=1)
    assert db.notices == []
    job.update(status="pending")

    assert "wake.requeue" in db.notices[0]
    assert (job.execute_at, db.scan()) == (None, [])


def test_deleting_a_running_job_cancels_its_run_and_keeps_its_history(db, clock):
    job = db.insert(name="gone")
    [run] = db.scan()
    db.execute("delete from wake.jobs")

    assert (db.heartbeat(run), job.runs[0].status) == ([run.run_id], "cancelled")
    assert db.finish(run) is False
    assert ([(r.job_name, r.status) for r in job.ended_runs], job.events) == ([("gone", "cancelled")], ["deleted"])


def test_a_run_may_delete_its_own_job(db, clock):
    job = db.insert()
    [run] = db.scan()
    with db.conn.transaction():
        db.execute("delete from wake.jobs")
        assert db.finish(run) is True

    assert job.runs[0].status == "succeeded"


def test_changes_that_make_work_due_sooner_notify_the_runners(db, clock):
    job = db.insert(schedule="0 9 * * *")
    db.execute("listen wake")

    def notified(statement):
        db.execute(statement)
        return bool(list(db.conn.notifies(timeout=0)))

    assert notified("insert into wake.jobs (command, enabled) values ('select 1', false)")
    for edit, expected in [
        ("next_due_at = '2027-02-01'", False),
        ("schedule = '* * * * *'", True),
        ("enabled = false", False),
        ("enabled = true", True),
        ("queue = 'other'", True),
        ("execute_at = wake.now()", True),
    ]:
        assert notified(f"update wake.jobs set {edit} where id = {job.id}") == expected, edit
    assert notified("update wake.settings set paused = false")


@pytest.mark.parametrize("time", ["07:59:59", "08:00"])
@pytest.mark.parametrize("ending", ["success", "failure", "retry", "recovery"])
def test_any_new_time_on_a_running_one_off_runs_it_once_more(db, clock, time, ending):
    job = db.insert(next_due_at="2027-01-04 07:30Z", max_retries=0 if ending == "failure" else 1, retry_delay="0")
    [run] = db.scan()

    job.update(next_due_at=f"2027-01-04 {time}Z")
    if ending != "recovery":
        db.finish(run, None if ending == "success" else "boom")
    clock.advance("1 minute")

    first_occurrence = [(ending, run.scheduled_for)] if ending in ("retry", "recovery") else []
    later_runs = [(later.cause, later.scheduled_for) for _ in range(3) for later in db.sweep()]
    assert later_runs == [*first_occurrence, ("schedule", utc(f"2027-01-04 {time}"))]
    assert job.status == "succeeded"


@pytest.mark.parametrize("schedule", [None, "@daily"])
@pytest.mark.parametrize("wait", ["0", "5 s"])
def test_a_requeue_replaces_a_waiting_recovery(db, clock, schedule, wait):
    job = db.insert(schedule=schedule, next_due_at=clock.now)
    db.heartbeat(*db.scan(), lease="0")
    db.execute("select wake.recover()")
    clock.advance(wait)

    db.execute("select wake.requeue(%s)", job.id)

    assert (job.retries, job.events) == (0, ["recovered", "requeued"])
    assert [(run.cause, run.attempt) for run in db.sweep() + db.sweep()] == [("requeue", 1)]


@pytest.mark.parametrize("cause", ["retry", "recovery"])
@pytest.mark.parametrize(
    ("schedule", "misfire", "pause", "kept"),
    [
        ("@daily", "once", "10 minutes", True),
        ("@daily", "once", "92 days", False),
        ("@daily", "all", "92 days", False),
        ("@yearly", "once", "92 days", False),
        (None, "once", "92 days", True),
    ],
)
def test_a_long_pause_drops_a_recurring_jobs_unfinished_occurrence(db, clock, cause, schedule, misfire, pause, kept):
    job = db.insert(schedule=schedule, misfire=misfire, next_due_at=clock.now)
    [run] = db.scan()
    job.update(enabled=False)
    if cause == "retry":
        db.finish(run, "boom")
    else:
        db.execute("select wake.heartbeat(array[%s::bigint], '0'), wake.recover()", run.run_id)
    clock.advance(pause)

    job.update(enabled=True)

    assert [later.cause for later in db.scan()] == ([cause] if kept else [])
    assert ("gave_up" in job.events) is not kept


@pytest.mark.parametrize("job_id", [2**63 - 1, -(2**63), 0])
def test_a_job_with_an_extreme_id_runs_and_is_managed_like_any_other(db, clock, job_id):
    job = db.insert(id=job_id)
    assert [run.job_id for run in db.sweep()] == [job_id]

    for function in ("why", "requeue", "cancel", "pause", "resume"):
        db.execute(f"select wake.{function}(%s::bigint) by_id, wake.{function}(%s::text) by_text", job.id, job.id)

    assert db.rows("table wake.problems") == []
    assert db.value("select wake.unschedule(%s::bigint)", job.id) is True
    assert db.value("select wake.unschedule('9223372036854775808', missing_ok => true)") is False


def test_each_trigger_of_wake_jobs_is_missed_when_it_is_dropped_or_disabled(db):
    reported = "select detail from wake.problems where problem = 'triggers_disabled'"
    triggers = db.column("select tgname from pg_trigger where tgrelid = 'wake.jobs'::regclass")
    assert "a_guard_new_owner" in triggers and db.column(reported) == []

    for trigger in triggers:
        for damage in (
            "drop trigger {} on wake.jobs",
            "alter table wake.jobs disable trigger {}",
            "alter table wake.jobs enable replica trigger {}",
        ):
            with db.conn.transaction(force_rollback=True):
                db.execute(damage.format(trigger))
                assert trigger in db.value(reported)


def test_the_guard_of_the_access_levels_is_missed_too(db):
    db.execute("drop trigger a_guard_access on wake._access")

    assert "a_guard_access" in db.value("select detail from wake.problems where problem = 'triggers_disabled'")
