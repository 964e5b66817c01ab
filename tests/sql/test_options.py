"""A key of args that is nearly an option of the job's kind is refused when it is written."""

import psycopg
import pytest


@pytest.mark.parametrize(
    ("kind", "typed", "meant", "value"),
    [
        ("sql", "transacton", "transaction", False),
        ("sql", "Transaction", "transaction", False),
        ("sql", "transactional", "transaction", False),
        ("sql", "sesison", "session", "fresh"),
        ("shell", "envs", "env", {}),
        ("shell", "cdw", "cwd", "/"),
        ("http", "header", "headers", {}),
        ("http", "methot ", "method", "PUT"),
    ],
)
def test_a_near_miss_is_refused_with_the_option_that_was_meant(db, kind, typed, meant, value):
    job = db.insert(kind=kind, args={meant: value})

    for write in (lambda: db.insert(kind=kind, args={typed: value}), lambda: job.update(args={typed: value})):
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=f'(?s)"{typed}".*Write "{meant}"'):
            write()


def test_a_jobs_own_data_and_a_row_that_is_already_there_are_left_alone(db):
    own = {"version": 1, "section": 2, "session_id": 3, "transaction_id": 4, "translation": 5}
    assert db.insert(args=own).args == own
    assert db.insert(kind="handler", args={"transacton": 1}).status == "pending"

    stored = db.insert_without_triggers(args={"transacton": False})
    stored.update(enabled=False)
    assert not stored.enabled
