-- The runs to come, as a list and as a histogram. Jobs with the same timing and phase share one computation.

create or replace function wake._horizon(within interval, moment timestamptz) returns timestamptz
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  perform wake._check_duration(within, 'within', '1 millisecond');
  return moment + wake._elapsed(within);
end
$$;

-- The slots whose runs start after a moment, up to a time. A schedule that does not parse has none.
create or replace function wake._slots_until(timing wake._timing, first_slot timestamptz, moment timestamptz,
  until timestamptz)
returns setof wake._slot
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  slot wake._slot;
  period interval;
  following timestamptz;
  clear_until timestamptz;  -- before this, no date and no blackout needs a look
begin
  if timing.schedule is null or (wake._try_slot(timing.schedule, timing.zone, moment, null)).slot is null then
    return;
  end if;
  slot := wake._slot_starting_after(timing, moment, first_slot);
  period := wake._period(wake._normalise(timing.schedule), timing.schedule);
  for step in 1..1000000 loop
    if (slot.at <= until) is not true then
      return;
    elsif not slot.is_blocked then
      return next slot;
    end if;
    following := case when period is not null then slot.at + period
                      when timing.spread is null and clear_until is not null
                        then wake._slot_after(timing.schedule, timing.zone, slot.at, slot.at) end;
    if following < clear_until then
      slot.at := following;
    else
      slot := wake._job_slot(timing, slot.at, slot.at);
      clear_until := case when not slot.is_blocked and slot.at <= until
                               and (period is not null or timing.spread is null)
                          then least(timing.ends_at, wake._unblocked_until(timing.calendars, slot.at, timing.zone)) end;
    end if;
  end loop;
  perform wake._refuse(format('schedule %s has over a million slots in that time', wake._quote(timing.schedule)),
    'Ask for a shorter time.');
exception when datetime_field_overflow then
  return;  -- its dates were written past the triggers
end
$$;

-- Jobs that differ only in their share of a spread get their slots together, with the whole of it as their delay.
-- cause is NULL for a slot or a one-off's own time. Starts up to since are left out.
create or replace function wake._coming(moment timestamptz, since timestamptz, until timestamptz)
returns table (at timestamptz, ids bigint[], cause text)
language sql stable
begin atomic
  with startable as not materialized (
    select j.id, j.name, j.schedule, j.timezone, j.starts_at, j.ends_at, j.skip_during, j.spread, j.next_due_at,
           j.execute_at, j._retry_at,
           case when j.queue in (select q.name from wake.queues q where q.open_during is not null)
                     and j.kind not in ('wake.alert', 'wake.gate') then j.queue end as queue_with_hours
    from wake.jobs j
    where j.enabled and not wake._is_finished(j.status) and not exists (select from wake.settings where paused)
      and (j.queue not in (select q.name from wake.queues q where q.paused) or j.kind = 'wake.alert')),
  alike as (
    select case when j.schedule is not null
                then row(j.schedule, j.timezone, j.starts_at, j.ends_at, j.skip_during, j.spread, 1)::wake._timing
           end as timing,
           j.queue_with_hours, first.slot, array_agg(j.id) as ids,
           array_agg(wake._share(j.name, j.id)) filter (where j.spread is not null) as shares,
           array_agg(j.id) filter (where coalesce(j._retry_at, j.execute_at) is not null) as out_of_turn
    from startable j,
         lateral (select case when j.schedule is not null then j.next_due_at
                              when j._retry_at is null then coalesce(j.execute_at, j.next_due_at) end) first (slot)
    where first.slot <= until or coalesce(j._retry_at, j.execute_at) is not null
    group by 1, 2, 3),
  -- A queue that is closed may start on one day what came due in the days before.
  slotted as (
    select *, greatest(moment, since - case when queue_with_hours is null then interval '0' else '8 days' end) as after
    from alike where isfinite(slot) and slot <= until),
  due (at, ids, cause, queue_with_hours) as (
    select slot, ids, null, queue_with_hours from slotted where (timing).schedule is null and slot > after
    union all
    select run.*, null, queue_with_hours
    from slotted, wake._slots_until(slotted.timing, slotted.slot, slotted.after, until) slot,
    lateral (select slot.at, slotted.ids where slot.delay is null
             union all
             select slot.at + wake._part_of(slot.delay, job.share), array[job.id]
             from unnest(slotted.ids, slotted.shares) job (id, share) where slot.delay is not null) run (at, ids)
    where (slotted.timing).schedule is not null and run.at > slotted.after and run.at <= until
    union all
    select distinct on (j.id, run.at) run.at, array[j.id], run.cause, alike.queue_with_hours
    from alike, unnest(out_of_turn) listed (id),
    lateral (select id, schedule, execute_at, _retry_at, _phase, wake._is_open_gate(job) as is_open_gate
             from wake.jobs job where id = listed.id offset 0) j,
    lateral (values (case when j.schedule is not null or j._retry_at is not null then j.execute_at end, 'requeue'),
                    (case when not j.is_open_gate and j._phase <> 'requeued' then j._retry_at end,
                     case when j._phase in ('snoozed', 'continued') then 'resume' else 'retry' end)) run (at, cause)
    where run.at > moment and run.at <= until)
  select at, ids, cause from due where queue_with_hours is null and at > since
  union all
  -- The slots that come while a queue is closed show as one start, when it opens.
  select distinct start, due.ids, due.cause
  from due join wake.queues q on q.name = due.queue_with_hours, wake._start_in(q, due.at, moment) start
  where start > since and start <= until;
end;

create or replace function wake.upcoming(within interval default '24 hours')
returns table (at timestamptz, job_id bigint, name text, schedule text)
language plpgsql stable set search_path = pg_catalog, pg_temp set jit = off as $$
declare
  moment timestamptz := wake.now();
  until timestamptz := wake._horizon(within, moment);
begin
  return query
  select c.at, j.id, j.name, j.schedule
  from wake._coming(moment, moment, until) c, unnest(c.ids) listed (id) join wake.jobs j using (id)
  order by c.at, j.id;
end
$$;
comment on function wake.upcoming is 'Lists when enabled jobs will start within the coming interval, in order.';

create or replace function wake.load(within interval default '24 hours')
returns table (at timestamptz, slots bigint, bar text)
language plpgsql stable set search_path = pg_catalog, pg_temp set jit = off as $$
declare
  moment timestamptz := wake.now();
  until timestamptz := wake._horizon(within, moment);
  midnight timestamptz := date_trunc('day', moment);
  width interval := (select min(w) from unnest('{1s,5s,15s,1m,5m,15m,30m,1h,3h,6h,12h,24h,168h}'::interval[]) w
                     where 60 * w >= until - moment);
begin
  return query
  with counted as (
    select date_bin(width, c.at, midnight) as start, sum(cardinality(c.ids)) as total
    from wake._coming(moment, moment, until) c group by 1)
  select start, coalesce(total, 0), repeat('#', coalesce(ceil(60.0 * total / max(total) over ()), 0)::int)
  from generate_series(date_bin(width, moment, midnight), until, width) start left join counted using (start)
  order by start;
end
$$;
comment on function wake.load is
  'Draws the slots within the coming interval as a histogram, to show where they pile up.';
