-- Which piece of work an occurrence is: its slot and its idempotency key, and what is kept if it does not succeed.
--
-- wake._unfinished has a row for each slot that was given up or cancelled. Whatever runs that slot again takes the row
-- up, and so does the same work under the same key.
--
--   key          NULL if the command or the args have changed since, which makes it other work
--   error        NULL after a cancel
--   is_current   no later slot has ended, and nobody has dismissed it. A requeue does the latest such slot

-- What all keys of this database start with. After a copy, the installation that was made first counts.
create or replace view wake._key_prefix as
select 'pgwake-' || to_hex(hashtextextended(current_database()::text collate "C", uuid_hash_extended(id, 0))) || '-'
         as prefix
from wake._installations order by at, id limit 1;

-- The key of a new piece of work. The claim that takes it adds one to _keys_drawn.
create or replace function wake._new_key(prefix text, job wake.jobs, slot timestamptz) returns text
language sql stable
return prefix || job.id::text || '-' || least(greatest(date_part('epoch', slot), -1e15), 1e15)::bigint::text || '-'
    || (coalesce(job._keys_drawn, 0) + 1)::text;

-- The key under which this slot was tried before, or NULL if it needs a new one. The slot is open again after this.
create or replace function wake._take_up(job_id bigint, slot timestamptz) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  job wake.jobs := (select j from wake.jobs j where j.id = job_id);
  key text;
begin
  delete from wake._unfinished u where u.job_id = job.id and u.slot = _take_up.slot returning u.key into key;
  key := case when found then key else job._key end;
  if job._phase is not null and job._cause in ('schedule', 'requeue') then  -- it began in its turn
    update wake._unfinished u set is_current = false where u.job_id = job.id and u.is_current;
  end if;
  return key;
end
$$;

-- The job's command or args have changed. An automatic retry keeps its key even so, but nothing else does.
create or replace function wake._forget_keys(job wake.jobs) returns void
language plpgsql as $$
begin
  update wake._unfinished set key = null where job_id = job.id and key is not null;
  insert into wake._unfinished select job.id, job._occurrence, null, null, false where job._key is not null
  on conflict do nothing;
end
$$;

-- A job's row in the pass that it is in, or was in last.
create or replace function wake._pass_step(job_id bigint) returns wake._pass_steps
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return (select s from wake._pass_steps s where s.job_id = _pass_step.job_id order by s.pass_id desc limit 1);
end
$$;

-- That pass. All NULL for a one-off.
create or replace function wake._pass_of(job_id bigint) returns wake._passes
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  pass_id bigint := (wake._pass_step(job_id)).pass_id;
begin
  return (select p from wake._passes p where p.id = pass_id);
end
$$;

-- The latest slot that a job has left unfinished. For a root, that includes what its steps have left in its latest
-- pass, and in the failed passes of its backfill.
create or replace function wake._unfinished_slot(job wake.jobs) returns timestamptz
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  own timestamptz :=
    (select u.slot from wake._unfinished u where u.job_id = job.id and u.is_current order by u.slot desc limit 1);
  slots timestamptz[];
begin
  if not wake._is_root(job) then
    return own;
  end if;
  slots := (select b.failed from wake._backfills b where b.job_id = job.id) || (wake._pass_of(job.id)).slot;
  return greatest(own, (
    select max(left_over.slot) from wake._flow_jobs n,
    lateral (select u.slot from wake._unfinished u where u.job_id = n.job_id and u.is_current offset 0) left_over
    where n.root_id = job.id and left_over.slot = any(slots)));
end
$$;

-- The slot that a requeue would keep. NULL if it would be new work.
create or replace function wake._kept_slot(job wake.jobs) returns timestamptz
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return case when job._retry_at is not null then job._occurrence
              when job.after is not null and job._flow = 'recurring' then (wake._pass_of(job.id)).slot
              when wake._is_batch_job(job) then wake._unfinished_slot(job)  -- even once it is dismissed
              when job.schedule = '@manual' or (job.last_error is null and not wake._is_root(job)) then null
              else wake._unfinished_slot(job) end;
