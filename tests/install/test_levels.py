"""A role's level of access lasts through upgrades, stays with that role, and ends when it is taken away."""

import pytest

from pgwake.database import connection
from pgwake.install.migrate import migrate
from support.installs import level_in_effect, open_to_public


def load(db):
    with connection.connect(db.dsn) as conn:
        migrate(conn)


def upgrade(db):
    """A load in which the routines that each level needs are new, so that nobody has a grant on them yet."""
    db.execute("""
        drop function wake.scan, wake.finish;
        alter function wake._job_id rename to _former_job_id;
        alter function wake._succeed rename to _former_succeed""")
    load(db)


@pytest.fixture
def holder(db, role):
    """Makes a role with a level."""

    def make(level):
        name = role(level, "nologin")
        db.execute("select wake.grant_access(%s, %s)", name, level)
        return name

    return make


@pytest.fixture
def rename(db, role):
    """Renames a role, and returns its new name."""

    def give_a_new_name(old):
        new = role("renamed")  # the fixture drops this name in the end
        db.execute(f"drop role {new}; alter role {old} rename to {new}")
        return new

    return give_a_new_name


def test_each_role_has_its_level_on_the_routines_that_an_upgrade_adds(db, holder):
    roles = [holder(level) for level in ("read", "write", "run")]

    upgrade(db)

    assert [level_in_effect(db, name) for name in roles] == ["read", "write", "run"]
    assert open_to_public(db, "wake") == []


def test_a_level_is_lowered_only_by_revoking_it_first(db, holder):
    kept, lowered, revoked = holder("run"), holder("run"), holder("run")
    db.execute("select wake.revoke_access(unnest(%s::name[]))", [lowered, revoked])
    db.execute("select wake.grant_access(unnest(%s::name[]), 'read')", [kept, lowered])

    upgrade(db)

    assert [level_in_effect(db, name) for name in (kept, lowered, revoked)] == ["run", "read", None]


def test_a_renamed_role_keeps_its_level(db, holder, rename):
    plain, granted_again = rename(holder("write")), rename(holder("run"))
    db.execute("select wake.grant_access(%s, 'read')", granted_again)

    upgrade(db)

    assert [level_in_effect(db, name) for name in (plain, granted_again)] == ["write", "run"]


@pytest.mark.parametrize(
    ("grant", "level"),
    [("select", None), ("grant usage on schema wake to {}", None), ("select wake.grant_access('{}', 'read')", "read")],
    ids=["nothing", "the schema", "a lower level"],
)
def test_a_new_role_does_not_inherit_the_level_of_one_that_had_its_name(db, holder, rename, grant, level):
    dropped, moved = holder("run"), holder("run")
    db.execute(f"drop owned by {dropped}; drop role {dropped}")
    renamed = rename(moved)
    for name in (dropped, moved):
        db.execute(f"create role {name}; {grant.format(name)}")

    upgrade(db)

    assert [level_in_effect(db, name) for name in (dropped, moved, renamed)] == [level, level, "run"]


def test_a_dropped_role_does_not_stop_an_upgrade(db, holder):
    dropped, kept = holder("write"), holder("write")
    db.execute(f"drop owned by {dropped}; drop role {dropped}")

    upgrade(db)

    assert db.rows("select role, level from wake._access") == [(kept, "write")]


@pytest.mark.parametrize("revoke", ["revoke usage on schema wake from {}", "drop owned by {}"])
def test_a_role_that_was_shut_out_by_hand_stays_out(db, holder, revoke):
    shut_out, kept = holder("run"), holder("run")
    db.execute(revoke.format(shut_out))

    upgrade(db)

    assert [level_in_effect(db, name) for name in (shut_out, kept)] == [None, "run"]


def test_a_single_privilege_that_was_revoked_by_hand_comes_back_with_the_level(db, holder):
    writer = holder("write")
    db.execute(f"revoke execute on function wake.finish from {writer}")
    assert level_in_effect(db, writer) == "read"

    load(db)

    assert level_in_effect(db, writer) == "write"


def test_a_grant_made_by_hand_is_kept_and_does_not_become_a_level(db, role):
    analyst = role("analyst")
    db.execute(f"grant usage on schema wake to {analyst}; grant select on wake.due to {analyst}")
    db.execute(f"grant execute on function wake._due to {analyst}")

    load(db)

    assert db.connect(analyst).rows("table wake.due") == []
    assert level_in_effect(db, analyst) is None
