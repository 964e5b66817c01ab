"""Which batch jobs are refused, the ways to make one, and what a second definition does."""

import psycopg
import pytest

from support.batches import ADD_ONE, counts, in_batches, make_orders
from support.database import Job
from support.long_work import begin, commit
from support.syncing import actions, everything, sync


@pytest.fixture
def app(db, clock, member):
    """An ordinary role, which owns a table of 100 orders."""
    app = member("write")
    db.execute(f"grant create on schema public to {app.role}")
    make_orders(app, 100)
    return app


def refusal(code, call, *values, **options):
    with pytest.raises(psycopg.Error) as raised:
        call(*values, **options)
    assert raised.value.sqlstate == code, raised.value
    assert raised.value.diag.message_hint
    return f"{raised.value.diag.message_primary} {raised.value.diag.message_hint}"


def test_a_command_that_could_not_do_each_row_once_is_refused_at_once(app):
    app.execute("""
        create table other (like orders including all); create sequence calls;
        create table keyless (id int unique, n int); create temp table mine (id int primary key, n int)""")
    for command, words in {
        "update orders set n = 1": "has no {batch}",
        None: "needs a command",
        "update orders set m = 1 where {batch}": 'does not plan: column "m"',
        "updat orders set n = 1 where {batch}": "does not plan: syntax error",
        "update orders set n = 1 where {batch:o}": "does not plan",
        f"{ADD_ONE}; select nextval('calls')": "several statements",
        f"select 1; select nextval('calls'); {ADD_ONE}": "several statements",
        "update orders set n = 1 where n = 0 or n = 1 and {batch}": "(a or b) and {batch}",
        "update orders set n = 1 where not {batch}": "not in {batch}",
        "update orders set n = 1 -- where {batch}": "not in {batch}",
        "update orders set n = (select max(n) from orders) where {batch}": "not in {batch}",
        "update orders set n = 1 from orders o where {batch:o}": "not in {batch}",
        "update orders set n = 1 from other o where {batch:o}": "not in {batch}",
        "insert into orders select * from other where {batch}": "does not read table",
        "update other set n = 1 where {batch}": 'does not read table "public.orders"',
        "update orders o set n = 1 from other where other.id = o.id and {batch}": "write {batch:o}",
    }.items():
        assert words in refusal("22023", in_batches, app, command), command
    for table, words in {"keyless": "has no key", "mine": "is temporary"}.items():
        assert words in refusal("22023", in_batches, app, f"update {table} set n = 1 where {{batch}}", table=table)

    assert app.value("select is_called from calls") is False
    assert (app.value("select count(*) from wake.jobs"), counts(app)) == (0, {0: 100})
    in_batches(app, "update orders set n = 1 where (n = 0 or n = 1) and {batch}; -- all of them")
    app.execute("call wake.work()")
    assert counts(app) == {1: 100}


def test_bad_options_and_names_are_refused(app):
    app.insert(name="taken")
    for options, words in [
        ({"batch_time": "0"}, "batch_time"),
        ({"batch_time": None}, "batch_time"),
        ({"max_rows": 0}, "max_rows"),
        ({"max_rows": None}, "max_rows"),
        ({"sleep": "-1 s"}, "sleep"),
        ({"max_lag": "-1 s"}, "max_lag"),
        ({"checked": None}, "checked"),
        ({"only_while": "no_such_column"}, "only_while does not plan"),
        ({"only_while": "1 + 1"}, "only_while does not plan"),
        ({"only_while": "true); select (true"}, "only_while has several statements"),
        ({"schedule": "often"}, "often"),
        ({"name": "taken"}, "is no batch job"),
        ({"name": None}, "needs a name"),
        ({"table": None}, "needs a name and a table"),
    ]:
        assert words in refusal("22023", in_batches, app, **options), options
    for args, words in [
        ({"in_batches": True}, "names no table"),
        ({"in_batches": None}, "names no table"),
        ({"in_batches": {"table_name": "nowhere"}}, "does not exist"),
        ({"in_batches": {"table_name": "a b"}}, "does not exist"),
        ({"in_batches": {"table_name": "orders", "rows": 1}}, "not known"),
        ({"in_batches": {"table_name": "orders", "max_rows": "many"}}, "bad value"),
        ({"in_batches": {"table_name": "orders", "search_path": "a b"}}, "search_path"),
        ({"in_batches": {"table_name": "orders"}, "transaction": False}, "outside a transaction"),
        ({"in_batch": {"table_name": "orders"}, "in_batchs": 1}, "in_batches"),
    ]:
        assert words in refusal("22023", app.insert, command=ADD_ONE, args=args), args
    assert in_batches(app, max_lag=None).status == "pending"


