-- Results: a runner reports how its runs ended, one at a time or in a batch.

-- Keeps both ends of a long text: the start says what ran, and the end says how it went.
create or replace function wake._clip(value text) returns text
language sql immutable as $$
  select case when length(value) > 65536 then left(value, 16000) || E'\n[... cut ...]\n' || right(value, 49000)
              else value end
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

create or replace function wake._settle(runs wake.history[], moment timestamptz, wait boolean) returns void
language plpgsql as $$
declare
  succeeded bigint[];
  started timestamptz[];
  failed wake.history[];
  busy wake.history[];
begin
  select array_agg(run.job_id) filter (where job._run_id = run.id and run.status = 'succeeded'),
         array_agg(run.started_at) filter (where job._run_id = run.id and run.status = 'succeeded'),
         array_agg(run) filter (where job._run_id = run.id and run.status <> 'succeeded'),
         array_agg(run) filter (where job.id is null)
  into succeeded, started, failed, busy
  from unnest(runs) run
  left join lateral (select j.id, j._run_id from wake.jobs j where j.id = run.job_id
                     for no key update skip locked) job on true;

  if succeeded is not null then
    perform wake._settle_successes(succeeded, started, moment);
  end if;
  if failed is not null then
    perform wake._settle_failures(failed, moment);
  end if;
  if busy is not null and wait then
    perform wake._lock_soon(array(select run.job_id from unnest(busy) run));
    perform wake._settle(busy, moment, wait => false);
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
  runs wake.history[];
begin
  if cardinality(errors) <> cardinality(run_ids) or cardinality(outputs) <> cardinality(run_ids) then
    perform wake._refuse('errors and outputs do not match run_ids in length', 'Give one element for each run, or NULL.');
  end if;

  with ended as (
    delete from wake._leases l
    using unnest(run_ids, errors, outputs) result (run_id, error, output)
    where l.run_id = any(array[result.run_id]) and (is_runner or wake._is_member(caller, l.owner))
    returning l.*, result.error, result.output,
              l.outlives_job or l.run_id::text = coalesce(current_setting('wake.deleted_run', true), '') as deleted_itself,
              (select j._cancelled from wake.jobs j where j.id = l.job_id) as job_cancelled),
  recorded as (
    insert into wake.history as h (id, job_id, scheduled_for, started_at, finished_at, attempt, status, cause, runner,
                                   owner, job_name, output, error)
    select e.run_id, e.job_id, e.scheduled_for, e.started_at, moment, e.attempt,
           case when e.error is null and (e.job_cancelled is not null or e.deleted_itself) then 'succeeded'
                when wake._is_cancelled(e.job_cancelled, e.deleted_itself) then 'cancelled'
                when moment - e.started_at >= e.timeout then 'timed_out'
                else 'failed' end,
           e.cause, e.runner, e.owner, e.job_name, wake._clip(e.output), wake._clip(e.error)
    from ended e
    returning h)
  select array_agg(recorded.h) into runs from recorded;

  if runs is not null then
    perform wake._settle(runs, moment, wait => true);
  end if;
  outer_actor := wake._leave_engine(outer_actor);
  return query select run.id, run.status from unnest(runs) run;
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

-- For a SQL job's last message, which goes on to COMMIT unless something raises.
create or replace function wake._succeed(run_id bigint, output text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  if not wake.finish(run_id, null, output) then
    raise exception 'run % is no longer live, so its work is rolled back', run_id using errcode = 'WK002';
  end if;
end
$$;
