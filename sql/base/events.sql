-- Events: how the scheduler tells people and runners what has happened to a job.

-- A database in another encoding can hold text that has no form in UTF-8. Sending it would fail the whole scan.
create or replace function wake._can_be_sent(value text) returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return convert_to(value, 'UTF8') is not null;
exception when data_exception then
  return false;
end
$$;

-- The runner logs these notices, which it knows by their SQLSTATE.
create or replace function wake._tell_runner(job_id bigint, job_name text, event text, detail text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  if getdatabaseencoding() <> 'UTF8' and not wake._can_be_sent(concat(job_name, detail)) then
    job_name := null;
    detail := 'the details have no form in UTF-8';
  end if;
  raise notice 'job % %: %', case when job_name is null then job_id::text else wake._quote(job_name) end,
    event, detail
    using errcode = 'WK001',
          detail = json_build_object('job_id', job_id, 'job', job_name, 'event', event, 'detail', detail);
end
$$;

-- Call this after the job's row has been written, so that a user's trigger on wake.events sees the change.
-- missed has the slots that the job's misfire policy has kept from running, if that is what the event is about.
create or replace function wake._scheduler_event(job_id bigint, job_name text, event text, detail text, actor text,
  missed tstzrange default null)
returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  insert into wake.events (at, job_id, job_name, event, detail, actor, _missed)
  values (wake.now(), job_id, job_name, event, detail, actor, missed);
  perform wake._tell_runner(job_id, job_name, event, detail);
end
$$;

create or replace function wake._user_event(job wake.jobs, event text, detail text default null) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  insert into wake.events (at, job_id, job_name, event, detail, actor)
  values (wake.now(), job.id, job.name, event, detail, wake._caller());
end
$$;
