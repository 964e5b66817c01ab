"""`pgwake run --listen`: /metrics and /healthz, served from threads so that a scrape never delays a job."""

import contextlib
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from pgwake.address import listen
from pgwake.database import listing
from pgwake.database.survey import Connection, Survey
from pgwake.errors import Error
from pgwake.runner.databases.group import DatabaseGroup
from pgwake.runner.duties import metrics
from pgwake.runner.log import Log
from pgwake.runner.options import Options

_PATIENCE = 10  # seconds, for a client's request and for the database's answer
_PATIENCE_WITH_MANY = 4, 8  # seconds for each database, and for all; Prometheus gives up after ten


def _read_metrics(conn: Connection) -> str:
    [(text,)] = conn.execute("select wake.metrics()")
    return str(text)


class Monitor(ThreadingHTTPServer):
    def __init__(self, address: str, dsn: str | None, options: Options, log: Log) -> None:
        super().__init__(("", 0), _Request, bind_and_activate=False)
        self.socket.close()
        self.socket = listen(address, usual_port=9464)
        self.address = f"{address.rpartition(':')[0]}:{self.socket.getsockname()[1]}"
        self.runner: DatabaseGroup | None = None

        self._log = log
        self._serves_many = options.serves_many
        patience, self._patience_for_all = _PATIENCE_WITH_MANY if options.serves_many else (_PATIENCE, _PATIENCE)
        trusted = options.trust_owners if options.all_databases else None
        self._survey = Survey(
            dsn=dsn, patience=patience, trusted_owners=trusted, password_command=options.password_command
        )
        self._unread: set[str] = set()  # the databases that the last scrape could not read
        self._scraping = threading.Lock()  # so that scrapes do not pile up connections

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.2,), daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self.shutdown()
        self.server_close()

    def health(self) -> tuple[HTTPStatus, str]:
        problem = self.runner.health_problem() if self.runner else "no scan yet"
        lines = [problem or "ok", *(listing.about(name, why) for name, why in self._problems().items() if name and why)]
        return HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK, "\n".join(lines) + "\n"

    def metrics(self) -> tuple[HTTPStatus, str]:
        if not self._scraping.acquire(timeout=_PATIENCE):
            return HTTPStatus.SERVICE_UNAVAILABLE, "other scrapes are still waiting for the database\n"
        try:
            problems = self._problems() if self._serves_many else {"": None}
            well = [name for name, problem in problems.items() if not problem]
            read = self._survey.read(well, _read_metrics, within=self._patience_for_all)
            failed = {name: error for name, error in read.items() if isinstance(error, Error)}
            for name in failed.keys() - self._unread:
                self._log.warning("metrics_failed", database=name or None, error=failed[name])
            self._unread = set(failed)
        finally:
            self._scraping.release()
        texts = {name: text for name, text in read.items() if isinstance(text, str)}
        if self._serves_many:
            return HTTPStatus.OK, metrics.combined(dict.fromkeys(problems) | texts)
        if failed:
            return HTTPStatus.SERVICE_UNAVAILABLE, "cannot read the metrics; the runner's log says why\n"
        return HTTPStatus.OK, texts[""]

    def _problems(self) -> dict[str, str | None]:
        return self.runner.problems_by_database() if self.runner else {}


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
