"""Many short jobs that are due at once, of every sort. Times run to the last result in the database."""

import asyncio
import contextlib
import subprocess
import threading
import time
from functools import partial

import httpx
import uvicorn

from bench.harness import timed
from bench.races import pgwake_recurring, soon, wait_until
from pgwake.address import listen


def runs_a_second(db, count, since):
    while db.value("select count(*) from wake.history") < count:
        time.sleep(0.5)
    assert db.value("select count(*) from wake.history where status = 'succeeded'") == count
    return count / (db.value("select max(finished_at) from wake.history") - since).total_seconds()


def recurring(bench, count):
    with pgwake_recurring(bench, count, "sql") as (db, _, due):
        return runs_a_second(db, count, due)


def with_pg_cron(bench, count):
    with bench.pg_cron() as db:
        due = soon(70).replace(second=0)
        db.execute(
            "select count(cron.schedule('job' || n, %s, 'select 1')) from generate_series(1, %s) n",
            f"{due.minute} * * * *",
            count,
        )
        db.execute("analyze")
        wait_until(due)
        while db.value("select count(end_time) from cron.job_run_details") < count:
            assert time.time() < due.timestamp() + 180, "pg_cron has not run its jobs"
            time.sleep(2)
        [(succeeded, last)] = db.rows(
            "select count(*) filter (where status = 'succeeded'), max(end_time) from cron.job_run_details"
        )
        return succeeded / (last - due).total_seconds()


def one_offs(bench, *flags, count=2000, set_up="select", **columns):
    """Each column is an expression in n. With the flag "work", wake.work runs them instead of a runner."""
    columns = {"command": "'select 1'"} | columns
    with bench.database() as db, contextlib.nullcontext() if "work" in flags else bench.pgwake(db, *flags):
        db.execute(set_up)
        db.execute(
            f"insert into wake.jobs ({', '.join(columns)}) "
            f"select {', '.join(columns.values())} from generate_series(1, {count}) n"
        )
        started = db.value("select clock_timestamp()")
        if "work" in flags:
            db.execute("call wake.work()")
        return runs_a_second(db, count, started)


def of_owners(bench, owners):
    names = [f"owner_{number}" for number in range(owners)]
    for name in set(names) - set(bench.admin.column("select rolname from pg_roles")):
        bench.admin.execute(f"create role {name} login")
    grant = f"select wake.grant_access('owner_' || n, 'write') from generate_series(0, {owners - 1}) n"
    return one_offs(bench, set_up=grant, owner=f"'owner_' || mod(n, {owners})")


def bursts(bench):
    """The rows with owners would notice the loss of spare logins, or of a job's short wait for its owner's."""
    contestants = {
        "pg_cron": partial(with_pg_cron, bench, 2000),
        "recurring": partial(recurring, bench, 2000),
        "one-offs": partial(one_offs, bench),
        "with a timeout": partial(one_offs, bench, timeout="'1 minute'"),
        "with a dedupe_key": partial(one_offs, bench, dedupe_key="n::text"),
        "with max_running = 10": partial(one_offs, bench, set_up="insert into wake.queues values ('default', 10)"),
        "of 4 owners": partial(of_owners, bench, 4),
        "of 30 owners": partial(of_owners, bench, 30),
        "in 1,000 queues": partial(one_offs, bench, queue="'queue' || mod(n, 1000)"),
        "under wake.work": partial(one_offs, bench, "work"),
    }
    bench.race("2,000 `select 1` jobs due at once, default settings", "jobs/s", contestants, True)


def large_burst(bench):
    contestants = {
        "pg_cron": partial(with_pg_cron, bench, 10_000),
        "recurring": partial(recurring, bench, 10_000),
        "one-offs in 10,000 queues": partial(one_offs, bench, count=10_000, queue="'queue' || n"),
    }
    bench.race("10,000 `select 1` jobs due at once, default settings", "jobs/s", contestants, True)


def past_slots(bench):
    def measure():
        with bench.database() as db, bench.pgwake(db):
            db.execute("select wake.schedule('daily', '@daily', 'select 1')")
            started = db.value("select clock_timestamp()")
            return runs_a_second(db, db.value("select wake.backfill('daily', now() - interval '500 days')"), started)

    bench.race("A backfill of 500 slots of `select 1`", "slots/s", {"pgwake": measure}, True)


@contextlib.contextmanager
def http_server():
    async def answer(scope, receive, send):
        await send({"type": "http.response.start", "status": 204})
        await send({"type": "http.response.body"})

    server = uvicorn.Server(uvicorn.Config(answer, log_config=None, lifespan="off", access_log=False))
    with listen("127.0.0.1:0", usual_port=0) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        finally:
            server.should_exit = True
            thread.join()


def shell_and_http(bench):
    def with_xargs():
        command = ["xargs", "-P", "10", "-n", "1", "sh", "-c", "true"]
        return 2000 / timed(lambda: subprocess.run(command, input=b"x\n" * 2000, check=True))

    async def with_httpx(url):
        async def requests():
            for _ in range(200):
                (await client.get(url)).raise_for_status()

        async with httpx.AsyncClient(trust_env=False) as client:
            await asyncio.gather(*(requests() for _ in range(10)))

    shell = partial(one_offs, bench, "--allow", "shell", kind="'shell'", command="'true'")
    bench.race("2,000 shell jobs", "jobs/s", {"pgwake": shell, "xargs -P 10": with_xargs}, True)
    with http_server() as url:
        contestants = {
            "pgwake": partial(one_offs, bench, "--allow", "http", kind="'http'", command=f"'{url}'"),
            "httpx, 10 at a time": lambda: 2000 / timed(lambda: asyncio.run(with_httpx(url))),
        }
        bench.race("2,000 HTTP jobs", "jobs/s", contestants, True)
