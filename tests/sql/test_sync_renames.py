"""wake.sync with a list from before or after a rename: the job stays the same job."""

import itertools

import pytest
from psycopg import errors

import pgwake as library
from support.flows import drain, problems, step
from support.syncing import actions, everything, job, refusal, sync

RELEASES = [job("a"), job("b", was="a"), job("c", was="b")]


def ids(db):
    return dict(db.rows("select name, id from wake.jobs"))


def test_an_older_list_renames_a_job_back_and_it_stays_paused(db, member):
    writer = member("write")
    sync(writer, job("a"))
    sync(writer, job("b", was="a", priority=1))
    writer.execute("select wake.pause('b')")
    job_id, before = ids(db)["b"], everything(db)

    foretold = sync(writer, job("a"), dry_run=True)
    assert everything(db) == before

    assert sync(writer, job("a")) == foretold == [("a", "renamed", 'was "b"; priority')]
    assert db.rows("select id, name, enabled from wake.jobs") == [(job_id, "a", False)]
    assert sync(writer, job("a")) == [("a", "unchanged", None)]


def test_any_release_of_a_chain_of_renames_can_follow_any_other(db):
    for release in RELEASES:
        sync(db, release)
    job_id = ids(db)["c"]

    for pair in itertools.permutations([*RELEASES, job("c")], 2):
        for release in pair:
            sync(db, release)
            assert ids(db) == {release["name"]: job_id}


def test_a_new_rename_finds_a_job_that_was_rolled_back_past_its_old_name(db):
    for release in [*RELEASES, RELEASES[0]]:
        sync(db, release)

    assert sync(db, job("d", was="c")) == [("d", "renamed", 'was "a"')]


def test_a_job_that_was_created_under_its_new_name_is_renamed_back_too(db):
    assert actions(sync(db, job("b", was="a"))) == {"b": "created"}
    assert actions(sync(db, job("a"))) == {"a": "renamed"}


def test_a_rename_by_hand_is_undone_like_any_other_edit(db):
    sync(db, job("a"))
    db.execute("update wake.jobs set name = 'z'")

    assert sync(db, job("a")) == [("a", "renamed", 'was "z"')]


def test_a_swap_of_two_names_can_be_rolled_back_step_by_step(db):
    swap = [
        [job("a"), job("b")],
        [job("spare", was="a"), job("b")],
        [job("spare"), job("a", was="b")],
        [job("b", was="spare"), job("a")],
    ]
    seen = []
    for jobs in swap:
        sync(db, *jobs)
        seen.append(ids(db))

    for jobs, expected in zip(reversed(swap), reversed(seen), strict=True):
        sync(db, *jobs)
        assert ids(db) == expected


def test_steps_follow_a_job_that_is_renamed_back_during_a_pass(db, clock):
    older = [job("etl"), job("orders", after=["etl"]), job("report", after=["orders"])]
    sync(db, *older)
    step(db, "outsider", "orders")
    sync(db, job("load", was="etl"), job("sales", was="orders", after=["load"]), job("report", after=["sales"]))
    db.execute("select wake.requeue('load')")
    db.sweep()

    assert actions(sync(db, *older)) == {"etl": "renamed", "orders": "renamed", "report": "unchanged"}
    first, *rest = drain(db)
    assert (first, sorted(rest), problems(db)) == ("orders", ["outsider", "report"], [])


def test_an_old_name_makes_a_new_job_while_the_list_still_has_the_renamed_one(db):
    sync(db, job("b", was="a"))

    assert actions(sync(db, job("a"), job("b"))) == {"a": "created", "b": "unchanged"}
    assert "both names exist" in refusal(db, job("b", was="a"))


def test_of_two_old_names_in_one_list_the_later_keeps_the_job(db):
    for release in RELEASES:
        sync(db, release)

    assert actions(sync(db, job("a"), job("b"))) == {"a": "created", "b": "renamed"}


def test_an_old_name_reaches_no_job_of_another_source_or_owner(db, member):
    alice, bob = member("write"), member("write")
    sync(alice, job("b", was="a"))

    assert actions(sync(alice, job("a"), source="other", dry_run=True)) == {"a": "created"}
    assert actions(sync(bob, job("a"), dry_run=True)) == {"a": "created"}
    with pytest.raises(errors.InsufficientPrivilege, match="names of job"):
        bob.execute("update wake._listed_names set names = '{z}'")
    assert actions(sync(alice, job("a"))) == {"a": "renamed"}


def test_a_removed_job_leaves_no_names_behind(db):
    sync(db, job("b", was="a"))
    sync(db)

    assert db.rows("table wake._listed_names") == []
    assert actions(sync(db, job("a"))) == {"a": "created"}


def test_the_upgrade_learns_the_names_of_the_jobs_that_have_a_source(db):
    db.insert(name="a", schedule="@daily", source="app")
    for _ in range(2):
        db.execute("delete from wake._yoyo_migration where migration_id ~ '0008'")
        library.migrate(db.dsn)
    db.execute("update wake.jobs set name = 'z'")

    assert actions(sync(db, job("a"))) == {"a": "renamed"}
