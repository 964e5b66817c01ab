"""wake.require lets a migration go on only once a job is done, and finishes a small batch job itself."""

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


def require(session, job="fill"):
    session.execute("select wake.require(%s)", job)


def not_done(session, job="fill"):
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState) as raised:
        require(session, job)
    message = raised.value.diag.message_primary
    command = "requeue" if "is finished" in message else "resume" if "is disabled" in message else "wait"
    assert f"pgwake {command}" in raised.value.diag.message_hint
    return message


def test_any_one_off_can_be_required_and_until_it_succeeds_the_error_says_why(app, member):
    job = app.insert(name="plain")
    assert app.value("select wake.why('plain')") in not_done(app, "plain")
    app.execute("call wake.work()")
    require(app, "plain")
    require(member("read"), job.id)

    app.execute("select wake.require('absent', missing_ok => true); select wake.require(999, missing_ok => true)")
    with pytest.raises(psycopg.Error, match="absent"):
        require(app, "absent")
    in_batches(app, schedule="@daily")
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="recurring"):
        require(app)


def test_it_finishes_a_walk_with_max_rows_left_but_not_with_one_more(app):
    job = in_batches(app, max_rows=89)
    app.execute("call wake.work(1)")
    assert "has done about 10%" in not_done(app)
    assert counts(app) == {1: 10, 0: 90}

    app.execute("delete from orders where id = 50")
    require(app)
    assert (job.status, app.value("select wake.result('fill')")) == ("succeeded", {"rows": 99, "batches": 2})
    require(app)
    app.execute("call wake.work()")
    assert counts(app) == {1: 99}


def test_it_only_checks_for_another_role_and_outside_read_committed(db, app, member):
    job = in_batches(app)
    stranger = member("write")
    for session in (stranger, member("read"), db):
        not_done(session)
    for mode in ("isolation level repeatable read", "isolation level serializable", "read only"):
        app.execute(f"begin {mode}")
        not_done(app)
        app.execute("rollback")

    stranger.execute("select wake._finish_walk(%s, null), wake._finish_small_walk(%s)", job.id, job.id)
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        stranger.execute("select wake._end_required(%s)", job.id)
    not_done(stranger)
    assert (job.status, counts(app)) == ("pending", {0: 100})

    require(app)
    require(stranger)
    assert counts(app) == {1: 100}


def test_it_leaves_a_paused_cancelled_or_failed_job_alone(app):
    job = in_batches(app, "update orders set n = n + 1 + 0 / (id - 57) where {batch}")
    with pytest.raises(psycopg.errors.DivisionByZero, match=r"\(id\)=\(57\)") as raised:
        require(app)
    assert "are done" not in str(raised.value)
    assert counts(app) == {0: 100}

    app.execute("select wake.pause('fill')")
    assert "wake.resume" in not_done(app)
    app.execute("select wake.resume('fill'), wake.cancel('fill')")
    assert "was cancelled" in not_done(app)
    job.update(max_retries=0, status="pending")
    app.execute("call wake.work()")
    assert "(id)=(57)" in not_done(app)

    app.execute("select wake.requeue('fill', command => %s)", ADD_ONE)
    require(app)
    assert (job.status, job.last_error, counts(app)) == ("succeeded", None, {1: 100})


@pytest.mark.parametrize("constraint", ["", "references parents deferrable initially deferred"])
def test_a_small_database_migrates_in_one_transaction_or_not_at_all(app, constraint):
    app.execute("create table parents (id int primary key); insert into parents select id from orders")
    for is_rolled_back in (True, False):
        assert (app.value("select count(*) from wake.jobs"), counts(app)) == (0, {0: 100})
        with app.conn.transaction(force_rollback=is_rolled_back):
            app.execute(f"alter table orders add parent int {constraint}")
            job = in_batches(app, "update orders set n = n + 1, parent = id where {batch}")
            require(app)
            app.execute("alter table orders alter parent set not null; alter table parents add note text")
    app.execute("call wake.work()")
    assert (job.status, counts(app)) == ("succeeded", {1: 100})


