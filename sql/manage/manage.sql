-- Managing jobs by name or id. These run as the caller and make plain edits, so the triggers decide what they mean
-- and who may make them.

-- Refuses at once a parent that is known to be of the other sort. The check at COMMIT catches the rest.
create or replace function wake._check_parents(after text[], recurring boolean) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  parent wake.jobs;
begin
  select p.* into parent from unnest(after[: 100]) entry,
  lateral (select * from wake.jobs j where j.id = wake._job_id(entry, missing_ok => true) offset 0) p
  where (p.after is null or p._linked_as is not null) and wake._recurs(p) <> recurring limit 1;
  if found then
    perform wake._refuse(
      format(case when recurring then 'a recurring step cannot follow %s, which is a one-off'
                  else 'a one-off step cannot follow %s, which is recurring' end, wake._label(parent)),
      case when recurring then 'To follow a one-off, use wake.enqueue.'
           else 'To follow a recurring job, use wake.schedule.' end);
  end if;
end
$$;

create or replace function wake.schedule(name text, schedule text default null, command text default null,
  timezone text default 'UTC', kind text default 'sql', args jsonb default '{}', queue text default 'default',
  timeout interval default null, max_retries int default 3, retry_delay interval default '10 seconds',
  misfire text default 'once', misfire_grace interval default '1 minute', owner name default null,
  after text[] default null, run_when text default 'succeeded', priority int default 0,
  starts_at timestamptz default null, ends_at timestamptz default null, skip_during text[] default null,
  spread interval default null)
returns bigint
language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
  job_id bigint;
  first_slot timestamptz;
begin
  after := nullif(after, '{}');
  if name is null or (schedule is null and after is null) then
    perform wake._refuse('wake.schedule needs a name and a schedule',
      'For a job that runs once, use wake.enqueue. For a step of a flow, give "after" in place of the schedule.');
  elsif after is not null then
    perform wake._check_parents(after, recurring => true);
  elsif pg_current_xact_id_if_assigned() is null then
    -- The trigger checks this too, but psql would print the whole INSERT under its error. Only a transaction's first
    -- write pays for checking twice.
    first_slot := wake._slot_after(schedule, coalesce(timezone, 'UTC'), wake.now(), null);
  end if;
  insert into wake.jobs as j (name, schedule, command, timezone, kind, args, queue, timeout, max_retries, retry_delay,
                              misfire, misfire_grace, owner, after, run_when, priority, starts_at, ends_at, skip_during,
                              spread, _declared_flow)
  values (name, schedule, command, timezone, kind, args, queue, timeout, max_retries, retry_delay,
          misfire, misfire_grace, coalesce(owner, current_user), after, run_when, priority, starts_at, ends_at,
          skip_during, spread, case when after is not null then 'recurring' end)
  on conflict on constraint jobs_name_key do update
  set schedule = excluded.schedule, command = excluded.command, timezone = excluded.timezone, kind = excluded.kind,
      args = excluded.args, queue = excluded.queue, timeout = excluded.timeout, max_retries = excluded.max_retries,
      retry_delay = excluded.retry_delay, misfire = excluded.misfire, misfire_grace = excluded.misfire_grace,
      owner = coalesce(owner, j.owner), after = excluded.after, run_when = excluded.run_when,
      priority = excluded.priority, starts_at = excluded.starts_at, ends_at = excluded.ends_at,
      skip_during = excluded.skip_during, spread = excluded.spread, _declared_flow = excluded._declared_flow
  returning j.id into job_id;
  return job_id;
end
$$;
comment on function wake.schedule is
  'Creates or redefines a named recurring job, and returns its id. Repeating it moves nothing.';

-- New work has joined a job that was to be tried again. So its run needs a new idempotency key, and it stays due even
-- if that request is withdrawn.
create or replace function wake._join_request(job_id bigint) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  job wake.jobs := wake._lock_for_caller(job_id);
begin
  perform wake._forget_keys(job);
  job._request := wake._request_of(job, wake._requested_for(job));
  perform wake._write_job(job);
end
$$;

-- A job with this key is yet to start, so it stands for the new one. "keep" only moves it earlier. Either way it takes
-- the higher priority.
create or replace function wake._enqueue_again(job wake.jobs, on_conflict text, at timestamptz, command text,
  args jsonb, after text[], priority int)
returns bigint
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  request timestamptz := wake._requested_for(job);
  old_time timestamptz := coalesce(request, job.next_due_at);  -- NULL for a step that waits for its parents
  new_time timestamptz := case when old_time is null then null when on_conflict = 'replace' then at
                               else least(old_time, at) end;
  wanted wake.jobs := job;
