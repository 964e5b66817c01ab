-- How far a job has come, in numbers and in words: by its own word, as a batch job, or as an index build.

-- What PostgreSQL says of the index that a job's live run is building. Only its owner and monitors may see that.
create or replace function wake._index_build(job wake.jobs, out phase text, out progress float8)
language sql stable set search_path = pg_catalog, pg_temp as $$
  select p.phase, coalesce(p.tuples_done::float8 / nullif(p.tuples_total, 0),
                           p.blocks_done::float8 / nullif(p.blocks_total, 0), 0)
  from pg_stat_progress_create_index p
  where p.phase is not null and p.pid = (select wake._backend_of(job))
$$;

-- What the job has said with set_progress, in its live run or else in the last one that continued.
create or replace function wake._own_headway(job wake.jobs, moment timestamptz, out progress float8,
  out eta timestamptz)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  lease wake._leases := (select l from wake._leases l where l.run_id = job._run_id);
  backend int := wake._backend_of(job);
  known wake._progress := case when job._is_long then wake._progress_of(job) end;
  live float8 := coalesce(lease.done, (select max(shown) / 1e6 from wake._millionths_shown(backend) shown
                                       where backend is not null));
begin
  if live is not null and known.done is null then
    known.done := 0;
    known.done_at := lease.started_at;
  end if;
  progress := round(coalesce(live, known.done)::numeric, 4);
  if job.enabled and (job._phase = 'continued'
                      or (job._phase = 'running' and (lease.expires_at > moment or backend is not null))) then
    eta := (select greatest(moment, job._retry_at) + make_interval(secs => least(pace * (1 - progress), 1e9))
            from wake._pace(known, live, moment) pace where pace is not null);
  end if;
end
$$;

-- The total is an estimate, so a walk that has not ended stops short of 1.
create or replace function wake._headway(job wake.jobs, moment timestamptz, out progress float8, out eta timestamptz)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  walk wake._walk;
  queue wake.queues;
  rows_left float8;
  shortest_pause float8;  -- the seconds from batch to batch that its sleep or its queue's rate allows
begin
  if not wake._is_batch_job(job) then
    select * into progress, eta from wake._own_headway(job, moment);
    progress := coalesce(progress, (wake._index_build(job)).progress);
    return;
  elsif wake._result_of_walk(job) is not null then
    progress := 1;
    return;
  end if;
  walk := wake._walk_of(job);
  progress := case when walk.passed is not null then least(walk.passed::float8 / greatest(walk.total, 1), 0.99)
                   when job.status <> 'succeeded' and (job._phase <> 'in_pass' or not wake._recurs(job)) then 0 end;
  queue := (select q from wake.queues q where q.name = job.queue);
  if job.enabled and job._phase in ('running', 'continued') and walk.held_by is null and walk.recent_rows > 0
     and (queue.paused or wake._is_closed(queue, moment)) is not true then
    rows_left := greatest(walk.total - walk.passed, 0);
    shortest_pause := greatest(0, date_part('epoch', queue.starts_per) / nullif(queue.max_starts, 0),
      (select date_part('epoch', p.wakes_at - walk.moved_at) from wake._progress_of(job) p));
    eta := greatest(moment, nullif(job._retry_at, 'infinity'), (wake._room_in(queue, moment)).reopens_at)
      + make_interval(secs => least(1e9, greatest(rows_left * walk.recent_seconds / walk.recent_rows,
                                                  (ceil(rows_left / walk.size) - 1) * shortest_pause, 0)));
  end if;
  progress := round(progress::numeric, 4);
end
$$;

create or replace function wake._index_build_in_words(job wake.jobs) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return (select format('builds an index, and is %s%% through the phase %s', floor(100 * progress), wake._quote(phase))
          from wake._index_build(job) where job._run_id is not null and phase is not null);
end
$$;

create or replace function wake._own_headway_in_words(job wake.jobs, moment timestamptz) returns text
language sql stable
return (select format(' It has done %s%% of its work%s.', floor(100 * progress),
                      case when eta is not null
                           then ', and should end at ' || wake._when(eta, job.timezone, moment) end)
        from wake._own_headway(job, moment) where progress is not null);

-- As in: has done about 42% of table "public.orders", ... NULL if the job has no walk under way.
create or replace function wake._walk_in_words(job wake.jobs, moment timestamptz) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  walk wake._walk := case when wake._is_batch_job(job) then wake._walk_of(job) end;
  headway record;
begin
  if walk.size is null then
    return null;
  end if;
  headway := wake._headway(job, moment);
  return concat(
    case when headway.progress = 1 then 'has done all its rows'
         when walk.batches > 0 then format('has done about %s%% of table %s, with %s in %s',
           floor(100 * headway.progress), wake._quote(walk.table_name), wake._counted(walk.rows, 'row', 'rows'),
           wake._counted(walk.batches, 'batch', 'batches'))
         else 'has done no batch yet' end,
    case when headway.eta is not null then ', and should end at ' || wake._when(headway.eta, job.timezone, moment)
         when walk.held_by is not null and job._phase <> 'in_pass' and headway.progress < 1
           then format('. It has been held since %s, because %s', wake._when(walk.held_since, job.timezone, moment),
                       walk.held_by) end);
end
$$;

create or replace function wake._why_lag_is_unseen(job wake.jobs) returns text
language sql stable
return case when (wake._walk_of(job)).cannot_see_lag then format(
  ' It does not wait for replicas, since its owner may not see their lag. '
  'To allow that: grant pg_read_all_stats to %I;', job.owner) end;
