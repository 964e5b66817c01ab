"""What the commands that wait for a job show: a bar while it moves, and the reason when it does not."""

import logging
import math
import sys
import time
from collections.abc import Callable
from datetime import timedelta

import click

from pgwake.cli import _query
from pgwake.cli._options import duration_option
from pgwake.client.wait import Look, Wait

FAILED, TIMED_OUT, INTERRUPTED = 1, 3, 130

_EXPLAIN_AFTER = 3.0  # seconds for which a job may wait before we say why
_EXPLAIN_AFTER_WHILE_RUNNING = 60.0
_LOG_EVERY = 10.0  # seconds between two bars, where they cannot replace each other
_BAR_WIDTH = 30


def wait_options(command: Callable[..., None]) -> Callable[..., None]:
    """--wait and its --timeout, for a command that asks for work."""
    wait = click.option("--wait", is_flag=True, help="Show progress until that work is over, as pgwake wait does.")
    timeout = duration_option("--timeout", None, "With --wait: stop waiting after this long. The job goes on.")
    return wait(timeout(command))


def check_timeout(timeout: float | None, wait: bool) -> None:
    if timeout is not None and not wait:
        raise click.UsageError("--timeout limits --wait. Add --wait, or leave it out.")


class Stall:
    """Says when to explain a wait: once nothing has changed for a while, and then less and less often."""

    def __init__(self) -> None:
        self._last: object = None
        self._unchanged_since = self._explain_at = 0.0

    def is_time_to_explain(self, seen: object, is_running: bool) -> bool:
        now = time.monotonic()
        if seen != self._last:
            self._last, self._unchanged_since = seen, now
            self._explain_at = now + (_EXPLAIN_AFTER_WHILE_RUNNING if is_running else _EXPLAIN_AFTER)
        if now < self._explain_at:
            return False
        self._explain_at = now + max(_EXPLAIN_AFTER_WHILE_RUNNING, now - self._unchanged_since)
        return True


def _bar(progress: float, seconds_left: float | None) -> str:
    filled = "#" * int(progress * _BAR_WIDTH)
    left = "" if seconds_left is None else f", {timedelta(seconds=math.ceil(max(seconds_left, 0)))} left"
    return f"[{filled:-<{_BAR_WIDTH}}] {int(progress * 100)}%{left}"


class _Display:
    def __init__(self, waiting: Wait) -> None:
        self._waiting = waiting
        self._stall = Stall()
        self._drawn = ""  # the bar on the terminal's last line
        self._logged: float | None = None
        self._logged_at = -math.inf

    def show(self, conn: _query.Connection, look: Look) -> None:
        if look.progress is not None and (look.outcome is None or self._drawn):
            self._show_bar(look.progress, look.seconds_left)
        # A batch job that is held goes in and out of running, so only its progress counts.
        seen = (look.current_id, look.state if look.progress is None else look.progress)
        is_running = look.state == "running" and look.progress is None
        if look.outcome is None and self._stall.is_time_to_explain(seen, is_running):
            self.tell(f"Still waiting. {self._waiting.why(conn)}")

    def tell(self, text: str) -> None:
        self.end_line()
        _query.remark(text)

    def end_line(self) -> None:
        if self._drawn:
            _query.remark("")
        self._drawn = ""

    def _show_bar(self, progress: float, seconds_left: float | None) -> None:
        bar = _bar(progress, seconds_left)
        if sys.stderr.isatty():
            click.echo("\r" + bar.ljust(len(self._drawn)), err=True, nl=False)
            self._drawn = bar
        elif progress != self._logged and time.monotonic() - self._logged_at >= _LOG_EVERY:
            _query.remark(bar)
            self._logged, self._logged_at = progress, time.monotonic()


def wait_and_exit(
    dsn: str | None,
    job: int | str,
    timeout: float | None,
    answer: _query.Row | None,
    run: bool = False,
    environment: str | None = None,
) -> None:
    """`answer` is what the command has to say in JSON so far. With None, it prints text."""
    logging.getLogger("pgwake").addHandler(logging.NullHandler())  # the runner's warnings would break up the bar
    waiting = Wait(dsn, job)
    display = _Display(waiting)
    try:
        waiting.until_over(timeout, run, environment, display.show, display.tell)
        status = {"succeeded": 0, None: TIMED_OUT}.get(waiting.last.outcome, FAILED)
    except KeyboardInterrupt:
        status = INTERRUPTED
    finally:
        display.end_line()

    with _query.connect(dsn) as conn:
        why = waiting.why(conn)
    outcome = waiting.last.outcome
    if answer is None:
        _query.show(f"{(outcome or 'not over yet').capitalize()}. {why}")
    else:
        _query.show_json(answer | {"job_id": waiting.job_id, "outcome": outcome, "why": why})
    sys.exit(status)
