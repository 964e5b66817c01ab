-- wake.sync makes the jobs of one source match a list. It runs as the caller and makes plain edits, so the triggers
-- decide what they mean. A job that already matches is neither written nor locked.

-- wake.sync writes wake._listed_names as its caller, so a writer must be kept to the rows of its own jobs.
create or replace function wake._guard_listed_names() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  if new.job_id <> old.job_id or not (
       wake._is_installer() or exists (select from wake.jobs j where j.id = new.job_id and wake._may_change(j.owner)))
  then
    raise exception 'permission denied for the names of job %', coalesce(old.job_id, new.job_id)
      using errcode = 'insufficient_privilege', hint = 'Connect as the owner of that job.';
  end if;
  return new;
end
$$;

create or replace trigger a_guard_owner before insert or update on wake._listed_names
for each row execute function wake._guard_listed_names();

-- Refuses a job that this source may not make its own. The key is the one that named it: "name" or "was".
create or replace function wake._check_takeover(job wake.jobs, source text, key text) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  subject text := format('%s %s', key, wake._quote(job.name));
  way_out text := case key when 'was' then 'Take "was" out' else 'Choose another name' end;
begin
  if not wake._may_change(job.owner) then
    raise exception 'permission denied: % is taken by a job owned by %', subject, wake._quote(job.owner)
      using errcode = 'insufficient_privilege', hint = way_out || ', or connect as that role.';
  elsif job.kind = 'wake.alert' then
    perform wake._refuse(subject || ' is taken by an alert', way_out || ', or unschedule the alert first.');
  elsif job.schedule is null and (job.after is null or coalesce(job._flow, job._declared_flow) = 'one-off') then
    perform wake._refuse(subject || ' is taken by a one-off', way_out || ', or unschedule that job first.');
  elsif job.source <> source then
    perform wake._refuse(format('%s is taken by a job of source %s', subject, wake._quote(job.source)),
      format('%s. Or, to move that job here: update wake.jobs set source = null where id = %s;', way_out, job.id));
  end if;
end
$$;

-- Those of these columns that differ, or NULL. Values are left out: a command may hold a secret.
create or replace function wake._differences(job wake.jobs, old wake.jobs, columns text[]) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  after jsonb := to_jsonb(job);
  before jsonb := to_jsonb(old);
begin
  return (select string_agg(key, ', ' order by key collate "C") from unnest(columns) key
          where after -> key <> before -> key);
end
$$;

-- Returns whether there was a job to rename.
create or replace function wake._sync_rename(source text, old_name text, new_name text) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  job wake.jobs;
begin
  select * into job from wake.jobs j where j.name = old_name and wake._may_change(j.owner) for update;
  if not found then
    return false;
  elsif exists (select from wake.jobs j where j.name = new_name) then
    perform wake._refuse(format('was %s cannot be renamed, since both names exist', wake._quote(old_name)),
      'Unschedule one of the two jobs, or take "was" out.');
  end if;
  perform wake._check_takeover(job, source, 'was');
  update wake.jobs j set name = new_name where j.id = job.id;
  return true;
end
$$;

-- Makes these columns of one job match, or creates it.
create or replace function wake._sync_job(wanted wake.jobs, columns text[], out action text, out detail text)
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  written text[] := columns || '_declared_flow'::text;
  targets text := (select string_agg(quote_ident(key), ', ') from unnest(written) key);
  new_values text := (select string_agg(format('($1).%I', key), ', ') from unnest(written) key);
  given_owner name := wanted.owner;
  old wake.jobs;
  job_id bigint;
begin
  select * into old from wake.jobs j where j.name = wanted.name;
  wanted.owner := coalesce(given_owner, old.owner, current_user);
  if old.id is null then
    execute format('insert into wake.jobs (%s) values (%s) on conflict on constraint jobs_name_key do nothing '
                   'returning id', targets, new_values) into job_id using wanted;
    if job_id is not null then
      action := 'created';
      return;
    end if;
  elsif wake._differences(wanted, old, columns) is null then
    perform wake._check_takeover(old, wanted.source, 'name');
    action := 'unchanged';
    return;
  end if;

  -- Another transaction may have made or changed the job meanwhile, so it is read again under a lock.
  select * into old from wake.jobs j where j.name = wanted.name for no key update;
  if found then
    perform wake._check_takeover(old, wanted.source, 'name');
    wanted.owner := coalesce(given_owner, old.owner);
    execute format('update wake.jobs set (%s) = (%s) where id = $2 returning id', targets, new_values)
      into job_id using wanted, old.id;
  end if;
  if job_id is null then
    raise exception 'its row could not be written'
      using errcode = 'object_not_in_prerequisite_state',
            hint = 'Row-level security or a trigger kept it from this role, or it was deleted just now. Choose '
                   'another name, or try again.';
  end if;
  -- The triggers tidy some values, so what was stored may not differ after all.
  detail := (select wake._differences(j, old, columns) from wake.jobs j where j.id = job_id);
  action := case when detail is null then 'unchanged' else 'changed' end;
