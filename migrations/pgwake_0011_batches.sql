-- Batch jobs, and the rates and opening hours of queues.
-- It can be applied twice, because a schema-only copy may have lost the record of it.

select wake._lock_for_upgrade(tables_change => true);

do $$
begin
  if to_regclass('wake._finished_walks') is not null then
    return;
  end if;

  alter table wake.queues
    add max_starts int, add starts_per interval, add open_during text, add timezone text not null default 'UTC';

  -- sql/engine/rates.sql explains it.
  create table wake._starts (
    queue text,
    at timestamptz,
    earlier bigint,
    runs int not null,
    primary key (queue, at, earlier)
  ) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = off);

  -- sql/jobs/batches.sql explains it.
  create type wake._batch_plan as (
    command text, table_name text, search_path text, batch_time interval, max_rows int, sleep interval,
    max_lag interval, only_while text, checked boolean);

  -- sql/batches/walk.sql explains these.
  create type wake._walk as (
    table_name text, table_oid oid, saved_in text, key jsonb, reached text[], last text[], size int, checked_as text,
    rows bigint, batches bigint, passed bigint, total bigint, moved_at timestamptz, recent_rows float8,
    recent_seconds float8, held_by text, held_since timestamptz, cannot_see_lag boolean, is_done boolean);
  create table wake._finished_walks (job_id bigint primary key, created_at timestamptz not null, result jsonb not null);

  revoke all on wake._starts, wake._finished_walks from public;
end
$$;
