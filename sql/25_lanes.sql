-- The queue: what is waiting, in which order, and how a scan locks its share of it.
--
-- The first lane is intent (execute_at). The second is slots, one-offs and automatic retries (due_at).

-- The condition and the expression are those of the two lane indexes.
create or replace view wake._waiting as
select j.id, j.kind, j.queue, j.execute_at,
       coalesce(j._retry_at, case when j._schedule_error is null and (j.schedule is not null or j.execute_at is null)
                                  then j.next_due_at end) as due_at,
       j.ctid as address, j.xmin as version, j.owner, j.created_at, j.last_executed_at, j._recovering,
       j.kind = 'sql' and j.timeout is null and not j._needs_runner
         and j.args -> 'transaction' is distinct from 'false' as runs_in_server
from wake.jobs j
where j.enabled and j.status = 'pending' and j._run_id is null;

-- The pairs of kind and queue that a runner serves, as two parallel arrays. Each is its own stretch of the lane
-- indexes. This skips from pair to pair, backwards because claimed jobs leave dead entries at the front.
create or replace function wake._routes(kinds text[], queues text[], out route_kinds text[], out route_queues text[])
language plpgsql stable as $$
declare
  pair record;
begin
  if kinds is not null and queues is not null then
    select array_agg(k.kind), array_agg(q.queue) into route_kinds, route_queues
    from (select distinct unnest(kinds) as kind) k, (select distinct unnest(queues) as queue) q;
    return;
  end if;

  select w.kind, w.queue into pair from wake._waiting w order by w.kind desc, w.queue desc, w.due_at desc limit 1;
  while found loop
    if kinds is null or pair.kind = any(kinds) then
      if queues is null or pair.queue = any(queues) then
        route_kinds := route_kinds || pair.kind;
        route_queues := route_queues || pair.queue;
      end if;
      select w.kind, w.queue into pair from wake._waiting w where (w.kind, w.queue) < (pair.kind, pair.queue)
      order by w.kind desc, w.queue desc, w.due_at desc limit 1;
    else
      select w.kind, w.queue into pair from wake._waiting w where w.kind < pair.kind
      order by w.kind desc, w.queue desc, w.due_at desc limit 1;
    end if;
  end loop;
end
$$;

-- Locks the most urgent jobs and returns their rows in order. It reads the front of each route without locks
-- first: locking there would hide jobs from other scans that this one will not take.
--
-- A sweep takes only what was due by its start, and what has been recovered or requeued since without having run
-- in it. only_owner narrows the choice to what wake.work can run.
create or replace function wake._pick(route_kinds text[], route_queues text[], wanted int, moment timestamptz,
  due_by timestamptz, only_owner text)
returns tid[]
language plpgsql as $$
declare
  depth bigint := wanted;
  addresses tid[];
  versions xid[];
  picked tid[];
begin
  loop
    select array_agg(front.address), array_agg(front.version) into addresses, versions
    from (
      select job.address, job.version
      from unnest(route_kinds, route_queues) route (kind, queue),
      lateral (
        (select 1 as lane, w.execute_at as since, w.id, w.address, w.version from wake._waiting w
         where w.kind = route.kind and w.queue = route.queue and w.execute_at <= moment
           and (w.execute_at <= due_by or w._recovering
                or (w.created_at <= due_by and (w.last_executed_at >= due_by) is not true))
           and (only_owner is null or (w.owner = only_owner and w.runs_in_server))
         order by w.execute_at, w.id limit depth)
        union all
        (select 2, w.due_at, w.id, w.address, w.version from wake._waiting w
         where w.kind = route.kind and w.queue = route.queue and w.due_at > '-infinity' and w.due_at <= due_by
           and (w.execute_at <= moment) is not true
           and not (w._recovering and w.execute_at is not null)  -- recovered after this scan read the clock
           and (only_owner is null or (w.owner = only_owner and w.runs_in_server))
         order by w.due_at, w.id limit depth)) job
      order by job.lane, job.since, job.id limit depth) front;
    if addresses is null then
      return '{}'::tid[];
    end if;

    picked := array(
      select seen.address from unnest(addresses, versions) seen (address, version),
      lateral (select from wake.jobs j where j.ctid = seen.address and j.xmin = seen.version
               for no key update skip locked) job
      limit wanted);
    if cardinality(picked) = wanted or cardinality(addresses) < depth then
      return picked;
    end if;
    depth := depth * 4;  -- others hold the front
  end loop;
end
$$;

create or replace function wake.next_scan_in(kinds text[] default null, queues text[] default null) returns interval
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  moment timestamptz := wake.now();
  routes record := wake._routes(case when (select paused from wake.settings where _only_row) then '{}' else kinds end,
                                queues);
  soonest timestamptz;
begin
  select least(
    (select moment from wake._unscheduled order by created_at, id limit 1),
    (select moment from wake._unsettled limit 1),
    (select expires_at from wake._leases order by expires_at limit 1),
    (select next_due_at from wake.jobs where _schedule_error is not null and enabled order by next_due_at limit 1),
    (select min(least(
       (select w.execute_at from wake._waiting w
        where w.kind = route.kind and w.queue = route.queue and w.execute_at is not null order by w.execute_at limit 1),
       (select w.due_at from wake._waiting w
        where w.kind = route.kind and w.queue = route.queue order by w.due_at limit 1)))
     from unnest(routes.route_kinds, routes.route_queues) route (kind, queue)))
  into soonest;
  return least(greatest(coalesce(soonest, 'infinity'), moment), moment + interval '24 hours') - moment;
end
$$;
