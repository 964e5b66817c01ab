"""pgqueuer on asyncpg and uvloop. It connects by the PG* variables."""

import contextlib
import itertools
import os
import time

import asyncpg
import pgqueuer
import uvloop

EVERY = int(os.environ["BENCH_EVERY"])
count = itertools.count(1)


async def noop(job):
    if next(count) % EVERY == 0:
        print(time.time(), flush=True)


@contextlib.asynccontextmanager
async def factory():
    driver = pgqueuer.AsyncpgDriver(await asyncpg.connect())
    await pgqueuer.Queries(driver).install()
    app = pgqueuer.PgQueuer(driver)
    app.entrypoint("noop")(noop)
    for n in range(int(os.environ.get("BENCH_SCHEDULES", 0))):
        app.schedule(f"job{n}", os.environ["BENCH_SCHEDULE"])(noop)
    print(time.time(), flush=True)
    yield app


uvloop.run(pgqueuer.run(factory, batch_size=1000))
