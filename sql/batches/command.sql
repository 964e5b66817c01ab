-- A batch job's command: checking it, and running it for one range. All of this runs as the caller.

-- These two run a user's SQL under the job's search_path. A path of NULL is the one that the session began with.
create or replace function wake._execute_under(path text, statement text, bounds text[]) returns bigint
language plpgsql set search_path = pg_catalog, pg_temp set row_security = off as $$
declare
  row_count bigint;
begin
  perform set_config('search_path', path, true);
  execute statement using bounds;
  get diagnostics row_count = row_count;
  return row_count;
end
$$;

-- The first value that a query gives. A cursor refuses a text of several statements, without running any.
create or replace function wake._ask_under(path text, query text, bounds text[]) returns text
language plpgsql set search_path = pg_catalog, pg_temp set row_security = off as $$
declare
  answer text;
begin
  perform set_config('search_path', path, true);
  for answer in execute query using bounds loop
    exit;
  end loop;
  return answer;
end
$$;

-- The table with its partitions, or with the tables that inherit from it.
create or replace function wake._family_of(relation regclass) returns oid[]
language plpgsql stable set search_path = pg_catalog, pg_temp
set plan_cache_mode = force_generic_plan set enable_seqscan = off set jit = off as $$
begin
  return (
    with recursive family (id) as (
      select relation::oid union select i.inhrelid from family join pg_inherits i on i.inhparent = family.id)
    select array_agg(id) from family);
end
$$;

create or replace function wake._batch_table(plan wake._batch_plan) returns regclass
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  relation regclass;
  label constant text := wake._quote(plan.table_name);
begin
  begin
    relation := wake._ask_under(plan.search_path, 'select pg_catalog.to_regclass($1[1])::pg_catalog.oid',
                                array[plan.table_name])::oid;
  exception
    when invalid_name or syntax_error or feature_not_supported then
      relation := null;
    when invalid_parameter_value then
      perform wake._refuse(format('search_path %s is not a list of schemas', wake._quote(plan.search_path)),
        'Separate their names with commas, or leave it out.');
    when insufficient_privilege then
      raise exception 'role % may not find table %: %', wake._quote(current_user), label, sqlerrm
        using errcode = sqlstate, hint = 'Grant it USAGE on that schema. Or give the job another owner.';
  end;
  if relation is null then
    perform wake._refuse(format('table %s does not exist', label),
      'If it was renamed, call wake.in_batches again with its new name, and retry the job. If it was dropped, '
      'use wake.unschedule.');
  elsif (select relpersistence = 't' from pg_class where oid = relation) then
    perform wake._refuse(format('table %s is temporary, so no runner could see it', label), 'Use an ordinary table.');
  elsif not has_table_privilege(relation, 'select') then  -- wake._apply_batch reads xmin, so columns are not enough
    raise exception 'role % may not walk the table: permission denied for table %', wake._quote(current_user), label
      using errcode = 'insufficient_privilege', hint = 'Grant it SELECT on the table. Or give the job another owner.';
  elsif row_security_active(relation) then
    raise exception 'row security would hide rows of table % from role %', label, wake._quote(current_user)
      using errcode = 'insufficient_privilege',
            hint = 'Give the job an owner that has BYPASSRLS, or that owns the table while it has no FORCE ROW LEVEL '
                   'SECURITY.';
  end if;
  return relation;
end
$$;

-- The names by which a command's placeholders call the table. A plain {batch} gives NULL.
create or replace function wake._placeholders(command text) returns table (placeholder text, alias text)
language sql immutable
begin atomic
  select distinct found[1], found[2] from regexp_matches(command, '([{]batch(?::([^{}]+))?[}])', 'g') found;
end;

-- The command for one range. With no upper end, each placeholder becomes false.
create or replace function wake._for_range(command text, key jsonb, after text[], up_to text[]) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  used record;
begin
  for used in select * from wake._placeholders(command) loop
    command := replace(command, used.placeholder, case when up_to is null then '(false)' else
                       wake._range_condition(key, after, up_to, coalesce(used.alias || '.', '')) end);
  end loop;
  return command;
end
$$;

-- The nodes of a statement's plan that scan the table, as text.
create or replace function wake._planned_scans(path text, statement text, relation regclass) returns text[]
language plpgsql set search_path = pg_catalog, pg_temp set jit = off as $$
declare
  explained jsonb := wake._ask_under(path, 'explain (verbose, format json) ' || statement, null)::jsonb;
  family constant oid[] := wake._family_of(relation);
begin
  return array(
    select (node - 'Plans' - 'Output')::text from jsonb_path_query(explained, 'strict $.** ? (exists (@.Schema))') node
    where node ->> 'Node Type' <> 'ModifyTable' and (node ->> 'Schema', node ->> 'Relation Name') in (
      select n.nspname::text, c.relname::text from pg_class c join pg_namespace n on n.oid = c.relnamespace
      where c.oid = any(family)));
end
$$;

