-- The limits in wake.queues. A run holds a place in its queue for as long as it has a lease, so no ending can leak one.
-- An alert's delivery needs no place.

create or replace function wake._is_delivery(job_id bigint) returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return exists (select from wake._alerts a where job_id in (a.delivery_id, a.test_id));
end
$$;

-- How many of a queue's jobs may start now. NULL if it has no limit.
-- If its hours or its rate allow none, they may from reopens_at on.
create or replace function wake._room_in(queue wake.queues, moment timestamptz,
  out free int, out reopens_at timestamptz)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  name constant text := queue.name;
begin
  if queue.paused then
    free := 0;
    return;
  elsif queue.open_during is not null then
    reopens_at := wake._open_from(queue, moment);
    if reopens_at > moment then
      free := 0;
      return;
    end if;
    reopens_at := null;
  end if;
  if queue.max_starts is not null and queue.starts_per is not null then
    select * into free, reopens_at from wake._starts_left(queue, moment);
    if queue.open_during is not null and isfinite(reopens_at) then
      reopens_at := greatest(reopens_at, wake._open_from(queue, reopens_at));
    end if;
  end if;
  if queue.max_running is not null then
    free := least(free, greatest(queue.max_running - (select count(*) from wake._leases l where l.queue = name), 0));
  end if;
end
$$;

-- The first lane takes the next free place. So a runner of these kinds leaves a place for each first-lane job of
-- another kind, as long as a runner that serves that job has scanned within the last minute.
create or replace function wake._reserved_places(queue text, kinds text[], most int, moment timestamptz) returns int
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
  routes wake._route[];
begin
  if (select true from wake._waiting w where w.execute_at is not null
      order by w.kind desc, w.queue desc, w.execute_at desc limit 1) is null then
    return 0;  -- as it mostly is, and this is quicker to find out (the benchmark "bursts")
  end if;
  routes := array(
    select route from unnest(wake._waiting_routes(null, array[queue], most => 0)) route
    where route.kind <> all(kinds) and kinds is not null
      and exists (select from wake.runners r
                  where r.last_scan_at > moment - interval '1 minute' and (route.kind = any(r.kinds)) is not false
                    and (queue = any(r.queues)) is not false and r._only_owner is null));
  -- With a subquery as its argument, wake._front would be planned anew at each call.
  return (select count(*) from wake._front(routes, moment, moment, null, most));
end
$$;

-- The routes from which a runner may take jobs now, and the queues among them that have a limit.
-- A queue that has no room has no routes, so its jobs are never read. While the scheduler is paused, there are none.
-- known lists the routes on which jobs wait, if the caller knows them.
--
-- A caller that needs only a few jobs says how many, and by when they must be due. Among many routes, it then gets only
-- the nearest. If those end before the due jobs do, is_partial says so, and the caller may have to ask for them all.
create or replace function wake._open_routes(kinds text[], queues text[], moment timestamptz,
  known wake._route[] default null, wanted int default null, due_by timestamptz default null,
  out routes wake._route[], out limited text[], out reopens_at timestamptz, out is_partial boolean)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  is_paused boolean;
  any_queue boolean;
  many constant int := case when wanted is not null and queues is null and known is null then 16 end;
  limits record;
begin
  select (select paused from wake.settings where _only_row), (select true from wake.queues order by name limit 1)
  into is_paused, any_queue;
  routes := case when is_paused is not true then coalesce(known, wake._waiting_routes(kinds, queues, many)) end;
  if cardinality(routes) >= many then
    select array_agg(route), bool_or((route).until is not null) into routes, is_partial
    from (select route from unnest(routes) route where route.priority is null
          union all
          select unnest(wake._nearest_routes(kinds, due_by, 2 * wanted + many))) nearest (route);
  end if;
  if any_queue is null or routes is null then
    return;
  end if;

  for limits in
    select q.name, room.* from wake.queues q, wake._room_in(q, moment) room
    where q.name = any(array(select route.queue from unnest(routes) route)) and room.free is not null
  loop
    if limits.free <= 0 then
      reopens_at := least(reopens_at, limits.reopens_at);
      routes := array(
        select route from unnest(routes) route where route.queue <> limits.name
        union all
        select row(w.kind, w.queue, null, w.id, w.execute_at, w.execute_at, w.id)::wake._route
        from wake._alerts a, lateral (select * from wake.jobs j where j.id in (a.delivery_id, a.test_id) offset 0) w
        where w.queue = limits.name and w.execute_at is not null and (w.kind = any(kinds)) is not false);
    else
      limited := limited || limits.name;
      if limits.free <= wake._reserved_places(limits.name, kinds, limits.free, moment) then
        routes := array(select route from unnest(routes) route
                        where route.queue <> limits.name or route.priority is null);
      end if;
    end if;
  end loop;
end
$$;

-- Those of these ready jobs for which there are places, in the same order. Queues in closed count as full.
create or replace function wake._jobs_that_fit(job_ids bigint[], limited text[], closed text[], kinds text[],
  moment timestamptz)
returns bigint[]
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return array(
    with candidates as (
      select ready.*, job.*, row_number() over (partition by job.queue, job.needs_a_place order by ready.place) as turn
      from unnest(job_ids) with ordinality ready (id, place),
      lateral (select j.queue, j.execute_at <= moment as is_first_lane,
                      j.queue = any(limited) and (j.execute_at is null or not wake._is_delivery(j.id)) as needs_a_place
               from wake.jobs j where j.id = ready.id offset 0) job),
    rooms as materialized (
      select q.name, room.free, wake._reserved_places(q.name, kinds, greatest(room.free, 0), moment) as reserved
      from wake.queues q,
      lateral (select case when q.name = any(closed) then 0 else (wake._room_in(q, moment)).free end offset 0)
        room (free)
      where q.name = any(limited) and q.name in (select queue from candidates))
    select c.id from candidates c left join rooms on rooms.name = c.queue
    where not c.needs_a_place
       or (c.turn <= rooms.free - case when c.is_first_lane then 0 else rooms.reserved end) is not false
    order by c.place);
end
$$;

-- The same, for a claim. Scans take turns on a queue's row, and count its runs only once they have it, so the limit
-- is exact. A queue whose row is taken is left to whoever has it. Writing the row, not just locking it, makes a scan
-- that has an older snapshot fail instead of miscounting. exhausted lists the queues that have no place left.
create or replace function wake._take_places(wanted_ids bigint[], limited text[], kinds text[], moment timestamptz,
  out job_ids bigint[], out exhausted text[])
language plpgsql as $$
declare
  concerned text[] := array(select distinct queue from wake.jobs where id = any(wanted_ids) and queue = any(limited));
  taken text[];
begin
  job_ids := wanted_ids;
  if concerned = '{}' then
    return;
  end if;
  with turn as (
    update wake.queues set paused = paused
    where name = any(array(select name from wake.queues where name = any(concerned) for no key update skip locked))
    returning name)
  select coalesce(array_agg(name), '{}') into taken from turn;

  job_ids := wake._jobs_that_fit(wanted_ids, concerned, array(select unnest(concerned) except select unnest(taken)),
                                 kinds, moment);
  exhausted := array(select distinct queue from wake.jobs
                     where id = any(array(select unnest(wanted_ids) except select unnest(job_ids))));
end
$$;
