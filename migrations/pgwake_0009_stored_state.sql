-- An occurrence's phase, cause and key are stored, and each pass of a flow has rows of its own.
-- It can be applied twice, because a schema-only copy may have lost the record of it.
--
-- The columns that this makes obsolete are dropped by sql/load/columns.sql, once the routines that read them are gone.

-- Takes every lock that an upgrade needs, or none, as the second migration explains. This one covers more tables.
create or replace function wake._lock_for_upgrade(tables_change boolean) returns void
language plpgsql set search_path = pg_catalog, pg_temp set lock_timeout = '50ms' as $$
declare
  mode constant text := case when tables_change then 'access exclusive' else 'share row exclusive' end;
  a_view regclass;
begin
  for try in 1..300 loop
    begin
      -- Autovacuum gives way only to a longer wait. This lock holds up neither readers nor writers.
      perform set_config('lock_timeout', case when try % 25 = 1 then '1500ms' else '50ms' end, true);
      lock table wake.jobs in share update exclusive mode;
      if tables_change then
        lock table wake.history, wake.events in share update exclusive mode;
      end if;
      perform set_config('lock_timeout', '50ms', true);

      -- Every scan reads the settings first, so this lets the scans that are under way end.
      execute format('lock table wake.settings in %s mode', mode);
      for a_view in
        select oid from pg_class
        where relkind = 'v' and pg_has_role(relowner, 'usage') and (relnamespace = 'wake'::regnamespace
          or (relnamespace = to_regnamespace('cron') and relname in ('job', 'job_run_details')))
      loop
        -- LOCK TABLE on a view would lock its tables too, and so wait for a running pg_dump.
        execute format('alter view %s reset (check_option)', a_view);
      end loop;
      execute format('lock table wake.jobs in %s mode', mode);
      if tables_change then
        lock table wake.runners, wake._leases, wake.history, wake.events, wake._keys, wake._backfills,
          wake._flow_jobs, wake._flow_links, wake._results, wake.queues in access exclusive mode;
      end if;
      return;
    exception when lock_not_available or deadlock_detected or internal_error then
      -- A GRANT takes no lock. If it commits while ALTER VIEW waits for it, PostgreSQL raises this internal error.
      if sqlstate = 'XX000' and sqlerrm <> 'tuple concurrently updated' then
        raise;
      end if;
      perform pg_sleep(0.15);
    end;
  end loop;
  raise exception 'an open transaction has kept schema "wake" locked for a minute' using
    errcode = 'lock_not_available',
    hint = format('Nothing was changed. Let it end, and migrate again. In pg_stat_activity, look at pid %s.', (
      select string_agg(distinct l.pid::text, ', ')
      from pg_locks l join pg_class c on c.oid = l.relation join pg_database d on d.oid = l.database
      where c.relnamespace = 'wake'::regnamespace and d.datname = current_database() and l.pid <> pg_backend_pid()));
end
$$;
revoke all on function wake._lock_for_upgrade from public;

select wake._lock_for_upgrade(tables_change => true);

do $$
declare
  outer_mark constant text := coalesce(current_setting('wake.engine', true), '');
