"""Messages open with what matters most."""

import psycopg
import pytest


def test_why_opens_with_the_worst_thing_and_quotes_an_error_as_it_reads(db, clock):
    db.insert(name="load", schedule="@daily", next_due_at=clock.now, max_retries=0)
    db.sweep(error='relation "a\\b" does not exist\x1b')

    def why():
        return db.value("select wake.why('load')")

    assert why().startswith('Job "load" is failing. Its last run failed with "relation "a\\b" does not exist\\u001b".')
    clock.advance("2 hours")
    assert why().startswith('Job "load" has no runner. ') and why().endswith("To mend it: pgwake run")
    db.execute("update wake.settings set paused = true")
    assert why().startswith('Job "load" is held by a pause. ')


def test_deleting_a_parent_is_refused_in_other_words_than_naming_one_that_never_was(db):
    db.insert(name="parent", schedule="@daily")
    db.insert(name="step", after=["parent"])

    with pytest.raises(psycopg.errors.InvalidParameterValue, match='"parent" cannot be deleted, since step "step" fol'):
        db.execute("select wake.unschedule('parent')")
    with pytest.raises(psycopg.errors.InvalidParameterValue, match='follows "nobody", which does not exist'):
        db.execute("update wake.jobs set after = '{nobody}' where name = 'step'")
    db.execute("delete from wake.jobs")
