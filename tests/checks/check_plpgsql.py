"""plpgsql_check over every function. CI names this file, on a server that has the extension."""

FINDINGS = """
    select p.oid::regprocedure::text as routine, c.lineno, c.level, c.message, c.detail
    from pg_proc p
    left join lateral (select tgrelid from pg_trigger where tgfoid = p.oid limit 1) trigger on true
    cross join plpgsql_check_function_tb(p.oid, coalesce(tgrelid, 0), fatal_errors => false, extra_warnings => false) c
    where p.pronamespace::regnamespace::text in ('wake', 'cron')
      and p.prolang = (select oid from pg_language where lanname = 'plpgsql')
      -- This one is there to cast text to a type that only its caller knows.
      and not (p.proname = '_key_value' and c.message ~ 'different type')"""


def test_plpgsql_check_finds_nothing(new_db, pgwake):
    db = new_db()
    assert pgwake("migrate", "--pg-cron", "--dsn", db.dsn).returncode == 0
    db.execute("create extension plpgsql_check")
    assert not (findings := db.rows(FINDINGS)), "\n".join(map(str, findings))

    db.execute("create function wake.broken() returns void language plpgsql as 'begin perform no_such_column; end'")
    assert [finding.routine for finding in db.rows(FINDINGS)] == ["wake.broken()"]
