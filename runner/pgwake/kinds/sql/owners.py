"""How the runner comes to act as a job's owner: by logging in as it, or by SET ROLE if the operator trusts it."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import psycopg

from pgwake.database.connection import Parameters
from pgwake.errors import ConnectionFailed, Error, from_database, printable
from pgwake.kinds.sql import role_settings
from pgwake.kinds.sql.session import Session

NEVER_SENT = re.compile("query_wait_timeout|unable to check out connection|server login has been failing")
"""What PgBouncer and Supavisor say when they had no server connection for a message, which they then never sent."""

# libpq gives no SQLSTATE for a failed login, so the message must tell what sort it is. Jobs wait out a shortage, and
# fail at once on a mistake in the set-up. A message that is neither, as in another language, gets a limited wait.
_SHORTAGE = re.compile(
    "too many (clients|connections)|connection slots are reserved"  # PostgreSQL
    "|no more connections allowed|client connections exceeded|query_wait_timeout"  # PgBouncer
    "|max (clients|client connections|proxy connections) reached|unable to check out connection"  # Supavisor
    "|Resource temporarily unavailable"  # a Unix socket whose queue of waiting connections is full
    "|the database system is|Connection refused|No such file or directory|server closed the connection"  # a restart
    "|terminating connection|timeout expired|^the password command ",
    re.IGNORECASE,
)
_MISTAKE = re.compile(
    r"authentication failed|(wrong|invalid) password|no password supplied|pg_hba\.conf"
    '|role ".*" (does not exist|is not permitted to log in)'
    "|permission denied for database|no such (user|database)|tenant or user not found",
    re.IGNORECASE,
)

_HAS_ROOM = b"""
select 2 * (select pg_catalog.count(*) from pg_catalog.pg_stat_get_backend_idset())
         < least(pg_catalog.current_setting('max_connections')::pg_catalog.int4,
                 (select nullif(datconnlimit, -1) from pg_catalog.pg_database
                  where datname = pg_catalog.current_database()))"""

# Makes a backend notice that its runner was killed. A server on Windows refuses it.
_WATCH_CLIENT = b"client_connection_check_interval = 500"


class UnexplainedRefusal(ConnectionFailed):
    """A login failed for a reason that may pass, or may not."""


def is_from_pooler(error: psycopg.Error) -> bool:
    """PostgreSQL's own errors name the C function that raised them. Those of a pooler, or of libpq, do not."""
    return error.diag.source_function is None


@dataclass(slots=True, eq=False)
class Login:
    """A session on which jobs of one owner run, one after another."""

    owner: str
    session: Session
    opened: float
    """When the login began, by `time.monotonic`."""
    proxied: bool = False
    """A pooler stands in between, so the backend may be older than this login and may serve others after it."""
    starts_in_other_role: bool = False
    """ALTER ROLE ... SET role is in force."""
    trusted_role: bytes | None = None
    """The owner as a quoted name, if this is the runner's own login and each job must SET ROLE."""
    settings: list[bytes] = field(default_factory=list)
    """What each job sets before its command, each as `name = value`."""
    job_ids: set[int] = field(default_factory=set)
    """The jobs that have run here."""


