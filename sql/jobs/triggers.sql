-- The triggers that make plain INSERT, UPDATE, DELETE and COPY on wake.jobs the interface.
-- Triggers of one event fire in the order of their names.

-- The hidden columns are the scheduler's, so what a user writes to them is ignored. A new row has none of them set,
-- which keeps a copy of another row from sharing its run.
create or replace function wake._with_hidden_columns(job wake.jobs, old wake.jobs) returns wake.jobs
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
begin
  job._phase := old._phase;
  job._cause := old._cause;
  job._occurrence := old._occurrence;
  job._key := old._key;
  job._keys_drawn := old._keys_drawn;
  job._run_id := old._run_id;
  job._retry_at := old._retry_at;
  job._hand_backs := coalesce(old._hand_backs, 0);
  job._again := old._again is true;
  job._request := old._request;
  job._schedule_error := old._schedule_error;
  job._needs_runner := old._needs_runner is true
                       and (job.command, job.args) is not distinct from (old.command, old.args);
  job._flow := old._flow;
  job._linked_as := old._linked_as;
  job._delay := old._delay;
  job._passed_over := old._passed_over;
  job._skips_at := old._skips_at;
  job._ended_for := old._ended_for;
  job._backfill_left := old._backfill_left;
  job._is_long := old._is_long;
  -- This one is wake.schedule's and wake.enqueue's to write, together with the parents.
  if job.after is null or job.after = old.after then
    job._declared_flow := case when job.after is not null then old._declared_flow end;
  end if;
  return job;
end
$$;

create or replace function wake._on_insert() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  -- A copy of a step may have been due. It waits for its parents again instead of being refused.
  time_written boolean := coalesce(new.next_due_at, new.execute_at) is not null and new._flow is null;
  copied wake.jobs;
begin
  -- Most rows need no clearing, and skipping the call speeds up bulk inserts.
  if num_nonnulls(new._phase, new._cause, new._occurrence, new._key, new._keys_drawn, new._run_id, new._retry_at,
                  new._request, new._schedule_error, new._flow, new._linked_as, new._delay, new._passed_over,
                  new._skips_at, new._ended_for, new._backfill_left, new._is_long) > 0
     or new._needs_runner or new._again or new._hand_backs <> 0 then
    copied := new;
    new := wake._with_hidden_columns(new, null);
    new._keys_drawn := copied._keys_drawn;  -- so that a restored job repeats no key
    if wake._waits_for_steps(copied) and copied._occurrence is not null and new.schedule is not null then
      new := wake._copied_in_mid_pass(new, copied._occurrence);
    end if;
  end if;
  new := wake._checked_job(new, null);
  if new.execute_at is not null then
    new._request := wake._request_of(new, new.execute_at);
    if wake._is_finished(new.status) then
      new.status := 'pending';
    end if;
  elsif new.run_when = 'failed' and new.status = 'pending'
        and num_nonnulls(new.schedule, new.after, new.next_due_at) = 0 then
    new := wake._skipped_at_once(new);
  end if;
  new := case when new.schedule is not null then wake._edit_recurring(new, null, wake.now())
              when new.after is not null then wake._edit_step(new, null, time_written, wake.now())
              else wake._edit_one_off(new, null, new.next_due_at is not null, wake.now()) end;
  if new.dedupe_key is not null then
    perform wake._check_key(new, null);
  elsif not new.enabled and new.kind = 'wake.alert' then
    perform wake._remember_alert(new);
  end if;
  return new;
end
$$;

create or replace function wake._on_update() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  moment timestamptz := wake.now();
  -- A finished status wins over a time that is written with it.
  time_written boolean := new.next_due_at is distinct from old.next_due_at
                          and not (new.status <> old.status and wake._is_finished(new.status));
  changed text;
begin
  new := wake._with_hidden_columns(new, old);
  if new.after is not null and not exists (select from wake._flow_jobs n where n.job_id = old.id) then
    new._linked_as := null;  -- it was copied without its links
  end if;
  if new *= old then
    return new;
  elsif new.id <> old.id then
    perform wake._refuse(format('the id of job %s cannot change', old.id),
      'Its history refers to it. Insert a new job.');
  end if;
  new := wake._checked_job(new, old);

  changed := wake._changed_columns(new, old);
  if changed is not null then
    perform wake._user_event(new, 'changed', changed);
  end if;
  if new.enabled <> old.enabled then
    perform wake._user_event(new, case when new.enabled then 'resumed' else 'paused' end);
    perform wake._remember_alert(new) where new.kind = 'wake.alert';
  end if;

  if (new.command, new.args) is distinct from (old.command, old.args) then
    perform wake._forget_keys(new);
  end if;
  if (old._request).args is not null
     and (new.command, new.args, new.kind, new.owner) is distinct from (old.command, old.args, old.kind, old.owner) then
    new := wake._edited_under_request(new, old);
  end if;
  if new.last_error is null and old.last_error is not null then
    perform wake._user_event(new, 'dismissed', wake._first_line(old.last_error));
    perform wake._accept_failures(new.id) where not wake._is_batch_job(new);  -- its walk is not to start again
  end if;

  if new.status <> old.status then
    new := wake._edit_status(new, old, moment);
  elsif new.execute_at is distinct from old.execute_at then
    new := case when new.execute_at is null then wake._withdrawn(new, old)
                else wake._requested(new, old, new.execute_at) end;
  end if;
  if new.schedule is null and old.schedule is not null then
    perform wake._note_dropped_slot(new, old, moment);
    new := wake._without_slots(new);
  end if;
  new := case when new.schedule is not null then wake._edit_recurring(new, old, moment)
              when new.after is not null then wake._edit_step(new, old, time_written, moment)
              else wake._edit_one_off(new, old, time_written, moment) end;
  if old._flow is not null or new.after is not null then
    new := wake._edit_flow_columns(new, old);
  end if;
  if new.dedupe_key is not null then
    perform wake._check_key(new, old);
  end if;
  if wake._walks_once(old) then
    perform wake._check_walk_is_not_repeated(new, old);
  end if;

  if new.updated_at = old.updated_at then
    new.updated_at := moment;
  end if;
  -- Wake the runners if the job may now be due sooner, or for other runners.
  if new.enabled and not wake._is_finished(new.status) and (
       not old.enabled or new.status <> old.status or (new.kind, new.queue) <> (old.kind, old.queue)
       or new.owner <> old.owner or (wake._slot_start(new) >= wake._slot_start(old)) is not true
       or new.execute_at is distinct from old.execute_at or new._retry_at is distinct from old._retry_at
       or new._schedule_error is distinct from old._schedule_error or new._skips_at is distinct from old._skips_at) then
    perform wake._wake_runners();
  elsif old.dedupe_key is not null then
    perform wake._wake_runners();  -- another job may have been waiting for this one
  end if;
  return new;
