"""Hands each SQL job a login of its owner: a recent one that is idle, a new one, or the next that can be had."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

import psycopg

from pgwake.database import pooler
from pgwake.database.connection import Parameters
from pgwake.errors import ConnectionFailed, Error
from pgwake.kinds.sql.owners import Login, Owners, UnexplainedRefusal

REUSE_SECONDS = 5.0
"""How long after a login it may be given a new job. Changed role and database settings reach jobs within this time."""
LOGIN_SECONDS = 0.03
"""About what a new login costs. A job waits this long for a busy one before it goes beyond the limit."""
SPARE_FACTOR = 5
"""While the server has room, idle logins stay open up to this many times the limit (the benchmark "bursts")."""
REFUSED_SECONDS = 1.0
"""How long an owner's logins must be refused to count as a shortage."""
UNANSWERED_SECONDS = 3.0
"""The same for a login that gets no answer, which is how a pooler with no free server connection behaves."""
UNEXPLAINED_SECONDS = 60.0
"""How long a job waits while logins fail for a reason that is known neither as a shortage nor as a mistake."""

_NO_ANSWER = "the login has had no answer; a pooler may have no server connection free"

OnShortage = Callable[[str, str | None], None]
"""Takes an owner and the reason why its jobs wait for a connection, or None once they no longer wait."""


@dataclass(slots=True)
class _Line:
    """The jobs of one owner that have no login yet."""

    length: int = 0
    refusal: str | None = None
    unexplained_since: float | None = None
    """When the unexplained refusals in a row began, by `time.monotonic`."""
    needs_place: bool = False
    """The first in line may not log in, because the runner already has as many sessions as it is allowed."""
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    returned: asyncio.Event = field(default_factory=asyncio.Event)


