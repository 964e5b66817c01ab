-- Where a scan looks for jobs. A route is a stretch of a lane index: a kind, a queue and a priority.
--
-- The first lane has the priority NULL. A route may start at a position (since, since_id), as those of a bookmark do,
-- and it may end at one (until, until_id). A route to one job starts and ends at that job.

-- Where a walk backwards through the lanes goes on. No queue comes before '', so that skips a kind that is not wanted.
create or replace function wake._skip_from(kinds text[], kind text, queue text) returns text
language sql immutable
return case when wake._is_for_scan_of(kinds, null, kind, queue) then queue else '' end;

-- The routes on which jobs of these kinds and queues wait. If a list is NULL, most limits those of the second lane.
-- It skips from route to route in each index, backwards, because claimed jobs leave dead entries at the front.
create or replace function wake._waiting_routes(kinds text[], queues text[], most int default null)
returns wake._route[]
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_column
begin
  if kinds is not null and queues is not null then
    -- There may be thousands of other queues, so go straight to these.
    return nullif(array(
      with recursive routes (kind, queue, priority) as (
        select distinct kind, queue, 2147483648 from unnest(kinds) kind, unnest(queues) queue where kind <> 'wake.alert'
        union all
        select r.kind, r.queue, next.priority::bigint from routes r,
        lateral (select w.priority from wake._waiting w
                 where w.kind = r.kind and w.queue = r.queue and w.priority < r.priority
                 order by w.priority desc, w.due_at desc limit 1) next)
      select row(kind, queue, nullif(priority, 2147483648), null, null, null, null)::wake._route from routes r
      where priority < 2147483648
         or (select true from wake._waiting w where w.kind = r.kind and w.queue = r.queue and w.execute_at is not null
             order by w.execute_at desc limit 1)), '{}');
  end if;

  return nullif(array(
    with recursive first_lane as (
      (select w.kind, w.queue from wake._waiting w where w.execute_at is not null
       order by w.kind desc, w.queue desc, w.execute_at desc limit 1)
      union all
      select next.* from first_lane r,
      lateral (select w.kind, w.queue from wake._waiting w
               where w.execute_at is not null and (w.kind, w.queue) < (r.kind, wake._skip_from(kinds, r.kind, r.queue))
               order by w.kind desc, w.queue desc, w.execute_at desc limit 1) next),
    second_lane as (
      (select w.kind, w.queue, w.priority from wake._waiting w
       order by w.kind desc, w.queue desc, w.priority desc, w.due_at desc limit 1)
      union all
      select next.* from second_lane r,
      lateral (select w.kind, w.queue, w.priority from wake._waiting w
               where (w.kind, w.queue, w.priority) < (r.kind, wake._skip_from(kinds, r.kind, r.queue), r.priority)
               order by w.kind desc, w.queue desc, w.priority desc, w.due_at desc limit 1) next)
    select row(kind, queue, priority, null, null, null, null)::wake._route
    from (select kind, queue, null::int from first_lane where wake._is_for_scan_of(kinds, queues, kind, queue)
          union all
          (select * from second_lane where wake._is_for_scan_of(kinds, queues, kind, queue) limit most))
      r (kind, queue, priority)), '{}');
end
$$;

-- The routes to the first jobs of the second lane that are due by then, in whatever queues. This spares a scan a visit
-- to each of thousands of queues (the benchmark "bursts"). If there are depth such jobs, the routes end at the last.
create or replace function wake._nearest_routes(kinds text[], due_by timestamptz, depth int) returns wake._route[]
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return array(
    with recursive ranks (kind, rank) as (
      (select w.kind, -w.priority::bigint from wake._waiting w order by 1 desc, 2 desc, w.due_at desc limit 1)
      union all
      select next.* from ranks r,
      lateral (select w.kind, -w.priority::bigint from wake._waiting w
               where (w.kind, -w.priority::bigint) < (r.kind, r.rank)
               order by 1 desc, 2 desc, w.due_at desc limit 1) next),
    front as materialized (
      select job.* from ranks r,
      lateral (select w.kind, w.queue, w.priority, w.due_at, w.id from wake._waiting w
               where w.kind = r.kind and -w.priority::bigint = r.rank and w.due_at > '-infinity' and w.due_at <= due_by
               order by w.due_at, w.id limit depth) job
      where wake._is_for_scan_of(kinds, null, r.kind, null)
      order by job.priority desc, job.due_at, job.id limit depth)
    select row(kind, queue, priority, last.id, last.due_at, null, null)::wake._route
    from (select distinct kind, queue, priority from front) route
    left join (select priority, due_at, id from front offset depth - 1) last using (priority));
end
$$;

-- The routes that lead to one job alone. While it waits for its children, they lead to the first 100 of those instead.
create or replace function wake._routes_to(job_id bigint, kinds text[]) returns wake._route[]
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  job wake.jobs := (select j from wake.jobs j where j.id = job_id);
  run_id bigint := (wake._progress_of(job)).spawned_in;
begin
  return array(
    select row(job.kind, job.queue, lane.priority, job.id, lane.since, lane.since, job.id)::wake._route
    from (values (null, job.execute_at), (job.priority, wake._due_at(job))) lane (priority, since)
    where lane.since is not null and job.status = 'pending'
      and wake._is_for_scan_of(kinds, null, job.kind, job.queue)
    union all
    select route from (select s.job_id from wake._pass_steps s
                       where s.parent_id = job.id and s.spawned_in = run_id and s.outcome is null
                         and job._phase = 'spawned' order by s.outcome, s.job_id limit 100) child,
                      unnest(wake._routes_to(child.job_id, kinds)) route);
end
$$;
