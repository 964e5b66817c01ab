-- What counts as a problem. This file finds them, for all jobs or for one, and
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
language sql stable
return exists (select from wake._live_runners(moment) r where r.only_owner is not null);

-- Whether a pending job deserves a closer look.
create or replace function wake._is_odd_if_pending(job wake.jobs, moment timestamptz) returns boolean
language sql immutable parallel safe
return job.last_error is not null or job.updated_at > moment or wake._waits_for_steps(job)
    or num_nonnulls(job._ended_for, job._passed_over, job._schedule_error) > 0
    or (isfinite(job.next_due_at) is not true and (wake._needs_a_time(job) or not wake._is_linked(job)))
    or not isfinite(job.execute_at) or not isfinite(job._retry_at);

-- Groups enabled jobs by schedule, route and owner. Defaults become NULL while grouping, which is faster.
-- A job's wait counts from its last change, since it may have been running or paused when it came due.
create or replace function wake._job_groups(only_job bigint, moment timestamptz) returns setof wake._job_group
language plpgsql stable set search_path = pg_catalog, pg_temp set plan_cache_mode = force_custom_plan
set random_page_cost = 1 set jit = off as $$
declare
  any_worker boolean := wake._any_worker(moment);
begin
  return query
  select g.schedule, coalesce(g.timezone, 'UTC'), coalesce(g.kind, 'sql'), coalesce(g.queue, 'default'), g.owner,
         g.in_server, g.any_odd or g.state = 3, g.jobs * (g.state = 1)::int, g.due * (g.state = 1)::int,
         g.first_start, g.waiting_since, g.last_write
  from (
    select j.schedule, nullif(j.timezone, 'UTC') as timezone, nullif(j.kind, 'sql') as kind,
           nullif(j.queue, 'default') as queue, j.owner, any_worker and wake._worker(j) is not null as in_server,
           case j.status when 'pending' then case when wake._is_at_rest(j) then 2 else 1 end
                         when 'running' then 2 else 3 end as state,
           bool_or(wake._is_odd_if_pending(j, moment) or j.after is not null or wake._may_be_blocked(j, moment))
             as any_odd,
           count(*) as jobs,
           count(*) filter (where wake._next_start(j) <= moment and j._run_id is null
                                  and not wake._waits_for_steps(j)) as due,
           min(wake._next_start(j))
             filter (where least(wake._next_start(j), j.next_due_at) <= moment) as first_start,
           min(greatest(wake._next_start(j), case when j.updated_at <= moment then j.updated_at end))
             filter (where least(wake._next_start(j), j.next_due_at) <= moment) as waiting_since,
           max(greatest(j.updated_at, j.last_executed_at)) as last_write
    from wake.jobs j
    where j.enabled and (only_job is null or j.id = only_job) and (wake._is_in_play(j) or wake._is_odd_if_finished(j))
      and (j.schedule is not null or j.execute_at is not null or j.status not in ('succeeded', 'cancelled'))
    group by 1, 2, 3, 4, 5, 6, 7) g;
end
$$;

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
create or replace function wake._own_findings(odd_ids bigint[], only_job bigint, moment timestamptz)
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
  where (j.enabled or j.status = 'running') and wake._is_linked(j) and (only_job is null or j.id = only_job)
  union all
  select 'unscheduled', id from wake._with_overlooked_slots(odd_ids, moment) id where odd_ids is not null
  union all
  select 'broken_flow', b.job_id from wake._broken_steps(only_job) b where odd_ids is not null
  union all
  select 'blocked', b.job_id from wake._behind_disabled() b
  where odd_ids is not null and (only_job is null or b.job_id = only_job)
  union all
  select 'blocked', b.job_id from wake._behind_paused_keys() b where only_job is null or b.job_id = only_job
  union all
  select 'cannot_run', j.id from wake.jobs j
  where j.kind = 'wake.alert' and j.enabled and j.status = 'pending' and j._run_id is null
    and (only_job is null or j.id = only_job) and (wake._alert_obstacle(j, moment)).detail is not null
  union all
  select 'alert_paused', a.alert_id from wake._alerts a
  where (only_job is null or a.alert_id = only_job)
    and (select not j.enabled and j.kind = 'wake.alert' from wake.jobs j where j.id = a.alert_id)
  union all
  -- wake.work renews no lease. It locks the lease's row instead, which keeps recovery away.
  select case when run.abandoned then 'stale' when l.waits_because is not null then 'cannot_run'
              else 'long_running' end, j.id
  from wake.jobs j
  left join wake._leases l on l.run_id = j._run_id and l.job_id = j.id,
  lateral (select case when l.expires_at > moment then false else wake._holder(l.xmax) is null end
           offset 0) run (abandoned)
  where (j.status = 'running' or j._run_id is not null) and (only_job is null or j.id = only_job)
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
    and (only_job is null or j.id = only_job) and (e.at - interval '1 second' <= j.last_executed_at) is not true
  group by j.id
  having count(*) > 1 or coalesce(j.last_executed_at, j.created_at)
                           < moment - (select wake._elapsed(retention) from wake.settings);
end;

-- How many jobs have each problem, and the ids of some. The table is read again only for a problem that was found.
-- It is planned afresh each time, so that one job's findings come from the indexes.
create or replace function wake._findings(job_groups wake._job_group[], only_job bigint, moment timestamptz,
  most_listed int)
