-- Adoption: rows that bypassed the triggers get their first slot. It schedules, and never fires.

-- For a row that has no usable time. With none, every scan would adopt it. With a past one, every scan would claim it.
create or replace function wake._look_again_at(moment timestamptz) returns timestamptz
language sql stable
return moment + interval '60 seconds';

-- Rows that need another look at a time: their schedule did not parse, or a blackout will have made them skip a slot.
-- The expression and the condition are those of the index jobs_to_look_at.
create or replace view wake._to_look_at as
select j.id, case when j._schedule_error is null then j._skips_at else j.next_due_at end as look_at,
       wake._aside_until(j.id) as aside_until
from wake.jobs j
where (j._schedule_error is not null or j._skips_at is not null) and j.enabled;

-- Gives a locked job its first time, or checks its bad schedule again. Returns whether it counts as adopted.
create or replace function wake._adopt_job(before wake.jobs, moment timestamptz, actor text) returns boolean
language plpgsql as $$
declare
  job wake.jobs := before;
  is_adopted boolean;
begin
  job.execute_at := nullif(job.execute_at, 'infinity');
  job.updated_at := moment;
  if job.schedule is null then
    job._schedule_error := null;
    job._delay := null;
    job.next_due_at := coalesce(job._occurrence, nullif(job.execute_at, '-infinity'), wake._look_again_at(moment));
  else
    job._skips_at := null;
    job := wake._with_slot(job, moment, case when job._ended_for is not null then job._passed_over end, moment);
    if job.next_due_at is null and not wake._has_ended(job) then
      job._schedule_error := coalesce((wake._try_slot(job.schedule, job.timezone, moment, null)).error,
                                      'its dates, calendars or spread are out of range');
      job.next_due_at := wake._look_again_at(moment);
    end if;
  end if;
  perform wake._write_job(job);

  is_adopted := isfinite(before.next_due_at) is not true or job._schedule_error is null;
  if is_adopted then
    perform wake._scheduler_event(job.id, job.name, 'adopted',
      case when job.next_due_at is null then 'it has no slots left'
           when job._schedule_error is null then 'next due at ' || wake._utc(job.next_due_at)
           else 'to be checked again at ' || wake._utc(job.next_due_at) end, actor);
  end if;
  if job._schedule_error is not null and job._schedule_error is distinct from before._schedule_error then
    perform wake._scheduler_event(job.id, job.name, 'invalid_schedule', job._schedule_error, actor);
  end if;
  return is_adopted;
end
$$;

-- A copy of wake.jobs alone, made past the triggers, has steps that look linked but have no links. All of them do,
-- so it is enough to ask the oldest and the newest.
create or replace function wake._steps_lack_links() returns boolean
language plpgsql as $$
begin
  return exists (
    select from ((select id, wake._is_linked(j) as is_linked from wake.jobs j
                  where after is not null and status = 'pending' order by id limit 1)
                 union all
                 (select id, wake._is_linked(j) from wake.jobs j
                  where after is not null and status = 'pending' order by id desc limit 1)) step
    where is_linked and (select true from wake._flow_jobs n where n.job_id = step.id) is null);
end
$$;

-- Makes those steps ones that adoption will link. The mark is not NULL, or a trigger would link them all at once.
create or replace function wake._unlink_copied_steps() returns void
language plpgsql set enable_seqscan = on as $$
declare
  outer_mark text := wake._begin_own_write();
begin
  update wake.jobs set _linked_as = ~hash_array(after)
  where id = any(array(select j.id from wake.jobs j
                       where j.after is not null and wake._is_linked(j)
                         and (select true from wake._flow_jobs n where n.job_id = j.id) is null
                       for no key update skip locked));
  outer_mark := wake._end_own_write(outer_mark);
exception when others or assert_failure then
  null;  -- a user's trigger has refused that, so wake.problems goes on listing them
end
$$;

-- Links those of these locked jobs that are steps, and returns how many there were.
create or replace function wake._adopt_steps(job_ids bigint[], actor text) returns int
language plpgsql set lock_timeout = '100ms' as $$
declare
  step_ids bigint[] := array(select j.id from wake.jobs j where j.id = any(job_ids) and not wake._is_linked(j));
begin
  if step_ids <> '{}' then
    perform wake._link_steps(step_ids, actor);
    perform wake._scheduler_event(j.id, j.name, 'adopted', 'it now follows its parents', actor)
    from wake.jobs j where j.id = any(step_ids);
  end if;
  return cardinality(step_ids);
exception when lock_not_available then
  return 0;  -- someone is editing the flow, so a later scan will try again
end
$$;

-- Gives these locked jobs a time or their links, and returns how many had none before.
create or replace function wake._adopt_jobs(job_ids bigint[], moment timestamptz, actor text) returns int
language plpgsql as $$
declare
  outer_mark text;
  job wake.jobs;
  adopted int := 0;
begin
  -- First what a trigger would have tidied up: an empty "after", and other spellings of @manual.
  outer_mark := wake._begin_own_write();
  update wake.jobs j
  set after = nullif(j.after, '{}'), schedule = case when j.after is null then '@manual' else j.schedule end,
      _schedule_error = null
  where j.id = any(job_ids) and (j.after = '{}' or (j.after is null and j.schedule ~* E'^\\s*@manual\\s*$'));
  outer_mark := wake._end_own_write(outer_mark);

  for job in
    select * from wake.jobs j
    where j.id = any(job_ids) and wake._needs_a_time(j)
      and (isfinite(j.next_due_at) is not true or j._schedule_error is not null)
  loop
    adopted := adopted + wake._adopt_job(job, moment, actor)::int;
  end loop;
  perform wake._record_skips(job_ids, moment, actor);
  return adopted + wake._adopt_steps(job_ids, actor);
exception when others or assert_failure then
  return (select coalesce(sum(wake._adopt_jobs(half, moment, actor)), 0)
          from wake._halves(job_ids, job_ids[1], sqlstate, sqlerrm) half);
end
$$;

create or replace function wake._adopt(max_jobs int, actor text) returns int
language plpgsql as $$
declare
  moment timestamptz := wake.now();
  job_ids bigint[] :=
    array(select id from wake._unscheduled where (aside_until > moment) is not true
          order by created_at, id limit max_jobs for no key update skip locked)
    || array(select id from wake._to_look_at where look_at <= moment and (aside_until > moment) is not true
             order by look_at limit max_jobs for no key update skip locked);
  adopted int := case when job_ids = '{}' then 0 else wake._adopt_jobs(job_ids, moment, actor) end;
begin
  if adopted > 0 then
    perform wake._wake_runners();
  end if;
  return adopted;
end
$$;

create or replace function wake.adopt(max_jobs int default 100) returns int
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform wake._check_count(max_jobs, 'max_jobs', 100000);
  set constraints all immediate;
  perform wake._unlink_copied_steps() where wake._steps_lack_links();
  return wake._adopt(max_jobs, wake._caller());
end
$$;
call wake._pin_plans('adopt');
comment on function wake.adopt is
  'Schedules rows that bypassed the triggers, and returns how many. It starts nothing. Every scan does this.';
