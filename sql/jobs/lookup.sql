-- Finding a job by its name or its id, and naming it in a message.

create or replace function wake._job_id(job text, missing_ok boolean default false) returns bigint
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  job_id bigint;
begin
  -- A routine's text arguments share one collation, which is "C" if it also takes a name. No index here has that.
  select id into job_id from wake.jobs where name = job collate "default";
  if job ~ '^-?[0-9]{1,19}$' then
    -- Digits alone always mean an id. "-5" may be a name or an id, and the name comes first.
    if job::numeric between -9223372036854775808 and 9223372036854775807 and (job_id is null or job !~ '^-') then
      select id into job_id from wake.jobs where id = job::bigint;
    end if;
  end if;
  if job_id is null and missing_ok is not true then
    raise exception 'job % does not exist', wake._quote(job)
      using errcode = 'undefined_object', hint = 'Give a name or an id from wake.jobs.';
  end if;
  return job_id;
end
$$;

-- A job for a message: its name in quotes, or else its id.
create or replace function wake._label(job wake.jobs) returns text
language sql stable
return case when job.name is null then job.id::text else wake._quote(job.name) end;

create or replace function wake._label_of(job_id bigint) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return coalesce((select wake._label(j) from wake.jobs j where j.id = job_id), job_id::text);
end
$$;

-- The jobs that a list names, so that two lists can be compared. An entry that names none stands for itself.
create or replace function wake._ids_of(entries text[]) returns text[]
language sql stable
return array(select distinct coalesce(wake._job_id(entry, missing_ok => true)::text, entry) collate "C"
             from unnest(entries) entry order by 1);

-- A job's runs, newest first. With a plain "=", the planner may walk all of history by id to find a rare job's.
create or replace function wake._latest_runs(job bigint, how_many int) returns setof wake.history
language sql stable
begin atomic
  select * from wake.history where job_id between job and job order by job_id desc, id desc limit how_many;
end;