def test_a_command_may_join_copy_and_purge(app):
    app.execute("create table archive (like orders including all)")
    self_join = "update orders o set n = o.n + last.id from orders last where last.id = 100 and {batch:o}"
    assert "checked => false" in refusal("22023", in_batches, app, self_join)

    for name, command, checked in [
        ("join", self_join, False),
        ("same key", "update orders set id = id, n = n + 1 where {batch}", True),
        ("copy", "insert into archive select * from orders where {batch}", True),
        ("alias", "update orders o set n = o.n + a.n from archive a where a.id = o.id and {batch:o}", True),
    ]:
        job = in_batches(app, command, name, checked=checked)
        app.execute("call wake.work()")
        assert job.status == "succeeded", job.last_error
    assert (counts(app), counts(app, "archive")) == ({202: 100}, {101: 100})

    in_batches(app, "delete from orders where id > 30 and {batch}", "purge")
    app.execute("call wake.work()")
    assert (counts(app), app.value("select wake.result('purge')")) == ({202: 30}, {"rows": 70, "batches": 4})

    app.execute("truncate archive; create view shown as table orders")
    move = "with copied as (insert into archive select * from shown where {batch}) delete from orders where {batch}"
    in_batches(app, move, "move")
    app.execute("call wake.work()")
    assert (counts(app), counts(app, "archive")) == ({}, {202: 30})


def test_insert_schedule_and_sync_make_the_same_job_as_in_batches(app, clock, pgwake, tmp_path):
    made = in_batches(app, max_rows=50, only_while="true")
    assert (made.kind, made.command) == ("sql", ADD_ONE)
    assert made.args == {
        "in_batches": {
            **{"table_name": "public.orders", "search_path": "public", "batch_time": "00:00:00.2", "max_rows": 50},
            **{"sleep": "00:00:00", "max_lag": "00:00:10", "only_while": "true", "checked": True},
        }
    }
    args = {"in_batches": {"table_name": "orders", "batch_time": "100 ms"}}
    app.insert(command=ADD_ONE, args=args)
    app.execute("select wake.schedule('scheduled', '@daily', %s, args => %s)", ADD_ONE, args)
    listed = {"name": "listed", "schedule": "@daily", "command": ADD_ONE, "args": args}
    assert [actions(sync(app, listed))["listed"] for _ in range(2)] == ["created", "unchanged"]
    assert "does not plan" in refusal("22023", sync, app, listed | {"command": "update orders set m = 1 where {batch}"})
    (tmp_path / "jobs.toml").write_text(f"""
        source = "file"
        [jobs.filed]
        schedule = "@daily"
        command = "{ADD_ONE}"
        args.in_batches = {{ table_name = "orders", max_rows = 50 }}""")
    applied = pgwake("apply", "jobs.toml", env={"PGWAKE_DSN": app.dsn})
    assert applied.returncode == 0, applied.stderr

    clock.set("2027-01-05 00:00Z")
    app.execute("call wake.work()")
    assert counts(app) == {5: 100}


def test_a_job_for_another_owner_is_checked_and_run_as_that_role(db, app, member):
    team = member("write")
    assert "permission denied" in refusal("42501", in_batches, app, owner=team.role)
    db.execute(f"grant {team.role} to {app.role}")
    assert team.role in refusal("42501", in_batches, app, owner=team.role)

    app.execute(f"grant select, update on orders to {team.role}")
    with app.conn.transaction():
        job = in_batches(app, owner=team.role)
        assert app.value("select current_user") == app.role
    assert "does not plan" in refusal("22023", in_batches, app, "update orders set m = 1 where {batch}")
    team.execute("call wake.work()")
    assert (job.owner, counts(app)) == (team.role, {1: 100})


def test_editing_anothers_job_runs_none_of_its_code_in_the_editors_session(db, app):
    app.execute("""
        create function announce() returns boolean language plpgsql immutable as
          $$ begin raise notice 'planned'; return true; end $$""")
    job = in_batches(app, only_while="announce()")
    assert "planned None" in app.notices

    db.execute("select wake.requeue('fill', command => 'update orders set n = n + 2 where {batch}')")
    Job(db, job.id).update(args={"in_batches": job.args["in_batches"] | {"max_rows": 50}})
    assert "planned None" not in db.notices
    app.execute("call wake.work()")
    assert counts(app) == {2: 100}