def test_it_finishes_a_job_that_is_waiting_for_any_reason_but_its_parents(db, app):
    def finish(job):
        require(app, job.id)
        assert (job.status, job.last_error) == ("succeeded", None)

    held = in_batches(app, name="held", only_while="false")
    asleep = in_batches(app, name="asleep", sleep="1 hour")
    retrying = in_batches(app, "update orders set n = n + 1 + 0 / (id - 57) where {batch}", "retrying")
    app.execute("call wake.work()")
    assert retrying.retries == 1
    app.execute("delete from orders where id = 57")
    for job in (held, asleep, retrying):
        finish(job)

    db.execute("insert into wake.queues (name, open_during) values ('night', '* 0-5 * * *')")
    finish(in_batches(app, name="closed", queue="night"))
    db.execute("update wake.settings set paused = true")
    finish(in_batches(app, name="all paused"))
    assert counts(app) == {5: 99}


def test_a_walk_is_remembered_when_its_history_has_been_pruned(db, app, clock):
    done, stopped = in_batches(app), in_batches(app, name="stopped", max_rows=10)
    require(app)
    app.execute("call wake.work(3)")
    app.execute("select wake.cancel('stopped')")
    for _ in range(3):
        clock.advance("400 days")
        db.scan()
    assert len(stopped.runs) == 1  # the latest run stays

    require(app)
    assert (in_batches(app).id, in_batches(app, name="stopped", max_rows=10).id) == (done.id, stopped.id)
    app.execute("select wake.requeue('stopped')")
    app.execute("call wake.work()")
    assert counts(app) == {2: 100}


def test_after_a_rollback_the_job_goes_on_from_where_it_was(app):
    job = in_batches(app)
    app.execute("call wake.work(1)")
    with app.conn.transaction(force_rollback=True):
        require(app)
    assert (job.status, counts(app)) == ("pending", {1: 10, 0: 90})
    app.execute("call wake.work()")
    assert (job.status, counts(app)) == ("succeeded", {1: 100})


@pytest.mark.parametrize("commits_first", [True, False])
def test_it_finishes_a_chain_in_its_order(app, commits_first):
    app.execute("create table empty (id int primary key); begin")
    jobs = [
        in_batches(app, name="add"),
        in_batches(app, "delete from empty where {batch}", "nothing", "empty", after=["add"]),
        in_batches(app, "update orders set n = n * 10 where {batch}", "multiply", after=["nothing"]),
    ]
    if commits_first:
        app.execute("commit; begin")
    require(app, "multiply")
    jobs.append(in_batches(app, after=["multiply"]))
    require(app)
    app.execute("commit")
    app.execute("call wake.work()")
    assert ([job.status for job in jobs], counts(app)) == (["succeeded"] * 4, {11: 100})


def test_it_does_not_go_ahead_of_a_parent_that_is_large_or_no_batch_job(app):
    in_batches(app, name="large", max_rows=99)
    app.insert(name="plain")
    for parent in ("large", "plain"):
        in_batches(app, name=f"after {parent}", after=[parent])
        assert parent in not_done(app, f"after {parent}").split("has not succeeded")[1]
    assert counts(app) == {0: 100}


def test_it_leaves_the_callers_settings_and_role_as_they_were(db, app):
    everything = "select name, setting from pg_settings union all select 'role', current_user"
    db.execute(f"begin; set local role {app.role}; set local lock_timeout = '7 s'")
    job = in_batches(db)
    db.execute("set local search_path = wake")
    before = db.rows(everything)
    require(db)
    assert db.rows(everything) == before
    assert db.value("select coalesce(current_setting('wake.run_id', true), '')") == ""
    db.execute("commit")
    assert (job.owner, job.status, counts(app)) == (app.role, "succeeded", {1: 100})
