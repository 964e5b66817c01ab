-- What the page asks that no public view answers. They are here so that the page itself holds no rule.

-- Whether the current role can change jobs at all, or those of one owner. This only decides which buttons are shown.
-- The grants and jobs/owner_guard.sql decide what happens.
create or replace function wake._may_edit(owner name default current_user) returns boolean
language sql stable
return has_table_privilege('wake.jobs'::regclass, 'update') and not pg_is_in_recovery()
   and not current_setting('default_transaction_read_only')::boolean
   and wake._may_change(owner);

-- Whether wake.cancel would find anything to stop or to drop.
create or replace function wake._has_work_to_cancel(job wake.jobs) returns boolean
language sql stable
return wake._state(job) <> 'finished'
   and (wake._state(job) <> 'waiting' or not wake._recurs(job) or job.execute_at is not null or job._phase is not null
        or job._backfill_left is not null
        or exists (select from wake._pass_steps s
                   where s.job_id = job.id and job.after is not null and s.state <> 'ended' and s.skip_reason is null));

-- What a cancel would end. A confirmation holds only while this stays the same. NULL if there is nothing to cancel.
-- Long work and a backfill each count as one, since their runs follow each other faster than anybody could confirm.
create or replace function wake._work_to_cancel(job wake.jobs) returns text
language sql stable
return case when not wake._has_work_to_cancel(job) then null
            when job._backfill_left > 0
              then 'backfill ' || (select wake._exact_time(b.asked_at) from wake._backfills b where b.job_id = job.id)
            when wake._is_in_long_work(job) then 'slot ' || wake._exact_time(job._occurrence)
            when exists (select from wake._committed c where c.run_id = job._run_id and c.status = 'succeeded')
                 and not wake._is_root(job) and job.execute_at is null then null
            else row(job._run_id, job._phase, wake._exact_time(job._occurrence), wake._exact_time(job.execute_at),
                     case when job.after is not null then (wake._pass_step(job.id)).pass_id end)::text end;

-- The slot that "Try again" would do. NULL if wake.retry would leave this job alone, as it does a step that failed in
-- an earlier pass.
create or replace function wake._slot_to_offer(job wake.jobs) returns timestamptz
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return case when job.enabled and wake._can_be_retried(job)
                   and (job.after is null or job._phase = 'retrying' or (wake._pass_step(job.id)).outcome = 'failed')
              then coalesce(wake._slot_to_retry(job), job.created_at) end;
end
$$;

-- The parents whose outcome a requeue of this step would override. Empty unless it was skipped or cancelled.
create or replace function wake._overridden_parents(job wake.jobs) returns bigint[]
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  node wake._pass_steps := wake._pass_step(job.id);
begin
  return array(select l.parent_id from wake._pass_links l
               where l.step_id = job.id and l.pass_id = node.pass_id and node.outcome in ('skipped', 'cancelled')
                 and (job.run_when = 'failed' or (job.run_when = 'succeeded' and l.outcome <> 'succeeded'))
               order by 1 limit 6);
end
$$;

-- The steps that run after a job: how many there are, and the first few. For a root they are its whole flow.
create or replace function wake._steps_after(job_id bigint, out steps bigint, out ids bigint[])
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
begin
  select count(*), (array_agg(id order by depth, id))[: 3] into steps, ids
  from (select n.job_id, n.depth from wake._flow_jobs n where n.root_id = job_id and n.job_id <> job_id
        union
        select n.job_id, n.depth from wake._flow_links l join wake._flow_jobs n on n.job_id = l.step_id
        where l.parent_id = job_id) step (id, depth);
end
$$;

