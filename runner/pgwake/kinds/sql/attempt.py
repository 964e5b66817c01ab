"""The messages that run one command on one login, record its success, and leave the session as it was found."""

import asyncio
import contextlib
import re
import time

import psycopg
from psycopg.pq.abc import PGresult

from pgwake.errors import Error
from pgwake.kinds.sql import indexes
from pgwake.kinds.sql.owners import Login, is_from_pooler
from pgwake.kinds.sql.statements import Statement
from pgwake.kinds.sql.transcript import Transcript
from pgwake.run import Outcome, Run

_BACKSTOP_SECONDS = 1
"""How long after a job's timeout the server stops it, in case the runner's cancel request never arrives."""
_MOST_MILLISECONDS = 2**31 - 1

_RESET_ROLE = b"reset session authorization; reset role;"
# With the reset of the role, this is DISCARD ALL, except that the plans of the scheduler's functions are kept.
_DISCARD = (
    b"close all; reset all; deallocate all; unlisten *; discard temp; discard sequences;"
    b"select pg_catalog.pg_advisory_unlock_all()"
)
_LEAVE_ROLE_BEHIND_POOLER = b"set local session authorization default; set local role none;"
# Supavisor can refuse a message with a DEALLOCATE or a session's SET in it, but does not look inside a DO block.
# Only statements made by PREPARE are dropped: the others are the pooler's, which keeps them for its other clients.
_RESET_BEHIND_POOLER = b"""do $$ declare prepared pg_catalog.text; begin
  reset session authorization; reset role; execute 'close all'; reset all; unlisten *; discard temp; discard sequences;
  foreach prepared in array array(select name from pg_catalog.pg_prepared_statements where from_sql) loop
    execute pg_catalog.format('deallocate %I', prepared);
  end loop;
  perform pg_catalog.pg_advisory_unlock_all();
end $$"""
# A COMMIT that fails skips the rest of its message, and a pooler passes the backend on at once. A rollback leaves
# prepared statements and a session's advisory locks, so these go beforehand whenever the COMMIT has work that may fail.
# Each lock is first taken again for the transaction, because the job relies on it until its work is committed.
_BEFORE_COMMIT_BEHIND_POOLER = b"""do $$ declare prepared pg_catalog.text; held record; begin
  if pg_catalog.current_setting('transaction_isolation') = 'serializable'
     or exists (select from pg_catalog.pg_cursors where is_holdable) then
    foreach prepared in array array(select name from pg_catalog.pg_prepared_statements where from_sql) loop
      execute pg_catalog.format('deallocate %I', prepared);
    end loop;
    for held in select * from pg_catalog.pg_locks where locktype = 'advisory' and pid = pg_catalog.pg_backend_pid() loop
      execute pg_catalog.format(
        'select pg_catalog.pg_advisory_xact_lock%s(%s)', case when held.mode = 'ShareLock' then '_shared' end,
        case when held.objsubid = 1 then '($1::int8 << 32) | $2::int8' else '$1::int4, $2::int4' end)
      using held.classid, held.objid;
    end loop;
    perform pg_catalog.pg_advisory_unlock_all();
  end if;
end $$;"""

_is_plain = re.compile(r"[A-Za-z0-9 \n]*").fullmatch


def _any_encoding(text: str | None) -> bytes:
    """A literal that reads the same whatever the command did to client_encoding and standard_conforming_strings."""
    if text is None:
        return b"null"
    if _is_plain(text):
        return b"'%b'" % text.encode()
    return b"pg_catalog.convert_from(pg_catalog.decode('%b', 'hex'), 'UTF8')" % text.encode().hex().encode()


def _is_rollback(ending: BaseException) -> bool:
    """Whether the server itself refused to commit. After a lost connection, the COMMIT may have happened."""
    if not isinstance(ending, psycopg.Error):
        return False
    return ending.diag.severity_nonlocalized == "ERROR" and not is_from_pooler(ending)


