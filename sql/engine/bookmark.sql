-- A bookmark keeps scans quick when the indexes are full of entries that are of no use to them.
--
-- While an old snapshot is held, PostgreSQL must keep an entry for every job that has been claimed since, and a scan
-- that starts at the front of an index has to walk past them all. The same goes for due jobs that a user has locked.
-- A scan that has walked that far leaves a bookmark in a setting of its session, and later scans resume from there:
--
--   routes       each route on which a job waits, with the position of the first job that a scan could take
--   passed       the positions of jobs before those, which are held, set aside or locked. Each scan tries them again.
--                Of the jobs that one transaction has locked, the first stands for all
--   run_ids      the runs that have not been settled
--   seen_below   the bookmark knows of the writes of all transactions before this one...
--   unseen       ...except for these, which were still open
--
-- A job's row names the transaction that wrote it, in _written_in. So each scan finds exactly the jobs that have been
-- committed since the last, however early they are due, and the order of jobs is the same as without a bookmark.
-- Only two things can go unseen: a write that bypasses the triggers, and a run whose job was deleted before the
-- bookmark knew of the run. For their sake a bookmark expires, and a scan starts afresh.

create or replace function wake._note_writer() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  if tg_op = 'INSERT' or not new *= old or wake._fired_by_the_engine() then
    new._written_in := pg_current_xact_id();
  end if;
  return new;
end
$$;

-- These fire last, so no write has to remember the column. They pass over a row that has its default value.
-- The claim and the close of an occurrence set that too, only to spare the call (the benchmark "one_offs").
create or replace trigger g_bookmark before update on wake.jobs
for each row when (new._written_in is distinct from pg_current_xact_id()) execute function wake._note_writer();

create or replace trigger g_bookmark_new before insert on wake.jobs
for each row when (new._written_in is distinct from pg_current_xact_id()) execute function wake._note_writer();

-- Runners that serve different jobs may share a session, through a pooler.
create or replace function wake._bookmark_name(kinds text[], queues text[]) returns text
language sql stable
return 'wake.bookmark_' || to_hex(hashtextextended(row(kinds, queues)::text, 0));

create or replace function wake._drop_bookmark(kinds text[], queues text[]) returns text
language sql
return set_config(wake._bookmark_name(kinds, queues), '', false);

-- How many index entries this session has walked, other than those of running jobs. Only differences mean anything.
create or replace function wake._entries_walked() returns bigint
language plpgsql as $$
begin
  return pg_stat_get_xact_tuples_returned('wake.jobs_first_lane'::regclass)
       + pg_stat_get_xact_tuples_returned('wake.jobs_second_lane'::regclass)
       + pg_stat_get_xact_tuples_returned('wake.jobs_across_queues'::regclass)
       + pg_stat_get_xact_tuples_returned('wake.jobs_running'::regclass)
       - pg_stat_get_xact_tuples_fetched('wake.jobs_running'::regclass);
end
$$;

-- Walking this many entries takes about as long as the rest of an idle scan.
create or replace function wake._is_long_walk(entries bigint, claimed int) returns boolean
language sql immutable
return entries > 3000 + 10 * claimed;

-- Whether another transaction has a lock on this row that would stop a claim. Asking leaves no lock behind.
create or replace function wake._is_locked(address tid) returns boolean
language plpgsql as $$
begin
  perform from wake.jobs where ctid = address for no key update nowait;
  raise no_data_found;
exception when others then
  return sqlstate = '55P03';
end
$$;

-- The first job from a route's position on, other than those that these transactions have locked.
-- is_held_up says that no scan could take it, and then locker is the transaction that has locked it, if that is why.
create or replace function wake._first_job(route wake._route, lockers xid[], moment timestamptz,
  out since timestamptz, out id bigint, out is_held_up boolean, out locker xid)
language plpgsql as $$
declare
  address tid;
begin
  select w.since, w.id, w.is_held or (w.aside_until > moment) is true, w.locker, w.address
  into since, id, is_held_up, locker, address from wake._lanes w
  where wake._is_on(route, w.lane, w.kind, w.queue, w.priority, w.since, w.id) and w.locker <> all(lockers)
  order by w.since, w.id limit 1;

  if is_held_up is not false or since > moment or locker = '0' then
    locker := null;
  elsif wake._is_locked(address) then
    is_held_up := true;
  else
    locker := null;
  end if;
