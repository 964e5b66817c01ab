"""A page that updates itself, in Chromium."""

import re

from playwright.sync_api import expect

from pgwake.web.server import Server
from pgwake.web.visit import Site
from support.browser import press, refresh_now
from support.bulk import add_jobs
from support.database import eventually
from support.pages import fail, open_gate

pytest_plugins = ["support.browser"]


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


def stop_timers(tab, path):
    """Loads a page whose timers then move only when the test says so."""
    tab.clock.install(time=0)
    tab.goto(f"{path}?wait=1")
    tab.clock.pause_at(3600)


def point_at(tab, target):
    box = target.bounding_box()
    spot = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    tab.mouse.move(*spot)
    return spot


def test_an_update_moves_none_of_a_jobs_buttons_and_leaves_the_one_under_the_pointer_as_it_was(db, tab):
    job = db.insert(name="report", schedule="@daily")
    tab.goto("/jobs/1")
    buttons = tab.locator("#buttons :is(button, a)")
    places = [button.bounding_box() for button in buttons.all()]

    db.execute("select wake.requeue(1)")
    [run] = db.scan()
    refresh_now(tab)
    expect(tab.get_by_role("link", name="Cancel…")).to_be_visible()
    assert [button.bounding_box() for button in buttons.all()] == places

    spot = point_at(tab, tab.get_by_role("button", name="Pause", exact=True))
    db.finish(run)
    job.update(enabled=False)  # somebody else was quicker
    refresh_now(tab)
    expect(tab.locator(".titled .state")).to_have_text("disabled")
    tab.mouse.click(*spot)
    expect(tab.locator(".notes .good")).to_have_text("report is paused.")
    assert not job.enabled and [button.bounding_box() for button in buttons.all()] == places


def test_an_entry_that_slides_under_the_pointer_takes_no_click_for_a_moment(db, clock, tab):
    fail(db, "disk full", name="first")
    second = fail(db, "bad password", name="second")
    stop_timers(tab, "/")
    spot = point_at(tab, tab.get_by_role("button", name="Try again").first)

    db.execute("select wake.dismiss('first')")
    refresh_now(tab)
    expect(tab.locator("#problems .error")).to_have_text(["bad password"])
    tab.mouse.click(*spot)
    open_gate(db)
    refresh_now(tab)
    expect(tab.locator("#gates")).to_be_visible()
    tab.mouse.click(*spot)
    expect(tab.get_by_role("button", name="Try again")).to_be_disabled()
    assert second.execute_at is None

    tab.clock.run_for(1500)
    tab.mouse.click(*spot)
    expect(tab.locator(".notes .good")).to_have_text("second will be tried again.")


def test_a_mended_problem_goes_after_its_fix_was_copied_and_a_selected_heading_is_updated(db, link, new_tab):
    db.insert(kind="greet")
    tab = new_tab(link, permissions=["clipboard-read", "clipboard-write"])
    tab.locator("#problems").get_by_role("button", name="Copy").click()
    eventually(lambda: tab.evaluate("navigator.clipboard.readText()").startswith("pgwake run"))

    db.sweep()
    refresh_now(tab)
    expect(tab.locator("#problems")).to_contain_text("All is well")
    expect(tab.locator("#problems li")).to_have_count(0)

    tab.locator("#problems h2").select_text()
    fail(db)
    refresh_now(tab)
    expect(tab.locator("#problems h2")).to_have_text("1 thing needs attention")
    expect(tab).to_have_title("⚠ 1 problem · Overview · pgwake")


def test_good_news_goes_by_itself_and_a_warning_stays_until_it_is_closed(db, tab):
    db.insert(name="report", schedule="@daily")
    tab.clock.install()
    tab.goto("/jobs/1")
    press(tab, "Run now")
    expect(tab.locator(".message.caution")).to_contain_text("no live runner")
    tab.wait_for_load_state()

    tab.clock.fast_forward(60_000)

    expect(tab.locator(".message")).to_have_text([re.compile("no live runner")], timeout=3000)
    press(tab, "Close")
    expect(tab.locator(".message")).to_have_count(0)


def test_a_live_runs_output_arrives_from_a_real_runner(db, pgwake, link, new_tab):
    db.execute("select pg_advisory_lock(n) from generate_series(1, 2) n")
    say = "raise notice 'part %', n; perform pg_advisory_xact_lock(n);"
    db.insert(name="rebuild", command=f"do $$ begin for n in 1..2 loop {say} end loop; end $$")
    pgwake.start("run")
    tab = new_tab(link)
    tab.goto("/jobs/1")

    expect(tab.locator("#output pre")).to_contain_text("part 1")
    db.execute("select pg_advisory_unlock(1)")
    expect(tab.locator("#output pre")).to_contain_text("part 2")
