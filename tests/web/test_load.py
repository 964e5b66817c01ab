"""The page under strain: many tabs, large tables, slow queries, and a database that goes away."""

import threading
from concurrent.futures import ThreadPoolExecutor

from pgwake.web import application, sharing, visit
from pgwake.web.database import Session
from pgwake.web.screens import jobs, overview, runs
from support.bulk import add_history, add_jobs
from support.database import PASSWORD, eventually
from support.pages import Screen

REFRESH = {"Pgwake-Refresh": "1"}


def test_twenty_tabs_share_one_refresh_but_a_person_who_loads_the_page_gets_it_afresh(db, page, monkeypatch):
    monkeypatch.setattr(application, "_REFRESH_REUSE", 1000)
    monkeypatch.setattr(visit, "_REFRESH_WAIT", 60)
    monkeypatch.setattr(visit, "_PANEL_WAIT", 60)
    job = db.insert(name="before", schedule="@daily")
    queries = []
    execute = Session.execute
    monkeypatch.setattr(Session, "execute", lambda *a, **values: queries.append(a[1]) or execute(*a, **values))

    def refresh(tab=0):
        return page.get("/jobs/1", headers=REFRESH | {"Cookie": f"pgwake_form_key={tab:032}"}).text

    with ThreadPoolExecutor(20) as tabs:
        pages = list(tabs.map(refresh, range(20)))

    assert sum("wake._why(" in query for query in queries) == 1
    assert all(f'value="{tab:032}"' in html for tab, html in enumerate(pages))
    job.update(name="after")
    assert "before" in refresh()
    assert "before" not in page.get("/jobs/1").text and "before" not in refresh()
    page.change("/jobs/new", name="step", after="after", command="select 1")
    assert "latest pass" in refresh()


def test_costly_work_rests_and_its_last_result_stands_in_for_the_next():
    shared, release = sharing.Shared(1, "test"), threading.Event()
    first = shared.get("key", lambda: "first", reuse=0)
    first.future.result()

    first.cost = 5
    assert shared.get("key", lambda: "too soon", reuse=0, costly=1) is first
    first.ended_at -= 51
    second = shared.get("key", release.wait, reuse=0, costly=1)
    assert second.earlier is first and shared.get("key", lambda: "joined", reuse=0) is second

    queued = shared.get("other", lambda: "unwanted", reuse=0)
    queued.asked_at -= 10
    shared.drop_abandoned()
    release.set()
    assert queued.future.cancelled() and second.future.result()
    second.cost, second.ended_at = 0, second.ended_at - 3600
    assert shared.get("key", lambda: "third", reuse=0).earlier is None


def test_a_slow_panel_loads_by_itself_and_one_that_is_too_slow_is_stopped(db, page, monkeypatch):
    monkeypatch.setattr(visit, "_PANEL_WAIT", 0.2)
    held = f"select c.* from (select pg_advisory_xact_lock_shared(1) offset 0) held, ({overview._CAUSES}) c"
    monkeypatch.setattr(overview, "_CAUSES", held)
    db.insert()
    monkeypatch.setattr("pgwake.web.database._LOCK_TIMEOUT", "0")
    db.execute("select pg_advisory_lock(1)")

    early = Screen(page, page.get("/"))
    assert early.text("#problems").startswith("Loading") and early.html.select("main[data-loading]")
    assert "No runner is live" in early.text("#runners")
    assert early.html.select_one("noscript meta")["content"] == "0; url=/?wait=1"
    db.execute("select pg_advisory_unlock(1)")
    eventually(lambda: "no_runner" in page.get("/", headers=REFRESH).text)

    page.change("/jobs/1/pause")
    db.execute("select pg_advisory_lock(1)")
    monkeypatch.setattr(visit, "PANEL_TIMEOUT", 0.2)
    eventually(lambda: "The query took too long" in page.open("/").text("#problems"))


def test_the_lists_read_only_their_page_of_a_large_table(db, clock):
    add_jobs(db, 20_000, name="case when n % 2 = 0 then 'job' || n end", next_due_at="wake.now()")
    add_history(db)
    db.execute("update wake.history set job_id = 1 where id <= 10000; analyze")
    conn = db.connect().conn
    session = Session(conn)
    rows_read = """select sum(seq_tup_read + coalesce(idx_tup_fetch, 0)) from pg_stat_xact_user_tables
                   where relname in ('jobs', 'history')"""

    def search(order, after=None, after_id=None):
        return lambda: jobs._find(session, jobs.Search("", "", "", "", order, after, after_id, None))["jobs"]

    with conn.transaction():
        for place, read in enumerate(
            [
                search("name"),
                search("-name", "job5000", 5000),
                search("name", None, 9000),
                search("-id", "9000", 9000),
                lambda: runs.latest(session, 25),
                lambda: runs.latest(session, 25, before=5000),
                lambda: runs.latest(session, 25, job_id=1),
                lambda: runs.latest(session, 25, job_id=1, before=100),
                lambda: [None] * session.row("select due from wake._backlogs(25)")["due"],
            ]
        ):
            [(before,)] = conn.execute(rows_read)
            assert len(read()) == 25
            [(after,)] = conn.execute(rows_read)
            assert after - before < 500, place


def test_a_lost_database_gets_a_helpful_page_and_the_page_comes_back(db, admin, serve, member, new_db, caplog):
    reader = member("read")
    page = serve(reader.dsn)
    assert page.open("/").status == 200
    cut = "select pg_terminate_backend(pid, 5000) from pg_stat_activity where usename = %s"

    db.execute(cut, reader.role)
    assert page.open("/jobs/1").status == 404  # on a new connection

    admin.execute(f"alter role {reader.role} nologin")
    db.execute(cut, reader.role)
    lost = page.open("/runs")
    assert (lost.status, lost.text("h1")) == (503, "The database cannot be reached")
    assert "not permitted to log in" in lost.text("pre") and lost.html.select("main[data-live]")
    assert PASSWORD not in lost.response.text + caplog.text

    admin.execute(f"alter role {reader.role} login")
    eventually(lambda: page.open("/runs").status == 200)

    bare = serve(new_db().dsn).open("/")
    assert bare.status == 503 and "Run: pgwake migrate" in bare.text()
