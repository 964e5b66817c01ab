-- What a long occurrence has done so far. It is long once one of its runs has snoozed, continued or spawned children.
-- wake._progress has a row for each such slot of a job, from the end of that run until the job starts other work.
--
--   run_id            its latest run
--   checkpoint        the last one that a run has saved
--   result            the last one that a run has set
--   wakes_at          when the job is to go on, if its latest run has snoozed or continued
--   snoozes           how many runs in a row have snoozed, since snoozed_since. A gate's wait counts as a snooze
--   deadline          when those snoozes must end
--   done, done_at     the share of its work that was done when a run last continued. wake._pace explains pace
--   runs              how many runs have snoozed or continued. History has only those in latest_runs
--   spawned_in        its latest run that spawned any children
--   awaits_children   those children have not all ended well yet
--   to_do             flows/children.sql has yet to "stop" them, or to "rerun" those that failed
--   outcome           succeeded, skipped or dismissed. NULL while it is open, or could be tried again

-- All NULL unless the job's own work for its open occurrence is long.
create or replace function wake._progress_of(job wake.jobs) returns wake._progress
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return (select p from wake._progress p
          where p.job_id = job.id and p.slot = job._occurrence and p.outcome is null and job._phase <> 'in_pass');
end
$$;

create or replace function wake._is_in_long_work(job wake.jobs) returns boolean
language sql stable
return case when job._is_long then (wake._progress_of(job)).job_id is not null else false end;

-- Whether a manual job has long work that was cancelled or given up. Only wake.retry goes on with it.
create or replace function wake._has_stopped_manual_work(job wake.jobs) returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return (job.schedule = '@manual' and job._phase is null) is true
     and exists (select from wake._progress p
                 where p.job_id = job.id and p.slot = wake._unfinished_slot(job) and p.outcome is null
                   and (p.checkpoint is not null or p.awaits_children));
end
$$;

-- Whether a retry at this time would be too late to be worth making, because the job's next slot has come by then.
-- A backfill gets all its retries, and so does long work.
create or replace function wake._slot_overtakes(job wake.jobs, retry_at timestamptz) returns boolean
language sql stable
return job.schedule is not null and job._schedule_error is null and job.misfire <> 'all'
   and job._cause is distinct from 'backfill' and wake._slot_start(job) <= retry_at and not wake._is_in_long_work(job);

-- The job as it waits to go on, in the phase snoozed, continued or spawned. None of that is a failure.
create or replace function wake._resuming(job wake.jobs, phase text, wakes_at timestamptz) returns wake.jobs
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  job.status := 'pending';
  job.last_error := case when job.last_error is not null then wake._standing_error(job.id) end;
  job._phase := phase;
  job._retry_at := case when phase = 'spawned' then 'infinity' else wakes_at end;
  job._run_id := null;
  job._request := wake._request_of(job, job.execute_at);
  return job;
end
$$;

-- Forgets the job's progress with some slots. Children that were deleted need no longer be remembered either.
create or replace function wake._delete_progress(job_id bigint, slots timestamptz[]) returns void
language plpgsql as $$
#variable_conflict use_variable
begin
  with gone as (delete from wake._progress p where p.job_id = job_id and p.slot = any(slots) returning p.*)
  delete from wake._pass_steps s using gone
  where s.parent_id = job_id and s.spawned_in = gone.spawned_in and s.outcome = any('{failed,cancelled}')
    and (select true from wake.jobs child where child.id = s.job_id) is null;
end
$$;

-- The job has been claimed, and this returns its run's checkpoint. New work discards what earlier slots have left.
-- A slot that runs out of turn, for a backfill or to be tried again, leaves the others alone.
create or replace function wake._take_up_progress(job wake.jobs, cause text, is_new_work boolean, actor text)
returns jsonb
language plpgsql as $$
declare
  earlier wake._progress;
begin
  if cause not in ('resume', 'retry', 'recovery') then
    for earlier in
      select * from wake._progress p
      where p.job_id = job.id
        and (p.outcome is not null or is_new_work
             or (p.slot <> job._occurrence and job._cause = 'after'
                 and (wake._pass_of(job.id)).is_backfill is not true))
    loop
      perform wake._delete_progress(job.id, array[earlier.slot]);
      if earlier.checkpoint is not null then
        perform wake._scheduler_event(job.id, job.name, 'discarded',
          format('new work has replaced the checkpoint of the slot at %s', wake._utc(earlier.slot)), actor);
      end if;
    end loop;
  end if;
  return (wake._progress_of(job)).checkpoint;
end
$$;

-- The job's open occurrence has ended. If it could be tried again, its checkpoint stays, but its snoozes start afresh.
create or replace function wake._end_progress(job wake.jobs, ending text) returns void
language plpgsql as $$
declare
  is_done constant boolean := ending in ('succeeded', 'skipped');
begin
  with ended as (
    update wake._progress p
    set outcome = case when is_done then ending end, checkpoint = case when not is_done then p.checkpoint end,
        snoozes = 0, snoozed_since = null, deadline = null,
        to_do = (select 'stop' from wake._pass_steps s
                 where s.parent_id = job.id and s.spawned_in = p.spawned_in and s.outcome is null
                   and p.awaits_children limit 1)
    where p.job_id = job.id and p.slot = job._occurrence and p.outcome is null
    returning p.to_do)
  insert into wake._flow_work (job_id) select job.id from ended where to_do is not null;
end
$$;
