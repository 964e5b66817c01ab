"""Forms in Chromium: double clicks, going back, stale questions, and what helps while one types."""

import asyncio
import threading

import pytest
from playwright.sync_api import expect

import pgwake.web
from support.browser import press, serving
from support.database import eventually

pytest_plugins = ["support.browser"]


class Delayed:
    """The page on a slow network. It carries out each change at once, but the answer waits until `release` is set."""

    def __init__(self, dsn):
        self.page = pgwake.web.app(dsn, authorize=lambda request: True)
        self.changes = 0
        self.release = threading.Event()

    async def __call__(self, scope, receive, send):
        async def send_later(message):
            if scope.get("method") == "POST" and message.get("status") == 303:
                self.changes += 1
                await asyncio.to_thread(self.release.wait, 60)
            await send(message)

        await self.page(scope, receive, send_later)


@pytest.mark.parametrize("has_scripts", [True, False], ids=["scripts", "no scripts"])
def test_a_second_click_under_delay_runs_nothing_again(db, new_tab, has_scripts):
    db.insert(name="report", schedule="@daily")
    network = Delayed(db.dsn)

    def runs_after_two_clicks(name):
        network.changes = 0
        network.release.clear()
        button = tab.get_by_role("button", name=name)
        button.hover()
        box = button.bounding_box()
        runs = []
        for sent in (1, 1 if has_scripts else 2):
            tab.mouse.click(box["x"] + 10, box["y"] + 10)
            eventually(lambda sent=sent: network.changes == sent)
            runs += db.sweep()
        network.release.set()
        expect(tab.locator(".notes .good")).to_be_visible()
        expect(tab.get_by_text("That form was sent twice")).to_have_count(0 if has_scripts else 1)
        return [run.name for run in runs + db.sweep()]

    with serving(network) as origin:
        tab = new_tab(f"{origin}/jobs/1?wait=1", java_script_enabled=has_scripts)
        assert runs_after_two_clicks("Run now") == ["report"]

        tab.goto("/jobs/new")
        tab.get_by_label("Command").fill("select 1")
        tab.get_by_label("Once, right now").check()
        assert runs_after_two_clicks("Create job") == [None]


def test_back_brings_back_what_was_typed_and_saving_keeps_a_change_made_since(db, tab):
    db.insert(name="root", schedule="@daily")
    job = db.insert(name="step", after=["root"])
    tab.goto("/jobs/2/edit")
    tab.get_by_label("Command").fill("select 2")
    press(tab, "Save changes")
    expect(tab.locator(".notes .good")).to_have_text("Saved: command.")

    job.update(run_when="always")
    tab.go_back()
    expect(tab.get_by_label("Command")).to_have_value("select 2")
    tab.get_by_label("Name", exact=True).fill("renamed")
    press(tab, "Save changes")
    expect(tab.locator(".notes .good")).to_have_text("Saved: name.")
    assert (job.run_when, job.command) == ("always", "select 2")

    tab.go_back()  # to undo that
    tab.get_by_label("Name", exact=True).fill("step")
    press(tab, "Save changes")
    expect(tab.locator("h1")).to_have_text("step")

    job.update(name="theirs")  # the very field that was typed in
    tab.go_back()
    expect(tab.get_by_label("Name", exact=True)).to_have_value("step")
    tab.get_by_label("Command").fill("select 3")
    press(tab, "Save changes")
    expect(tab.locator("#refusal")).to_contain_text("somebody has changed this meanwhile, to: theirs")
    assert (job.name, job.command) == ("theirs", "select 2")

    tab.goto("/jobs/new")
    tab.get_by_label("Command").fill("select 'half written'")
    press(tab, "Nightly")
    press(tab, "Runs")
    expect(tab.locator("h1")).to_have_text("Runs")
    tab.go_back()
    expect(tab.get_by_label("Command")).to_have_value("select 'half written'")
    expect(tab.get_by_label("Repeatedly")).to_be_checked()
    expect(tab.locator("#preview li")).to_have_count(5)


def test_a_question_that_has_gone_stale_cancels_nothing_and_is_asked_again(db, clock, tab):
    db.insert(name="report", schedule="* * * * *")
    clock.advance("1 minute")
    [first] = db.scan()
    tab.goto("/jobs/1")
    press(tab, "Cancel…")
    expect(tab.locator("h1")).to_have_text("Cancel the work of report?")
    db.finish(first)
    clock.advance("1 minute")
    [second] = db.scan()

    press(tab, "Cancel its work")
    expect(tab.get_by_role("alert")).to_contain_text("The job has moved on since you looked")
    assert db.heartbeat(second) == []

    db.finish(second)
    press(tab, "Cancel its work")
    expect(tab.locator(".message")).to_have_text("The work of report had already ended, so nothing was cancelled.")
    assert db.rows("select from wake.events") == []


def test_enter_saves_nothing_presets_fill_the_schedule_and_a_mended_field_stops_being_red(db, tab):
    tab.goto("/jobs/new")
    tab.get_by_label("Command").fill("select 1")
    tab.get_by_label("Once, right now").check()
    tab.get_by_label("Name", exact=True).press_sequentially("rep\nort")
    expect(tab.get_by_label("Name", exact=True)).to_have_value("report")

    tab.get_by_label("Repeatedly").check()
    schedule = tab.get_by_label("Schedule", exact=True)
    schedule.fill("0 25 * * *")
    press(tab, "Create job")
    expect(schedule).to_have_attribute("aria-invalid", "true")
    assert db.rows("select from wake.jobs") == []

    press(tab, "Weekdays")
    expect(schedule).to_have_value("0 7 * * mon-fri")
    expect(tab.locator("#preview")).to_contain_text("At 07:00, Monday to Friday")
    expect(tab.locator("[aria-invalid], .refusal")).to_have_count(0)
    press(tab, "Create job")
    expect(tab.locator("h1")).to_have_text("report")
