-- A job's dates, calendars and spread: the values that they may have, and how its row holds the slot that results.

create or replace function wake._check_timing(job wake.jobs, old wake.jobs) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if job.schedule is null and not wake._is_plain(job) and (old.schedule is not null or wake._is_plain(old)) then
    perform wake._refuse(
      format('job %s has no schedule, so it cannot have %s', wake._label(job),
             case when job.starts_at is not null then 'starts_at' when job.ends_at is not null then 'ends_at'
                  when job.spread is not null then 'a spread' else 'skip_during' end),
      'For a step, give it to the first job of the flow. For a one-off, give the time at which it is to run.');
  end if;
  if (job.starts_at, job.ends_at) is distinct from (old.starts_at, old.ends_at) then
    perform wake._check_time(written, called)
    from (values ('starts_at', job.starts_at), ('ends_at', job.ends_at)) dates (called, written)
    where written is not null;
    if job.ends_at <= job.starts_at then
      perform wake._refuse(
        format('ends_at %s is not after starts_at %s', wake._utc(job.ends_at), wake._utc(job.starts_at)),
        'A slot runs if it is at or after starts_at, and before ends_at.');
    end if;
  end if;
  if job.spread is not null and job.spread::text is distinct from old.spread::text then
    perform wake._check_duration(job.spread, 'spread', '0');
  end if;
  if job.skip_during is distinct from old.skip_during then
    if array_ndims(job.skip_during) > 1 or cardinality(job.skip_during) > 100 then
      perform wake._refuse(
        format('skip_during with %s entries is not a plain list of up to 100', cardinality(job.skip_during)),
        'Give names of calendars in wake.blackouts, as in {holidays,freeze}.');
    end if;
    perform wake._check_label(calendar, 'calendar', 100) from unnest(job.skip_during) calendar;
  end if;
end
$$;

-- Checked at COMMIT, so that a job and its calendar can be written in either order. Only new names are checked: a
-- calendar may lose its last row.
create or replace function wake._check_calendars() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  missing text;
begin
  select calendar into missing from unnest(new.skip_during) listed (calendar)
  where (calendar = any(old.skip_during)) is not true
    and not exists (select from wake.blackouts b where b.calendar = listed.calendar)
    and exists (select from wake.jobs j where j.id = new.id and listed.calendar = any(j.skip_during));
  if found then
    raise exception 'job % skips calendar %, which has no row in wake.blackouts', wake._label(new), wake._quote(missing)
      using errcode = 'invalid_parameter_value',
            hint = 'Insert its blackouts first, or in the same transaction. To see the names: '
                   'select distinct calendar from wake.blackouts;';
  end if;
  return null;
end
$$;

-- The job with its first slot after a time. The arguments are those of wake._job_slot. A schedule that does not parse
-- fails no edit here: the job is left with no slot, and the next scan adopts it.
create or replace function wake._with_slot(job wake.jobs, after timestamptz, known timestamptz, moment timestamptz)
returns wake.jobs
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  slot wake._slot;
begin
  begin
    slot := wake._job_slot(wake._timing_of(job), after, case when isfinite(known) then known end);
    job._ended_for := case when slot.at is null then coalesce(job.ends_at, 'infinity') end;
    job._schedule_error := null;
  exception when data_exception then
    job._ended_for := null;
  end;
  job.next_due_at := slot.at;
  job._delay := slot.delay;
  job._passed_over := slot.passed_over;
  -- A skip that has happened, but that no scan has recorded yet, is not forgotten.
  job._skips_at := least(slot.skips_at, case when job._skips_at <= moment then job._skips_at end);
  return job;
end
$$;

-- The job after a change to its dates or calendars. A slot that has come stays, if it is still allowed. Otherwise the
-- search starts again at the first slot that was passed over, but it makes up for nothing in the past.
create or replace function wake._replanned(job wake.jobs, moment timestamptz) returns wake.jobs
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return case when job._schedule_error is not null then job
              when job.next_due_at <= moment then wake._with_slot(job, '-infinity', job.next_due_at, moment)
              else wake._with_slot(job, moment, least(job._passed_over, job.next_due_at), moment) end;
end
$$;

