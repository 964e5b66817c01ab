"""Whatever a handler does, its run gets a true record and the runner goes on."""

import re

import httpx
import pytest

import pgwake as library
from support.database import eventually

MODULE = """
import asyncio, multiprocessing, os, pathlib, signal, sys, time
import pgwake

forking = multiprocessing.get_context("fork")

def wait_for_release():
    while not os.path.exists("release"):
        time.sleep(0.05)

pgwake.handler("plain")(lambda run: "done")
pgwake.handler("hang")(lambda run: wait_for_release())

@pgwake.handler("plain_async")
async def plain_async(run):
    return "done"

@pgwake.handler("pool")
def pool(run):
    with forking.Pool(4) as workers:
        return workers.map(abs, [-1, -2])

@pgwake.handler("terminate_child")
def terminate_child(run):
    child = forking.Process(target=time.sleep, args=[30])
    child.start()
    child.terminate()
    child.join()
    return child.exitcode

@pgwake.handler("fork")
def fork(run):
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    eval(run.command)

@pgwake.handler("fork_async")
async def fork_async(run):
    return fork(run)

@pgwake.handler("raise")
def raise_(run):
    raise eval(run.command)

@pgwake.handler("raise_async")
async def raise_async(run):
    raise_(run)

@pgwake.handler("cancel_all")
async def cancel_all(run):
    for task in asyncio.all_tasks():
        task.cancel()
    await asyncio.sleep(0)

@pgwake.handler("stop_loop")
async def stop_loop(run):
    asyncio.get_running_loop().stop()
    await asyncio.sleep(0)

@pgwake.handler("block_loop")
async def block_loop(run):
    wait_for_release()

async def numbers():
    yield 1

pgwake.handler("returns_generator")(lambda run: (n for n in [1]))
pgwake.handler("returns_async_generator")(lambda run: numbers())
pgwake.handler("huge")(lambda run: "start" + "x" * 20_000_000 + "end")
"""


@pytest.fixture(autouse=True)
def module(tmp_path):
    (tmp_path / "jobs.py").write_text(MODULE)


def test_a_handlers_child_processes_neither_shut_the_runner_down_nor_become_runners(db, pgwake):
    outputs = {db.insert(kind="pool"): "[1, 2]", db.insert(kind="terminate_child"): "-15"}
    for kind in ("fork", "fork_async"):
        for last_act, status in (("None", "0"), ("os._exit(3)", "3"), ("sys.exit(4)", "4"), ("1 / 0", "1")):
            outputs[db.insert(kind=kind, command=last_act)] = status

    log = pgwake.sweep("--import", "jobs", "--concurrency", 1)

    assert [[run.output for run in job.runs] for job in outputs] == [[output] for output in outputs.values()]
    assert "draining" not in log


def test_whatever_a_handler_raises_or_does_to_its_loop_later_jobs_still_run(db, pgwake):
    errors = {
        db.insert(kind=kind, command=name): name.removeprefix("asyncio.")
        for kind in ("raise", "raise_async")
        for name in ("SystemExit", "KeyboardInterrupt", "asyncio.CancelledError", "GeneratorExit")
    }
    errors[db.insert(kind="cancel_all")] = "CancelledError"
    later = [db.insert(kind=kind) for kind in ("stop_loop", "plain_async", "plain")]

    pgwake.sweep("--import", "jobs", "--concurrency", 1)

    assert [re.match(r"\w+", job.last_error)[0] for job in errors] == list(errors.values())
    assert [job.status for job in later] == ["succeeded"] * 3


def test_runs_that_another_handler_cancels_before_they_start_are_recorded_too(db, pgwake):
    jobs = [db.insert(kind=kind) for kind in ("cancel_all", "plain_async", "plain_async")]
    pgwake.sweep("--import", "jobs")

    assert [len(job.ended_runs) for job in jobs] == [1, 1, 1]


def test_a_generator_never_counts_as_a_success(db, pgwake):
    def generator(run):
        yield

    async def async_generator(run):
        yield

    for function in (generator, async_generator):
        with pytest.raises(library.Error, match="is a generator"):
            library.handler("lazy")(function)

    jobs = [db.insert(kind=kind) for kind in ("returns_generator", "returns_async_generator")]
    plain = db.insert(kind="plain")
    pgwake.sweep("--import", "jobs")

    assert all("returned a generator" in job.last_error for job in jobs)
    assert plain.status == "succeeded"


def test_a_huge_output_or_error_is_cut_and_the_run_is_still_recorded(db, pgwake):
    returns, raises = db.insert(kind="huge"), db.insert(kind="raise", command="ValueError('x' * 20_000_000)")
    log = pgwake.sweep("--import", "jobs")

    output, error = returns.runs[0].output, raises.runs[0].error
    assert (output[:6], output[-4:], error[:13]) == ("startx", "xend", "ValueError: x")
    assert max(map(len, (output, error, log))) < 70_000


def test_past_a_bound_of_stuck_handlers_the_runner_is_unhealthy_until_they_end(db, pgwake, tmp_path):
    hung = [db.insert(kind=kind, timeout="100 ms", max_retries=0) for kind in ["hang"] * 3 + ["block_loop"]]
    runner = pgwake.start("run", "--import", "jobs", "--lease", "3s", "--listen", "127.0.0.1:0")
    runner.wait_for("listening")
    address = re.search(r"127\.0\.0\.1:\d+", runner.log)[0]

    def health():
        return httpx.get(f"http://{address}/healthz", trust_env=False)

    hung += [db.insert(kind="hang", timeout="100 ms", max_retries=0) for _ in range(6)]
    eventually(lambda: runner.log.count(" stuck ") == 10)
    assert health().status_code == 200

    hung += [db.insert(kind="hang", timeout="100 ms", max_retries=0) for _ in range(10)]
    runner.wait_for("too_many_stuck")
    refused, others = db.insert(kind="hang"), [db.insert(kind=kind) for kind in ("plain", "plain_async", "sql")]
    eventually(lambda: all(job.status == "succeeded" for job in others))
    assert {job.runs[0].status for job in hung} == {"running"}
    assert (refused.runs, health().status_code, health().text) == ([], 503, "20 runs are stuck\n")

    (tmp_path / "release").touch()
    eventually(lambda: all(job.status == "succeeded" for job in [refused, *hung]))
    assert health().status_code == 200


def test_a_module_that_exits_on_import_is_an_error(pgwake, tmp_path):
    (tmp_path / "script.py").write_text("import sys\nsys.exit(0)")
    result = pgwake("run", "--once", "--import", "script")

    [line] = result.stderr.splitlines()
    assert (result.returncode, "sys.exit(0)" in line, "script.py, line 2" in line) == (1, True, True)
