-- The claim: locked jobs become runs, and their schedules move on, in one statement.

-- What a claim does with a slot that is due: the slot that it serves (NULL when all were skipped), and the next.
create or replace function wake._plan_slot(schedule text, zone text, slot timestamptz, misfire text, grace interval,
  moment timestamptz, out serves timestamptz, out following timestamptz, out error text)
language plpgsql stable as $$
begin
  serves := slot;
  if misfire = 'skip' and moment - slot > grace then
    serves := wake._slot_after(schedule, zone,
                               moment - make_interval(secs => date_part('epoch', grace) + 0.000001), slot);
    serves := case when serves <= moment then serves end;
  end if;
  following := wake._slot_after(schedule, zone, case when misfire = 'all' then slot else moment end, slot);
exception when data_exception then
  serves := null;
  following := wake._floor(moment);
  error := sqlerrm;
end
$$;

create or replace function wake._cause(execute_at timestamptz, recovering boolean, retry_at timestamptz,
  moment timestamptz)
returns text
language sql immutable as $$
  select case when execute_at <= moment then case when recovering then 'recovery' else 'requeue' end
              when retry_at is not null then 'retry' else 'schedule' end
$$;

-- A reused run id would let a runner report for another's job. Logical replication copies rows but not sequences,
-- and a failover can lose claims that runners still hold.
create or replace view wake._run_ids as
select greatest((select id from wake.history order by id desc limit 1),
                (select run_id from wake._leases order by run_id desc limit 1), 0) as highest,
       exists (select from wake._unbroken where _only_row) as unbroken;

create or replace function wake._skip_run_ids(highest bigint) returns void
language plpgsql as $$
begin
  -- Well clear of the ids that were lost, and of those that other scans are drawing.
  perform setval('wake.history_id_seq', greatest(highest, nextval('wake.history_id_seq')) + 1000000);
  if pg_try_advisory_xact_lock('wake._unbroken'::regclass::oid::int, 0) then
    insert into wake._unbroken default values on conflict do nothing;
  end if;
end
$$;

-- A job whose slots were all skipped, or whose schedule turns out not to parse, moves on without a run.
create or replace function wake._claim(addresses tid[], runner text, lease interval, moment timestamptz)
returns table (run_id bigint, job_id bigint, name text, kind text, command text, args jsonb, scheduled_for timestamptz,
               attempt int, cause text, timeout interval, owner name)
language plpgsql as $$
#variable_conflict use_column
declare
  -- Read again, now that the rows are locked: a job's last run may have ended since the scan began.
  started timestamptz := greatest(moment, wake.now());
  expires timestamptz := started + make_interval(secs => date_part('epoch', lease));
begin
  return query
  with picked as (
    select p.*, j.* from unnest(addresses) with ordinality p (address, place),
    lateral (
      select schedule, timezone, misfire, misfire_grace,
             wake._cause(execute_at, _recovering, _retry_at, moment) as cause,
             case when schedule is not null and _schedule_error is null and isfinite(next_due_at)
                       and next_due_at <= moment
                  then next_due_at end as slot
      from wake.jobs where ctid = p.address offset 0) j),
  alike as (  -- one slot computation for each distinct schedule
    select schedule, timezone, misfire, misfire_grace, cause,
           case when cause in ('schedule', 'requeue') then slot end as slot,
           array_agg(address) as addresses_alike, array_agg(place) as places
    from picked group by 1, 2, 3, 4, 5, 6),
  planned as materialized (
    select job.address, job.place, alike.cause, alike.slot, plan.*,
           case when alike.cause <> 'schedule' or alike.slot is null or plan.serves is not null
                then nextval('wake.history_id_seq') end as run_id
    from alike
    left join lateral (select * from wake._plan_slot(schedule, timezone, slot, misfire, misfire_grace, moment)
                       where slot is not null offset 0) plan on true
    cross join lateral unnest(alike.addresses_alike, alike.places) job (address, place)),
  claimed as (
    update wake.jobs j
    set status = case when p.run_id is null then 'pending' else 'running' end,
        next_due_at = case when j.schedule is null then least(j.next_due_at, moment)
                           else coalesce(p.following, j.next_due_at) end,
        execute_at = case when j.execute_at <= moment then j._held_requeue else j.execute_at end,
        retries = case when p.cause = 'requeue' then 0 else j.retries end,
        _occurrence = case when p.run_id is not null then
          coalesce(case when p.cause in ('retry', 'recovery') then j._occurrence end, p.serves,
                   case when j.execute_at <= moment then nullif(j.execute_at, '-infinity') end,
                   case when j.schedule is null then nullif(j.next_due_at, '-infinity') end, moment) end,
        _run_id = p.run_id, _retry_at = null, _held_requeue = null, _recovering = false, _cancelled = false,
        _schedule_error = coalesce(p.error, j._schedule_error), updated_at = moment
    from planned p
    where j.ctid = p.address
    returning p.place, p.run_id, j.id, j.name, j.kind, j.command, j.args, j._occurrence,
      least(j.retries, 1000000) + 1 as attempt,
      p.cause, j.timeout, j.owner,
      case when p.error is not null then wake._scheduler_event(j.id, j.name, 'invalid_schedule', p.error)
           when p.serves is distinct from p.slot then wake._scheduler_event(j.id, j.name, 'skipped',
             format('slots from %s were missed, up to the one at %s', wake._utc(p.slot),
                    wake._utc(coalesce(p.serves, p.following))))
      end as announced),
  leased as (
    insert into wake._leases (run_id, job_id, scheduled_for, started_at, expires_at, attempt, cause, runner, owner,
                              job_name, timeout)
    select run_id, id, _occurrence, started, expires, attempt, cause, _claim.runner, owner, name, timeout
    from claimed where run_id is not null)
  select run_id, id, name, kind, command, args, _occurrence, attempt, cause, timeout, owner
  from claimed where run_id is not null order by place;
end
$$;
