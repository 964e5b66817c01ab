"""`pgwake dev`"""

import contextlib
import shlex
import signal
from pathlib import Path

import click

from pgwake.cli import _page
from pgwake.database import connection
from pgwake.dev import embedded
from pgwake.errors import Error
from pgwake.install.migrate import migrate
from pgwake.runner import service
from pgwake.runner.log import TextFormatter, to_standard_error
from pgwake.runner.options import Options
from pgwake.runner.signals import call_on_signals

_WELCOME = """\
PostgreSQL is running, with its data in {folder}. In another terminal:

  {psql}

Then try:

  insert into wake.jobs (name, schedule, command) values ('hello', 'every 2 seconds', 'select 1');
  select job_name, status, started_at from wake.runs order by id desc limit 5;

{page}

Ctrl-C stops everything.
"""


def _serve_page(dsn: str, listen: str | None, running: contextlib.ExitStack) -> str:
    """Returns what to say about it."""
    samples = Path(embedded.__file__).with_name("samples.sql").read_text(encoding="utf-8")
    try:
        page = _page.server(dsn, listen or _page.ADDRESS, samples=samples)
    except _page.NotInstalled as error:
        return f"There is no page to look at, because {error}"
    except Error:
        if listen:
            raise
        page = _page.server(dsn, "127.0.0.1:0", samples=samples)  # the usual port is taken
    running.enter_context(page.running())
    return f"Or open the page, which offers some sample jobs:\n\n  {page.link}"


@click.command()
@click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    envvar="PGWAKE_DEV_DIR",
    help="Where the data is kept. Default: PGWAKE_DEV_DIR, else ~/.local/share/pgwake/dev (root: /var/lib/pgwake/dev).",
)
@click.option(
    "--listen", metavar="HOST:PORT", help=f"Where to serve the page. Default: {_page.ADDRESS}, if it is free."
)
def dev(folder: Path | None, listen: str | None) -> None:
    """Start a private PostgreSQL, a runner and the page, to try pgwake."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # so that the server is stopped, however early this comes
    with embedded.Server(folder or embedded.default_folder()) as server, contextlib.ExitStack() as running:
        with connection.connect(server.dsn) as conn:
            if migrate(conn) and conn.execute("select from wake.jobs limit 1").rowcount == 0:
                conn.execute("select wake.schedule('example', 'every 3 seconds', 'select wake.now()')")
        psql = shlex.join([str(server.binaries / "psql"), server.dsn])
        click.echo(_WELCOME.format(folder=server.folder, psql=psql, page=_serve_page(server.dsn, listen, running)))
        options = Options(grace=2)
        try:
            with service.logging_to(to_standard_error(TextFormatter()), server.dsn, options) as log:
                service.serve_blocking(server.dsn, options, log, lambda runner: call_on_signals(runner.shut_down))
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
