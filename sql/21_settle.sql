-- What an ended run does to its job. A result, a timeout and a lost lease all arrive here.
--
-- Ending a run (its lease becomes history) and settling its job are separate steps. A job whose row someone has
-- locked is settled by a later scan, so no result ever waits for a user's transaction.

-- The occurrence is over. A one-off ends, unless it was asked for again while it ran.
create or replace function wake._one_off_again(next_due_at timestamptz, execute_at timestamptz, started_at timestamptz)
returns timestamptz
language sql immutable as $$ select case when next_due_at > started_at then next_due_at else execute_at end $$;

-- Doubles up to an hour; a delay that is longer to begin with stays as it is.
create or replace function wake._retry_delay(retry_delay interval, retries int) returns interval
language sql immutable as $$
  select make_interval(secs => greatest(0, least(date_part('epoch', retry_delay), 366 * 86400),
                                        least(date_part('epoch', retry_delay) * 2 ^ least(greatest(retries, 0), 40),
                                              3600)))
$$;

-- The one place that decides between a retry, a recovery and giving up.
create or replace function wake._after_failure(job wake.jobs, run wake.history, moment timestamptz) returns wake.jobs
language plpgsql as $$
declare
  retry_at timestamptz := moment + wake._retry_delay(job.retry_delay, job.retries);
  ending text := 'failed';
  reason text;
begin
  job.status := 'pending';
  job.last_error := run.error;
  if run.status = 'cancelled' or job._cancelled then
    ending := 'cancelled';
  elsif job.retries >= job.max_retries then
    reason := format('no retries are left after attempt %s', job.retries::bigint + 1);
  elsif run.status in ('lost', 'timed_out') then
    job.retries := job.retries + 1;
    job._recovering := true;
    job._held_requeue := case when job.execute_at > moment then job.execute_at else job._held_requeue end;
    job.execute_at := least(job.execute_at, moment);
    perform wake._scheduler_event(job.id, job.name, 'recovered', run.error);
    return job;
  elsif job.execute_at <= retry_at then
    null;  -- the waiting requeue takes the retry's place
  elsif job.schedule is not null and job._schedule_error is null and job.misfire <> 'all'
        and job.next_due_at <= retry_at then
    reason := 'the next slot comes before the retry';
  else
    job.retries := job.retries + 1;
    job._retry_at := retry_at;
    return job;
  end if;

  if reason is not null then
    perform wake._scheduler_event(job.id, job.name, 'gave_up', reason);
  end if;
  job._occurrence := null;
  if job.schedule is null then
    job.next_due_at := wake._one_off_again(job.next_due_at, job.execute_at, run.started_at);
  end if;
  if job.schedule is null and job.next_due_at is null then
    job.status := ending;
  else
    job.retries := 0;
  end if;
  return job;
end
$$;

-- The caller holds the jobs' row locks.
create or replace function wake._settle_failures(runs wake.history[], moment timestamptz) returns void
language plpgsql as $$
begin
  update wake.jobs j
  set (status, next_due_at, execute_at, retries, last_error, _occurrence, _retry_at, _recovering, _held_requeue) = (
        select n.status, n.next_due_at, n.execute_at, n.retries, n.last_error, n._occurrence, n._retry_at,
               n._recovering, n._held_requeue
        from wake._after_failure(j, run, moment) n),
      last_executed_at = case when run.status = 'lost' then j.last_executed_at else run.started_at end,
      _run_id = null, _cancelled = false, updated_at = moment
  from unnest(runs) run
  where j.id = any(array[run.job_id]);
  perform wake._wake_runners();
end
$$;

create or replace function wake._settle_successes(addresses tid[], started timestamptz[], moment timestamptz)
returns void
language plpgsql as $$
declare
  more_to_do boolean;
begin
  with settled as (
    update wake.jobs j
    set status = case when j.schedule is null
                           and wake._one_off_again(j.next_due_at, j.execute_at, run.started_at) is null
                      then 'succeeded' else 'pending' end,
        next_due_at = case when j.schedule is null then wake._one_off_again(j.next_due_at, j.execute_at, run.started_at)
                           else j.next_due_at end,
        last_executed_at = run.started_at, last_succeeded_at = moment, retries = 0, last_error = null,
        _run_id = null, _occurrence = null, _cancelled = false, updated_at = moment
    from unnest(addresses, started) run (address, started_at)
    where j.ctid = run.address
    returning j.execute_at)
  select count(execute_at) > 0 into more_to_do from settled;
  if more_to_do then
    perform wake._wake_runners();
  end if;
end
$$;
