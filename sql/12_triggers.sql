-- The triggers that make plain INSERT, UPDATE, DELETE and COPY on wake.jobs the interface.
-- Triggers of one event fire in the order of their names.

-- Runs as the writer, since it has to know who that is. The owner of wake.jobs could disable any trigger, so it is
-- allowed to manage every job; but even it cannot choose what runs as a role that it is not a member of.
create or replace function wake._guard_owner() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  administrator boolean;
  owner name;
begin
  if coalesce(old.owner, current_user) = current_user and coalesce(new.owner, current_user) = current_user then
    return coalesce(new, old);
  end if;

  administrator := pg_has_role((select relowner from pg_class where oid = tg_relid), 'member');
  foreach owner in array array_remove(array[
    case when not administrator then old.owner end,
    case when not administrator or tg_op = 'INSERT'
           or (new.owner, new.kind, new.command, new.args) is distinct from (old.owner, old.kind, old.command, old.args)
         then new.owner end], null)
  loop
    if to_regrole(quote_ident(owner)) is null and owner = new.owner and owner is distinct from old.owner then
      raise exception 'owner % is not a role', to_json(owner)
        using errcode = 'invalid_parameter_value', hint = 'Create the role first, or leave owner out to own the job.';
    elsif not coalesce(pg_has_role(to_regrole(quote_ident(owner))::oid, 'member'),
                       administrator and owner = old.owner) then
      raise exception 'permission denied for a job owned by %', to_json(owner)
        using errcode = 'insufficient_privilege',
              hint = format('Only members of a job''s owner may write it, and %s is not one.', to_json(current_user));
    end if;
  end loop;
  return coalesce(new, old);
end
$$;

create or replace function wake._on_insert() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  new := wake._validated(new, null);
  -- A copy of another row must not share its run.
  if num_nonnulls(new._run_id, new._occurrence, new._retry_at, new._held_requeue, new._schedule_error) > 0
     or new._recovering or new._cancelled or new._needs_runner then
    new._run_id := null;
    new._occurrence := null;
    new._retry_at := null;
    new._held_requeue := null;
    new._schedule_error := null;
    new._recovering := false;
    new._cancelled := false;
    new._needs_runner := false;
  end if;
  if new.execute_at is not null and wake._is_finished(new.status) then
    new.status := 'pending';
  end if;
  return case when new.schedule is null then wake._edit_one_off(new, null, wake.now())
              else wake._edit_recurring(new, null, wake.now()) end;
end
$$;

create or replace function wake._on_update() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  moment timestamptz := wake.now();
  changed text;
begin
  select old._run_id, old._occurrence, old._retry_at, old._held_requeue, old._schedule_error, old._recovering,
         old._cancelled, old._needs_runner and (new.command, new.args) is not distinct from (old.command, old.args)
  into new._run_id, new._occurrence, new._retry_at, new._held_requeue, new._schedule_error, new._recovering,
       new._cancelled, new._needs_runner;
  if new is not distinct from old then
    return new;
  elsif new.id <> old.id then
    perform wake._refuse(format('the id of job %s cannot change', old.id),
      'Its history refers to it. Insert a new job.');
  end if;
  new := wake._validated(new, old);

  changed := wake._changed_columns(new, old);
  if changed is not null then
    perform wake._user_event(new, 'changed', changed);
  end if;
  if new.enabled <> old.enabled then
    perform wake._user_event(new, case when new.enabled then 'resumed' else 'paused' end);
  end if;

  if new.status <> old.status then
    new := wake._edit_status(new, old, moment);
  end if;
  if new.execute_at is distinct from old.execute_at then
    new := wake._edit_intent(new, old);
  end if;
  new := case when new.schedule is null then wake._edit_one_off(new, old, moment)
              else wake._edit_recurring(new, old, moment) end;

  if new.updated_at = old.updated_at then
    new.updated_at := moment;
  end if;
  if new.enabled and not wake._is_finished(new.status) and (
       not old.enabled or new.status <> old.status or (new.kind, new.queue) <> (old.kind, old.queue)
       or (new.next_due_at >= old.next_due_at) is not true or new.execute_at is distinct from old.execute_at
       or new._retry_at is distinct from old._retry_at or new._schedule_error is distinct from old._schedule_error) then
    perform wake._wake_runners();
  end if;
  return new;
end
$$;

create or replace function wake._on_pending_again() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  if old.status = 'pending' and new.execute_at is not distinct from old.execute_at
     and coalesce(current_setting('wake.engine', true), '') = '' then
    raise notice 'job % is already pending, so setting its status starts nothing',
      coalesce(to_json(old.name)::text, old.id::text)
      using hint = format('To run it now, select wake.requeue(%s).', old.id);
  end if;
  return new;
end
$$;

-- A run whose job is gone counts as cancelled, unless the run itself deleted it.
create or replace function wake._on_delete() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform wake._user_event(old, 'deleted');
  if old._run_id::text = current_setting('wake.run_id', true) then
    update wake._leases set outlives_job = true where run_id = old._run_id and job_id = old.id;
  elsif old._run_id is not null then
    -- For a runner that does not set wake.run_id, and calls wake.finish later in this transaction.
    perform set_config('wake.deleted_run', old._run_id::text, true);
  end if;
  -- Its latest run may now expire like any other.
  update wake.history set _kept_for = null where _kept_for = old.id;
  return null;
end
$$;

create or replace function wake._on_new_work() returns trigger
language plpgsql as $$
begin
  perform pg_catalog.pg_notify('wake', '');
  return null;
end
$$;

-- Anyone can set wake.engine, so it counts only for a role that may write leases, as the engine's functions may.
-- It is for WHEN clauses alone. Each statement parses those afresh, so a call is cheaper than the condition spelt
-- out, and evaluates an immutable call just once. It runs under its caller's search_path.
create or replace function wake._by_a_user() returns boolean
language plpgsql immutable as $$
begin
  return (pg_catalog.current_setting('wake.engine', true) operator(pg_catalog.<>) ''
          and pg_catalog.has_table_privilege('wake._leases'::pg_catalog.regclass, 'insert')) is not true;
end
$$;

create or replace trigger a_guard_owner before update or delete on wake.jobs
for each row when (wake._by_a_user()) execute function wake._guard_owner();

create or replace trigger b_pending_again before update of status on wake.jobs
for each row when (new.status = old.status) execute function wake._on_pending_again();

create or replace trigger c_update before update on wake.jobs
for each row when (wake._by_a_user()) execute function wake._on_update();

create or replace trigger c_delete after delete on wake.jobs
for each row when (wake._by_a_user()) execute function wake._on_delete();

create or replace trigger a_guard_new_owner before insert on wake.jobs
for each row when (new.owner <> current_user) execute function wake._guard_owner();

create or replace trigger c_insert before insert on wake.jobs
for each row execute function wake._on_insert();

create or replace trigger d_new_work after insert on wake.jobs
for each statement execute function wake._on_new_work();

create or replace trigger d_new_work after update on wake.settings
for each statement execute function wake._on_new_work();