returns table (problem text, jobs bigint, listed bigint[])
language plpgsql stable set search_path = pg_catalog, pg_temp set plan_cache_mode = force_custom_plan
set random_page_cost = 1 set enable_mergejoin = off as $$
#variable_conflict use_column
declare
  any_worker boolean := wake._any_worker(moment);
  odd_ids bigint[] := case when exists (select from unnest(job_groups) g where g.any_odd)
                           then array(select * from wake._odd_ids(only_job, moment)) end;
begin
  return query
  with alike as materialized (select *, pending as jobs from unnest(job_groups) where pending > 0),
  waiting as not materialized (
    select j.id, j.schedule, j.timezone, j.kind, j.queue, j.owner, j.next_due_at, j.updated_at, j.last_executed_at,
           j._run_id, j.dedupe_key, j as job,
           any_worker and wake._worker(j) is not null as in_server, wake._next_start(j) as start
    from wake.jobs j
    where j.enabled and j.status = 'pending' and wake._is_in_play(j) and not wake._is_at_rest(j)
      and (only_job is null or j.id = only_job)),
  schedules as materialized (
    select s.*, parsed.*
    from (select schedule, timezone, sum(jobs) as jobs, max(last_write) as last_write
          from alike where schedule is not null group by 1, 2) s,
         wake._try_slot(s.schedule, s.timezone, moment, null) parsed),
  live as materialized (select * from wake._live_runners(moment)),
  routes as materialized (
    select route.*, not exists (select from pg_roles where rolname = route.owner) as orphaned,
           (select min(r.patience) from live r
            where wake._serves(r.kinds, r.queues, r.only_owner, route.kind, route.queue,
                               case when route.in_server then route.owner end)) as patience
    from (select kind, queue, owner, in_server, sum(jobs) as jobs, min(waiting_since) as waiting_since
          from alike group by 1, 2, 3, 4) route),
  -- In a queue with opening hours, only the time for which it has been open counts as waiting.
  kept_waiting as materialized (
    select r.*, case when q.open_during is null or r.kind in ('wake.alert', 'wake.gate')
                          or wake._open_from(q, moment) = 'infinity' then moment
                     when not wake._is_closed(q, moment)
                       then wake._open_for(q, greatest(r.patience, '1 minute'), moment, r.waiting_since) end as due_by
    from routes r left join wake.queues q on q.name = r.queue
    where r.waiting_since <= moment - r.patience and q.paused is not true),
  -- Queues that no live runner names are all alike, so they share one look for obstacles.
  hindered as materialized (
    select kind, unnest(queues) as queue, owner, in_server
    from (select kind, owner, in_server, array_agg(queue) as queues,
                 case when queue = any(array(select unnest(r.queues) from live r)) then queue end as named_queue
          from routes group by 1, 2, 3, 5 offset 0) similar_routes
    where (wake._obstacle(kind, named_queue, owner, case when in_server then owner end, moment)).detail is not null),
  one_by_one (problem, id) as (
    select * from wake._own_findings(odd_ids, only_job, moment)
    union
    (select 'cannot_run', id from waiting
     where exists (select from hindered) and ((kind, queue, owner, in_server) in (select * from hindered)) is true
     limit greatest(most_listed, 10000))
    union all
    -- Counting stops early, since a huge backlog is just when the metrics must answer.
    (select 'overdue', w.id from waiting w join kept_waiting r using (kind, queue, owner, in_server)
    where exists (select from kept_waiting where waiting_since <= due_by) and w.start < r.due_by
      and not exists (select from wake.settings where paused)
      and w.start < moment - interval '1 minute' and w.start < moment - r.patience and w._run_id is null
      and w.updated_at not between least(moment - r.patience, r.due_by) and moment
      and (isfinite(w.next_due_at) or not wake._needs_a_time(w.job))
      and not wake._waits_for_steps(w.job) and (w.dedupe_key is null or wake._key_holder(w.job) is null)
    limit greatest(most_listed, 10000))
    union all
    select 'clock_jump', w.id from waiting w join schedules s using (schedule, timezone)
    where exists (select from schedules where last_write > moment + interval '1 minute')
      and greatest(w.updated_at, w.last_executed_at) > moment + interval '1 minute'
      and w.next_due_at > s.slot and isfinite(w.next_due_at)
      and (wake._is_plain(w.job) or w.next_due_at > (wake._with_slot(w.job, moment, null, moment)).next_due_at))

  -- "is true" keeps each IN a hashed test, so that the search stops at the limit.
  select 'invalid_schedule', sum(jobs)::bigint, array(
    select id from waiting
    where ((schedule, timezone) in (select schedule, timezone from schedules where error is not null)) is true
      and schedule is not null limit most_listed)
  from schedules where error is not null having count(*) > 0
  union all
  select 'missing_owner', sum(jobs)::bigint, array(
    select id from waiting where (owner in (select owner from routes where orphaned)) is true limit most_listed)
  from routes where orphaned having count(*) > 0
  union all
  select 'queue_paused', sum(jobs)::bigint, array(
    select id from waiting where (queue in (select q.name from wake.queues q where q.paused)) is true
      and kind <> 'wake.alert' limit most_listed)
  from routes where queue in (select q.name from wake.queues q where q.paused) and kind <> 'wake.alert'
  having count(*) > 0
  union all
  select 'no_runner', sum(jobs)::bigint, array(
    select id from waiting
    where ((kind, queue, owner, in_server)
           in (select kind, queue, owner, in_server from routes where patience is null)) is true
    limit most_listed)
  from routes where patience is null having count(*) > 0
  union all
  select problem, count(*), (array_agg(id))[1 : most_listed] from one_by_one group by 1;
end
$$;
