-- The one way to end a run: its lease becomes a row of history, and then its job is settled.
-- A result, a timeout, a lost lease and a hand-back all come here.
--
-- Each arrives as a report, which is a row of type wake._results. The engine then fills in what it knows.

-- engine/endings.sql explains the ending.
create or replace function wake._report(run_id bigint, error text, output text, ending jsonb default null)
returns wake._results
language sql immutable
return row(run_id, null,
           case when error is not null then 'failed' when ending ? 'checkpoint' then 'continued' else 'succeeded' end,
           null, null, error, output, false, false, false, null, ending)::wake._results;

-- Whether a run with this status has done its work. For a SQL job, it means that its transaction has committed.
create or replace function wake._has_effects(status text) returns boolean
language sql immutable
return status = any('{succeeded,continued}');

create or replace function wake._loss(run_id bigint, error text, output text, handed_back boolean, rolled_back boolean)
returns wake._results
language sql immutable
return row(run_id, null, 'lost', null, null, error, output, handed_back, rolled_back, false, null, null)::wake._results;

-- A runner may report on any run. A writer may report on its own jobs, since a SQL job commits with its result.
create or replace function wake._is_runner(role text) returns boolean
language sql stable
return has_function_privilege(role::name, 'wake.heartbeat(bigint[], interval)', 'execute');

create or replace function wake._may_report(reporter text, owner text) returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return reporter is null or wake._is_member(reporter, owner) or wake._is_runner(reporter);
end
$$;

-- The status that a run ends with. job_cancelled is NULL if someone else has deleted the job, and then even a success
-- is refused. The CASE reads job_cancelled only once, as text. Callers pass a subquery for it, and PostgreSQL would not
-- inline a function that used it twice.
create or replace function wake._run_status(reported text, past_timeout boolean, job_cancelled boolean) returns text
language sql immutable
return case coalesce(job_cancelled::text, 'deleted')
         when 'deleted' then 'cancelled'
         when 'true' then case when wake._has_effects(reported) then reported else 'cancelled' end
         else case when reported = 'failed' and past_timeout then 'timed_out' else reported end
       end;

-- Whether a run has been told to stop. NULL if its job is gone, unless the run counts all the same: it deleted the job
-- itself, or it had committed before the job went.
create or replace function wake._was_cancelled(job_id bigint, run_id bigint, deleted_it_earlier boolean) returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
begin
  return coalesce(
    (select j._phase = 'stopping' from wake.jobs j where j.id = job_id and j._run_id is not distinct from run_id),
    case when deleted_it_earlier or run_id::text is not distinct from current_setting('wake.deleted_run', true)
              or exists (select from wake._results r where r.run_id = run_id and wake._has_effects(r.status))
         then false end);
end
$$;

-- The error as it is stored. A runner that is told to stop a run is not told why. So it reports an error whose first
-- line starts with "stopped by the runner", and this puts the reason in that line's place.
create or replace function wake._final_error(error text, status text, job_id bigint, started_at timestamptz,
  timeout interval)
returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  seconds numeric := trim_scale(extract(epoch from timeout));
  reason text;
begin
  if not starts_with(error, 'stopped by the runner') then
    return wake._clip(error);
  elsif status = 'timed_out' then
    reason := 'timed out after ' || case when seconds % 3600 = 0 then div(seconds, 3600) || 'h'
                                         when seconds % 60 = 0 then div(seconds, 60) || 'm' else seconds || 's' end;
  elsif status = 'cancelled' then
    -- Setting a running job's status to pending cancels its run too, and leaves only a requeued event.
    reason := concat('cancelled', (
      select ' by ' || e.actor || case when e.event = 'deleted' then ', who deleted the job' else '' end
      from wake.events e
      where e.job_id = _final_error.job_id
        and (e.event in ('deleted', 'requeued')
             or (e.event = 'changed' and e.detail in ('cancelled', 'succeeded', 'failed')))
      order by e.at < started_at, e.event = 'requeued', e.at desc, e.id desc limit 1));
  end if;
  return wake._clip(coalesce(reason || substr(error, length(split_part(error, E'\n', 1)) + 1), error));
end
$$;

-- Turns leases into history, and returns the results. A report is ignored if its run is not live, or is not the
-- reporter's to report on. A reporter of NULL may report on any run.
create or replace function wake._record_runs(reports wake._results[], reporter text, moment timestamptz)
returns wake._results[]
language plpgsql as $$
declare
  results wake._results[];
