-- pg_cron's functions, with its parameter names.

-- Adds a job, or gives a new schedule and command to the owner's job of that name.
create or replace function cron._upsert(job_name text, schedule text, command text, username text, active boolean)
returns bigint
language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
  zone text := cron._setting('cron.timezone', 'a new job gets the time zone UTC');
  job_id bigint;
begin
  perform cron._check_command(command);
  insert into wake.jobs as j (name, schedule, command, timezone, owner, enabled, max_retries)
  values (job_name, cron._schedule(schedule), command, coalesce(zone, 'UTC'), coalesce(username, current_user),
          coalesce(active, true), 0)
  on conflict on constraint jobs_name_key do update
  set schedule = excluded.schedule, command = excluded.command, timezone = coalesce(zone, j.timezone)
  where j.owner = excluded.owner and j.kind = 'sql' and j.schedule is not null
  returning j.id into job_id;
  if job_id is null then
    raise exception 'job name % is taken, by another owner or another kind of job', wake._quote(job_name)
      using errcode = 'unique_violation', hint = 'Names are unique across all of wake.jobs. Choose another.';
  end if;
  return job_id;
end
$$;

create or replace function cron.schedule_in_database(job_name text, schedule text, command text, database text,
  username text default null, active boolean default true)
returns bigint
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  if num_nulls(job_name, schedule, command) > 0 then
    perform wake._refuse('job_name, schedule and command cannot be NULL',
      'For a job with no name, call cron.schedule(schedule, command).');
  end if;
  perform cron._check_database(database);
  return cron._upsert(job_name, schedule, command, username, active);
end
$$;

create or replace function cron.schedule(job_name text, schedule text, command text) returns bigint
language sql set search_path = pg_catalog, pg_temp as $$
  select cron.schedule_in_database(job_name, schedule, command, null)
$$;

create or replace function cron.schedule(schedule text, command text) returns bigint
language sql strict set search_path = pg_catalog, pg_temp as $$
  select cron._upsert(null, schedule, command, null, true)
$$;

create or replace function cron.alter_job(job_id bigint, schedule text default null, command text default null,
  database text default null, username text default null, active boolean default null)
returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
begin
  if job_id is null or num_nonnulls(schedule, command, database, username, active) = 0 then
    perform wake._refuse('cron.alter_job needs a job_id and something to change',
      'Give a schedule, a command, a username or active.');
  end if;
  update cron.job j
  set schedule = coalesce(schedule, j.schedule), command = coalesce(command, j.command),
      database = coalesce(database, j.database), username = coalesce(username, j.username),
      active = coalesce(active, j.active)
  where j.jobid = job_id;
  if not found then
    perform cron._missing(job_id::text);
  end if;
end
$$;

create or replace function cron.unschedule(job_id bigint) returns boolean
language plpgsql strict set search_path = pg_catalog, pg_temp as $$
begin
  delete from cron.job where jobid = job_id;
  if not found then
    perform cron._missing(job_id::text);
  end if;
  return true;
end
$$;

create or replace function cron.unschedule(job_name text) returns boolean
language plpgsql strict set search_path = pg_catalog, pg_temp as $$
begin
  delete from cron.job where jobname = job_name and username = current_user;
  if not found then
    perform cron._missing(format('''%s''', btrim(wake._quote(job_name), '"')));
  end if;
  return true;
end
$$;

comment on function cron.schedule(text, text) is 'Schedules SQL with no name and no retries. Returns the job''s id.';
comment on function cron.schedule(text, text, text) is
  'Schedules SQL by name, with no retries. Scheduling a name again keeps its id and whether it is active.';
comment on function cron.schedule_in_database is
  'As cron.schedule, for a given owner. The database must be the current one.';
comment on function cron.alter_job is
  'Changes a job. What is left NULL stays as it is. Setting active to false also cancels a live run.';
comment on function cron.unschedule(bigint) is 'Deletes a job by id. Raises if there is none.';
comment on function cron.unschedule(text) is 'Deletes one of the caller''s own jobs by name. Raises if there is none.';
