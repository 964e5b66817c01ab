"""`pgwake web`"""

import contextlib
import signal

import click

from pgwake.cli import _page
from pgwake.cli._options import dsn_option
from pgwake.database import connection
from pgwake.errors import Error


@click.command()
@dsn_option
@click.option("--listen", default=_page.ADDRESS, metavar="HOST:PORT", show_default=True, help="Where to serve it.")
@click.option("--read-only", is_flag=True, help="Hide the buttons, and refuse every change.")
def web(dsn: str | None, listen: str, read_only: bool) -> None:
    """Serve a page that shows the jobs, and says why.

    It prints a link with a token: PGWAKE_WEB_TOKEN, or else a random one. Whoever has the link can do all that the
    connection's role can do with jobs.

    \b
    Examples:
      pgwake web
      pgwake web --read-only --listen 0.0.0.0:8642
    """
    server = _page.server(dsn, listen, read_only)
    connection.connect(dsn).close()  # a wrong password is better told now
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), server.running() as thread:
        click.echo(f"The page is at {server.link}")
        thread.join()
        raise Error("the page's server has stopped.")
