"""A no-op handler for `pgwake run --import noop`. Like the other workers, it prints the time of each Nth start."""

import itertools
import os
import time

import pgwake

EVERY = int(os.environ["BENCH_EVERY"])
count = itertools.count(1)


@pgwake.handler("noop")
async def noop(run):
    if next(count) % EVERY == 0:
        print(time.time(), flush=True)