class Logins(Owners):
    def __init__(
        self,
        parameters: Parameters,
        limit: int,
        trusted: Collection[str] = (),
        on_shortage: OnShortage = lambda owner, reason: None,
    ) -> None:
        """`limit` is how many may be in use at once. `trusted` holds the roles of --trust-owner."""
        super().__init__(parameters, trusted)
        self.shortages: dict[str, str] = {}
        """The owners whose jobs have waited for a connection for some time, each with the reason."""
        self.on_waiting: Callable[[], object] = lambda: None
        """Called when `waiting` may have grown, so that the runner can claim other work."""

        self._limit = limit
        self._on_shortage = on_shortage
        self._idle: list[Login] = []
        self._in_use: Counter[str] = Counter()  # by owner
        self._lines: dict[str, _Line] = {}
        self._shared: bool | None = None
        self._group = [self]  # those that keep within the limit together

    @property
    def waiting(self) -> int:
        """How many runs are held up by a shortage. They have not started, and use no connection."""
        # A run that needs a place is left out, so that the runner keeps the next free one for it.
        return sum(self._lines[owner].length - self._lines[owner].needs_place for owner in self.shortages)

    @contextlib.contextmanager
    def sharing_with(self, group: list["Logins"]) -> Iterator[None]:
        """Keep within the limit together with the logins of the runner's other databases."""
        self._group = group
        group.append(self)
        try:
            yield
        finally:
            self.close()
            group.remove(self)
            self._group = [self]
            for other in group:
                other._wake_lines(None)

    async def check(self, owner: str) -> None:
        """Try an owner's login, or a trusted owner's SET ROLE, once. It raises what `log_in` raises."""
        (await self.log_in(owner)).session.close()

    async def check_trusted(self) -> None:
        """Refuses at the start what would otherwise fail each job of a trusted owner."""
        for owner in self._trusted:
            with contextlib.suppress(ConnectionFailed):  # the server is only full, and the jobs will wait for it
                await self.check(owner)

    async def take(self, owner: str, job_id: int | None, *, fresh: bool = False) -> Login:
        """A login that has not run this job, or with `fresh` any job. A full or restarting server is waited for."""
        login = None if fresh or owner in self.shortages else self._reuse(owner, job_id)
        login = login or await self._wait_in_line(owner, job_id, fresh)
        self._in_use[owner] += 1
        return login

    def give_back(self, login: Login) -> None:
        """Its session must have been reset, or closed."""
        self._in_use[login.owner] -= 1
        if time.monotonic() - login.opened >= REUSE_SECONDS:
            login.session.close()
        if not login.session.closed:
            self._idle.append(login)
        for logins in self._group:
            if logins._lines:
                logins._wake_lines(login.owner if logins is self else None)

    async def is_shared(self, login: Login) -> bool:
        """Whether other clients use this session between its transactions."""
        if login.proxied and self._shared is None:
            self._shared = await pooler.shares_sessions(self._parameters)
        return login.proxied and bool(self._shared)

    async def is_at_work(self, login: Login) -> bool | None:
        """Ask over a second connection whether the server is working for a login. None when there is no telling."""
        if login.proxied:
            return None
        with contextlib.suppress(Error, psycopg.Error, TimeoutError):
            async with asyncio.timeout(5):
                with contextlib.closing(await self.connect(login.owner)) as witness:
                    rows = await witness.query(
                        b"select from pg_catalog.pg_stat_activity where pid = %d and (state like 'idle%%' "
                        b"or wait_event = 'ClientWrite') is not true" % login.session.info.backend_pid
                    )
                    return bool(rows)
        return None

    def close(self) -> None:
        while self._idle:
            self._idle.pop().session.close()

    def _wake_lines(self, returned_owner: str | None) -> None:
        for owner, line in self._lines.items():
            if owner == returned_owner or line.needs_place:
                line.returned.set()

    @property
    def _open_sessions(self) -> int:
        return len(self._idle) + self._in_use.total()

    def _is_at_limit(self, factor: int = 1) -> bool:
        return sum(logins._open_sessions for logins in self._group) >= self._limit * factor

    def _needs_to_know_of_room(self) -> bool:
        return sum(logins._open_sessions + len(logins._lines) for logins in self._group) >= self._limit

    def _close_oldest_idle(self) -> None:
        if holders := [logins for logins in self._group if logins._idle]:
            holder = min(holders, key=lambda logins: logins._idle[0].opened)
            holder._close_idle(holder._idle[0])

    def _reuse(self, owner: str, job_id: int | None) -> Login | None:
        oldest = time.monotonic() - REUSE_SECONDS
        for login in reversed(self._idle):
            usable = login.opened > oldest and not login.session.closed
            if usable and login.owner == owner and job_id not in login.job_ids:
                self._idle.remove(login)
                return login
        return None

    async def _wait_in_line(self, owner: str, job_id: int | None, fresh: bool) -> Login:
        if owner not in self._lines:
            self._lines[owner] = _Line()
        line = self._lines[owner]
        line.length += 1
        began = time.monotonic()
        loop = asyncio.get_running_loop()
        timers = [
            loop.call_later(REFUSED_SECONDS, lambda: self._report(owner, line.refusal)),
            loop.call_later(UNANSWERED_SECONDS, lambda: self._report(owner, line.refusal or _NO_ANSWER)),
        ]
        try:
            if owner in self.shortages:
                self.on_waiting()
            elif not line.refusal:
                login = None if fresh else await self._wait_for_a_busy_one(owner, job_id, line)
                if login := login or await self._try_login(owner, line):
                    return login
            # After a refusal the jobs go one at a time, so that a full server is not flooded with logins.
            async with line.turn:
                return await self._keep_trying(owner, job_id, fresh, line, began)
        finally:
            for timer in timers:
                timer.cancel()
            line.length -= 1
            if not line.length:
                del self._lines[owner]
                if self.shortages.pop(owner, None):
                    self._on_shortage(owner, None)

    async def _wait_for_a_busy_one(self, owner: str, job_id: int | None, line: _Line) -> Login | None:
        """Without this, the short jobs of several owners would keep closing each other's logins."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LOGIN_SECONDS):
                while self._in_use[owner] and self._is_at_limit():
                    line.returned.clear()
                    await line.returned.wait()
                    if login := self._reuse(owner, job_id):
                        return login
        return None

    async def _keep_trying(self, owner: str, job_id: int | None, fresh: bool, line: _Line, began: float) -> Login:
        pause = 0.01  # the backend of a login that was just closed needs a moment to exit
        while True:
            line.returned.clear()
            if sum(logins._in_use.total() for logins in self._group) >= self._limit:
                line.needs_place = True
                try:
                    await line.returned.wait()
                finally:
                    line.needs_place = False
                continue
            if login := (None if fresh else self._reuse(owner, job_id)) or await self._try_login(owner, line):
                return login
            if line.unexplained_since and time.monotonic() - max(began, line.unexplained_since) > UNEXPLAINED_SECONDS:
                raise self._failure(owner, f"for {UNEXPLAINED_SECONDS:g} seconds, {line.refusal}")
            self._close_oldest_idle()  # it may hold the very connection that is missing
            if owner in self.shortages:
                self.on_waiting()
            pause = min(pause * 2, 0.5)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await line.returned.wait()

    async def _try_login(self, owner: str, line: _Line) -> Login | None:
        # The new login takes the place of an idle one of this owner, which the job was not allowed to use.
        if spare := next((login for login in self._idle if login.owner == owner), None):
            self._close_idle(spare)
        elif self._is_at_limit(SPARE_FACTOR if self._server_has_room else 1):
            self._close_oldest_idle()
        try:
            login = await self.log_in(owner)
        except ConnectionFailed as error:
            line.refusal = str(error)
            is_unexplained = isinstance(error, UnexplainedRefusal)
            line.unexplained_since = (line.unexplained_since or time.monotonic()) if is_unexplained else None
            return None
        line.unexplained_since = None
        asyncio.get_running_loop().call_later(login.opened + REUSE_SECONDS - time.monotonic(), self._close_idle, login)
        return login

    def _close_idle(self, login: Login) -> None:
        if login in self._idle:
            self._idle.remove(login)
            login.session.close()

    def _report(self, owner: str, reason: str | None) -> None:
        if reason and owner not in self.shortages:
            self.shortages[owner] = reason
            self._on_shortage(owner, reason)
            self.on_waiting()