begin
  if to_regclass('wake._passes') is not null then
    return;
  end if;

  -- sql/jobs/states.sql says what these columns mean, and sql/jobs/requests.sql explains the type.
  create type wake._request as (
    at timestamptz, status text, phase text, retry_at timestamptz, retries int, is_only_time boolean,
    command text, args jsonb
  );
  revoke all on type wake._request from public;
  alter table wake.jobs add _phase text, add _cause text, add _key text, add _keys_drawn bigint,
    add _request wake._request;

  -- It names hidden columns only, so no row that a user writes can break it. The update below makes the old rows fit.
  -- An open occurrence has a slot. It has a run, or else a time for its next attempt, unless it waits for its steps.
  -- Every statement that writes to wake.jobs prepares this afresh, so keep it short.
  alter table wake.jobs add constraint columns_fit_the_phase check (
    (_phase is null) = (_occurrence is null)
    and (_run_id is not null) = (_phase = any('{running,stopping}') is true)
    and (_retry_at is not null) = (_phase = any('{retrying,recovering,requeued}') is true)) not valid;

  create index jobs_waiting_steps on wake.jobs (id) where after is not null and status = 'pending';

  -- sql/jobs/occurrences.sql explains these two.
  create table wake._installations (id uuid default gen_random_uuid(), at timestamptz, primary key (at, id));
  create table wake._unfinished (
    job_id bigint,
    slot timestamptz,
    key text,
    error text,
    is_current boolean not null,
    primary key (job_id, slot)
  );
  create index unfinished_and_current on wake._unfinished (job_id, slot) where is_current;

  -- The slots that a job's misfire policy has kept from running, in a "skipped" or "merged" event.
  alter table wake.events add _missed tstzrange;
  update wake.events e set _missed = 'empty' where event = 'skipped' and starts_with(detail, 'slots from ');

  -- The first of the slots that were due when the backfill took them over.
  alter table wake._backfills add took_over_from timestamptz;

  -- The paused job that the latest enqueue with this key has met.
  alter table wake._keys add paused_job bigint;
  create index keys_of_paused_jobs on wake._keys (paused_job) where paused_job is not null;

  -- sql/flows/passes.sql explains the tables of flows.
  alter table wake._flow_links add parent_name text;
  update wake._flow_links l set parent_name = p.name from wake.jobs p where p.id = l.parent_id and p.name is not null;
  drop index wake.flow_jobs_by_root, wake.flow_links_by_parent, wake.flow_links_by_step;
  create index flow_jobs_by_root on wake._flow_jobs (root_id) where root_id is not null;
  create index flow_links_by_parent on wake._flow_links (parent_id);

  create table wake._passes (
    id bigint primary key,
    root_id bigint not null,
    slot timestamptz not null,
    is_backfill boolean not null,
    is_cancelled boolean not null default false
  );
  create index passes_by_root on wake._passes (root_id);
  create table wake._pass_steps (
    job_id bigint,
    pass_id bigint,
    state text not null,
    outcome text,
    has_failure boolean not null default false,
    skip_reason text,
    earlier_outcome text,
    is_news boolean not null default true,
    started_at timestamptz,
    finished_at timestamptz,
    primary key (job_id, pass_id)
  ) with (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = off);
  create index pass_steps_by_pass on wake._pass_steps (pass_id, state) where pass_id <> 0;
  create table wake._pass_links (
    step_id bigint,
    parent_id bigint,
    pass_id bigint,
    outcome text,
    has_failure boolean not null default false,
    is_news boolean not null default true,
    primary key (step_id, parent_id, pass_id)
  ) with (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = off);
  create index pass_links_by_parent on wake._pass_links (parent_id, pass_id, outcome);
  -- A partial index would look so small that the planner would read all of it to find one parent.
  create index pass_links_by_step on wake._pass_links (step_id, pass_id, outcome, parent_id);
  -- One huge flow would teach the planner that a search by any of these finds most of the table.
  alter table wake._pass_links alter parent_id set (n_distinct = -1), alter step_id set (n_distinct = -1);
  alter table wake._pass_steps alter pass_id set (n_distinct = -1);
  revoke all on wake._installations, wake._unfinished, wake._passes, wake._pass_steps, wake._pass_links from public;

  -- Each flow's latest pass. Later ones have the id of a run, so these get ids below zero.
  insert into wake._passes (id, root_id, slot, is_backfill)
  select -row_number() over (), n.job_id, n.pass_at, j._in_backfill
  from wake._flow_jobs n join wake.jobs j on j.id = n.job_id where n.root_id = n.job_id and n.pass_at is not null;
  insert into wake._pass_steps (job_id, pass_id, state, outcome, has_failure, skip_reason, started_at, finished_at)
  select n.job_id, coalesce(p.id, 0), n.state, n.outcome, n.has_failure, n.sits_out, n.started_at, n.finished_at
  from wake._flow_jobs n left join wake._passes p using (root_id) left join wake.jobs root on root.id = p.root_id
  where n.state is not null
    and (n.root_id is null
         or (p.id is not null
             and (n.sits_out is distinct from 'new' or root._held_by_pass or root._occurrence is not null)));
  insert into wake._pass_links (step_id, parent_id, pass_id, outcome, has_failure)
  select l.step_id, l.parent_id, s.pass_id, l.outcome, l.has_failure
  from wake._flow_links l join wake._pass_steps s on s.job_id = l.step_id;

  perform set_config('wake.engine', pg_trigger_depth()::text, true);  -- keeps the triggers from undoing this
  update wake.jobs j
  set _phase = open.phase,
      _cause = case when j._in_backfill then 'backfill' when j.after is not null then 'after' else 'schedule' end,
      _occurrence = open.slot,
      _key = case when open.phase <> 'in_pass' then
        format('pgwake-%s-%s', j.id, to_char(open.slot at time zone 'UTC', 'YYYYMMDD"T"HH24MISS.US"Z"')) end,
      _retry_at = case when open.phase in ('retrying', 'recovering')
                       then coalesce(j._retry_at, j.execute_at, j.updated_at) end,
      _backfill_left = case when j._in_backfill and open.phase is not null then coalesce(j._backfill_left, 0) + 1
                            else j._backfill_left end,
      _request = case
        when open.phase = 'recovering' then
          case when j._held_requeue is not null
               then row(j._held_requeue, null, null, null, null, false, null, null)::wake._request end
        when open.phase is null and j.execute_at is not null and j.schedule is null and j.last_executed_at is not null
             and j._flow is distinct from 'recurring' and j.next_due_at = j.execute_at then
          row(j.execute_at, case when j.last_error is null then 'succeeded' else 'failed' end, null, null, 0,
              true, null, null)::wake._request end
  from wake.jobs was,
  lateral (select case when was._run_id is not null then case when was._cancelled then 'stopping' else 'running' end
                       when was._held_by_pass then 'in_pass' when was._recovering then 'recovering'
                       when was._retry_at is not null or (was._occurrence is not null and was.status = 'running')
                         then 'retrying' end) state (phase),
  lateral (select state.phase, case when state.phase is not null then coalesce(
             was._occurrence, (select p.slot from wake._passes p where p.root_id = was.id), was.execute_at,
             was.updated_at) end) open (phase, slot)
  where was.id = j.id
    and (num_nonnulls(open.phase, was._occurrence, was.execute_at) > 0 or was._in_backfill);
  perform set_config('wake.engine', outer_mark, true);

  -- What has failed can be tried again as the same work, under the key that it had.
  insert into wake._unfinished
  select j.id, run.scheduled_for,
         format('pgwake-%s-%s', j.id, to_char(run.scheduled_for at time zone 'UTC', 'YYYYMMDD"T"HH24MISS.US"Z"')),
         case when run.status <> 'cancelled' then j.last_error end, true
  from wake.jobs j,
  lateral (select * from wake.history h where h.job_id = j.id order by h.id desc limit 1) run
  where j.last_error is not null and j.status <> 'succeeded' and run.status <> 'succeeded'
    and coalesce(j._phase, 'in_pass') = 'in_pass';
end
$$;
