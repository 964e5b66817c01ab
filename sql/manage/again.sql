-- Asking for a job to run, or to run again: wake.requeue, wake.retry, wake.dismiss and wake.backfill.
--
-- Each starts with a plain edit as the caller, so the triggers decide who may. What no public column can say is then
-- written with the installer's rights.

-- Someone has asked for a job to run now, so tell them if it will not.
create or replace function wake._say_what_holds(job wake.jobs, what_was_done text) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  absence text := wake._unserved(job, wake.now());
begin
  if exists (select from wake.settings where paused) then
    raise notice '%, but the scheduler is paused', what_was_done
      using hint = 'To go on: update wake.settings set paused = false;';
  elsif wake._hold_up(job) is not null and job.status = 'pending' then
    raise notice '%, but %', what_was_done, wake._hold_up(job);
  elsif absence is not null then
    raise notice '%, but %', what_was_done, absence using hint = 'Start one: ' || wake._runner_command(job);
  end if;
end
$$;

create or replace function wake._refuse_if_disabled(job wake.jobs) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if not job.enabled then
    raise exception 'job % is disabled, so it would not run', wake._label(job)
      using errcode = 'object_not_in_prerequisite_state', hint = format('First select wake.resume(%s).', job.id);
  end if;
end
$$;

-- A waiting recovery already shows in execute_at, so writing that column cannot replace it with a request.
create or replace function wake._requeue_recovery(job_id bigint) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  old wake.jobs := wake._lock_for_caller(job_id);
  job wake.jobs;
begin
  if wake._state(old) = 'recovering' then
    job := wake._requested(old, old, old.execute_at);
    perform wake._check_key(job, old) where job.dedupe_key is not null;
    perform wake._update_job(job);
  end if;
end
$$;

create or replace function wake.requeue(job text, command text default null, args jsonb default null) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  job_id bigint := wake._job_id(job);
  requeued wake.jobs;
begin
  select * into requeued from wake.jobs j where j.id = job_id for no key update;
  if wake._requested_for(requeued) is not null
     and (requeued.schedule = '@manual' or (wake._recurs(requeued) and (requeued._request).args is not null))
     and (command <> requeued.command or args <> requeued.args) then
    perform wake._refuse_other_values(requeued);
  end if;
  update wake.jobs j
  set execute_at = least(j.execute_at, wake.now()), command = coalesce(requeue.command, j.command),
      args = coalesce(requeue.args, j.args)
  where j.id = job_id
  returning j.* into requeued;
  perform wake._refuse_if_disabled(requeued);
  if wake._state(requeued) = 'recovering' then
    perform wake._requeue_recovery(job_id);
  end if;

  if requeued._is_long and wake._has_stopped_manual_work(requeued) and not wake._is_batch_job(requeued) then
    raise notice 'job % starts afresh, and not where its last work stopped', wake._label(requeued)
      using hint = format('To go on with that work instead: update wake.jobs set execute_at = null where id = %s; '
                          'select wake.retry(%1$s);', job_id);
  end if;
  if wake._recurs(requeued) and num_nonnulls(command, args) > 0 then
    raise notice 'job % keeps its new % for all later runs too', wake._label(requeued),
      concat_ws(' and ', case when command is not null then 'command' end, case when args is not null then 'args' end)
      using hint = 'For one run with other values, use wake.enqueue.';
  end if;

  perform wake._say_what_holds(requeued, format('job %s is requeued', wake._label(requeued)));
end
$$;
comment on function wake.requeue(text, text, jsonb) is
  'Runs a job now, ahead of all ordinary work, as it is or with a new command or args. It keeps a failed slot.';

-- Whether a root has a failed pass that must start afresh: its latest, if that was overtaken, or else one of its
-- backfill once nothing is left to try in the latest.
create or replace function wake._has_earlier_failed_pass(job wake.jobs) returns boolean
language sql stable
return wake._is_root(job) and job._phase is null and job.execute_at is null
   and (select unfinished.slot <> pass.slot
               or (unfinished.slot = pass.slot and pass.is_overtaken
                   and exists (select from wake._pass_steps s where s.pass_id = pass.id and s.outcome = 'failed'))
        from wake._unfinished_slot(job) unfinished (slot), wake._pass_of(job.id) pass);

