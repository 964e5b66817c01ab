-- How long a runner may sleep: until a job on its routes is due, or until a scan would have a chore to do.

create or replace function wake.next_scan_in(kinds text[] default null, queues text[] default null) returns interval
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  longest interval := wake._longest_sleep();
  moment timestamptz := wake.now();
  horizon timestamptz := moment + longest;
  mark wake._bookmark := wake._open_bookmark(kinds, queues, moment);
  wanted int;
  lanes record;
  routes wake._route[];
  for_runs timestamptz;
  soonest timestamptz;
begin
  -- The nearest routes may leave out a less urgent job that is due sooner. So look again, and at last on all routes.
  foreach wanted in array '{1,100,NULL}'::int[] loop
    lanes := wake._open_routes(kinds, queues, moment, mark.routes, wanted, horizon - interval '1 microsecond');
    routes := lanes.routes || wake._gate_routes();
    select least(horizon, lanes.reopens_at, min(since)) into horizon from wake._front(routes, moment, horizon, null, 1);
    exit when lanes.is_partial is not true or horizon <= moment;
  end loop;

  if mark.made_at is null then
    select least(
      (select moment from wake._unsettled where (aside_until > moment) is not true limit 1),
      (select expires_at from wake._expiring where (aside_until > moment) is not true order by expires_at limit 1),
      (select moment from wake._results r
       where (select (e.aside_until > moment) is not true from wake._expiring e where e.run_id = r.run_id)
       order by r.run_id limit 1))
    into for_runs;
  else
    -- A run with a result waits to be settled. Nothing announces that a job which was passed over is free again.
    select least(min(coalesce((select moment from wake._results r where r.run_id = run.id), lease.expires_at, moment))
                   filter (where (lease.aside_until > moment) is not true),
                 case when mark.passed <> '{}' then moment + interval '1 second' end)
    into for_runs from unnest(mark.run_ids) run (id)
    left join lateral (select * from wake._expiring e where e.run_id = run.id offset 0) lease on true;
  end if;

  select least(
    horizon, for_runs,
    (select moment from wake._jobs_to_advance where (aside_until > moment) is not true order by job_id limit 1),
    (select moment from wake._unscheduled where (aside_until > moment) is not true order by created_at, id limit 1),
    (select look_at from wake._to_look_at where (aside_until > moment) is not true order by look_at limit 1),
    (select until from wake._set_aside where until > moment order by until limit 1))
  into soonest;
  return greatest(soonest, moment) - moment;
end
$$;
call wake._pin_plans('next_scan_in');
comment on function wake.next_scan_in is 'For runners: how long to sleep before there is something to scan for.';

-- A sweep that has nothing left to do waits for a continuation that is due within five seconds, and for nothing else.
create or replace function wake._next_continuation_in(kinds text[], queues text[], due_by timestamptz,
  has_limits boolean, only_owner text)
returns interval
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  moment timestamptz := wake.now();
  routes wake._route[] := (wake._open_routes(kinds, queues, moment)).routes;
begin
  return (
    select greatest(min(job.since), moment) - moment from unnest(routes) route,
    lateral (select w.since from wake._lanes w
             where wake._is_on(route, w.lane, w.kind, w.queue, w.priority, w.since, w.id) and w.lane = 2
               and w.since between moment - interval '5 seconds' and moment + interval '5 seconds' and w.follows_on
               and (select j._phase = 'continued' from wake.jobs j where j.id = w.id)
               and (only_owner is null or (w.owner = only_owner and w.runs_in_server))
               and (w.aside_until > moment) is not true
             order by w.since, w.id limit 1) job
    having wake._follows_long_work(greatest(min(job.since), moment), due_by, has_limits) and count(*) > 0);
end
$$;
call wake._pin_plans('_next_continuation_in');

create or replace function wake.next_continuation_in(kinds text[], queues text[], due_by timestamptz,
  has_limits boolean default false)
returns interval
language sql stable
return wake._next_continuation_in(kinds, queues, due_by, has_limits, null);
comment on function wake.next_continuation_in is
  'For sweeps: how long to wait for a job that goes on from a checkpoint. NULL if the sweep is over.';
