"""A handler that outlasts its timeout does its work once, under any task factory, and its errors can be tracked."""

import asyncio
import dataclasses
import logging
import pickle
import threading
from decimal import Decimal

import psycopg
import pytest

import pgwake as library
from pgwake.kinds import handler_registry
from pgwake.runner import service, stuck
from pgwake.runner.log import Log
from pgwake.runner.options import Options
from support.database import eventually
from support.sql_jobs import in_a_loop, until


@pytest.fixture(autouse=True)
def handlers(monkeypatch):
    monkeypatch.setattr(handler_registry, "registered", {})


def statuses(job):
    return [run.status for run in job.runs]


def test_a_handler_that_returns_late_has_succeeded_unless_it_heard_that_it_should_stop(db):
    def late(run):
        assert not run.should_stop
        eventually(lambda: run._must_stop)
        return repr(run)

    def obedient(run):
        eventually(lambda: run.should_stop)

    async def blocking(run):
        late(run)

    async def swallowing(run):
        await asyncio.gather(asyncio.sleep(600), return_exceptions=True)

    async def catching(run):
        try:
            await asyncio.sleep(600)
        except asyncio.CancelledError:
            return "half done"

    jobs = []
    for function in (late, obedient, blocking, swallowing, catching):
        library.handler(function.__name__)(function)
        jobs.append(db.insert(kind=function.__name__, timeout="100 ms", max_retries=0))
    library.run_once(db.dsn, concurrency=1)

    assert [job.runs[0].status for job in jobs] == ["succeeded", "timed_out", "succeeded", "timed_out", "timed_out"]


@in_a_loop
async def test_a_stuck_handler_keeps_its_lease_and_its_queues_place_but_not_the_runners_worker(db, monkeypatch):
    release, started = threading.Event(), []
    library.handler("hang")(lambda run: release.wait(60) and None)
    db.execute("insert into wake.queues values ('serial', 1)")
    hung = db.insert(kind="hang", queue="serial", timeout="100 ms")
    behind, elsewhere = db.insert(queue="serial"), db.insert()
    options = Options(concurrency=1, lease=3, poll=0.1)
    serving = asyncio.create_task(service.serve(db.dsn, options, Log(logging.NullHandler()), started.append))

    await until(lambda: elsewhere.status == "succeeded")
    await until(lambda: hung.db.value("select wake.now() - started_at > '4 s' from wake.runs where id = 1"))
    assert (statuses(hung), behind.runs, started[0].health_problem()) == (["running"], [], None)
    monkeypatch.setattr(stuck, "UNHEALTHY_AFTER", 0)
    assert "stuck" in started[0].health_problem()

    release.set()
    await until(lambda: behind.status == "succeeded")
    assert (statuses(hung), started[0].health_problem()) == (["succeeded"], None)
    started[0].shut_down("SIGTERM")
    await serving


def test_a_sweep_gives_a_stuck_handler_its_grace_and_starts_no_retry_beside_it(db, pgwake, tmp_path):
    (tmp_path / "jobs.py").write_text("import pgwake, time\npgwake.handler('hang')(lambda run: time.sleep(600))")
    job = db.insert(kind="hang", timeout="100 ms")
    pgwake.sweep("--import", "jobs", "--lease", "3s", "--grace", "100ms")

    assert (statuses(job), "did not stop" in job.last_error) == (["timed_out"], True)


def wrapping(loop, coroutine, **options):
    """As error trackers do."""

    async def traced():
        return await coroutine

    return asyncio.Task(traced(), loop=loop, **options)


def eager(loop, coroutine, **options):
    """Like asyncio.eager_task_factory, which Python 3.11 lacks, it ends a task that never waits before it returns."""
    if coroutine.__name__ != "_await" or coroutine.cr_frame.f_locals["call"].run.kind != "quick":
        return asyncio.Task(coroutine, loop=loop, **options)
    with pytest.raises(StopIteration):
        coroutine.send(None)
    (done := loop.create_future()).set_result(None)
    return done


