r"""`\df+ wake.*` and `\d+ wake.jobs` read as a manual."""

import re
from pathlib import Path

COMMENTS = """
    select proname::text as name, obj_description(oid, 'pg_proc') as comment
    from pg_proc where pronamespace = 'wake'::regnamespace
    union all
    select relname, obj_description(oid, 'pg_class')
    from pg_class where relnamespace = 'wake'::regnamespace and relkind in ('r', 'v') and relname !~ 'yoyo'
    union all
    select attname, col_description(c.oid, attnum)
    from pg_class c join pg_attribute on attrelid = c.oid and attnum > 0 and not attisdropped
    where relnamespace = 'wake'::regnamespace and relkind in ('r', 'v') and relname !~ '^(_|yoyo)'"""


def test_everything_public_has_a_comment(db):
    public = [row for row in db.rows(COMMENTS) if not row.name.startswith("_")]

    assert len(public) > 100
    assert [row.name for row in public if row.comment in (None, "Internal.")] == []


def test_everything_internal_says_so(db):
    assert {row.comment for row in db.rows(COMMENTS) if row.name.startswith("_")} == {"Internal."}


def test_the_sql_reference_names_every_public_routine_and_relation(db):
    reference = (Path(__file__).parents[2] / "docs/sql.md").read_text(encoding="utf-8")
    public = db.column("""
        select proname from pg_proc where pronamespace = 'wake'::regnamespace and proname !~ '^_'
        union select relname from pg_class
        where relnamespace = 'wake'::regnamespace and relkind in ('r', 'v') and relname !~ '^(_|yoyo)'""")

    assert set(public) - set(re.findall(r"wake\.(\w+)", reference)) == set()