-- Refuses a command that could not run, or that would touch rows outside its batch. With false for {batch}, its plan
-- must not scan the table. With a marked condition for {batch}, each scan of the table must have that mark.
create or replace function wake._check_batch_command(plan wake._batch_plan, relation regclass, key jsonb) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  no_position constant text[] := array_fill(null::text, array[jsonb_array_length(key)]);
  path constant text := plan.search_path;
  asked text := 'the command';
  any_row text := plan.command;
  used record;
  scans text[];
  reads_too_much boolean;
  reads_table boolean;
begin
  for used in select * from wake._placeholders(plan.command) loop
    any_row := replace(any_row, used.placeholder,
                       format('(pg_catalog.num_nulls(%s%s, ''wake.batch'') operator(pg_catalog.=) 0)',
                              used.alias || '.', key -> 0 ->> 'name'));
  end loop;
  begin
    perform wake._planned_scans(path, wake._for_range(plan.command, key, null, no_position), relation);
    scans := wake._planned_scans(path, any_row, relation);
    reads_too_much := wake._planned_scans(path, wake._for_range(plan.command, key, null, null), relation) <> '{}'
                      or exists (select from unnest(scans) scan where strpos(scan, '''wake.batch''') = 0);
    reads_table := scans <> '{}'
                   or not exists (select from pg_class where oid = any(wake._family_of(relation)) and relkind = 'r');
    asked := 'only_while';
    perform wake._planned_scans(path, format(E'select where (%s\n)', coalesce(plan.only_while, 'true')), relation);
  exception
    when insufficient_privilege then
      raise exception 'role % may not run %: %', wake._quote(current_user), asked, sqlerrm
        using errcode = sqlstate,
              hint = 'Grant it that privilege, or BYPASSRLS for row security. Or give the job another owner.';
    when invalid_cursor_definition then
      perform wake._refuse(asked || ' has several statements', 'Write one. A WITH clause can join several changes.');
    when syntax_error_or_access_rule_violation or data_exception or feature_not_supported or invalid_schema_name then
      perform wake._refuse(format('%s does not plan: %s', asked, sqlerrm), case
        when asked = 'only_while' then 'Give a condition, as after WHERE.'
        when sqlstate = '42702' then 'To name the table or its alias, write {batch:o}.'
        else 'Give one UPDATE, DELETE, INSERT, MERGE or SELECT that would run as it stands.' end);
  end;

  if plan.checked and reads_too_much then
    perform wake._refuse(
      format('the command reads rows of table %s that are not in {batch}', wake._quote(relation::text)),
      'Put the other conditions in parentheses, as in: where (a or b) and {batch}. '
      'If it joins the table to itself on purpose, give checked => false.');
  elsif plan.checked and not reads_table then
    perform wake._refuse(format('the command does not read table %s', wake._quote(relation::text)),
      'Name the table whose rows {batch} is to choose. If you mean to walk one table by the key of another, '
      'give checked => false.');
  end if;
end
$$;

-- What this session has written to these tables. A row that moves to another partition is deleted and inserted.
create or replace function wake._writes_to(family oid[], out updated numeric, out deleted numeric, out inserted numeric)
language sql stable set search_path = pg_catalog, pg_temp as $$
  select sum(pg_stat_get_xact_tuples_updated(id)), sum(pg_stat_get_xact_tuples_deleted(id)),
         sum(pg_stat_get_xact_tuples_inserted(id))
  from unnest(family) id
$$;

-- Runs the command for a range that has this many rows, and returns its count of rows.
-- A row whose key it changes could come up again in a later batch. So it fails if rows have left the range, and fewer
-- of its own writes are there than it has made. The first alone could be the application's deletes.
create or replace function wake._apply_batch(plan wake._batch_plan, relation regclass, key jsonb, after text[],
  up_to text[], rows_in_range int)
returns bigint
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  family constant oid[] := wake._family_of(relation);
  before record := wake._writes_to(family);
  in_range text := wake._range_condition(key, after, up_to, '');
  first_row text[];
  row_count bigint;
  written record;
  moved numeric;
  updated numeric;
  has_lost_rows boolean;
begin
  -- The first range has no lower end. But a row has left it all the same if it moves to before the first row.
  if after is null then
    execute wake._position_query(relation, key, 'true', backwards => false) into first_row using up_to, 0;
    in_range := format('%s and (%s or array[%s] = $4)', in_range, wake._range_condition(key, first_row, up_to, ''),
      (select string_agg(format('wake._key_text(%s) collate "C"', part ->> 'name'), ', ')  -- or theirs could conflict
       from jsonb_array_elements(key) part));
  end if;

  row_count := wake._execute_under(plan.search_path, wake._for_range(plan.command, key, after, up_to), up_to || after);
  written := wake._writes_to(family);
  moved := least(written.deleted - before.deleted, written.inserted - before.inserted);
  updated := written.updated - before.updated + moved;
  if updated > 0 then
    execute format('select count(*) < $2 and count(*) filter (where age(xmin) <= 0) < $3 from %s where %s', relation,
                   in_range)
    into has_lost_rows
    using up_to || coalesce(after, first_row), rows_in_range - (written.deleted - before.deleted - moved), updated,
          first_row;
  end if;
  if has_lost_rows then
    raise exception 'the command or a trigger changes the key, so a later batch could change the row again'
      using errcode = 'triggered_data_change_violation';
  end if;
  return row_count;
end
$$;
