-- A backfill runs a job's past slots, one at a time. wake._backfills lists them, and the job's _backfill_left counts
-- those that have yet to end. While that is above zero, the job stands in the second lane.

create or replace function wake._is_in_backfill_slot(job wake.jobs) returns boolean
language sql immutable parallel safe
return (job._cause = 'backfill' and job._phase is not null) is true;

-- A slot is spent when its occurrence closes.
create or replace function wake._backfill_left_after(job wake.jobs) returns int
language sql immutable parallel safe
return case when job._cause = 'backfill' then nullif(job._backfill_left - 1, 0) else job._backfill_left end;

-- The slot to start next. NULL if a copy of the job came without its list.
create or replace function wake._backfill_slot(job_id bigint, slots_left int) returns timestamptz
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return (select b.slots[cardinality(b.slots) - slots_left + 1] from wake._backfills b
          where b.job_id = _backfill_slot.job_id);
end
$$;

-- The slots in a range that the job's dates and calendars allow. Without starts_at, an interval counts back
-- from the pending slot.
create or replace function wake._past_slots(job wake.jobs, since timestamptz, until timestamptz) returns timestamptz[]
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  most constant int := 10000;
  timing wake._timing := wake._timing_of(job);
  period interval := wake._period(wake._normalise(job.schedule), job.schedule);
  phase timestamptz := coalesce(nullif(job.starts_at, '-infinity'), job.next_due_at, job._passed_over, until);
  slots timestamptz[] := array[]::timestamptz[];
  slot wake._slot;
  too_many boolean;
begin
  timing.spread := null;
  slot := wake._job_slot(timing, since - interval '1 microsecond', date_bin(period, since, phase));
  -- Without calendars, the slots can be counted without visiting each.
  too_many := slot.at < until and timing.calendars is null
              and (wake._count_job_slots(timing, slot.at, until - interval '1 microsecond', 1000)).slots > most;
  while slot.at < until and not too_many loop
    if not slot.is_blocked then
      slots := slots || slot.at;
    end if;
    too_many := cardinality(slots) > most;
    slot := wake._job_slot(timing, slot.at, slot.at);
  end loop;
  if too_many then
    perform wake._refuse(
      format('job %s has over %s slots from %s to %s', wake._label(job), most, wake._utc(since), wake._utc(until)),
      'Backfill a shorter time, and the rest when that has ended.');
  end if;
  return slots;
end
$$;

-- The job with a backfill of these times. It takes over the slots among them that have come and not run yet.
create or replace function wake._with_backfill(job wake.jobs, since timestamptz, until timestamptz, moment timestamptz)
returns wake.jobs
language plpgsql as $$
declare
  slots timestamptz[];
  took_over_from timestamptz;
begin
  if job.after is not null then
    perform wake._refuse(format('job %s is a step, so it has no slots of its own', wake._label(job)),
      format('Backfill the first job of its flow. To see that: select * from wake.flow(%s);', job.id));
  elsif job.schedule is null or job.schedule = '@manual' or job.kind = 'wake.alert' then
    perform wake._refuse(
      format('job %s is %s, so it has no slots to backfill', wake._label(job),
             case when job.schedule is null then 'a one-off' when job.schedule = '@manual' then 'manual'
                  else 'an alert' end),
      format('To run it now: select wake.requeue(%s);', job.id));
  elsif not job.enabled then
    raise exception 'job % is disabled, so its backfill would not run', wake._label(job)
      using errcode = 'object_not_in_prerequisite_state', hint = format('First select wake.resume(%s).', job.id);
  elsif job._backfill_left > 0 then
    raise exception 'a backfill of job % is under way', wake._label(job)
      using errcode = 'object_not_in_prerequisite_state',
            hint = format('Let it end, or drop what is left of it: select wake.cancel(%s);', job.id);
  end if;

  perform wake._slot_after(job.schedule, job.timezone, moment, null);
  slots := case when since < until then wake._past_slots(job, since, least(until, moment)) end;
  if slots <> '{}' then
    if job.next_due_at between since and slots[cardinality(slots)] then
      took_over_from := job.next_due_at;
      job := wake._with_slot(job, slots[cardinality(slots)], job.next_due_at, moment);
    elsif job.next_due_at < since and job.misfire = 'all' then
      raise exception 'job % has yet to run all its slots from %, so these would run twice', wake._label(job),
        wake._utc(job.next_due_at)
        using errcode = 'object_not_in_prerequisite_state', hint = 'Start a runner, or backfill from that time on.';
    end if;
    insert into wake._backfills (job_id, slots, asked_at, took_over_from)
    values (job.id, slots, moment, took_over_from)
    on conflict (job_id) do update
    set slots = excluded.slots, asked_at = excluded.asked_at, took_over_from = excluded.took_over_from, dropped = 0,
        failed = '{}';
    job._backfill_left := cardinality(slots);
    perform wake._user_event(job, 'backfilled',
      case when cardinality(slots) = 1 then '1 slot, at ' || wake._utc(slots[1])
           else format('%s slots, from %s to %s', cardinality(slots), wake._utc(slots[1]),
                       wake._utc(slots[cardinality(slots)])) end);
    perform wake._wake_runners();
  end if;
  return job;
end
$$;

-- Notes how the job's open occurrence, or its whole pass, has ended, if that is a slot of its latest backfill.
create or replace function wake._note_backfill(job wake.jobs, succeeded boolean) returns void
language plpgsql as $$
begin
  update wake._backfills b
  set failed = array_remove(b.failed, job._occurrence) || case when not succeeded then array[job._occurrence] end,
      ended_at = wake.now()
  where b.job_id = job.id and (job._cause = 'backfill' or job._occurrence = any(b.failed));
end
$$;

-- Drops the slots that have yet to start. A cancel says so itself, but not that some of them were due.
create or replace function wake._drop_backfill(job wake.jobs) returns wake.jobs
language plpgsql as $$
declare
  open int := wake._is_in_backfill_slot(job)::int;
  first_dropped timestamptz;
  due_from timestamptz;
begin
  if job._backfill_left > open then
    update wake._backfills set dropped = dropped + job._backfill_left - open where job_id = job.id
    returning slots[cardinality(slots) - job._backfill_left + open + 1], took_over_from into first_dropped, due_from;
    if due_from is not null or job.schedule is null then
      perform wake._user_event(job, 'skipped', format('its backfill was dropped, with the slots from %s on',
                                                      wake._utc(first_dropped)));
    end if;
    job._backfill_left := nullif(open, 0);
  end if;
  return job;
end
$$;
