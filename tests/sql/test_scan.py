from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from psycopg.errors import ObjectNotInPrerequisiteState

from support.database import utc


def test_an_ordinary_due_job_is_picked_up_with_all_that_a_runner_needs(db, clock):
    job = db.insert(name="report", schedule="0 9 * * *", args={"a": 1}, timeout="5 min")
    clock.set("2027-01-04 09:00:07Z")

    [run] = db.scan()
    assert run._asdict() == {
        "run_id": job.runs[0].id,
        "job_id": job.id,
        "name": "report",
        "kind": "sql",
        "command": "select 1",
        "args": {"a": 1},
        "scheduled_for": utc("2027-01-04 09:00"),
        "attempt": 1,
        "cause": "schedule",
        "timeout": timedelta(minutes=5),
        "owner": job.owner,
        "idempotency_key": job._key,
        "checkpoint": None,
        "scheduled_date": clock.now.date(),
    }
    assert (job.status, job.next_due_at) == ("running", utc("2027-01-05 09:00"))


def test_a_past_execute_at_runs_though_the_schedule_says_no(db, clock):
    job = db.insert(schedule="@yearly", execute_at="2027-01-04 07:00Z")

    assert [run.cause for run in db.sweep()] == ["requeue"]
    assert (job.execute_at, job.next_due_at, db.scan()) == (None, utc("2028-01-01"), [])


def test_a_job_with_no_execute_at_whose_slot_was_served_is_not_due(db, clock):
    job = db.insert(schedule="0 * * * *", next_due_at=clock.now, last_executed_at=clock.now)

    assert (db.scan(), job.next_due_at) == ([], utc("2027-01-04 09:00"))


def test_the_starvation_incident_replayed(db, clock):
    clock.set("2027-01-04 06:59Z")
    db.execute("select wake.schedule('job' || n, '*/30 * * * *', 'select 1') from generate_series(1, 125) n")
    urgent = db.insert(schedule="@daily")

    sweeps = {}
    for time in ("07:00", "07:30", "07:34", "08:00", "08:30", "09:00"):
        clock.set(f"2027-01-04 {time}Z")
        if time == "07:34":
            db.execute("select wake.requeue(%s)", urgent.id)
        else:
            sweeps[time] = [run.job_id for run in db.sweep(max_jobs=10)]

    assert {len(sweep) for sweep in sweeps.values()} == {10}
    assert sweeps["08:00"][0] == urgent.id
    assert len(urgent.runs) == 1


def test_a_requeue_is_first_behind_100_000_one_offs_and_behind_as_many_retries(db, clock):
    db.execute("insert into wake.jobs (command) select 'select 1' from generate_series(1, 100000)")
    urgent = db.insert(schedule="@daily")

    def requeue_and_sweep():
        clock.advance("1 min")
        db.execute("select wake.requeue(%s)", urgent.id)
        first, second = db.sweep(max_jobs=2), db.sweep(max_jobs=2)
        assert [run.job_id == urgent.id for run in first + second] == [True, False, False, False]
        return {run.cause for run in second}

    assert requeue_and_sweep() == {"schedule"}
    db.execute("insert into wake.jobs (command) select 'select 1' from generate_series(1, 3)")
    failed = db.value(
        """select count(*) from (select array_agg(run_id) ids, array_agg('no'::text) errors
                                 from wake.scan('test', 100000)) runs, wake.finish_many(ids, errors)"""
    )
    assert (failed, requeue_and_sweep()) == (100_000, {"retry"})


def test_eight_connections_scanning_at_once_never_get_the_same_slot(db, clock):
    db.execute(
        """insert into wake.jobs (schedule, command, misfire, queue)
           select '* * * * *', 'select 1', 'all', 'q' || n % 3 from generate_series(1, 200) n"""
    )
    clock.advance("3 min")

    def drain(connection):
        served = []
        while runs := connection.sweep(max_jobs=7):
            served += [(run.job_id, run.scheduled_for) for run in runs]
        return served

    with ThreadPoolExecutor(8) as pool:
        served = Counter(slot for slots in pool.map(drain, [db.connect() for _ in range(8)]) for slot in slots)
    served.update(drain(db))
    assert (len(served), set(served.values())) == (600, {1})


def test_lanes_are_ordered_across_kinds_and_queues_as_wake_due_shows(db, clock):
    expected = [
        db.insert(queue="b", execute_at="2027-01-04 07:00Z"),
        db.insert(kind="mail", execute_at="2027-01-04 07:30Z"),
        db.insert(queue="z", next_due_at="2027-01-01"),
        db.insert(next_due_at="2027-01-02"),
        db.insert(queue="z", next_due_at="2027-01-03"),
    ]
    db.insert(next_due_at="2027-01-05")
    db.insert(enabled=False, execute_at="2027-01-01")

    assert db.column("select job_id from wake.due") == [job.id for job in expected]
    assert [run.job_id for run in db.scan(3) + db.scan(3)] == [job.id for job in expected]