end
$$;

-- Defers pgwake's own checks of whole flows and of calendars, or makes them now. Other constraints keep their mode.
create or replace function wake._set_commit_checks(deferred boolean) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  check_name name;
  hint text;
begin
  for check_name in
    select tgname from pg_trigger
    where tgrelid = 'wake.jobs'::regclass and tgdeferrable and tgname = any(wake._trigger_names()) order by tgname
  loop
    execute format('set constraints wake.%I %s', check_name, case when deferred then 'deferred' else 'immediate' end);
  end loop;
exception when invalid_parameter_value then
  get stacked diagnostics hint = pg_exception_hint;
  -- The message already names the jobs. This adds the key.
  perform wake._refuse(
    concat(case check_name when 'f_link' then 'after: ' when 'f_calendars' then 'skip_during: ' end, sqlerrm), hint);
end
$$;

-- Raises a caught error again, with its SQLSTATE, and says which job it is about.
create or replace function wake._raise_for_job(job_name text, code text, message text, detail text, hint text)
returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  subject text := 'job ' || wake._quote(job_name);
begin
  if starts_with(message, subject || ' ') then
    message := 'it' || substr(message, length(subject) + 1);
  end if;
  message := format('%s: %s', subject, message);
  if hint <> '' then
    raise exception using errcode = code, message = message, hint = hint;
  elsif detail <> '' then
    raise exception using errcode = code, message = message, detail = detail;
  end if;
  raise exception using errcode = code, message = message;
end
$$;

-- All renames come first. A rename rewrites "after" in the job's steps, which then need no change of their own.
create or replace function wake._sync_edits(source text, jobs jsonb) returns table (name text, action text, detail text)
language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
  parameters record := wake._schedule_parameters();
  columns text[] := array(select jsonb_object_keys(parameters.types)) || 'source'::text;
  old_names jsonb := '{}'::jsonb;  -- by the new name
  old_name text;
  element jsonb;
  wanted wake.jobs;
  job_id bigint;
  error_detail text;
  error_hint text;
begin
  for old_name, name in select * from wake._wanted_renames(source, jobs) loop
    continue when old_names ? name;
    if wake._sync_rename(source, old_name, name) then
      old_names := old_names || jsonb_build_object(name, old_name);
    end if;
  end loop;

  for element in select jsonb_array_elements(jobs) loop
    name := element ->> 'name';
    wanted := wake._wanted_job(element, parameters.types, parameters.defaults);
    wanted.source := source;
    select outcome.action, outcome.detail into action, detail from wake._sync_job(wanted, columns) outcome;
    if old_names ? name then
      action := 'renamed';
      detail := concat_ws('; ', 'was ' || wake._quote(old_names ->> name), detail);
    end if;
    return next;
  end loop;

  action := 'removed';
  detail := null;
  for job_id, name in
    select j.id, coalesce(j.name, j.id::text) from wake.jobs j
    where j.source = source and wake._may_change(j.owner)
      and (j.name is null or j.name not in (select job ->> 'name' from jsonb_array_elements(jobs) job))
    order by j.name
  loop
    delete from wake.jobs j where j.id = job_id and j.source = source;
    if found then
      return next;
    end if;
  end loop;
exception when others then
  get stacked diagnostics error_detail = pg_exception_detail, error_hint = pg_exception_hint;
  perform wake._raise_for_job(name, sqlstate, sqlerrm, error_detail, error_hint);
end
$$;

create or replace function wake.sync(source text, jobs jsonb, dry_run boolean default false)
returns table (name text, action text, detail text)
language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
  out_of_reach bigint;
begin
  perform wake._check_label(source, 'source', 200), wake._check_sync_list(jobs);
  if dry_run is null then
    perform wake._refuse('dry_run is NULL', 'Write true or false.');
  end if;

  -- Calls for one source take turns, as the writers of a dedupe key do. No role has an empty name.
  perform wake._hold_key('', source);
  perform wake._set_commit_checks(deferred => true);
  return query select * from wake._sync_edits(source, jobs);
  perform wake._remember_names(jobs);
  perform wake._set_commit_checks(deferred => false);
  perform wake._set_commit_checks(deferred => true);

  out_of_reach := (select count(*) from wake.jobs j where j.source = source and not wake._may_change(j.owner));
  if out_of_reach > 0 then
    raise notice 'source % also has jobs that this role may not change, and they stay: %', wake._quote(source),
      out_of_reach using hint = 'To change or remove those, connect as their owner.';
  end if;

  -- A dry run makes the same edits, meets the checks of a COMMIT, and is rolled back. The returned rows outlast that.
  if dry_run then
    set constraints all immediate;
    raise sqlstate 'WK003';
  end if;
exception when sqlstate 'WK003' then
  return;
end
$$;
comment on function wake.sync is
  'Makes the jobs of a source match a JSON list of wake.schedule''s arguments, and returns what it did to each.';
