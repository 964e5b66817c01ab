"""A whole backfill under each migration tool, in that tool's default transaction mode."""

import subprocess
import sys
from urllib.parse import quote, urlencode

import pytest
from psycopg.conninfo import conninfo_to_dict

from support.database import eventually
from support.installs import psql

TABLE = "create table orders (id int primary key, price int not null, qty int not null)"
FIRST = [
    "alter table orders add column total numeric",
    "select wake.in_batches('fill-total', 'orders', 'update orders set total = price * qty where {batch}')",
]
SECOND = [
    "select wake.require('fill-total')",
    "alter table orders alter total set not null",
    "select wake.enqueue('create index concurrently orders_by_total on orders (total)', name => 'index-total')",
]

ALEMBIC_ENV = """
import psycopg
from alembic import context
from sqlalchemy import create_engine

with create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect({dsn!r})).connect() as connection:
    context.configure(connection=connection)
    with context.begin_transaction():
        context.run_migrations()
"""


def python(folder, *arguments):
    return subprocess.run([sys.executable, "-m", *arguments], cwd=folder, capture_output=True, text=True, check=False)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def alembic(folder, dsn, migrations):
    write(folder / "alembic.ini", "[alembic]\nscript_location = .\n")
    write(folder / "env.py", ALEMBIC_ENV.format(dsn=dsn))
    for n, statements in enumerate(migrations):
        text = f"from alembic import op\nrevision, down_revision = 'r{n}', {f'r{n - 1}' if n else None!r}\n"
        write(folder / f"versions/r{n}.py", f"{text}def upgrade():\n    for each in {statements!r}: op.execute(each)\n")
    return python(folder, "alembic", "upgrade", "head")


def django(folder, dsn, migrations):
    options = conninfo_to_dict(dsn)
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname"), "OPTIONS": options}
    write(folder / "settings.py", f"INSTALLED_APPS = ['shop']\nDATABASES = {{'default': {database!r}}}\n")
    write(folder / "shop/__init__.py", "")
    write(folder / "shop/migrations/__init__.py", "")
    for n, statements in enumerate(migrations):
        text = "from django.db import migrations\nclass Migration(migrations.Migration):\n"
        text += f"    dependencies = {[('shop', f'm{n - 1}')] if n else []}\n"
        write(
            folder / f"shop/migrations/m{n}.py",
            f"{text}    operations = [migrations.RunSQL({';'.join(statements)!r})]\n",
        )
    return python(folder, "django", "migrate", "--settings", "settings")


def yoyo(folder, dsn, migrations):
    options = conninfo_to_dict(dsn)
    url = f"postgresql+psycopg:///{options.pop('dbname')}?{urlencode(options, quote_via=quote)}"
    for n, statements in enumerate(migrations):
        write(folder / f"steps/{n}.sql", ";\n".join(statements))
    return python(folder, "yoyo", "apply", "--batch", "--no-config-file", "--database", url, "steps")


def plain_psql(folder, dsn, migrations):
    for n, statements in enumerate(migrations):
        if not (folder / f"{n}.done").exists():
            result = psql(dsn, "\\set ON_ERROR_STOP on\n" + ";\n".join(statements) + ";")
            if result.returncode:
                break
            (folder / f"{n}.done").touch()
    return result


@pytest.fixture(params=[alembic, django, yoyo, plain_psql])
def migrate(request, app, tmp_path):
    return lambda *migrations: request.param(tmp_path, app.dsn, migrations)


@pytest.fixture
def app(db, member):
    app = member("run")
    db.execute(f"grant create on schema public to {app.role}")
    app.execute(TABLE)
    return app


def is_all_done(db):
    return db.value("""
        select attnotnull and (select indisvalid from pg_index where indexrelid = 'orders_by_total'::regclass)
               and not exists (select from orders where total <> price * qty)
        from pg_attribute where attrelid = 'orders'::regclass and attname = 'total'""")


def test_an_empty_database_migrates_in_one_go_with_no_runner(app, migrate, pgwake):
    result = migrate(FIRST, SECOND)
    assert result.returncode == 0, result.stderr

    built = pgwake("wait", "index-total", "--run", "--dsn", app.dsn)
    assert built.returncode == 0, built.stderr
    assert is_all_done(app)


def test_a_large_table_holds_the_second_migration_until_a_runner_has_filled_it(db, app, migrate, pgwake):
    app.execute("insert into orders select n, n, 2 from generate_series(1, 50000) n")
    assert migrate(FIRST).returncode == 0
    too_early = migrate(FIRST, SECOND)
    assert too_early.returncode != 0
    assert 'job "fill-total" is required, but has not succeeded' in too_early.stderr

    pgwake.start("run", "--dsn", app.dsn)
    assert pgwake("wait", "fill-total", "--dsn", app.dsn).returncode == 0
    result = migrate(FIRST, SECOND)
    assert result.returncode == 0, result.stderr
    eventually(lambda: db.value("select status from wake.jobs where name = 'index-total'") == "succeeded")
    assert is_all_done(app)
