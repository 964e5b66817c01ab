-- Finds problems for all jobs or for one. Jobs are first grouped, and a problem that a whole group has is found once.
-- observe/findings.sql has the problems of single jobs, and says how the queries are planned.

-- Groups enabled jobs by schedule, route and owner. Defaults become NULL while grouping, which is faster.
-- A job's wait counts from its last change, since it may have been running or paused when it came due.
create or replace function wake._job_groups_of(all_jobs boolean, only_job bigint, any_worker boolean,
  moment timestamptz)
returns setof wake._job_group
language sql stable
begin atomic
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
    where j.enabled and (all_jobs or j.id = only_job) and (wake._is_in_play(j) or wake._is_odd_if_finished(j))
      and (j.schedule is not null or j.execute_at is not null or j.status not in ('succeeded', 'cancelled'))
    group by 1, 2, 3, 4, 5, 6, 7) g;
end;

-- One job has a statement of its own, as in wake._own_findings.
create or replace function wake._job_groups(only_job bigint, moment timestamptz) returns setof wake._job_group
language plpgsql stable set search_path = pg_catalog, pg_temp set plan_cache_mode = force_custom_plan
set random_page_cost = 1 set jit = off as $$
declare
  any_worker boolean := wake._any_worker(moment);
begin
  if only_job is null then
    return query select * from wake._job_groups_of(true, null, any_worker, moment);
  else
    perform set_config('plan_cache_mode', 'force_generic_plan', true);
    return query select * from wake._job_groups_of(false, only_job, any_worker, moment);
  end if;
end
$$;

-- Problems that whole groups of jobs share, by their schedule or by their route. For the last three, only some of the
-- group's jobs may have the problem. since is then the schedule's next slot, or the time by which a job is overdue.
create or replace function wake._group_findings(job_groups wake._job_group[], moment timestamptz)
returns table (problem text, jobs numeric, schedule text, timezone text, kind text, queue text, owner name,
               in_server boolean, since timestamptz, patience interval)
language plpgsql stable set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan as $$
#variable_conflict use_column
begin
  return query
  with alike as materialized (select * from unnest(job_groups) where pending > 0),
  schedules as materialized (
    select s.*, parsed.*
    from (select schedule, timezone, sum(pending) as jobs, max(last_write) as last_write
          from alike where schedule is not null group by 1, 2) s,
         wake._try_slot(s.schedule, s.timezone, moment, null) parsed),
  live as materialized (select * from wake._live_runners(moment)),
  routes as materialized (
    select route.*, (select q from wake.queues q where q.name = route.queue) as limits,
           (select min(r.patience) from live r
            where wake._serves(r.kinds, r.queues, r.only_owner, route.kind, route.queue,
                               case when route.in_server then route.owner end)) as patience
    from (select kind, queue, owner, in_server, sum(pending) as jobs, min(waiting_since) as waiting_since
          from alike group by 1, 2, 3, 4) route),
  -- In a queue with opening hours, only the time for which it has been open counts as waiting.
  kept_waiting as materialized (
    select *, case when (limits).open_during is null or kind in ('wake.alert', 'wake.gate')
                        or wake._open_from(limits, moment) = 'infinity' then moment
                   when not wake._is_closed(limits, moment)
                     then wake._open_for(limits, greatest(patience, '1 minute'), moment, waiting_since) end as due_by
    from routes
    where waiting_since <= moment - patience and (limits).paused is not true
      and not exists (select from wake.settings where paused))
  select 'invalid_schedule', jobs, schedule, timezone, null, null, null::name, null::boolean, null::timestamptz,
         null::interval
  from schedules where error is not null
  union all
  select verdict.problem, jobs, null, null, kind, queue, owner, in_server, null, null
  from routes, lateral (values ('missing_owner', not exists (select from pg_roles where rolname = owner)),
                               ('queue_paused', (limits).paused and kind <> 'wake.alert'),
                               ('no_runner', patience is null)) verdict (problem, holds)
  where verdict.holds
  union all
  -- Queues that no live runner names are all alike, so they share one look for obstacles.
  select 'cannot_run', null, null, null, kind, unnest(queues), owner, in_server, null, null
  from (select kind, owner, in_server, array_agg(queue) as queues,
               case when queue = any(array(select unnest(r.queues) from live r)) then queue end as named_queue
        from routes group by 1, 2, 3, 5 offset 0) similar_routes
  where (wake._obstacle(kind, named_queue, owner, case when in_server then owner end, moment)).detail is not null
  union all
  select 'overdue', null, null, null, kind, queue, owner, in_server, due_by, patience
  from kept_waiting where waiting_since <= due_by
  union all
  select 'clock_jump', null, schedule, timezone, null, null, null, null, slot, null
  from schedules where last_write > moment + interval '1 minute';