-- The jobs that wake.retry concerns: the job itself, or the failed ones in its flow's pass, parents first.
create or replace function wake._failed_with(job_id bigint) returns bigint[]
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return array(
    select j.id from wake._flow_members(job_id) member (id)
    cross join lateral (select * from wake.jobs where id = member.id offset 0) j
    cross join lateral wake._pass_step(j.id) node
    where j.after is null or j._phase = 'retrying'
       or (node.outcome = 'failed' and (wake._pass_of(j.id)).is_overtaken is not true)
    order by (select n.depth from wake._flow_jobs n where n.job_id = j.id), j.id);
end
$$;

-- Makes the job's request one for the slot that has failed, even if a requeue would be new work. In turn, it leaves
-- the first lane.
create or replace function wake._keep_failed_slot(job_id bigint, in_turn boolean) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  job wake.jobs := wake._lock_for_caller(job_id);
begin
  if job.execute_at is null or wake._is_running(job) then
    return;
  elsif wake._waits_for_steps(job) then
    if job.schedule = '@manual' then
      raise exception 'job % cannot be tried again while its pass is under way', wake._label(job)
        using errcode = 'object_not_in_prerequisite_state',
              hint = format('Let the pass end, or end it: select wake.cancel(%s);', job.id);
    end if;
    return;
  elsif job._phase is null then
    job._cause := case when job.after is null then 'retry' else 'after' end;
    job._occurrence := coalesce(wake._slot_to_retry(job), job.execute_at);
    job._phase := 'requeued';
    job._retry_at := job.execute_at;
  end if;
  if in_turn then
    job := wake._without_request(job);
  end if;
  perform wake._write_job(job);
end
$$;

create or replace function wake.retry(job text, in_turn boolean default false) returns int
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  named_id bigint := wake._job_id(job);
  job_id bigint;
  failed wake.jobs;
  retried int := 0;
begin
  if in_turn is null then
    perform wake._refuse('in_turn is NULL', 'Write true or false.');
  end if;
  foreach job_id in array wake._failed_with(named_id) loop
    select * into failed from wake.jobs j
    where j.id = job_id and (wake._can_be_retried(j) or wake._has_earlier_failed_pass(j)) for no key update;
    -- A step behind one that is tried again waits for that one.
    continue when not found or wake._open_parents(wake._pass_step(job_id), 1) <> '{}';
    if not failed.enabled and job_id <> named_id then
      raise notice 'job % has failed too, but is disabled, and so stays as it is', wake._label(failed);
      continue;
    end if;
    perform wake._refuse_if_disabled(failed);
    update wake.jobs j set execute_at = wake.now() where j.id = job_id;
    continue when not found;
    perform wake._keep_failed_slot(job_id, in_turn);
    retried := retried + 1;
    perform wake._say_what_holds(j, format('job %s is requeued', wake._label(j)))
    from wake.jobs j where j.id = job_id and retried = 1;
    exit when wake._is_root(failed);  -- it starts a whole pass
  end loop;
  return retried;
end
$$;
comment on function wake.retry(text, boolean) is
  'Requeues what has failed, for the same slot: the job, or the failed steps of its flow. Returns how many.';

-- Retries these jobs in turn. One that is refused, such as another role's, stops no other. refusal is the first reason.
-- wake.retry reads a whole flow and retries all that has failed in it, so it is called only once for each flow.
create or replace function wake._retry_all(job_ids bigint[], out retried bigint, out refused bigint, out refusal text)
language plpgsql set search_path = pg_catalog, pg_temp set client_min_messages = warning as $$
declare
  places constant jsonb := (select jsonb_object_agg(id, place) from unnest(job_ids) with ordinality listed (id, place));
  is_taken boolean[] := array_fill(false, array[coalesce(cardinality(job_ids), 0)]);
  job_id bigint;
  member text;
  together int;
