-- The problems that show in a single job. observe/finding_all.sql adds those that groups of jobs share, and
-- observe/problems.sql puts them into words.
-- Healthy jobs cost one pass, in which the small functions are inlined. Finished one-offs are not read.
--
-- The planner chooses between the indexes and a parallel read of the table. random_page_cost is set low so that it
-- still takes the indexes after a backlog has left them large and empty. tests/sql/test_lookups.py counts the blocks.

-- A status that keeps a job out of the lanes although its work is not over. Only a write past the triggers leaves one.
create or replace function wake._is_stranded(job wake.jobs) returns boolean
language sql immutable parallel safe
return job.status not in ('pending', 'running')
   and (wake._recurs(job) or job.execute_at is not null
        or job.status not in ('succeeded', 'failed', 'cancelled'));

-- Whether a finished job deserves a closer look. The condition is that of the index jobs_finished_oddly.
create or replace function wake._is_odd_if_finished(job wake.jobs) returns boolean
language sql immutable parallel safe
return job.status not in ('pending', 'running')
   and (job.status not in ('succeeded', 'cancelled') or job.schedule is not null or job.execute_at is not null
        or job.last_error is not null or job._flow = 'recurring');

-- How long a run may last before it looks stuck.
create or replace function wake._long_after(job_id bigint, timeout interval) returns interval
language sql stable set search_path = pg_catalog, pg_temp set plan_cache_mode = auto as $$
  select coalesce(case when timeout is not null then least(wake._elapsed(timeout), '366 days') + '1 minute' end,
                  max(greatest(5 * (finished_at - started_at), '10 minutes')), '1 hour')
  from wake._latest_runs(job_id, 20)
  where status = 'succeeded' and isfinite(started_at) and isfinite(finished_at)
$$;

-- One failed attempt with a retry to come is not yet a problem, and neither is work that somebody cancelled.
create or replace function wake._keeps_failing(job_id bigint, retries int) returns boolean
language sql stable set search_path = pg_catalog, pg_temp set plan_cache_mode = auto as $$
  select case when statuses[1] not in ('failed', 'timed_out', 'lost') then wake._standing_error(job_id) is not null
              else retries <> 1 or statuses[2] in ('failed', 'timed_out', 'lost') end
  from (select array(select status from wake._latest_runs(job_id, 2))) latest (statuses)
$$;

create or replace function wake._is_failing(job wake.jobs) returns boolean
language sql stable
return case when job.last_error is null or not job.enabled or job.status in ('succeeded', 'cancelled') then false
            when job.status = 'failed' then true
            when job._phase <> 'in_pass' and job._hand_backs > 0  -- nothing but hand-backs so far
                 and job.retries <= greatest(job._hand_backs - wake._free_hand_backs(), 0) then false
            else wake._keeps_failing(job.id, job.retries) is true end;

-- Whether a job's last attempt has failed, and nothing is about to try it again at once.
-- A manual job's long work also counts if it was cancelled, since a requeue would start that afresh.
create or replace function wake._can_be_retried(job wake.jobs) returns boolean
language sql stable
return (job.execute_at <= wake.now()) is not true and coalesce(job._phase, 'retrying') in ('retrying', 'in_pass')
   and (job.status = 'failed' or (job.status = 'pending' and job.last_error is not null
                                  and (job._phase = 'retrying' or wake._recurs(job))
                                  and (wake._keeps_failing(job.id, 0) or wake._has_stopped_manual_work(job))));

-- Whether to tell apart the jobs that wake.work could run. That matters only while somebody calls it.
create or replace function wake._any_worker(moment timestamptz) returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan as $$
begin
  return exists (select from wake._live_runners(moment) r where r.only_owner is not null);
end
$$;

-- Whether a pending job deserves a closer look.
create or replace function wake._is_odd_if_pending(job wake.jobs, moment timestamptz) returns boolean
language sql immutable parallel safe
return job.last_error is not null or job.updated_at > moment or wake._waits_for_steps(job)
    or num_nonnulls(job._ended_for, job._passed_over, job._schedule_error) > 0
    or (isfinite(job.next_due_at) is not true and (wake._needs_a_time(job) or not wake._is_linked(job)))
    or not isfinite(job.execute_at) or not isfinite(job._retry_at);

-- A second pass, made only when the first has seen an odd row.
create or replace function wake._odd_ids(only_job bigint, moment timestamptz) returns setof bigint
language plpgsql stable set search_path = pg_catalog, pg_temp set parallel_tuple_cost = 0 as $$
begin
  return query
  select j.id from wake.jobs j
  where j.enabled and (only_job is null or j.id = only_job) and (wake._is_in_play(j) or wake._is_odd_if_finished(j))
    and case when wake._may_be_blocked(j, moment) then true
             when j.status = 'pending' then wake._is_odd_if_pending(j, moment)
             else j.last_error is not null or wake._is_stranded(j) end;
end
$$;

-- Problems that show in a job's own row, its run or its events. Any scan adopts and recovers, whatever it serves.
-- odd_ids is NULL if no row is odd and none is a step.
create or replace function wake._own_findings_of(all_jobs boolean, only_job bigint, odd_ids bigint[],
  moment timestamptz)
