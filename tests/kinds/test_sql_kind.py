import asyncio
import contextlib
import os
import sys

import pytest

from pgwake.database.connection import parameters
from pgwake.kinds.sql.logins import Logins
from support.database import PASSWORD, Database, eventually
from support.servers import private_server


@pytest.fixture(autouse=True)
def ledger(db):
    db.execute("create table ledger (entry text); grant all on ledger to public")
    return lambda: db.column("select entry from ledger order by 1")


def sleepers(db):
    return db.rows("select from pg_stat_activity where wait_event = 'PgSleep' and datname = current_database()")


def test_a_burst_of_short_jobs_is_ended_in_batches_before_the_sweep_exits(db, pgwake):
    db.execute(
        """create table effects (run_id bigint, xid xid8 default pg_current_xact_id());
           insert into wake.jobs (name, command)
           select 'job' || n, $$insert into effects values (current_setting('wake.run_id')::bigint)$$
           from generate_series(1, 600) n;
           select wake.enqueue('select 1', name => 'last', after => array_agg(name)) from wake.jobs"""
    )

    pgwake.sweep()

    assert db.column("select distinct status from wake.jobs") == ["succeeded"]
    assert db.value("select count(*) from effects e join wake.history h on h.id = e.run_id") == 600
    assert db.value("select count(*) from effects") == 600 and db.rows("select * from wake._results") == []
    assert db.column("select distinct output from wake.history where job_name <> 'last'") == ["INSERT 0 1"]


def test_slow_jobs_in_the_midst_of_a_burst_cost_no_other_job_a_second_run(db, pgwake):
    db.execute(
        """create table effects (job int);
           insert into wake.jobs (command)
           select format('insert into effects values (%s); select pg_sleep(%s)', n, (n between 700 and 710)::int * 0.2)
           from generate_series(1, 1000) n"""
    )

    pgwake.sweep()

    assert db.rows("select count(*), count(distinct job) as jobs from effects") == [(1000, 1000)]
    assert db.rows("select status, attempt, count(*) from wake.runs group by 1, 2") == [("succeeded", 1, 1000)]


def test_a_jobs_effects_and_its_finish_commit_together(db, pgwake, ledger):
    good = db.insert(command="insert into ledger values ('good') -- a comment")
    db.insert(command="insert into ledger values ('bad'); select 1 / 0")
    db.execute("create table late (n int unique deferrable initially deferred)")
    deferred = db.insert(command="insert into ledger values ('late'); insert into late values (1), (1)")
    db.execute("""
        create table reports (job_id bigint);
        create function copy_report() returns trigger language plpgsql as
          $$ begin insert into public.reports values (new.job_id); return null; end $$;
        create trigger copy_report after insert on wake._results for each row execute function copy_report();
        grant insert on reports to public""")
    pgwake.sweep()

    assert (ledger(), good.status, deferred.runs[0].status) == (["good"], "succeeded", "failed")
    assert db.value("select r.xmin = l.xmin from reports r, ledger l where job_id = %s", good.id)


def test_a_success_is_settled_at_once_although_the_runner_would_sleep_for_an_hour(db, pgwake):
    db.execute("insert into wake.queues values ('serial', 1)")
    first = [db.insert(queue="serial") for _ in range(30)]
    step = db.insert(after=[str(job.id) for job in first])
    pgwake.start("run", "--poll", "1h")

    eventually(lambda: step.status == "succeeded")


def test_only_as_many_jobs_are_running_as_there_are_workers(db, pgwake):
    counts = "insert into counts select count(*) from wake.runs where status = 'running'"
    db.execute("create table counts (running bigint)")
    db.execute("insert into wake.jobs (command) select %s from generate_series(1, 500)", counts)
    pgwake.sweep("--concurrency", 4)

    assert db.rows("select count(*), max(running) <= 4 as fits from counts") == [(500, True)]


def test_the_effects_of_a_run_that_was_lost_meanwhile_are_rolled_back(db, pgwake, ledger):
    db.execute("select pg_advisory_lock(1)")
    job = db.insert(command="insert into ledger values ('x'); select pg_advisory_xact_lock(1)", max_retries=0)
    runner = pgwake.start("run", "--once")
    [run] = eventually(lambda: job.runs)
    db.execute(f"select wake.finish({run.id}, 'taken over'), pg_advisory_unlock(1)")

    assert (runner.wait(), ledger(), job.status) == (0, [], "failed")


