-- What each kind of edit does to a job. Every function takes the row as written and returns it as it is to be stored;
-- the triggers in the next file apply them.

create or replace function wake._is_finished(status text) returns boolean
language sql immutable as $$ select status <> 'pending' and status <> 'running' $$;

-- Forgets a waiting retry or recovery. A live run's occurrence is left for its result to settle.
create or replace function wake._drop_occurrence(job wake.jobs) returns wake.jobs
language plpgsql immutable as $$
begin
  if job._run_id is null and job.status <> 'running' then
    job.retries := 0;
    job._occurrence := null;
    job._retry_at := null;
    job._recovering := false;
    job._held_requeue := null;
  end if;
  return job;
end
$$;

-- Someone wrote a status: pending is a requeue, and a finished one ends what the job is doing.
create or replace function wake._edit_status(job wake.jobs, old wake.jobs, moment timestamptz) returns wake.jobs
language plpgsql as $$
begin
  if job.status = 'running' then
    return job;  -- it has no lease, so the next scan recovers it
  elsif job.status in ('succeeded', 'failed') and job.schedule is not null then
    perform wake._refuse(format('a recurring job cannot have status "%s"', job.status),
      'Use wake.pause to stop its schedule, or wake.cancel to stop its run.');
  end if;

  if job.status = 'pending' then
    if job.execute_at is not distinct from old.execute_at or job.execute_at is null then
      job.execute_at := least(job.execute_at, moment);
    end if;
  else
    perform wake._user_event(job, 'changed', job.status);
    job.execute_at := null;
    job._held_requeue := null;
    if job.schedule is null then
      job.next_due_at := job._occurrence;
    else
      job.status := 'pending';
    end if;
  end if;

  if old._run_id is not null then
    job.status := 'running';
    job._cancelled := true;
  end if;
  return wake._drop_occurrence(job);
end
$$;

-- Someone wrote execute_at.
create or replace function wake._edit_intent(job wake.jobs, old wake.jobs) returns wake.jobs
language plpgsql as $$
begin
  if job.execute_at is not null then
    perform wake._user_event(job, 'requeued', 'for ' || wake._utc(job.execute_at));
    if wake._is_finished(job.status) then
      job.status := 'pending';
    end if;
    return wake._drop_occurrence(job);
  elsif old._recovering then
    return wake._drop_occurrence(job);
  end if;
  return job;
end
$$;

create or replace function wake._edit_one_off(job wake.jobs, old wake.jobs, moment timestamptz) returns wake.jobs
language plpgsql stable as $$
begin
  job._schedule_error := null;
  if old.schedule is not null and job.next_due_at is not distinct from old.next_due_at then
    job.next_due_at := null;
  elsif job.next_due_at is distinct from old.next_due_at and job.next_due_at is not null then
    if wake._is_finished(old.status) and job.status = old.status then
      job.status := 'pending';
      job := wake._drop_occurrence(job);
    elsif job._retry_at is not null then
      job._retry_at := job.next_due_at;
    end if;
  end if;

  if wake._is_finished(job.status) then
    job.next_due_at := null;
  elsif job.next_due_at is null and (old.next_due_at is not null or job.status is distinct from old.status) then
    job.next_due_at := coalesce(job._occurrence, job.execute_at, moment);
  end if;

  if job.last_executed_at is distinct from old.last_executed_at and job.last_executed_at >= job.next_due_at
     and job.status = 'pending' and job.execute_at is null then
    job := wake._drop_occurrence(job);
    job.status := 'succeeded';
    job.next_due_at := null;
  end if;
  return job;
end
$$;

create or replace function wake._edit_recurring(job wake.jobs, old wake.jobs, moment timestamptz) returns wake.jobs
language plpgsql as $$
declare
  time_written boolean := job.next_due_at is distinct from old.next_due_at;
  slot timestamptz;
begin
  if (job.schedule, job.timezone) is distinct from (old.schedule, old.timezone) then
    slot := wake._slot_after(job.schedule, job.timezone, moment, null);
    job.next_due_at := case when time_written then coalesce(job.next_due_at, slot) else slot end;
    job._schedule_error := null;
    if wake._is_finished(job.status) then
      job.status := 'pending';
      job := wake._drop_occurrence(job);
    end if;
  elsif (time_written and job.next_due_at is null)
        or (job.enabled and not old.enabled and not time_written and (job.next_due_at > moment) is not true) then
    -- The schedule is unchanged, so a bad one must not fail this edit: with no slot, the next scan adopts the row.
    slot := (wake._try_slot(job.schedule, job.timezone, moment, job.next_due_at)).slot;
    job.next_due_at := slot;
    job._schedule_error := case when slot is null then job._schedule_error end;
  end if;

  if job.last_executed_at is distinct from old.last_executed_at and job.last_executed_at >= job.next_due_at then
    job.next_due_at := (wake._try_slot(job.schedule, job.timezone, job.last_executed_at, job.next_due_at)).slot;
  end if;

  if job._retry_at >= job.next_due_at and job.misfire <> 'all' and job._schedule_error is null then
    perform wake._user_event(job, 'gave_up', 'the next slot now comes before the retry');
    job := wake._drop_occurrence(job);
  end if;
  return job;
end
$$;

-- The names of the defining columns that differ. Values stay out of the event: a command may hold a secret.
create or replace function wake._changed_columns(job wake.jobs, old wake.jobs) returns text
language plpgsql stable as $$
begin
  return nullif(concat_ws(', ',
    case when job.name is distinct from old.name then 'name' end,
    case when job.schedule is distinct from old.schedule then 'schedule' end,
    case when job.timezone <> old.timezone then 'timezone' end,
    case when job.kind <> old.kind then 'kind' end,
    case when job.command is distinct from old.command then 'command' end,
    case when job.args <> old.args then 'args' end,
    case when job.queue <> old.queue then 'queue' end,
    case when job.timeout is distinct from old.timeout then 'timeout' end,
    case when job.max_retries <> old.max_retries then 'max_retries' end,
    case when job.retry_delay <> old.retry_delay then 'retry_delay' end,
    case when job.misfire <> old.misfire then 'misfire' end,
    case when job.misfire_grace <> old.misfire_grace then 'misfire_grace' end,
    case when job.owner <> old.owner then 'owner' end,
    case when job.next_due_at is distinct from old.next_due_at then 'next_due_at' end,
    case when job.execute_at is null and old.execute_at is not null then 'execute_at' end,
    case when job.last_executed_at is distinct from old.last_executed_at then 'last_executed_at' end), '');
end
$$;
