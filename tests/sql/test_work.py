"""CALL wake.work() runs the caller's own SQL jobs with no runner."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg.rows import tuple_row

from support.database import eventually, utc


@pytest.fixture
def writer(db, clock, member):
    db.execute("create table public.done (note text unique deferrable initially deferred)")
    db.execute("grant all on public.done to public")
    return member("write")


def statuses(job):
    return [run.status for run in job.runs]


def why(job):
    return job.db.value("select wake.why(%s)", job.id)


def test_each_job_commits_with_its_result_or_not_at_all(db, writer):
    good = writer.insert(command="insert into done values (current_user)")
    bad = writer.insert(command="insert into done values ('bad'); select 1 / 0")
    late = writer.insert(command="insert into done values ('twice'), ('twice')")
    last = writer.insert(command="insert into done values ('last')")

    writer.execute("call wake.work()")

    assert db.column("select note from done") == [writer.role, "last"]
    assert [statuses(job) for job in (good, bad, late, last)] == [["succeeded"], ["failed"], ["failed"], ["succeeded"]]
    assert (bad.last_error, bad.retries) == ("division by zero (SQLSTATE 22012)", 1)


def test_a_job_runs_read_committed_and_knows_its_run(db, writer):
    settings = "current_setting('wake.run_id'), current_setting('wake.scheduled_for')"
    writer.insert(
        command=f"insert into done select concat_ws('|', {settings}, current_setting('transaction_isolation'))"
    )
    writer.execute("set default_transaction_isolation = serializable; set datestyle = German")

    writer.execute("call wake.work()")

    assert db.value("select note from done") == "1|2027-01-04 08:00:00+00|read committed"


def test_max_jobs_bounds_the_call_and_requeues_go_first(writer, clock):
    jobs = [writer.insert(), writer.insert(), writer.insert(execute_at=clock.now)]

    writer.execute("call wake.work(max_jobs => 0)")
    writer.execute("call wake.work(max_jobs => 2)")

    assert [job.status for job in jobs] == ["succeeded", "pending", "succeeded"]
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="max_jobs"):
        writer.execute("call wake.work(-1)")


def test_a_call_ends_although_its_jobs_make_more(db):
    db.execute("create function more() returns bigint language sql as $$ select wake.enqueue('select more()') $$")
    db.insert(command="select more()")

    db.execute("call wake.work()")

    assert db.column("select status from wake.jobs order by id") == ["succeeded", "pending"]


def test_it_adopts_and_counts_as_a_runner(db, writer):
    job = db.insert_without_triggers(schedule="0 9 * * *", owner=writer.role)

    writer.execute("call wake.work()")

    assert job.next_due_at == utc("2027-01-04 09:00")
    assert db.rows("select * from wake.problems") == []


def test_it_respects_the_environment(db, writer):
    job = writer.insert()
    db.execute("update wake.settings set environment = 'production'")

    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState):
        writer.execute("call wake.work()")
    writer.execute("call wake.work(environment => 'production')")

    assert job.status == "succeeded"


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"timeout": "1 min"}, "it has a timeout"),
        ({"args": {"transaction": False}}, "it asks for no transaction"),
        ({"owner": "pg_monitor"}, 'its owner "pg_monitor" is not the role that calls it'),
        ({"command": "vacuum done"}, "its command cannot run in a transaction"),
        ({"command": "insert into done values ('x'); commit"}, "its command cannot run in a transaction"),
        ({"command": "do $$ begin commit; end $$"}, "its command cannot run in a transaction"),
    ],
)
def test_what_it_cannot_run_is_left_for_a_runner_and_why_says_so(db, writer, values, reason):
    job = db.insert(**{"owner": writer.role, "max_retries": 0} | values)
    other = writer.insert()

    writer.execute("call wake.work(1)")
    writer.execute("call wake.work()")

    assert (job.status, job.retries, job.runs, job.last_error) == ("pending", 0, [], None)
    assert db.rows("select * from done") == []
    assert other.status == "succeeded"
    assert f"wake.work leaves it for a runner because {reason}" in why(job)
    assert [(run.job_id, run.attempt) for run in db.scan()] == [(job.id, 1)]


@pytest.mark.parametrize("cause", ["schedule", "requeue", "retry", "recovery"])
def test_a_job_that_was_left_is_handed_to_a_runner_as_if_untouched(db, clock, writer, cause):
    job = writer.insert(schedule="0 9 * * *", command="vacuum")
    if cause == "requeue":
        job.update(execute_at=clock.now)
    else:
        clock.advance("1 hour")
    if cause == "retry":
        db.sweep(error="boom")
    elif cause == "recovery":
        db.scan()
    clock.advance("1 min")
    db.scan(0)
    with db.conn.transaction(force_rollback=True):
        [untouched] = db.scan()

    writer.execute("call wake.work()")

    [run] = db.scan()
    assert "left for a runner" in writer.notices[-1]
    assert (run.cause, run[1:]) == (cause, untouched[1:])


def test_a_new_command_gets_another_chance(writer):
    job = writer.insert(command="vacuum")
    writer.execute("call wake.work()")

    job.update(command="select 1")
    writer.execute("call wake.work()")

    assert job.status == "succeeded"


def test_a_job_leaves_the_session_as_it_found_it(db, clock, role):
    other = role()
    db.execute("set work_mem = '7MB'; create temp table mine ()")
    session = (
        "select session_user, current_user, current_setting('work_mem') a, current_setting('search_path') b, "
        "array(select relname from pg_class where relnamespace = pg_my_temp_schema()) c"
    )
    before = db.rows(session)
    jobs = [
        db.insert(command=f"set work_mem = '9MB'; set search_path = ''; set role {other}"),
        db.insert(command=f"reset all; set session authorization {other}"),
        db.insert(command="create temp table scratch (id int); create temp table child () inherits (scratch)"),
        db.insert(command="set default_transaction_read_only = on"),
        db.insert(),
    ]

    db.execute("call wake.work()")

    assert [job.last_error or job.status for job in jobs] == ["succeeded"] * 5
    assert db.rows(session) == before


@pytest.mark.parametrize(
    "setter",
    [
        "set app.tenant = 'acme'; set app.caller = 'acme'",
        "select set_config('app.tenant', 'acme', false)",
        "select enter('acme')",
        "select set_config('app' || '.tenant', 'acme', false)",
        "do $$ begin execute format('set %s.%s = acme', 'app', 'tenant'); end $$",
    ],
)
def test_a_jobs_custom_setting_reaches_neither_the_next_job_nor_the_caller_whose_own_stay(db, setter):
    db.execute("""
        create function enter(tenant text) returns text return set_config('app.tenant', tenant, false);
        create view seen as select concat(current_setting('app.tenant', true), '/', current_setting('app.caller')) s;
        create function caller() returns text return current_setting('app.caller');
        set app.caller = 'cron'""")
    jobs = [db.insert(command=setter), db.insert(command="create table next_job as table seen")]

    db.execute("call wake.work()")

    assert [job.last_error or job.status for job in jobs] == ["succeeded"] * 2
    assert db.column("table next_job union all table seen") == ["/cron", "/cron"]


@pytest.mark.parametrize("ending", ["", "; select 1 / 0"])
def test_nothing_else_that_a_job_leaves_in_the_session_stays_but_the_callers_own_does(db, ending):
    def mess(name, key):
        return f"""prepare {name} as select 1; declare {name} cursor with hold for select 1; listen {name};
                   select pg_advisory_lock({key}), pg_advisory_lock({key}), pg_advisory_lock_shared(-1, {key});
                   create temp view {name} as select 1; create function pg_temp.{name}() returns int return 1"""

    contents = """
        select array(select name from pg_prepared_statements) a, array(select name from pg_cursors where name > '') b,
               array(select pg_listening_channels()) c,
               (select count(*) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()) d,
               array(select relname from pg_class where relnamespace = pg_my_temp_schema()) e,
               array(select proname from pg_proc where pronamespace = pg_my_temp_schema()) f"""
    db.execute(mess("mine", 1))
    before = db.rows(contents)
    jobs = [db.insert(command=mess("theirs", key) + ending) for key in (7, -7)]

    db.execute("call wake.work()")

    assert {job.last_error for job in jobs} == {"division by zero (SQLSTATE 22012)" if ending else None}
    assert db.rows(contents) == before


@pytest.mark.parametrize("switch", ["role", "session authorization"])
def test_a_session_that_could_switch_back_to_another_role_is_refused(db, writer, switch):
    job = writer.insert()
    db.execute(f"set {switch} {writer.role}")

    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="Log in as the owner"):
        db.execute("call wake.work()")

    assert job.runs == []


def test_a_reader_cannot_work(member):
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        member("read").execute("call wake.work()")


def test_the_helpers_give_a_writer_no_hold_on_other_runs(db, writer):
    writer.insert()
    [own_on_a_runner] = db.scan()
    db.insert()
    [anothers] = db.rows("select * from wake._work_claim(1, null, null)")
    db.insert()

    assert writer.rows("select * from wake._work_claim(100, null, null)") == []
    for run in (own_on_a_runner, anothers):
        assert writer.rows("select wake._work_hold(%s), wake._work_release(%s, '')", *[run.run_id] * 2) == [
            (False, False)
        ]


def test_a_long_job_is_neither_recovered_nor_stale_and_its_hint_stops_it(db, clock, writer):
    job = db.insert(command="select pg_sleep(60)", owner=writer.role)
    after = db.insert(owner=writer.role)
    backend = writer.conn.info.backend_pid

    with ThreadPoolExecutor() as thread:
        call = thread.submit(writer.execute, "call wake.work()")
        try:
            eventually(lambda: db.value("select wait_event from pg_stat_activity where pid = %s", backend) == "PgSleep")
            clock.advance("2 hours")
            db.scan(0)
            assert "has been running on" in why(job)
            [problem] = db.rows("select * from wake.problems where job_id = %s", job.id)
            assert problem.problem == "long_running"
            db.execute(problem.hint)
            assert isinstance(call.exception(20), psycopg.errors.QueryCanceled)
        finally:
            db.execute("select pg_cancel_backend(%s)", backend)

    assert (statuses(job), statuses(after)) == (["failed"], [])


def test_a_job_whose_backend_dies_is_recovered_with_none_of_its_effects(db, clock, writer):
    job = db.insert(command="insert into done values ('x'); select pg_terminate_backend(pg_backend_pid())")

    with pytest.raises(psycopg.OperationalError):
        db.connect().execute("call wake.work()")
    clock.advance("1 min")

    assert [run.cause for run in eventually(db.scan)] == ["recovery"]
    assert statuses(job) == ["lost", "running"]
    assert db.rows("select * from done") == []


def last_tag(cursor):
    while cursor.nextset():
        pass
    return cursor.statusmessage


def test_a_runs_output_is_the_command_tag_that_psql_would_show(db):
    commands = [
        "create table t (n int, note text)",
        "insert into t select generate_series(1, 3)",
        "  /* first; */ UPDATE t set note = 'a; delete' where n > 1; -- then; select",
        "with gone as (delete from t where n = 1 returning n) select * from gone",
        "with two as (select 2) delete from t where n in (table two)",
        "select 1; values (1), (2);",
        "table t",
        "(select 1) union (select 2)",
        "do $body$ begin perform 1; end $body$",
        "create unique index on t (n)",
        "create or replace function f() returns text language sql as $$ select 'a;b' $$",
        "create table copied as table t",
        "create materialized view m as table t",
        "refresh materialized view m",
        "drop materialized view m",
        'alter table t rename note to "a; select"',
        "select E'\\'; drop', '\\'; analyze t",
        "truncate t",
        "notify news",
        "set local work_mem = '8MB'",
    ]
    with db.conn.transaction(force_rollback=True):
        tags = [last_tag(db.conn.cursor(row_factory=tuple_row).execute(command)) for command in commands]
    jobs = [db.insert(command=command) for command in commands]

    db.execute("call wake.work()")

    assert {job.command: job.runs[0].output for job in jobs} == dict(zip(commands, tags, strict=True))
