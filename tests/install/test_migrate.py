"""`pgwake migrate`, stock yoyo, and removal."""

import re
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from pgwake.database import connection
from pgwake.errors import Error
from pgwake.install import schema
from pgwake.install.migrate import check, migrate
from support.database import eventually
from support.installs import dump, give_public_everything_new, later_release, open_to_public, psql
from support.processes import PGWAKE

DOCS = Path(__file__).parents[2] / "docs/installing.md"
MIGRATIONS = [file.stem for file in schema.migration_files()]


def install(dsn, **options):
    with connection.connect(dsn) as conn:
        return migrate(conn, **options)


def schemas(db):
    return db.column("select nspname from pg_namespace where nspname in ('wake', 'cron') order by 1")


def waiting(db):
    return db.value(
        "select count(*) from pg_stat_activity where datname = current_database() and wait_event = 'advisory'"
    )


def yoyo_url(db, **more):
    parameters = conninfo_to_dict(db.dsn)
    return f"postgresql+psycopg:///{parameters.pop('dbname')}?{urlencode(parameters | more)}"


def yoyo(folder, *arguments):
    return subprocess.run([PGWAKE.with_name("yoyo"), *arguments], cwd=folder, capture_output=True, text=True)


def documented_yoyo(db):
    [arguments] = re.findall(r"(?m)^yoyo (.*)$", DOCS.read_text())
    url = yoyo_url(db, schema="wake")
    return yoyo(schema.ROOT, *(url if "?schema=wake" in word else word for word in arguments.split()))


def test_a_role_with_only_create_on_the_database_installs_and_schedules(new_db, role, pgwake):
    empty, owner = new_db(), role()
    empty.execute(f"grant create on database {empty.conn.info.dbname} to {owner}")

    result = pgwake("migrate", "--pg-cron", "--dsn", empty.dsn_for(owner))

    assert result.returncode == 0, result.stderr
    assert f"Applied {MIGRATIONS[0]}." in result.stdout
    assert empty.connect(owner).value("select wake.schedule('a', '@daily', 'select 1')") == 1


def test_a_role_without_create_is_told_so_in_one_line(new_db, role, pgwake):
    empty = new_db()
    result = pgwake("migrate", "--dsn", empty.dsn_for(role()))
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "permission denied for database" in result.stderr


def test_migrating_again_changes_nothing(db, member):
    member("write").insert(name="kept", schedule="@daily")
    before = dump(db), db.rows("select * from wake.jobs")

    assert install(db.dsn) == []
    assert (dump(db), db.rows("select * from wake.jobs")) == before


def test_a_failure_in_the_last_step_leaves_nothing(new_db, monkeypatch, tmp_path):
    empty = new_db()
    later_release(monkeypatch, tmp_path, function="select no_such_column")

    with pytest.raises(psycopg.errors.UndefinedColumn):
        install(empty.dsn)
    assert schemas(empty) == []


def test_a_migration_killed_halfway_leaves_nothing_and_the_next_one_works(new_db, pgwake):
    empty = new_db()
    empty.execute("""
        create function stall() returns event_trigger language plpgsql as 'begin perform pg_advisory_xact_lock(1); end';
        create event trigger stall on ddl_command_end when tag in ('CREATE TRIGGER') execute function stall();
        select pg_advisory_lock(1)""")
    victim = pgwake.start("migrate", "--dsn", empty.dsn)
    eventually(lambda: waiting(empty))

    victim.popen.kill()
    victim.wait()
    empty.execute("select pg_advisory_unlock(1)")

    assert schemas(empty) == []
    assert install(empty.dsn) == MIGRATIONS
    assert empty.rows("select * from wake.yoyo_lock") == []


def test_four_at_once_all_succeed_and_one_applies(new_db, pgwake):
    empty = new_db()
    empty.execute(f"alter database {empty.conn.info.dbname} set default_transaction_isolation = serializable")
    empty.execute("select pg_advisory_lock(x'77616b65'::int, 0)")
    four = [pgwake.start("migrate", "--pg-cron", "--dsn", empty.dsn) for _ in range(4)]
    eventually(lambda: waiting(empty) == 4, 60)

    empty.execute("select pg_advisory_unlock_all()")

    assert [process.wait(60) for process in four] == [0] * 4
    assert sum("Applied" in process.log for process in four) == 1
    assert empty.column("select migration_id from wake._yoyo_migration order by 1") == MIGRATIONS


def test_an_applications_own_yoyo_is_neither_read_nor_written(new_db, tmp_path):
    app = new_db()
    (tmp_path / f"{MIGRATIONS[0]}.sql").write_text("create table orders ();")
    assert yoyo(tmp_path, "apply", "--batch", "--database", yoyo_url(app), ".").returncode == 0
    app.execute("insert into public.yoyo_lock values (1, now(), 1)")
    before = app.rows("select * from public._yoyo_migration")

    assert install(app.dsn) == MIGRATIONS

    assert app.rows("select * from public._yoyo_migration") == before
    assert app.rows("delete from public.yoyo_lock returning pid") == [(1,)]
    (tmp_path / "more.sql").write_text("create table invoices ();")
    assert yoyo(tmp_path, "apply", "--batch", "--database", yoyo_url(app), ".").returncode == 0
    assert app.column("select migration_id from wake._yoyo_migration order by 1") == MIGRATIONS


@pytest.mark.parametrize("options", [[], ["--check"]])
def test_a_newer_database_is_refused_and_left_alone(db, pgwake, monkeypatch, tmp_path, options):
    later_release(monkeypatch, tmp_path)
    assert install(db.dsn) == ["pgwake_9000_later"]
    before = dump(db)

    result = pgwake("migrate", *options)

    assert result.returncode == 1
    assert "newer than this pgwake: it has pgwake_9000_later" in result.stderr
    assert dump(db) == before


