-- A user's trigger or constraint may refuse one of the engine's writes. That must stop no other job.
--
-- So each step of the engine tries its whole batch first. If that fails, it tries each half, until it has found the
-- one job, and sets that job aside. Scans pass it over for a while, and wake.problems reports it. Each entry to the
-- engine makes deferred constraints immediate, since an error at COMMIT could not be traced to a job.

-- The entries that still hold. An edit of the job ends its entry, and so does a write by the engine that succeeds.
create or replace view wake._aside as
select s.job_id, s.error, s.since, s.until from wake._set_aside s
where s.job_version is not distinct from (select j.xmin from wake.jobs j where j.id = s.job_id);

-- The job is tried again after a wait. That doubles with each failure, from 10 seconds up to 5 minutes.
create or replace function wake._set_job_aside(job_id bigint, error_code text, error text) returns void
language plpgsql as $$
#variable_conflict use_variable
declare
  moment timestamptz := wake.now();
  since timestamptz := coalesce((select a.since from wake._aside a where a.job_id = job_id), moment);
  job record;
begin
  if error_code = '40001' and not wake._sees_latest_commits() then
    raise exception using errcode = error_code, message = error;  -- the caller's transaction is at fault, not the job
  end if;
  select j.xmin, j.name into job from wake.jobs j where j.id = job_id for no key update skip locked;
  if not found and exists (select from wake.jobs j where j.id = job_id) then
    return;  -- someone else has the row now, so scans pass it over anyway
  end if;

  error := format('%s (SQLSTATE %s)', left(error, 1000), error_code);
  insert into wake._set_aside
  values (job_id, job.xmin, error, since, moment + least(greatest(moment - since, '10 seconds'), '5 minutes'))
  on conflict on constraint _set_aside_pkey do update
  set job_version = excluded.job_version, error = excluded.error, since = excluded.since, until = excluded.until;
  perform wake._tell_runner(job_id, job.name, 'set_aside', wake._quote(error));
end
$$;

-- A BEFORE trigger that returns NULL refuses a write without raising an error. This raises one for it.
create or replace function wake._write_was_skipped() returns void
language plpgsql as $$
begin
  raise exception 'a trigger on wake.jobs skipped the update' using errcode = 'triggered_action_exception';
end
$$;

-- What to try next when a batch has failed: its two halves. A batch of one has none, and its job is set aside.
create or replace function wake._halves(batch anyarray, first_job_id bigint, error_code text, error text)
returns setof anyarray
language plpgsql as $$
begin
  if cardinality(batch) > 1 then
    return next batch[: cardinality(batch) / 2];
    return next batch[cardinality(batch) / 2 + 1 :];
  else
    perform wake._set_job_aside(first_job_id, error_code, error);
  end if;
end
$$;

-- Stores what the scheduler has changed in a job's row, which is locked. The claim and the settling of runs have
-- statements of their own, since they write whole batches.
create or replace function wake._write_job(job wake.jobs) returns void
language plpgsql as $$
declare
  outer_mark text := wake._begin_own_write();
begin
  update wake.jobs
  set (status, next_due_at, execute_at, retries, updated_at, _phase, _cause, _occurrence, _key, _keys_drawn, _run_id,
       _retry_at, _hand_backs, _again, _request, _backfill_left, _needs_runner, _schedule_error, _delay,
       _passed_over, _skips_at, _ended_for, _is_long, last_error, last_executed_at)
    = (job.status, job.next_due_at, job.execute_at, job.retries, job.updated_at, job._phase, job._cause,
       job._occurrence, job._key, job._keys_drawn, job._run_id, job._retry_at, job._hand_backs, job._again,
       job._request, job._backfill_left, job._needs_runner, job._schedule_error, job._delay, job._passed_over,
       job._skips_at, job._ended_for, job._is_long, job.last_error, job.last_executed_at)
  where id = job.id;
  if not found then
    perform wake._write_was_skipped();
  end if;
  outer_mark := wake._end_own_write(outer_mark);
end
$$;

-- The same, for a change that moves updated_at.
create or replace function wake._update_job(job wake.jobs) returns void
language plpgsql as $$
begin
  job.updated_at := wake.now();
  perform wake._write_job(job);
end
$$;

-- NULL if the job is not set aside. A subquery would open its indexes even in a query that finds no job to ask about.
-- The cost makes PostgreSQL try a query's other conditions first.
create or replace function wake._aside_until(job_id bigint) returns timestamptz
language plpgsql stable cost 100000 set search_path = pg_catalog, pg_temp as $$
begin
  return (select a.until from wake._aside a where a.job_id = _aside_until.job_id);
end
$$;

create or replace function wake._is_aside(job_id bigint, moment timestamptz) returns boolean
language sql stable
return (wake._aside_until(job_id) > moment) is true;
