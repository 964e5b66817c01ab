-- A walk takes a table's rows in the order of its key, one batch at a time. Its checkpoint is a wake._walk, as JSON:
--
--   table_name, table_oid      the table. The oid holds only in the database that saved_in names
--   key                        see batches/key.sql
--   reached, last              the position up to which it is done, and that of the last row when it began
--   size                       how many rows the next batch is to have
--   checked_as                 a hash of the definition that was last checked
--   rows, batches              the result so far
--   passed, total              how many rows it has passed, and an estimate of how many there were
--   moved_at, recent_rows, recent_seconds    when it last moved on, and how fast it has been lately
--   held_by, held_since        why it does not move on
--   cannot_see_lag             there are replicas, but its owner may not see how far behind they are

-- A job's walk that has not ended, all NULL if there is none. A checkpoint counts from the moment that it commits.
create or replace function wake._walk_of(job wake.jobs) returns wake._walk
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  checkpoint jsonb := coalesce(
    (select r.ending -> 'checkpoint' from wake._results r where r.run_id = job._run_id),
    (select p.checkpoint from wake._progress p
     where p.job_id = job.id and p.outcome is null
       and p.slot = case when job._phase <> 'in_pass' then job._occurrence else wake._unfinished_slot(job) end));
begin
  return jsonb_populate_record(null::wake._walk, case when checkpoint ? 'size' then checkpoint end);
end
$$;

-- Changes whenever the tables may have got other oids, as after a dump and a restore.
create or replace function wake._oid_space() returns text
language sql stable
return concat_ws('/', (pg_control_system()).system_identifier, 'wake.jobs'::regclass::oid,
                 (select oid from pg_catalog.pg_database where datname = current_database()));

-- Finds the table and its key, and checks the command. A walk that has begun must find the same table and key again.
create or replace function wake._open_walk(plan wake._batch_plan, walk wake._walk) returns wake._walk
language plpgsql set search_path = pg_catalog, pg_temp set quote_all_identifiers = off as $$
declare
  relation constant regclass := wake._batch_table(plan);
  label constant text := wake._quote(relation::text);
  keys constant jsonb[] := array(select wake._keys_of(relation));
  here constant text := wake._oid_space();
  start_over constant text := 'Or start over: use wake.unschedule, and then a command that leaves done rows alone.';
  definition constant text := hashtextextended(concat_ws(' ', plan, current_user), 0);
begin
  if not (case when walk.saved_in = here then walk.table_oid = relation else walk.table_name = relation::text end) then
    raise exception 'the job has begun to walk table %, and % is another table', wake._quote(walk.table_name), label
      using errcode = 'object_not_in_prerequisite_state', hint = 'Name the table that it began with. ' || start_over;
  elsif walk.key <> all(keys) and walk.key is not null then
    raise exception 'the key (%) of table % has changed since the job began to walk it',
      wake._quote(wake._key_columns(walk.key)), label
      using errcode = 'object_not_in_prerequisite_state',
            hint = 'Give it back its unique index, names and types, and retry the job. ' || start_over;
  elsif keys = '{}' then
    perform wake._refuse(format('table %s has no key to walk', label),
      'Give it a primary key, or a unique index on columns that are NOT NULL.');
  end if;
  walk.table_name := relation::text;
  walk.table_oid := relation;
  walk.saved_in := here;
  walk.key := coalesce(walk.key, keys[1]);
  if walk.checked_as is distinct from definition then
    perform wake._check_batch_command(plan, relation, walk.key);
    walk.checked_as := definition;
  end if;
  return walk;
end
$$;

-- Notes where the walk is to end. About 1000 pages give the number of rows, since statistics may be stale or missing.
create or replace function wake._begin_walk(walk wake._walk) returns wake._walk
language plpgsql stable set search_path = pg_catalog, pg_temp set row_security = off set jit = off as $$
declare
  relation constant regclass := walk.table_oid;
  pages constant numeric := (select sum(pg_relation_size(id)) / current_setting('block_size')::int
                             from unnest(wake._family_of(relation)) id);
  share constant float8 := 1000 / greatest(pages, 1000);
  last text[];
  sampled bigint;
begin
  execute wake._position_query(relation, walk.key, 'true', backwards => true) into last using last, 0;
  execute format('select count(*) from %s tablesample system ($1)', relation) into sampled using 100 * share;
  walk.last := last;
  walk.total := sampled / share;
  walk.rows := 0;
  walk.batches := 0;
  walk.passed := 0;
  walk.moved_at := wake.now();
  walk.is_done := last is null;
  return walk;
