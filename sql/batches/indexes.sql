-- A CREATE INDEX CONCURRENTLY that fails leaves an invalid index. A retry would trip over it, or with IF NOT EXISTS
-- succeed over it. So a runner asks this before such a statement.

-- index_name is as the statement has it. A build hides its table from other roles, but its lock shows.
create or replace function wake.invalid_index(index_name text, on_table regclass)
returns table (qualified_name text, is_being_built boolean)
language sql stable set search_path = pg_catalog, pg_temp as $$
  select c.oid::regclass::text,
         exists (select from pg_stat_progress_create_index p join pg_locks l using (pid)
                 where l.relation = on_table and l.database = p.datid and l.granted and p.datname = current_database())
  from pg_index i join pg_class c on c.oid = i.indexrelid
  where i.indrelid = on_table and not i.indisvalid and c.relkind = 'i'
    and c.relname = (parse_ident(index_name))[1]::name
$$;
comment on function wake.invalid_index is
  'For runners: the index of this name on this table, if it is invalid, and whether someone is building on that table.';
