"""How fast the page answers with a million jobs and runs, beside a thousand; and what twenty tabs cost, beside one."""

import contextlib
import os
import re
import statistics
import subprocess
import time

import httpx
import psutil

from bench.harness import figure
from support.bulk import add_history, add_jobs
from support.processes import PGWAKE

SIZES = (1_000, int(os.environ.get("BENCH_LARGE", 1_000_000)))
REFRESH = {"Pgwake-Refresh": "1"}
EVERY, WHILE_LOADING = 3, 0.15  # seconds between a tab's requests, as in page.js
WATCHED = 30  # seconds for which tabs stay open

PAGES = {
    "overview": "/",
    "jobs": "/jobs",
    "jobs, a late page": "/jobs?after=job9&after_id=9",
    "jobs, a search that finds none": "/jobs?q=nowhere",
    "jobs, a state that none has": "/jobs?state=retrying",
    "jobs, by next run": "/jobs?sort=next",
    "a job": "/jobs/500",
    "its form": "/jobs/500/edit",
    "runs": "/runs",
    "runs, a result that none has": "/runs?status=lost",
    "runs of one job": "/runs?job=500",
    "a run": "/runs/500",
    "upcoming, a day": "/upcoming",
    "upcoming, a week": "/upcoming?within=week",
}


@contextlib.contextmanager
def served(bench, size):
    with bench.database() as db:
        add_jobs(db, size, next_due_at="date_bin('1 day', wake.now(), 'epoch') + (1440 + n % 1440) * interval '1 min'")
        add_history(db)
        db.execute("vacuum analyze")
        db.rows("select from wake.scan('bench', 0, poll => '1 hour')")
        command = [PGWAKE, "web", "--dsn", db.dsn, "--listen", "127.0.0.1:0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as web:
            try:
                link = web.stdout.readline().split()[-1]
                with httpx.Client(base_url=link.partition("/?")[0], timeout=60, trust_env=False) as client:
                    client.get(link)
                    client.get("/jobs/1")
                    yield client, psutil.Process(web.pid)
            finally:
                web.terminate()


def get(client, path, headers=None):
    """Whether the page came complete."""
    page = client.get(path, headers=headers).raise_for_status().text
    assert not re.search(r'class="note caution">\s*<svg', page), f"a panel of {path} failed"
    return " data-loading" not in page


def load(client, path):
    """Seconds until the page has answered, and until its last panel is there. A change first empties its caches."""
    assert client.post("/jobs/1/resume", data={"form_key": client.cookies["pgwake_form_key"]}).status_code == 303
    client.cookies.delete("pgwake_messages")
    started = time.perf_counter()
    is_complete = get(client, path)
    answered = time.perf_counter() - started
    while not is_complete:
        time.sleep(WHILE_LOADING)
        is_complete = get(client, path, REFRESH)
    return answered, time.perf_counter() - started


def cpu_seconds(web, postmaster):
    """The page's and PostgreSQL's. Backends that have ended, such as parallel workers, count with their parent."""
    total = sum(web.cpu_times()[:2]) + sum(postmaster.cpu_times()[:4])
    for backend in postmaster.children():
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(backend.cpu_times()[:2])
    return total


def watch(client, paths, processes):
    """The share of a core that these tabs take. They are all visible, and refresh evenly in turn."""
    for path in set(paths):
        load(client, path)
    before, started = cpu_seconds(*processes), time.monotonic()
    for turn in range(WATCHED // EVERY * len(paths)):
        get(client, paths[turn % len(paths)], REFRESH)
        time.sleep(max(0, started + (turn + 1) * EVERY / len(paths) - time.monotonic()))
    return (cpu_seconds(*processes) - before) / (time.monotonic() - started)


def pages(bench):
    postmaster = psutil.Process(int((bench.server.data / "postmaster.pid").read_text().split()[0]))
    for size in SIZES:
        with served(bench, size) as (client, web):
            print(f"\n{f'The page, with {size:,} jobs and runs':44} {'answers':>11} {'is complete':>11}")
            for title, path in PAGES.items():
                load(client, path)
                samples = [load(client, path) for _ in range(bench.rounds)]
                answered, complete = (statistics.median(column) * 1000 for column in zip(*samples, strict=True))
                print(f"  {title:42} {figure(answered):>8} ms {figure(complete):>8} ms")

            print(f"  {'Share of a core':42} {'one tab':>11} {'twenty':>11}")
            for title in ("overview", "jobs"):
                one, twenty = (watch(client, [PAGES[title]] * tabs, (web, postmaster)) * 100 for tabs in (1, 20))
                print(f"  {title:42} {figure(one):>9} % {figure(twenty):>9} %  ratio {twenty / one:.1f}")
