-- The states that the page shows, filters by and counts. They are those of wake.job_status, and three more for jobs
-- that are not simply waiting: failing, held by a pause of the scheduler or their queue, and skipped in their pass.

create or replace function wake._is_held_by_a_pause(job wake.jobs) returns boolean
language sql stable
return exists (select from wake.settings where paused)
    or (job.queue in (select name from wake.queues where paused) and job.kind <> 'wake.alert'
        and not wake._is_delivery(job.id));

-- A step that runs only after a failure is meant to be skipped.
create or replace function wake._was_skipped(job wake.jobs) returns boolean
language sql stable
return case when job.after is not null and job.run_when <> 'failed'
            then (wake._pass_step(job.id)).outcome is not distinct from 'skipped' else false end;

create or replace function wake._shown_state(job wake.jobs, state text) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return case when state in ('waiting', 'ended') and wake._is_failing(job) then 'failing'
              when state in ('waiting', 'cancelled') and wake._was_skipped(job) then 'skipped'
              when state in ('waiting', 'due', 'retrying', 'snoozed', 'continuing') and wake._is_held_by_a_pause(job)
                then 'held'
              else state end;
end
$$;

-- True for every job that is shown in this state, and for few others. wake.job_status is slow to work out for a million
-- jobs, and testing this first spares it most of them.
create or replace function wake._may_have_state(job wake.jobs, state text) returns boolean
language sql stable parallel safe
return case when state in ('running', 'succeeded', 'cancelled') then job.status = state
            when state = 'disabled' then not job.enabled
            when state = 'retrying' then job._phase is not distinct from 'retrying'
            when state in ('snoozed', 'continuing', 'waiting_for_children', 'waiting_for_signal')
              then wake._state(job) = 'resuming'
            when state = 'invalid' then job._schedule_error is not null or wake._is_stranded(job)
            when state = 'ended' then job.next_due_at is null or not wake._is_plain(job)
            when state = 'skipped' then job.after is not null
            else job.status = 'pending' end;

-- How many jobs are in each state, and how many of those are failing. Most jobs are like many others in all that
-- decides their state, and one of them stands for the rest.
create or replace function wake._count_states() returns table (state text, jobs numeric, failing numeric)
language plpgsql stable set search_path = pg_catalog, pg_temp set jit = off set work_mem = '64MB'
set plan_cache_mode = force_custom_plan set parallel_tuple_cost = 0 as $$
#variable_conflict use_column
declare
  moment timestamptz := wake.now();
  ids bigint[];
  counts bigint[];
begin
  -- A statement of its own can be parallel. The usual values become NULL while grouping, which is faster.
  select array_agg(id), array_agg(jobs) into ids, counts
  from (select min(j.id) as id, count(*) as jobs from wake.jobs j
        group by nullif(j.status, 'pending'), nullif(j.queue, 'default'), j._phase,
                 j.enabled::int + 2 * (j.schedule is null)::int + 4 * (j.after is null)::int
                   + 8 * (j.last_error is null)::int + 16 * coalesce(isfinite(j.next_due_at)::int, 2)
                   + 64 * coalesce((j.execute_at <= moment)::int, 2)
                   + 256 * coalesce((wake._next_start(j) <= moment)::int, 2),
                 case when (j.last_error is not null and j.status <> 'failed') or j._schedule_error is not null
                           or j._ended_for is not null or j.schedule = '@manual'
                           or (j.kind in ('wake.alert', 'wake.gate') and j.status = 'pending' and j._phase is null)
                           or (j.after is not null and (j._flow = 'recurring' or j.status = 'cancelled'))
                           or (j.dedupe_key is not null and j.status = 'pending' and wake._next_start(j) <= moment)
                      then j.id::text when j._phase is not null then j.kind end) alike;
  return query
  select wake._shown_state(j.job, s.state), sum(alike.jobs),
         coalesce(sum(alike.jobs) filter (where wake._is_failing(j.job)), 0)
  from unnest(ids, counts) alike (id, jobs), lateral (select job from wake.jobs job where job.id = alike.id offset 0) j,
       lateral (select state from wake.job_status where job_id = alike.id offset 0) s
  group by 1;
end
$$;
