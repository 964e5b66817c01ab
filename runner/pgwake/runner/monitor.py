"""`pgwake run --listen`: /metrics and /healthz, served from threads so that a scrape never delays a job."""

import contextlib
import re
import socket
import socketserver
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, Self

import psycopg

from pgwake.database import connection, listing
from pgwake.database.survey import Connection, Survey
from pgwake.errors import Error
from pgwake.runner import metrics
from pgwake.runner.fleet import Fleet
from pgwake.runner.log import Log
from pgwake.runner.loop import Runner
from pgwake.runner.options import Options

_PATIENCE = 10  # seconds, for a client's request and for the database's answer
_PATIENCE_WITH_MANY = 4, 8  # seconds for each database, and for all; Prometheus gives up after ten


def _address(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([^\]]+)\]|([^:\[\]]+)):([0-9]{1,5})", text)
    if not match or int(match[3]) > 65535:
        raise Error(f"cannot listen on {text!r}. Write HOST:PORT, as in 127.0.0.1:9464, 0.0.0.0:9464 or [::1]:9464.")
    return match[1] or match[2], int(match[3])


def _read_metrics(conn: Connection) -> str:
    [(text,)] = conn.execute("select wake.metrics()")
    return str(text)


class Monitor(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, address: str, dsn: str | None, options: Options, log: Log) -> None:
        self.runner: Runner | Fleet | None = None
        self._dsn = dsn
        self._password_command = options.password_command
        self._log = log
        self._serves_many = options.serves_many
        self._survey = Survey(
            dsn=dsn,
            patience=_PATIENCE_WITH_MANY[0],
            trusted_owners=options.trust_owners if options.all_databases else None,
            password_command=options.password_command,
        )
        self._unread: set[str] = set()  # the databases that the last scrape could not read
        self._scraping = threading.Lock()  # so that scrapes do not pile up connections

        host, port = _address(address)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Request)
        except (OSError, TypeError) as error:  # the second is for a host that cannot be encoded
            raise Error(
                f"cannot listen on {address!r}: {error}. Give a free port on one of this host's addresses."
            ) from None
        self.address = f"{address.rpartition(':')[0]}:{self.server_address[1]}"

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.2,), daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self.shutdown()
        self.server_close()

    def health(self) -> tuple[HTTPStatus, str]:
        ailment = self.runner.ailment() if self.runner else "no scan yet"
        lines = [ailment or "ok", *(listing.about(name, why) for name, why in self._ailments().items() if why)]
        return HTTPStatus.SERVICE_UNAVAILABLE if ailment else HTTPStatus.OK, "\n".join(lines) + "\n"

    def metrics(self) -> tuple[HTTPStatus, str]:
        if not self._scraping.acquire(timeout=_PATIENCE):
            return HTTPStatus.SERVICE_UNAVAILABLE, "other scrapes are still waiting for the database\n"
        try:
            if self._serves_many:
                return HTTPStatus.OK, self._metrics_of_many()
            with connection.connect(self._dsn, self._password_command) as conn, conn.transaction():
                conn.execute(f"set local statement_timeout = '{_PATIENCE}s'")
                return HTTPStatus.OK, _read_metrics(conn)
        except (Error, psycopg.Error) as error:
            self._log.warning("metrics_failed", error=error)
            return HTTPStatus.SERVICE_UNAVAILABLE, "cannot read the metrics; the runner's log says why\n"
        finally:
            self._scraping.release()

    def _ailments(self) -> dict[str, str | None]:
        return self.runner.ailments() if isinstance(self.runner, Fleet) else {}

    def _metrics_of_many(self) -> str:
        ailments = self._ailments()
        well = [name for name, ailment in ailments.items() if not ailment]
        read = self._survey.read(well, _read_metrics, within=_PATIENCE_WITH_MANY[1])
        failed = {name: error for name, error in read.items() if isinstance(error, Error)}
        for name in failed.keys() - self._unread:
            self._log.warning("metrics_failed", database=name, error=failed[name])
        self._unread = set(failed)
        texts = {name: text for name, text in read.items() if isinstance(text, str)}
        return metrics.combined(dict.fromkeys(ailments) | texts)


class _Request(BaseHTTPRequestHandler):
    server: Monitor
    timeout = _PATIENCE

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # the client has gone
            super().handle()

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            status, text = self.server.metrics()
        elif path == "/healthz":
            status, text = self.server.health()
        else:
            status, text = HTTPStatus.NOT_FOUND, "try /metrics or /healthz\n"
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_HEAD(self) -> None:
        self.do_GET()

    def version_string(self) -> str:
        return "pgwake"

    def log_message(self, format: str, *args: Any) -> None:
        """Probes come every few seconds, and would bury the jobs' lines."""