end
$$;

-- Where a batch of this size would end, and how many rows it would have. They are fewer only at the walk's end.
create or replace function wake._next_range(walk wake._walk, size int, out up_to text[], out rows_in_range int)
language plpgsql stable set search_path = pg_catalog, pg_temp set row_security = off as $$
declare
  relation constant regclass := walk.table_oid;
  stretch text;
  counted int;
begin
  rows_in_range := 0;
  foreach stretch in array wake._stretches(walk.key, walk.reached, walk.last, '') loop
    execute wake._position_query(relation, walk.key, stretch, backwards => false) into up_to
    using walk.last || walk.reached, size - rows_in_range - 1;
    if up_to is not null then
      rows_in_range := size;
      return;
    end if;
    execute format('select count(*) from %s where %s', relation, stretch) into counted using walk.last || walk.reached;
    rows_in_range := rows_in_range + counted;
  end loop;
  up_to := walk.last;
end
$$;
call wake._pin_plans('_next_range');

-- Does the next batch. After an error in the data it does nothing but halve the size, until one row is left to blame.
-- fires_deferred says whether the transaction's deferred checks are to count as part of the batch.
create or replace function wake._take_batch(plan wake._batch_plan, walk wake._walk, fires_deferred boolean)
returns wake._walk
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  range record := wake._next_range(walk, least(walk.size, plan.max_rows));
  began timestamptz := wake.now();
  ended timestamptz;
  row_count bigint;
  detail text;
begin
  begin
    row_count := wake._apply_batch(plan, walk.table_oid, walk.key, walk.reached, range.up_to, range.rows_in_range);
    if fires_deferred then
      set constraints all immediate;
    end if;
  exception
    when data_exception or integrity_constraint_violation or plpgsql_error or cardinality_violation
         or with_check_option_violation or triggered_data_change_violation or program_limit_exceeded then
      if walk.size > 1 then
        walk.size := greatest(range.rows_in_range / 2, 1);
        return walk;
      elsif range.rows_in_range = 0 then
        raise;
      end if;
      get stacked diagnostics detail = pg_exception_detail;
      raise exception 'the row with (%)=(%) of table % fails: %', wake._key_columns(walk.key),
        array_to_string(range.up_to, ', '), wake._quote(walk.table_name), sqlerrm
        using errcode = sqlstate, detail = coalesce(nullif(detail, ''), 'All rows before it are done.'),
              hint = 'Mend the row and retry the job, or requeue it with a mended command. It goes on from this row.';
    when syntax_error_or_access_rule_violation then
      perform wake._check_batch_command(plan, walk.table_oid, walk.key);  -- it may have more to say
      raise;
  end;

  ended := wake.now();
  walk.size := greatest(1, least(2 * walk.size::float8, plan.max_rows,
    range.rows_in_range * date_part('epoch', plan.batch_time) / nullif(date_part('epoch', ended - began), 0)));
  walk.reached := range.up_to;
  walk.is_done := range.up_to = walk.last;
  walk.rows := walk.rows + row_count;
  walk.batches := walk.batches + 1;
  walk.passed := walk.passed + range.rows_in_range;
  walk.recent_rows := 0.8 * coalesce(walk.recent_rows, 0) + range.rows_in_range;
  walk.recent_seconds := 0.8 * coalesce(walk.recent_seconds, 0) + date_part('epoch', ended - walk.moved_at);
  walk.moved_at := ended;
  return walk;
end
$$;

-- A batch and wake.require take turns on this lock. It is not the job's row, so that no batch holds up an edit.
create or replace function wake._lock_walk(job_id bigint) returns void
language sql
return pg_advisory_xact_lock('wake._finished_walks'::regclass::oid::int, (job_id % 2147483647)::int);

-- The walk has reached its end. Returns its result.
create or replace function wake._finish_walk(job_id bigint, walk wake._walk) returns jsonb
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
  result constant jsonb := jsonb_build_object('rows', walk.rows, 'batches', walk.batches);
begin
  insert into wake._finished_walks
  select j.id, j.created_at, result from wake.jobs j
  where j.id = job_id and wake._walks_once(j) and wake._may_change(j.owner, wake._caller())
  on conflict on constraint _finished_walks_pkey
  do update set created_at = excluded.created_at, result = excluded.result;
  return result;
end
$$;
