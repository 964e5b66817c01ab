-- What blackouts do to jobs. A job's next_due_at jumps over them at once. Its "skipped" events are written only when
-- a blocked slot has passed, at _skips_at, since a blackout may be deleted before then.

-- Gives a job one event for each blackout that has blocked a slot by now, and returns when the next one will.
create or replace function wake._announce_skips(job wake.jobs, moment timestamptz, actor text) returns timestamptz
language plpgsql as $$
declare
  margin constant interval := interval '2 days';  -- no clock change is larger
  until timestamptz := least(job.next_due_at, job.ends_at, '9999-12-31 00:00+00');
  earliest timestamp := (job._skips_at at time zone job.timezone) - margin;
  blackout record;
  slot timestamptz;
  next_skip timestamptz;
begin
  for blackout in
    select distinct lower(b.during) as starts, b.during, b.calendar, b.note,
           sha256(convert_to(concat(extract(epoch from lower(b.during)), to_json(b.calendar), to_json(b.note)),
                             getdatabaseencoding())) as fingerprint
    from wake._blackouts b
    where b.during && tsrange(earliest, greatest(earliest, (until at time zone job.timezone) + margin))
      and b.calendars <@ job.skip_during
    order by 1, 2 desc
  loop
    exit when blackout.starts > (next_skip at time zone job.timezone) + margin;
    update wake._skipped_blackouts set ends = greatest(ends, upper(blackout.during))
    where job_id = job.id and fingerprint = blackout.fingerprint;
    continue when found;
    slot := wake._first_slot_during(blackout.during, job.schedule, job.timezone, job._skips_at);
    continue when (slot < until) is not true;
    if slot > moment then
      next_skip := least(next_skip, slot);
    else
      insert into wake._skipped_blackouts values (job.id, blackout.fingerprint, upper(blackout.during));
      perform wake._scheduler_event(job.id, job.name, 'skipped', format('the slot at %s lies in %s', wake._utc(slot),
        wake._blackout_in_words(blackout.calendar, blackout.during, blackout.note)), actor);
    end if;
  end loop;
  delete from wake._skipped_blackouts where job_id = job.id and ends < earliest;
  return next_skip;
end
$$;

-- Records the skips of those of these locked jobs whose _skips_at has come.
create or replace function wake._record_skips(job_ids bigint[], moment timestamptz, actor text) returns void
language plpgsql as $$
declare
  job wake.jobs;
begin
  for job in select * from wake.jobs j where j.id = any(job_ids) and j._skips_at <= moment loop
    begin
      if job._skips_at >= job._passed_over and (job.next_due_at <= job._skips_at) is not true
         and wake._blocked_until(job.skip_during, job._skips_at at time zone job.timezone) is null then
        -- The blackout is gone. It was deleted past the triggers, or by a transaction that could not see this job.
        job := wake._with_slot(job, '-infinity', job._skips_at, '-infinity');
      end if;
      if job._skips_at <= moment then
        job._skips_at := wake._announce_skips(job, moment, actor);
      end if;
    exception when invalid_parameter_value then
      job._skips_at := null;  -- its schedule was broken past the triggers, which wake.problems reports
    end;
    perform wake._write_job(job);
  end loop;
end
$$;

create or replace function wake._check_blackout() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  perform wake._check_label(new.calendar, 'calendar', 100);
  if (new.starts between '0001-01-01' and '9999-12-31') is not true or new.ends > '10000-01-01' then
    perform wake._refuse(
      format('blackout from %s to %s is not within the years 1 to 9999', wake._quote(new.starts::text),
             wake._quote(new.ends::text)),
      'Give finite times. To stop a job for good, give it an ends_at, or pause it.');
  elsif new.ends <= new.starts then
    perform wake._refuse(
      format('blackout from %s to %s does not end after it starts', wake._quote(new.starts::text),
             wake._quote(new.ends::text)),
      'A blackout is over at "ends", so give the day after its last. For one day, leave "ends" NULL.');
  elsif length(new.note) > 1000 then
    perform wake._refuse(format('note %s is longer than 1000 characters', wake._quote(new.note)), 'Shorten it.');
  end if;
  return new;
end
$$;

-- Locks all of these jobs, or none. Waiting for one while holding the others would keep those from starting.
create or replace function wake._lock_for_blackouts(job_ids bigint[]) returns bigint[]
language plpgsql as $$
begin
  for try in 1..1200 loop
    begin
      return array(select id from wake.jobs where id = any(job_ids) for no key update nowait);
    exception when lock_not_available then
      perform pg_sleep(0.05);
    end;
  end loop;
  raise exception 'an open transaction has kept a job that uses these calendars locked for a minute'
    using errcode = 'lock_not_available', hint = 'Nothing was changed. Let that transaction end, and try again.';
end
$$;

-- A skip that has happened is recorded while its blackout is still there.
create or replace function wake._before_blackouts_change() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  moment timestamptz := wake.now();
begin
  perform wake._record_skips(
    wake._lock_for_blackouts(array(select id from wake.jobs where _skips_at <= moment and enabled)), moment,
    wake._caller());
  return null;
end
$$;

-- A change takes effect at once. Jobs that are alike are tested together, and only those that it moves are written.
create or replace function wake._after_blackouts_change() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  moment timestamptz := wake.now();
  moved_ids bigint[] := wake._lock_for_blackouts(array(
    select unnest(alike.ids)
    from (select array_agg(id) as ids from wake.jobs where skip_during is not null and schedule is not null
          group by schedule, timezone, starts_at, ends_at, skip_during, next_due_at, _passed_over, _skips_at,
                   _schedule_error is null) alike
    join wake.jobs one on one.id = alike.ids[1], wake._replanned(one, moment) moved
    where (moved.next_due_at, moved._skips_at) is distinct from (one.next_due_at, one._skips_at)));
  job wake.jobs;
  replanned wake.jobs;
begin
  for job in select * from wake.jobs where id = any(moved_ids) loop
    -- A blocked slot may have passed while this waited for a lock. Unless its skip is recorded, it is judged afresh.
    job._passed_over := least(job._passed_over, job._skips_at);
    replanned := wake._replanned(job, case when job._skips_at = job._passed_over then moment else wake.now() end);
    replanned.updated_at := case when replanned.next_due_at is distinct from job.next_due_at then moment
                                 else job.updated_at end;
    perform wake._write_job(replanned), wake._wake_runners();
  end loop;
  return null;
end
$$;

create or replace trigger b_record_skips before update or delete or truncate on wake.blackouts
for each statement execute function wake._before_blackouts_change();

create or replace trigger c_blackout before insert or update on wake.blackouts
for each row execute function wake._check_blackout();

create or replace trigger d_replan after insert or update or delete or truncate on wake.blackouts
for each statement execute function wake._after_blackouts_change();
