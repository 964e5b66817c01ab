-- A child is a one-off that a run has spawned. It is a member of pass 0, so flows/follow.sql hears when it ends, and
-- then advances its parent, just as it advances a root when a step ends. Its row in wake._pass_steps also has:
--
--   parent_id, spawned_in   the job and the run that spawned it
--   slot                    that run's scheduled_for, which is also its own
--   place                   its number among that run's children
--   depth                   1 if its parent is no child itself
--
-- The parent waits in the phase "spawned". Only the children of its latest run that spawned any are of concern to it.

-- The job at the top of a child's ancestors. For any other job, that is the job itself.
create or replace function wake._origin(job_id bigint) returns bigint
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return coalesce((select wake._origin(s.parent_id) from wake._pass_steps s
                   where s.job_id = _origin.job_id and s.pass_id = 0 and s.parent_id is not null), job_id);
end
$$;

-- The last child of a run that has not ended. They tend to end in order, so that one is the quickest to find.
create or replace function wake._last_open_child(parent_id bigint, run_id bigint) returns wake._pass_steps
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return (select s from wake._pass_steps s
          where s.parent_id = _last_open_child.parent_id and s.spawned_in = run_id and s.outcome is null
          order by s.outcome desc, s.job_id desc limit 1);
end
$$;

-- Whether a child's parent waits for it, or would if it were tried again.
create or replace function wake._is_awaited(child wake._pass_steps) returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return child.parent_id is not null
     and exists (select from wake.jobs j where j.id = child.parent_id
                   and (j._run_id is not distinct from child.spawned_in
                        or (select p.spawned_in = child.spawned_in and p.outcome is null from wake._progress p
                            where p.job_id = j.id and p.slot = child.slot)));
end
$$;

-- Why a parent gives up, once all its children have ended. NULL if none has failed or was cancelled.
create or replace function wake._childrens_failure(progress wake._progress) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  failed record;
  first wake.jobs;
begin
  select count(*) as total, count(*) filter (where s.outcome in ('failed', 'cancelled')) as children,
         min(s.job_id) filter (where s.outcome in ('failed', 'cancelled')) as first_id
  into failed from wake._pass_steps s where s.parent_id = progress.job_id and s.spawned_in = progress.spawned_in;
  first := (select j from wake.jobs j where j.id = failed.first_id);
  return case when failed.children > 0 then format('%s of its %s children did not succeed: job %s %s',
    failed.children, failed.total, failed.first_id,
    case when first.id is null then 'was deleted' when first.status = 'cancelled' then 'was cancelled'
         else concat('failed', ' with: ' || split_part(left(first.last_error, 1000), E'\n', 1)) end) end;
end
$$;

-- The children that failed, and the siblings that were skipped because of them, wait to run again.
create or replace function wake._rerun_children(progress wake._progress, actor text) returns void
language plpgsql as $$
declare
  child_ids bigint[] := array(
    select s.job_id from wake._pass_steps s
    where s.parent_id = progress.job_id and s.spawned_in = progress.spawned_in
      and (s.outcome in ('failed', 'cancelled') or (s.outcome = 'skipped' and s.has_failure)));
  moment timestamptz := wake.now();
  outer_mark text := wake._begin_own_write();
  step_ids bigint[];
begin
  with reopened as (
    update wake.jobs j
    set status = 'pending', retries = 0, updated_at = moment,
        -- One that follows no sibling is requeued, in turn with ordinary work. The others wait for their parents.
        (next_due_at, _retry_at, _phase, _cause, _occurrence)
          = (select moment, moment, 'requeued', 'retry', progress.slot where j.after is null)
    where j.id = any(child_ids) and wake._is_finished(j.status)
    returning j.id, j.after is not null as is_step),
  waiting as (
    update wake._pass_steps s
    set state = case when r.is_step then 'waiting' else 'started' end, outcome = null, has_failure = false,
        skip_reason = null, earlier_outcome = null
    from reopened r where s.job_id = any(array[r.id]) and s.pass_id = 0),
  untold as (
    update wake._pass_links l set outcome = null, has_failure = false
    from reopened r where l.parent_id = any(array[r.id]) and l.pass_id = 0)
  select array_agg(id) filter (where is_step) into step_ids from reopened;
  outer_mark := wake._end_own_write(outer_mark);

  delete from wake._pass_steps s
  where s.job_id = any(child_ids) and (select true from wake.jobs j where j.id = s.job_id) is null;
  update wake._progress p set to_do = null where p.job_id = progress.job_id and p.slot = progress.slot;
  perform wake._follow(step_ids, null, actor);
end
$$;

