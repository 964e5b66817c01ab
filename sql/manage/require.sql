-- wake.require, by which a migration makes sure that a job has done its work.

-- Fires the deferred checks of a table. PostgreSQL would refuse to alter it while they wait.
create or replace function wake._fire_deferred_checks(relation regclass) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  names text := (select string_agg(distinct format('%s.%I', c.connamespace::regnamespace, c.conname), ', ')
                 from pg_trigger t join pg_constraint c on c.oid = t.tgconstraint
                 where t.tgrelid = any(wake._family_of(relation)) and t.tginitdeferred);
begin
  if names is not null then
    execute format('set constraints %1$s immediate; set constraints %1$s deferred', names);
  end if;
end
$$;

-- Ends a job whose walk wake.require has finished, as its last run would. If it has a live run, that one does so:
-- taking its lease would make a runner wait for the caller's transaction.
create or replace function wake._end_required(job_id bigint) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  job wake.jobs := wake._lock_for_caller(job_id);
  result jsonb := wake._result_of_walk(job);
begin
  if job.status = 'pending' and job._run_id is null and result is not null then
    perform wake._mend_run_ids(), wake._release_kept_runs(array[job.id]);
    perform wake._end_batch(array[wake._report(c.run_id, null, null, jsonb_build_object('result', result))], null,
                            wake._caller(), wait => false)
    from wake._claim(array(select ctid from wake.jobs where id = job.id), 'wake.require/' || wake._caller(), '1 minute',
                     null, wake.now()) c;
  end if;
end
$$;
call wake._pin_plans('_end_required');

-- Does the rest of a batch job in the caller's transaction, if that is little. Its parents come first.
create or replace function wake._finish_small_walk(job_id bigint) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  job wake.jobs := (select j from wake.jobs j where j.id = job_id);
  plan wake._batch_plan;
  walk wake._walk;
begin
  if (wake._walks_once(job) and job.owner = current_user and not wake._is_finished(job.status)) is not true then
    return;
  elsif not wake._is_linked(job) then
    perform wake._set_commit_checks(deferred => false), wake._set_commit_checks(deferred => true);
  end if;
  perform wake._finish_small_walk(parent_id) from unnest(wake._open_parents(wake._pass_step(job_id), 100)) parent_id;

  perform wake._lock_walk(job_id);
  job := (select j from wake.jobs j where j.id = job_id);
  if (job.enabled and not wake._is_finished(job.status) and job._phase is distinct from 'stopping'
      and job.owner = current_user and not wake._is_held(job) and (job.after is null or not wake._is_idle(job)))
     is not true or wake._result_of_walk(job) is not null then
    return;
  end if;
  plan := wake._batch_plan_of(job.command, job.args);
  -- One statement reads the job and its checkpoint, since a scan may be settling its last run.
  walk := wake._open_walk(plan, (select wake._walk_of(j) from wake.jobs j where j.id = job_id));
  if walk.last is null then
    walk := wake._begin_walk(walk);
  end if;
  if not walk.is_done and (wake._next_range(walk, plan.max_rows + 1)).rows_in_range > plan.max_rows then
    return;
  end if;
  walk.size := plan.max_rows;
  begin
    while not walk.is_done loop
      walk := wake._take_batch(plan, walk, fires_deferred => false);
    end loop;
  exception when others then
    -- A batch's own error would say that the rows before it are done.
    raise exception using errcode = sqlstate, message = sqlerrm,
      detail = format('wake.require has taken back all that it did for job %s.', wake._label(job)),
      hint = 'Remove the cause, or mend the job''s command, and run this again.';
  end;
  perform wake._fire_deferred_checks(walk.table_oid), wake._finish_walk(job_id, walk), wake._end_required(job_id);
end
$$;

create or replace function wake.require(job text, missing_ok boolean default false) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  job_id bigint := wake._job_id(job, missing_ok);
  required wake.jobs := (select j from wake.jobs j where j.id = job_id);
begin
  if job_id is null or (required.status = 'succeeded' and not wake._recurs(required)) then
    return;
  elsif wake._recurs(required) then
    perform wake._refuse(format('job %s is recurring, so it is never done', wake._label(required)),
      'Only a one-off can be required.');
  elsif wake._sees_latest_commits() and not current_setting('transaction_read_only')::boolean
        and wake.may_write(current_user) then
    perform wake._finish_small_walk(job_id);
  end if;
  if not exists (select from wake.jobs j
                 where j.id = job_id and (j.status = 'succeeded' or wake._result_of_walk(j) is not null)) then
    raise exception 'job % is required, but has not succeeded. %', wake._label(required), wake.why(job_id)
      using errcode = 'object_not_in_prerequisite_state',
            hint = format(case when wake._is_finished(required.status)
                               then 'Run this again once it is done. To go on with it: pgwake requeue %s --wait'
                               when not required.enabled
                               then 'Run this again once it is done. To go on with it: pgwake resume %s'
                               else 'Commit the job, and run this again once it is done. To wait for that: '
                                    'pgwake wait %s' end, job_id);
  end if;
end
$$;
comment on function wake.require(text, boolean) is
  'Raises unless a one-off has succeeded. It first finishes a batch job of the caller''s that has few rows left.';

create or replace function wake.require(job bigint, missing_ok boolean default false) returns void
language sql
return wake.require(job::text, missing_ok);
comment on function wake.require(bigint, boolean) is 'Raises unless a one-off has succeeded, by id.';
