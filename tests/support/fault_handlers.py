"""Handlers for runners under test: `--import support.fault_handlers`. They write to files in the runner's folder."""

import asyncio

import pgwake


def _note(file, run):
    with open(file, "a") as notes:
        notes.write(f"{run.name}\n")


@pgwake.handler("note")
async def note(run):
    _note("started", run)
    try:
        await asyncio.sleep(run.args.get("lasting", 0) if run.attempt == 1 else 0)
    except asyncio.CancelledError:
        _note("stopped", run)
        raise
