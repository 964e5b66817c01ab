-- A request is a time that a user has written to execute_at, as wake.requeue does. It lasts until a claim spends it.
--
-- The column _request holds its time, and what it has replaced, so that withdrawing it can put the job back:
--
--   status             the status of a one-off that had finished
--   phase, retry_at    the retry or the recovery that the job was waiting for
--   retries            the retries that it had spent
--   is_only_time       the job is a one-off that has no other time
--   command, args      what the job had, if the request came with values of its own

-- The job's request for this time, once its occurrence has moved on. NULL if there is no time.
create or replace function wake._request_of(job wake.jobs, at timestamptz, status text default null,
  phase text default null, retry_at timestamptz default null, retries int default null)
returns wake._request
language sql immutable
return case when at is not null then
  row(at, status, phase, retry_at, retries, false, (job._request).command, (job._request).args)::wake._request end;

-- A run that was asked for with values of its own must get them. So nothing may overwrite its args before it starts.
create or replace function wake._refuse_other_values(job wake.jobs) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  raise exception 'job % has been requeued with other values, and that run has yet to start', wake._label(job)
    using errcode = 'object_not_in_prerequisite_state',
          hint = format('Let it start, or use wake.enqueue for a second run. To replace it, first withdraw it: '
                        'update wake.jobs set execute_at = null where id = %s;', job.id);
end
$$;

-- The job's work has been edited while a request with values waits. Withdrawing that is not to undo this edit.
create or replace function wake._edited_under_request(job wake.jobs, old wake.jobs) returns wake.jobs
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  request wake._request := job._request;
begin
  if job.args <> old.args and wake._recurs(old) and job.execute_at is not null then
    perform wake._refuse_other_values(old);
  end if;
  request.command := null;
  request.args := null;
  job._request := request;
  return job;
end
$$;

create or replace function wake._without_request(job wake.jobs) returns wake.jobs
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
begin
  job._request := null;
  job.execute_at := case when job._phase = 'recovering' and job.status = 'pending' then job._retry_at end;
  return job;
end
$$;

-- The job with a request for this time, which takes the place of a waiting retry or recovery.
create or replace function wake._requested(job wake.jobs, old wake.jobs, at timestamptz) returns wake.jobs
language plpgsql as $$
declare
  request wake._request := case when wake._requested_for(old) is not null then job._request end;
  kept timestamptz;
begin
  if at is distinct from wake._requested_for(old) or old._phase = 'recovering' then
    perform wake._user_event(job, 'requeued', 'for ' || wake._utc(at));
  end if;
  request.at := at;
  if (job.command, job.args) is distinct from (old.command, old.args)
     and (job.owner, job.kind) = (old.owner, old.kind) then
    request.command := old.command;
    request.args := old.args;
  end if;
  request.status := coalesce(request.status, case when wake._is_finished(old.status) then old.status end);
  job.status := case when wake._is_finished(job.status) then 'pending' else job.status end;
  if wake._state(job) = 'resuming' then
    kept := job._occurrence;  -- it only wakes the job
  elsif not wake._is_running(job) then
    request.retries := coalesce(request.retries, old.retries);
    job.retries := 0;
    if job._phase in ('retrying', 'recovering', 'requeued') then
      if job._phase <> 'requeued' or job._request is null then
        request.phase := job._phase;
        request.retry_at := job._retry_at;
      end if;
      job._phase := 'requeued';
      job._retry_at := at;
    end if;
    kept := wake._kept_slot(job);
  end if;
  if wake._is_batch_job(job) then
    null;  -- it always goes on from where it was
  elsif wake._is_in_long_work(job) and (kept is not null or (wake._progress_of(job)).checkpoint is not null) then
    raise notice 'job % goes on with the slot at %, which it has not finished', wake._label(job),
      wake._utc(job._occurrence)
      using hint = format('To start afresh instead, first select wake.cancel(%s), wake.dismiss(%1$s);', job.id);
  elsif kept is not null and job.kind <> 'wake.alert' and job.after is null
     and (job.schedule is null or at <= greatest(wake.now(), job.next_due_at)) then
    raise notice 'job % keeps the slot at %, which it has not finished', wake._label(job), wake._utc(kept)
      using hint = format('For new work instead, first select wake.cancel(%s), wake.dismiss(%1$s);', job.id);
  end if;
  job._request := request;
  job.execute_at := at;
  return job;
end
$$;

-- The user wrote execute_at = NULL. With no request to withdraw, that drops a waiting recovery.
create or replace function wake._withdrawn(job wake.jobs, old wake.jobs) returns wake.jobs
language plpgsql as $$
declare
  request wake._request := job._request;
begin
  if wake._requested_for(old) is null then
    job := wake._drop_occurrence(job, 'cancelled');
    job.status := case when wake._recurs(job) or old._again then job.status else 'cancelled' end;
    job.next_due_at := case when job.after is null or old._again then job.next_due_at end;
    return job;
  end if;

  if request.args is not null then
    job.command := request.command;
    job.args := request.args;
  end if;
  if job._phase = 'requeued' then
    job._phase := request.phase;
    job._retry_at := request.retry_at;
    job := case when job._phase is null then wake._closed(job) else job end;
  end if;
  if not wake._is_running(job) and job._phase is not distinct from request.phase then
    job.retries := coalesce(request.retries, job.retries);
  end if;
  if job._phase is null and job.status = 'pending' and not wake._recurs(job) and job.next_due_at = old.next_due_at then
    if request.is_only_time and request.status is null then
      perform wake._refuse_without_a_time(job, 'its request');
    end if;
    job.status := coalesce(request.status, job.status);
  end if;
  return wake._without_request(job);
end
$$;

-- The request that is left once a job is claimed. A claim spends a request whose time has come. A recovery also serves
-- a request that was due when the run was found lost. A later request gets a run of its own, and so does one
-- that waited behind a slot of a backfill.
create or replace function wake._request_left(job wake.jobs, moment timestamptz) returns timestamptz
language sql immutable
return case when (wake._requested_for(job) <= case when job._phase is distinct from 'recovering' then moment
                                                   when job._cause <> 'backfill' then job._retry_at end) is not true
            then wake._requested_for(job) end;

-- The job whose long work has ended. A request that has come meanwhile has joined that work, and is spent.
create or replace function wake._joined_by_request(job wake.jobs) returns wake.jobs
language sql stable
return case when job.execute_at <= wake.now() then wake._without_request(job) else job end;
