-- What a running job may ask about its slot, and what the diagnosis says about dates, blackouts and backfills.

create or replace function wake.scheduled_for() returns timestamptz
language sql stable parallel safe
return nullif(current_setting('wake.scheduled_for', true), '')::timestamptz;
comment on function wake.scheduled_for is 'In a SQL job, the slot that the run is for. NULL outside a job.';

-- It has the installer's rights, since a job may call it from a function that runs as another role.
-- A query may call it for each row. So the scan hands the date out with the run, and the runner puts it in a setting.
create or replace function wake.scheduled_date() returns date
language plpgsql stable parallel safe security definer set search_path = pg_catalog, pg_temp as $$
declare
  run bigint;
  timing record;
begin
  if current_setting('wake.scheduled_date', true) <> '' then
    return current_setting('wake.scheduled_date')::date;
  end if;
  run := nullif(current_setting('wake.run_id', true), '')::bigint;
  if run is null then
    return wake.scheduled_for()::date;
  end if;
  select j.schedule, j.timezone into timing from wake._leases l, wake._source_of_slots(l.job_id) j
  where l.run_id = run and j.id is not null;
  if not found then
    raise exception 'run % is no longer live, or its job is gone, so its time zone is not known', run
      using errcode = 'object_not_in_prerequisite_state', hint = 'Read the date before the job deletes itself.';
  end if;
  return wake._date_of_slot(wake.scheduled_for(), timing.schedule, timing.timezone);
end
$$;
comment on function wake.scheduled_date is
  'In a SQL job, the date of its slot in the job''s zone, or for a step in its root''s. NULL outside a job.';

-- The job with the slot that a claim would really serve next. That differs only after writes past the triggers.
create or replace function wake._as_planned(job wake.jobs, moment timestamptz) returns wake.jobs
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  planned wake.jobs;
begin
  if job.schedule is null or wake._is_plain(job) or job._schedule_error is not null
     or isfinite(job.next_due_at) is not true then
    return job;
  end if;
  planned := wake._with_slot(job, '-infinity', job.next_due_at, moment);
  planned._passed_over := least(job._passed_over, planned._passed_over);
  return case when planned.next_due_at is null and planned._ended_for is null then job else planned end;
end
$$;

-- Those of these jobs that wait for a blackout to end, or count as ended, although a write past the triggers has given
-- them an earlier slot. One whose next skip is yet to be recorded is left out, since a scan will then notice.
create or replace function wake._with_overlooked_slots(job_ids bigint[], moment timestamptz) returns setof bigint
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return query
  select unnest(alike.ids)
  from (select array_agg(id) as ids from wake.jobs j
        where id = any(job_ids) and status = 'pending' and (_passed_over is not null or wake._has_ended(j))
          and (_skips_at = _passed_over) is not true and (least(ends_at, next_due_at) <= moment) is not true
        group by schedule, timezone, starts_at, ends_at, skip_during, next_due_at, _passed_over) alike,
  lateral (select j from wake.jobs j where j.id = alike.ids[1] offset 0) one (job)
  where (wake._replanned(one.job, moment)).next_due_at < coalesce((one.job).next_due_at, 'infinity');
end
$$;

-- A blackout that covers this slot of the job, in words. NULL if there is none.
create or replace function wake._blackout_at(job wake.jobs, slot timestamptz) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return (select wake._blackout_in_words(b.calendar, b.during, b.note) from wake._blackouts b
          where b.during @> (slot at time zone job.timezone) and b.calendars <@ job.skip_during
          order by upper(b.during) desc limit 1);
exception when data_exception then
  return null;
end
$$;

create or replace function wake._why_ended(job wake.jobs, moment timestamptz) returns text
language sql stable
return concat('has no slots left, since ',
  case when wake._blackout_at(job, job._passed_over) is not null and (job._passed_over >= job.ends_at) is not true
       then concat('its calendars block them all',
                   case when job.ends_at is not null then ' up to its ends_at' end,
                   ', starting with ', wake._blackout_at(job, job._passed_over))
       else 'its ends_at is ' || wake._when(job.ends_at, job.timezone, moment) end);

-- Sentences on why the next run is later than the schedule alone would have it. Each starts with a space.
create or replace function wake._why_later(job wake.jobs, moment timestamptz) returns text
language sql stable
return concat(
  case when job.starts_at > moment then
    format(' It has no slots before its starts_at, %s.', wake._when(job.starts_at, job.timezone, moment)) end,
  case when job.next_due_at > moment then
    ' Before that, it skips ' || wake._blackout_at(job, job._passed_over) || '.' end,
  case when wake._blackout_at(job, job.next_due_at) is not null then
    ' Its calendars block all of its slots up to then, and that one too. It will look further at that time.' end,
  case when job._delay > '0' and job.next_due_at is not null then
    format(' Its spread starts it %s after its slot.', wake._span(wake._slot_start(job), job.next_due_at)) end);

-- When the run for a slot was meant to start.
create or replace function wake._meant_start(job wake.jobs, slot timestamptz) returns timestamptz
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return slot + case when job.spread is not null and job.schedule is not null
                     then wake._delay(wake._timing_of(job), slot) else '0' end;
exception when data_exception then
  return slot;
end
$$;

-- How far a job's latest backfill has come. A slot has failed if the job, or one of its steps, gave up or was
-- cancelled. next_slot is the one that is under way, or else the next.
create or replace function wake._backfill_progress(job_id bigint, out total int, out ended int, out failed int,
  out dropped int, out next_slot timestamptz, out is_under_way boolean)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
  job wake.jobs := (select j from wake.jobs j where j.id = job_id);
  backfill wake._backfills := (select b from wake._backfills b where b.job_id = job.id);
begin
  if backfill.job_id is null then
    return;
  end if;
  total := cardinality(backfill.slots);
  dropped := backfill.dropped;
  is_under_way := job._backfill_left is not null;
  ended := greatest(total - dropped - coalesce(job._backfill_left, 0), 0);
  next_slot := case when is_under_way then backfill.slots[ended + 1] end;
  failed := (select count(*) from unnest(backfill.failed) slot where slot <= backfill.slots[ended]);
end
$$;

-- A sentence that starts with a space, while a backfill is under way and until the job's next other run.
create or replace function wake._why_backfilling(job wake.jobs, moment timestamptz) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return (select case when p.is_under_way
                      then format(' Its backfill has ended %s of %s slots%s, and is at the one for %s.', p.ended, p.total,
                                  ', ' || nullif(p.failed, 0) || ' of them without success',
                                  wake._when(p.next_slot, job.timezone, moment))
                      else format(' Its backfill is over: %s of %s slots succeeded.', p.ended - p.failed, p.total) end
          from wake._backfill_progress(job.id) p
          where p.total is not null and (job._cause = 'backfill' or job._backfill_left > 0));
end
$$;