begin
  retried := 0;
  refused := 0;
  for job_id in select id from unnest(job_ids) id order by id loop
    continue when is_taken[(places ->> job_id::text)::int];
    together := 0;
    for member in select wake._flow_members(job_id) loop
      continue when not places ? member;
      is_taken[(places ->> member)::int] := true;
      together := together + 1;
    end loop;
    begin
      retried := retried + wake.retry(job_id::text, in_turn => true);
    exception when undefined_object then
      null;  -- it has been deleted meanwhile
    when insufficient_privilege or invalid_parameter_value or object_not_in_prerequisite_state or unique_violation
         or lock_not_available then
      refused := refused + together;
      refusal := coalesce(refusal, format('job %s: %s', wake._label_of(job_id), sqlerrm));
    end;
  end loop;
end
$$;

create or replace function wake.dismiss(job text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  job_id bigint := wake._job_id(job);
  job_ids bigint[] := case when (select wake._is_root(j) from wake.jobs j where j.id = job_id)
                           then array(select * from wake._flow_members(job_id)) end
                      || array(select s.job_id from wake._latest_children(job) s where s.outcome = 'failed');
begin
  update wake.jobs j set last_error = null
  where j.id = any(job_id || job_ids) and (j.id = job_id or j.last_error is not null);
end
$$;
comment on function wake.dismiss(text) is
  'Accepts a job''s failure, and those of its steps or children. It is no longer failing, and a requeue is new work.';

create or replace function wake._start_backfill(job_id bigint, since timestamptz, until timestamptz) returns wake.jobs
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  job wake.jobs := wake._with_backfill(wake._lock_for_caller(job_id), since, until, wake.now());
begin
  if job._backfill_left > 0 then
    perform wake._update_job(job);
  end if;
  return job;
end
$$;

create or replace function wake.backfill(job text, since timestamptz, until timestamptz default wake.now()) returns int
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  job_id bigint := wake._job_id(job);
  edited wake.jobs;
begin
  until := least(coalesce(until, wake.now()), '9999-12-31 00:00+00');
  perform wake._check_time(since, 'since');
  if since > until then
    perform wake._refuse(format('since %s is after until %s', wake._utc(since), wake._utc(until)),
      'Give the earlier time first. A backfill runs only slots that have passed.');
  end if;
  update wake.jobs j set enabled = enabled where j.id = job_id;
  if found then
    edited := wake._start_backfill(job_id, since, until);
  end if;
  if edited._backfill_left > 0 then
    perform wake._say_what_holds(edited, format('the backfill of job %s is queued', wake._label(edited)));
  end if;
  return coalesce(edited._backfill_left, 0);
end
$$;
comment on function wake.backfill(text, timestamptz, timestamptz) is
  'Runs a job''s past slots from since up to until, one at a time and oldest first. Returns how many there are.';

-- The same, by id.
create or replace function wake.requeue(job bigint, command text default null, args jsonb default null) returns void
language sql
return wake.requeue(job::text, command, args);
comment on function wake.requeue(bigint, text, jsonb) is 'Runs a job now, by id.';

create or replace function wake.backfill(job bigint, since timestamptz, until timestamptz default wake.now())
returns int
language sql
return wake.backfill(job::text, since, until);
comment on function wake.backfill(bigint, timestamptz, timestamptz) is 'Runs a job''s past slots, by id.';

create or replace function wake.retry(job bigint, in_turn boolean default false) returns int
language sql
return wake.retry(job::text, in_turn);
comment on function wake.retry(bigint, boolean) is 'Requeues what has failed, by a job''s id.';

create or replace function wake.dismiss(job bigint) returns void
language sql
return wake.dismiss(job::text);
comment on function wake.dismiss(bigint) is 'Accepts a job''s failure, by id.';
