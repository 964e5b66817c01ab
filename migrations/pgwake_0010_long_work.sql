-- Results, checkpoints, children and gates.
-- It can be applied twice, because a schema-only copy may have lost the record of it.

select wake._lock_for_upgrade(tables_change => true);

do $$
begin
  if to_regclass('wake._progress') is not null then
    return;
  end if;

  -- An open occurrence has a slot. It has a run, or else a time at which it goes on, unless it waits for its steps.
  -- Every statement that writes to wake.jobs prepares this afresh, so keep it short.
  alter table wake.jobs add _is_long boolean, drop constraint columns_fit_the_phase,
  add constraint columns_fit_the_phase check (
    (_phase is null) = (_occurrence is null)
    and (_run_id is not null) = (_phase = any('{running,stopping}') is true)
    and (_retry_at is not null) = (_phase <> all('{running,stopping,in_pass}') is true)) not valid;

  -- _no_result says why a run's result could not be kept.
  alter table wake.history add result jsonb, add dropped_runs bigint, add _no_result text;
  -- The args of a SQL job, as they were when it was claimed.
  alter table wake._leases add args jsonb;

  -- sql/engine/endings.sql explains this column and this table.
  alter table wake._results add ending jsonb;
  create unlogged table wake._endings (run_id bigint primary key, ending jsonb not null)
  with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = off);

  -- sql/jobs/progress.sql explains it.
  create table wake._progress (
    job_id bigint,
    slot timestamptz,
    run_id bigint not null,
    checkpoint jsonb,
    result jsonb,
    wakes_at timestamptz,
    snoozes bigint not null default 0,
    snoozed_since timestamptz,
    deadline timestamptz,
    runs bigint not null default 0,
    latest_runs bigint[],
    spawned_in bigint,
    awaits_children boolean not null default false,
    to_do text,
    outcome text,
    primary key (job_id, slot)
  ) with (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = off);

  -- sql/flows/children.sql explains these.
  alter table wake._pass_steps
    add parent_id bigint, add spawned_in bigint, add slot timestamptz, add place int, add depth int;
  create index pass_steps_by_spawn on wake._pass_steps (parent_id, spawned_in, outcome, job_id)
    where parent_id is not null;
  alter table wake._pass_steps alter parent_id set (n_distinct = -1), alter spawned_in set (n_distinct = -1);

  -- Signals that their gates have yet to take. slot is NULL for a one-off.
  create table wake._signals (job_id bigint primary key, slot timestamptz, result jsonb, error text);

  revoke all on wake._endings, wake._progress, wake._signals from public;
end
$$;
