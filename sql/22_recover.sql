-- Recovery: runs whose lease has expired are lost, and their jobs go to the front of the queue.

-- Jobs that wait to be settled: their run has ended, or they never had one.
create or replace view wake._unsettled as
select j.id, j._run_id, j.ctid as address from wake.jobs j
where (j.status = 'running' or j._run_id is not null)
  and (select l.job_id from wake._leases l where l.run_id = j._run_id) is distinct from j.id;

-- job_cancelled is NULL when the job is gone. A run whose job was deleted is cancelled, unless it did that itself.
create or replace function wake._is_cancelled(job_cancelled boolean, outlives_job boolean) returns boolean
language sql immutable as $$ select coalesce(job_cancelled, not outlives_job) $$;

create or replace function wake._end_expired_runs(run_ids bigint[], moment timestamptz) returns void
language plpgsql as $$
begin
  with expired as (
    delete from wake._leases where run_id = any(run_ids) returning *)
  insert into wake.history (id, job_id, scheduled_for, started_at, finished_at, attempt, status, cause, runner, owner,
                            job_name, error)
  select l.run_id, l.job_id, l.scheduled_for, l.started_at, moment, l.attempt,
         case when wake._is_cancelled((select j._cancelled from wake.jobs j where j.id = l.job_id), l.outlives_job)
              then 'cancelled' else 'lost' end,
         l.cause, l.runner, l.owner, l.job_name,
         format('runner %s gave up or lost its lease at %s', wake._quote(l.runner), wake._utc(l.expires_at))
  from expired l
  on conflict do nothing;
end
$$;

create or replace function wake.recover(max_jobs int default 100) returns int
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  outer_actor text := wake._enter_engine(coalesce(nullif(current_setting('wake.engine', true), ''), wake._caller()));
  moment timestamptz := wake.now();
  ids bigint[];
  job record;
  run wake.history;
  recovered int := 0;
begin
  perform wake._check_count(max_jobs, 'max_jobs', 100000);
  ids := array(select run_id from wake._leases where expires_at <= moment
               order by expires_at limit max_jobs for update skip locked);
  if ids <> '{}' then
    perform wake._end_expired_runs(ids, moment);
  end if;

  ids := array(select id from wake._unsettled limit max_jobs for no key update skip locked);
  if ids <> '{}' then
    -- Look again now that the rows are locked: another scan may have settled and claimed one meanwhile.
    for job in select * from wake._unsettled u where u.id = any(ids) loop
      select * into run from wake.history h where h.id = job._run_id;
      if run.job_id is distinct from job.id then
        run := null;
        run.job_id := job.id;
        run.status := 'lost';
        run.started_at := 'infinity';
        run.error := 'it was marked running, with no runner';
      end if;
      if run.status = 'succeeded' then
        perform wake._settle_successes(array[job.address], array[run.started_at], run.finished_at);
      else
        perform wake._settle_failures(array[run], moment);
        recovered := recovered + (run.status <> 'failed')::int;
      end if;
    end loop;
  end if;

  outer_actor := wake._leave_engine(outer_actor);
  return recovered;
end
$$;
