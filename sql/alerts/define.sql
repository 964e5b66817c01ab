-- Making an alert, trying it out, and muting it.

create or replace function wake.alert(name text, command text default null, kind text default 'http',
  args jsonb default '{}', queue text default 'default', owner name default null, jobs text default '%',
  problems text[] default null, every interval default '1 minute', remind interval default '1 day')
returns bigint
language plpgsql set search_path = pg_catalog, pg_temp set intervalstyle = 'iso_8601' as $$
#variable_conflict use_variable
declare
  alert_id bigint;
begin
  perform wake._check_label(name, 'name', 500), wake._check_label(kind, 'kind', 100);
  if (wake._is_duration(every, '1 second') and extract(epoch from every) % 1 = 0) is not true then
    perform wake._refuse(format('every %s is out of range', coalesce(extract(epoch from every)::float || 's', 'NULL')),
      'Give whole seconds, from a second to a year.');
  end if;
  -- A new alert is checked at once.
  insert into wake.jobs as j (name, schedule, kind, command, args, queue, owner, next_due_at)
  values (name, format('every %s seconds', extract(epoch from every)::bigint), 'wake.alert', command,
          jsonb_build_object('kind', kind, 'args', coalesce(args, '{}'), 'jobs', jobs, 'problems', problems,
                             'remind', remind),
          queue, coalesce(owner, current_user), wake.now())
  on conflict on constraint jobs_name_key do update
  set schedule = excluded.schedule, kind = excluded.kind, command = excluded.command, args = excluded.args,
      queue = excluded.queue, owner = coalesce(owner, j.owner)
  returning j.id into alert_id;
  return alert_id;
end
$$;
comment on function wake.alert is
  'Creates or redefines an alert, which tells of problems as they come and go, and returns its id.';

create or replace function wake._refuse_unless_alert(job wake.jobs) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if job.kind <> 'wake.alert' then
    perform wake._refuse(format('job %s is not an alert', wake._label(job)), 'To make one, call wake.alert.');
  end if;
end
$$;

-- It has the installer's rights only to note the delivery, so that a failed test is no news for the alert itself.
create or replace function wake.test_alert(name text) returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  wanted bigint := wake._job_id(name);
  alert wake.jobs := (select j from wake.jobs j where j.id = wanted);
  job_id bigint;
  obstacle record;
begin
  perform wake._refuse_unless_alert(alert);
  if not wake._is_member(wake._caller(), alert.owner) then
    raise exception 'permission denied for an alert owned by %', to_json(alert.owner)
      using errcode = 'insufficient_privilege', hint = 'Only a role that may SET ROLE to its owner may test it.';
  end if;

  perform wake._remember_alert(alert);
  job_id := wake._deliver(
    alert, wake._message(format('This is a test of alert %s.', wake._inert(alert.name, 200)), '[]', '[]'),
    (select a.test_id from wake._alerts a where a.alert_id = alert.id for update), null, is_test => true);
  update wake._alerts set test_id = job_id where alert_id = alert.id;

  obstacle := wake._alert_obstacle(alert, wake.now());
  if obstacle.detail is not null then
    raise notice 'the test of alert % is enqueued, but %', wake._quote(name), obstacle.detail
      using hint = obstacle.hint;
  end if;
  return job_id;
end
$$;
comment on function wake.test_alert is
  'Sends a test message through an alert, and returns the id of the job that delivers it. wake.why says how that went.';

create or replace function wake._mute(job_id bigint, duration interval) returns timestamptz
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  alert wake.jobs := wake._lock_for_caller(job_id);
  until timestamptz;
  waiting_id bigint;
begin
  perform wake._refuse_unless_alert(alert), wake._check_duration(duration, 'duration', '0');
  perform wake._remember_alert(alert);
  until := wake.now() + wake._elapsed(duration);
  update wake._alerts set muted_until = until where alert_id = alert.id and (muted_until is not null or duration > '0')
  returning delivery_id into waiting_id;
  if found then
    delete from wake.jobs where id = waiting_id and status = 'pending' and duration > '0';  -- its news stays untold
    perform wake._user_event(alert, 'muted', 'until ' || wake._utc(until));
  end if;
  return until;
end
$$;

create or replace function wake.mute(alert text, duration interval) returns timestamptz
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  job_id bigint := wake._job_id(alert);
begin
  perform from wake.jobs j where j.id = job_id for no key update;  -- as the caller, who needs the right to update it
  return case when found then wake._mute(job_id, duration) end;
end
$$;
comment on function wake.mute(text, interval) is
  'Keeps an alert quiet, and returns until when. It then tells what is still wrong. A duration of 0 ends a mute.';

create or replace function wake.mute(alert bigint, duration interval) returns timestamptz
language sql
return wake.mute(alert::text, duration);
comment on function wake.mute(bigint, interval) is 'Keeps an alert quiet, by id.';
