"""`pgwake run`, as installed, against a real database."""

import signal
from datetime import timedelta

import pytest

from pgwake import Error, run_once
from pgwake.runner.options import seconds
from support.database import eventually


def test_a_job_inserted_in_psql_fires_on_schedule(db, pgwake):
    runner = pgwake.start("run", "--poll", "1h")
    eventually(lambda: db.rows("select from wake.runners"))
    with db.conn.transaction():
        job = db.insert(name="tick", schedule="every 2 seconds")
        first_slot = job.next_due_at

    first, second = eventually(lambda: job.ended_runs[1:2] and job.ended_runs[:2])
    assert all(run.status == "succeeded" and run.started_at >= run.scheduled_for for run in (first, second))
    assert (first.scheduled_for, first.cause, second.cause) == (first_slot, "schedule", "schedule")
    assert second.scheduled_for - first_slot in [timedelta(seconds=2 * n) for n in range(1, 10)]
    runner.wait_for("job=tick status=succeeded duration=")


def test_polling_finds_what_sent_no_notification(db, pgwake):
    runner = pgwake.start("run", "--poll", "100ms")
    eventually(lambda: db.rows("select from wake.runners"))
    job = db.insert_without_triggers(name="stray", status="running", schedule="@yearly")

    eventually(lambda: job.ended_runs)
    runner.wait_for("recovered job=stray")
    assert "adopted job=stray" in runner.log


def test_10_000_rows_loaded_with_triggers_off_are_all_adopted_and_none_fires_early(db, clock, pgwake):
    db.execute(
        """set session_replication_role = replica;
           insert into wake.jobs (schedule, command)
           select n % 60 || ' 9 * * *', 'select 1' from generate_series(1, 10000) n"""
    )
    runner = pgwake.start("run", "--poll", "1h")

    eventually(lambda: runner.log.count(" adopted ") == 10_000)
    assert db.value("select count(*) from wake.jobs where next_due_at > wake.now()") == 10_000
    assert db.rows("select * from wake.runs") == []


def test_a_runner_reconnects_by_itself_and_listens_again(db, pgwake):
    runner = pgwake.start("run", "--poll", "1h")
    for _ in range(2):
        job = db.insert()
        eventually(lambda job=job: job.status == "succeeded")
        db.execute(
            """select pg_terminate_backend(pid, 5000) from pg_stat_activity
               where datname = current_database() and application_name = 'pgwake'"""
        )
    assert runner.popen.poll() is None
    assert "Traceback" not in runner.log


def test_a_runner_scans_again_when_it_is_a_duty_that_finds_the_connection_lost(db, pgwake):
    db.execute("""
        create sequence public.calls;
        create or replace function wake.next_check_in() returns interval language plpgsql as $$
        begin
          if nextval('public.calls') = 1 then
            perform pg_advisory_xact_lock(1);
          end if;
          return null;
        end $$""")
    db.execute("select pg_advisory_lock(1)")
    pgwake.start("run", "--poll", "1h")
    waiting = "from pg_stat_activity where datname = current_database() and wait_event = 'advisory'"
    eventually(lambda: db.rows(f"select {waiting}"))
    db.execute(f"select pg_terminate_backend(pid, 5000) {waiting}")

    job = db.insert()
    eventually(lambda: job.status == "succeeded")


def test_a_sweep_does_what_was_due_at_its_start_and_exits_0_though_jobs_failed(db, pgwake):
    failing = db.insert(command="select 1 / 0", retry_delay="0")
    chain = db.insert(command="select wake.enqueue('select 1')")
    again = db.insert(name="again", command="select wake.requeue('again')")

    log = pgwake.sweep()
    assert [len(job.runs) for job in (failing, chain, again)] == [1, 1, 1]
    assert len(db.rows("select * from wake.runs")) == 3
    assert "status=failed" in log


def test_500_jobs_on_four_slots_all_finish_and_waiting_spends_no_timeout(db, pgwake):
    db.execute(
        """insert into wake.jobs (command, timeout, max_retries)
           select 'select pg_sleep(0.025); select 1 / (count(*) <= 4)::int from wake._leases', '2.5 s', 0
           from generate_series(1, 500)"""
    )
    pgwake.sweep("--concurrency", 4)

    assert db.rows("select status, count(*) as n from wake.runs group by 1") == [("succeeded", 500)]


def test_a_runner_never_claims_a_kind_or_queue_that_it_does_not_serve(db, pgwake):
    served = db.insert(queue="a")
    others = [db.insert(), *(db.insert(kind=kind, queue="a") for kind in ("shell", "http", "new_kind"))]
    pgwake.sweep("--queue", "a")

    assert served.status == "succeeded"
    assert [job.runs for job in others] == [[]] * 4


def test_sigterm_lets_running_jobs_end_and_claims_no_more(db, pgwake):
    db.execute("select pg_advisory_lock(1)")
    running, waiting = db.insert(command="select pg_advisory_lock(1)"), db.insert()
    runner = pgwake.start("run", "--concurrency", 1)
    eventually(lambda: running.status == "running")
    runner.signal(signal.SIGTERM)
    runner.wait_for("draining")
    db.execute("select pg_advisory_unlock(1)")

    assert (runner.wait(), running.status, waiting.runs) == (0, "succeeded", [])


