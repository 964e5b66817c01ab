"""Each problem is caused, seen, mended with its own hint, and seen to clear."""

import shlex

import pytest

from support.bulk import add_history, add_jobs
from support.database import Job, eventually, utc


def problems(db):
    return db.column("select problem from wake.problems")


def the_problem(db, code, job=None):
    [row] = db.rows("select * from wake.problems where problem = %s", code)
    assert row.job_id == (job and job.id)
    assert row.detail
    return row


def daemon_scans(db, max_jobs=0, **options):
    """A scan by a runner that polls every 10 seconds, and so is live for 90."""
    return db.scan(max_jobs, poll="10 s", **options)


def start_runner(pgwake, hint):
    command, subcommand, *options = shlex.split(hint, comments=True)
    assert (command, subcommand) == ("pgwake", "run")
    pgwake.sweep(*options)


def test_an_empty_database_has_no_problems(db):
    assert problems(db) == []


def test_a_healthy_database_has_no_problems(db, clock):
    db.insert(command="done")
    db.insert(schedule="* * * * *", next_due_at=clock.now)
    db.sweep()
    db.insert(command="awaits its first retry")
    db.sweep(error="once")
    db.insert(command="runs")
    db.scan()
    db.insert(command="is due")
    db.insert(schedule="0 9 * * *", timezone="Europe/Berlin", misfire="skip")
    db.insert(execute_at=utc("2030-01-01"))
    db.insert_without_triggers(schedule="nonsense", kind="nobody's", owner="gone", enabled=False)

    assert problems(db) == []


def test_a_half_hourly_heartbeat_raises_no_alarm_between_sweeps(db, clock):
    db.insert(schedule="* * * * *")
    for sweep in range(6):
        db.sweep(runner=f"lambda-{sweep}")
        db.insert_without_triggers(schedule="0 0 1 1 *")
        db.insert()
        db.scan(1, runner=f"lambda-{sweep}")  # and dies with this run
        db.insert_without_triggers(schedule="0 0 1 1 *")
        clock.advance("31 min")
        assert problems(db) == []

    clock.advance("40 min")
    assert set(problems(db)) == {"no_runner", "stale", "unscheduled"}


def test_unscheduled(db, clock):
    job = db.insert_without_triggers(schedule="0 9 * * *")

    db.execute(the_problem(db, "unscheduled", job).hint)

    assert "unscheduled" not in problems(db)
    assert job.next_due_at == utc("2027-01-04 09:00")


A_RETRY = {"_phase": "retrying", "_cause": "schedule", "_occurrence": "2027-01-01"}


@pytest.mark.parametrize(
    ("row", "runs_now"),
    [
        ({"schedule": "0 9 * * *", "status": "succeeded"}, False),
        ({"schedule": "0 9 * * *", "status": "cancelled", "next_due_at": "2020-01-01"}, False),
        ({"schedule": "0 9 * * *", "status": "Active"}, False),
        ({"status": "queued"}, True),
        ({"status": "failed", "execute_at": "2027-01-01"}, True),
        ({"next_due_at": "2027-01-01", "execute_at": "infinity"}, True),
        ({"next_due_at": "2027-01-01", "_retry_at": "infinity"} | A_RETRY, True),
    ],
)
def test_unscheduled_covers_the_rows_that_adoption_will_not_take(db, clock, row, runs_now):
    job = db.insert_without_triggers(**row)
    assert db.scan() == []

    db.execute(the_problem(db, "unscheduled", job).hint)

    assert len(db.sweep()) == runs_now
    assert problems(db) == []
    assert runs_now or job.next_due_at == utc("2027-01-04 09:00")


@pytest.mark.parametrize(
    ("schedule", "zone"), [("61 * * * *", "UTC"), ("0 9 * * *", "Mars/Olympus"), ("'; drop table x; --", "EST")]
)
@pytest.mark.parametrize("next_due_at", [None, "2030-01-01"])
def test_invalid_schedule(db, clock, schedule, zone, next_due_at):
    job = db.insert_without_triggers(schedule=schedule, timezone=zone, next_due_at=next_due_at)
    db.scan()

    db.execute(the_problem(db, "invalid_schedule", job).hint)

    assert problems(db) == []


