-- What is news to an alert.
--
-- wake._alert_items has a row for each problem that an alert knows of. Its subject is the job's id as text, or '' for
-- the whole database.
--
--   is_present     the alert holds it to be still wrong
--   is_untold      it is news under "new"
--   outcome        how it ended, while that is news under "resolved". It is under both if it came and went untold
--   replaced_by    for the outcome "replaced", the problem that the job has instead
--   appeared_at    the check that found it, or found it again
--   gone_at        the check that first found it gone. The row stays for a while, in case it comes back
--   settles_after  once it has come back: how long it must stay away before the alert says that it has gone
--
-- wake._alerts has a row for each alert:
--
--   delivery_id    the one-off that carries all its news, until a check finds that it has succeeded
--   test_id        the one-off that wake.test_alert made last
--   events_since   where to go on reading events. It lags by a minute, since an event may commit late
--   events_seen    the events after that time that it has read already
--   flooded        the codes that had too many jobs to list at its last check
--   muted_until    when its mute ends, until a check has found that it has

-- The most jobs that an alert follows one by one, for each code.
create or replace function wake._most_items() returns int
language sql immutable
return 20000;

-- How long a problem that has come back must stay away, if it was away for this long: twice that, up to an hour, and
-- ten checks more.
create or replace function wake._settling_time(period interval, absence interval) returns interval
language sql immutable
return least(2 * absence, interval '1 hour') + 10 * period;

-- The steps that were skipped at their last turn because one of these jobs had failed, each with that job. A new pass
-- replaces the last one, so this goes by events.
create or replace function wake._skipped_behind(failing bigint[]) returns table (job_id bigint, failing_id bigint)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return query
  with recursive behind (id, last_executed_at, because_of, since) as (
    select j.id, j.last_executed_at, j.id, j.last_succeeded_at from wake.jobs j
    where j.id = any(failing) and j._flow is not null
    union
    select step.id, step.last_executed_at, b.because_of, b.since from behind b,
    lateral (select l.step_id from wake._flow_links l where l.parent_id = b.id offset 0) link,
    lateral (select j.id, j.last_executed_at from wake.jobs j
             where j.id = link.step_id and j.enabled and j.run_when = 'succeeded' offset 0) step)
  select b.id, min(b.because_of) from behind b
  where b.id <> b.because_of
    and (select true from wake.events e
         where e.job_id = b.id and e.event = 'skipped' and e.at >= greatest(b.last_executed_at, b.since, '-infinity')
         limit 1)
  group by 1;
end
$$;

-- What is wrong now with the database and with the jobs that an alert covers, whether it tells of that code or not.
-- A skipped step is left out if the alert tells of the failure itself. Most of the words are added later.
create or replace function wake._current_items(alert wake.jobs, state wake._alerts, given_up bigint[],
  moment timestamptz)
returns setof wake._alert_items
language plpgsql stable set search_path = pg_catalog, pg_temp set plan_cache_mode = force_custom_plan as $$
declare
  codes text[] := wake._alert_codes(alert);
  job_groups wake._job_group[] := array(select g from wake._job_groups(null, moment) g);
  -- With a pattern, the jobs that match may come after any number that do not.
  most_listed int := case when alert.args ->> 'jobs' = '%' then wake._most_items() + 3 else 2000000000 end;
