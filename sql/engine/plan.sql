-- What a claim is to do with a job: which slot its run is for, and which slots are missed or merged on the way.

-- The slot that a job's next run is for, if that is not its own next slot or time.
create or replace function wake._given_slot(job wake.jobs, moment timestamptz) returns timestamptz
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  cause text := wake._next_cause(job, moment);
begin
  return case when job._phase is not null then job._occurrence
              when cause = 'backfill' then wake._backfill_slot(job.id, job._backfill_left)
              when job._flow = 'one-off' and (wake._pass_step(job.id)).slot is not null
                then (wake._pass_step(job.id)).slot  -- a child has its parent's
              when cause <> 'schedule' then wake._kept_slot(job)
              -- A one-off goes on with its long work, even if it is given a new time.
              when job._is_long and job.schedule is null
                then (select p.slot from wake._progress p
                      where p.job_id = job.id and p.outcome is null and p.slot = wake._kept_slot(job)) end;
end
$$;

-- The misfire_grace of a slot that is late. The time for which it has waited behind a backfill, or behind work that
-- was tried again, is added to that. So is the time for which its queue was closed.
create or replace function wake._longer_grace(job wake.jobs, moment timestamptz) returns interval
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  start constant timestamptz := wake._slot_start(job);
  queue wake.queues := (select q from wake.queues q where q.name = job.queue);
  grace interval := job.misfire_grace;
begin
  if queue.open_during is not null and job.kind not in ('wake.alert', 'wake.gate') then
    grace := moment - wake._open_for(queue, wake._elapsed(grace), moment, start);
  end if;
  if job._cause in ('backfill', 'retry') then
    grace := wake._elapsed(grace) + (nullif(greatest(
      (select finished_at from wake.history where job_id between job.id and job.id
       order by job_id desc, id desc limit 1),
      (select max(s.finished_at) from wake._pass_steps s
       where s.pass_id = (wake._pass_of(job.id)).id and s.pass_id <> 0),
      (select b.ended_at from wake._backfills b where b.job_id = job.id), nullif(job.last_succeeded_at, 'infinity'),
      start), 'infinity') - start);
  end if;
  return grace;
end
$$;

-- The job's next slot, if that is due.
create or replace function wake._slot_that_is_due(job wake.jobs, moment timestamptz) returns wake._due_slot
language sql stable
return case when job._schedule_error is null and isfinite(job.next_due_at) and wake._slot_start(job) <= moment
            then row(wake._timing_of(job), job.next_due_at, job.misfire,
                     case when job.misfire = 'skip' and moment - job.next_due_at > job.misfire_grace
                          then wake._longer_grace(job, moment) else job.misfire_grace end)::wake._due_slot end;

-- What a claim does with a slot that is due. It serves that slot, a later one, or none: a blackout may have come to
-- cover it, or misfire may skip it. missed has the slots that misfire skips. If the run stands for several slots,
-- merged has the others, and merged_words says how many. Counting them may take most_steps.
create or replace function wake._plan_claim(due wake._due_slot, moment timestamptz, most_steps int,
  out serves timestamptz, out following wake._slot, out missed tstzrange, out merged tstzrange,
  out merged_words text, out error text)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  an_instant constant interval := interval '1 microsecond';
  timing wake._timing := due.timing;
  first_missed timestamptz;
  merges boolean;
  counted record;
begin
  following := wake._job_slot(timing, '-infinity', due.slot);
  if due.misfire = 'skip' and moment - wake._start(following) > due.grace then
    first_missed := following.at;
    following := wake._slot_starting_after(timing, moment - wake._elapsed(due.grace) - an_instant, first_missed);
    missed := tstzrange(first_missed, greatest(first_missed, coalesce(following.at, moment)));
  end if;
  if wake._start(following) <= moment and not following.is_blocked then
    serves := following.at;
    following := wake._job_slot(timing, serves, serves);
  end if;
  merges := wake._start(following) <= moment and due.misfire <> 'all' and serves is not null;
  if merges then
    first_missed := following.at;
    following := wake._slot_starting_after(timing, moment, serves);
    merged := tstzrange(first_missed, greatest(first_missed, coalesce(following.at, moment)));
    counted := wake._count_job_slots(timing, serves, least(moment, following.at - an_instant), most_steps);
    merged_words := case when counted.slots > 1 or timing.calendars is null then
      format('%s%s slots, from %s on, became one run', case when not counted.is_exact then 'at least ' end,
             counted.slots, wake._utc(serves)) end;
  end if;
  if timing.calendars is not null and (serves is distinct from due.slot or merges) then
    following.skips_at := due.slot;  -- blackouts may lie among the slots that this claim has passed
  end if;
exception when data_exception then
  serves := null;
  following := row(wake._look_again_at(moment), null, null, null, false);
  error := sqlerrm;
end
$$;

