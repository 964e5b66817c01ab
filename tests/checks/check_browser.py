"""The page in real Chromium: the main tasks, staying current, and accessibility. `make browser` runs this file."""

import contextlib
import os
import re
import shutil
import socket
import threading

import pytest
import uvicorn
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright
from starlette.applications import Starlette
from starlette.responses import HTMLResponse, RedirectResponse
from starlette.routing import Mount, Route

import pgwake.web
from pgwake.web.server import Server
from pgwake.web.visit import Site
from support.bulk import add_jobs

PHONE = {"width": 360, "height": 740}
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "Install Chromium, as with: apt-get install chromium"
    flags = ["--disable-background-networking"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags, chromium_sandbox=os.geteuid() != 0)


@pytest.fixture
def new_tab(browser, monkeypatch):
    """Opens a tab. A script's error, or anything that the Content-Security-Policy blocks, fails the test."""
    for name in ("application._REFRESH_REUSE", "visit._PANEL_REUSE", "sharing._REUSE_FACTOR"):
        monkeypatch.setattr(f"pgwake.web.{name}", 0)
    complaints = []
    with contextlib.ExitStack() as cleanup:

        def make(link, **options):
            tab = cleanup.enter_context(browser.new_context(base_url=link, **options)).new_page()
            tab.on("pageerror", complaints.append)
            tab.on("console", lambda said: "Content Security Policy" in said.text and complaints.append(said.text))
            tab.goto(link)
            return tab

        yield make
    assert complaints == []


@pytest.fixture
def link(db, clock):
    server = Server(Site(db.dsn), "127.0.0.1:0")
    with server.running():
        yield server.link


@pytest.fixture
def tab(link, new_tab):
    return new_tab(link)


@contextlib.contextmanager
def serving(app):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = server.force_exit = True
            thread.join()


def refresh_now(tab):
    """As when one comes back to the tab."""
    tab.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def press(tab, name):
    tab.get_by_role("button", name=name, exact=True).or_(tab.get_by_role("link", name=name, exact=True)).click()


def test_make_a_job_with_a_preview_mend_a_refusal_and_edit_it(db, tab):
    assert "token" not in tab.url
    press(tab, "New job")
    tab.get_by_label("Name").fill("report")
    tab.get_by_label("Schedule").press_sequentially("0 7 * * mon-fri")
    tab.get_by_label("Time zone").fill("Asia/Tokyo")
    expect(tab.locator("#preview")).to_contain_text("At 07:00, Monday to Friday")
    expect(tab.locator("#preview li")).to_have_text([re.compile("07:00:00 JST")] * 5)

    press(tab, "Create job")
    expect(tab.get_by_label("Command")).to_be_focused()
    expect(tab.get_by_label("Command")).to_have_accessible_description(re.compile("needs a command Give the SQL"))
    expect(tab.get_by_label("Schedule")).to_have_value("0 7 * * mon-fri")
    tab.keyboard.type("select 1")
    press(tab, "Create job")
    expect(tab.locator("#why")).to_contain_text("its next run is at 2027-01-05 07:00:00 Asia/Tokyo")

    command = "\nselect 1;\r\nselect '</textarea>'"
    db.execute("update wake.jobs set command = %s", command)
    press(tab, "Edit")
    tab.get_by_text("Retries and missed slots").click()
    db.execute("update wake.jobs set priority = 7")
    tab.get_by_label("Timeout").fill("5 minutes")
    press(tab, "Save changes")
    expect(tab.get_by_role("status")).to_have_text("Saved: timeout.")
    assert db.rows("select command, priority, timeout::text from wake.jobs") == [(command, 7, "00:05:00")]