-- Moves a parent on once its children have ended: it succeeds, gives up, or goes on from its checkpoint.
-- It returns how its occurrence has ended, if it has.
create or replace function wake._advance_parent(job wake.jobs, actor text) returns text
language plpgsql as $$
declare
  progress wake._progress := wake._progress_of(job);
  result wake._results;
begin
  if progress.to_do = 'rerun' then
    perform wake._rerun_children(progress, actor);
  end if;
  if (wake._last_open_child(job.id, progress.spawned_in)).job_id is not null then
    return null;
  end if;

  result.error := case when progress.job_id is null then 'it was copied without the list of its children'
                       else wake._childrens_failure(progress) end;
  if result.error is null then
    update wake._progress p set awaits_children = false where p.job_id = job.id and p.slot = progress.slot;
    if progress.wakes_at is not null then
      perform wake._update_job(wake._resuming(job, 'continued', greatest(progress.wakes_at, wake.now()))),
              wake._wake_runners();
      return null;
    end if;
  end if;
  perform wake._write_job(wake._joined_by_request(job));

  result.job_id := job.id;
  result.job_address := (select ctid from wake.jobs where id = job.id);
  result.status := case when result.error is null then 'succeeded' else 'failed' end;
  result.started_at := job.last_executed_at;
  result.finished_at := wake.now();
  result.handed_back := false;
  if (wake._close_jobs(array[result], wake.now())).settled = 0 then
    perform wake._write_was_skipped();
  elsif result.error is not null then
    perform wake._scheduler_event(job.id, job.name, 'gave_up', 'a child did not succeed', actor);
  end if;
  return result.status;
end
$$;

-- Cancels a parent's children. Those that only wait are cancelled in one go, which is many times faster.
-- It returns false if some are locked, and so are left for a later scan.
create or replace function wake._cancel_children(progress wake._progress, actor text) returns boolean
language plpgsql as $$
declare
  open_ids bigint[] := array(
    select j.id from wake._pass_steps s, lateral (select id, status from wake.jobs where id = s.job_id offset 0) j
    where s.parent_id = progress.job_id and s.spawned_in = progress.spawned_in and s.outcome is null
      and not wake._is_finished(j.status));
  locked_ids bigint[] := array(select id from wake.jobs where id = any(open_ids) for no key update skip locked);
  moment timestamptz := wake.now();
  outer_mark text := wake._begin_own_write();
  linked_ids bigint[];
begin
  with cancelled as (
    update wake.jobs j set status = 'cancelled', next_due_at = null, updated_at = moment
    where j.id = any(locked_ids) and wake._only_waits(j) returning j.id),
  ended as (
    update wake._pass_steps s set state = 'ended', outcome = 'cancelled', has_failure = true, finished_at = moment
    from cancelled c where s.job_id = any(array[c.id]) and s.pass_id = 0)
  select array_agg(c.id) into linked_ids from cancelled c
  where (select true from wake._pass_links l where l.parent_id = c.id limit 1);
  outer_mark := wake._end_own_write(outer_mark);

  update wake.jobs j set status = 'cancelled' where j.id = any(locked_ids) and not wake._is_finished(j.status);
  perform wake._follow(linked_ids, null, actor);
  return cardinality(locked_ids) = cardinality(open_ids);
end
$$;

-- Stops a job's children if it was cancelled or deleted. A deleted job's progress is then forgotten.
create or replace function wake._stop_children(parent_id bigint, actor text) returns void
language plpgsql as $$
declare
  progress wake._progress;
begin
  for progress in
    select * from wake._progress p where p.job_id = parent_id and p.to_do = 'stop' for update skip locked
  loop
    update wake._progress p set to_do = null where p.job_id = progress.job_id and p.slot = progress.slot;
    if not wake._cancel_children(progress, actor) then
      update wake._progress p set to_do = 'stop' where p.job_id = progress.job_id and p.slot = progress.slot;
      insert into wake._flow_work (job_id) values (progress.job_id);
    elsif not exists (select from wake.jobs j where j.id = progress.job_id) then
      perform wake._delete_progress(progress.job_id, array[progress.slot]);
    end if;
  end loop;
end
$$;

-- The job whose schedule and zone say which day a job's slot is: that job itself, or the root above it.
create or replace function wake._source_of_slots(job_id bigint) returns wake.jobs
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  origin bigint := wake._origin(job_id);
begin
  return coalesce(
    (select j from wake.jobs j
     where j.id = coalesce((select n.root_id from wake._flow_jobs n where n.job_id = origin), origin)),
    (select j from wake.jobs j where j.id = job_id));
end
$$;
call wake._pin_plans('_source_of_slots');
