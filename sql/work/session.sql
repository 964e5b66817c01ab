-- Under wake.work, jobs share the caller's session. This is how what one of them did to it is taken back.

-- The names of PostgreSQL's own settings that a job could change. Reading pg_settings is slow, so a sweep does it once.
create or replace function wake._session_setting_names() returns text[]
language sql stable
return array(select name from pg_catalog.pg_settings
             where context in ('user', 'superuser')
               and name not in ('transaction_read_only', 'transaction_isolation', 'search_path'));

-- PostgreSQL cannot list custom settings, such as app.tenant. So this adds every dotted name in some code to those that
-- are known. It adds '*' if the code builds statements or names, and so might set any.
create or replace function wake._with_setting_names(known text[], code text) returns text[]
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  code := translate(code, '"', '');
  return array(
    select unnest(known)
    union select lower(word[1]) from regexp_matches(code, E'[[:alpha:]_][\\w$]*(?:\\.[\\w$]+)+', 'g') word
    union select '*' where code ~* E'\\mexecute\\M|set_config\\s*\\((?!\\s*''[\\w$.]+''\\s*,)');
end
$$;

-- The same for all that a command can call or set off.
create or replace function wake._setting_names_in_database() returns text[]
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return wake._with_setting_names('{wake.notify}', string_agg(code, E'\n')) from (
    select coalesce(pg_get_function_sqlbody(p.oid), p.prosrc) from pg_proc p
    where p.oid >= 16384 and p.pronamespace <> 'wake'::regnamespace and p.proname !~ '^_pgwake_'
    union all
    select concat(pg_get_expr(polqual, polrelid), ' ', pg_get_expr(polwithcheck, polrelid)) from pg_policy
  ) stored (code) where code ~* 'set|execute';
end
$$;

-- The values of these settings now. One that is not set counts as empty.
create or replace function wake._settings_now(names text[]) returns text[]
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return array(select coalesce(current_setting(name, true), '') from unnest(names) name);
end
$$;

-- For each thing in the session that outlasts a transaction, the statement that removes it.
-- PL/pgSQL keeps its plan, where a SQL function would be planned again for each job (the benchmark "bursts").
create or replace function wake._session_contents() returns text[]
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return array(
    select format('deallocate %I', name) from pg_catalog.pg_prepared_statements where from_sql
    union all
    select format('close %I', name) from pg_catalog.pg_cursors where is_holdable
    union all
    select format('unlisten %I', channel) from pg_catalog.pg_listening_channels() channel
    union all
    select format('select pg_advisory_unlock%s(%s)', case when mode = 'ShareLock' then '_shared' end,
                  case when objsubid = 1 then ((classid::bigint << 32) | objid::bigint)::text
                       else classid::int::text || ', ' || objid::int::text end)
    from pg_catalog.pg_locks where locktype = 'advisory' and pid = pg_catalog.pg_backend_pid()
    union all
    select format('drop %s if exists %s cascade', replace(object.type, 'statistics object', 'statistics'),
                  object.identity)
    from pg_catalog.pg_depend, pg_catalog.pg_identify_object(classid, objid, 0) object
    where refclassid = 'pg_catalog.pg_namespace'::regclass and refobjid = pg_catalog.pg_my_temp_schema()
      and refobjid <> 0);
end
$$;

-- Removes all that the session did not have before. A rollback leaves some of it too, and a LISTEN shows only once it
-- is committed, so this comes after each job's transaction.
create or replace function wake._restore_session(before text[]) returns void
language plpgsql set search_path = pg_catalog, pg_temp set client_min_messages = warning as $$
declare
  statements text[];
  statement text;
begin
  discard sequences;
  for round in 1..10000 loop  -- an advisory lock must be released as often as it was taken
    statements := array(select s from unnest(wake._session_contents()) s where s <> all(before));
    exit when statements = '{}';
    foreach statement in array statements loop
      execute statement;
    end loop;
  end loop;
end
$$;