@pytest.mark.parametrize(
    ("kinds", "queues", "expected"),
    [(["b"], None, "b1 b2"), (None, ["1"], "a1 b1 c1"), (["a", "c", "a"], ["2", "9"], "a2 c2"), ([], None, "")],
)
def test_a_scan_claims_only_its_kinds_and_queues(db, kinds, queues, expected):
    for name in ("a1", "a2", "b1", "b2", "c1", "c2"):
        db.insert(name=name, kind=name[0], queue=name[1])

    assert [run.name for run in db.scan(kinds=kinds, queues=queues)] == expected.split()


def test_locked_rows_are_passed_over(db, clock):
    jobs = [db.insert() for _ in range(30)]
    user = db.connect()
    with user.conn.transaction():
        user.execute("select from wake.jobs where id < %s for update", jobs[28].id)
        assert [run.job_id for run in db.scan(max_jobs=1)] == [jobs[28].id]


def test_a_requeue_and_a_slot_that_are_both_due_make_one_run(db, clock):
    db.insert(schedule="0 * * * *", execute_at="2027-01-04 08:59Z")
    clock.set("2027-01-04 09:00Z")

    assert [(run.cause, run.scheduled_for) for run in db.sweep() + db.sweep()] == [("requeue", clock.now)]


def test_a_job_never_overlaps_itself_and_a_requeue_during_a_run_is_kept_for_after(db, clock):
    job = db.insert()
    [run] = db.scan()
    db.execute("select wake.requeue(%s)", job.id)
    job.update_without_triggers(status="pending")

    assert db.scan() == []
    db.finish(run)
    assert [again.cause for again in db.sweep() + db.sweep()] == ["requeue"]
    assert job.status == "succeeded"


@pytest.mark.parametrize(
    ("misfire", "now", "served", "events"),
    [
        ("once", "11:30", ["09:00"], ["merged"]),
        ("once", "09:59", ["09:00"], []),
        ("all", "11:30", ["09:00", "10:00", "11:00"], []),
        ("skip", "11:30", [], ["skipped"]),
        ("skip", "11:01", ["11:00"], ["skipped"]),
        ("skip", "09:01", ["09:00"], []),
    ],
)
@pytest.mark.parametrize("schedule", ["0 * * * *", "every 1 hour"])
def test_missed_slots_follow_the_jobs_policy(db, clock, schedule, misfire, now, served, events):
    job = db.insert(schedule=schedule, misfire=misfire)
    clock.set(f"2027-01-04 {now}Z")
    assert len(db.rows("select * from wake.due")) == len(served[:1])

    runs = [run for _ in range(4) for run in db.sweep()]
    assert [run.scheduled_for for run in runs] == [utc(f"2027-01-04 {time}") for time in served]
    assert (job.events, job.next_due_at) == (events, clock.now.replace(minute=0) + timedelta(hours=1))


def test_skipped_slots_do_not_use_up_a_scan(db, clock):
    for _ in range(5):
        db.insert(schedule="@daily", misfire="skip", next_due_at="2027-01-01")
    wanted = db.insert()

    assert [run.job_id for run in db.scan(max_jobs=2)] == [wanted.id]


def test_an_interval_keeps_the_phase_that_was_written_across_downtime(db, clock):
    job = db.insert(schedule="every 90 seconds", next_due_at="2027-01-04 08:00:07Z")
    clock.set("2027-01-09 08:00:50Z")
    db.sweep()

    assert job.next_due_at == utc("2027-01-09 08:01:37")


def test_nothing_is_claimed_while_the_scheduler_is_paused(db, clock):
    db.insert(execute_at=clock.now)
    db.execute("update wake.settings set paused = true")

    assert (db.scan(), db.rows("select * from wake.due")) == ([], [])
    assert db.value("select wake.next_scan_in()") > timedelta(0)


def test_production_restored_into_staging_fires_nothing(db):
    db.insert()
    db.execute("update wake.settings set environment = 'production'")

    for named in (None, "staging"):
        with pytest.raises(ObjectNotInPrerequisiteState, match='environment "production"'):
            db.scan(environment=named)
    assert len(db.scan(environment="production")) == 1


def test_a_runner_may_sleep_until_its_next_job_or_a_lease_expires(db, clock):
    db.insert(schedule="0 9 * * *")
    db.insert(kind="mail", next_due_at="2027-01-04 07:00Z")
    assert db.value("select wake.next_scan_in('{sql}')") == timedelta(hours=1)
    assert db.value("select wake.next_scan_in()") == timedelta(0)

    db.scan()
    assert db.value("select wake.next_scan_in('{sql}')") == timedelta(seconds=30)


def test_scans_are_recorded_by_runner(db, clock):
    db.scan(runner="a", kinds=["sql"], queues=["default"])
    clock.advance("5 s")
    db.scan(runner="a", kinds=["sql"], queues=["default"])

    assert db.rows("select runner, kinds, queues, last_scan_at from wake.runners") == [
        ("a", ["sql"], ["default"], clock.now)
    ]


def test_runs_are_returned_in_their_order_whoever_owns_them(db, clock, member):
    owners = sorted((member("write").role for _ in range(3)), reverse=True)
    jobs = [db.insert(owner=owner) for owner in owners]

    assert [run.job_id for run in db.scan()] == [job.id for job in jobs]
