-- The privileged steps of wake.work. Any writer may call them, so each touches only the caller's own jobs, and only
-- runs that wake.work claimed.

create or replace function wake._work_name() returns text
language sql stable
return 'wake.work/' || session_user::text;

-- A command can undo SET ROLE and SET SESSION AUTHORIZATION, and would then have the rights of whoever logged in.
create or replace function wake._check_worker() returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  login text := (select pg_get_userbyid(usesysid) from pg_stat_get_activity(pg_backend_pid()));
begin
  if wake._caller() <> session_user or login <> session_user then
    raise exception 'wake.work cannot run as % in a session that logged in as %',
      wake._quote(wake._caller()), wake._quote(login)
      using errcode = 'insufficient_privilege',
            hint = 'A job could switch back to that role. Log in as the owner of the jobs instead.';
  end if;
end
$$;

create or replace function wake._check_work_limits(max_jobs int, expect_every interval, stop_after interval)
returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  perform wake._check_count(max_jobs, 'max_jobs', 2147483647),
          wake._check_duration(coalesce(expect_every, '1 minute'), 'expect_every', '1 millisecond'),
          wake._check_duration(coalesce(stop_after, '0'), 'stop_after', '0');
end
$$;

-- Claims one job at most. due_by is when the sweep began. Once stop_after has passed, the scan claims nothing.
create or replace function wake._work_claim(wanted int, environment text, due_by timestamptz,
  expect_every interval default null, stop_after interval default null, has_limits boolean default false,
  only_job bigint default null)
returns table (run_id bigint, job text, command text, scheduled_for text, scheduled_date text)
language plpgsql security definer set search_path = pg_catalog, pg_temp set datestyle = 'ISO' set timezone = 'UTC' as $$
begin
  perform wake._check_worker();
  return query
  select s.run_id, case when s.name is null then s.job_id::text else wake._quote(s.name) end, s.command,
         s.scheduled_for::text, s.scheduled_date::text
  from wake._scan(wake._work_name() collate "default",
                  case when wake.now() >= due_by + wake._elapsed(stop_after) then 0 else least(wanted, 1) end,
                  '{sql}', null, '30 seconds', environment, due_by, expect_every, null, session_user::text,
                  has_limits, only_job) s;
end
$$;

-- Waits for a continuation that the sweep follows, and returns whether there was one. A clock that a test has stopped
-- would never get there. A row that someone has locked is tried for a few seconds.
create or replace function wake._work_wait(wanted int, due_by timestamptz, stop_after interval, has_limits boolean)
returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  moment timestamptz := wake.now();
  wait interval := wake._next_continuation_in('{sql}', null, due_by, has_limits, session_user::text);
begin
  if wanted = 0 or wait is null or moment + wait >= due_by + wake._elapsed(stop_after) then
    return false;
  end if;
  perform pg_sleep_for(greatest(wait, '10 milliseconds'));
  return wake.now() > moment;
end
$$;

create or replace function wake._work_check_alerts(environment text, due_by timestamptz) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform wake._check_worker();
  return wake._check_next_alert(wake._work_name(), environment, due_by, session_user::text);
end
$$;

-- Recovery skips a locked lease, so the run needs no heartbeat, and is recovered if its backend dies.
create or replace function wake._work_hold(run_id bigint) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform from wake._leases l
  where l.run_id = _work_hold.run_id and l.owner = session_user::text and l.runner = wake._work_name()
  for no key update;
  return found;
end
$$;

-- A job as it was before this claim, apart from what a user has written since.
create or replace function wake._unclaimed(job wake.jobs, lease wake._leases) returns wake.jobs
language plpgsql as $$
begin
  job.status := 'pending';
  job._run_id := null;
  if lease.cause in ('retry', 'recovery', 'requeue', 'resume') then
    job._phase := case lease.cause when 'retry' then 'retrying' when 'recovery' then 'recovering'
                                   when 'resume' then 'continued' else 'requeued' end;
    job._retry_at := lease.started_at;
    job.execute_at := least(job.execute_at,
                            case when job._phase in ('recovering', 'requeued') then lease.started_at end);
    return job;
  end if;

  job._keys_drawn := job._keys_drawn - 1;
  insert into wake._unfinished select job.id, job._occurrence, job._key, null, false where lease.cause <> 'schedule'
  on conflict do nothing;
  if lease.cause = 'schedule' and job.schedule is not null and job._again then
    perform wake._user_event(job, 'skipped', format('an edit dropped the slot at %s, which was due',
                                                    wake._utc(lease.scheduled_for)));
  elsif lease.cause = 'schedule' and job.schedule is not null then
    job.next_due_at := lease.scheduled_for;
    job._delay := case when job.spread is not null then wake._delay(wake._timing_of(job), lease.scheduled_for) end;
    job._passed_over := null;
  end if;
  job._phase := null;  -- first, so that a slot of a backfill is not spent
  return wake._closed(job);
end
$$;

-- Undoes a claim whose command was refused, so that a runner finds the job as it was. If that cannot be done, as after
-- a cancel or if a user's trigger refuses, this returns false, and the run is recorded as failed instead.
create or replace function wake._work_release(run_id bigint, refused_command text) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  l wake._leases;
  job wake.jobs;
begin
  if not wake._work_hold(run_id) then
    return false;
  end if;
  set constraints all immediate;
  delete from wake._leases lease where lease.run_id = _work_release.run_id returning * into l;
  -- If there is no such job, the error brings the lease back.
  select * into strict job from wake.jobs j where j.id = l.job_id and j._run_id = l.run_id and j._phase = 'running'
  for no key update;
  job := wake._unclaimed(job, l);
  job._needs_runner := job.command is not distinct from refused_command;
  perform wake._update_job(job);

  -- The next claim will merge the same slots again.
  delete from wake.events e where e.job_id = l.job_id and e.at >= l.started_at and e.event = 'merged';
  perform wake._wake_runners();
  return true;
exception when others or assert_failure then
  return false;
end
$$;