class Attempt:
    def __init__(self, run: Run, login: Login, lease: float, fresh: bool) -> None:
        """`fresh` says that no other job may use the session afterwards."""
        self.transcript = Transcript()
        self.may_have_effects = False
        """False as long as closing the connection would undo all that the command has done."""
        self.has_committed_rows = False
        """A statement outside a transaction has ended, and may have written rows that no rollback undoes."""

        self._run = run
        self._login = login
        self._session = login.session
        self._lease = lease
        self._fresh = fresh
        self._began = time.monotonic()

    @property
    def output(self) -> str | None:
        return self.transcript.text(self._session.info.encoding)

    def output_so_far(self) -> str | None:
        """The command may have chosen an encoding that Python lacks."""
        with contextlib.suppress(psycopg.NotSupportedError):
            return self.output
        return None

    async def in_transaction(self, command: str) -> Outcome:
        session = self._session
        settings = self._settings()
        self._record(Transcript(tags_to_skip=1 + len(settings)))
        # Nothing here may take a snapshot, or the command could no longer choose its isolation level.
        opening = b"begin; set local %b;" % b"; set local ".join(settings)
        session.send(opening + command.encode(), self.transcript.result, drop_rows=True)
        await session.wait()

        output = self.output
        status = await self._commit(output)
        return Outcome(recorded=status) if status else Outcome(output=output)

    async def outside_transaction(self, statements: list[Statement], reason: str, shared: bool) -> Outcome:
        """Nothing may be set on a `shared` session, since the next statement may get another backend."""
        session = self._session
        self._record(Transcript(f"Ran outside a transaction, statement by statement: {reason}."))
        if not shared:
            await session.query(b"set " + b"; set ".join([*self._settings(), b"wake.transaction = off"]))
        may_write = False
        with contextlib.suppress(psycopg.errors.InsufficientPrivilege):
            [(may_write,)] = await session.query(b"select wake.may_write(%b)" % session.literal(self._run.owner))
        if not may_write:
            raise self._lacks_access("its command was not run")
        self.may_have_effects = True
        has_written = False
        for statement in statements:
            names = None if session.in_transaction else indexes.names_in(statement, session.standard_strings)
            if names and (dropped := await indexes.drop_if_invalid(session, *names)):
                self.transcript.remark(f"Dropped the invalid index {dropped}, which an earlier build had left.")
            session.send(statement.text.encode(), self.transcript.result, drop_rows=True)
            await session.wait()
            is_rollback = statement.controls_transaction and statement.head[0] in ("rollback", "abort")
            has_written = not is_rollback and (has_written or statement.may_write_rows)
            if not session.in_transaction or statement.head[0] in ("commit", "end"):
                self.has_committed_rows |= has_written
        if session.in_transaction:
            raise Error("the command left a transaction open, so that was rolled back. End it with COMMIT.")
        output = self.output
        try:
            await self.reset()
        except asyncio.CancelledError:  # too late to stop the command, which has succeeded
            session.close()
        return Outcome(output=output)

    async def reset(self, *, keep_open: bool = False) -> None:
        """Roll back and clean up. A session that cannot be cleaned is closed."""
        session = self._session
        if not session.closed:
            try:
                await session.query(b"rollback;" * session.in_transaction + self._cleanup(_RESET_ROLE, keep_open))
            except psycopg.Error:
                session.close()

    def met_backstop(self, error: psycopg.Error) -> bool:
        """Whether this error is the server stopping a command that ran past the job's timeout."""
        timeout = self._run.timeout
        is_late = timeout is not None and time.monotonic() - self._began >= timeout.total_seconds()
        return is_late and error.sqlstate in ("57014", "25P04")

    def _settings(self) -> list[bytes]:
        run = self._run
        settings = [
            *self._login.settings,
            b"wake.run_id = %d" % run.run_id,
            b"application_name = 'pgwake run %d'" % run.run_id,
            b"wake.scheduled_for = '%b'" % run.scheduled_for.isoformat(" ").encode(),
            # The backend must not hold locks for a runner that is frozen.
            b"idle_in_transaction_session_timeout = %d" % min(int(self._lease * 1000), _MOST_MILLISECONDS),
        ]
        if run._scheduled_date:
            settings.append(b"wake.scheduled_date = '%b'" % run._scheduled_date.encode())
        if run.timeout is not None:  # the job's own limit replaces those of its role and its database
            limit = int((run.timeout.total_seconds() + _BACKSTOP_SECONDS) * 1000)
            fits = limit + 1000 <= _MOST_MILLISECONDS
            settings.append(b"statement_timeout = %d" % (limit if fits else 0))
            if self._session.info.server_version >= 170000:
                # The role's clock is already running, and only a zero stops it. This limit ends the whole session,
                # so the gentler one above gets a second's start.
                settings += [b"transaction_timeout = 0", b"transaction_timeout = %d" % (limit + 1000 if fits else 0)]
        return settings

    async def _commit(self, output: str | None) -> str | None:
        """Record the success, commit and clean up, all in one message.

        Returns the run's status. A read-only transaction records none, and the runner then reports its success.
        """
        session = self._session
        # Deferred constraints are checked first, so that the COMMIT cannot fail on them and skip the clean-up.
        script = b"set constraints all immediate; set local statement_timeout = 0;" + self._become_owner()
        script += _BEFORE_COMMIT_BEHIND_POOLER if self._login.proxied else b""
        script += b"select wake.succeed(%d, %b); commit;" % (self._run.run_id, _any_encoding(output))
        tags: list[bytes | None] = []
        answers: list[bytes | None] = []

        def on_result(result: PGresult) -> None:
            tags.append(result.command_status)
            if result.ntuples:
                answers.append(result.get_value(0, 0))

        self.may_have_effects = True
        session.send(script + self._cleanup(b"reset role;" * self._login.starts_in_other_role), on_result)
        try:
            await session.wait()
        except (psycopg.Error, asyncio.CancelledError) as error:
            answer: BaseException = error
            if isinstance(error, asyncio.CancelledError):
                # Once the run has committed, a heartbeat finds no lease and stops it. So wait to hear how it went.
                try:
                    await asyncio.wait_for(session.wait(), 0.5)
                except (psycopg.Error, TimeoutError, asyncio.CancelledError) as late_error:
                    answer = late_error
            if b"COMMIT" not in tags:
                self.may_have_effects = not _is_rollback(answer)
                raise self._explained(error, len(tags)) from None
            session.close()
        return answers[0].decode() if answers[0] else None

    def _become_owner(self) -> bytes:
        """Undoes any SET ROLE of the command's, since only the job's owner may record its result."""
        login = self._login
        leave_role = _LEAVE_ROLE_BEHIND_POOLER if login.proxied else b"reset session authorization;"
        return leave_role + (b"set local role %b;" % login.trusted_role if login.trusted_role else b"")

    def _cleanup(self, reset_role: bytes, keep_open: bool = False) -> bytes:
        if not self._login.proxied:
            return reset_role + _DISCARD
        if self._fresh and not keep_open:
            # A pooler drops the backend of a client that leaves in mid-transaction, and with it what no reset reaches.
            return b"begin; %b; commit; begin" % _RESET_BEHIND_POOLER
        return _RESET_BEHIND_POOLER

    def _record(self, transcript: Transcript) -> None:
        self.transcript = transcript
        self._session.on_notice = transcript.notice

    def _lacks_access(self, consequence: str) -> Error:
        owner = self._session.literal(self._run.owner).decode()
        return Error(
            f"the job's owner may not record its result, so {consequence}. "
            f"Run: select wake.grant_access({owner}, 'write')"
        )

    def _explained(self, error: BaseException, statements_done: int) -> BaseException:
        if not statements_done:  # a deferred constraint or trigger of the job's own failed
            return error
        if isinstance(error, psycopg.errors.InsufficientPrivilege):
            return self._lacks_access("its work was rolled back")
        if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
            return Error(
                "the command made its transaction read only after it had written, or inside a routine. Its success "
                "could not be recorded, so its work was rolled back. Start the command with SET TRANSACTION READ ONLY, "
                "or leave that out. (SQLSTATE 25006)"
            )
        return error