begin
  return query
  with findings as materialized (
    select f.problem, f.listed from wake._findings(job_groups, null, moment, most_listed) f
    union all select 'gave_up', given_up),
  failing_untold as (
    select j.id from findings f,
    lateral (select job.id, job.name from wake.jobs job where job.id = any(f.listed) offset 0) j
    where f.problem = 'failing' and 'skipped' = any(codes)
      and not (codes && '{failing,gave_up}' and wake._alert_covers(alert, j.id, j.name))),
  seen (problem, job_id, job_name, detail, hint) as (
    (select distinct on (d.problem) d.problem, null::bigint, null, d.detail, d.hint from wake._database_problems() d)
    union all
    select f.problem, j.id, j.name, null, null
    from findings f,
    lateral (select job.id, job.name from wake.jobs job
             where job.id = any(f.listed) and wake._alert_covers(alert, job.id, job.name)
               and job.id <> all(array_remove(array[alert.id, state.delivery_id, state.test_id], null))
             order by job.id limit wake._most_items()) j
    union all
    (select 'skipped', j.id, j.name,
            format('it was skipped, because job %s before it failed', wake._label_of(s.failing_id)),
            format('select wake.why(%s);', s.failing_id)
     from wake._skipped_behind(array(select id from failing_untold)) s,
     lateral (select job.id, job.name from wake.jobs job where job.id = s.job_id offset 0) j
     where wake._alert_covers(alert, j.id, j.name) order by j.id limit wake._most_items()))
  select alert.id, s.problem, coalesce(s.job_id::text, ''), s.job_id, s.job_name, s.detail, s.hint, true, true,
         null::timestamptz, moment, null::timestamptz, null::interval, null, null
  from seen s;
end
$$;

-- Gives the first thousand items that are news their words. They are kept, since the problem may be gone by the time
-- that it is told. afresh replaces the words of those that wake.problems still lists.
create or replace function wake._describe_items(alert_id bigint, moment timestamptz, afresh boolean default false)
returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
  blockers jsonb := (select wake._blockers() from wake._alert_items i
                     where i.alert_id = alert_id and i.problem = 'blocked' and i.is_untold limit 1);
begin
  update wake._alert_items i
  set (detail, hint) = (select words.detail, words.hint
                        from wake.jobs j, wake._explain(i.problem, j, moment, blockers) words where j.id = i.job_id)
  where i.alert_id = alert_id and (i.problem, i.subject) in (
    select first.problem, first.subject
    from (select n.*, row_number() over (partition by n.problem order by n.job_id) as place from wake._alert_items n
          where n.alert_id = alert_id and n.is_untold and n.job_id is not null) first
    where first.detail is null or (afresh and first.gone_at is null and first.problem = any(wake._problem_codes()))
    order by first.place limit 1000);
end
$$;

-- Notes which of an alert's items have gone, and makes that news once they have stayed away for long enough.
create or replace function wake._resolve_items(alert wake.jobs, current wake._alert_items[], flooded text[],
  moment timestamptz)
returns void
language plpgsql set search_path = pg_catalog, pg_temp set plan_cache_mode = force_custom_plan as $$
begin
  with missing as (
    select i.problem, i.subject from wake._alert_items i
    where i.alert_id = alert.id and i.is_present and i.problem not in ('missed', 'gate_open')
      and (i.problem <> all(flooded) or i.problem = 'gave_up')
    except
    select code, c.subject
    from unnest(current) c, unnest(case c.problem when 'failing' then '{failing,gave_up}' when 'gave_up' then '{}'
                                                  else array[c.problem] end) code),
  -- Each with its job's newest problem. One that the alert does not tell of counts as new. This sorts instead of
  -- joining, since the planner takes both lists for short ones, and would compare every pair.
  beside_newest as (
    select problem, subject, appeared_at is null as is_missing, first_value(problem) over same_job as newest,
           first_value(appeared_at) over same_job as newest_at
    from (select problem, subject, null as appeared_at from missing
          union all
          select c.problem, c.subject, coalesce(known.appeared_at, moment)
          from unnest(current) c left join wake._alert_items known using (alert_id, problem, subject)
          where c.problem <> 'gave_up' and exists (select from missing)) both_lists
    window same_job as (partition by subject
                        order by appeared_at desc nulls last, array_position(wake._news_codes(), problem))),
  gone as materialized (
    select m.problem, m.subject, verdict.outcome, other.problem as other_problem,
           wake._is_withdrawn(verdict.outcome)
             or (coalesce(i.gone_at, moment) + i.settles_after > moment) is not true as has_settled
    from beside_newest m
    join wake._alert_items i on (i.alert_id, i.problem, i.subject) = (alert.id, m.problem, m.subject) and m.is_missing
    left join wake.jobs j on j.id = i.job_id,
    lateral (select case when m.newest_at >= coalesce(i.gone_at, moment) then m.newest end) other (problem),
    wake._outcome(alert, i, j, other.problem, moment) verdict (outcome)
    where verdict.outcome is not null)
  update wake._alert_items i
  set gone_at = case when not wake._is_withdrawn(g.outcome) then coalesce(i.gone_at, moment) end,
      is_present = not g.has_settled, outcome = case when g.has_settled then g.outcome end,
      replaced_by = g.other_problem
  from gone g
  where (i.alert_id, i.problem, i.subject) = (alert.id, g.problem, g.subject) and (g.has_settled or i.gone_at is null);
