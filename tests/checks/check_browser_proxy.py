"""The page behind nginx with TLS, set up as docs/web.md says."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from support.browser import press
from support.database import eventually
from support.processes import Process

pytest_plugins = ["support.browser"]

MANUAL = Path(__file__).parents[2] / "docs/web.md"
CONFIGURATION = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
  access_log access.log;
  client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path f; uwsgi_temp_path u; scgi_temp_path s;
  server {{
    listen 127.0.0.1:{port} ssl; ssl_certificate certificate.pem; ssl_certificate_key key.pem;
    {location}
  }}
}}"""


@pytest.fixture
def proxied_link(link, tmp_path):
    nginx = shutil.which("nginx", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    assert nginx, "Install nginx, as with: apt-get install nginx"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=127.0.0.1"
    files = ["-keyout", "key.pem", "-out", "certificate.pem"]
    subprocess.run(["openssl", *request.split(), *files], cwd=tmp_path, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    origin, _, query = link.partition("/?")
    [location] = re.findall(r"(?s)```nginx\n(.*?)```", MANUAL.read_text(encoding="utf-8"))
    before, after = location.split("http://127.0.0.1:8642")
    (tmp_path / "nginx.conf").write_text(CONFIGURATION.format(port=port, location=before + origin + after))

    with contextlib.closing(Process([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"], None)):
        eventually((tmp_path / "nginx.pid").exists)
        yield f"https://127.0.0.1:{port}/?{query}"


def test_it_logs_in_and_saves_with_secure_cookies_and_stays_on_https(db, new_tab, proxied_link, tmp_path):
    job = db.insert(name="report", schedule="@daily")
    origin = proxied_link.partition("/?")[0]
    tab = new_tab(proxied_link, ignore_https_errors=True, timezone_id="Asia/Tokyo")
    assert tab.url == f"{origin}/"
    asked_for = []
    tab.on("request", lambda request: asked_for.append(request.url))

    press(tab, "Show them in Asia/Tokyo")
    expect(tab.locator("footer")).to_contain_text("Times are in Asia/Tokyo")
    tab.goto("/jobs/1/edit/")  # the one redirect that names its scheme and host
    command = "select 1 -- " + "ü" * 200_000  # as a form, this is more than nginx takes by default
    tab.get_by_label("Command").evaluate("(field, text) => field.value = text", command)
    with tab.expect_response(f"{origin}/jobs/1/edit") as saving:
        press(tab, "Save changes")

    expect(tab.locator(".notes .good")).to_have_text("Saved: command.")
    assert job.command == command and "; Secure" in saving.value.header_value("set-cookie")
    assert [cookie["secure"] for cookie in tab.context.cookies()] == [True] * 3
    assert all(url.startswith(f"{origin}/") for url in asked_for)
    assert "token" not in (tmp_path / "access.log").read_text()