def test_the_same_call_again_changes_nothing_and_a_done_job_stays_done(db, app):
    job = in_batches(app)
    elsewhere = db.connect(app.role)
    elsewhere.execute("set search_path = wake, public; set intervalstyle = iso_8601; set quote_all_identifiers = on")
    for work in ("select", "call wake.work(1)", "call wake.work()"):
        app.execute(work)
        before = everything(db)
        assert in_batches(app).id == in_batches(elsewhere).id == in_batches(db, table="public.orders").id == job.id
        assert everything(db) == before

    for options in ({"command": "update orders set n = 2 where {batch}"}, {"max_rows": 5}, {"schedule": "@daily"}):
        assert "another definition" in refusal("55000", in_batches, app, **options)
    assert "another definition" in refusal("55000", in_batches, app, queue="other")
    for statement in [
        "select wake.requeue('fill')",
        "select wake.requeue('fill', command => 'update orders set n = 2 where {batch}')",
        "select wake.schedule('fill', '@daily', 'select 1')",
        "update wake.jobs set status = 'pending'",
        "update wake.jobs set execute_at = wake.now()",
        "update wake.jobs set next_due_at = wake.now()",
        "update wake.jobs set args = '{}'",
    ]:
        assert "has succeeded" in refusal("55000", app.execute, statement), statement
    assert "requeue" not in app.value("select wake.why('fill')")
    app.execute("call wake.work()")
    assert counts(app) == {1: 100}


def test_in_mid_walk_the_options_may_change_but_not_the_table(app):
    app.execute("create table other (like orders including all)")
    in_batches(app)
    app.execute("call wake.work(1)")

    other = "update other set n = 1 where {batch}"
    assert "another table" in refusal("55000", in_batches, app, other, table="other")
    in_batches(app, max_rows=5)
    app.execute("call wake.work(1)")
    assert counts(app) == {1: 15, 0: 85}

    app.execute("select wake.cancel('fill')")
    assert "another table" in refusal("55000", in_batches, app, other, table="other")


def test_no_way_of_stopping_and_restarting_a_walk_does_a_row_twice(app, clock):
    app.execute("create table fuse (divisor int); insert into fuse values (1)")
    job = in_batches(app, "update orders set n = n + 1 + 0 / (table fuse) where {batch}", max_rows=10)
    job.update(max_retries=0)
    for done, statement in enumerate(
        [
            "select wake.requeue('fill')",
            "select wake.cancel('fill'), wake.requeue('fill')",
            "select wake.cancel('fill'), wake.dismiss('fill'), wake.requeue('fill')",
            "select wake.pause('fill'), wake.resume('fill')",
            "select wake.cancel('fill'); update wake.jobs set next_due_at = wake.now()",
            "update wake.jobs set status = 'failed'; update wake.jobs set status = 'pending'",
        ],
        start=1,
    ):
        app.execute("call wake.work(1)")
        assert counts(app) == {1: 10 * done, 0: 100 - 10 * done}, statement
        clock.advance("1 minute")
        app.execute(statement)

    app.execute("update fuse set divisor = 0")
    app.execute("call wake.work()")
    assert job.status == "failed"
    clock.advance("1 minute")
    app.execute("update fuse set divisor = 1; select wake.dismiss('fill'), wake.requeue('fill')")
    app.execute("call wake.work()")
    assert (job.status, counts(app)) == ("succeeded", {1: 100})


@pytest.mark.parametrize("rows", [5, 100])
def test_a_requeue_or_a_cancel_during_the_first_run_does_no_row_twice(db, app, clock, rows):
    app.execute("delete from orders where id > %s", rows)
    session = db.connect(app.role)
    for walks, edit in enumerate(["select wake.requeue(%s)", "select wake.cancel(%s)"], start=1):
        job = in_batches(app, name=f"walk {walks}")
        [run] = db.scan()
        begin(session, run)
        app.execute(edit, job.id)
        try:
            commit(session, run)
        except psycopg.Error:
            session.execute("rollback")
            db.finish(run, "cancelled")
        db.scan(0)
        clock.advance("1 minute")
        if job.status == "cancelled":
            app.execute("select wake.requeue(%s)", job.id)
        app.execute("call wake.work()")
        assert (job.status, counts(app)) == ("succeeded", {walks: rows})


def test_with_a_schedule_each_occurrence_is_a_whole_walk(app, clock):
    job = in_batches(app, schedule="@daily")
    app.execute("call wake.work()")
    assert counts(app) == {0: 100}

    clock.set("2027-01-05 00:00Z")
    app.execute("call wake.work()")
    app.execute("insert into orders values (101)")
    clock.set("2027-01-06 00:00Z")
    app.execute("call wake.work()")
    assert counts(app) == {2: 100, 1: 1}

    app.execute("select wake.requeue('fill')")
    app.execute("call wake.work()")
    assert (job.status, counts(app)) == ("pending", {3: 100, 2: 1})

    app.execute("create table other (like orders including all); insert into other values (1)")
    in_batches(app, "update other set n = 1 where {batch}", table="other", schedule="@daily")
    clock.set("2027-01-07 00:00Z")
    app.execute("call wake.work()")
    assert counts(app, "other") == {1: 1}