def test_overdue(db, clock, pgwake):
    job = db.insert()
    clock.advance("89 s")
    daemon_scans(db)
    assert problems(db) == []
    clock.advance("2 s")

    start_runner(pgwake, the_problem(db, "overdue", job).hint)

    assert problems(db) == []


def test_overdue_names_the_transaction_that_locks_the_job(db, clock):
    job = db.insert()
    clock.advance("5 min")
    other = db.connect()
    other.execute("begin; select from wake.jobs for update")
    assert daemon_scans(db, 10) == []

    hint = the_problem(db, "overdue", job).hint
    assert hint == f"select pg_terminate_backend({other.conn.info.backend_pid});"
    db.execute(hint)
    db.execute("select from wake.jobs for update")  # waits for the backend to go

    assert len(db.sweep()) == 1
    assert problems(db) == []


def test_stale(db, clock):
    job = db.insert()
    daemon_scans(db, 1)
    clock.advance("60 s")
    assert problems(db) == []
    clock.advance("60 s")

    db.execute(the_problem(db, "stale", job).hint)

    assert "stale" not in problems(db)


def test_stale_covers_a_job_that_is_running_with_no_run(db, clock):
    job = db.insert_without_triggers(status="running", next_due_at=clock.now)

    db.execute(the_problem(db, "stale", job).hint)

    assert "stale" not in problems(db)


@pytest.mark.parametrize("schedule", [None, "0 0 * * *"])
def test_failing(db, clock, schedule):
    job = db.insert(schedule=schedule, next_due_at=clock.now, max_retries=0)
    db.sweep(error="disk full\nCONTEXT: more")

    problem = the_problem(db, "failing", job)
    assert problem.detail == 'its last run failed with "disk full"'
    db.execute(problem.hint)
    db.sweep()

    assert problems(db) == []


def test_failing_starts_at_the_second_failure_and_holds_through_later_retries(db, clock):
    db.insert(schedule="*/2 * * * *", next_due_at=clock.now, max_retries=1, retry_delay="1 min")
    seen = []
    for _ in range(4):
        db.sweep(error="boom")
        seen.append(problems(db))
        clock.advance("1 min")

    assert seen == [[], ["failing"], ["failing"], ["failing"]]


@pytest.mark.parametrize(("usual", "fine", "long"), [(None, 59, 61), (1, 9, 11), (30, 149, 151)])
def test_long_running(db, clock, usual, fine, long):
    job = db.insert(schedule="0 0 1 1 *")
    if usual:
        job.update(execute_at=clock.now)
        [run] = db.scan()
        clock.advance(f"{usual} min")
        db.finish(run)
    job.update(execute_at=clock.now)
    [run] = db.scan(lease="1 day")
    clock.advance(f"{fine} min")
    assert problems(db) == []
    clock.advance(f"{long - fine} min")

    db.execute(the_problem(db, "long_running", job).hint)

    assert problems(db) == []
    db.finish(run, "stopped")
    db.scan()
    assert problems(db) == []


def test_a_run_within_its_timeout_is_not_long_running(db, clock):
    db.insert(timeout="5 hours")
    db.scan(lease="1 day")
    clock.advance("4 hours")

    assert problems(db) == []


def test_always_skipped(db, clock):
    job = db.insert(schedule="15 * * * *", misfire="skip")
    for _ in range(3):
        assert problems(db) in ([], ["no_runner"])
        clock.advance("30 min")
        assert db.scan() == []

    db.execute(the_problem(db, "always_skipped", job).hint)

    assert problems(db) == []


def test_a_run_ends_a_series_of_skips(db, clock):
    db.insert(schedule="15 * * * *", misfire="skip")
    for step in ("30 min", "1 hour", "45 min", "75 min"):
        clock.advance(step)
        db.sweep()

    assert db.value("select count(*) from wake.events where event = 'skipped'") == 3
    assert problems(db) == []


@pytest.mark.parametrize(("kind", "queue"), [("sql", "default"), ("shell", "it's $(odd) -- x")])
def test_no_runner(db, clock, pgwake, kind, queue):
    job = db.insert(schedule="0 9 * * *", kind=kind, queue=queue)
    db.scan(kinds=["other"])
    db.scan(queues=["other"])
    db.execute("update wake.settings set environment = 'staging 2'")

    start_runner(pgwake, the_problem(db, "no_runner", job).hint)

    assert problems(db) == []


