"""pgwake's code never uses a type, a function or an operator that its caller has defined under a built-in name."""

import pytest
from psycopg.errors import RaiseException

from pgwake.database import connection
from pgwake.install.migrate import migrate

# A routine needs no pin if only a pinned one can reach it: no level may execute it, and no trigger or view calls it.
UNPINNED = """
select oid::regproc::text from pg_proc p
where pronamespace in ('wake'::regnamespace, 'cron'::regnamespace) and prosqlbody is null
  and ('search_path=pg_catalog, pg_temp' = any(proconfig)) is not true
  and (prosecdef or has_function_privilege(%s, oid, 'execute') or pronamespace = 'cron'::regnamespace
       or not starts_with(proname, '_') or prorettype = 'trigger'::regtype
       or exists (select from pg_depend where refclassid = p.tableoid and refobjid = p.oid))
order by 1
"""

# Fills schema "own" with stand-ins for the built-in types, for the common operators, and for each built-in function
# that wake.work or wake._execute names. Using any of them raises an error.
STAND_INS = """
create schema own;
grant usage on schema own to public;
create function own.complain() returns boolean language plpgsql as $$ begin raise 'a stand-in was used'; end $$;
do $do$
declare
  body constant text := $$language plpgsql as 'begin perform own.complain(); end'$$;
  common constant regtype[] := '{text,name,int4,int8,oid}';
  source constant text := (select string_agg(prosrc, ' ') from pg_proc
                           where oid in ('wake.work'::regproc, 'wake._execute'::regproc));
  statement text;
begin
  for statement in
    select format('create domain own.%1$I as pg_catalog.%1$I check (own.complain())', typname) from pg_type
    where typnamespace = 'pg_catalog'::regnamespace and typtype = 'b' and typcategory in ('B', 'D', 'N', 'S', 'T', 'U')
    union all
    select format('create function own.%I(%s) returns %s %s', proname, oidvectortypes(proargtypes),
                  prorettype::regtype, body)
    from pg_proc
    where pronamespace = 'pg_catalog'::regnamespace and prokind = 'f' and strpos(source, proname || '(') > 0
      and not exists (select from pg_type where oid = any(proargtypes || prorettype) and typtype = 'p')
    union all
    select format('create function own.operator_%1$s(%2$s, %3$s) returns %4$s %5$s;'
                  'create operator own.%6$s (leftarg = %2$s, rightarg = %3$s, function = own.operator_%1$s)',
                  oid, oprleft::regtype, oprright::regtype, oprresult::regtype, body, oprname)
    from pg_operator where oprleft = any(common) and oprright = oprleft
  loop
    execute statement;
  end loop;
end
$do$;
"""


def test_every_routine_pins_its_search_path_or_is_bound_when_it_is_loaded(new_db, role):
    db = new_db()
    with connection.connect(db.dsn) as conn:
        migrate(conn, pg_cron=True)
    runner = role("run")
    db.execute("select wake.grant_access(%s, 'run')", runner)
    assert db.column(UNPINNED, runner) == ["wake.work"]  # a procedure that commits cannot have a setting of its own

    db.execute("create function cron._careless() returns text language sql as 'select null::text'")
    db.execute(f"grant execute on function wake._claim to {runner}")
    assert db.column(UNPINNED, runner) == ["cron._careless", "wake._claim", "wake.work"]


def test_a_readers_temporary_type_is_never_used_with_the_installers_rights(db, clock, member):
    db.insert(schedule="@daily", next_due_at=clock.now)
    reader = member("read")
    reader.execute("""
        create function pg_temp.announce() returns boolean language plpgsql as
          $$ begin raise notice 'used by %', current_user; return true; end $$;
        create domain pg_temp.text as pg_catalog.text check (pg_temp.announce())""")

    reader.execute("select wake._slot_after('@daily', 'UTC', now(), null)")
    assert reader.value("select count(*) from wake.due") == 1
    assert reader.notices == []

    reader.execute("select 'a value of its own'::text")
    assert reader.notices == [f"used by {reader.role} None"]


def test_the_public_interface_works_under_a_search_path_that_hides_the_built_in_names(db, member):
    db.execute(STAND_INS)
    caller = member("run")
    caller.execute("set search_path = own, pg_catalog")

    caller.execute("""
        select wake.schedule('a', '*/5 9 L * 5#2', 'select 1', timezone => 'Asia/Tokyo'), wake.enqueue('select 1');
        select wake.pause('a'), wake.resume('a'), wake.requeue('a'), wake.why('a'), wake.next_slots('every 90 seconds');
        table wake.due; table wake.job_status; table wake.problems; table wake.runs; select wake.metrics();
        select wake.scan('test'); select wake.heartbeat('{1}'), wake.finish(1, 'no'), wake.hand_back('{2}', 'a deploy');
        select wake.next_scan_in(), wake.adopt(), wake.recover(), wake.cancel('a'), wake.unschedule('a')""")

    assert db.column("select status from wake.runs order by id") == ["failed", "lost"]
    with pytest.raises(RaiseException, match="a stand-in was used"):
        caller.execute("select 1 = 1")


def test_wake_work_ignores_the_callers_search_path_but_gives_it_to_the_jobs(db, member):
    db.execute(STAND_INS)
    db.execute("create table own.done (); grant all on own.done to public")
    writer = member("write")
    plain = writer.insert(command="insert into done default values")
    left = writer.insert(command="vacuum")
    with_a_type = writer.insert(command="select 'a'::text")
    with_an_operator = writer.insert(command="select 1 - 1")
    with_a_function = writer.insert(command="select current_setting('role')")
    writer.execute("set search_path = own, pg_catalog")

    writer.execute("call wake.work(10)")

    assert (plain.status, db.value("select count(*) from own.done"), left.runs) == ("succeeded", 1, [])
    for job in (with_a_type, with_an_operator, with_a_function):
        assert job.last_error == "a stand-in was used (SQLSTATE P0001)"
    assert writer.value("show search_path") == "own, pg_catalog"