end
$$;

-- The pending jobs that those groups count.
create or replace function wake._pending_jobs(only_job bigint, any_worker boolean)
returns table (id bigint, schedule text, timezone text, kind text, queue text, owner name, in_server boolean,
               next_due_at timestamptz, updated_at timestamptz, start timestamptz, job wake.jobs)
language sql stable
begin atomic
  select j.id, j.schedule, j.timezone, j.kind, j.queue, j.owner, any_worker and wake._worker(j) is not null,
         j.next_due_at, j.updated_at, wake._next_start(j), j
  from wake.jobs j
  where j.enabled and j.status = 'pending' and wake._is_in_play(j) and not wake._is_at_rest(j)
    and (only_job is null or j.id = only_job);
end;

-- How many jobs have each problem, and the ids of some. The table is read again only for a problem that was found.
-- Each such read is planned afresh, so that one job's findings come from the indexes.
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
  -- Counting stops early, since a huge backlog is just when the metrics must answer.
  most_counted constant int := greatest(most_listed, 10000);
  shared record;
  ids bigint[];
  hindered bigint[];
  overdue bigint[];
  jumped bigint[];
begin
  for shared in
    select f.problem, sum(f.jobs)::bigint as jobs, array_agg(f.schedule) as schedules, array_agg(f.timezone) as zones,
           array_agg(f.kind) as kinds, array_agg(f.queue) as queues, array_agg(f.owner) as owners,
           array_agg(f.in_server) as in_server, array_agg(f.since) as since, array_agg(f.patience) as patience
    from wake._group_findings(job_groups, moment) f group by 1
  loop
    -- "is true" keeps each IN a hashed test, so that the search stops at the limit.
    if shared.problem = 'invalid_schedule' then
      ids := array(select id from wake._pending_jobs(only_job, any_worker)
                   where ((schedule, timezone) in (select * from unnest(shared.schedules, shared.zones))) is true
                     and schedule is not null limit most_listed);
    elsif shared.problem = 'clock_jump' then
      jumped := array(
        select w.id from wake._pending_jobs(only_job, any_worker) w
        join unnest(shared.schedules, shared.zones, shared.since) s (schedule, timezone, slot)
          using (schedule, timezone)
        where greatest(w.updated_at, (w.job).last_executed_at) > moment + interval '1 minute'
          and w.next_due_at > s.slot and isfinite(w.next_due_at)
          and (wake._is_plain(w.job) or w.next_due_at > (wake._with_slot(w.job, moment, null, moment)).next_due_at));
    elsif shared.problem = 'overdue' then
      overdue := array(
        select w.id from wake._pending_jobs(only_job, any_worker) w
        join unnest(shared.kinds, shared.queues, shared.owners, shared.in_server, shared.since, shared.patience)
          r (kind, queue, owner, in_server, due_by, patience) using (kind, queue, owner, in_server)
        where w.start < least(r.due_by, moment - interval '1 minute', moment - r.patience) and (w.job)._run_id is null
          and w.updated_at not between least(moment - r.patience, r.due_by) and moment
          and (isfinite(w.next_due_at) or not wake._needs_a_time(w.job))
          and not wake._waits_for_steps(w.job) and ((w.job).dedupe_key is null or wake._key_holder(w.job) is null)
        limit most_counted);
    elsif shared.problem = 'cannot_run' or most_listed > 0 then
      ids := array(select id from wake._pending_jobs(only_job, any_worker)
                   where ((kind, queue, owner, in_server)
                          in (select * from unnest(shared.kinds, shared.queues, shared.owners, shared.in_server)))
                         is true
                   limit case when shared.problem = 'cannot_run' then most_counted else most_listed end);
      hindered := case when shared.problem = 'cannot_run' then ids else hindered end;
    end if;
    if shared.jobs is not null then
      return query select shared.problem, shared.jobs, coalesce(ids[: most_listed], '{}');
    end if;
  end loop;

  return query
  select problem, count(*), (array_agg(id))[1 : most_listed]
  from ((select * from wake._own_findings(odd_ids, only_job, moment) union select 'cannot_run', unnest(hindered))
        union all select 'overdue', unnest(overdue)
        union all select 'clock_jump', unnest(jumped)) one_by_one (problem, id)
  group by 1;
end
$$;