def test_follow_a_problem_to_its_error_and_manage_the_job(db, tab):
    job = db.insert(name="report", schedule="@daily", max_retries=0)
    db.execute("select wake.requeue('report')")
    db.sweep(error="<img src=x onerror=alert(1)> is full")

    tab.locator("#problems").get_by_role("link", name="report").click()  # the overview finds it by itself
    press(tab, "Run 1")
    expect(tab.locator("#error pre")).to_have_text("<img src=x onerror=alert(1)> is full")
    press(tab, "report")

    press(tab, "Run now")
    expect(tab.locator(".titled .state")).to_have_text("due")
    press(tab, "Cancel…")
    press(tab, "Cancel its work")
    press(tab, "Backfill…")
    tab.get_by_label("From").fill("2027-01-02T00:00")
    press(tab, "Start the backfill")
    expect(tab.locator(".progress")).to_have_text("Backfill: 0 of 3 slots")
    press(tab, "Pause")
    expect(tab.locator("#why")).to_contain_text("is disabled")
    press(tab, "Resume")
    press(tab, "Delete…")
    assert job.enabled
    press(tab, "Delete the job")
    expect(tab.get_by_text("There are no jobs yet")).to_be_visible()


def test_search_and_run_a_job_by_keyboard_alone(db, tab):
    add_jobs(db, 60)
    tab.goto("/jobs")

    def tab_to(target):
        for _ in range(20):
            tab.keyboard.press("Tab")
            if target.evaluate("node => node === document.activeElement"):
                return
        raise AssertionError(f"Tab never reaches {target}")

    tab_to(tab.get_by_label("Search"))
    tab.keyboard.type("job42")
    expect(tab.locator("tbody .name")).to_have_text(["job42"])
    expect(tab.get_by_label("Search")).to_be_focused()
    tab.reload()
    expect(tab.locator("tbody .name")).to_have_text(["job42"])

    tab_to(tab.get_by_role("link", name="job42"))
    tab.keyboard.press("Enter")
    tab_to(tab.get_by_role("button", name="Run now"))
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("status")).to_contain_text("job42 was asked to run now.")


def test_a_page_stays_current_without_losing_scroll_focus_or_selection(db, clock, tab):
    add_jobs(db, 25, name="'job' || n + 10")
    tab.goto("/jobs?sort=next")
    tab.locator("#job-20 a").focus()
    tab.evaluate("getSelection().selectAllChildren(document.querySelector('#job-18 .when'))")
    tab.locator("#job-20").evaluate("row => row.scrollIntoView({block: 'center'})")
    where = """[String(getSelection()), document.activeElement.textContent,
                Math.round(document.activeElement.getBoundingClientRect().top / 4)]"""
    before = tab.evaluate(where)
    assert tab.evaluate("scrollY") > 300 and before[0].startswith("in 24 hours") and before[1] == "job30"

    clock.advance("2 hours")
    db.execute("update wake.jobs set next_due_at = wake.now() where id = 25; delete from wake.jobs where id in (2, 3)")
    expect(tab.locator("tbody tr").first).to_contain_text("job35")
    expect(tab.locator("#job-20")).to_contain_text("in 22 hours")
    assert tab.evaluate(where) == before

    db.execute("update wake.jobs set next_due_at = wake.now() - id * interval '1 s'")  # reverses the order
    refresh_now(tab)
    expect(tab.locator("tbody tr").last).to_contain_text("job11")
    assert tab.evaluate(where)[:2] == before[:2]
    assert tab.locator("tbody .name").all_inner_texts() == [f"job{n}" for n in (*range(35, 13, -1), 11)]

    tab.goto("/")
    tab.get_by_text("Figures for each hour").click()
    db.sweep()
    refresh_now(tab)
    expect(tab.locator(".totals li").first).to_contain_text("10")
    expect(tab.locator("#hours table")).to_be_visible()


def test_a_lost_database_and_a_deleted_job_are_explained_in_place(db, admin, member, new_tab):
    job, reader = db.insert(name="report", schedule="@daily"), member("read")
    server = Server(Site(reader.dsn), "127.0.0.1:0")
    with server.running():
        tab = new_tab(server.link, timezone_id="Asia/Tokyo")
        tab.goto(f"/jobs/{job.id}")
        press(tab, "Show them in Asia/Tokyo")
        expect(tab.locator("#definition")).to_contain_text("09:00:00 JST")

        admin.execute(f"alter role {reader.role} nologin")
        db.execute("select pg_terminate_backend(pid) from pg_stat_activity where usename = %s", reader.role)
        refresh_now(tab)
        expect(tab.get_by_role("status")).to_contain_text("The database cannot be reached")
        expect(tab.locator("h1")).to_have_text("report")

        admin.execute(f"alter role {reader.role} login")
        db.execute("select wake.unschedule('report')")
        refresh_now(tab)
        expect(tab.locator("h1")).to_have_text("report was deleted")
        expect(tab.locator("#out-of-date")).to_be_hidden()
    refresh_now(tab)
    expect(tab.get_by_role("status")).to_contain_text("The page's server cannot be reached")


