"""A load replaces routines and views of any earlier shape, and moves their grants and their users to the new ones."""

import psycopg
import pytest

from pgwake.database import connection
from pgwake.install.migrate import migrate

EARLIER_ENQUEUE = """
drop function wake.enqueue;
create function wake.enqueue(command text, at timestamptz default null) returns bigint language sql return -1"""
USERS_OBJECTS = """
create view adds with (security_barrier) as select wake.enqueue('select 1', at => '2100-01-01') as id;
create function add() returns bigint begin atomic select wake.enqueue('select 2'); end;
create table orders (job_id bigint default wake.enqueue('select 3'));
create table mails (id int);
create rule mail as on insert to mails do also select wake.enqueue('select 4')"""


def load(db):
    with connection.connect(db.dsn) as conn:
        migrate(conn)


def leftovers(db):
    return db.column("""select proname from pg_proc where proname ~ '^_replaced'
                        union all select relname from pg_class where relname ~ '^_replaced'""")


@pytest.fixture
def as_installer(db, installer):
    db.execute(f"grant create on schema public to {installer}")
    return db.connect(installer)


@pytest.fixture
def app(db, member):
    writer = member("write")
    db.execute(f"grant create on schema public to {writer.role}")
    return writer


def test_internal_routines_and_views_may_have_had_any_shape(db, as_installer):
    as_installer.execute("""
        alter view wake._waiting rename column kind to sort;
        alter view wake._committed rename column output to words;
        drop function wake._lock_soon, wake._scan;
        create function wake._lock_soon(ids bigint[]) returns text language sql return 'another result';
        create function wake._quote(value text, longest int default 1) returns text language sql return 'ambiguous';
        create function wake._scan(runner text) returns int language sql return 1""")

    load(as_installer)

    job = db.insert(name="a")
    assert (len(db.sweep()), job.runs[0].status, leftovers(db)) == (1, "succeeded", [])
    assert '"a"' in db.value("select wake.why('a')")


@pytest.mark.parametrize("whose", ["the installer's", "another role's, for a superuser"])
def test_users_objects_are_bound_to_the_new_signature_and_grants_follow(db, as_installer, app, role, whose):
    analyst, owner = role(), as_installer if whose == "the installer's" else app
    as_installer.execute(f"{EARLIER_ENQUEUE}; grant execute on function wake.enqueue to {analyst} with grant option")
    owner.execute(USERS_OBJECTS)

    load(as_installer if owner is as_installer else db)

    owner.execute("table adds; select add(); insert into orders default values; insert into mails values (1)")
    assert db.column("select command from wake.jobs order by id") == [f"select {n}" for n in (1, 2, 3, 4)]
    assert db.value("select reloptions from pg_class where relname = 'adds'") == ["security_barrier=true"]
    assert db.value("select has_function_privilege(%s, 'wake.enqueue'::regproc, 'execute with grant option')", analyst)
    assert db.value("select count(distinct proowner) from pg_proc where pronamespace = 'wake'::regnamespace") == 1
    assert leftovers(db) == []


@pytest.mark.parametrize("case", ["another role's view", "a materialized view", "a view on a kept signature"])
def test_what_cannot_be_bound_refuses_the_load_and_names_the_statement_that_mends_it(db, as_installer, app, case):
    name, kind = "enqueue", "materialized view" if "materialized" in case else "view"
    if "kept" in case:
        name = "_released_enqueue"
        as_installer.execute(f"create function wake.{name}(command text) returns bigint language sql return -1")
        as_installer.execute("delete from wake._yoyo_migration where migration_id ~ '0008'")
    else:
        as_installer.execute(EARLIER_ENQUEUE)
    app.execute(f"create {kind} adds as select wake.{name}('select 1') as id")

    with pytest.raises(psycopg.errors.DependentObjectsStillExist, match=f"^{kind} public.adds uses") as refusal:
        load(as_installer)
    assert (app.column("table adds"), leftovers(db)) == ([-1], [])

    (db if case == "another role's view" else app).execute(refusal.value.diag.message_hint.partition(": ")[2])
    load(as_installer)
    assert "materialized" in case or db.column("table adds") == [1]
