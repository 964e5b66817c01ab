"""How large batches are, when they give way, under which settings they run, and what is shown of their progress."""

from datetime import timedelta

import pytest
from psycopg.errors import InvalidParameterValue

import pgwake
from support.batches import counts, in_batches, make_orders

# Each row takes a millisecond by the clock that time_by_rows sets.
SLOW = "update orders set n = n + 1 + 0 * nextval('elapsed') where {batch}"


@pytest.fixture
def app(db, clock, member):
    """An ordinary role, which owns a table of 100 orders."""
    app = member("write")
    db.execute(f"grant create on schema public to {app.role}")
    make_orders(app, 100)
    return app


def time_by_rows(db):
    db.execute("""
        create sequence elapsed minvalue 0; select nextval('elapsed'); grant all on elapsed to public;
        create or replace function wake.now() returns timestamptz language sql volatile as
          $$ select timestamptz '2027-01-04 08:00Z' + last_value * interval '1 ms' from public.elapsed $$""")


def next_batch(app):
    """Does one run, and returns how many rows that has changed."""
    before = app.value("select sum(n) from orders")
    app.execute("call wake.work(1)")
    return app.value("select sum(n) from orders") - before


def status(app):
    [row] = app.rows("select progress, eta, wake.why(job_id) from wake.job_status")
    return row


def test_batches_start_small_at_most_double_and_aim_at_batch_time(db, app):
    app.execute("insert into orders select generate_series(101, 1000)")
    time_by_rows(db)
    in_batches(app, SLOW, batch_time="50 ms")
    assert [next_batch(app) for _ in range(5)] == [10, 20, 40, 50, 50]

    in_batches(app, SLOW, batch_time="5 ms")
    assert [next_batch(app) for _ in range(3)][1:] == [5, 5]
    in_batches(app, SLOW, max_rows=30)
    assert [next_batch(app) for _ in range(5)] == [5, 10, 20, 30, 30]


def test_it_sleeps_between_batches_and_shows_its_progress_eta_and_result(app, clock):
    job = in_batches(app, max_rows=10, sleep="1 minute")
    assert status(app)[:2] == (0, None)
    for _ in range(4):
        assert [next_batch(app), next_batch(app)] == [10, 0]
        clock.advance("1 minute")
    assert next_batch(app) == 10

    halfway = status(app)
    assert halfway.progress == 0.5
    assert timedelta(minutes=4) <= halfway.eta - clock.now <= timedelta(minutes=6)
    assert 'has done about 50% of table "public.orders", with 50 rows in 5 batches, and should end at' in halfway.why
    app.execute("select wake.pause('fill')")
    assert status(app)[:2] == (0.5, None)

    app.execute("select wake.resume('fill')")
    for _ in range(5):
        clock.advance("1 minute")
        assert next_batch(app) == 10
    assert (job.status, *status(app)[:2]) == ("succeeded", 1, None)
    assert app.value("select wake.result('fill')") == {"rows": 100, "batches": 10}


def test_a_locked_row_halves_the_batch_and_spends_no_retry(db, app, clock):
    job = in_batches(app, batch_time="20 ms")
    job.update(max_retries=0)
    application = db.connect(app.role)
    application.execute("begin; select from orders where id = 8 for update")

    assert next_batch(app) == 0
    assert "another transaction has locked" in status(app).why
    clock.advance("1 second")
    assert next_batch(app) == 5
    assert (job.status, job.retries, job.last_error) == ("pending", 0, None)

    application.execute("commit")
    app.execute("call wake.work()")
    assert (job.status, counts(app)) == ("succeeded", {1: 100})


def test_only_while_holds_the_walk_and_after_an_hour_that_is_a_problem(app, clock):
    def blocked():
        return app.column("select detail from wake.problems where problem = 'blocked'")

    app.execute("create table switch as select true as is_on")
    job = in_batches(app, only_while="(select is_on from switch) -- set by hand")
    assert next_batch(app) == 10
    for value in (False, None):
        app.execute("update switch set is_on = %s", value)
        assert next_batch(app) == 0
        assert "because its only_while" in status(app).why
        assert (status(app).eta, blocked()) == (None, [])
        clock.advance("30 minutes")
    assert next_batch(app) == 0
    [detail] = blocked()
    assert "no progress" in detail and "only_while" in detail

    app.execute("update switch set is_on = true")
    clock.advance("10 seconds")
    assert (next_batch(app), blocked(), job.retries) == (20, [], 0)


@pytest.mark.parametrize("worker", ["wake.work", "run_once"])
def test_batches_run_in_read_committed_under_the_creators_search_path(db, member, worker):
    app = member("run" if worker == "run_once" else "write")
    db.execute(f"""
        create schema shop authorization {app.role};
        alter role {app.role} set default_transaction_isolation = serializable""")
    app.execute("set search_path = shop")
    make_orders(app, 50)
    app.execute("alter table orders add seen text")
    job = in_batches(
        app,
        """update orders set n = n + 1, seen = concat_ws(', ', current_setting('transaction_isolation'),
             current_setting('search_path'), current_setting('row_security'), current_user) where {batch}""",
    )

    if worker == "run_once":
        pgwake.run_once(app.dsn)
    else:
        db.connect(app.role).execute("call wake.work()")
    assert (job.status, counts(app)) == ("succeeded", {1: 50})
    assert app.column("select distinct seen from orders") == [f"read committed, shop, off, {app.role}"]


@pytest.mark.parametrize("schedule", ["@manual", "@yearly"])
def test_a_requeue_goes_on_with_a_scheduled_walk_that_was_stopped_even_after_a_dismissal(app, clock, schedule):
    job = in_batches(app, schedule=schedule)
    app.execute("select wake.requeue('fill')")
    for edits in "wake.cancel('fill')", "wake.cancel('fill'), wake.dismiss('fill')":
        app.execute("call wake.work(max_jobs => 1)")
        clock.advance("1 minute")
        app.execute(f"select {edits}, wake.requeue('fill')")
        assert app.value("select wake.why('fill')").count("has done about") == 1
    app.execute("call wake.work()")
    assert (counts(app), job.last_error) == ({1: 100}, None)

    clock.advance("1 minute")
    app.execute("select wake.requeue('fill')")
    app.execute("call wake.work()")
    assert counts(app) == {2: 100}


def test_the_eta_allows_for_sleep_and_a_rate_and_there_is_none_in_a_closed_queue(db, app, clock):
    in_batches(app, max_rows=10, sleep="1 minute")
    app.execute("call wake.work()")
    eta = "select eta - wake.now() from wake.job_status"
    assert app.value(eta) == timedelta(minutes=9)

    db.execute("insert into wake.queues (name, max_starts, starts_per) values ('default', 1, '1 hour')")
    assert app.value(eta) == timedelta(hours=8, minutes=1)
    db.execute("update wake.queues set open_during = '* 20 * * *'")
    assert app.value(eta) is None


def test_a_duration_with_no_unit_and_a_misspelt_in_batches_are_refused(app):
    for args in {"in_batches": {"table_name": "orders", "sleep": 200}}, {"in_batch": {"table_name": "orders"}}:
        with pytest.raises(InvalidParameterValue, match=r"no unit|no option"):
            app.insert(command=SLOW, args=args)
