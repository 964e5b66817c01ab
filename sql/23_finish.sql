-- Results: a runner reports how its runs ended, one at a time or in a batch.

-- Keeps both ends of a long text: the start says what ran, and the end says how it went.
create or replace function wake._clip(value text) returns text
language sql immutable as $$
  select case when length(value) > 65536 then left(value, 16000) || E'\n[... cut ...]\n' || right(value, 49000)
              else value end
$$;

-- cancelled is NULL when someone else has deleted the job: then even a success is refused. It is read just once, since
-- a function that repeats an argument with a subquery in it is not inlined.
create or replace function wake._run_status(failed boolean, past_timeout boolean, cancelled boolean) returns text
language sql immutable as $$
  select case coalesce(cancelled::text, 'deleted')
           when 'deleted' then 'cancelled'
           when 'true' then case when failed then 'cancelled' else 'succeeded' end
           else case when not failed then 'succeeded' when past_timeout then 'timed_out' else 'failed' end
         end
$$;

-- Another scan holds a row's lock only for an instant, and is worth waiting for. A user's transaction is not.
create or replace function wake._lock_soon(job_ids bigint[]) returns void
language plpgsql set lock_timeout = '100ms' as $$
begin
  perform from wake.jobs where id = any(job_ids) for no key update;
exception when lock_not_available or deadlock_detected then
  null;  -- wake.recover settles them once they are free
end
$$;

-- Settles the jobs of ended runs, as far as their rows are free.
create or replace function wake._settle(run_ids bigint[], moment timestamptz, wait boolean) returns void
language plpgsql as $$
declare
  succeeded tid[];
  started timestamptz[];
  failed wake.history[];
  busy_runs bigint[];
  busy_jobs bigint[];
begin
  select array_agg(job.ctid) filter (where job._run_id = run.id and run.status = 'succeeded'),
         array_agg(run.started_at) filter (where job._run_id = run.id and run.status = 'succeeded'),
         array_agg(run) filter (where job._run_id = run.id and run.status <> 'succeeded'),
         array_agg(run.id) filter (where job.ctid is null), array_agg(run.job_id) filter (where job.ctid is null)
  into succeeded, started, failed, busy_runs, busy_jobs
  from wake.history run
  left join lateral (select j.ctid, j._run_id from wake.jobs j where j.id = run.job_id
                     for no key update skip locked) job on true
  where run.id = any(run_ids);

  if succeeded is not null then
    perform wake._settle_successes(succeeded, started, moment);
  end if;
  if failed is not null then
    perform wake._settle_failures(failed, moment);
  end if;
  if busy_runs is not null and wait then
    perform wake._lock_soon(busy_jobs);
    perform wake._settle(busy_runs, moment, wait => false);
  end if;
end
$$;

-- A writer may report the runs of its own jobs, since a SQL job commits with its result. A runner may report any.
create or replace function wake.finish_many(run_ids bigint[], errors text[] default null, outputs text[] default null)
returns table (run_id bigint, status text)
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  caller text := wake._caller();
  is_runner boolean := has_function_privilege(caller::name, 'wake.heartbeat(bigint[], interval)', 'execute');
  outer_actor text := wake._enter_engine(caller);
  moment timestamptz := wake.now();
  ended_ids bigint[];
  statuses text[];
  succeeded tid[];
  started timestamptz[];
  others bigint[];
begin
  if cardinality(errors) <> cardinality(run_ids) or cardinality(outputs) <> cardinality(run_ids) then
    perform wake._refuse('errors and outputs do not match run_ids in length',
      'Give one element for each run, or NULL.');
  end if;

  with ended as (
    delete from wake._leases l
    using unnest(run_ids, errors, outputs) result (run_id, error, output)
    where l.run_id = any(array[result.run_id]) and (is_runner or wake._is_member(caller, l.owner))
    returning l.*, result.error, result.output),
  judged as materialized (
    select e.*, job.ctid as address, job._run_id = e.run_id as job_is_free,
           wake._run_status(e.error is not null, moment - e.started_at >= e.timeout,
             coalesce(job._cancelled, (select j._cancelled from wake.jobs j where j.id = e.job_id),
                      case when e.outlives_job or e.run_id::text = current_setting('wake.deleted_run', true)
                           then false end)
           ) as status
    from ended e
    left join lateral (select j.ctid, j._run_id, j._cancelled from wake.jobs j where j.id = e.job_id
                       for no key update skip locked) job on true),
  recorded as (
    insert into wake.history (id, job_id, scheduled_for, started_at, finished_at, attempt, status, cause, runner,
                              owner, job_name, output, error)
    select r.run_id, r.job_id, r.scheduled_for, r.started_at, moment, r.attempt, r.status, r.cause, r.runner,
           r.owner, r.job_name, wake._clip(r.output), wake._clip(r.error)
    from judged r)
  select array_agg(r.run_id), array_agg(r.status),
         array_agg(r.address) filter (where r.job_is_free and r.status = 'succeeded'),
         array_agg(r.started_at) filter (where r.job_is_free and r.status = 'succeeded'),
         array_agg(r.run_id) filter (where (r.job_is_free and r.status = 'succeeded') is not true)
  into ended_ids, statuses, succeeded, started, others
  from judged r;

  if succeeded is not null then
    perform wake._settle_successes(succeeded, started, moment);
  end if;
  if others is not null then
    perform wake._settle(others, moment, wait => true);
  end if;
  outer_actor := wake._leave_engine(outer_actor);
  return query select * from unnest(ended_ids, statuses);
end
$$;

create or replace function wake.finish(run_id bigint, error text default null, output text default null) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  -- A success that could not be recorded as one is refused, so that the job's transaction rolls back.
  return coalesce((select f.status = 'succeeded' or error is not null
                   from wake.finish_many(array[run_id], array[error], array[output]) f), false);
end
$$;

-- For a SQL job's last message, which goes on to COMMIT unless something raises. SQL jobs commit one by one, and
-- starting up the batch statements would cost more than the job. So the plain case has a short cut: the owner reports,
-- the job's row is free, and no requeue waits.
create or replace function wake._succeed(run_id bigint, output text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
  moment timestamptz := wake.now();
  lease wake._leases;
  ignored text;
begin
  delete from wake._leases l where l.run_id = _succeed.run_id and l.owner = wake._caller() returning * into lease;
  if found then
    ignored := set_config('wake.engine', lease.runner, true);
    update wake.jobs
    set status = case when schedule is null then 'succeeded' else 'pending' end,
        next_due_at = case when schedule is not null then next_due_at end,
        last_executed_at = lease.started_at, last_succeeded_at = moment, retries = 0, last_error = null,
        _run_id = null, _occurrence = null, _cancelled = false, updated_at = moment
    where ctid = (select j.ctid from wake.jobs j
                  where j.id = lease.job_id and j._run_id = lease.run_id and j.execute_at is null
                    and (j.schedule is not null or j.next_due_at <= lease.started_at)
                  for no key update skip locked);
    ignored := set_config('wake.engine', '', true);
    if found then
      insert into wake.history (id, job_id, scheduled_for, started_at, finished_at, attempt, status, cause, runner,
                                owner, job_name, output)
      values (run_id, lease.job_id, lease.scheduled_for, lease.started_at, moment, lease.attempt, 'succeeded',
              lease.cause, lease.runner, lease.owner, lease.job_name, wake._clip(output));
      return;
    end if;
    insert into wake._leases select lease.*;
  end if;

  if not wake.finish(run_id, null, output) then
    raise exception 'run % is no longer live, so its work is rolled back', run_id using errcode = 'WK002';
  end if;
end
$$;
