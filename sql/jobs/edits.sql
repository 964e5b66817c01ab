-- What each kind of edit does to a job. Every function takes the row as the user wrote it, and returns it as it is to
-- be stored. jobs/triggers.sql applies them. On INSERT, old is NULL.
--
-- Only the installer may call the volatile ones, and the triggers have pinned the search_path for them.

-- No edit starts work by accident. So one that would leave a job with no reason to run, which used to be its schedule
-- or its parents, is refused.
create or replace function wake._refuse_without_a_time(job wake.jobs, what_it_loses text) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  perform wake._refuse(format('without %s, job %s would have no time to run', what_it_loses, wake._label(job)),
    format('In the same statement, give it a schedule, ''@manual'' or a next_due_at. Or else use wake.cancel(%s), '
           'wake.pause(%1$s) or wake.unschedule(%1$s).', job.id));
end
$$;

-- The user wrote a status. "pending" is a requeue. A finished status ends whatever the job is doing.
create or replace function wake._edit_status(job wake.jobs, old wake.jobs, moment timestamptz) returns wake.jobs
language plpgsql as $$
declare
  ending constant text := job.status;
  written_request constant timestamptz := nullif(job.execute_at, old.execute_at);
begin
  if job.status = 'running' then
    -- It has no lease, so the next scan will recover it. Until then, it waits for no attempt.
    job.execute_at := coalesce(written_request, wake._requested_for(job));
    job._request := wake._request_of(job, job.execute_at);
    job._phase := case when job._retry_at is not null then 'retrying' else job._phase end;
    job._hand_backs := case when job._phase is null then 0 else job._hand_backs end;
    return job;
  elsif job.status in ('succeeded', 'failed') and wake._recurs(job) then
    perform wake._refuse(format('a recurring job cannot have status "%s"', job.status),
      'Use wake.pause to stop its schedule, or wake.cancel to stop its run.');
  end if;

  if old._run_id is not null then
    job.status := 'running';
    job._phase := 'stopping';
  end if;
  if ending = 'pending' then
    return wake._requested(job, old, coalesce(written_request, least(job.execute_at, moment)));
  end if;

  perform wake._user_event(job, 'changed', ending);
  job._request := null;
  job.execute_at := null;
  job._again := false;
  if not wake._recurs(job) then
    job.next_due_at := job._occurrence;  -- forget a new time that it was given during the run
  elsif old._run_id is null then
    job.status := 'pending';
  end if;
  job.next_due_at := case when job.after is null or not wake._recurs(job) then job.next_due_at end;
  if ending = 'succeeded' then
    perform wake._accept_failures(job.id);
  end if;
  delete from wake._signals where job_id = job.id and job.kind = 'wake.gate';
  return wake._drop_occurrence(wake._drop_backfill(job), ending);
end
$$;

-- What the job has left unfinished is not to be tried again, so a requeue is new work.
create or replace function wake._accept_failures(job_id bigint) returns void
language plpgsql as $$
begin
  update wake._unfinished u set is_current = false, key = null
  where u.job_id = _accept_failures.job_id and u.is_current;
  update wake._progress p set outcome = 'dismissed', checkpoint = null
  where p.job_id = _accept_failures.job_id and p.outcome is null
    and p.slot is distinct from (select j._occurrence from wake.jobs j where j.id = p.job_id and j._phase <> 'in_pass');
end
$$;

-- A job that loses its schedule keeps nothing that came from it.
create or replace function wake._without_slots(job wake.jobs) returns wake.jobs
language plpgsql as $$
begin
  job._delay := null;
  job._passed_over := null;
  job._skips_at := null;
  job._ended_for := null;
  job._again := false;
  job := wake._drop_backfill(job);
  job._cause := case when job._cause = 'backfill' then 'schedule' else job._cause end;
  job._backfill_left := null;
  return job;
end
$$;

-- time_written says whether the user gave it a new next_due_at.
create or replace function wake._edit_one_off(job wake.jobs, old wake.jobs, time_written boolean, moment timestamptz)
returns wake.jobs
language plpgsql as $$
declare
  request wake._request := job._request;
  -- What has given the job its turn so far, if this edit takes that away.
  lost text := case when old.id is null then null
                    when time_written and job.next_due_at is not null then null
                    when old.schedule is not null then 'its schedule'
                    when old.after is not null and job.after is null and (wake._recurs(old) or old.next_due_at is null)
                      then 'its parents'
                    when time_written and job._phase is null and job.status = 'pending' then 'its next_due_at' end;
