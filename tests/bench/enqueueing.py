"""What waking the runners costs an application that enqueues from many connections."""

import re
import subprocess
from functools import partial

CLIENTS, SECONDS = 32, 5
SLOW_FLUSH = "alter database bench set commit_delay = 2000; alter database bench set commit_siblings = 0"


def enqueueing(bench):
    script = bench.server.folder / "enqueue.sql"
    script.write_text("select wake.enqueue(kind => 'noop');\n")

    def measure(*set_up):
        with bench.database() as db:
            for statement in set_up:
                db.execute(statement)
            options = ["-n", "-M", "prepared", "-c", str(CLIENTS), "-j", "2", "-T", str(SECONDS), "-f", script]
            output = subprocess.check_output([bench.server.binaries / "pgbench", *options, db.dsn], text=True)
            return float(re.search(r"tps = ([\d.]+)", output)[1])

    for flush, set_up in {"on this disk": [], "with a 2 ms flush": [SLOW_FLUSH]}.items():
        contestants = {
            "pgwake": partial(measure, *set_up),
            "with wake.notify off": partial(measure, *set_up, "alter database bench set wake.notify = off"),
            "with no trigger to wake runners": partial(
                measure, *set_up, "alter table wake.jobs disable trigger d_new_work"
            ),
        }
        bench.race(f"Enqueueing from {CLIENTS} clients, {flush}", "commits/s", contestants, True)
