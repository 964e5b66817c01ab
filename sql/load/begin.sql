-- The start of a load: it takes the locks, notes what was there before, and defines how each later file is loaded.
--
-- "create or replace" keeps an object's grants, and the calls that are under way. But it cannot change a view's columns
-- or a routine's result, and new parameters make a second routine beside the first. In those cases the old object is
-- renamed out of the way, and load/end.sql moves its grants and its users over to the new one.

-- A migration made this function. Touching it tells load/end.sql that it is still in use.
alter function wake._lock_for_upgrade set search_path = pg_catalog, pg_temp;

do $$
begin
  perform wake._lock_for_upgrade(tables_change => false);

  -- load/end.sql reads this to tell which objects are new.
  perform set_config('wake.loaded_before', array(
    select oid from pg_proc where pronamespace = 'wake'::regnamespace
    union all
    select oid from pg_class where relnamespace = 'wake'::regnamespace and relkind = 'v')::text, true);

  -- A schema-only copy has lost this row.
  insert into wake.settings select where not exists (select from wake.settings);
end
$$;

-- The installer's routines and views in this schema. A load's subtransactions have ids just above its own.
create or replace function wake._objects()
returns table (catalog regclass, id oid, name text, definition text, acl aclitem[], is_loaded boolean)
language sql stable
begin atomic
  select 'pg_proc'::regclass, oid, proname::text, 'routine ' || oid::regprocedure::text, proacl,
         age(xmin) between -100000 and 0
  from pg_catalog.pg_proc where pronamespace = 'wake'::regnamespace and pg_has_role(proowner, 'usage')
  union all
  select 'pg_class'::regclass, c.oid, c.relname::text, 'view ' || c.oid::regclass::text, c.relacl,
         age(r.xmin) between -100000 and 0
  from pg_catalog.pg_class c join pg_catalog.pg_rewrite r on r.ev_class = c.oid and r.rulename = '_RETURN'
  where c.relnamespace = 'wake'::regnamespace and c.relkind = 'v' and pg_has_role(c.relowner, 'usage');
end;

-- Renames the earlier objects of this name, as in _replaced16384_scan.
create or replace procedure wake._put_aside(name text)
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  old record;
begin
  for old in select * from wake._objects() o where o.name = _put_aside.name collate "C" and not o.is_loaded loop
    execute format('alter %s rename to %I', old.definition, format('_replaced%s_%s', old.id, name));
  end loop;
end
$$;

-- Loads one file. Each of its statements starts at the start of a line, where nothing inside a routine does.
create or replace procedure wake._load(file text)
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  defines constant text := E'^create or replace (?:function|procedure|view) wake\\.(\\w+)';
  names constant text[] := array(select match[1] from regexp_matches(file, defines, 'gn') match);
  statement text;
  name text;
begin
  foreach statement in array regexp_split_to_array(file, E'\\n(?=(create or replace|comment on|call|do) )') loop
    name := substring(statement from defines);
    begin
      execute statement;
    exception when invalid_function_definition or invalid_table_definition then
      call wake._put_aside(name);
      execute statement;
    end;
    if name is not null and cardinality(array_positions(names, name)) = 1 then
      call wake._put_aside(name);
    end if;
  end loop;
end
$$;
