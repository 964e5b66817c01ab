import pytest

from support.database import utc


def test_adoption_schedules_but_does_not_dispatch(db, clock):
    clock.set("2027-01-04 08:59Z")
    job = db.insert_without_triggers(schedule="0 9 * * *")

    assert db.scan() == []
    assert job.next_due_at == utc("2027-01-04 09:00")


def test_an_adopted_job_forced_due_fires_once_and_resumes_its_cadence(db, clock):
    job = db.insert_without_triggers(schedule="0 9 * * *")
    db.scan()
    job.update(next_due_at="2027-01-04 07:59Z")

    assert [run.job_id for run in db.sweep()] == [job.id]
    assert db.scan() == []
    assert job.next_due_at == utc("2027-01-04 09:00")


def test_every_scan_adopts_the_oldest_hundred_and_records_it(db, clock):
    db.execute(
        """set session_replication_role = replica;
           insert into wake.jobs (schedule, command, created_at)
           select '@daily', 'select 1', wake.now() - n * interval '1 s' from generate_series(1, 250) n;
           reset session_replication_role"""
    )
    for waiting in (150, 50, 0):
        assert db.value("select wake.next_scan_in()").total_seconds() == 0
        db.scan(max_jobs=0)
        assert db.column("select id from wake.jobs where next_due_at is null order by id") == [*range(1, waiting + 1)]
    assert db.value("select count(distinct job_id) from wake.events where event = 'adopted' and actor = 'test'") == 250
    assert len(db.notices) == 250


@pytest.mark.parametrize("values", [{}, {"schedule": "often"}, {"schedule": "@daily", "timezone": "CET"}])
def test_a_missing_or_unparseable_schedule_lands_on_the_60_second_floor(db, clock, values):
    job = db.insert_without_triggers(**values)

    assert db.scan() == []
    assert job.next_due_at == utc("2027-01-04 08:01")
    clock.advance("60 s")
    assert len(db.scan()) == (0 if values else 1)


def test_an_unparseable_row_is_reported_once_and_runs_only_when_requeued(db, clock):
    job = db.insert_without_triggers(schedule="often")
    for _ in range(3):
        assert db.scan() == []
        clock.advance("60 s")
        assert job.next_due_at == clock.now
    assert job.events == ["adopted", "invalid_schedule"]

    db.execute("select wake.requeue(%s)", job.id)
    assert [run.cause for run in db.sweep()] == ["requeue"]
    assert job.status == "pending"


def test_a_row_mended_behind_the_triggers_is_scheduled_not_fired(db, clock):
    job = db.insert_without_triggers(schedule="often")
    db.scan()
    job.update_without_triggers(schedule="0 9 * * *")
    clock.advance("60 s")

    assert db.scan() == []
    assert job.next_due_at == utc("2027-01-04 09:00")


def test_a_due_row_that_does_not_parse_takes_no_other_jobs_place(db, clock):
    bad = db.insert_without_triggers(schedule="often", next_due_at="2027-01-01")
    good = db.insert()

    assert db.column("select job_id from wake.due") == [good.id]
    assert [run.job_id for run in db.scan(max_jobs=1)] == [good.id]
    assert (bad.events, bad.next_due_at) == (["invalid_schedule"], utc("2027-01-04 08:01"))


def test_adoption_leaves_disabled_and_finished_rows_and_honours_intent(db, clock):
    disabled = db.insert_without_triggers(schedule="@daily", enabled=False)
    finished = db.insert_without_triggers(status="succeeded")
    wanted = db.insert_without_triggers(execute_at="2027-01-04 12:00Z")

    assert db.value("select wake.adopt()") == 1
    assert (disabled.next_due_at, finished.next_due_at, wanted.next_due_at) == (None, None, utc("2027-01-04 12:00"))


@pytest.mark.parametrize("time", ["infinity", "-infinity"])
def test_an_infinite_time_counts_as_none(db, clock, time):
    job = db.insert_without_triggers(schedule="0 9 * * *", next_due_at=time)

    assert db.scan() == []
    assert job.next_due_at == utc("2027-01-04 09:00")
