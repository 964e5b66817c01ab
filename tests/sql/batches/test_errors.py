"""What a batch job does about a row that fails, and about a table that changes under it."""

import psycopg
import pytest

from support.batches import ADD_ONE, counts, in_batches, make_orders


@pytest.fixture
def app(db, clock, member):
    """An ordinary role, which owns a table of 100 orders."""
    app = member("write")
    db.execute(f"grant create on schema public to {app.role}")
    make_orders(app, 100)
    return app


def failure(app, job):
    """Works until the job fails, and returns its error."""
    job.update(max_retries=0)
    app.execute("call wake.work()")
    assert job.status == "failed"
    return job.last_error


def go_on(app, job):
    app.execute("select wake.requeue(%s)", job.id)
    app.execute("call wake.work()")
    assert job.status == "succeeded", job.last_error


def test_a_command_or_a_trigger_that_changes_the_key_fails_and_commits_nothing(app):
    before = app.rows("table orders order by id")
    for change in ("id + 1000", "-id"):
        job = in_batches(app, f"update orders set id = {change}, n = 1 where {{batch}}", name=change)
        assert "changes the key" in failure(app, job)

    app.execute("""
        create function move() returns trigger language plpgsql as
          $$ begin new.id := new.id + 50000; return new; end $$;
        create trigger move before update on orders for each row execute function move()""")
    job = in_batches(app)
    assert "changes the key" in failure(app, job)
    assert app.rows("table orders order by id") == before

    app.execute("drop trigger move on orders")
    go_on(app, job)
    assert counts(app) == {1: 100}


def test_an_error_in_the_data_names_its_row_and_a_mended_command_goes_on_from_there(app):
    job = in_batches(app, "update orders set n = n + 1 + 0 / (id - 57) where {batch}")
    app.execute("call wake.work()")
    assert 'the row with (id)=(57) of table "public.orders" fails: division by zero' in job.last_error
    assert (job.retries, counts(app)) == (1, {1: 56, 0: 44})
    assert "(id)=(57)" in app.value("select wake.why('fill')")

    app.execute("select wake.requeue('fill', command => %s)", ADD_ONE)
    app.execute("call wake.work()")
    assert (job.status, counts(app), app.value("select wake.result('fill')")["rows"]) == ("succeeded", {1: 100}, 100)


def test_a_deferred_constraint_is_narrowed_down_to_its_row_too(app):
    app.execute("""
        create table parents (id int primary key); insert into parents select id from orders where id <> 42;
        alter table orders add parent int references parents deferrable initially deferred""")
    job = in_batches(app, "update orders set n = n + 1, parent = id where {batch}")
    assert "(id)=(42)" in failure(app, job)
    assert counts(app) == {1: 41, 0: 59}
    assert "A requeue goes on from there" in app.value("select wake.why('fill')")

    app.execute("insert into parents values (42)")
    go_on(app, job)
    assert counts(app) == {1: 100}


def test_a_renamed_table_is_followed_once_the_job_is_given_its_new_name(app):
    job = in_batches(app)
    app.execute("call wake.work(1)")
    app.execute("alter table orders rename to sales")
    error = failure(app, job)
    assert 'table "public.orders" does not exist' in error
    assert "call wake.in_batches again with its new name" in error

    in_batches(app, "update sales set n = n + 1 where {batch}", table="sales")
    assert "wake.requeue" in app.notices[-1]
    go_on(app, job)
    assert counts(app, "sales") == {1: 100}


def test_a_dropped_table_is_not_confused_with_a_new_one_of_its_name(app):
    job = in_batches(app)
    app.execute("call wake.work(1)")
    app.execute("drop table orders")
    assert "If it was dropped, use wake.unschedule" in failure(app, job)

    make_orders(app, 100)
    app.execute("select wake.requeue('fill')")
    assert "is another table" in failure(app, job)
    assert counts(app) == {0: 100}


def test_a_changed_key_a_lost_privilege_and_row_security_each_name_their_fix(app):
    job = in_batches(app, max_rows=10)
    for change, cause, fix, undo in [
        (
            "alter table orders drop constraint orders_pkey, add primary key (n, id)",
            'the key ("id") of table "public.orders" has changed',
            "Give it back its unique index",
            "alter table orders drop constraint orders_pkey, add primary key (id)",
        ),
        (
            "revoke update on orders from current_user",
            "permission denied for table orders",
            "Grant it",
            "grant update on orders to current_user",
        ),
        (
            "revoke select on orders from current_user",
            'permission denied for table "public.orders"',
            "Grant it SELECT",
            "grant select on orders to current_user",
        ),
        (
            "alter table orders enable row level security, force row level security",
            "row security would hide rows",
            "BYPASSRLS",
            "alter table orders no force row level security",
        ),
        ("alter table orders rename n to m", 'column "n"', "as it stands", "alter table orders rename m to n"),
    ]:
        app.execute("call wake.work(1)")
        app.execute(change)
        error = failure(app, job)
        assert cause in error and fix in error, error
        app.execute(f"{undo}; select wake.retry('fill')")
    go_on(app, job)
    assert counts(app) == {1: 100}


def test_an_owner_that_could_not_see_all_rows_is_refused_at_once(db, app, member):
    clerk = member("write")
    app.execute(f"grant select (id, n), update (n) on orders to {clerk.role}")
    with pytest.raises(psycopg.errors.InsufficientPrivilege) as refusal:
        in_batches(clerk)
    assert "SELECT on the table" in refusal.value.diag.message_hint

    app.execute(f"""
        grant select on orders to {clerk.role};
        create table prices as select 1 as price; grant select on prices to {clerk.role};
        alter table prices enable row level security; alter table orders enable row level security""")
    command = "update orders set n = n + (table prices) where {batch}"
    for table in ("orders", "prices"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match=table) as refusal:
            in_batches(clerk, command)
        assert "BYPASSRLS" in refusal.value.diag.message_hint
        app.execute(f"alter table {table} disable row level security")

    in_batches(clerk, command)
    clerk.execute("call wake.work()")
    assert counts(app) == {1: 100}