def test_it_works_under_a_path_behind_a_login_and_another_site_cannot_use_it(db, new_tab):
    job = db.insert(name="report", schedule="@daily")

    def log_in(request):
        response = RedirectResponse("/admin/jobs", 303)
        response.set_cookie("user", "admin")
        return response if request.method == "POST" else HTMLResponse("<form method=post><button>Log in</button>")

    def authorize(request):
        return request.cookies.get("user") == "admin" or RedirectResponse("/login", 303)

    page = pgwake.web.app(db.dsn, authorize=authorize)
    host = Starlette(routes=[Route("/login", log_in, methods=["GET", "POST"]), Mount("/admin/jobs", page)])
    with serving(host) as origin:
        tab = new_tab(f"{origin}/admin/jobs/")
        press(tab, "Log in")
        tab.get_by_role("navigation").get_by_role("link", name="Jobs").click()
        tab.get_by_label("Search").fill("rep")
        expect(tab).to_have_url(re.compile(r"/admin/jobs/jobs\?q=rep"))
        press(tab, "report")
        press(tab, "Edit")
        tab.get_by_label("Schedule").fill("@hourly")
        expect(tab.locator("#preview")).to_contain_text("Every hour")
        expect(tab.locator(".top")).to_have_css("display", "flex")
        press(tab, "Save changes")
        expect(tab).to_have_url(f"{origin}/admin/jobs/jobs/{job.id}")
        assert job.schedule == "@hourly"

        # Another port of the same host is sent the cookies, and can even learn the form's key from them.
        key = tab.locator("#do-pause [name=form_key]").input_value()
        form = f'<form method=post action="{tab.url}/pause"><button name=form_key value={key}>Win</button></form>'
        with serving(Starlette(routes=[Route("/", lambda request: HTMLResponse(form))])) as elsewhere:
            tab.goto(elsewhere)
            press(tab, "Win")
            expect(tab.locator("main")).to_contain_text("This request came from another site")
        assert job.enabled


@pytest.mark.parametrize("options", [{}, {"color_scheme": "dark", "viewport": PHONE}], ids=["desktop", "dark phone"])
def test_every_screen_is_accessible_and_fits_its_width(db, link, new_tab, options):
    db.execute("insert into wake.blackouts values ('closed', '2027-01-04 20:00', '2027-01-05 02:00', 'Stocktaking')")
    db.execute("insert into wake.queues values ('mail', 1, true)")
    db.insert(name="root", schedule="@hourly", skip_during=["closed"], source="shop")
    db.insert(name="long" * 100, after=["root"], max_retries=0, command="x" * 300)
    db.insert(name="last", after=["long" * 100])
    db.insert(name="paused", schedule="@hourly", enabled=False)
    for name in "abc":
        db.insert(name=name, schedule="@hourly")
    db.insert(queue="mail")
    db.execute("select wake.requeue('root')")
    db.sweep()
    db.sweep(error="y" * 300, runner="z" * 100)
    tab, axe = new_tab(link, **options), Axe()

    def check():
        expect(tab.locator("main")).not_to_have_attribute("data-loading", "")
        results = axe.run(tab)
        assert results.violations_count == 0, f"{tab.url}\n{results.generate_report()}"
        assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth"), tab.url

    paths = ["/", "/jobs", "/jobs/2", "/jobs/99", "/jobs/1/backfill", "/jobs/2/delete", "/runs", "/runs/2", "/upcoming"]
    for path in [*paths, "/jobs/1/edit"]:
        tab.goto(path)
        check()
    tab.get_by_label("Schedule", exact=True).fill("never")
    press(tab, "Save changes")
    expect(tab.locator("#refusal")).to_be_visible()
    tab.evaluate("document.querySelectorAll('details').forEach(group => group.open = true)")
    check()
