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

-- True for every job that has this state in wake.job_status, and for few others. That view is slow to work out for a
-- million jobs, and testing this first spares it most of them.
create or replace function wake._may_have_state(job wake.jobs, state text) returns boolean
language sql immutable parallel safe
return case when state in ('running', 'succeeded', 'failed', 'cancelled') then job.status = state
            when state = 'disabled' then not job.enabled
            when state = 'retrying' then job._phase is not distinct from 'retrying'
            when state in ('snoozed', 'continuing', 'waiting_for_children', 'waiting_for_signal')
              then wake._state(job) = 'resuming'
            when state = 'invalid' then job._schedule_error is not null or wake._is_stranded(job)
            when state = 'ended' then job.next_due_at is null or not wake._is_plain(job)
            else job.status = 'pending' end;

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
