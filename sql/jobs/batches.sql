-- A batch job is a SQL job with args.in_batches, whose command has {batch} in it. batches/ does its work. This file has
-- what the engine knows of it: the values that it may have, and that a one-off must not walk its table twice.

create or replace function wake._is_batch_job(job wake.jobs) returns boolean
language sql immutable parallel safe
return job.args ? 'in_batches' and job.kind = 'sql';

create or replace function wake._walks_once(job wake.jobs) returns boolean
language sql immutable parallel safe
return wake._is_batch_job(job) and not wake._recurs(job);

-- What a runner is given as the command of a batch job.
create or replace function wake._batch_command(command text) returns text
language sql stable
return format('set transaction isolation level read committed; '
              'select wake._run_batch(%L, pg_catalog.current_setting(''search_path''))', command);

-- A job's command and args.in_batches, checked, with a default for each value that is left out.
create or replace function wake._batch_plan_of(command text, args jsonb) returns wake._batch_plan
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  given constant jsonb := args -> 'in_batches';
  plan wake._batch_plan := row(command, null, null, '200 ms', 20000, '0', '10 s', null, true);
  options constant text[] := array(select jsonb_object_keys(to_jsonb(plan) - 'command'));
begin
  if jsonb_typeof(given) <> 'object' or given ->> 'table_name' is null then
    perform wake._refuse('args.in_batches names no table', 'Write {"table_name": "orders"}, or use wake.in_batches.');
  elsif given - options <> '{}' then
    perform wake._refuse(format('args.in_batches has the key %s, which is not known', wake._quote(key)),
                         'It takes ' || array_to_string(options, ', ') || '.')
    from jsonb_object_keys(given - options) key;
  elsif given @? '$ ? (@.batch_time > 0 || @.sleep > 0 || @.max_lag > 0)' then
    perform wake._refuse('args.in_batches has a duration with no unit', 'Write it as text, as in "200 ms".');
  elsif args -> 'transaction' = 'false' then
    perform wake._refuse('a batch job cannot run outside a transaction', 'Leave args.transaction out.');
  elsif (command ~ '[{]batch(:[^{}]+)?[}]') is not true then
    perform wake._refuse('the command of a batch job has no {batch}',
      'Put it where the rows are chosen, as in: update orders set total = price * qty where {batch}');
  end if;

  begin
    plan := jsonb_populate_record(plan, given);
  exception when data_exception then
    perform wake._refuse(format('args.in_batches has a bad value: %s', wake._first_line(sqlerrm)),
      'max_rows is a whole number, checked is true or false, and a duration is written as in "200 ms".');
  end;
  perform wake._check_duration(plan.batch_time, 'batch_time', '1 millisecond'),
          wake._check_duration(plan.sleep, 'sleep', '0'),
          wake._check_duration(coalesce(plan.max_lag, '0'), 'max_lag', '0');
  if (plan.max_rows between 1 and 10000000) is not true then
    perform wake._refuse(format('max_rows %s is out of range', wake._quote(plan.max_rows::text)),
      'Give a number from 1 to 10000000.');
  elsif plan.checked is null then
    perform wake._refuse('checked is NULL', 'Write true or false.');
  end if;
  return plan;
end
$$;

-- The result of a one-off that has walked its whole table, or NULL. That is known from the moment at which its last
-- batch commits, and stays known whatever becomes of the job's status.
create or replace function wake._result_of_walk(job wake.jobs) returns jsonb
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  -- After TRUNCATE, another job may have the same id.
  return (select w.result from wake._finished_walks w where w.job_id = job.id and w.created_at = job.created_at);
end
$$;

create or replace function wake._check_walk_is_not_repeated(job wake.jobs, old wake.jobs) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  is_redefined constant boolean :=
    (job.kind, job.command, job.args, job.schedule) is distinct from (old.kind, old.command, old.args, old.schedule);
begin
  if (old.status = 'succeeded' and (is_redefined or job.status <> old.status))
     or (is_redefined and wake._result_of_walk(old) is not null) then
    raise exception 'batch job % has succeeded, so it cannot %', wake._label(old),
      case when is_redefined then 'get another definition' else 'run again' end
      using errcode = 'object_not_in_prerequisite_state',
            hint = 'Each row has had its turn. To walk the table again, make a job with another name.';
  end if;
end
$$;
