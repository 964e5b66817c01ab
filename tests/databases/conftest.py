"""A server of these tests' own, since --all-databases would find every other test's database on a shared one."""

import asyncio
import contextlib
import io
import json
import logging
import secrets

import pytest
from psycopg import sql
from psycopg.conninfo import make_conninfo

from pgwake.install.migrate import migrate
from pgwake.kinds import handler_registry
from pgwake.runner import service
from pgwake.runner.databases import group
from pgwake.runner.log import JsonFormatter, Log
from pgwake.runner.options import Options
from support.database import PASSWORD, Database
from support.processes import Pgwake
from support.servers import private_server
from support.sql_jobs import until


class Cluster:
    """pgwake is installed by `runner`, which is no superuser, and which logs in with a password."""

    def __init__(self, server):
        self.admin = Database(server.dsn)
        self.dsn = self.admin.dsn_for("runner")
        self.made = {}
        for role in ("runner", "tenant"):
            self.admin.execute(f"create role {role} login password '{PASSWORD}'")
        self.admin.execute("create database installed owner runner is_template true")
        with contextlib.closing(Database(make_conninfo(self.dsn, dbname="installed"))) as template:
            migrate(template.conn)

    def add(self, name, template="installed"):
        """Returns a connection to it as `runner`. Its `superuser` is another."""
        self.admin.execute(sql.SQL(f"create database {{}} template {template}").format(sql.Identifier(name)))
        db = self.made[name] = Database(make_conninfo(self.dsn, dbname=name))
        db.superuser = Database(make_conninfo(self.admin.dsn, dbname=name))
        return db

    def remove(self, name):
        """It becomes a template of another name, which is much quicker than the checkpoint of a DROP DATABASE."""
        db = self.made.pop(name)
        db.close()
        db.superuser.close()
        if not self.admin.rows("select from pg_database where datname = %s", name):
            return
        self.admin.execute("select pg_terminate_backend(pid) from pg_stat_activity where datname = %s", name)
        statements = "alter database {0} rename to {1}; alter database {1} is_template true"
        self.admin.execute(sql.SQL(statements).format(sql.Identifier(name), sql.Identifier(secrets.token_hex(8))))

    def connections(self):
        """The runner's, as the names of their databases."""
        return self.admin.column("select datname from pg_stat_activity where application_name = 'pgwake' order by 1")


@pytest.fixture(scope="session")
def _cluster():
    with private_server() as server:
        (server.data / "pg_hba.conf").write_text(
            "local all postgres trust\nlocal closed all reject\nlocal all all scram-sha-256\n"
        )
        server.stop()
        server.start()
        cluster = Cluster(server)
        with contextlib.closing(cluster.admin):
            yield cluster
        server.stop("immediate")


@pytest.fixture
def cluster(_cluster):
    with handler_registry.replaceable():
        yield _cluster
    for name in list(_cluster.made):
        _cluster.remove(name)


@pytest.fixture
def pgwake(cluster, tmp_path):
    with contextlib.closing(Pgwake(cluster.dsn, cwd=tmp_path)) as command:
        yield command


class Served:
    def __init__(self):
        self.handler = logging.StreamHandler(io.StringIO())
        self.handler.setFormatter(JsonFormatter())

    def logged(self, event):
        lines = map(json.loads, self.handler.stream.getvalue().splitlines())
        return [line for line in lines if line["event"] == event]

    def databases(self, event):
        return sorted(line["database"] for line in self.logged(event))


@pytest.fixture
def serving(cluster, monkeypatch):
    """`async with serving(options)` runs a runner in this process. It looks for databases five times a second."""
    monkeypatch.setattr(group, "LIST_EVERY", 0.2)

    @contextlib.asynccontextmanager
    async def serve(**options):
        served, started = Served(), []
        options = Options(**{"grace": 0} | options)
        task = asyncio.create_task(service.serve(cluster.dsn, options, Log(served.handler), started.append))
        try:
            await until(lambda: started)
            served.runner = started[0]
            yield served
            served.runner.shut_down("SIGTERM")
            served.summary = await task
        finally:
            task.cancel()
            await asyncio.wait([task])
            print(served.handler.stream.getvalue()[-5000:])  # pytest shows this when the test fails

    return serve
