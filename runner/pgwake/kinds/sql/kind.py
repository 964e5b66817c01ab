"""SQL jobs: in one transaction with their result where PostgreSQL allows that, else statement by statement."""

import asyncio
import contextlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import psycopg

from pgwake.errors import Error
from pgwake.kinds.base import TaskKind, read_command
from pgwake.kinds.sql import needs
from pgwake.kinds.sql.attempt import Attempt
from pgwake.kinds.sql.logins import Logins
from pgwake.kinds.sql.owners import NEVER_SENT, Login, is_from_pooler
from pgwake.kinds.sql.transcript import describe
from pgwake.run import STOPPED, Outcome, Run

_STOPPED_WAITING = f"{STOPPED}\nThe command never started: it was waiting for a connection."
_NO_RETRY = (
    "the command ran outside a transaction, and a retry would repeat the statements that it had already committed. "
    "If that is safe, set args.transaction to false"
)


def _failure(args: dict[str, Any], attempt: Attempt, error: str, output: str | None) -> Outcome:
    """Whoever sets args.transaction to false has chosen to have statements repeated."""
    if attempt.has_committed_rows and args.get("transaction") is not False:
        return Outcome(
            error=f"{error}\nThere is no retry, since {_NO_RETRY}.", output=output, no_retry_because=_NO_RETRY
        )
    return Outcome(error=error, output=output, rolled_back=not attempt.may_have_effects)


@dataclass(frozen=True, slots=True)
class _Again:
    """Nothing came of an attempt, and the run starts over on another login."""

    refused: bool
    """PostgreSQL has refused the command inside a transaction."""


class Sql(TaskKind):
    def __init__(self, logins: Logins, lease: float, refusal_codes: Collection[str]) -> None:
        super().__init__()
        self._refusal_codes = refusal_codes
        self._logins = logins
        self._lease = lease
        self._refused_unexpectedly: set[int] = set()
        """Jobs that were refused a transaction although their commands look plain, such as a SELECT of a function."""

    async def execute(self, run: Run) -> Outcome:
        args = run.args if isinstance(run.args, dict) else {}
        refused = False
        job_id = None if run.cause == "resume" else run.job_id  # a job that goes on may keep its login
        while True:
            run._why_waiting = lambda: self._logins.shortages.get(run.owner)
            try:
                login = await self._logins.take(run.owner, job_id, fresh=args.get("session") == "fresh")
            except asyncio.CancelledError:
                return Outcome(error=_STOPPED_WAITING, rolled_back=True)
            except Error as error:
                return Outcome(error=str(error), rolled_back=True)
            finally:
                run._why_waiting = None
            login.job_ids.add(run.job_id)
            ending = await self._execute_on(login, run, args, refused)
            if isinstance(ending, Outcome):
                return ending
            refused, job_id = ending.refused, run.job_id

    async def close(self) -> None:
        await super().close()
        self._logins.close()

    async def _execute_on(self, login: Login, run: Run, args: dict[str, Any], refused: bool) -> Outcome | _Again:
        session = login.session
        fresh = args.get("session") == "fresh"
        attempt = Attempt(run, login, self._lease, fresh)
        run._output_so_far = attempt.output_so_far
        stop_watching = self._watch(login)
        ending = None
        try:
            try:
                return await self._run_command(login, run, attempt, args.get("transaction"), refused)
            except Error as error:
                message = str(error)
            except psycopg.Error as error:
                has_started = attempt.transcript.results or attempt.may_have_effects
                if not has_started and is_from_pooler(error) and NEVER_SENT.search(str(error)):
                    session.close()
                    return _Again(refused)
                message = STOPPED if attempt.met_backstop(error) else describe(error)
                if (error.sqlstate, error.diag.schema_name) == ("P0004", "wake"):  # the job has stopped itself
                    ending = error.diag.message_detail
            output = attempt.output
            await attempt.reset()
            return Outcome(output=output, ending=ending) if ending else _failure(args, attempt, message, output)
        except asyncio.CancelledError:
            with contextlib.suppress(asyncio.CancelledError):  # a runner that is out of time cancels a second time
                await session.cancel()
            session.close()  # which also ends a command that catches the cancel
            return _failure(args, attempt, STOPPED, attempt.output)
        except BaseException:
            session.close()
            raise
        finally:
            stop_watching()
            run._output_so_far = None
            if fresh:
                session.close()
            self._logins.give_back(login)

    async def _run_command(
        self, login: Login, run: Run, attempt: Attempt, forced: object, refused: bool
    ) -> Outcome | _Again:
        """`forced` is args.transaction."""
        command = read_command(run)
        script = needs.read(command, login.session.standard_strings)
        if forced:
            if script.controls_transaction:
                raise Error(
                    "the command has its own BEGIN, COMMIT or ROLLBACK, but args.transaction is true. "
                    "Remove one or the other. (SQLSTATE 2D000)"
                )
            return await attempt.in_transaction(command)

        reason = "args.transaction is false" if forced is False else needs.REFUSED if refused else script.reason
        if not reason and (script.may_be_refused or run.job_id in self._refused_unexpectedly):
            reason = await needs.ask_database(login, run.job_id, command, script)
        if reason:
            return await self._run_outside_transaction(login, attempt, script, reason)

        try:
            return await attempt.in_transaction(command)
        except psycopg.Error as error:
            if not needs.is_refusal(error, script, self._refusal_codes):
                raise
        if not script.may_be_refused:
            self._refused_unexpectedly.add(run.job_id)
        await attempt.reset(keep_open=True)
        await needs.remember(login, run.run_id)
        return _Again(refused=True)  # on another login, since this one keeps what a rollback cannot undo

    async def _run_outside_transaction(
        self, login: Login, attempt: Attempt, script: needs.Script, reason: str
    ) -> Outcome:
        shared = await self._logins.is_shared(login)
        is_maintenance = all(each.is_maintenance for each in script.statements)
        # Even maintenance needs the session to itself if it runs under SET ROLE.
        if shared and (login.trusted_role or not is_maintenance):
            raise Error(
                f"the command must run outside a transaction ({reason}), and a transaction pooler would share its "
                "session with other clients. Give it a queue whose runner connects directly, or through a pool in "
                "session mode."
            )
        return await attempt.outside_transaction(script.statements, reason, shared)

    def _watch(self, login: Login) -> Callable[[], object]:
        """Close a session that has gone dead, since the runner would renew its job's lease for ever.

        It is dead if, twice in a row, the server was not working for it and yet nothing arrived.
        """
        session = login.session

        async def check() -> None:
            strikes = 0
            while strikes < 2:
                received = session.received
                at_work = await self._logins.is_at_work(login)
                await asyncio.sleep(self._lease / 4)
                strikes = strikes + 1 if at_work is False and received == session.received else 0
            session.close()

        # Most jobs end long before the first check, so start with a timer, which is cheaper than a task.
        watchers: list[asyncio.TimerHandle | asyncio.Task[None]] = [
            asyncio.get_running_loop().call_later(
                self._lease / 3, lambda: watchers.append(asyncio.create_task(check()))
            )
        ]
        return lambda: watchers[-1].cancel()
