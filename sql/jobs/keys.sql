-- Dedupe keys. Of one owner's jobs with a key, at most one has started and not ended, and at most one has yet to start.
--
-- No unique index enforces that, since a retry or a restore would trip over it. Writers take turns on the key's row in
-- wake._keys instead, and engine/ready.sql keeps the second job waiting for the first.

create or replace function wake._has_started(job wake.jobs) returns boolean
language sql immutable parallel safe
return job.status = 'running' or (job.status = 'pending' and job._phase is not null);

-- A job that has started also counts if it has been asked to run again.
create or replace function wake._is_yet_to_start(job wake.jobs) returns boolean
language sql immutable parallel safe
return not wake._is_finished(job.status)
   and (not wake._has_started(job) or job._again or wake._requested_for(job) is not null);

-- The unfinished jobs with a key. The condition is that of the index jobs_by_key.
create or replace function wake._jobs_with_key(owner name, dedupe_key text) returns table (id bigint, other wake.jobs)
language sql stable
begin atomic
  select j.id, j from wake.jobs j
  where j.dedupe_key = _jobs_with_key.dedupe_key and j.owner = _jobs_with_key.owner
    and (j.status = 'pending' or j.status = 'running');
end;

-- The job that this one has to wait for, or NULL. If writes past the triggers left several waiting, the oldest goes.
create or replace function wake._key_holder(job wake.jobs) returns bigint
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return (select id from wake._jobs_with_key(job.owner, job.dedupe_key)
          where id <> job.id
            and ((not wake._has_started(other), id) < (not wake._has_started(job), job.id)
                 or (other).status = 'running')
          limit 1);
end
$$;

-- Holds a key until the transaction ends. It writes the row, so that a transaction with an older snapshot gets 40001.
-- Once is enough for a transaction. The row also tells wake.problems if the work has met a job that is paused.
create or replace function wake._hold_key(owner name, dedupe_key text, paused_job bigint default null) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  insert into wake._keys as k values (owner, dedupe_key, (wake.now() at time zone 'UTC')::date, paused_job)
  on conflict on constraint _keys_pkey do update set used_on = excluded.used_on, paused_job = excluded.paused_job
  where k.xmin <> pg_current_xact_id()::xid or excluded.paused_job is not null;
end
$$;

create or replace function wake._refuse_other_route(job wake.jobs, kind text, queue text) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if (job.kind, job.queue) <> (kind, queue) then
    perform wake._refuse(
      format('dedupe_key %s is in use by job %s, of kind %s in queue %s', wake._quote(job.dedupe_key), job.id,
             wake._quote(job.kind), wake._quote(job.queue)),
      'Jobs with one key must have the same kind and queue. Give other work a key of its own.');
  end if;
end
$$;

-- For a job with a key, as it is about to be stored.
create or replace function wake._check_key(job wake.jobs, old wake.jobs) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  joins_key boolean := (job.owner, job.dedupe_key, job.kind, job.queue, false)
    is distinct from (old.owner, old.dedupe_key, old.kind, old.queue, wake._is_finished(old.status));
  other wake.jobs;
begin
  if wake._is_finished(job.status) or not (joins_key or (wake._is_yet_to_start(job) > wake._is_yet_to_start(old))) then
    return;
  end if;
  perform wake._hold_key(job.owner, job.dedupe_key);
  for other in select (o.other).* from wake._jobs_with_key(job.owner, job.dedupe_key) o where o.id <> job.id loop
    perform wake._refuse_other_route(other, job.kind, job.queue);
    if wake._is_yet_to_start(job) and wake._is_yet_to_start(other) then
      perform wake._refuse(
        format('job %s is already waiting with dedupe_key %s', other.id, wake._quote(job.dedupe_key)),
        'Only one job with a key may wait. Requeue that one, or call wake.enqueue, which returns it.');
    elsif wake._has_started(job) and wake._has_started(other) then
      perform wake._refuse(
        format('job %s has already started with dedupe_key %s', other.id, wake._quote(job.dedupe_key)),
        'Only one job with a key may be under way. Wait until it has ended.');
    end if;
  end loop;
end
$$;

-- For wake.enqueue: holds the key, and returns the job that is yet to start, locked so that no scan starts it.
create or replace function wake._waiting_with_key(owner name, dedupe_key text) returns wake.jobs
language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
  job wake.jobs;
begin
  if not wake._is_member(current_user, owner) then
    return null;  -- the INSERT that follows is refused, with the reason
  end if;
  perform wake._hold_key(owner, dedupe_key);
  select * into job from wake.jobs j
  where j.dedupe_key = dedupe_key collate "default" and j.owner = owner  -- wake._job_id explains the collation
    and (j.status = 'pending' or j.status = 'running') and wake._is_yet_to_start(j)
  limit 1 for no key update;
  if not job.enabled then
    perform wake._hold_key(owner, dedupe_key, job.id);
  end if;
  return job;
end
$$;
