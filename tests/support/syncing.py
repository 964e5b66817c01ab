"""Shorthands for tests of wake.sync and `pgwake apply`."""

import pytest
from psycopg import errors
from psycopg.types.json import Jsonb


def job(name, **keys):
    """An element of a list: a daily job, unless it has parents."""
    return {"name": name, "command": "select 1"} | ({} if "after" in keys else {"schedule": "@daily"}) | keys


def sync(db, *jobs, source="app", dry_run=False):
    return db.rows("select * from wake.sync(%s, %s, %s)", source, Jsonb(jobs), dry_run)


def actions(rows):
    return {row.name: row.action for row in rows}


def everything(db):
    """All that a call could change. xmin shows even a write that changed no value."""
    tables = (
        "jobs",
        "events",
        "_flow_jobs",
        "_flow_links",
        "_flow_work",
        "_passes",
        "_pass_steps",
        "_pass_links",
        "_leases",
        "_listed_names",
    )
    return [db.column(f"select (xmin, t)::text from wake.{table} t order by 1") for table in tables]


def refusal(db, *jobs, error=errors.InvalidParameterValue, observer=None, **options):
    """The message of a call that must fail, alike as a dry run and as a real one, and change nothing."""
    before, messages = everything(observer or db), set()
    for dry_run in (True, False):
        with pytest.raises(error) as raised, db.conn.transaction(force_rollback=True):  # no COMMIT is to find it
            sync(db, *jobs, dry_run=dry_run, **options)
        assert raised.value.diag.message_hint
        messages.add(raised.value.diag.message_primary)
    assert everything(observer or db) == before
    [message] = messages
    return message
