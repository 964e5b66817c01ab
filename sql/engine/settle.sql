-- What an ended run does to its job. Either the occurrence is over, or it waits for another attempt.
--
-- Ending a run and settling its job are separate steps. If someone has locked the job's row, the result waits in
-- wake._results, and a later scan settles it. So no result ever waits for a user's transaction.

-- Whether a job is pending again once its occurrence is over. A one-off is if a request or a new time asks for it.
create or replace function wake._runs_again(job wake.jobs) returns boolean
language sql immutable
return wake._recurs(job) or job._again or job.execute_at is not null;

-- How an occurrence ends, given the status of its last run.
create or replace function wake._ending(run_status text, job wake.jobs) returns text
language sql immutable
return case when run_status = 'succeeded' then 'succeeded'
            when run_status = 'cancelled' or job._phase = 'stopping' then 'cancelled' else 'failed' end;

-- Whether a job's row points to this run. As one test, it gives the planner no index to prefer to the row's address.
create or replace function wake._is_run_of(job wake.jobs, job_id bigint, run_id bigint) returns boolean
language sql immutable
return (job.id = job_id and job._run_id is not distinct from run_id) is true;

-- A result carries the address of its job's row from step to step of one transaction. It is stored without it.
create or replace function wake._at_address(result wake._results, address tid) returns wake._results
language sql immutable
return row(result.run_id, result.job_id, result.status, result.started_at, result.finished_at, result.error,
           result.output, result.handed_back, result.rolled_back, false, address)::wake._results;

-- It takes an id, since passing the whole row would slow every run, even those that need no note ("one_offs").
create or replace function wake._note_ending_of(job_id bigint, ending text, error text) returns text
language plpgsql as $$
begin
  return wake._note_ending((select j from wake.jobs j where j.id = job_id), ending, error);
end
$$;

-- The one place where an occurrence ends, in success or not. Then the steps that follow these jobs get their turn.
-- It returns how many jobs it has settled. It finds them by job_address, and passes over a row that has moved.
-- The caller must see to it that it does not wait for a user's lock.
create or replace function wake._close_occurrences(results wake._results[], moment timestamptz) returns int
language plpgsql as $$
declare
  outer_mark text := wake._begin_own_write();
  settled int;
  more_to_do boolean;
  flow_ids bigint[];
  endings text[];
begin
  with closed as (
    update wake.jobs j
    set status = case when wake._runs_again(j) then 'pending' else wake._ending(result.status, j) end,
        next_due_at = case when j.schedule is not null or j._again then j.next_due_at
                           when not wake._recurs(j) then j.execute_at end,
        retries = case when wake._runs_again(j) or result.status = 'succeeded' then 0 else j.retries end,
        last_executed_at = case when result.status = 'lost' then j.last_executed_at else result.started_at end,
        last_succeeded_at = case when result.status = 'succeeded' then result.finished_at else j.last_succeeded_at end,
        last_error = case when result.status <> 'succeeded' or j.last_error is not null or j._cause = 'retry'
                          then wake._note_ending_of(j.id, wake._ending(result.status, j), result.error) end,
        _hand_backs = case when result.status = 'succeeded' then 0 else j._hand_backs + result.handed_back::int end,
        -- If a one-off's request is withdrawn, it is to end as it would have now.
        _request = wake._request_of(
          j, j.execute_at, case when not (wake._recurs(j) or j._again) then wake._ending(result.status, j) end),
        -- A root's occurrence stays open until its pass is over.
        _phase = case when wake._is_root(j) and j._phase is not null then 'in_pass' end,
        _occurrence = case when wake._is_root(j) then j._occurrence end,
        _backfill_left = case when wake._is_root(j) or j._phase is null then j._backfill_left
                              else wake._backfill_left_after(j) end,
        _run_id = null, _key = null, _retry_at = null, _again = false, _written_in = default, updated_at = moment
    from unnest(results) result
    where j.ctid = result.job_address and wake._is_run_of(j, result.job_id, result.run_id)
    returning j.id, j._flow is not null as is_in_flow, j.dedupe_key is not null as has_key, result.status,
              j.execute_at is not null or (j.schedule is null and j.next_due_at is not null) as is_asked_for)
  select count(*), bool_or(is_asked_for or has_key), array_agg(id) filter (where is_in_flow),
         array_agg(case when status in ('succeeded', 'cancelled') then status else 'failed' end)
           filter (where is_in_flow)
  into settled, more_to_do, flow_ids, endings from closed;
  outer_mark := wake._end_own_write(outer_mark);
  if flow_ids is not null then
    perform wake._follow(flow_ids, endings, wake._caller());
  elsif more_to_do then
    perform wake._wake_runners();
  end if;
  return settled;
end
$$;

-- Doubles with each retry, up to an hour. A delay that is longer to begin with stays as it is.
create or replace function wake._retry_delay(retry_delay interval, retries int) returns interval
language sql immutable
return make_interval(secs => greatest(0, least(date_part('epoch', retry_delay), 366 * 86400),
                                      least(date_part('epoch', retry_delay) * 2 ^ least(greatest(retries, 0), 40),
                                            3600)));

-- The one place that decides what follows a run that did not succeed. If there is to be another attempt, this says
-- when, and in which phase the job waits. If the occurrence is given up, it says why. After a cancel, it says neither.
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

  if result.status = 'cancelled' or job._phase = 'stopping' then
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

-- Settles the jobs whose rows are free, and returns how many.
create or replace function wake._settle_free_jobs(results wake._results[], moment timestamptz, actor text)
returns int
language plpgsql as $$
declare
  failures wake._results[] := array(select result from unnest(results) result where result.status <> 'succeeded');
  successes wake._results[] := case when cardinality(failures) = 0 then results else array(
    select result from unnest(results) result where result.status = 'succeeded') end;
begin
  return case when cardinality(failures) = 0 then 0 else wake._settle_failures(failures, moment, actor) end
       + case when cardinality(successes) = 0 then 0 else wake._settle_successes(successes, moment) end;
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
    insert into wake._results (run_id, job_id, status, started_at, finished_at, error, handed_back, rolled_back)
    select run_id, job_id, status, started_at, finished_at, error, handed_back, rolled_back from unnest(results)
    on conflict (run_id) do update
    set (status, started_at, finished_at, error)
      = (excluded.status, excluded.started_at, excluded.finished_at, excluded.error);
  end if;
end
$$;
