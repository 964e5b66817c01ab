"""A test's view of its database: jobs, scans and a clock that it can move."""

import time
from datetime import UTC, datetime

import psycopg
from psycopg import sql
from psycopg.conninfo import make_conninfo
from psycopg.rows import namedtuple_row
from psycopg.types.json import Jsonb

PASSWORD = "s3cret-of-a-test-role"


def utc(text):
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def eventually(condition, seconds=20):
    """Wait for something that a real process does, and return it."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


class Job:
    """A row of wake.jobs. Every attribute is read afresh."""

    def __init__(self, db, job_id):
        self.db = db
        self.id = job_id

    def __getattr__(self, column):
        return self.db.value(sql.SQL("select {} from wake.jobs where id = %s").format(sql.Identifier(column)), self.id)

    def update(self, **values):
        assignments = sql.SQL(", ").join(sql.SQL("{} = %s").format(sql.Identifier(column)) for column in values)
        self.db.execute(sql.SQL("update wake.jobs set {} where id = %s").format(assignments), *values.values(), self.id)

    def update_without_triggers(self, **values):
        with self.db.conn.transaction():
            self.db.execute("set local session_replication_role = replica")
            self.update(**values)

    @property
    def runs(self):
        return self.db.rows("select * from wake.runs where job_id = %s order by id", self.id)

    @property
    def ended_runs(self):
        return [run for run in self.runs if run.finished_at]

    @property
    def events(self):
        return self.db.column("select event from wake.events where job_id = %s order by id", self.id)


class Database:
    """One connection, in autocommit mode."""

    def __init__(self, dsn):
        self.dsn = dsn
        self.conn = psycopg.connect(dsn, autocommit=True, row_factory=namedtuple_row, prepare_threshold=None)
        self.notices = []
        self.conn.add_notice_handler(
            lambda notice: self.notices.append(f"{notice.message_primary} {notice.message_hint}")
        )
        self._others = []

    def connect(self, role=None):
        """Another connection, as a role made by the `role` fixture if one is given."""
        self._others.append(Database(self.dsn_for(role) if role else self.dsn))
        return self._others[-1]

    def dsn_for(self, role):
        return make_conninfo(self.dsn, user=role, password=PASSWORD)

    def close_others(self):
        while self._others:
            self._others.pop().close()

    def close(self):
        self.close_others()
        self.conn.close()

    def execute(self, query, *values):
        return self.conn.execute(query, [Jsonb(v) if isinstance(v, dict) else v for v in values] or None)

    def rows(self, query, *values):
        return self.execute(query, *values).fetchall()

    def column(self, query, *values):
        return [row[0] for row in self.rows(query, *values)]

    def value(self, query, *values):
        [value] = self.column(query, *values)
        return value

    def insert(self, **values):
        values = {"command": "select 1"} | values
        query = sql.SQL("insert into wake.jobs ({}) values ({}) returning id").format(
            sql.SQL(", ").join(map(sql.Identifier, values)), sql.SQL(", ").join(sql.Placeholder() * len(values))
        )
        return Job(self, self.value(query, *values.values()))

    def insert_without_triggers(self, **values):
        with self.conn.transaction():
            self.execute("set local session_replication_role = replica")
            return self.insert(**values)

    def scan(self, max_jobs=10, runner="test", kinds=None, queues=None, lease="30 s", environment=None, poll=None):
        values = [runner, max_jobs, kinds, queues, lease, environment, *([poll] if poll else [])]
        return self.rows(f"select * from wake.scan(%s, %s, %s, %s, %s, %s{', poll => %s' if poll else ''})", *values)

    def finish(self, run, error=None, output=None):
        return self.value("select wake.finish(%s, %s, %s)", run.run_id, error, output)

    def heartbeat(self, *runs, lease="30 s"):
        return self.value("select wake.heartbeat(%s::bigint[], %s)", [run.run_id for run in runs], lease)

    def sweep(self, max_jobs=10, error=None, **options):
        """Scan, and finish whatever was handed out."""
        runs = self.scan(max_jobs, **options)
        for run in runs:
            self.finish(run, error)
        return runs


class Clock:
    """Replaces wake.now() with a time that stands still until it is moved."""

    def __init__(self, db):
        self._db = db

    def set(self, moment):
        self.now = utc(moment) if isinstance(moment, str) else moment.astimezone(UTC)
        self._db.execute(
            "create or replace function wake.now() returns timestamptz language sql volatile "
            f"as $$ select timestamptz '{self.now.isoformat()}' $$"
        )

    def advance(self, interval):
        self.set(self.now + self._db.value("select %s::interval", interval))