def test_sql_runs_as_people_write_it_with_no_flags(db, pgwake, ledger):
    db.execute(
        """create table other (n int);
           create procedure batches() language plpgsql as $$
           begin insert into ledger values ('first'); commit; insert into ledger values ('second'); end $$"""
    )
    outside = [
        db.insert(command="VACUUM ledger; VACUUM other"),
        db.insert(command="create index concurrently other_n on other (n)"),
        db.insert(command="call batches()"),
        db.insert(command="BEGIN; insert into ledger values ('own'); COMMIT;"),
        db.insert(command="select 1", args={"transaction": False}),
    ]
    inside = [
        db.insert(command="insert into ledger values ('100% $1 %s; commit')"),
        db.insert(command="prepare p as insert into ledger values ($1); execute p('é')"),
        db.insert(command="savepoint s; insert into ledger values ('undone'); rollback to s"),
        db.insert(command="select 1 as n into made; copy (select generate_series(1, 50000)) to stdout"),
    ]
    pgwake.sweep("--concurrency", 1)

    assert [(job.last_error, job.status) for job in outside + inside] == [(None, "succeeded")] * 9
    assert ["outside a transaction" in job.runs[0].output for job in outside + inside] == [True] * 5 + [False] * 4
    assert set(ledger()) == {"100% $1 %s; commit", "first", "own", "second", "é"}
    assert len(ledger()) == 5


def test_a_job_cannot_commit_its_way_out_of_a_forced_transaction(db, pgwake, ledger):
    jobs = [
        db.insert(command=f"insert into ledger values ('x'); {escape}", args={"transaction": True})
        for escape in ("commit", "/* a */ END", "do $$ begin commit; end $$", "vacuum", "rollback and chain")
    ]
    jobs.append(db.insert(command="begin; insert into ledger values ('left open')"))
    jobs.append(db.insert(command="copy ledger from stdin"))
    pgwake.sweep()

    assert ([job.runs[0].status for job in jobs], ledger()) == (["failed"] * 7, [])


@pytest.mark.parametrize("transaction", [True, False])
def test_a_job_can_unschedule_itself(db, pgwake, ledger, transaction):
    command = "select wake.unschedule('last'); select pg_sleep(0.7); insert into ledger values ('x')"
    job = db.insert(
        name="last", schedule="@daily", execute_at="now", command=command, args={"transaction": transaction}
    )
    pgwake.sweep()

    assert (job.runs[0].status, ledger(), db.rows("select from wake.jobs")) == ("succeeded", ["x"], [])


def test_history_keeps_tags_notices_and_the_whole_error(db, pgwake):
    good = db.insert(
        command="insert into ledger values ('a'), ('b'); do $$ begin raise notice 'hé'; end $$; table ledger"
    )
    bad = db.insert(
        command="""do $$ begin raise notice 'so far';
                   raise 'no' using errcode = 'AB123', detail = 'why', hint = 'fix'; end $$"""
    )
    chatty = db.insert(command="do $$ begin for n in 1..20000 loop raise notice '%', n; end loop; end $$")
    pgwake.sweep()

    assert good.runs[0].output == "NOTICE: hé\nINSERT 0 2\nDO\nSELECT 2"
    assert bad.runs[0].error.startswith("no (SQLSTATE AB123)\nDETAIL: why\nHINT: fix")
    assert bad.runs[0].output == "NOTICE: so far"
    assert chatty.runs[0].output.startswith("[19500 earlier notices cut]")


@pytest.mark.parametrize("transaction", [True, False])
def test_a_command_can_read_its_run_and_slot(db, pgwake, ledger, transaction):
    job = db.insert(
        command="""insert into ledger select current_setting('wake.run_id') || ' '
                   || extract(epoch from current_setting('wake.scheduled_for')::timestamptz)::int""",
        next_due_at="2020-01-01 00:00Z",
        args={"transaction": transaction},
    )
    pgwake.sweep()

    assert ledger() == [f"{job.runs[0].id} 1577836800"]


@pytest.mark.parametrize("ending", ["", "select 1 / 0", "commit", "commit; select 1 / 0"])
def test_nothing_leaks_to_the_next_job_on_a_connection(db, pgwake, ledger, role, ending):
    db.insert(
        command=f"""set work_mem = '77MB'; set client_encoding = latin1; create temp table leak ();
                    prepare leak as select;
                    select pg_advisory_lock(7); declare leak cursor with hold for select; listen leak;
                    set role {role()}; {ending}"""
    )
    probe = """insert into ledger select concat_ws(' ', current_setting('work_mem'), current_user, 'é'::bytea,
                 to_regclass('leak'), (select count(*) from pg_prepared_statements), (select count(*) from pg_cursors),
                 (select count(*) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()),
                 (select count(*) from pg_listening_channels()))"""
    db.insert(command=probe)
    pgwake.sweep("--concurrency", 1)
    db.execute(probe)

    from_the_job, from_a_clean_session = ledger()
    assert from_the_job == from_a_clean_session


