-- What an edit does to the row of a step, which is a job with parents in its column "after".
-- What it does to the rest of the flow is in flows/edits.sql.

-- Whether a step has neither an open occurrence nor a request. It waits for its parents, or they have made it due.
create or replace function wake._only_waits(job wake.jobs) returns boolean
language sql immutable parallel safe
return job.status = 'pending' and job._phase is null and job.execute_at is null;

-- Whether it has no time either.
create or replace function wake._is_idle(job wake.jobs) returns boolean
language sql immutable parallel safe
return wake._only_waits(job) and job.next_due_at is null;

-- A step with no time, no request and no waiting attempt. A live run is left to end.
create or replace function wake._without_a_time(job wake.jobs) returns wake.jobs
language plpgsql as $$
begin
  job := wake._without_request(wake._drop_occurrence(job, 'cancelled'));
  job.next_due_at := null;
  job._again := false;
  return job;
end
$$;

create or replace function wake._check_step(job wake.jobs) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if job.schedule is not null then
    perform wake._refuse(format('job %s has both a schedule and "after"', wake._label(job)),
      'A step runs when its parents have ended. Give the schedule to the first job of the flow.');
  elsif array_ndims(job.after) > 1 or cardinality(job.after) > 100000 then
    perform wake._refuse(format('"after" with %s entries is not a plain list of up to 100000', cardinality(job.after)),
      'Let several steps each follow a part of them, and follow those.');
  elsif exists (select from unnest(job.after) parent where coalesce(length(parent), 0) not between 1 and 500) then
    perform wake._refuse(format('"after" %s has an entry that is empty or too long', wake._quote(job.after::text)),
      'Give names of jobs, or ids as text.');
  end if;
end
$$;

create or replace function wake._refuse_early_start(job wake.jobs, reason text) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  raise exception 'step % cannot be started by hand, since %', wake._label(job), reason
    using errcode = 'object_not_in_prerequisite_state',
          hint = format('Let it wait, or requeue the first job of its flow. To see that: select * from wake.flow(%s);',
                        job.id);
end
$$;

create or replace function wake._edit_step(job wake.jobs, old wake.jobs, time_written boolean, moment timestamptz)
returns wake.jobs
language plpgsql as $$
begin
  job._schedule_error := null;
  if time_written and coalesce(job.next_due_at, case when old.id is null then job.execute_at end) is not null
     and (old.after is null or job._flow = 'recurring' or wake._is_idle(old)) then
    perform wake._refuse(format('step %s cannot be given a time', wake._label(job)),
      'A step runs when its parents have ended. Give the time to the first job of the flow.');
  elsif old.after is null then
    if old._retry_at is not null or old.execute_at is not null then
      perform wake._user_event(job, 'skipped', 'it became a step, which dropped its waiting retry or request');
    end if;
    return wake._without_a_time(job);
  elsif wake._is_idle(old) and job.status = 'running' then
    perform wake._refuse_early_start(job, 'its parents have not made it due');
  elsif job._flow = 'recurring' then
    job.next_due_at := case when time_written then old.next_due_at else job.next_due_at end;
    return job;
  elsif wake._is_idle(old) and job.status = 'pending' then
    if job.execute_at is not null then
      perform wake._refuse_early_start(job, 'it still waits for its parents');
    end if;
    return job;
  end if;
  return wake._edit_one_off(job, old, time_written, moment);
end
$$;

-- A step of no parents has no failure to wait for. That is what a fan-in comes to if its list turns out to be empty.
create or replace function wake._skipped_at_once(job wake.jobs) returns wake.jobs
language plpgsql as $$
begin
  perform wake._user_event(job, 'skipped', 'it runs only after a failure, and it has no parents');
  job.status := 'cancelled';
  return job;
end
$$;

-- A root that is copied in mid-pass stays in that pass, until flows/follow.sql has told its steps that it is lost.
create or replace function wake._copied_in_mid_pass(root wake.jobs, slot timestamptz) returns wake.jobs
language plpgsql as $$
begin
  insert into wake._flow_work (job_id) values (root.id);
  root._phase := 'in_pass';
  root._cause := 'schedule';
  root._occurrence := slot;
  return root;
end
$$;

-- Keeps the flow's hidden columns right after an edit. A step whose parents or owner have changed is linked afresh.
create or replace function wake._edit_flow_columns(job wake.jobs, old wake.jobs) returns wake.jobs
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if (job.after is null, job.schedule) is distinct from (old.after is null, old.schedule)
     and (wake._pass_step(job.id)).parent_id is not null then
    perform wake._refuse(format('job %s is a child, so it cannot gain or lose a schedule or "after"', wake._label(job)),
      'Cancel it, and make a job of its own for that work.');
  end if;
  if job.after is distinct from old.after or job.owner <> old.owner then
    job._linked_as := null;
  end if;
  if (job.after is null, job.schedule is null) <> (old.after is null, old.schedule is null) then
    job._flow := null;
    job := case when wake._waits_for_steps(job) then wake._closed(job) else job end;
  elsif wake._waits_for_steps(job) and job.status = 'running' and old.status <> 'running' then
    raise exception 'job % cannot be marked as running while its pass is under way', wake._label(job)
      using errcode = 'object_not_in_prerequisite_state',
            hint = format('To run it again: select wake.requeue(%s);', job.id);
  end if;
  return job;
end
$$;
