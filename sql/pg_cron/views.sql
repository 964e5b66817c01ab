-- cron.job and cron.job_run_details: the recurring SQL jobs, and their runs.

-- Whether the caller may write other roles' rows, as those that bypass pg_cron's row security may.
create or replace function cron._sees_all() returns boolean
language sql stable set search_path = pg_catalog, pg_temp as $$
  select rolsuper or rolbypassrls from pg_roles where rolname = current_user
$$;

-- Lists those of the two views in which the caller sees every role's rows. In the others it sees only its own, as
-- under pg_cron's row security, so that "delete from cron.job" reaches nobody else's jobs.
--
-- A user's view over ours shows every row if its owner bypasses row security. PostgreSQL does not tell a view which
-- view it is read through, but a query locks each view that it reads, so we look at the caller's locks. They last
-- until the transaction ends, and so does the wider sight.
--
-- This is a view, not a function, so that the readers of a user's view need no grant from us.
create or replace view cron._shown_in_full as
with overseer as not materialized (  -- a role that can only read sees every job, as it does in schema wake
  select oid, rolname from pg_roles
  where rolsuper or rolbypassrls or (has_table_privilege(oid, 'wake.jobs'::regclass, 'select')
                                     and not has_table_privilege(oid, 'wake.jobs'::regclass, 'update')))
select ours.relname
from pg_class ours
where ours.relnamespace = 'cron'::regnamespace and ours.relname in ('job', 'job_run_details')
  and case
    when exists (select from overseer where rolname = current_user) then true
    -- This role was granted our view by hand. It must not learn, from a lock on another view, what it may not read.
    when has_any_column_privilege(ours.oid, 'select') and not has_table_privilege('wake.jobs'::regclass, 'select')
      then false
    else (select bool_and((theirs.relowner = ours.relowner or exists (select from overseer where oid = theirs.relowner))
                          and not exists (select from pg_options_to_table(theirs.reloptions)
                                          where case option_name when 'security_invoker' then option_value::boolean end))
          from pg_depend use
          join pg_rewrite rule on rule.oid = use.objid
          join pg_class theirs on theirs.oid = rule.ev_class
          where use.classid = 'pg_rewrite'::regclass and use.refclassid = 'pg_class'::regclass
            and use.refobjid = ours.oid and theirs.oid <> ours.oid and theirs.relkind = 'v'
            and theirs.oid = any(array(select relation from pg_locks where pid = pg_backend_pid())))
  end;

create or replace view cron.job as
select id as jobid, schedule, command, 'localhost'::text as nodename, current_setting('port')::int as nodeport,
       current_database()::text collate "default" as database, owner::text collate "default" as username,
       enabled as active, name as jobname
from wake.jobs
where kind = 'sql' and schedule is not null
  and (owner = current_user or exists (select from cron._shown_in_full where relname = 'job'));

-- FOR UPDATE cannot be applied to a union, but it passes over a WITH query. So the query stands in one, and a purge
-- that says FOR UPDATE SKIP LOCKED works, though it locks nothing.
create or replace view cron.job_run_details as
with ended as not materialized (
  select id, job_id, owner,
         case when status in ('failed', 'timed_out', 'lost', 'cancelled') then 'failed' else 'succeeded' end as status,
         -- pg_cron's wording: "3 rows" for a query, else the last command tag, or the error as libpq prints it.
         case when status = 'cancelled' then 'job canceled'
              when error is not null then
                'ERROR:  ' || regexp_replace(regexp_replace(error, ' [(]SQLSTATE [0-9A-Z]{5}[)]$', '', 'n'),
                                             '^(DETAIL|HINT|CONTEXT): ', E'\\1:  ', 'gn') || chr(10)
              when split_part(output, chr(10), -1) = 'SELECT 1' then '1 row'
              else regexp_replace(split_part(output, chr(10), -1), '^SELECT ([0-9]+)$', E'\\1 rows')
         end as message,
         started_at, finished_at
  from wake.history),
details as not materialized (
  select run.job_id as jobid, run.id as runid, null::int as job_pid,
         current_database()::text collate "default" as database, run.owner as username, job.command, run.status,
         run.message as return_message, run.started_at as start_time, run.finished_at as end_time
  from (table ended union all select run_id, job_id, owner, 'running', null, started_at, null from wake._leases) run
  left join wake.jobs job on job.id = run.job_id
  where (job.id is null or (job.kind = 'sql' and job.schedule is not null))
    and (run.owner = current_user or exists (select from cron._shown_in_full where relname = 'job_run_details')))
table details;

-- Turns an UPDATE or DELETE of cron.job into one of wake.jobs.
create or replace function cron._write_job() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  new_schedule text;
begin
  if tg_op = 'INSERT' then
    raise exception 'cannot insert into cron.job' using errcode = 'feature_not_supported', hint = 'Call cron.schedule.';
  elsif old.username <> current_user and not cron._sees_all() then
    return null;  -- a user's view showed it this row, which is not its own to change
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
  perform cron._check_command(nullif(new.command, old.command));

  -- pg_cron stops the live run of a job that is made inactive. wake.pause would let it finish.
  if old.active and not new.active then
    perform wake.cancel(id) from wake.jobs where id = old.jobid and status = 'running';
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

-- Deletes one of the caller's own runs, since writers may not touch wake.history themselves. A result that has not yet
-- been applied to its job is kept: without it, the scheduler would take the run for lost and repeat it.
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