def test_a_connection_is_reused(db, pgwake, ledger):
    for _ in range(3):
        db.insert(command="insert into ledger values (pg_backend_pid())")
    pgwake.sweep("--concurrency", 1)

    assert (len(ledger()), len(set(ledger()))) == (3, 1)


def test_a_huge_result_set_does_not_grow_the_runner(db, pgwake):
    def peak_megabytes(rows):
        job = db.insert(command=f"select repeat('x', 1000) from generate_series(1, {rows})")
        _, _, usage = os.wait4(pgwake.start("run", "--once").popen.pid, 0)
        assert job.runs[0].output == f"SELECT {rows}"
        return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)

    assert peak_megabytes(400_000) < peak_megabytes(1) + 20


def test_a_timeout_or_a_cancel_stops_the_backend_even_if_it_catches_the_cancel(db, pgwake):
    stubborn = """do $$ begin loop
                    begin perform pg_sleep(600); exception when query_canceled then null; end;
                  end loop; end $$"""
    slow = db.insert(command="select pg_sleep(600)", timeout="500 ms", max_retries=0)
    unwanted = db.insert(command=stubborn)
    runner = pgwake.start("run", "--once")
    eventually(lambda: slow.status == "failed" and sleepers(db))
    db.execute("select wake.cancel(%s)", unwanted.id)

    assert runner.wait() == 0
    assert [job.runs[0].status for job in (slow, unwanted)] == ["timed_out", "cancelled"]
    assert slow.runs[0].error.startswith("timed out after")
    assert unwanted.runs[0].error.startswith("cancelled by")
    eventually(lambda: not sleepers(db))


def test_a_backend_does_not_work_on_for_a_killed_runner(db, pgwake):
    db.insert(command="select pg_sleep(600)")
    runner = pgwake.start("run")
    eventually(lambda: sleepers(db))
    runner.popen.kill()

    assert eventually(lambda: not sleepers(db))


def test_sql_runs_logged_in_as_its_owner_so_reset_role_gains_nothing(db, pgwake, member, ledger):
    db.execute("create table secret ()")
    writer = member("write")
    writer.insert(command="reset role; reset session authorization; insert into ledger values (session_user)")
    prying = writer.insert(command="reset role; table secret")
    pgwake.sweep()

    assert ledger() == [writer.role]
    assert "permission denied for table secret" in prying.last_error


def test_an_owner_who_cannot_log_in_or_report_fails_the_run_with_the_fix(db, pgwake, role, ledger):
    no_login = db.insert(owner=role(options="nologin"))
    no_access = db.insert(owner=role(), command="insert into ledger values ('x')")
    pgwake.sweep()

    assert "Give that role LOGIN" in no_login.last_error
    assert f"select wake.grant_access('{no_access.owner}', 'write')" in no_access.last_error
    assert ledger() == []


def test_a_login_waits_for_a_server_that_is_restarting():
    async def log_in_during_a_restart(server):
        server.stop()
        logins = Logins(parameters(server.dsn), limit=1)
        taking = asyncio.create_task(logins.take("postgres", job_id=1))
        await asyncio.sleep(0.05)
        await asyncio.to_thread(server.start)
        with contextlib.closing((await taking).session) as session:
            return await session.query(b"select session_user")

    with private_server() as server:
        assert asyncio.run(log_in_during_a_restart(server)) == [("postgres",)]


def test_an_owners_password_comes_from_the_password_file(pgwake):
    with private_server() as server:
        assert pgwake("migrate", "--dsn", server.dsn).returncode == 0
        db = Database(server.dsn)
        db.execute(f"create role known login password '{PASSWORD}'; create role unknown login password 'other'")
        db.execute("select wake.grant_access('known', 'write')")
        (server.data / "pg_hba.conf").write_text("local all postgres trust\nlocal all all scram-sha-256\n")
        db.close()
        server.stop()
        server.start()
        db = Database(server.dsn)
        known, unknown = db.insert(owner="known"), db.insert(owner="unknown")
        pgwake.sweep("--dsn", server.dsn + " password=the-runners-own")

        assert known.status == "succeeded"
        assert ".pgpass" in unknown.last_error
        db.close()