def test_public_gets_nothing_even_from_default_privileges(new_db, monkeypatch, tmp_path):
    generous = new_db()
    give_public_everything_new(generous)

    install(generous.dsn, pg_cron=True)
    later_release(monkeypatch, tmp_path)
    install(generous.dsn)

    assert open_to_public(generous, "wake") == open_to_public(generous, "cron") == []


def test_a_superusers_upgrade_leaves_everything_with_the_installer(db, installer, monkeypatch, tmp_path):
    later_release(monkeypatch, tmp_path)
    install(db.dsn)

    owners = "select distinct proowner::regrole::text from pg_proc where pronamespace = 'wake'::regnamespace"
    assert db.column(owners) == [installer]
    assert install(db.dsn_for(installer)) == []


def test_another_role_is_told_who_may_migrate(db, installer, member, pgwake):
    result = pgwake("migrate", "--dsn", member("run").dsn)
    assert result.returncode == 1
    assert f'installed by role "{installer}"' in result.stderr


def test_check_passes_for_a_reader_when_nothing_is_pending(member, pgwake):
    assert pgwake("migrate", "--check", "--dsn", member("read").dsn).returncode == 0


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ("drop schema wake cascade", [], "not installed"),
        ("comment on table wake._yoyo_version is 'pgwake sql 0'", [], "not this version's"),
        ("create or replace function wake.now() returns timestamptz return now()", [], "has been replaced"),
        ("select", ["--pg-cron"], "schema cron is not installed"),
    ],
)
def test_check_fails_and_changes_nothing_when_something_is_pending(db, pgwake, change, options, message):
    db.execute(change)
    before = schemas(db)

    result = pgwake("migrate", "--check", *options)

    assert result.returncode == 1
    assert message in result.stderr
    assert schemas(db) == before


def test_check_names_a_pending_migration(db, monkeypatch, tmp_path):
    later_release(monkeypatch, tmp_path)
    with connection.connect(db.dsn) as conn, pytest.raises(Error, match="lacks pgwake_9000_later"):
        check(conn)


def test_stock_yoyo_installs_the_same_schema_and_the_same_bookkeeping(new_db, pgwake):
    ours, stock = new_db(), new_db()
    install(ours.dsn)
    stock.execute("create schema wake")

    result = documented_yoyo(stock)

    assert result.returncode == 0, result.stderr
    assert dump(stock) == dump(ours)
    assert pgwake("migrate", "--check", "--dsn", stock.dsn).returncode == 0


def test_stock_yoyo_upgrades_what_migrate_installed_and_reloads_schema_cron(new_db, monkeypatch, tmp_path):
    mixed = new_db()
    install(mixed.dsn, pg_cron=True)
    mixed.execute("drop function cron.alter_job")
    later_release(monkeypatch, tmp_path)

    result = documented_yoyo(mixed)

    assert result.returncode == 0, result.stderr
    assert mixed.rows("select later, wake._later(), to_regproc('cron.alter_job')::text from wake.settings") == [
        (7, "later", "cron.alter_job")
    ]


def test_stock_yoyo_without_the_schema_parameter_is_told_to_add_it(new_db):
    empty = new_db()
    result = yoyo(schema.ROOT, "apply", "--batch", "--database", yoyo_url(empty), "migrations")
    assert result.returncode != 0
    assert "?schema=wake" in result.stderr


def test_the_documented_removal_leaves_nothing_behind(new_db, role):
    removed, user = new_db(), role()
    objects = (
        "select count(*) from pg_class union all select count(*) from pg_proc union all select count(*) from pg_type"
    )
    before = removed.rows(objects)
    install(removed.dsn, pg_cron=True)
    removed.execute("select wake.grant_access(%s, 'run'), cron.schedule('@daily', 'select 1')", user)
    removal = re.findall(r"(?s)```sql\n(.*?)```", DOCS.read_text().partition("## Removing")[2])

    assert psql(removed.dsn, "".join(removal)).returncode == 0

    assert (schemas(removed), removed.rows(objects)) == ([], before)
    removed.execute(f"drop role {user}")
    assert install(removed.dsn) == MIGRATIONS


def test_a_load_drops_obsolete_internals_but_nothing_that_a_user_made_or_needs(db, installer):
    db.connect(installer).execute("""
        create function wake._obsolete() returns int return 1;
        create view wake._obsolete_view as select wake._obsolete();
        create function wake._obsolete_caller() returns int return (table wake._obsolete_view);
        create function wake._quote(obsolete_signature int) returns int return 1;
        create function wake._under_a_view() returns int return 1;
        create function wake.installers_own() returns int return 1""")
    db.execute("create view mine as select wake._under_a_view(); create function wake._anothers() returns int return 1")

    install(db.dsn)

    assert db.column(
        """select proname from pg_proc
           where pronamespace = 'wake'::regnamespace and prorettype = 'int'::regtype
             and (proname ~ 'obsolete|_quote|_under_a_view|installers_own|_anothers') order by 1"""
    ) == ["_anothers", "_under_a_view", "installers_own"]
    assert db.rows("select to_regclass('wake._obsolete_view'), * from mine") == [(None, 1)]


def test_a_role_that_may_not_create_the_schema_is_told_the_grant(new_db, role):
    db, name = new_db(), role()
    conn = db.connect(name).conn
    with pytest.raises(Error, match=f"grant create on database .* to {name};") as refusal:
        migrate(conn)

    db.execute(str(refusal.value).partition("run: ")[2])

    assert migrate(conn)