begin
  with deleted as (
    delete from wake._leases l using unnest(reports) report
    where l.run_id = any(array[report.run_id])  -- unlike a plain "=", this keeps the planner on the index
      and (reporter is null or l.owner = reporter or wake._may_report(reporter, l.owner))
    returning l.*, report, case when l.queue_is_limited then wake._wake_runners() end::text as frees_a_place),
  ended as materialized (
    select run.*,
           case when is_long or status in ('snoozed', 'continued') or ending ? 'spawned'
                then wake._add_to_progress(run_id, job_id, scheduled_for, status, ending, finished_at,
                                           coalesce((ending ->> 'done')::float8, done)) end as progress
    from (
      select l.run_id, l.job_id, l.scheduled_for, l.attempt, l.cause, l.runner, l.owner, l.job_name, l.timeout,
        job.address as job_address, l.started_at, coalesce((report).finished_at, moment) as finished_at, (report).error,
        coalesce(wake._clip((report).output), l.output) as output, (report).handed_back, (report).rolled_back,
        (report).ending, job.is_long, l.done,
        case when (report).finished_at is not null and wake._has_effects((report).status) then (report).status
             else wake._run_status((report).status, moment - l.started_at >= l.timeout,
                                   coalesce(job.is_stopping, wake._was_cancelled(l.job_id, l.run_id, l.outlives_job)))
        end as status
      from deleted l
      left join lateral (select j.ctid, j._phase = 'stopping', j._is_long from wake.jobs j
                         where j.id = l.job_id and j._run_id is not distinct from l.run_id offset 0)
        job (address, is_stopping, is_long) on true
      offset 0) run),
  recorded as (
    insert into wake.history (id, job_id, scheduled_for, started_at, finished_at, attempt, status, cause, runner,
                              owner, job_name, output, error, result, _no_result, dropped_runs)
    select run_id, job_id, scheduled_for, started_at, finished_at, attempt, status, cause, runner,
           owner, job_name, output,
           case when error is not null then wake._final_error(error, status, job_id, started_at, timeout) end,
           case when status = 'succeeded' then nullif(coalesce(ending -> 'result', (progress).result), 'null') end,
           case when status = 'succeeded' then ending ->> 'unreadable' end,
           (progress).runs - cardinality((progress).latest_runs)
    from ended)
  select array_agg(row(run_id, job_id, status, started_at, finished_at,
                       case when error is not null
                            then wake._final_error(error, status, job_id, started_at, timeout) end,
                       null, handed_back and status = 'lost', rolled_back, false, job_address,
                       case when (progress).job_id is not null then '{}'::jsonb end)::wake._results)
  into results from ended;
  return results;
end
$$;

-- A SQL job may have committed although its runner reports a failure, or is gone. Then it has left a report of its
-- own in wake._results, which takes the place of the runner's. Locking the leases first waits for such a commit.
create or replace function wake._with_earlier_reports(reports wake._results[], reporter text) returns wake._results[]
language plpgsql as $$
begin
  reports := array(
    select report from unnest(reports) report,
    lateral (select from wake._leases l where l.run_id = report.run_id and wake._may_report(reporter, l.owner)
             for update) lease);
  return array(select coalesce((select earlier from wake._results earlier where earlier.run_id = report.run_id), report)
               from unnest(reports) report);
end
$$;

-- Returns the results of the runs that were still live, or NULL. wait says whether a job's row is worth a short wait.
create or replace function wake._end_runs(reports wake._results[], reporter text, actor text, wait boolean)
returns wake._results[]
language plpgsql as $$
declare
  moment timestamptz := wake.now();
  results wake._results[];
begin
  if reports[1].finished_at is null then  -- or else these are the kept reports themselves
    reports := coalesce((
      select wake._with_earlier_reports(reports, reporter) from unnest(reports) report
      where report.status <> 'succeeded'
         or (select r.ending is not null from wake._results r where r.run_id = report.run_id) limit 1), reports);
  end if;
  results := wake._record_runs(reports, reporter, moment);
  if results is not null then
    perform wake._settle(results, moment, actor, wait);
  end if;
  return results;
end
$$;

-- Keeps a report for a later scan to record, even after the run's lease has expired. False if the run is not live,
-- has an earlier report, or belongs to a job that someone else has deleted.
create or replace function wake._keep_report(report wake._results, reporter text) returns boolean
language plpgsql as $$
begin
  insert into wake._results (run_id, job_id, status, started_at, finished_at, error, output, handed_back, rolled_back,
                             ending)
  select l.run_id, l.job_id, report.status, l.started_at, wake.now(), wake._clip(report.error),
         wake._clip(report.output), report.handed_back, report.rolled_back, report.ending
  from wake._leases l
  where l.run_id = report.run_id and (l.owner = reporter or wake._may_report(reporter, l.owner))
    and coalesce((select true from wake.jobs j where j.id = l.job_id and j._run_id is not distinct from l.run_id),
                 report.finished_at is not null or wake._was_cancelled(l.job_id, l.run_id, l.outlives_job) is not null)
  for key share of l  -- unlike a stronger lock, this does not mind that the lease was renewed after the snapshot
  on conflict do nothing;
  return found;
end
$$;

-- The same as wake._end_runs, for a batch. If a user's trigger on wake.history refuses one run, the others still end.
create or replace function wake._end_batch(reports wake._results[], reporter text, actor text, wait boolean)
returns wake._results[]
language plpgsql as $$
declare
  job_id bigint;
begin
  return wake._end_runs(reports, reporter, actor, wait);
exception when others or assert_failure then
  if cardinality(reports) = 1 then
    select l.job_id into job_id from wake._leases l
    where l.run_id = reports[1].run_id and wake._may_report(reporter, l.owner);
    if not found then
      raise;
    end if;
    perform wake._keep_report(reports[1], reporter);
  end if;
  return coalesce(nullif(array(select ended from wake._halves(reports, job_id, sqlstate, sqlerrm) half,
                               unnest(wake._end_batch(half, reporter, actor, wait)) ended), '{}'),
                  case when job_id is not null then reports end);
end
$$;

-- Ends a run that the engine has claimed only for its job to go on waiting. History does not hear of it.
create or replace function wake._end_unrecorded(run_id bigint, status text, started_at timestamptz, actor text)
returns void
language plpgsql as $$
declare
  result wake._results := wake._report(run_id, null, null, '{}');
begin
  delete from wake._leases l where l.run_id = result.run_id returning l.job_id into result.job_id;
  result.status := status;
  result.started_at := started_at;
  perform wake._settle(array[result], wake.now(), actor, wait => false);
end
$$;