begin
  job._schedule_error := null;
  if lost is not null then
    if wake._requested_for(job) is null and not wake._is_finished(job.status) then
      perform wake._refuse_without_a_time(job, lost);
    end if;
    job.next_due_at := null;
  elsif time_written and job.next_due_at is null then
    job._again := false;
  elsif time_written and job.status = old.status then
    case wake._state(job)
      when 'finished' then
        job.status := 'pending';
        job := wake._drop_occurrence(job, 'cancelled');
      when 'retrying' then
        job._retry_at := job.next_due_at;
        job._again := false;
      when 'resuming' then
        job._retry_at := case when job._phase = 'spawned' then job._retry_at
                              when wake._is_open_gate(job) then least(job._retry_at, job.next_due_at)
                              else job.next_due_at end;
      when 'waiting' then
        job._again := job._phase is not null;
        job._request := case when job._phase is null then wake._request_of(job, job.execute_at) else job._request end;
      else
        job._again := true;
    end case;
  end if;

  if wake._is_finished(job.status) then
    job.next_due_at := null;
  elsif job.next_due_at is null and (time_written or lost is not null or job.status is distinct from old.status) then
    job.next_due_at := coalesce(job._occurrence, job.execute_at, moment);
    if job.execute_at is not null and job._phase is null then
      request.at := job.execute_at;
      request.is_only_time := true;
      job._request := request;
    end if;
  end if;

  -- The user says that it has already run.
  if job.last_executed_at is distinct from old.last_executed_at and job.last_executed_at >= job.next_due_at
     and job.status = 'pending' and job.execute_at is null then
    job := wake._drop_occurrence(job, 'succeeded');
    job.status := 'succeeded';
    job.next_due_at := null;
  end if;
  return job;
end
$$;

create or replace function wake._edit_recurring(job wake.jobs, old wake.jobs, moment timestamptz) returns wake.jobs
language plpgsql as $$
declare
  is_rescheduled boolean := (job.schedule, job.timezone) is distinct from (old.schedule, old.timezone);
  resumed boolean := job.enabled and not old.enabled;
  first_slot timestamptz;
  gave_up text;
begin
  if is_rescheduled then
    first_slot := wake._slot_after(job.schedule, job.timezone, moment, null);
  end if;
  if old.id is null and wake._is_plain(job) then
    job.next_due_at := coalesce(job.next_due_at, first_slot);  -- this spares bulk inserts a second search
  else
    job := wake._edit_slot(job, old, moment);
    perform wake._note_dropped_slot(job, old, moment);
  end if;
  if is_rescheduled and wake._is_finished(job.status) then
    job.status := 'pending';
    job := wake._drop_occurrence(job, 'cancelled');
  end if;

  -- The user says that the pending slot has already run.
  if job.last_executed_at is distinct from old.last_executed_at and job.last_executed_at >= job.next_due_at then
    job := wake._with_slot(job, job.last_executed_at, job.next_due_at, moment);
  end if;
  if job._phase is null then
    return job;
  end if;

  job._again := job._run_id is not null and (job._again or job.next_due_at is distinct from old.next_due_at);
  gave_up := case
    when wake._is_running(job) or job._cause = 'backfill' or wake._is_in_long_work(job) then null
    -- A pause builds no backlog. But a short one, made to mend the cause of a failure, keeps the retry.
    when resumed and job._phase <> 'requeued' and job._retry_at <= moment
         and ((old.schedule is not null and wake._slot_start(old) <= moment)
              or job._retry_at < moment - interval '24 hours')
      then 'the job was paused for too long to try that occurrence again'
    when (job._phase = 'retrying' or (job._phase = 'requeued' and job._retry_at > moment))
         and wake._slot_overtakes(job, job._retry_at) then 'the next slot now comes before the retry' end;
  if gave_up is not null then
    perform wake._user_event(job, 'gave_up', gave_up);
    job := wake._drop_occurrence(job, 'failed');
  end if;
  return job;
end
$$;

-- The names of the defining columns that differ. Values stay out of the event: a command may hold a secret.
create or replace function wake._changed_columns(job wake.jobs, old wake.jobs) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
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
    case when job.after is distinct from old.after then 'after' end,
    case when job.run_when <> old.run_when then 'run_when' end,
    case when job.priority <> old.priority then 'priority' end,
    case when job.dedupe_key is distinct from old.dedupe_key then 'dedupe_key' end,
    case when job.starts_at is distinct from old.starts_at then 'starts_at' end,
    case when job.ends_at is distinct from old.ends_at then 'ends_at' end,
    case when job.skip_during is distinct from old.skip_during then 'skip_during' end,
    case when job.spread is distinct from old.spread then 'spread' end,
    case when job.source is distinct from old.source then 'source' end,
    case when job.next_due_at is distinct from old.next_due_at then 'next_due_at' end,
    case when job.execute_at is null and old.execute_at is not null then 'execute_at' end,
    case when job.last_executed_at is distinct from old.last_executed_at then 'last_executed_at' end), '');
end
$$;
