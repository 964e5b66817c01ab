"""Passes, backfills, requests and keys that are under way in the last release go on after the upgrade."""

import pytest

from pgwake.database import connection
from pgwake.install.migrate import migrate
from support import earlier
from support.alerts import check, make_alert
from support.database import Clock, utc
from support.flows import drain, names, skips, states, step

NOW = "2027-01-04 09:00Z"
HIDDEN = """select attname from pg_attribute
            where attrelid = 'wake.jobs'::regclass and attname ~ '^_' and not attisdropped"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return earlier.check_out("9e41c81", tmp_path_factory.mktemp("release"))


@pytest.fixture
def old(empty_site, command, release):
    db = empty_site()
    pgwake = command(db.dsn)
    pgwake.env["PYTHONPATH"] = str(release / "runner")
    assert pgwake("migrate").returncode == 0
    Clock(db).set(NOW)
    return db


def upgrade(db):
    with connection.connect(db.dsn) as conn:
        migrate(conn)
    clock = Clock(db)
    clock.set(NOW)
    return clock


def old_key(run):
    return f"pgwake-{run.job_id}-{run.scheduled_for.astimezone(utc(NOW).tzinfo):%Y%m%dT%H%M%S.%fZ}"


def make_flow(db):
    db.insert(name="root", schedule="0 9 * * *", next_due_at=NOW)
    step(db, "a", "root")
    step(db, "b", "root")
    step(db, "join", "a", "b")


@pytest.mark.parametrize("ended", range(5))
def test_a_pass_goes_on_from_any_point(old, ended):
    make_flow(old)
    before = [run for _ in range(ended) for run in old.sweep(1)]
    live = old.scan(1, lease="300 days")
    shown = old.rows("select * from wake.flow('root')")

    clock = upgrade(old)

    assert old.rows("select * from wake.flow('root')") == shown
    assert all(old.finish(run) for run in live)
    assert names(before + live) + drain(old) == ["root", "a", "b", "join"]
    assert old.column("select distinct scheduled_for from wake.runs") == [utc(NOW)]
    clock.advance("1 day")
    assert (drain(old), skips(old)) == (["root", "a", "b", "join"], {})


def test_a_failed_pass_can_be_resumed_under_its_keys(old):
    make_flow(old)
    old.sweep()
    failed = old.sweep(error="boom")

    upgrade(old).advance("1 hour")

    assert old.value("select wake.retry('root')") == 2
    assert [run.idempotency_key for run in old.sweep()] == [old_key(run) for run in failed]
    assert drain(old) == ["join"]


def test_a_flow_of_one_offs_and_its_keys_go_on(old):
    old.insert(name="a", dedupe_key="k")
    old.insert(name="b", max_retries=0)
    old.insert(name="after a", after=["a"])
    old.insert(name="after b", after=["b"])
    a, b = old.scan(lease="300 days")
    old.finish(b, "boom")
    old.insert(name="same key", dedupe_key="k")

    upgrade(old)

    assert (old.scan(), states(old, "b")) == ([], {"b": "failed", "after b": "skipped"})
    old.finish(a)
    old.execute("update wake.jobs set name = 'renamed' where name = 'b'; select wake.requeue('renamed')")
    assert sorted(drain(old)) == ["after a", "after b", "renamed", "same key"]
    assert old.value("select after from wake.jobs where name = 'after b'") == ["renamed"]


@pytest.mark.parametrize("state", ["between slots", "running", "retrying", "in its pass"])
def test_a_backfill_runs_each_slot_once(old, state):
    old.insert(name="root", schedule="0 10 * * *")
    step(old, "step", "root")
    old.execute("select wake.backfill('root', '2027-01-01Z')")
    old.sweep(), old.sweep()
    live = [] if state == "between slots" else old.scan(lease="300 days")
    if state in ("retrying", "in its pass"):
        old.finish(live.pop(), "boom" if state == "retrying" else None)
    progress = old.rows("select * from wake._backfill_progress(1)")

    upgrade(old).advance("1 minute")

    assert old.rows("select * from wake._backfill_progress(1)") == progress
    assert all(old.finish(run) for run in live)
    drain(old)
    done = old.rows(
        "select job_name, extract(day from scheduled_for) from wake.runs where status = 'succeeded' order by id"
    )
    assert done == [(name, day) for day in (1, 2, 3) for name in ("root", "step")]


@pytest.mark.parametrize("then", ["retry", "recovery", "requeue"])
def test_an_open_occurrence_keeps_its_key(old, then):
    job = old.insert()
    [first] = old.scan()
    old.finish(first, "boom") if then != "recovery" else old.heartbeat(first, lease="0")
    old.scan(0)

    upgrade(old).advance("1 minute")

    if then == "requeue":
        old.execute("select wake.requeue(%s)", job.id)
    assert [(run.cause, run.idempotency_key) for run in old.sweep()] == [(then, old_key(first))]


def test_a_request_for_a_finished_one_off_can_still_be_withdrawn(old):
    job = old.insert()
    old.sweep()
    job.update(execute_at="2027-02-01Z")

    upgrade(old).advance("1 year")

    job.update(execute_at=None)
    assert (old.scan(), job.status) == ([], "succeeded")


def test_an_alerts_message_that_was_not_delivered_is_sent_again_under_its_key(old):
    make_alert(old, problems=["failing"])
    old.insert(status="failed", last_error="boom")
    old.execute("select wake._check_alerts('test', null, null)")
    [first] = old.sweep(kinds=["tell"], error="no answer")

    upgrade(old).advance("1 minute")

    check(old)
    assert [(run.args, run.idempotency_key) for run in old.sweep(kinds=["tell"])] == [(first.args, old_key(first))]


def test_only_the_hidden_columns_that_a_users_object_names_stay(old, site):
    old.execute("create view public.stopping as select id, _cancelled from wake.jobs")

    upgrade(old)

    assert set(old.column(HIDDEN)) - set(site().column(HIDDEN)) == {"_cancelled"}
    assert (old.insert().id, old.rows("table public.stopping"), len(old.sweep())) == (1, [(1, False)], 1)
