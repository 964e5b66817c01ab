"""Fixtures and shorthands for the checks in real Chromium, which `make browser` runs.

The checks import this before pytest loads it as a plugin, hence PYTEST_DONT_REWRITE.
"""

import contextlib
import os
import shutil
import socket
import threading

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from pgwake.web.server import Server
from pgwake.web.visit import Site

expect.set_options(timeout=20_000)


@pytest.fixture(scope="session")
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
    assert not complaints, complaints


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
