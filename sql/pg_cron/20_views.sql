-- cron.job and cron.job_run_details: the recurring SQL jobs, and their runs.

-- As under pg_cron's row security, a role sees its own jobs, so that "delete from cron.job" reaches no others.
-- A role that can only read sees them all, as it does in schema wake.
create or replace function cron._sees_all() returns boolean
language sql stable set search_path = pg_catalog, pg_temp as $$
  select rolsuper or rolbypassrls or not has_table_privilege('wake.jobs', 'update')
  from pg_roles where rolname = current_user
$$;

create or replace view cron.job as
select id as jobid, schedule, command, 'localhost'::text as nodename, current_setting('port')::int as nodeport,
       current_database()::text collate "default" as database, owner::text collate "default" as username,
       enabled as active, name as jobname
from wake.jobs
where kind = 'sql' and schedule is not null and (owner = current_user or (select cron._sees_all()));

create or replace view cron.job_run_details as
select run.job_id as jobid, run.id as runid, null::int as job_pid,
       current_database()::text collate "default" as database, run.owner as username, job.command, run.status,
       run.message as return_message, run.started_at as start_time, run.finished_at as end_time
from (select id, job_id, owner, case when status = 'succeeded' then status else 'failed' end as status,
             coalesce(error, output) as message, started_at, finished_at
      from wake.history
      union all
      select run_id, job_id, owner, 'running', null, started_at, null from wake._leases) run
left join wake.jobs job on job.id = run.job_id
where (job.id is null or (job.kind = 'sql' and job.schedule is not null))
  and (run.owner = current_user or (select cron._sees_all()));

create or replace function cron._write_job() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  new_schedule text;
begin
  if tg_op = 'INSERT' then
    raise exception 'cannot insert into cron.job' using errcode = 'feature_not_supported', hint = 'Call cron.schedule.';
  elsif tg_op = 'DELETE' then
    delete from wake.jobs where id = old.jobid;
    return case when found then old end;
  end if;

  perform cron._check_database(new.database);
  if num_nulls(new.schedule, new.command, new.database, new.username, new.active) > 0 then
    raise exception 'only the jobname of a job can be NULL'
      using errcode = 'not_null_violation', hint = 'To stop a job, set active = false.';
  elsif new.jobid is distinct from old.jobid or new.nodeport is distinct from old.nodeport
        or new.nodename !~ '^(|localhost|127\.0\.0\.1|::1|/.*)$' then
    raise exception 'the id and the server of job % cannot change', old.jobid
      using errcode = 'feature_not_supported', hint = 'A job runs in the database that holds it.';
  elsif new.schedule <> old.schedule then
    new_schedule := cron._schedule(new.schedule);
  end if;

  -- Only what changed is written, so that a concurrent edit of another column is kept.
  update wake.jobs
  set schedule = coalesce(new_schedule, schedule), command = coalesce(nullif(new.command, old.command), command),
      owner = coalesce(nullif(new.username, old.username), owner),
      enabled = coalesce(nullif(new.active, old.active), enabled),
      name = case when new.jobname is distinct from old.jobname then new.jobname else name end
  where id = old.jobid
  returning schedule into new.schedule;
  return case when found then new end;
end
$$;

-- Writers cannot write history, so this acts for them, on their own runs. It leaves a run that its job still waits on:
-- without its result, the scheduler would take it for lost.
create or replace function cron._delete_run() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  delete from wake.history run
  where run.id = old.runid
    and (wake._is_member(wake._caller(), run.owner) or wake._is_member(wake._caller(), current_user::text))
    and not exists (select from wake.jobs job where job.id = run.job_id and job._run_id = run.id);
  return case when found then old end;
end
$$;

create or replace trigger write_job instead of insert or update or delete on cron.job
for each row execute function cron._write_job();

create or replace trigger delete_run instead of delete on cron.job_run_details
for each row execute function cron._delete_run();

comment on view cron.job is 'The recurring SQL jobs of wake.jobs, in pg_cron''s columns. UPDATE and DELETE work.';
comment on view cron.job_run_details is 'The runs of those jobs, in pg_cron''s columns. DELETE removes ended runs.';
