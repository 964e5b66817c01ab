import contextlib

import pytest

import pgwake.web
from support.pages import Client


@pytest.fixture
def serve(db, monkeypatch):
    """Makes a client of a page, which by default lets everybody in."""
    monkeypatch.setattr("pgwake.web.visit._VERY_COSTLY", 1000)  # or on a busy machine, a test would see an older result
    for patience in ("_PANEL_WAIT", "_SLOW"):  # or it would join a panel that the page before it had left loading
        monkeypatch.setattr(f"pgwake.web.visit.{patience}", 20)
    with contextlib.ExitStack() as cleanup:

        def make(dsn=db.dsn, authorize=lambda request: True, **options):
            return cleanup.enter_context(Client(pgwake.web.app(dsn, authorize=authorize, **options)))

        yield make


@pytest.fixture
def page(serve, clock):
    return serve()