-- Records what was unusual about a job's claim. An alert's checks are merged all the time, which is no news.
create or replace function wake._announce_claim(job wake.jobs, cause text, missed tstzrange, merged tstzrange,
  merged_words text, error text, runner text)
returns void
language plpgsql as $$
begin
  if error is not null then
    perform wake._scheduler_event(job.id, job.name, 'invalid_schedule', error, runner);
  elsif cause = 'backfill' then
    perform wake._scheduler_event(job.id, job.name, 'gave_up', 'it was copied without the slots of its backfill',
                                  runner);
  elsif missed is not null then
    perform wake._scheduler_event(job.id, job.name, 'skipped', format('slots from %s were missed, up to %s',
      wake._utc(lower(missed)),
      case when num_nonnulls(job._occurrence, job.next_due_at) = 0 then 'the last'
           else 'the one at ' || wake._utc(upper(missed)) end), runner, missed);
  end if;
  if merged_words is not null and job.kind <> 'wake.alert' then
    perform wake._scheduler_event(job.id, job.name, 'merged', merged_words, runner, merged);
  end if;
end
$$;

-- What a claim is to do with each of these locked jobs.
-- Jobs with the same timing share one computation of their slots.
create or replace function wake._claim_plans(addresses tid[], moment timestamptz, most_steps int)
returns table (address tid, place bigint, own_slot timestamptz, cause text, given_slot timestamptz,
               request_left timestamptz, due_slot timestamptz, serves timestamptz, following wake._slot,
               missed tstzrange, merged tstzrange, merged_words text, error text)
language sql stable
begin atomic
  with picked as (
    select p.*, job.* from unnest(addresses) with ordinality p (address, place),
    lateral (
      select wake._next_cause(j, moment) as cause, wake._request_left(j, moment) as request_left,
             -- For a run that has no slot from a schedule: the time of its request, or a one-off's own.
             coalesce(case when execute_at <= moment then nullif(execute_at, '-infinity') end,
                      case when schedule is null then nullif(next_due_at, '-infinity') end, moment) as own_slot,
             case when num_nonnulls(_phase, execute_at, _flow, _backfill_left, _is_long) > 0
                  then wake._given_slot(j, moment) end as given_slot,
             case when schedule is not null then wake._slot_that_is_due(j, moment) end as due
      from wake.jobs j where ctid = p.address offset 0) job),
  alike as (
    select cause, given_slot, request_left, case when given_slot is null and cause <> 'backfill' then due end as due,
           array_agg(address) as addresses_alike, array_agg(place) as places, array_agg(own_slot) as own_slots
    from picked group by 1, 2, 3, 4)
  select job.*, cause, given_slot, request_left, (due).slot, plan.*
  from alike
  left join lateral (select * from wake._plan_claim(due, moment, most_steps) where (due).slot is not null offset 0) plan
    on true
  cross join lateral unnest(addresses_alike, places, own_slots) job (address, place, own_slot);
end;

-- Why the occurrence that a run of this cause belongs to was opened.
create or replace function wake._cause_after_claim(job wake.jobs, cause text, given_slot timestamptz) returns text
language sql immutable
return case when cause in ('retry', 'recovery', 'resume') or wake._is_in_backfill_slot(job) then job._cause
            when job.after is not null then 'after'
            when cause = 'requeue' and given_slot is not null then 'retry' else cause end;

-- The idempotency key that this work has had before. NULL if it needs a new one.
create or replace function wake._earlier_key(job wake.jobs, cause text, given_slot timestamptz) returns text
language sql
return case when cause in ('retry', 'recovery', 'resume') then job._key
            when given_slot is not null then wake._take_up(job.id, given_slot) end;

-- A time that the clocks skip runs when they have gone forward, which may be on the next day. It keeps its own date.
create or replace function wake._date_of_slot(slot timestamptz, schedule text, zone text) returns date
language plpgsql stable parallel safe set search_path = pg_catalog, pg_temp as $$
declare
  a_second constant interval := interval '1 second';
  shown timestamp := slot at time zone zone;
  before timestamp := (slot - a_second) at time zone zone;
  meant timestamp;
begin
  -- In UTC, the schedule names wall-clock times, whether or not they exist.
  if shown - before > a_second and wake._normalise(schedule) <> '@manual'
     and wake._period(wake._normalise(schedule), schedule) is null
     and wake._slot_after(schedule, 'UTC', (shown - a_second) at time zone 'UTC', null) at time zone 'UTC' > shown then
    meant := wake._slot_after(schedule, 'UTC', before at time zone 'UTC', null) at time zone 'UTC';
  end if;
  return least(meant, shown)::date;
end
$$;

-- wake.scheduled_date for a job's run. NULL if its zone or its slot was written past the triggers and is not valid.
create or replace function wake._date_for_run(job wake.jobs) returns date
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  source wake.jobs := case when job._flow is null then job else wake._source_of_slots(job.id) end;
begin
  return wake._date_of_slot(job._occurrence, source.schedule, source.timezone);
exception when data_exception then
  return null;
end
$$;
