"""A local web server that stands in for a webhook or a dead-man's switch, and that gives away all it can of a URL."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.database import Database

SECRETS = ("ann7", "hunter2", "T0KEN", "q5ecret")


class _Request(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status = self.server.status
        self.server.paths.append(self.path)
        if body and status == 200:
            self.server.messages.append(json.loads(body))
        if status == "hang":
            self.rfile.read(1)
        elif status == "garbage":
            self.wfile.write(f"no {self.path}\r\n\r\n".encode())
        else:
            self.send_response(status, f"about {self.path}")
            self.send_header("Location", self.server.location + self.path)
            self.end_headers()
            self.wfile.write((self.server.body or " ".join(self.path.split("/"))).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def receiving():
    """Set its `status` to a number, "hang" or "garbage". `messages` holds the JSON that it has accepted."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Request) as server:
        server.status, server.location, server.paths, server.messages = 200, "/moved", [], []
        server.body = None
        server.url = f"http://ann7:hunter2@127.0.0.1:{server.server_port}/hooks/T0KEN?key=q5ecret"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def secrets_in(*places):
    """The parts of a receiver's URL that stand in these texts, or in any row of these databases."""
    text = " ".join(_all_rows(place) if isinstance(place, Database) else str(place) for place in places)
    return [secret for secret in SECRETS if secret in text]


def _all_rows(db):
    tables = db.column("select format('wake.%I', tablename) from pg_tables where schemaname = 'wake'")
    return " ".join(row for table in tables for row in db.column(f"select t::text from {table} t"))
