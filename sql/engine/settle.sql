-- What an ended run does to its job. Either the occurrence is over, or it waits for another run.
--
-- Ending a run and settling its job are separate steps. If someone has locked the job's row, the result waits in
-- wake._results, and a later scan settles it. So no result ever waits for a user's transaction.

-- A result carries the address of its job's row from step to step of one transaction. It is stored without it.
create or replace function wake._at_address(result wake._results, address tid) returns wake._results
language sql immutable
return row(result.run_id, result.job_id, result.status, result.started_at, result.finished_at, result.error,
           result.output, result.handed_back, result.rolled_back, false, address, result.ending)::wake._results;

-- Closes these occurrences, and returns how many. Then the steps that follow their jobs get their turn.
create or replace function wake._close_occurrences(results wake._results[], moment timestamptz) returns int
language plpgsql as $$
declare
  closed record := wake._close_jobs(results, moment);
begin
  if closed.flow_ids is not null then
    perform wake._follow(closed.flow_ids, closed.endings, wake._caller());
  end if;
  return closed.settled;
end
$$;

-- Doubles with each retry, up to an hour. A delay that is longer to begin with stays as it is.
create or replace function wake._retry_delay(retry_delay interval, retries int) returns interval
language sql immutable
return make_interval(secs => greatest(0, least(date_part('epoch', retry_delay), 366 * 86400),
                                      least(date_part('epoch', retry_delay) * 2 ^ least(greatest(retries, 0), 40),
                                            3600)));

-- The one place that decides what follows a run that did not succeed. If there is to be another attempt, this says
-- when, and in which phase the job waits. If the occurrence is given up, it says why. After a cancel or a
-- skip, it says neither.
create or replace function wake._after_failure(job wake.jobs, result wake._results, moment timestamptz,
  out retry_at timestamptz, out phase text, out spends_retry boolean, out gave_up text)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  terms wake._retry_terms := (select t from wake._retry_terms t where t.run_id = result.run_id and t.job_id = job.id);
  after_delay timestamptz := greatest(moment + wake._retry_delay(job.retry_delay, job.retries), terms.not_before);
  -- With max_retries = 0, work that may have had effects is never repeated.
  at_most_once boolean := job.max_retries = 0 and not result.rolled_back;
begin
  spends_retry := not result.handed_back or at_most_once or job._hand_backs >= wake._free_hand_backs();

  if result.status in ('cancelled', 'skipped') or job._phase = 'stopping' then
    return;
  elsif result.handed_back and at_most_once then
    gave_up := 'the run was interrupted and may have had effects, and max_retries is 0';
  elsif spends_retry and job.retries >= job.max_retries then
    gave_up := format('no retries are left after attempt %s', wake._attempt(job));
  elsif terms.forbidden_because is not null then
    gave_up := terms.forbidden_because;
  elsif result.status in ('lost', 'timed_out') then
    retry_at := moment;
    phase := 'recovering';
  elsif job.execute_at <= after_delay and job._cause is distinct from 'backfill' then
    retry_at := after_delay;
    phase := 'requeued';  -- a request takes the place of the retry
  elsif wake._slot_overtakes(job, after_delay) then
    gave_up := 'the next slot comes before the retry';
  else
    retry_at := after_delay;
    phase := 'retrying';
  end if;
end
$$;

-- Carries that decision out for the jobs whose rows are free, and returns how many those are.
create or replace function wake._settle_failures(results wake._results[], moment timestamptz, actor text) returns int
language plpgsql as $$
declare
  outer_mark text := wake._begin_own_write();
  batch record;