end
$$;

-- Slots that these events tell of, if they are an hour or more apart. That is news once, and nothing resolves it.
-- It is none if a backfill already covers them.
create or replace function wake._add_missed_slots(alert wake.jobs, events wake.events[], moment timestamptz)
returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  insert into wake._alert_items as i (alert_id, problem, subject, job_id, job_name, detail, hint, appeared_at)
  select alert.id, 'missed', format('%s at %s', j.id, wake._utc(e.since)), j.id, j.name,
         format('its slots from %s until %s did not run', wake._utc(e.since), wake._utc(e.until)),
         format('select wake.backfill(%s, %L, %L);', j.id, wake._utc(e.since), wake._utc(e.until)), moment
  from (select job_id, min(lower(_missed)), max(upper(_missed)) from unnest(events) group by 1)
    e (job_id, since, until),
  lateral (select * from wake.jobs where id = e.job_id offset 0) j
  where j.kind <> 'wake.alert' and wake._alert_covers(alert, j.id, j.name)
    and not exists (select from wake._backfills b where b.job_id = j.id and b.dropped = 0 and b.slots[1] <= e.since
                      and (wake._try_slot(j.schedule, j.timezone, b.slots[cardinality(b.slots)], e.since)).slot
                          >= e.until)
    and (wake._try_slot(j.schedule, j.timezone, e.since, e.since)).slot - e.since >= interval '1 hour'
  limit wake._most_items()
  on conflict do nothing;
end
$$;

-- The gates that these events have opened, and that are still open. That too is news once.
create or replace function wake._add_open_gates(alert wake.jobs, events wake.events[], moment timestamptz) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  delete from wake._alert_items i
  where i.alert_id = alert.id and i.problem = 'gate_open'
    and (select wake._is_open_gate(j) from wake.jobs j where j.id = i.job_id) is not true;
  insert into wake._alert_items (alert_id, problem, subject, job_id, job_name, detail, hint, appeared_at)
  select alert.id, 'gate_open', format('%s at %s', j.id, wake._utc(j._occurrence)), j.id, j.name, e.detail,
         format('select wake.signal(%s%s);', j.id,
                case when wake._recurs(j) then format(', scheduled_for => %L', wake._exact_time(j._occurrence)) end),
         moment
  from unnest(events) e, lateral (select * from wake.jobs where id = e.job_id offset 0) j
  where wake._is_open_gate(j) and wake._alert_covers(alert, j.id, j.name)
  limit wake._most_items()
  on conflict do nothing;
  -- Its timeout may have been changed since it opened.
  update wake._alert_items i
  set detail = coalesce((select 'it waits for a signal until ' || wake._utc((wake._progress_of(j)).deadline)
                         from wake.jobs j where j.id = i.job_id), i.detail)
  where i.alert_id = alert.id and i.problem = 'gate_open' and i.is_untold;
end
$$;

-- Brings an alert's items up to date with the database, and returns its new state.
create or replace function wake._gather_news(alert wake.jobs, state wake._alerts, moment timestamptz)
returns wake._alerts
language plpgsql set search_path = pg_catalog, pg_temp set plan_cache_mode = force_custom_plan as $$
declare
  codes text[] := wake._alert_codes(alert);
  next_check timestamptz := (wake._try_slot(alert.schedule, alert.timezone, moment, null)).slot;
  period interval := coalesce(wake._elapsed(
    (wake._try_slot(alert.schedule, alert.timezone, next_check, next_check)).slot - next_check), '1 minute');
  events_since timestamptz := least(greatest(state.events_since, moment - interval '1 minute'), moment);
  events_seen bigint[];
  given_up bigint[];
  missed wake.events[];
  opened wake.events[];
  current wake._alert_items[];
  flooded text[];
