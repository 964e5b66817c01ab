-- Errors and events: how the scheduler tells people what it refused and what it did.

-- Users' text for a message: quoted, cut short, and with control characters escaped.
create or replace function wake._quote(value text) returns text
language sql stable as $$
  select coalesce(to_json(case when length(value) > 200 then left(value, 200) || '...' else value end)::text, 'NULL')
$$;

create or replace function wake._refuse(message text, hint text) returns void
language plpgsql stable as $$
begin
  raise exception using errcode = 'invalid_parameter_value', message = message, hint = hint;
end
$$;

-- Who is calling. Inside SECURITY DEFINER, current_user would name the definer.
create or replace function wake._caller() returns text
language sql stable as $$ select coalesce(nullif(current_setting('role'), 'none'), session_user::text) $$;

-- pg_has_role, but false for a dropped role.
create or replace function wake._is_member(member text, of_role text) returns boolean
language plpgsql stable as $$
begin
  return member = of_role
    or coalesce(pg_has_role(to_regrole(quote_ident(member))::oid, to_regrole(quote_ident(of_role))::oid,
                            'member'), false);
end
$$;

-- While wake.engine is set, the triggers leave the scheduler's own updates alone. Its value is the actor of the
-- scheduler's events. Returns what to give wake._leave_engine.
create or replace function wake._enter_engine(actor text) returns text
language plpgsql as $$
declare
  outer_actor text := coalesce(current_setting('wake.engine', true), '');
  ignored text := set_config('wake.engine', actor, true);
begin
  return outer_actor;
end
$$;

create or replace function wake._leave_engine(outer_actor text) returns text
language sql as $$ select set_config('wake.engine', outer_actor, true) $$;

-- A database in another encoding can hold text that has no form in UTF-8. Sending it would fail the whole scan.
create or replace function wake._can_be_sent(value text) returns boolean
language plpgsql stable as $$
begin
  return convert_to(value, 'UTF8') is not null;
exception when data_exception then
  return false;
end
$$;

-- The runner logs these notices, which it knows by their SQLSTATE.
create or replace function wake._tell_runner(job_id bigint, job_name text, event text, detail text) returns void
language plpgsql as $$
begin
  if getdatabaseencoding() <> 'UTF8' and not wake._can_be_sent(concat(job_name, detail)) then
    job_name := null;
    detail := 'the details have no form in UTF-8';
  end if;
  raise notice 'job % %: %', coalesce(wake._quote(job_name), job_id::text), event, detail
    using errcode = 'WK001',
          detail = json_build_object('job_id', job_id, 'job', job_name, 'event', event, 'detail', detail);
end
$$;

create or replace function wake._scheduler_event(job_id bigint, job_name text, event text, detail text) returns boolean
language plpgsql as $$
begin
  insert into wake.events (at, job_id, job_name, event, detail, actor)
  values (wake.now(), job_id, job_name, event, detail, current_setting('wake.engine'));
  perform wake._tell_runner(job_id, job_name, event, detail);
  return true;
end
$$;

create or replace function wake._user_event(job wake.jobs, event text, detail text default null) returns void
language plpgsql as $$
begin
  insert into wake.events (at, job_id, job_name, event, detail, actor)
  values (wake.now(), job.id, job.name, event, detail, wake._caller());
end
$$;

create or replace function wake._wake_runners() returns void
language sql as $$ select pg_notify('wake', '') $$;