begin
  with decided as materialized (
    select wake._at_address(reported, address) as result, (job).id, (job).name, (job)._flow, decision.*
    from unnest(results) reported,
    lateral (select j, j.ctid from wake.jobs j
             where j.id = reported.job_id and j._run_id is not distinct from reported.run_id
             for no key update skip locked) free (job, address),
    wake._after_failure(job, reported, moment) decision),
  kept_open as (
    update wake.jobs j
    set status = 'pending', last_error = (decision.result).error,
        retries = case when decision.phase = 'requeued' then 0 else j.retries + decision.spends_retry::int end,
        last_executed_at = case when (decision.result).status = 'lost' then j.last_executed_at
                                else (decision.result).started_at end,
        execute_at = least(j.execute_at, case when decision.phase = 'recovering' then decision.retry_at end),
        _request = case when decision.phase <> 'requeued' then wake._request_of(j, j.execute_at)
                        else wake._request_of(j, j.execute_at, null, 'retrying', decision.retry_at, j.retries + 1) end,
        _retry_at = case when decision.phase = 'requeued' then j.execute_at else decision.retry_at end,
        -- A job that was only marked as running has no occurrence yet.
        _occurrence = coalesce(j._occurrence, least(j.execute_at, moment)),
        _cause = case when j._phase is null then 'schedule' else j._cause end,
        _phase = decision.phase, _hand_backs = j._hand_backs + (decision.result).handed_back::int, _run_id = null,
        updated_at = moment
    from decided decision
    where j.id = any(array[decision.id]) and decision.retry_at is not null
    returning j.id)
  select count(*) as free, (select count(*) from kept_open) as kept_open,
         array_agg(result) filter (where retry_at is null) as over,
         array_agg(id) filter (where retry_at is not null and _flow is not null) as flow_ids,
         array_agg(row(null, null, id, name, case when gave_up is null then 'recovered' else 'gave_up' end,
                       coalesce(gave_up, (result).error), actor, null)::wake.events)
           filter (where gave_up is not null or phase = 'recovering') as events
  into batch from decided;
  outer_mark := wake._end_own_write(outer_mark);

  if batch.kept_open + wake._close_occurrences(batch.over, moment) < batch.free then
    perform wake._write_was_skipped();
  end if;
  perform wake._scheduler_event(e.job_id, e.job_name, e.event, e.detail, e.actor) from unnest(batch.events) e;
  if batch.flow_ids is not null then
    perform wake._follow(batch.flow_ids, null, actor);  -- a step that has been disabled meanwhile does not retry
  end if;
  perform wake._wake_runners();
  return batch.free;
end
$$;

-- Rows are seldom locked, and locking each before writing it is slow. So this just tries, and gives up at any lock.
create or replace function wake._close_if_all_free(results wake._results[], moment timestamptz) returns int
language plpgsql set lock_timeout = '1ms' as $$
begin
  return wake._close_occurrences(results, moment);
exception when lock_not_available then
  return 0;
end
$$;

-- Settles the successes whose jobs' rows are free, and returns how many those are.
create or replace function wake._settle_successes(results wake._results[], moment timestamptz) returns int
language plpgsql as $$
declare
  closed int := wake._close_if_all_free(results, moment);
begin
  if closed = cardinality(results) then
    return closed;
  end if;
  -- Some were locked or edited, or else a user's trigger skipped them. Only the last can happen under our own lock.
  results := array(select wake._at_address(result, job.ctid) from unnest(results) result,
                   lateral (select j.ctid from wake.jobs j
                            where j.id = result.job_id and j._run_id is not distinct from result.run_id
                            for no key update skip locked) job);
  if wake._close_occurrences(results, moment) < cardinality(results) then
    perform wake._write_was_skipped();
  end if;
  return closed + cardinality(results);
end
$$;

-- Settles a run of long work, if its job's row is free. A snooze, a checkpoint or a child keeps the occurrence open.
-- Any other ending is settled as usual.
create or replace function wake._settle_long_run(result wake._results, moment timestamptz, actor text) returns int
language plpgsql as $$
declare
  old wake.jobs;
  job wake.jobs;
  progress wake._progress;
  phase text;
