"""The main tasks, in Chromium."""

import re

from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.responses import HTMLResponse, RedirectResponse
from starlette.routing import Mount, Route

import pgwake.web
from support.browser import press, serving
from support.bulk import add_jobs

pytest_plugins = ["support.browser"]


def test_make_a_job_with_a_preview_mend_a_refusal_and_edit_it(db, tab):
    assert "token" not in tab.url
    press(tab, "New job")
    tab.get_by_label("Name", exact=True).fill("report")
    tab.get_by_label("Schedule", exact=True).press_sequentially("0 7 * * mon-fri")
    tab.get_by_label("Time zone").fill("Asia/Tokyo")
    expect(tab.locator("#preview")).to_contain_text("At 07:00, Monday to Friday")
    expect(tab.locator("#preview li")).to_have_text([re.compile("07:00:00 JST")] * 5)

    press(tab, "Create job")
    expect(tab.get_by_label("Command")).to_be_focused()
    expect(tab.get_by_label("Command")).to_have_accessible_description(re.compile("needs a command Give the SQL"))
    expect(tab.get_by_label("Schedule", exact=True)).to_have_value("0 7 * * mon-fri")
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
    press(tab, "See the whole error and output")
    expect(tab.locator("#error pre")).to_have_text("<img src=x onerror=alert(1)> is full")
    press(tab, "report")

    press(tab, "Run now")
    expect(tab.locator(".titled .state")).to_have_text(["due", "failing"])
    press(tab, "Cancel…")
    press(tab, "Cancel its work")
    press(tab, "Backfill…")
    tab.get_by_label("From").fill("2027-01-02T00:00")
    expect(tab.locator("#preview")).to_contain_text("3 slots")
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
        tab.get_by_label("Schedule", exact=True).fill("@hourly")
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
