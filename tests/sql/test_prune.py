def test_expired_history_goes_but_a_jobs_latest_run_stays_until_it_has_another(db, clock):
    job = db.insert(schedule="@yearly")

    def run_now():
        db.execute("select wake.requeue(%s)", job.id)
        return db.sweep()[0].run_id

    _, latest = run_now(), run_now()
    clock.advance("14 days")
    db.scan()
    assert len(job.runs) == 2

    clock.advance("1 s")
    db.scan()
    assert ([run.id for run in job.runs], job.events) == ([latest], [])

    latest = run_now()
    assert [run.id for run in job.runs] == [latest]


def test_finished_one_offs_are_pruned_with_their_runs_unless_they_have_a_name(db, clock):
    named, _ = db.insert(name="a"), db.insert()
    waiting = db.insert(next_due_at="2030-01-01")
    db.sweep()
    clock.advance("15 days")
    db.scan()

    assert db.column("select id from wake.jobs order by id") == [named.id, waiting.id]
    assert (db.column("select job_id from wake.runs"), db.rows("select * from wake.events")) == ([named.id], [])


def test_a_deleted_jobs_last_run_expires(db, clock):
    job = db.insert(name="a")
    db.sweep()
    clock.advance("15 days")
    db.scan()
    db.execute("select wake.unschedule('a')")
    db.scan()

    assert job.runs == []


def test_a_users_foreign_key_stops_neither_the_scan_nor_other_pruning(db, clock):
    held, _ = db.insert(), db.insert()
    db.execute(f"create table orders (job bigint references wake.jobs); insert into orders values ({held.id})")
    db.sweep()
    clock.advance("15 days")

    assert db.scan() == []
    assert db.column("select id from wake.jobs") == [held.id]