begin
  -- A job that is known to be failing is no news when it gives up.
  select coalesce(array_agg(e.id) filter (where e.at >= events_since), '{}'),
         array_agg(distinct e.job_id)
           filter (where seen.id is null and e.event = 'gave_up' and failing.subject is null),
         array_agg(e) filter (where seen.id is null and e._missed is not null and 'missed' = any(codes)),
         array_agg(e) filter (where seen.id is null and e.event = 'opened' and 'gate_open' = any(codes))
  into events_seen, given_up, missed, opened
  from wake.events e
  left join unnest(state.events_seen) seen (id) using (id)
  left join wake._alert_items failing
    on (failing.alert_id, failing.problem, failing.subject) = (alert.id, 'failing', e.job_id::text)
   and failing.is_present and failing.gone_at is null
  where e.at >= state.events_since and (e.event in ('gave_up', 'opened') or not isempty(e._missed));
  perform wake._add_missed_slots(alert, missed, moment), wake._add_open_gates(alert, opened, moment);

  current := array(select c from wake._current_items(alert, state, given_up, moment) c);
  flooded := array(select problem from unnest(current) where problem = any(codes)
                   group by 1 having count(*) >= wake._most_items());

  update wake._alert_items i set job_name = j.name from wake.jobs j
  where i.alert_id = alert.id and j.id = i.job_id and j.name is distinct from i.job_name
    and wake._alert_covers(alert, j.id, j.name);

  -- What the alert no longer covers is dropped in silence, and so is what has been told as gone and has stayed away.
  delete from wake._alert_items i
  where i.alert_id = alert.id
    and (not (i.problem = any(codes) and wake._alert_covers(alert, i.job_id, i.job_name))
         or (not i.is_present and i.outcome is null
             and (i.gone_at + coalesce(i.settles_after, '0') + wake._settling_time(period, '1 hour') >= moment)
                 is not true));

  -- A problem that comes back is news only if the alert has said that it had gone.
  -- Only part of a flood is listed, and that part shifts. So a flood is news when it starts and when it ends.
  insert into wake._alert_items as i
  select c.* from unnest(current) c
  left join wake._alert_items known using (alert_id, problem, subject)
  where c.problem = any(codes)
    and case when known.is_present then known.gone_at is not null
             else not (c.problem = any(flooded) and c.problem = any(state.flooded)) end
  on conflict on constraint _alert_items_pkey do update
  set is_present = true, is_untold = i.is_untold or not i.is_present, outcome = null, appeared_at = moment,
      detail = case when i.is_present then i.detail else excluded.detail end,
      hint = case when i.is_present then i.hint else excluded.hint end, gone_at = null,
      settles_after = greatest(i.settles_after, case when i.gone_at is not null
                                                     then wake._settling_time(period, moment - i.gone_at) end);

  perform wake._resolve_items(alert, current, flooded, moment);

  -- A reminder gets new words. Giving up lasts until the job is mended, even if its event has been pruned.
  update wake._alert_items i
  set is_untold = true, hint = coalesce(c.hint, i.hint),
      detail = case when i.problem = 'gave_up'
                         and (select true from wake.events e where e.job_id = i.job_id and e.event = 'gave_up' limit 1)
                             is null then i.detail else c.detail end
  from wake._alert_items due left join unnest(current) c using (problem, subject)
  where due.alert_id = alert.id and due.is_present and not due.is_untold
    and due.told_at <= moment - wake._elapsed((alert.args ->> 'remind')::interval)
    and (c.problem is not null or (due.problem = 'gave_up' and due.gone_at is null))
    and (i.alert_id, i.problem, i.subject) = (alert.id, due.problem, due.subject);
  perform wake._describe_items(alert.id, moment);

  state.events_since := events_since;
  state.events_seen := events_seen;
  state.flooded := flooded;
  return state;
end
$$;
