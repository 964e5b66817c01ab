"""Serves the page behind a token, for `pgwake web` and `pgwake dev`."""

import contextlib
import os
import secrets
import threading
from collections.abc import Iterator
from urllib.parse import quote

import uvicorn

from pgwake.address import listen
from pgwake.errors import Error
from pgwake.web.application import build
from pgwake.web.token import Token
from pgwake.web.visit import Site


class Server:
    """It listens as soon as it is made, so its link works at once."""

    def __init__(self, site: Site, address: str) -> None:
        token = os.environ.get("PGWAKE_WEB_TOKEN") or secrets.token_urlsafe(24)
        if not token.isprintable():
            raise Error("PGWAKE_WEB_TOKEN has a line break or another character that cannot be printed. Remove it.")
        self._listener = listen(address, usual_port=8642)
        port = self._listener.getsockname()[1]
        host = address.rpartition(":")[0]
        host = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(host, host)
        self.link = f"http://{host}:{port}/?token={quote(token, safe='')}"
        config = uvicorn.Config(
            build(site, Token(token, port).authorize),
            access_log=False,  # it would hold the token
            log_config=None,
            server_header=False,
            ws="none",
            timeout_graceful_shutdown=2,
        )
        self._uvicorn = uvicorn.Server(config)

    @contextlib.contextmanager
    def running(self) -> Iterator[threading.Thread]:
        """Serves from a thread, which leaves the signals to the caller."""
        thread = threading.Thread(target=self._uvicorn.run, args=[[self._listener]], name="pgwake-web", daemon=True)
        thread.start()
        try:
            yield thread
        finally:
            self._uvicorn.should_exit = True
            thread.join(5)
