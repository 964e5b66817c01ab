-- How far a batch job or an index build has come, in numbers and in words.

-- What PostgreSQL says of the index that a job's live run is building. Only its owner and monitors may see that.
create or replace function wake._index_build(job wake.jobs, out phase text, out progress float8)
language sql stable set search_path = pg_catalog, pg_temp as $$
  select p.phase, coalesce(p.tuples_done::float8 / nullif(p.tuples_total, 0),
                           p.blocks_done::float8 / nullif(p.blocks_total, 0), 0)
  from pg_stat_progress_create_index p, pg_stat_get_activity(p.pid) a
  where a.application_name = 'pgwake run ' || job._run_id and p.datname = current_database() and p.phase is not null
  limit 1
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
    progress := (wake._index_build(job)).progress;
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
language sql stable
return (select format('builds an index, and is %s%% through the phase %s', floor(100 * progress), wake._quote(phase))
        from wake._index_build(job) where job._run_id is not null and phase is not null);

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