begin
  if nullif(after, '{}') is distinct from job.after and wake._ids_of(after) <> wake._ids_of(job.after) then
    perform wake._refuse(
      format('job %s is already waiting with dedupe_key %s, and follows other jobs', job.id,
             wake._quote(job.dedupe_key)),
      'Give the same "after" as that job has, or give this work a key of its own.');
  elsif on_conflict = 'replace' then
    wanted.command := command;
    wanted.args := args;
  end if;
  wanted.priority := greatest(job.priority, priority);
  wanted.execute_at := case when request is null then job.execute_at else new_time end;
  wanted.next_due_at := case when request is null then new_time else job.next_due_at end;
  if not wanted *= job then
    update wake.jobs j
    set (command, args, priority, execute_at, next_due_at)
      = (wanted.command, wanted.args, wanted.priority, wanted.execute_at, wanted.next_due_at)
    where j.id = job.id;
  end if;
  if request is not null then
    perform wake._join_request(job.id);
  end if;
  return job.id;
end
$$;

create or replace function wake.enqueue(command text default null, at timestamptz default null, kind text default 'sql',
  args jsonb default '{}', queue text default 'default', name text default null, timeout interval default null,
  max_retries int default 3, retry_delay interval default '10 seconds', owner name default null,
  after text[] default null, run_when text default 'succeeded', priority int default 0, dedupe_key text default null,
  on_conflict text default 'keep')
returns bigint
language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
  waiting wake.jobs;
  job_id bigint;
begin
  if (on_conflict in ('keep', 'replace')) is not true then
    perform wake._refuse(format('on_conflict %s is not known', wake._quote(on_conflict)), 'Write keep or replace.');
  elsif after is not null then
    perform wake._check_parents(after, recurring => false);
  end if;
  if dedupe_key is not null then
    perform wake._check_label(dedupe_key, 'dedupe_key', 500);
    waiting := wake._waiting_with_key(coalesce(owner, current_user), dedupe_key);
    if waiting.id is not null then
      perform wake._refuse_other_route(waiting, kind, queue);
      return wake._enqueue_again(waiting, on_conflict, coalesce(at, wake.now()), command, args, after, priority);
    end if;
  end if;

  insert into wake.jobs as j (command, next_due_at, kind, args, queue, name, timeout, max_retries, retry_delay, owner,
                              after, run_when, priority, dedupe_key, _declared_flow)
  values (command, at, kind, args, queue, name, timeout, max_retries, retry_delay, coalesce(owner, current_user),
          after, run_when, priority, dedupe_key, case when after <> '{}' then 'one-off' end)
  returning j.id into job_id;
  return job_id;
end
$$;
comment on function wake.enqueue is
  'Adds a job that runs once, at the given time or now, and returns its id. It commits with the caller''s transaction.';

create or replace function wake.unschedule(job text, missing_ok boolean default false) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  job_id bigint := wake._job_id(job, missing_ok);
begin
  delete from wake.jobs where id = job_id;
  return found;
end
$$;
comment on function wake.unschedule(text, boolean) is
  'Deletes a job, by name or id, and cancels its live run. Its history stays. Returns whether there was such a job.';

create or replace function wake.pause(job text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  job_id bigint := wake._job_id(job);
begin
  update wake.jobs set enabled = false where id = job_id;
  if exists (select from wake.jobs j where j.id = job_id and j.after is not null and wake._recurs(j)
                                        and not wake._is_in_long_work(j)) then
    raise notice 'step % does not wait while it is paused: each pass skips it', wake._label_of(job_id)
      using hint = 'To run it in a pass that has skipped it, resume it and then requeue it.';
  end if;
end
$$;
comment on function wake.pause(text) is 'Disables a job, by name or id. A live run goes on, but nothing new starts.';

create or replace function wake.resume(job text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  job_id bigint := wake._job_id(job);
begin
  update wake.jobs set enabled = true where id = job_id;
end
$$;
comment on function wake.resume(text) is
  'Enables a job, by name or id. A recurring job goes on from its first slot after now.';

create or replace function wake.cancel(job text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  job_id bigint := wake._job_id(job);
begin
  update wake.jobs set status = case when wake._is_finished(status) then status else 'cancelled' end where id = job_id;
end
$$;
comment on function wake.cancel(text) is
  'Stops a job''s live run, and drops a waiting requeue, retry, backfill or one-off.';

-- The same, by id.
create or replace function wake.unschedule(job bigint, missing_ok boolean default false) returns boolean
language sql
return wake.unschedule(job::text, missing_ok);
comment on function wake.unschedule(bigint, boolean) is 'Deletes a job, by id.';

create or replace function wake.pause(job bigint) returns void
language sql
return wake.pause(job::text);
comment on function wake.pause(bigint) is 'Disables a job, by id.';

create or replace function wake.resume(job bigint) returns void
language sql
return wake.resume(job::text);
comment on function wake.resume(bigint) is 'Enables a job, by id.';

create or replace function wake.cancel(job bigint) returns void
language sql
return wake.cancel(job::text);
comment on function wake.cancel(bigint) is 'Stops a job''s live run and drops what waits, by id.';
