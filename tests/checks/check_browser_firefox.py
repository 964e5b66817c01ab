"""One pass of the main tasks in Firefox."""

import pytest

from support.database import eventually
from support.firefox import started

pytest_plugins = ["support.browser"]

ENTER = "\ue007"


@pytest.fixture
def firefox(tmp_path):
    with started(tmp_path) as running:
        yield running


def test_make_edit_find_and_mend_a_job_in_firefox(db, link, firefox):
    firefox.call("Navigate", url=link)
    firefox.click("main a.primary")
    firefox.type("#field-command", "select 1")
    firefox.click("[name=when][value=now]")
    firefox.type("#field-name", f"rep{ENTER}ort")
    firefox.click("[name=when][value=schedule]")
    firefox.click(".presets [value='0 7 * * mon-fri']")
    firefox.expect("#preview", "At 07:00, Monday to Friday")
    firefox.click("#job-form .primary")
    firefox.expect(".message", "The job was created.")
    assert db.rows("select name, schedule from wake.jobs") == [("report", "0 7 * * mon-fri")]

    firefox.click("#do-edit")
    firefox.type("#field-command", "0")
    firefox.click("#job-form .primary")
    firefox.expect(".message", "Saved: command.")
    db.execute("update wake.jobs set max_retries = 0, misfire = 'all'")
    firefox.call("Back")
    firefox.expect("#field-command", "select 10")
    firefox.type("#field-name", "s")
    firefox.click("#job-form .primary")
    firefox.expect(".message", "Saved: name.")
    assert db.rows("select name, max_retries, misfire from wake.jobs") == [("reports", 0, "all")]

    firefox.click("#do-run button")
    firefox.expect(".message", "reports was asked to run now.")
    db.sweep(error="the disk is full")
    firefox.expect("#error", "the disk is full")  # by an update
    firefox.click("nav [href='/']")
    firefox.click("#problems button.primary")
    firefox.expect(".message", "reports will be tried again.")
    assert len(db.sweep()) == 1

    db.insert(name="other", schedule="@daily")
    firefox.click("nav [href='/jobs']")
    firefox.expect("#jobs", "other")
    firefox.type("[name=q]", "rep")
    eventually(lambda: firefox.evaluate("document.querySelectorAll('#jobs .name').length") == 1)
    firefox.click("nav [href='/upcoming']")
    firefox.click("#peak a")
    firefox.click("#jobs .name")
    firefox.click("#do-delete")
    firefox.click("form .danger")
    firefox.expect(".message", "other was deleted.")