-- The first slot that has come under the job's old schedule, and that its new one names too. NULL if there is none.
create or replace function wake._slot_of_both(job wake.jobs, old wake.jobs, moment timestamptz) returns timestamptz
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  an_instant constant interval := interval '1 microsecond';
  slot timestamptz := case when old.schedule is not null and old._schedule_error is null then old.next_due_at end;
  named timestamptz;
begin
  for step in 1..1000 loop
    exit when (slot <= moment and isfinite(slot)) is not true;
    -- An interval that replaces another keeps in step with it.
    named := wake._slot_after(job.schedule, job.timezone, slot - an_instant, coalesce(
      job.starts_at, case when wake._period(wake._normalise(old.schedule), old.schedule) is not null then slot end));
    if named = slot then
      return slot;
    end if;
    slot := wake._slot_after(old.schedule, old.timezone, named - an_instant, slot);
  end loop;
  return null;
exception when data_exception then
  return null;
end
$$;

-- No slot vanishes in silence. If one had come, and the edit has moved the job past it, this leaves an event.
create or replace function wake._note_dropped_slot(job wake.jobs, old wake.jobs, moment timestamptz) returns void
language plpgsql as $$
begin
  if old.schedule is not null and old._schedule_error is null and old.next_due_at <= moment
     and isfinite(old.next_due_at) and old.kind <> 'wake.alert'
     and (job.schedule is null or (least(job.next_due_at, job._skips_at) <= old.next_due_at) is not true) then
    perform wake._user_event(job, 'skipped', format(
      case when job.enabled and not old.enabled then 'the job was paused for its slots from %s on'
           else 'an edit dropped the slot at %s, which was due' end, wake._utc(old.next_due_at)));
  end if;
end
$$;

-- The job at the end of a pause. Of the slots that have come, it keeps those that are not older than misfire_grace.
create or replace function wake._resumed(job wake.jobs, moment timestamptz) returns wake.jobs
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  known timestamptz := least(job._passed_over, job.next_due_at);
  kept timestamptz;
begin
  begin
    kept := case when job._schedule_error is null and isfinite(job.next_due_at) then (wake._slot_starting_after(
      wake._timing_of(job), moment - wake._elapsed(job.misfire_grace) - interval '1 microsecond',
      job.next_due_at)).at end;
  exception when data_exception then
    kept := null;
  end;
  return case when kept <= moment then wake._with_slot(job, '-infinity', kept, moment)
              else wake._with_slot(job, moment, known, moment) end;
end
$$;

-- What an edit does to the pending slot of a job that has a schedule.
create or replace function wake._edit_slot(job wake.jobs, old wake.jobs, moment timestamptz) returns wake.jobs
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  time_written boolean := job.next_due_at is distinct from old.next_due_at;
  written timestamptz := case when time_written then job.next_due_at end;
begin
  if (job.schedule, job.timezone) is distinct from (old.schedule, old.timezone) then
    job._schedule_error := null;
    job._skips_at := null;
    written := case when time_written then written else wake._slot_of_both(job, old, moment) end;
    job := wake._with_slot(job, case when written is null then moment else '-infinity' end, written, moment);
    return case when job.enabled and not old.enabled and not time_written then wake._resumed(job, moment) else job end;
  elsif written is not null then
    return case when job._schedule_error is null then wake._with_slot(job, '-infinity', written, moment) else job end;
  elsif time_written then
    return wake._with_slot(job, moment, null, moment);
  end if;

  if job.enabled and not old.enabled then
    job._skips_at := null;  -- it was paused, so no blackout has made it skip anything
    if (wake._slot_start(job) > moment) is not true then
      job := wake._resumed(job, moment);
    end if;
  elsif (job.starts_at, job.ends_at, job.skip_during, job.spread, job.name) is not distinct from
        (old.starts_at, old.ends_at, old.skip_during, old.spread, old.name) then
    return job;
  end if;
  if job.starts_at is distinct from old.starts_at and (job.next_due_at between job.starts_at and moment) is not true
     and (job.starts_at is not null or (job.next_due_at <= moment) is not true) then
    return wake._with_slot(job, moment, null, moment);
  end if;
  return case when wake._is_plain(job) and wake._is_plain(old) then job else wake._replanned(job, moment) end;
end
$$;