-- The jobs in a zone that name a calendar, and that would have a slot in this time without it.
create or replace function wake._stopped_by(calendar text, zone text, since timestamptz, until timestamptz)
returns bigint[]
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return array(
    with alike as materialized (
      select j.schedule, j.starts_at, j.ends_at, array_agg(j.id) as ids,
             coalesce(nullif(j.starts_at, '-infinity'), j.next_due_at, j._passed_over, since) as phase
      from wake.jobs j
      where j.skip_during @> array[calendar] and j.timezone = zone and j.enabled and j._schedule_error is null
        and j.schedule is not null
      group by 1, 2, 3, 5)
    select unnest(ids) from alike
    where case when isfinite(phase) and (wake._try_slot(schedule, zone, since, null)).error is null then
      (wake._job_slot(row(schedule, zone, starts_at, ends_at, null, null, null)::wake._timing,
                      since - interval '1 microsecond',
                      date_bin(wake._period(wake._normalise(schedule), schedule), since, phase))).at < until end
    order by 1);
end
$$;

-- wake.describe, but NULL for a schedule that bypassed the triggers and does not parse.
create or replace function wake._in_words(schedule text) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return wake.describe(schedule);
exception when invalid_parameter_value then
  return null;
end
$$;

-- The first slots that a job would have with these values. If it exists and has them already, they are its own.
create or replace function wake._first_slots(job_id bigint, schedule text, zone text, starts_at timestamptz,
  ends_at timestamptz, skip_during text[], how_many int)
returns setof timestamptz
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
  timing wake._timing := row(schedule, zone, starts_at, ends_at, skip_during, null, null);
  after timestamptz := wake.now();
  known timestamptz := (select j.next_due_at from wake.jobs j
                        where j.id = job_id and isfinite(j.next_due_at)
                          and (j.schedule, j.timezone, j.starts_at) is not distinct from (schedule, zone, starts_at));
begin
  for slot in 1..how_many loop
    after := (wake._job_slot(timing, after, known)).at;
    exit when after is null;
    return next after;
    known := after;
  end loop;
end
$$;

-- How many jobs are due on these routes, counted up to a limit, and since when. It reads only the front of each lane.
create or replace function wake._backlog(routes wake._route[], moment timestamptz, most int,
  out due bigint, out since timestamptz)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  select least(count(*), most), min(job.since) into due, since from wake._front(routes, moment, moment, null, most) job;
end
$$;
call wake._pin_plans('_backlog');

create or replace function wake._all_routes() returns wake._route[]
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return wake._waiting_routes(null, null);
end
$$;
call wake._pin_plans('_all_routes');

-- Each queue that has jobs waiting, runs under way or a row in wake.queues. Unlike wake.due, this also counts the jobs
-- that a pause or a limit holds back.
create or replace function wake._backlogs(most int)
returns table (queue text, due bigint, due_since timestamptz, running bigint, max_running int, paused boolean,
               reopens_at timestamptz)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_column
declare
  moment timestamptz := wake.now();
begin
  return query
  select queue, coalesce(backlog.due, 0), backlog.since, coalesce(live.runs, 0), limits.max_running,
         limits.paused is true, nullif(limits.reopens_at, 'infinity')
  from (select route.queue, array_agg(route) as routes from unnest(wake._all_routes()) route group by 1) waiting
  cross join lateral wake._backlog(waiting.routes, moment, most) backlog
  full join (select l.queue, count(*) as runs from wake._leases l where l.queue is not null group by 1) live
    using (queue)
  full join (select q.name as queue, q.max_running, q.paused, (wake._room_in(q, moment)).reopens_at
             from wake.queues q) limits using (queue);
end
$$;

-- The kinds and queues to choose from: those of waiting jobs, of runners, of wake.queues, and of some other jobs.
create or replace function wake._kinds_and_queues(most int, out kinds text[], out queues text[])
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  with known (kind, queue) as materialized (
    select route.kind, route.queue from unnest(wake._all_routes()) route
    union (select j.kind, j.queue from wake.jobs j order by j.id desc limit 1000)
    union (select j.kind, j.queue from wake.jobs j where j.name is not null order by j.name limit 1000)
    union select unnest(r.kinds), unnest(r.queues) from wake.runners r
    union select null, q.name from wake.queues q
    union select unnest('{sql,shell,http,wake.gate}'::text[]), 'default')
  select array(select distinct kind from known where kind <> 'wake.alert' order by 1 limit most),
         array(select distinct queue from known where queue is not null order by 1 limit most)
  into kinds, queues;
end
$$;