end
$$;

-- Moves a route's position to the first job that a scan could take, which may be one of those that were passed before.
-- It returns no route if there is no job on it at all.
create or replace function wake._move_on(inout route wake._route, passed_before wake._route[], moment timestamptz,
  out passed wake._route[])
language plpgsql as $$
declare
  most_passed constant int := 50;
  lockers xid[] := array[]::xid[];
  earlier wake._route;
  job record;
begin
  foreach earlier in array passed_before loop
    exit when (earlier.since, earlier.since_id) >= (route.since, route.since_id);
    job := wake._first_job(earlier, '{}', moment);
    if (job.id = earlier.since_id and job.since = earlier.since and job.is_held_up) is not true then
      route := earlier;
      exit;
    end if;
    passed := passed || earlier;
    lockers := array_remove(lockers || job.locker, null);
  end loop;

  loop
    job := wake._first_job(route, lockers, moment);
    exit when job.id is null;
    route.since := job.since;
    route.since_id := job.id;
    if not job.is_held_up or job.since > moment or cardinality(passed) >= most_passed
       or job.id = wake._highest_id() then
      return;
    end if;
    passed := passed || route;
    lockers := array_remove(lockers || job.locker, null);
    route.since_id := job.id + 1;
  end loop;

  if passed is null then
    route := null;
  else
    route.since := 'infinity';
    route.since_id := wake._highest_id();
  end if;
end
$$;

-- Adds the jobs and the runs that have been committed since the bookmark last looked, and drops the runs that are over.
-- It returns NULL if a job has been marked running with no run, since a bookmark cannot keep track of that.
-- A new bookmark has a NULL in its run_ids for each such job.
create or replace function wake._with_new_writes(mark wake._bookmark, kinds text[], queues text[])
returns wake._bookmark
language plpgsql as $$
declare
  present pg_snapshot := pg_current_snapshot();
  own xid8 := pg_current_xact_id_if_assigned();
  has_stray boolean;
begin
  with writers (first, past) as materialized (
    select mark.seen_below, pg_snapshot_xmax(present)
    union all
    select distinct writer, (writer::text::numeric + 1)::text::xid8 from unnest(mark.unseen || own) writer
    where writer = own or pg_visible_in_snapshot(writer, present)),
  -- Each ORDER BY chooses an index.
  waiting as materialized (
    select job.* from writers, lateral (
      select j.kind, j.queue, j.priority, j.execute_at, wake._due_at(j) as due_at, j.id from wake.jobs j
      where j.enabled and j.status = 'pending' and j._run_id is null and _written_in >= first and _written_in < past
      order by _written_in) job),
  positions as (
    select kind, queue, null::int as priority, execute_at as since, id from waiting where execute_at is not null
    union all
    select kind, queue, priority, due_at, id from waiting where due_at > '-infinity'
    union all
    select kind, queue, priority, since, since_id from unnest(mark.routes)),
  running as materialized (
    select job.* from writers, lateral (
      select _run_id from wake.jobs
      where (status = 'running' or _run_id is not null) and _written_in >= first and _written_in < past
      order by _written_in) job)
  select array(
    select distinct on (kind, queue, priority) row(kind, queue, priority, null, null, since, id)::wake._route
    from positions where wake._is_for_scan_of(kinds, queues, kind, queue)
    order by kind, queue, priority, since nulls first, id),
    array(
      select run.id
      from (select unnest(mark.run_ids) union select _run_id from running) run (id)
      where coalesce((select true from wake._leases where run_id = run.id),
                     (select true from wake._results where run_id = run.id))),
    exists (select from running where _run_id is null) or array_position(mark.run_ids, null) is not null
  into mark.routes, mark.run_ids, has_stray;
  if has_stray then
    return null;
  end if;

  mark.seen_below := pg_snapshot_xmax(present);
  mark.unseen := array_remove(array(select pg_snapshot_xip(present)) || own, null);
  return mark;