def test_no_runner_names_the_runner_that_went_silent(db, clock):
    job = db.insert(schedule="0 9 * * *")
    daemon_scans(db, runner="web-1")
    clock.advance("90 s")
    assert problems(db) == []
    clock.advance("90 s")

    assert the_problem(db, "no_runner", job).detail.endswith('the last was "web-1", 3 minutes ago')


def test_missing_owner(db, clock, role):
    owner = role()
    job = db.insert(schedule="0 9 * * *", owner=owner)
    db.scan()
    db.execute(f"drop role {owner}")

    db.execute(the_problem(db, "missing_owner", job).hint)

    assert problems(db) == []


@pytest.mark.parametrize("schedule", ["0 9 * * *", "every 5 minutes", None])
def test_clock_jump(db, clock, schedule):
    clock.set("2031-06-01 00:00Z")
    job = db.insert(schedule=schedule)
    clock.set("2027-01-04 08:00Z")
    db.scan()

    db.execute(the_problem(db, "clock_jump", job).hint)

    assert problems(db) == []
    clock.advance("1 hour")
    assert len(db.scan()) == 1


def test_triggers_disabled(db):
    db.execute("alter table wake.jobs disable trigger c_insert")

    db.execute(the_problem(db, "triggers_disabled").hint)

    assert problems(db) == []


def test_triggers_disabled_covers_a_dropped_trigger(db, pgwake):
    db.execute("drop trigger c_update on wake.jobs")

    assert pgwake(*shlex.split(the_problem(db, "triggers_disabled").hint)[1:]).returncode == 0

    assert problems(db) == []


def test_sequence_behind(db):
    db.insert_without_triggers(id=1, status="succeeded")

    db.execute(the_problem(db, "sequence_behind").hint)

    assert problems(db) == []
    assert db.insert().id == 2


def test_paused(db, clock):
    db.insert()
    db.execute("update wake.settings set paused = true")
    clock.advance("5 min")
    daemon_scans(db)
    assert problems(db) == ["paused"]

    db.execute(the_problem(db, "paused").hint)

    assert len(db.sweep()) == 1
    assert problems(db) == []


def test_cannot_run(db, clock):
    job = db.insert()
    db.execute("alter table wake.jobs add constraint never_runs check (status <> 'running')")

    assert db.scan() == []

    problem = the_problem(db, "cannot_run", job)
    assert "never_runs" in problem.detail
    assert "never_runs" in db.value("select wake.why(%s)", job.id)
    db.execute("alter table wake.jobs drop constraint never_runs")
    db.execute(problem.hint)
    assert len(db.sweep()) == 1
    assert problems(db) == []


def test_interrupted(db, clock):
    job = db.insert()
    for hand_backs in range(1, 5):
        [run] = db.scan()
        db.execute("select wake.hand_back(array[%s], 'the runner got SIGTERM')", run.run_id)
        assert problems(db) == ([] if hand_backs <= 3 else ["interrupted"])

    problem = the_problem(db, "interrupted", job)
    assert "4 attempts" in problem.detail and "SIGTERM" in problem.detail
    db.sweep()
    assert problems(db) == []


def test_cannot_prune(db, clock):
    db.execute("create table orders (job_id bigint references wake.jobs, padding char(900)) with (fillfactor = 10)")
    db.execute("insert into orders select null, '' from generate_series(1, 10100)")  # a block each
    db.insert()
    db.sweep()
    clock.advance("15 days")

    db.scan()

    assert "public.orders (job_id)" in the_problem(db, "cannot_prune").detail
    db.execute("create index on orders (job_id)")
    clock.advance("2 minutes")
    db.scan()
    assert problems(db) == []
    assert db.value("select count(*) from wake.jobs") == 0


def test_old_transaction(db, clock, member):
    reader, holder = member("read"), db.connect()
    add_jobs(db, 5_000)
    holder.execute("begin isolation level repeatable read; select 'a secret'")
    clock.advance("1 hour")
    assert "old_transaction" not in problems(db)  # it is old, but has slowed nothing

    add_history(db)
    db.execute("delete from wake.jobs")
    clock.advance("2 minutes")

    problem = the_problem(reader, "old_transaction")
    assert f"backend {holder.conn.info.backend_pid} " in problem.detail and "secret" not in problem.detail
    assert problem == the_problem(db, "old_transaction")
    db.execute(problem.hint)
    eventually(lambda: problems(db) == [])