@pytest.mark.parametrize("factory", [wrapping, getattr(asyncio, "eager_task_factory", eager)])
@in_a_loop
async def test_async_handlers_run_and_stop_under_an_applications_task_factory(db, factory):
    @library.handler("quick")
    async def quick(run):
        return "done"

    @library.handler("slow")
    async def slow(run):
        await asyncio.sleep(600)

    asyncio.get_running_loop().set_task_factory(factory)
    jobs = [db.insert(kind="quick"), db.insert(kind="slow", timeout="100 ms", max_retries=0)]
    async with library.running(db.dsn):
        await until(lambda: all(job.ended_runs for job in jobs))

    assert [statuses(job) for job in jobs] == [["succeeded"], ["timed_out"]]


def test_an_exception_is_logged_for_error_trackers_but_a_stop_is_not(db, caplog):
    async def fails_later(run):
        raise KeyError("order")

    async def waits(run):
        await asyncio.sleep(600)

    for kind, function in {"sync": lambda run: 1 / 0, "async": fails_later, "waits": waits}.items():
        library.handler(kind)(function)
        db.insert(kind=kind, name=f"{kind}\njob", timeout="100 ms", max_retries=0)
    library.run_once(db.dsn, concurrency=1)

    tracked = [(r.name, r.levelname, r.exc_info[0], r.message) for r in caplog.records if r.exc_info]
    assert tracked == [
        ("pgwake", "ERROR", ZeroDivisionError, "job 'sync\\njob' failed in run 1"),
        ("pgwake", "ERROR", KeyError, "job 'async\\njob' failed in run 2"),
    ]


def test_the_commands_own_log_keeps_to_one_line_for_each_event(db, pgwake, tmp_path):
    (tmp_path / "jobs.py").write_text("import pgwake\npgwake.handler('fail')(lambda run: 1 / 0)")
    db.insert(kind="fail")

    assert [line.split()[2] for line in pgwake.sweep("--import", "jobs").splitlines()] == ["started", "run"]


def test_a_number_that_a_float_would_change_is_a_decimal_and_can_be_enqueued_again(db):
    seen = []

    @library.handler("pay")
    def pay(run):
        seen.append(run.args)
        with psycopg.connect(db.dsn) as conn:
            library.enqueue(conn, "book", run.args)

    job = db.insert(kind="pay", args="[12345678901234567.89, 1.50, 0.1, 7, 1e-400]")
    library.run_once(db.dsn)

    assert seen == [[Decimal("12345678901234567.89"), 1.5, 0.1, 7, Decimal("1e-400")]]
    assert list(map(type, seen[0])) == [Decimal, float, float, int, Decimal]
    assert (
        db.value("select count(distinct args) || ' of ' || count(*) from wake.jobs where id >= %s", job.id) == "1 of 2"
    )


def test_a_run_is_still_plain_data():
    run = library.Run(args={"n": 1}, should_stop=True)

    assert (library.Run().should_stop, pickle.loads(pickle.dumps(run)).should_stop) == (False, True)
    assert dataclasses.asdict(dataclasses.replace(run, attempt=2))["should_stop"] is True


@pytest.mark.parametrize("kind", ["note", "shell", "sql"])
def test_the_jobs_of_a_role_whose_access_was_revoked_do_not_run(db, member, tmp_path, kind):
    done = tmp_path / "done"
    library.handler("note")(lambda run: done.touch())
    db.execute("create table done (); grant all on done to public")
    owner = member("write").role
    command = {"note": None, "shell": f"touch {done}", "sql": "insert into done default values; vacuum done"}[kind]
    job = db.insert(kind=kind, command=command, owner=owner, retry_delay="1 hour")
    db.execute("select wake.revoke_access(%s)", owner)

    def sweep():
        library.run_once(db.dsn, allow="shell", trust_owner=owner)
        return done.exists() or bool(db.rows("table done"))

    assert (sweep(), f"wake.grant_access('{owner}', 'write')" in job.last_error) == (False, True)
    db.execute(db.value("select hint from wake.problems where problem = 'cannot_run'"))
    db.execute("select wake.requeue(%s)", job.id)
    assert (sweep(), job.status) == (True, "succeeded")
