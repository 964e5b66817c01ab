"""`pgwake sql`: one script for any pipeline."""

import subprocess

import pytest

from pgwake.database import connection
from pgwake.install.migrate import migrate
from pgwake.install.script import script
from support.installs import dump, give_public_everything_new, later_release, open_to_public, psql
from support.processes import PGWAKE

ALEMBIC_ENV = """
import psycopg
from alembic import context
from sqlalchemy import create_engine

with create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect({dsn!r})).connect() as connection:
    context.configure(connection=connection)
    with context.begin_transaction():
        context.run_migrations()
"""
ALEMBIC_REVISION = """
from pathlib import Path
from alembic import op

revision, down_revision = "1", None

def upgrade():
    op.execute(Path(__file__).with_name("pgwake.sql").read_text())
    op.execute("create table afterwards ()")
"""


def migrated(db, **options):
    with connection.connect(db.dsn) as conn:
        migrate(conn, **options)
    return db


def run(db, text):
    result = psql(db.dsn, text)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("options", [[], ["--pg-cron"]])
def test_the_script_needs_no_connection_and_leaves_what_migrate_leaves_however_often_it_runs(new_db, pgwake, options):
    printed = pgwake("sql", *options, env={"PGWAKE_DSN": "not a connection string"})
    expected, scripted = dump(migrated(new_db(), pg_cron=bool(options))), new_db()

    for _ in range(2):
        run(scripted, printed.stdout)
        assert dump(scripted) == expected


def test_the_script_is_a_single_statement_in_ascii(new_db):
    text = script(pg_cron=True)
    assert text.isascii()
    assert new_db().conn.execute(text, prepare=True, binary=True).statusmessage == "DO"


def test_an_upgrade_keeps_jobs_grants_and_views_and_matches_a_fresh_install(new_db, role, monkeypatch, tmp_path):
    old, writer, analyst = migrated(new_db(), pg_cron=True), role(), role()
    users_own = f"""
        select wake.grant_access('{writer}', 'write');
        grant select on wake.runs, cron.job to {analyst};
        create view public.mine as select jobname, wake.next_slot(schedule) from cron.job, wake.settings;
        create view public.my_runs as select * from wake.runs"""
    old.execute(users_own)
    old.execute("select cron.schedule('kept', '@daily', 'select 1'); drop function cron.alter_job")
    later_release(monkeypatch, tmp_path)

    run(old, script())

    fresh = migrated(new_db(), pg_cron=True)
    fresh.execute(users_own)
    assert dump(old) == dump(fresh)
    assert (old.column("select jobname from mine"), old.rows("table my_runs")) == (["kept"], [])
    assert old.connect(writer).value("select wake._later()") == "later"


def test_a_failure_leaves_nothing_though_psql_has_no_transaction(new_db, monkeypatch, tmp_path):
    empty = new_db()
    later_release(monkeypatch, tmp_path, function="select no_such_column")

    assert "no_such_column" in psql(empty.dsn, script(), "-v", "ON_ERROR_STOP=0").stderr
    assert empty.value("select to_regnamespace('wake')") is None


def test_the_script_rolls_back_with_the_callers_transaction(new_db):
    assert run(new_db(), f"begin; {script()} rollback; select to_regnamespace('wake') is null") == "t\n"


def test_the_callers_settings_are_left_alone(db):
    show = "select current_user, md5(string_agg(name || setting, ',')) from pg_settings where name !~ '^plpgsql';"
    before, during, after = run(
        db, f"set search_path = app, public; set lock_timeout = '7s'; {show} begin; {script()} {show} commit; {show}"
    ).splitlines()
    assert before == during == after


def test_a_newer_database_is_refused(db, monkeypatch, tmp_path):
    older = script()
    later_release(monkeypatch, tmp_path)
    before = dump(migrated(db))

    assert 'newer than this script: it has "pgwake_9000_later"' in psql(db.dsn, older).stderr
    assert dump(db) == before


def test_a_role_with_only_create_can_run_it_and_public_gets_nothing(new_db, role):
    empty, owner = new_db(), role()
    empty.execute(f"grant create on database {empty.conn.info.dbname} to {owner}")
    as_owner = empty.connect(owner)
    give_public_everything_new(as_owner)

    run(as_owner, script(pg_cron=True))

    assert open_to_public(empty, "wake") == open_to_public(empty, "cron") == []


def test_a_real_alembic_migration_leaves_the_same_schema(new_db, monkeypatch, tmp_path):
    app = new_db()
    later_release(monkeypatch, tmp_path / "release", function=r"select ' :word \:word (?:a) 100% %s %(name)s a::b :$1'")
    (tmp_path / "versions").mkdir()
    (tmp_path / "alembic.ini").write_text("[alembic]\nscript_location = .\n")
    (tmp_path / "env.py").write_text(ALEMBIC_ENV.format(dsn=app.dsn))
    (tmp_path / "versions/1_pgwake.py").write_text(ALEMBIC_REVISION)
    (tmp_path / "versions/pgwake.sql").write_text(script(pg_cron=True))

    result = subprocess.run([PGWAKE.with_name("alembic"), "upgrade", "head"], cwd=tmp_path, capture_output=True)

    assert result.returncode == 0, result.stderr[:3000]
    assert dump(app) == dump(migrated(new_db(), pg_cron=True))
    assert app.rows("select version_num from public.alembic_version left join public.afterwards on true") == [("1",)]