begin
  select * into old from wake.jobs j where j.id = result.job_id and j._run_id is not distinct from result.run_id
  for no key update skip locked;
  if not found then
    return 0;
  end if;
  job := old;
  progress := wake._progress_of(job);
  phase := case when progress.awaits_children then 'spawned'
                when result.status in ('snoozed', 'continued') then result.status end;
  job._is_long := true;
  if result.status = 'continued' then  -- what follows is other work, with all its retries
    job._key := null;
    delete from wake._unfinished u where u.job_id = job.id and u.slot = job._occurrence;
    job.retries := 0;
    job._hand_backs := 0;
  end if;

  if phase is not null and job._phase <> 'stopping' then
    job.last_executed_at := coalesce(result.started_at, job.last_executed_at);
    perform wake._update_job(wake._resuming(job, phase, progress.wakes_at)), wake._wake_runners();
    if phase = 'spawned' or job._flow is not null then
      perform wake._follow(array[job.id], null, actor);
    end if;
    return 1;
  elsif phase is not null or result.status = 'cancelled' then
    result.status := 'cancelled';
    result.error := coalesce(result.error, 'cancelled');
  elsif result.status in ('succeeded', 'skipped') and progress.checkpoint is not null then
    job := wake._joined_by_request(job);
  end if;
  perform wake._write_job(job) where not job *= old;
  if result.status = 'succeeded' then
    return wake._settle_successes(array[result], moment);
  end if;
  perform wake._settle_failures(array[result], moment, actor);
  perform wake._stop_children(job.id, actor);  -- before a scan can start them
  return 1;
end
$$;

-- Settles the jobs whose rows are free, and returns how many.
create or replace function wake._settle_free_jobs(results wake._results[], moment timestamptz, actor text)
returns int
language plpgsql as $$
declare
  others wake._results[] :=
    array(select result from unnest(results) result where result.status <> 'succeeded' or result.ending is not null);
  settled int := 0;
  failures wake._results[];
  successes wake._results[];
begin
  if cardinality(others) = 0 then
    return wake._settle_successes(results, moment);
  end if;
  select coalesce(sum(wake._settle_long_run(result, moment, actor)) filter (where result.ending is not null), 0),
         array_agg(result) filter (where result.ending is null and result.status <> 'succeeded'),
         array_agg(result) filter (where result.ending is null and result.status = 'succeeded')
  into settled, failures, successes from unnest(results) result;
  return settled + case when failures is null then 0 else wake._settle_failures(failures, moment, actor) end
                 + case when successes is null then 0 else wake._settle_successes(successes, moment) end;
exception when others or assert_failure then
  return (select coalesce(sum(wake._settle_free_jobs(half, moment, actor)), 0)
          from wake._halves(results, results[1].job_id, sqlstate, sqlerrm) half);
end
$$;

-- Another scan holds a row's lock only for an instant, and is worth waiting for. A user's transaction is not.
create or replace function wake._lock_soon(job_ids bigint[]) returns void
language plpgsql set lock_timeout = '100ms' as $$
begin
  perform from wake.jobs where id = any(job_ids) for no key update;
exception when lock_not_available or deadlock_detected then
  null;
end
$$;

-- Settles the jobs of ended runs, and keeps the results that have to wait.
create or replace function wake._settle(results wake._results[], moment timestamptz, actor text, wait boolean)
returns void
language plpgsql as $$
begin
  if wake._settle_free_jobs(results, moment, actor) = cardinality(results) then
    return;
  end if;
  results := array(select result from unnest(results) result
                   where result.run_id = (select j._run_id from wake.jobs j where j.id = result.job_id));
  if wait and cardinality(results) > 0 then
    perform wake._lock_soon(array(select job_id from unnest(results)));
    perform wake._settle(results, moment, actor, wait => false);
  else
    insert into wake._results (run_id, job_id, status, started_at, finished_at, error, handed_back, rolled_back, ending)
    select run_id, job_id, status, started_at, finished_at, error, handed_back, rolled_back, ending from unnest(results)
    on conflict (run_id) do update
    set (status, started_at, finished_at, error, ending)
      = (excluded.status, excluded.started_at, excluded.finished_at, excluded.error, excluded.ending);
  end if;
end
$$;