class Owners:
    def __init__(self, parameters: Parameters, trusted: Collection[str]) -> None:
        self.runner_role = ""
        self.database = ""
        self.on_login: Callable[[str, str | None], None] = lambda owner, error: None
        """Hears why an owner's login failed, or None if it worked. A server that is only full or away shows neither."""

        self._parameters = parameters
        self._trusted = trusted
        self._server_has_room = False
        """When last asked, over half of the connections that the server and the database allow were free."""
        self._accepted: dict[tuple[str, bytes], bool] = {}

    async def log_in(self, owner: str) -> Login:
        """Raises `ConnectionFailed` if waiting may help, and otherwise an `Error` that names the fix."""
        opened = time.monotonic()
        try:
            session = await self.connect(owner)
            with contextlib.ExitStack() as on_failure:
                on_failure.callback(session.close)
                login = await self._prepare(Login(owner, session, opened))
                on_failure.pop_all()
            self.on_login(owner, None)
            return login
        except (ConnectionFailed, psycopg.Error) as error:
            reason = str(from_database(error) if isinstance(error, psycopg.Error) else error)
        except Error as error:
            self.on_login(owner, str(error))
            raise
        if _SHORTAGE.search(reason):
            raise ConnectionFailed(reason)
        self.on_login(owner, reason.removeprefix("cannot connect to PostgreSQL: "))
        raise self._failure(owner, reason) if _MISTAKE.search(reason) else UnexplainedRefusal(reason)

    def _needs_to_know_of_room(self) -> bool:
        return False

    def _failure(self, owner: str, reason: str) -> Error:
        if self._role_to_log_in(owner) != owner:
            return Error(f"cannot log in as the runner's own role, for the trusted owner {owner!r}: {reason}")
        return Error(
            f"cannot log in as the job's owner {owner!r}: {reason}. Give that role LOGIN, and its "
            "password in the runner's ~/.pgpass or PGPASSFILE; or change the job's owner."
        )

    async def connect(self, owner: str) -> Session:
        """A bare session of the role that logs in for this owner."""
        parameters = {"dbname": self.database} | self._parameters
        if self._role_to_log_in(owner) == self.runner_role:
            return await Session.open(parameters)
        # The runner's own password is not for other roles, and would hide the owner's line in the password file.
        parameters |= {"user": owner + self._tenant_suffix(), "password": ""}
        try:
            return await Session.open(parameters)
        except ConnectionFailed as error:
            if "PGPASSWORD" not in os.environ or "password" not in str(error):
                raise
        return await Session.open(parameters | {"password": os.environ["PGPASSWORD"]})

    def _role_to_log_in(self, owner: str) -> str:
        return self.runner_role if owner in self._trusted else owner

    def _tenant_suffix(self) -> str:
        """Supabase's pooler takes user names of the form `role.project`, and passes only the role to the server."""
        user: str = self._parameters.get("user") or os.environ.get("PGUSER", "")
        return user.removeprefix(self.runner_role) if user.startswith(self.runner_role + ".") else ""

    async def _prepare(self, login: Login) -> Login:
        session = login.session
        expected = self._role_to_log_in(login.owner)
        [(pid, logged_in_as, acting_as)] = await session.query(
            b"select pg_catalog.pg_backend_pid(), session_user, current_user"
        )
        if logged_in_as != expected:
            raise Error(
                f"the runner logged in as {expected!r}, but a pooler passed it on as {logged_in_as!r}, whose "
                "privileges the job must not have. Let the pooler keep user names, or connect directly."
            )
        login.proxied = pid != session.info.backend_pid  # a pooler makes up the process id that it gives its client
        if self._needs_to_know_of_room() and not login.proxied:
            with contextlib.suppress(psycopg.errors.InsufficientPrivilege):
                [(self._server_has_room,)] = await session.query(_HAS_ROOM)
        login.starts_in_other_role = acting_as != logged_in_as
        if login.owner != expected:
            await self._check_set_role(session, login.owner)
            login.trusted_role = session.identifier(login.owner)

        wanted = await role_settings.read(session, login.owner) if login.proxied or login.trusted_role else []
        for setting in [*wanted, _WATCH_CLIENT]:
            if (expected, setting) not in self._accepted:
                self._accepted[expected, setting] = await role_settings.is_accepted(session, setting)
            if self._accepted[expected, setting]:
                login.settings.append(setting)
        if login.trusted_role:  # last, since the runner may be allowed settings that the owner is not
            login.settings.append(b"role = " + login.trusted_role)
        return login

    async def _check_set_role(self, session: Session, owner: str) -> None:
        # From PostgreSQL 16, a member may SET ROLE only if its grant says so.
        privilege, option = (b"set", " WITH SET TRUE") if session.info.server_version >= 160000 else (b"member", "")
        rows = await session.query(
            b"select pg_catalog.pg_has_role(session_user, oid, '%b'), pg_catalog.quote_ident(rolname), "
            b"pg_catalog.quote_ident(session_user) from pg_catalog.pg_roles where rolname::text = %b"
            % (privilege, session.literal(owner))
        )
        if not rows:
            raise Error(f"the trusted owner {owner!r} is not a role. Create it, or correct --trust-owner.")
        [(allowed, role, runner)] = rows
        if not allowed:
            raise Error(
                f"the runner may not SET ROLE to the trusted owner {owner!r}. "
                + printable(f"As a role that administers it, run: GRANT {role} TO {runner}{option}")
            )