end
$$;

-- The slot that wake.retry would do. It keeps one even where a requeue would be new work.
create or replace function wake._slot_to_retry(job wake.jobs) returns timestamptz
language sql stable
return coalesce(wake._kept_slot(job), wake._unfinished_slot(job),
                (select scheduled_for from wake._latest_runs(job.id, 1)));

-- The error of the latest slot that the job has given up, if that failure still stands.
create or replace function wake._standing_error(job_id bigint) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return (select u.error from wake._unfinished u
          where u.job_id = _standing_error.job_id and u.is_current and u.error is not null
          order by u.slot desc limit 1);
end
$$;

-- Notes how the job's open occurrence has ended, and returns its last_error from now on.
-- A slot that runs in its turn stands for the earlier ones. One of a backfill, or one that is tried again, does not.
create or replace function wake._note_ending(job wake.jobs, ending text, error text) returns text
language plpgsql as $$
declare
  is_backfill boolean :=
    job._cause = 'backfill' or (job._cause = 'after' and (wake._pass_of(job.id)).is_backfill is true);
  is_out_of_turn boolean := is_backfill or job._cause = 'retry';
begin
  if job._is_long then
    perform wake._end_progress(job, ending);
  end if;
  ending := replace(ending, 'skipped', 'succeeded');  -- it leaves nothing to be done either
  update wake._unfinished u set is_current = false
  where u.job_id = job.id and u.is_current
    and (not is_out_of_turn or (ending = 'succeeded' and (u.error is null or u.slot = job._occurrence)));
  if ending <> 'succeeded' and job._occurrence is not null then
    delete from wake._unfinished u
    where u.job_id = job.id and not u.is_current and u.slot <> job._occurrence
      and u.slot < wake.now() - (select wake._elapsed(retention) from wake.settings where _only_row);
    insert into wake._unfinished as u
    values (job.id, job._occurrence, job._key, case when ending = 'failed' then error end,
            error is not null and (ending = 'failed' or not is_backfill))
    on conflict on constraint _unfinished_pkey do update
    set error = coalesce(excluded.error, u.error), is_current = excluded.is_current;
  end if;
  if job._cause in ('backfill', 'retry') and not wake._is_root(job) then
    perform wake._note_backfill(job, ending = 'succeeded');
  end if;
  return coalesce(case when ending = 'failed' then error end, wake._standing_error(job.id), error);
end
$$;

-- The job with no open occurrence. If that was a slot of its backfill, the slot is spent.
create or replace function wake._closed(job wake.jobs) returns wake.jobs
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
begin
  if job._phase is not null then
    job._backfill_left := wake._backfill_left_after(job);
  end if;
  job._phase := null;
  job._occurrence := null;
  job._key := null;
  job._retry_at := null;
  job._again := false;
  return job;
end
$$;

-- Ends an occurrence that waits for another run, and keeps a request. A live run is left alone: its result settles
-- the job. A root's occurrence stays open until its pass is over.
create or replace function wake._drop_occurrence(job wake.jobs, ending text) returns wake.jobs
language plpgsql as $$
begin
  if wake._is_running(job) or wake._waits_for_steps(job) then
    return job;
  end if;
  job.execute_at := wake._requested_for(job);
  job._request := wake._request_of(job, job.execute_at);
  job.retries := 0;
  job._hand_backs := 0;
  if job._phase is not null then
    if ending <> 'succeeded' and wake._is_in_long_work(job) then
      job.last_error := coalesce(job.last_error, 'cancelled');  -- with no error, a requeue would be new work
    end if;
    perform wake._note_ending(job, ending, job.last_error);
  end if;
  if job._phase is null or not wake._is_root(job) then
    return wake._closed(job);
  end if;
  job._phase := 'in_pass';
  job._key := null;
  job._retry_at := null;
  return job;
end
$$;
