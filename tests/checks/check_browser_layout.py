"""Every screen is accessible, fits its width, and has what matters in view."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from support.batches import in_batches, make_orders
from support.browser import press
from support.long_work import settle, turn
from support.pages import fail, open_gate

pytest_plugins = ["support.browser"]

PHONE = {"width": 360, "height": 740}
TOO_WIDE = """[...document.querySelectorAll("main *")].filter(node => node.getBoundingClientRect().right > innerWidth)
              .slice(0, 3).map(node => node.outerHTML.slice(0, 150))"""


@pytest.mark.parametrize("options", [{}, {"color_scheme": "dark", "viewport": PHONE}], ids=["desktop", "dark phone"])
def test_every_screen_is_accessible_and_fits_its_width(db, clock, link, new_tab, options):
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
    fail(db, "no luck"), fail(db, "no luck")
    gate = open_gate(db, "gate" * 30)
    parent = db.insert(max_retries=0, command="select wake.spawn('select 1 / 0', max_retries => 0)")
    settle(db)
    make_orders(db, 1000)
    batches = in_batches(db, max_rows=100, sleep="1 minute")
    for _ in range(2):
        turn(db)
        clock.advance("1 minute")
    tab, axe = new_tab(link, **options), Axe()

    def check():
        results = axe.run(tab, options={"resultTypes": ["violations"]})
        assert results.violations_count == 0, f"{tab.url}\n{results.generate_report()}"
        assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth"), (tab.url, tab.evaluate(TOO_WIDE))

    paths = ["/", "/jobs", "/jobs/2", "/jobs/99", "/jobs/1/backfill", "/jobs/2/delete", "/runs", "/runs/2", "/upcoming"]
    paths += [f"/jobs/{gate.id}", f"/jobs/{gate.id}/reject", f"/jobs/{parent.id}", f"/jobs/{batches.id}"]
    for path in [*paths, "/jobs/2/events", "/jobs/1/edit"]:
        tab.goto(f"{path}?wait=1")
        check()
    tab.get_by_label("Schedule", exact=True).fill("never")
    press(tab, "Save changes")
    expect(tab.locator("#refusal")).to_be_visible()
    tab.evaluate("document.querySelectorAll('details').forEach(group => group.open = true)")
    check()


def test_on_a_phone_the_error_its_button_the_preview_and_a_refusal_are_in_view(db, link, new_tab):
    fail(db, "the disk is full\n" + "and more\n" * 50, name="a-job-with-quite-a-long-name")
    tab = new_tab(link, viewport=PHONE)

    for path, error in (("/", "#problems .error"), ("/jobs/1", "#error")):
        tab.goto(path)
        expect(tab.locator(error)).to_be_in_viewport(ratio=1)
        expect(tab.get_by_role("button", name="Try again")).to_be_in_viewport(ratio=1)
    tab.goto("/runs")
    expect(tab.locator(".result small")).to_be_in_viewport(ratio=1)

    tab.goto("/jobs/new")
    tab.get_by_label("Command").fill("select 1")
    schedule = tab.get_by_label("Schedule", exact=True)
    schedule.evaluate("field => field.scrollIntoView({block: 'end'})")
    schedule.fill("@daily")
    expect(tab.locator("#preview li")).to_have_count(5)
    expect(tab.locator("#preview li").first).to_be_in_viewport(ratio=1)
    expect(schedule).to_be_in_viewport(ratio=1)

    tab.get_by_text("Queue, owner and args").click()
    tab.get_by_label("Args").fill("{oops")
    press(tab, "Create job")
    expect(tab.locator("#refusal")).to_be_in_viewport(ratio=1)
