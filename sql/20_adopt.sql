-- Adoption: rows that bypassed the triggers get their first slot. It schedules, and never fires.

-- When a row with no usable schedule is looked at again: neither NULL for ever nor due for ever.
create or replace function wake._floor(moment timestamptz) returns timestamptz
language sql stable as $$ select moment + interval '60 seconds' $$;

create or replace view wake._unscheduled as
select id, created_at from wake.jobs
where isfinite(next_due_at) is not true and enabled and (status = 'pending' or status = 'running');

create or replace function wake.adopt(max_jobs int default 100) returns int
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  outer_actor text := wake._enter_engine(coalesce(nullif(current_setting('wake.engine', true), ''), wake._caller()));
  moment timestamptz := wake.now();
  strays bigint[];
  unparsed bigint[];
  job record;
  adopted int := 0;
begin
  perform wake._check_count(max_jobs, 'max_jobs', 100000);
  select array(select id from wake._unscheduled order by created_at, id limit max_jobs for no key update skip locked),
         array(select id from wake.jobs where _schedule_error is not null and enabled and next_due_at <= moment
               order by next_due_at limit max_jobs for no key update skip locked)
  into strays, unparsed;

  if strays <> '{}' or unparsed <> '{}' then
    for job in
      with planned as materialized (
        select j.id, j.id = any(strays) as stray, j._schedule_error as old_error, first.error,
               case when j.schedule is not null then first.slot
                    else coalesce(j._occurrence, case when isfinite(j.execute_at) then j.execute_at end) end as slot
        from wake.jobs j
        left join lateral (select * from wake._try_slot(j.schedule, j.timezone, moment, null)
                           where j.schedule is not null offset 0) first on true
        where j.id = any(strays || unparsed))
      update wake.jobs j
      set next_due_at = coalesce(p.slot, wake._floor(moment)), _schedule_error = p.error, updated_at = moment,
          execute_at = nullif(j.execute_at, 'infinity')
      from planned p
      where j.id = any(array[p.id])
      returning j.id, j.name, j.next_due_at, p.stray, p.old_error, p.error
    loop
      if job.stray or job.error is null then
        adopted := adopted + 1;
        perform wake._scheduler_event(job.id, job.name, 'adopted',
          case when job.error is null then 'next due at ' else 'to be checked again at ' end
            || wake._utc(job.next_due_at));
      end if;
      if job.error is not null and job.error is distinct from job.old_error then
        perform wake._scheduler_event(job.id, job.name, 'invalid_schedule', job.error);
      end if;
    end loop;
    if adopted > 0 then
      perform wake._wake_runners();
    end if;
  end if;

  outer_actor := wake._leave_engine(outer_actor);
  return adopted;
end
$$;