end
$$;

create or replace function wake._on_pending_again() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  if old.status = 'pending' and new.execute_at is not distinct from old.execute_at
     and not wake._fired_by_the_engine() then
    raise notice 'job % is already pending, so setting its status starts nothing',
      coalesce(to_json(old.name)::text, old.id::text)
      using hint = format('To run it now, select wake.requeue(%s).', old.id);
  end if;
  return new;
end
$$;

-- False in a transaction that keeps one snapshot. It could not write to a lease that has been renewed since.
create or replace function wake._sees_latest_commits() returns boolean
language sql stable
return current_setting('transaction_isolation') not in ('repeatable read', 'serializable');

-- A run whose job is gone counts as cancelled, unless the run itself deleted the job.
create or replace function wake._on_delete() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform wake._user_event(old, 'deleted');
  if old._run_id::text = current_setting('wake.run_id', true) and wake._sees_latest_commits() then
    update wake._leases set outlives_job = true where run_id = old._run_id and job_id = old.id;
  elsif old._run_id is not null then
    -- Note the run in a setting. If this same transaction goes on to report the run, then the run deleted its own job,
    -- and its success counts. Writing to the lease instead would let any user's open DELETE hold up the run's result.
    perform set_config('wake.deleted_run', old._run_id::text, true);
  end if;
  -- Its latest run may now expire like any other.
  update wake.history set _kept_for = null where _kept_for = old.id;
  delete from wake._no_transaction where job_id = old.id;
  delete from wake._unfinished where job_id = old.id;
  if wake._is_batch_job(old) then
    delete from wake._finished_walks where job_id = old.id;
  end if;
  if old._is_long or old._run_id is not null then
    insert into wake._flow_work (job_id) values (old.id);  -- to clear up its progress, and stop its children
  end if;
  if old.name is not null or old.schedule is not null then
    delete from wake._backfills where job_id = old.id;
    delete from wake._skipped_blackouts where job_id = old.id;
    delete from wake._listed_names where job_id = old.id;
  end if;
  if old.kind = 'wake.alert' then
    perform wake._forget_alert(old.id);
  elsif old.dedupe_key is not null then
    perform wake._wake_runners();
  end if;
  return null;
end
$$;

create or replace function wake._on_new_work() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  ignored text;
begin
  if wake._joins_the_silent() is not true then
    ignored := wake._wake_runners();  -- PERFORM would start a whole query
    ignored := wake._note_home();
  end if;
  return null;
end
$$;

-- wake.problems reports any of these that is missing or disabled.
create or replace function wake._trigger_names() returns name[]
language sql immutable
return '{a_guard_owner,a_guard_new_owner,b_cancel_in_flow,b_pending_again,c_insert,c_update,c_delete,d_new_work,
         e_flow,e_rename,f_link,f_calendars,g_bookmark,g_bookmark_new,h_batches}'::name[];

create or replace trigger a_guard_owner before update or delete on wake.jobs
for each row when (wake._by_a_user()) execute function wake._guard_owner();

create or replace trigger a_guard_new_owner before insert on wake.jobs
for each row when (new.owner <> current_user) execute function wake._guard_owner();

create or replace trigger b_pending_again before update of status on wake.jobs
for each row when (new.status = old.status) execute function wake._on_pending_again();

create or replace trigger c_insert before insert on wake.jobs
for each row execute function wake._on_insert();

create or replace trigger c_update before update on wake.jobs
for each row when (wake._by_a_user()) execute function wake._on_update();

create or replace trigger c_delete after delete on wake.jobs
for each row when (wake._by_a_user()) execute function wake._on_delete();

do $$
begin
  if not exists (select from pg_trigger where tgrelid = 'wake.jobs'::regclass and tgname = 'f_calendars') then
    create constraint trigger f_calendars after insert or update of skip_during on wake.jobs
    deferrable initially deferred
    for each row when (new.skip_during is not null) execute function wake._check_calendars();
  end if;
end
$$;

create or replace trigger d_new_work after insert on wake.jobs
for each statement execute function wake._on_new_work();

-- The settings change too seldom for their NOTIFY to hold anyone up.
create or replace function wake._on_new_settings() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  notify wake;
  return null;
end
$$;

create or replace trigger d_new_work after update on wake.settings
for each statement execute function wake._on_new_settings();
