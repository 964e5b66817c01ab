-- Reading results: wake.result and wake.children. A result is kept in history, with the run that succeeded.

create or replace function wake._result_of(run wake.history) returns jsonb
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if run._no_result is not null then
    raise exception 'the result of job % was not kept, since %', wake._label_of(run.job_id), run._no_result
      using errcode = 'invalid_parameter_value',
            hint = 'Have that job give JSON of up to 1 MB. Keep more in a table or a file, and give its key.';
  end if;
  return run.result;
end
$$;

-- The result of a job's latest occurrence. NULL if that has not succeeded.
create or replace function wake._latest_result(job_id bigint) returns jsonb
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
  job wake.jobs := (select j from wake.jobs j where j.id = job_id);
  run wake.history := (select r from wake._latest_runs(job_id, 1) r);
  report wake._results := (select r from wake._results r where r.run_id = job._run_id);
  -- Its last run may have succeeded, and a child then failed. Or a gate has opened since, and was cancelled.
  progress wake._progress := (select p from wake._progress p where p.job_id = job_id order by p.run_id desc limit 1);
begin
  if job._run_id is distinct from run.id and report.status = 'succeeded' then  -- it has committed just now
    return case when (report.ending ? 'spawned') is not true
                then coalesce(report.ending -> 'result', (wake._progress_of(job)).result) end;
  elsif job._run_id = run.id then  -- it waits to be settled
    return case when progress.awaits_children is not true then wake._result_of(run) end;
  elsif job._phase <> 'in_pass' or (progress.run_id >= run.id and progress.outcome is distinct from 'succeeded') then
    return null;
  end if;
  return wake._result_of(run);
end
$$;
call wake._pin_plans('_latest_result');

create or replace function wake.result(job text) returns jsonb
language plpgsql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
  wanted bigint := wake._job_id(job);
  node wake._pass_steps := wake._pass_step(wanted);
  lease wake._leases := wake._current_run();
begin
  if (node.pass_id <> 0 and node.pass_id = (wake._pass_step(wake._origin(lease.job_id))).pass_id) is not true then
    return wake._latest_result(wanted);
  end if;
  return (select wake._result_of(h) from wake.history h
          where h.job_id between wanted and wanted and h.scheduled_for = lease.scheduled_for
            and node.outcome = 'succeeded'
          order by h.job_id desc, h.id desc limit 1);
end
$$;
comment on function wake.result(text) is
  'The result of a job''s latest occurrence, or NULL if that has not succeeded. In a step, its result in this pass.';

create or replace function wake.result(job bigint) returns jsonb
language sql stable
return wake.result(job::text);
comment on function wake.result(bigint) is 'The result of a job, by id.';

-- The children of an occurrence's latest run that spawned any. A job of NULL is the one that asks.
create or replace function wake._latest_children(job text) returns setof wake._pass_steps
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  parent bigint := case when job is null then (wake._own_run('wake.children()', false)).job_id
                        else wake._job_id(job) end;
  occurrence timestamptz := coalesce((select j._occurrence from wake.jobs j where j.id = parent),
                                     (select r.scheduled_for from wake._latest_runs(parent, 1) r));
  -- The run under way counts too. Its children are not in wake._progress yet.
  run_id bigint := coalesce(
    (select s.spawned_in from wake.jobs j join wake._pass_steps s on s.parent_id = j.id and s.spawned_in = j._run_id
     where j.id = parent limit 1),
    (select p.spawned_in from wake._progress p where p.job_id = parent and p.slot = occurrence));
begin
  return query select * from wake._pass_steps s where s.parent_id = parent and s.spawned_in = run_id order by s.job_id;
end
$$;
call wake._pin_plans('_latest_children');

-- It is inlined, so a result that could not be kept raises only if the query reads that column.
create or replace function wake.children(job text default null)
returns table (job_id bigint, status text, result jsonb, error text)
language sql stable
begin atomic
  select s.job_id,
         case when s.outcome = 'skipped' then s.outcome
              else coalesce((select j.status from wake.jobs j where j.id = s.job_id), s.outcome, 'cancelled') end,
         wake._latest_result(s.job_id), (select j.last_error from wake.jobs j where j.id = s.job_id)
  from wake._latest_children(job) s;
end;
comment on function wake.children(text) is
  'The children of the latest run that spawned any, in the job''s latest occurrence. In a SQL job, by default its own.';

create or replace function wake.children(job bigint)
returns table (job_id bigint, status text, result jsonb, error text)
language sql stable
begin atomic
  select * from wake.children(job::text);
end;
comment on function wake.children(bigint) is 'The children of a job, by its id.';
