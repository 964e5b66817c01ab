"""The SQL kind without a runner around it, so that a test decides when each run starts and stops."""

import asyncio
import functools
from dataclasses import fields

from pgwake.database import connection
from pgwake.kinds.sql.kind import Sql
from pgwake.kinds.sql.logins import Logins
from pgwake.run import Run


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.01)


class SqlJobs:
    """An async context manager. `db` claims and reports the runs, and the jobs connect through `dsn`."""

    def __init__(self, db, dsn=None, *, role=None, trusted=(), password_command=None, limit=10):
        self.db = db
        self.shortages = []
        self.logins = Logins(
            connection.parameters(dsn or db.dsn, password_command),
            limit,
            trusted,
            lambda owner, reason: self.shortages.append((owner, reason)),
        )
        self.logins.runner_role = role or db.value("select session_user")
        self.logins.database = db.value("select current_database()")
        self._kind = Sql(self.logins, 30, db.value("select wake.refusal_codes()"))

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self._kind.close()

    def start(self, command="select 1", **columns):
        """Start a new job, or run a `job` again. Returns a task that gives its outcome; cancel that to stop it."""
        if job := columns.pop("job", None):
            self.db.execute("select wake.requeue(%s)", job.id)
        else:
            self.db.insert(command=command, **{"max_retries": 0} | columns)
        [row] = self.db.scan(1)
        run = Run(**{field.name: getattr(row, field.name) for field in fields(Run) if field.name in row._fields})
        return asyncio.create_task(self._execute(run))

    async def run(self, command="select 1", **columns):
        """Run a job to its end, and return its row of wake.runs."""
        await self.start(command, **columns)
        [run] = self.db.rows("select * from wake.runs order by id desc limit 1")
        return run

    async def show(self, expression, **columns):
        """The value of an expression, as a job sees it."""
        run = await self.run(showing(expression), **columns)
        return shown(run)

    async def _execute(self, run):
        outcome = await self._kind.execute(run)
        if not outcome.recorded:
            self.db.finish(run, outcome.error, outcome.output)
        return outcome


def showing(expression):
    return f"do $show$ begin raise notice '%', ({expression}); end $show$"


def shown(run):
    assert run.status == "succeeded", run.error
    [value] = [line.removeprefix("NOTICE: ") for line in run.output.splitlines() if line.startswith("NOTICE: ")]
    return value


def in_a_loop(test):
    """Lets a test be an `async def`."""

    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(test(*arguments, **fixtures))

    return run
