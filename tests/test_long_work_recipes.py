"""Each recipe of docs/long-work.md has the effect that the page promises, for a role that is no superuser."""

import json
import os
import re
import threading
from datetime import date
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import pgwake

PAGE = (Path(__file__).parent.parent / "docs/long-work.md").read_text(encoding="utf-8")


def blocks(heading):
    return re.findall(r"(?s)```sql\n(.*?)```", PAGE.split(f"# {heading}\n")[1].split("\n#")[0])


@pytest.fixture
def app(db, clock, member):
    runner = member("run")
    db.execute(f"grant create on schema public to {runner.role}; grant insert on wake.queues to {runner.role}")
    return runner


def sweep(app, **options):
    summary = pgwake.run_once(app.dsn, **options)
    assert summary.failed == 0, app.column("select error from wake.runs")
    return summary


def test_the_load_waits_for_its_file(app, clock):
    app.execute(*blocks("Long work"))
    clock.set("2027-01-05 02:00Z")
    assert sweep(app).snoozed == 1

    app.execute("insert into files values ('2027-01-05', 9)")
    clock.advance("5 minutes")
    sweep(app)
    assert app.rows("table sales") == [(date(2027, 1, 5), 9)]


def test_each_tenant_is_closed_before_the_report(app, clock):
    app.execute(*blocks("A nightly job for each tenant"))
    app.execute("insert into tenants select generate_series(1, 9)")
    clock.set("2027-01-05 01:00Z")
    sweep(app)

    assert app.column("select tenant from closed_days where day = '2027-01-05' order by 1") == list(range(1, 10))
    assert app.rows("table reports") == [(date(2027, 1, 5), 9)]


def test_prices_are_published_only_once_they_are_approved(app, clock):
    flow, approval = blocks("An approval")
    app.execute(flow)
    clock.set("2027-01-11 06:00Z")
    sweep(app)
    assert app.rows("table price_lists") == [(1, None)]

    assert app.value(approval) is True
    sweep(app)
    assert app.rows("table price_lists") == [(1, "finance")]


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        page = int(self.path.partition("=")[2] or 1)
        self.server.asked_for.append(page)
        following = f"http://127.0.0.1:{self.server.server_port}/products?page={page + 1}" if page < 3 else None
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"items": [{"id": page, "name": f"thé {page}"}], "next": following}).encode())

    def log_message(self, *_):
        pass


def test_every_page_of_the_api_is_read_once_each_day(app, clock):
    with HTTPServer(("127.0.0.1", 0), Pages) as server:
        server.asked_for = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        [recipe] = blocks("Reading a paged API into a table")
        app.execute(recipe.replace("https://example.com", f"http://127.0.0.1:{server.server_port}"))
        for _ in range(2):
            clock.advance("1 day")
            sweep(app, allow="http")
        server.shutdown()

    assert server.asked_for == [1, 2, 3] * 2
    assert app.column("select name from products order by id") == ["thé 1", "thé 2", "thé 3"]


def test_the_rows_are_mailed_only_if_there_are_any(app, clock, tmp_path, monkeypatch):
    (tmp_path / "mail").write_text(f"#!/bin/sh\ncat > {tmp_path}/sent\n")
    (tmp_path / "mail").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    app.execute(*blocks("Mailing a query's rows as CSV, if there are any"))
    app.execute("""insert into invoices values (1, 'Tea, "Ltd" $(id)', '2027-01-05'), (2, 'later', '2027-02-01')""")
    clock.set("2027-01-05 07:00Z")
    assert sweep(app, allow="shell").skipped == 1 and not (tmp_path / "sent").exists()

    clock.advance("1 day")
    sweep(app, allow="shell")
    assert (tmp_path / "sent").read_text() == 'id,customer,due_on\n1,"Tea, ""Ltd"" $(id)",2027-01-05\n'


def test_two_flows_with_parameters_run_side_by_side(app):
    app.execute(*blocks("A flow with parameters, started twice at once"))
    assert sweep(app).succeeded == 6

    steps = app.rows("select customer, array_agg(step order by place) from steps_done group by 1 order by 1")
    assert steps == [(7, ["account", "welcome"]), (8, ["account", "welcome"])]