def test_queue_paused(db, clock):
    job = db.insert(queue="night")
    db.execute("insert into wake.queues (name, paused) values ('night', true)")
    clock.advance("1 hour")
    assert daemon_scans(db, 10) == [] and problems(db) == ["queue_paused"]

    db.execute(the_problem(db, "queue_paused", job).hint)

    assert len(db.sweep()) == 1 and problems(db) == []


def test_blocked(db, clock):
    root = db.insert(name="root", schedule="0 * * * *")
    db.insert(after=["root"], retry_delay="1 day")
    clock.advance("1 hour")
    db.sweep()
    db.sweep(error="boom")
    clock.advance("61 minutes")
    daemon_scans(db)
    assert problems(db) == []
    clock.advance("1 second")

    db.execute(the_problem(db, "blocked", root).hint)

    assert [run.name for run in db.sweep()] == ["root"]
    assert "blocked" not in problems(db)


@pytest.mark.parametrize("scanned", [False, True])
def test_broken_flow(db, clock, scanned):
    db.scan()
    job = db.insert_without_triggers(after=["missing"], next_due_at=clock.now)
    assert not scanned or db.scan() == []

    problem = the_problem(db, "broken_flow", job)
    assert '"missing", which does not exist' in problem.detail and problems(db) == ["broken_flow"]
    db.execute(problem.hint)

    assert problems(db) == []


def test_alert_paused(db, clock):
    alert = Job(db, db.value("select wake.alert('chat', 'select 1', kind => 'sql')"))
    alert.update(enabled=False)
    daemon_scans(db)

    db.execute(the_problem(db, "alert_paused", alert).hint)

    assert problems(db) == []


def test_every_code_has_a_test_of_its_name(db):
    codes = db.value("select wake._problem_codes()")

    assert len(codes) == 21
    assert [code for code in codes if f"test_{code}" not in globals()] == []


def test_a_flood_is_listed_in_part_and_the_rest_is_counted(db):
    db.execute("insert into wake.jobs (command) select 'select 1' from generate_series(1, 1200)")

    rows = db.rows("select * from wake.problems")

    assert len(rows) == 1001
    assert (rows[-1].job_id, rows[-1].detail) == (None, "at least 200 more jobs have this problem")


def test_no_row_is_silent_or_breaks_the_diagnosis_however_bad(db, clock, member):
    db.execute("""
        set session_replication_role = replica;
        insert into wake.jobs (command, schedule, timezone, status, next_due_at, execute_at, updated_at,
                               last_executed_at, last_succeeded_at, last_error, name)
        select 'select 1', schedule, zone, status, due, intent, written, written, written, 'boom',
               'job ' || row_number() over ()
        from (values (null, 'UTC'), (null, 'Nowhere'), ('* * * * *', 'UTC'), ('every 1 hour', 'UTC'), ('', 'UTC'),
                     ('@daily', 'UTC+3')) s (schedule, zone),
             unnest('{pending,running,failed,odd}'::text[]) status,
             unnest('{null,infinity,-infinity,2027-01-01,290000-01-01}'::timestamptz[]) due,
             (values (null::timestamptz, timestamptz 'infinity'), ('infinity', '-infinity'),
                     ('-infinity', '2027-01-01')) t (intent, written);
        reset session_replication_role""")
    reader = member("read")

    for _ in range(2):
        assert all(reader.column("select wake.why(id) from wake.jobs"))
        assert all(row.detail and row.hint for row in reader.rows("select * from wake.problems"))
        assert reader.value("select wake.metrics()")
        assert reader.rows("select bar from wake.upcoming('1 hour') u, wake.load('1 hour') limit 1")
        silent = reader.column("""
            select job_id from wake.job_status where next_run_at is null and state in ('invalid', 'unscheduled')
            except select job_id from wake.problems where problem in ('unscheduled', 'invalid_schedule')""")
        assert silent == []
        for _ in range(4):
            db.execute("select wake.finish(run_id) from wake.scan('test', 1000)")
        clock.advance("2 hours")
