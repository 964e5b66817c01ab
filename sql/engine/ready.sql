-- Who may run, and in what order. The claim, wake.due, wake.why and wake.next_scan_in all ask wake._front.
--
-- There are two lanes. The first holds requests and recoveries, by execute_at. The second holds slots, one-offs, steps,
-- backfills, retries and resumptions, by priority and then by the time at which they are due.
-- All of the first lane goes before any of the second.

-- When a job's slot, or its one time, is due. A one-off with a request has none: it runs at the time of that instead.
create or replace function wake._own_time(job wake.jobs) returns timestamptz
language sql immutable parallel safe
return case when job._schedule_error is null and (job.schedule is not null or job.execute_at is null)
            then wake._slot_start(job) end;

-- A job's time in the second lane. This is the expression of the index jobs_second_lane.
-- The next slot of a backfill waits from when the job was last written, so it takes turns with other work.
create or replace function wake._due_at(job wake.jobs) returns timestamptz
language sql immutable parallel safe
return coalesce(job._retry_at, least(wake._own_time(job), case when job._backfill_left > 0 then job.updated_at end));

-- When a job is to start next, from either lane. NULL if it has no time.
create or replace function wake._next_start(job wake.jobs) returns timestamptz
language sql immutable parallel safe
return least(job.execute_at, wake._due_at(job));

-- Why a job that is ready would run now. This is the cause that its run will have.
create or replace function wake._next_cause(job wake.jobs, moment timestamptz) returns text
language sql immutable parallel safe
return case when job._phase = 'recovering' then 'recovery'
            when job.execute_at <= moment or job._phase = 'requeued' then 'requeue'
            when job._phase = 'retrying' then 'retry'
            when job._retry_at is not null then 'resume'
            when job.after is not null then 'after'
            when job._backfill_left > 0 and (wake._own_time(job) <= moment) is not true then 'backfill'
            else 'schedule' end;

-- The role whose wake.work could run a job. NULL if the job takes a runner.
create or replace function wake._worker(job wake.jobs) returns name
language sql immutable parallel safe
return case when job.kind = 'sql' and job.timeout is null and not job._needs_runner
                 and job.args -> 'transaction' is distinct from 'false' then job.owner end;

create or replace function wake._is_held(job wake.jobs) returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return wake._waits_for_steps(job) or not wake._is_linked(job)
      or (job.dedupe_key is not null and wake._key_holder(job) is not null);
end
$$;

-- The rank of a job in the first lane. In the second, a job's rank is minus its priority.
create or replace function wake._first_lane() returns bigint
language sql immutable
return -9000000000;

create or replace function wake._highest_id() returns bigint
language sql immutable
return 9223372036854775807;

-- Whether a scan for these kinds and queues may take a job. Alerts are never handed out, and a scan for all
-- kinds leaves gates to engine/gates.sql.
create or replace function wake._is_for_scan_of(kinds text[], queues text[], kind text, queue text) returns boolean
language sql immutable
return kind <> 'wake.alert' and coalesce(kind = any(kinds), kind <> 'wake.gate')
   and (queues is null or queue = any(queues));

-- The jobs that stand in the lanes. The condition is that of the two lane indexes.
-- A few of them may not start although their time has come. They are held by their last pass, or by a job with their
-- key, or they are steps that have not been linked yet.
create or replace view wake._waiting as
select j.id, j.kind, j.queue, j.execute_at, wake._due_at(j) as due_at, j.ctid as address, j.xmin as version,
       j.owner, j.created_at, j.last_executed_at, j._phase is not distinct from 'recovering' as is_recovery,
       wake._worker(j) is not null as runs_in_server,
       -- The first query runs only once, and usually spares the second for every row.
       case when (select true from wake._set_aside order by job_id limit 1)
            then (select s.until from wake._set_aside s where s.job_id = j.id and s.job_version = j.xmin)
       end as aside_until,
       j.priority, j._flow is not null or j._backfill_left > 0 or j._phase = 'continued' as follows_on,
       case when wake._waits_for_steps(j) or j.after is not null or j.dedupe_key is not null
            then wake._is_held(j) else false end as is_held,
       j.xmax as locker
from wake.jobs j
where j.enabled and j.status = 'pending' and j._run_id is null;

-- The gates in the lanes. The order is for the index, which is read from the end that has no dead entries.
create or replace view wake._gates as
select w.id from wake._waiting w where w.kind = 'wake.gate' order by w.queue desc, w.priority desc, w.due_at desc;

