-- Who is there to run a job, and what holds it up. A runner counts as live for as long as its silence is normal.

create or replace function wake._is_live(runner wake.runners, moment timestamptz) returns boolean
language sql stable
return runner.last_scan_at between moment - wake._patience(runner) and moment + wake._patience(runner);

-- Live runners, one row for all that serve the same jobs. Patience is how long one of them may take to come by.
create or replace function wake._live_runners(moment timestamptz)
returns table (kinds text[], queues text[], only_owner text, patience interval, last_scan_at timestamptz)
language sql stable
begin atomic
  select r.kinds, r.queues, r._only_owner, min(wake._patience(r)), max(r.last_scan_at)
  from wake.runners r
  where wake._is_live(r, moment)
  group by 1, 2, 3;
end;

-- Whether a runner with these kinds, queues and only_owner takes a job with this kind, queue and wake._worker.
create or replace function wake._serves(kinds text[], queues text[], only_owner text, kind text, queue text,
  worker name)
returns boolean
language sql immutable
return kind in ('wake.alert', 'wake.gate')  -- any runner checks alerts, and any scan serves gates
    or ((kinds is null or kind = any(kinds)) and (queues is null or queue = any(queues))
        and (only_owner is null or only_owner::name = worker));

-- The runner that was the last to serve such a job. All NULL if none is remembered.
create or replace function wake._last_runner(job wake.jobs) returns wake.runners
language sql stable
return (select r from wake.runners r
        where wake._serves(r.kinds, r.queues, r._only_owner, job.kind, job.queue, wake._worker(job))
        order by r.last_scan_at desc limit 1);

-- Why nobody is there to take a job; NULL when somebody is.
create or replace function wake._unserved(job wake.jobs, moment timestamptz) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  absence text := format('no live runner serves kind %s in queue %s', wake._quote(job.kind), wake._quote(job.queue));
  latest wake.runners;
begin
  if exists (select from wake._live_runners(moment) r
             where wake._serves(r.kinds, r.queues, r.only_owner, job.kind, job.queue, wake._worker(job))) then
    return null;
  elsif job._needs_runner
        or (job.kind = 'sql' and exists (select from wake._live_runners(moment) r where r.only_owner is not null)) then
    return absence || ', and wake.work leaves it for a runner because ' ||
      case when job._needs_runner then 'its command cannot run in a transaction inside the server'
           when job.args -> 'transaction' = 'false' then 'it asks for no transaction'
           when job.timeout is not null then 'it has a timeout'
           else format('its owner %s is not the role that calls it', wake._quote(job.owner)) end;
  end if;

  latest := wake._last_runner(job);
  return concat(absence, case when latest.runner is not null then
    format('; the last was %s, %s%s ago', wake._quote(latest.runner),
           case when latest._has_signed_off then 'which exited ' end, wake._span(latest.last_scan_at, moment)) end);
end
$$;

-- The backend whose open transaction holds a row, given the row's xmax.
create or replace function wake._holder(locker xid) returns int
language sql stable set search_path = pg_catalog, pg_temp as $$
  select pid from pg_catalog.pg_locks
  where not locker = '0' and transactionid = locker and mode = 'ExclusiveLock' and granted and pid <> pg_backend_pid()
  limit 1
$$;

-- How many due jobs a runner would start before this one, counted up to 1000. It reads only the front of each lane.
create or replace function wake._jobs_ahead(job wake.jobs, moment timestamptz) returns bigint
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  runner record;
  routes wake._route[];
begin
  select * into runner from wake._live_runners(moment) r
  where wake._serves(r.kinds, r.queues, r.only_owner, job.kind, job.queue, wake._worker(job))
  order by r.last_scan_at desc limit 1;
  routes := wake._waiting_routes(case when found then runner.kinds else array[job.kind] end,
                                 case when found then runner.queues else array[job.queue] end);
  routes := array(select route from unnest(routes) route where route.queue = job.queue
                  or not exists (select from wake.queues q
                                 where q.name = route.queue and (wake._room_in(q, moment)).free <= 0));
  return (select coalesce(min(ready.ordinality - 1) filter (where ready.id = job.id), count(*))
          from wake._ready(routes, moment, moment, null, 1000) with ordinality ready);
end
$$;
call wake._pin_plans('_jobs_ahead');
