"""wake.job_status, wake.upcoming, wake.load and wake.metrics."""

import subprocess
from datetime import timedelta

import psycopg
import pytest
from prometheus_client.parser import text_string_to_metric_families
from psycopg.conninfo import make_conninfo

from pgwake.install.migrate import migrate
from support.database import utc
from support.servers import binaries


def run(db, clock, seconds, error=None):
    db.execute("select wake.requeue(id) from wake.jobs")
    [claimed] = db.scan(lease="1 hour")
    clock.advance(f"{seconds} s")
    db.finish(claimed, error)


def metrics(db):
    families = text_string_to_metric_families(db.value("select wake.metrics()"))
    return {(s.name.removeprefix("pgwake_"), *s.labels.values()): s.value for f in families for s in f.samples}


def test_job_status_shows_the_last_runs_the_next_time_and_the_usual_duration(db, clock):
    db.insert(name="report", schedule="0 9 * * *", max_retries=0)
    for seconds, error in [(2, None), (90, None), (1, "boom"), (3, None)]:
        run(db, clock, seconds, error)

    assert db.rows("select * from wake.job_status") == [
        (1, "report", "0 9 * * *", "waiting", utc("2027-01-04 09:00"), "✓✓✗✓", timedelta(seconds=3), None, None)
    ]


def test_job_status_fits_a_terminal(db, clock):
    db.insert(id=100000, name="refresh-sales-summary", schedule="*/5 9-17 * * MON-FRI", max_retries=0)
    for _ in range(12):
        run(db, clock, 1.234567)

    psql = [binaries() / "psql", "-Xc", "table wake.job_status", make_conninfo(db.dsn, client_encoding="UTF8")]
    table = subprocess.run(psql, capture_output=True, encoding="utf-8", check=True).stdout

    assert f" {'✓' * 10} " in table
    header = table.splitlines()[0]
    assert header.index("| progress") <= 120  # only the two columns that are empty for most jobs lie beyond that
    assert max(map(len, table.splitlines())) <= 140


def test_job_status_names_each_state(db, clock):
    db.insert(name="succeeded")
    db.sweep()
    db.insert(name="retrying")
    db.insert(name="failed", max_retries=0)
    db.insert_without_triggers(name="invalid", schedule="x")
    db.sweep(error="boom")
    db.insert(name="running")
    db.scan()
    db.insert(name="due")
    db.insert(name="disabled", enabled=False)
    db.insert_without_triggers(name="unscheduled")

    assert db.rows("select name, state from wake.job_status where name <> state") == []


def test_the_marks_are_ascii_where_ticks_cannot_be_stored(new_db):
    db = new_db("template template0 encoding 'LATIN1' locale 'C'")
    migrate(db.conn)
    db.insert(retry_delay="0")
    db.sweep(error="boom")
    db.sweep()

    assert db.value("select last_runs from wake.job_status") == "x+"


def test_upcoming_lists_the_slots_that_scans_then_hand_out(db, clock):
    db.insert(schedule="*/20 * * * *")
    db.insert(schedule="30 17 * * *", timezone="Asia/Tokyo")
    db.insert(schedule="every 25 minutes", next_due_at="2027-01-04 08:35Z")
    db.insert(next_due_at="2027-01-04 08:15Z")
    db.insert(next_due_at="2027-01-04 09:01Z")
    db.insert(schedule="* * * * *", enabled=False)
    db.insert_without_triggers(schedule="bad", next_due_at="2027-01-04 08:15Z")

    listed = db.rows("select at, job_id from wake.upcoming('1 hour')")
    handed_out = []
    for _ in range(12):
        clock.advance("5 min")
        handed_out += [(run.scheduled_for, run.job_id) for run in db.sweep()]

    assert len(listed) == 7
    assert listed == handed_out


def test_load_shows_a_pile_up_at_midnight(db, clock):
    db.execute("set timezone = 'UTC'")
    db.execute("insert into wake.jobs (schedule, command) select '@daily', 'select 1' from generate_series(1, 119)")
    db.insert(schedule="@hourly")

    rows = {row.at: (row.slots, row.bar) for row in db.rows("select * from wake.load()")}

    assert len(rows) == 49
    assert rows[utc("2027-01-05 00:00")] == (120, "#" * 60)
    assert rows[utc("2027-01-05 00:30")] == (0, "")
    assert rows[utc("2027-01-05 01:00")] == (1, "#")


@pytest.mark.parametrize("within", [None, "-1 hour", "2 years"])
@pytest.mark.parametrize("function", ["upcoming", "load"])
def test_a_senseless_window_is_refused(db, function, within):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=r"within .* is out of range"):
        db.execute(f"select * from wake.{function}(%s::interval)", within)


def test_metrics_of_an_empty_database_are_zeros_rather_than_gaps(db):
    samples = metrics(db)

    assert set(samples.values()) == {0}
    assert {("due_jobs", "default"), ("problems", "no_runner"), ("recent_runs", "failed")} < set(samples)


def test_metrics_count_the_backlog_problems_runs_and_last_successes(db, clock):
    odd = 'a "b"\\n\n} 1 é'
    db.insert(name=odd, schedule="@daily", next_due_at=clock.now)
    db.insert(name="never", schedule="@daily")
    db.sweep()
    succeeded_at = clock.now.timestamp()
    db.insert(name="one-off", max_retries=0)
    db.sweep(error="boom")
    db.insert()
    db.scan(lease="1 hour")
    db.insert(queue=odd)
    clock.advance("90 s")
    db.insert(queue=odd)

    samples = metrics(db)

    assert samples["job_last_success_timestamp_seconds", "never"] == 0
    assert {key: value for key, value in samples.items() if value} == {
        ("due_jobs", odd): 2,
        ("oldest_due_seconds", odd): 90,
        ("problems", "failing"): 1,
        ("recent_runs", "succeeded"): 1,
        ("recent_runs", "failed"): 1,
        ("recent_runs", "running"): 1,
        ("job_last_success_timestamp_seconds", odd): succeeded_at,
    }