-- Each job's places in the lanes. Within a lane's kind, queue and priority, jobs start in the order (since, id).
-- Each ORDER BY chooses an index.
create or replace view wake._lanes as
(select 1 as lane, wake._first_lane() as rank, w.execute_at as since, w.* from wake._waiting w
 where w.execute_at is not null order by w.execute_at, w.id)
union all
(select 2, -w.priority::bigint, w.due_at, w.* from wake._waiting w order by w.due_at, w.id);

-- Whether a place lies on a route, at or after the route's position. With no position, a route starts at the front.
-- A job that is due at -infinity is not in the second lane. It waits to be adopted.
create or replace function wake._is_on(route wake._route, lane int, kind text, queue text, priority int,
  since timestamptz, id bigint)
returns boolean
language sql immutable
return kind = route.kind and queue = route.queue
   and case lane when 1 then route.priority is null else priority = route.priority end
   and (since, id) >= (coalesce(route.since, '-infinity'),
                       coalesce(route.since_id, case lane when 1 then -wake._highest_id() - 1
                                                         else wake._highest_id() end));

-- Whether a sweep that began at due_by still takes continuations and children. One with no limits of its own does so
-- for five minutes.
create or replace function wake._follows_long_work(moment timestamptz, due_by timestamptz, has_limits boolean)
returns boolean
language sql stable
return has_limits is true or moment < due_by + interval '5 minutes';

-- Whether that sweep takes a job that has come due since. It goes on with what was there when it began, and with a
-- backfill only until that job's live slot comes. It never takes a job that has snoozed meanwhile.
create or replace function wake._belongs_to_sweep(job_id bigint, moment timestamptz, due_by timestamptz,
  has_limits boolean)
returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  job wake.jobs := (select j from wake.jobs j where j.id = job_id);
  cause text := wake._next_cause(job, moment);
begin
  return case when job._phase = 'continued'
                   or ((job._phase <> 'requeued') is not true and (wake._pass_step(job.id)).parent_id is not null)
                then wake._follows_long_work(moment, due_by, has_limits)
              when cause = 'after' then job.created_at <= due_by
              when cause = 'backfill' then (select b.asked_at <= due_by from wake._backfills b where b.job_id = job.id)
         end;
end
$$;

-- The first few jobs on each of these routes. Jobs start in the order (rank, since, id).
--
-- due_by is usually the same as moment. A later one looks ahead. A sweep passes the time at which it began. It then
-- takes what was due by that time, plus recoveries, steps, backfills and requests of older jobs. It takes a request
-- only if it has not run that job yet, so a job that requeues itself cannot keep a sweep going.
-- only_owner narrows the choice to what that role's wake.work can run.
create or replace function wake._front(routes wake._route[], moment timestamptz, due_by timestamptz, only_owner text,
  depth bigint, has_limits boolean default false)
returns table (rank bigint, since timestamptz, id bigint, address tid, version xid)
language sql stable
begin atomic
  select job.*
  from unnest(routes) route,
  lateral (
    select w.rank, w.since, w.id, w.address, w.version from wake._lanes w
    where wake._is_on(route, w.lane, w.kind, w.queue, w.priority, w.since, w.id)
      and w.since <= least(greatest(moment, due_by), route.until)
      and case w.lane
            when 1 then w.since <= due_by or w.is_recovery
                        or (w.created_at <= due_by and (w.last_executed_at >= due_by) is not true)
            else (w.execute_at <= moment) is not true
                 and (w.since <= due_by
                      or (w.follows_on and wake._belongs_to_sweep(w.id, moment, due_by, has_limits))) end
      and (only_owner is null or (w.owner = only_owner and w.runs_in_server))
      and (w.aside_until > moment) is not true and not w.is_held
    order by w.since, w.id limit depth) job
  where route.until is null or (job.since, job.id) <= (route.until, route.until_id);
end;

-- The jobs that are ready on these routes, in the order in which they start. A depth of NULL lists them all.
create or replace function wake._ready(routes wake._route[], moment timestamptz, due_by timestamptz, only_owner text,
  depth bigint, has_limits boolean default false)
returns table (rank bigint, since timestamptz, id bigint, address tid, version xid)
language sql stable
begin atomic
  select * from wake._front(routes, moment, due_by, only_owner, depth, has_limits) job
  order by job.rank, job.since, job.id limit depth;
end;