@pytest.mark.parametrize(
    ("flags", "signals", "reason"),
    [("--grace 100ms", 1, "SIGTERM"), ("--grace 1h", 2, "SIGTERM"), ("--once --max-time 3s", 0, "--max-time of 3s")],
    ids=str,
)
def test_unfinished_work_is_handed_back_with_its_reason_and_output_and_spends_no_retry(
    db, pgwake, tmp_path, flags, signals, reason
):
    """With no retry allowed, the SQL job returns because it was rolled back. The shell job may have had effects."""
    sql = db.insert(command="do $$ begin raise notice 'so far'; perform pg_sleep(600); end $$", max_retries=0)
    shell, at_most_once = (
        db.insert(kind="shell", command=f"echo so far; touch {retries}; sleep 600", max_retries=retries)
        for retries in (1, 0)
    )
    sleepers = "select from pg_stat_activity where wait_event = 'PgSleep' and datname = current_database()"
    runner = pgwake.start("run", "--allow", "shell", *flags.split())
    eventually(lambda: db.rows(sleepers) and (tmp_path / "0").exists() and (tmp_path / "1").exists())
    for _ in range(signals):
        runner.signal(signal.SIGTERM)
        runner.wait_for("draining")

    assert runner.wait() == 0
    for [run] in (sql.runs, shell.runs, at_most_once.runs):
        assert (run.status, reason in run.error, "so far" in run.output) == ("lost", True, True)
    assert (sql.retries, shell.retries, at_most_once.status) == (0, 0, "failed")
    assert [(run.job_id, run.cause, run.attempt) for run in db.scan()] == [
        (sql.id, "recovery", 2),
        (shell.id, "recovery", 2),
    ]
    eventually(lambda: not db.rows(sleepers))


def test_a_set_up_mistake_gets_one_clear_line(db, new_db, role, pgwake, tmp_path):
    outdated = new_db()
    outdated.execute("create schema wake; create table wake._yoyo_migration as select 'pgwake_0000' as migration_id")
    db.execute("update wake.settings set environment = 'production'")

    for flags, expected in [
        (["--dsn", new_db().dsn], "not installed in this database. Run: pgwake migrate"),
        (["--dsn", outdated.dsn], "outdated"),
        (["--dsn", f"host={tmp_path} password=hunter2"], "cannot connect"),
        (["--dsn", "postgresql://me:hunter2%@/"], "malformed"),
        (["--dsn", db.dsn_for(role())], "wake.grant_access"),
        (["--expect-every", "5m"], "Add --once"),
        (["--ping", "ftp://me:hunter2@127.0.0.1"], "--ping"),
        (["--import", "no_such_module"], "no_such_module"),
        (["--allow", "ftp"], "shell or http"),
        (["--concurrency", "0"], "out of range"),
    ]:
        result = pgwake("run", *flags)
        [line] = result.stderr.splitlines()
        assert (result.returncode, expected in line, "hunter2" in line) == (1, True, False), line

    result = pgwake("run", "--environment", "staging")  # only a scan finds this out
    _started, line = result.stderr.splitlines()
    assert (result.returncode, '"production"' in line) == (1, True)


def test_the_first_line_of_the_log_says_what_the_runner_serves(db, pgwake):
    log = pgwake.sweep("--allow", "shell", "--queue", "a", "--queue", "b", "--listen", "127.0.0.1:0", "--name", "one")

    [(database, role)] = db.rows("select current_database(), session_user")
    expected = f' info started database={database} role={role} kinds="shell,sql" queues="a,b" runner=one'
    assert log.splitlines()[0].endswith(expected)


def test_a_second_dsn_hides_the_first_with_a_warning(db, pgwake):
    once, twice = (pgwake("status", *first, "--dsn", db.dsn) for first in ([], ["--dsn", "password=hunter2"]))

    assert (once.returncode, twice.returncode, "--dsn" in once.stderr) == (0, 0, False)
    assert ("only the last one is used" in twice.stderr, "hunter2" in twice.stderr) == (True, False)


def test_a_sweep_that_declares_its_period_is_missed_after_three_of_them_and_a_minute(db, clock):
    db.insert(schedule="@yearly")
    run_once(db.dsn, expect_every="5m")

    clock.advance("15 minutes 59 seconds")
    assert db.column("select problem from wake.problems") == []
    clock.advance("2 seconds")
    assert db.column("select problem from wake.problems") == ["no_runner"]


def test_users_text_stays_on_its_own_line_of_the_log_with_no_password(db, pgwake):
    db.insert(name="a\nb\x1b[2J\x9b", command="select 'postgresql://me:hunter2@db/x'::int")
    db.insert(name="c\rd\u2028")

    log = pgwake.sweep()
    assert len(log.splitlines()) == 3  # the start, and two runs
    assert all(line.isprintable() for line in log.splitlines())
    assert "hunter2" not in log


def test_durations_are_written_with_units():
    assert [seconds(text) for text in ("500ms", "30s", "5m", "1h30m", "2")] == [0.5, 30, 300, 5400, 2]
    with pytest.raises(Error, match="not a duration"):
        seconds("-5s")


@pytest.mark.parametrize("flag", ["--expect-every", "--lease"])
def test_a_sweep_takes_a_duration_as_long_as_a_year(db, pgwake, flag):
    job = db.insert(command="select 1")
    pgwake.sweep(flag, "365d")

    assert job.status == "succeeded"
