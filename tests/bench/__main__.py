import argparse
import os
import platform
import sys

from bench import (
    batches,
    bursts,
    databases,
    endurance,
    enqueueing,
    flows,
    long_work,
    lookups,
    pages,
    races,
    rates,
    scale,
    spread,
    strain,
)
from bench.harness import Bench

PARTS = {
    part.__name__: part
    for part in (
        bursts.bursts,
        bursts.large_burst,
        bursts.past_slots,
        bursts.shell_and_http,
        races.recurring_handlers,
        races.one_offs,
        races.latency,
        enqueueing.enqueueing,
        races.registering,
        races.idle,
        databases.many_databases,
        scale.scale,
        lookups.why,
        lookups.lookups,
        flows.step_latency,
        flows.large_flows,
        flows.held_back,
        long_work.continuations,
        long_work.fan_out,
        long_work.signal_latency,
        long_work.resuming,
        batches.backfill,
        batches.beside_a_backfill,
        batches.large_backfill,
        rates.closed_queues,
        spread.spread,
        pages.pages,
        strain.old_snapshot,
        strain.locked_rows,
        strain.ten_million,
        endurance.conditions,
        endurance.steady,
    )
}

parser = argparse.ArgumentParser(prog="make bench ARGS=")
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default: all")
parser.add_argument("--rounds", type=int, default=3, help="how many measurements each median is taken from")
arguments = parser.parse_args()
if unknown := set(arguments.parts) - PARTS.keys():
    parser.error(f"no such part: {', '.join(unknown)}")

sys.stdout.reconfigure(line_buffering=True)
with Bench.start(arguments.rounds) as bench:
    shown = {name: bench.admin.value(f"show {name}") for name in ("server_version", "fsync", "synchronous_commit")}
    print(f"{os.cpu_count()} cores, Python {platform.python_version()},", ", ".join(map(" ".join, shown.items())))
    print(f"Medians of {arguments.rounds}, with their ranges. A ratio says how many times better the first line is.")
    for name in arguments.parts or PARTS:
        PARTS[name](bench)