end
$$;

-- Brings a bookmark up to date, and keeps it for the next scan.
create or replace function wake._update_bookmark(mark wake._bookmark, kinds text[], queues text[], moment timestamptz)
returns wake._bookmark
language plpgsql set datestyle = 'ISO' as $$
declare
  routes wake._route[] := array[]::wake._route[];
  passed wake._route[] := array[]::wake._route[];
  route wake._route;
  moved record;
begin
  mark := wake._with_new_writes(mark, kinds, queues);
  if mark.made_at is null then
    perform wake._drop_bookmark(kinds, queues);
    return null;
  end if;
  foreach route in array mark.routes loop
    moved := wake._move_on(route, case when mark.passed = '{}' then mark.passed else array(
      select p from unnest(mark.passed) p
      where p.kind = route.kind and p.queue = route.queue and p.priority is not distinct from route.priority) end,
      moment);
    if (moved.route).kind is not null then
      routes := routes || moved.route;
      passed := passed || moved.passed;
    end if;
  end loop;
  mark.routes := routes;
  mark.passed := passed;
  perform set_config(wake._bookmark_name(kinds, queues), mark::text, false);
  return mark;
end
$$;

-- The session's bookmark, up to date. NULL if it has none.
create or replace function wake._open_bookmark(kinds text[], queues text[], moment timestamptz) returns wake._bookmark
language plpgsql as $$
declare
  mark wake._bookmark := nullif(current_setting(wake._bookmark_name(kinds, queues), true), '')::wake._bookmark;
begin
  if mark.made_at is null then
    return null;
  elsif moment >= mark.made_at and moment < mark.expires_at then
    return wake._update_bookmark(mark, kinds, queues, moment);
  end if;
  perform wake._drop_bookmark(kinds, queues);
  return null;
end
$$;

-- A bookmark lasts 500 times as long as the scan that had to do without one, so that under 1% of jobs wait for a walk
-- (the benchmark "old_snapshot"). That is at least a second, and at most five minutes.
--
-- Making one takes the same walk again. If that is short now, the scan only met entries that no snapshot needs, and
-- PostgreSQL has marked them as dead. Then the next scan will be quicker without a bookmark.
create or replace function wake._make_bookmark(kinds text[], queues text[], scan_began timestamptz, claimed int)
returns void
language plpgsql as $$
declare
  walked_before constant bigint := wake._entries_walked();
  moment timestamptz := wake.now();
  present pg_snapshot := pg_current_snapshot();
begin
  perform wake._update_bookmark(row(
    moment, moment + least(greatest(500 * (moment - scan_began), '1 second'), '5 minutes'),
    pg_snapshot_xmax(present), array(select pg_snapshot_xip(present)),
    coalesce(wake._waiting_routes(kinds, queues), '{}'), '{}',
    array(select _run_id from wake.jobs where status = 'running' or _run_id is not null))::wake._bookmark,
    kinds, queues, moment);
  if not wake._is_long_walk(wake._entries_walked() - walked_before, claimed) then
    perform wake._drop_bookmark(kinds, queues);
  end if;
end
$$;

-- What there is to do for the runs that a bookmark knows. It locks what is to be recovered, because recovery reads the
-- indexes from their front, and should not do so in vain.
create or replace function wake._chores_for_runs(run_ids bigint[], moment timestamptz,
  out recover boolean, out first_result bigint)
language plpgsql as $$
begin
  select bool_or(case when lease.run_id is null
                      then (select true from wake.jobs j where j.id = result.job_id for no key update skip locked)
                           and not wake._is_aside(result.job_id, moment)
                      when lease.expires_at <= moment and (lease.aside_until > moment) is not true
                      then (select true from wake._leases l where l.run_id = run.id for update skip locked) end),
         min(lease.run_id) filter (where result.run_id is not null)
  into recover, first_result
  from unnest(run_ids) run (id)
  left join lateral (select * from wake._expiring e where e.run_id = run.id offset 0) lease on true
  left join lateral (select * from wake._results r where r.run_id = run.id offset 0) result on true;
end
$$;