returns table (problem text, job_id bigint)
language sql stable
begin atomic
  with scans as materialized (select moment - min(patience) as expected_since from wake._live_runners(moment))
  select verdict.problem, j.id
  from wake.jobs j, lateral (values
    ('unscheduled', wake._is_stranded(j) or (j.status = 'pending' and case
       when isfinite(j.next_due_at) or (wake._is_linked(j) and not wake._needs_a_time(j))
         then wake._next_start(j) = 'infinity' and j._phase is distinct from 'spawned'
       else (j.updated_at between (select expected_since from scans) and moment) is not true end)),
    ('failing', wake._is_failing(j)),
    -- A schedule that does not parse is found with the others like it.
    ('invalid_schedule', case when j._schedule_error is null or wake._is_plain(j) then false
                              else (wake._try_slot(j.schedule, j.timezone, moment, null)).error is null end),
    ('blocked', case when wake._may_be_blocked(j, moment) then (wake._long_blockage(j, moment)).detail is not null
                     else wake._waits_for_steps(j)
                          and least(j.execute_at, wake._own_time(j)) < moment - interval '1 minute' end),
    ('interrupted', j._hand_backs > wake._free_hand_backs() and j.status <> 'cancelled'),
    ('clock_jump', j.schedule is null and j.status = 'pending' and isfinite(j.updated_at)
                   and wake._next_start(j) between moment + interval '1 minute' and j.updated_at)
  ) verdict (problem, holds)
  where j.id = any(odd_ids) and verdict.holds
  union all
  select 'cannot_run', j.id from wake._aside a join wake.jobs j on j.id = a.job_id
  where (j.enabled or j.status = 'running') and wake._is_linked(j) and (all_jobs or j.id = only_job)
  union all
  select 'unscheduled', id from wake._with_overlooked_slots(odd_ids, moment) id where odd_ids is not null
  union all
  select 'broken_flow', b.job_id from wake._broken_steps(only_job) b where odd_ids is not null
  union all
  select 'blocked', b.job_id from wake._behind_disabled() b
  where odd_ids is not null and (all_jobs or b.job_id = only_job)
  union all
  select 'blocked', b.job_id from wake._behind_paused_keys() b where all_jobs or b.job_id = only_job
  union all
  select 'cannot_run', j.id from wake.jobs j
  where j.kind = 'wake.alert' and j.enabled and j.status = 'pending' and j._run_id is null
    and (all_jobs or j.id = only_job) and (wake._alert_obstacle(j, moment)).detail is not null
  union all
  select 'alert_paused', a.alert_id from wake._alerts a
  where (all_jobs or a.alert_id = only_job)
    and (select not j.enabled and j.kind = 'wake.alert' from wake.jobs j where j.id = a.alert_id)
  union all
  -- wake.work renews no lease. It locks the lease's row instead, which keeps recovery away.
  select case when run.abandoned then 'stale' when l.waits_because is not null then 'cannot_run'
              else 'long_running' end, j.id
  from wake.jobs j
  left join wake._leases l on l.run_id = j._run_id and l.job_id = j.id,
  lateral (select case when l.expires_at > moment then false else wake._holder(l.xmax) is null end
           offset 0) run (abandoned)
  where (j.status = 'running' or j._run_id is not null) and (all_jobs or j.id = only_job)
    and case when run.abandoned then
               (coalesce(l.expires_at, (select h.finished_at from wake.history h where h.id = j._run_id), j.updated_at)
                between (select expected_since from scans) and moment) is not true
             when j._phase = 'stopping' and l.expires_at > moment then j.updated_at < moment - interval '1 minute'
             when l.waits_because is not null then true
             when l.started_at > moment - interval '1 minute' then false
             else l.started_at < moment - wake._long_after(j.id, l.timeout) end
  union all
  -- One skip is enough for a job so rare that the event of the skip before would have been pruned.
  select 'always_skipped', j.id
  from wake.jobs j join wake.events e on e.job_id = j.id
  where e.event = 'skipped' and j.enabled and j.status = 'pending' and j.misfire = 'skip' and j.after is null
    and wake._is_in_play(j) and e._missed is not null
    and (all_jobs or j.id = only_job) and (e.at - interval '1 second' <= j.last_executed_at) is not true
  group by j.id
  having count(*) > 1 or coalesce(j.last_executed_at, j.created_at)
                           < moment - (select wake._elapsed(retention) from wake.settings);
end;

-- Planning that takes far longer than running it for one job. So one job has a statement of its own, whose plan is kept
-- (the benchmark "why"). The function's own SET takes the setting back.
create or replace function wake._own_findings(odd_ids bigint[], only_job bigint, moment timestamptz)
returns table (problem text, job_id bigint)
language plpgsql stable set search_path = pg_catalog, pg_temp set plan_cache_mode = force_custom_plan as $$
begin
  if only_job is null then
    return query select * from wake._own_findings_of(true, null, odd_ids, moment);
  else
    perform set_config('plan_cache_mode', 'force_generic_plan', true);
    return query select * from wake._own_findings_of(false, only_job, odd_ids, moment);
  end if;
end
$$;
