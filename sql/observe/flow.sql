-- wake.flow, and what the diagnosis says about flows, queues and keys.

-- The jobs of the flow that this job is in.
create or replace function wake._flow_members(job_id bigint) returns setof bigint
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
begin
  return query
  with recursive members (id) as (
    select job_id
    union
    select neighbour.id from members m,
    lateral (select l.parent_id from wake._flow_links l where l.step_id = m.id
             union all
             select l.step_id from wake._flow_links l where l.parent_id = m.id offset 0) neighbour (id))
  select id from members;
end
$$;
call wake._pin_plans('_flow_members');

create or replace function wake.flow(job text)
returns table (job_id bigint, name text, after text[], state text, started_at timestamptz, finished_at timestamptz)
language plpgsql stable set search_path = pg_catalog, pg_temp set jit = off as $$
declare
  wanted bigint := wake._job_id(job);
begin
  return query
  select j.id, j.name, j.after, seen.state,
         case when seen.state = 'running' then (select l.started_at from wake._leases l where l.run_id = j._run_id)
              when j._retry_at is not null and j._phase <> 'requeued' then j.last_executed_at
              when node.pass_id <> 0 then case when node.state = 'ended' then node.started_at end
              when seen.state in ('succeeded', 'failed', 'cancelled') then j.last_executed_at end,
         case when node.pass_id <> 0 then case when node.state = 'ended' then node.finished_at end
              when seen.state = 'succeeded' then j.last_succeeded_at
              when seen.state in ('failed', 'cancelled') then coalesce(node.finished_at, j.updated_at) end
  from wake._flow_members(wanted) member (id)
  cross join lateral (select * from wake.jobs where id = member.id offset 0) j
  left join wake._flow_jobs n on n.job_id = j.id
  left join lateral (select * from wake._pass_steps s where s.job_id = j.id order by s.pass_id desc limit 1) node
    on true
  cross join lateral (select case
    when j.status = 'running' then 'running'
    when j._flow = 'recurring' and node.job_id is null then 'waiting'
    when node.state = 'ended' and j._phase is distinct from 'requeued' then node.outcome
    when wake._is_finished(j.status) then j.status
    when not j.enabled then 'disabled'
    when j._phase in ('retrying', 'recovering') then 'retrying'
    when wake._state(j) = 'resuming' then coalesce(wake._resuming_state(j, wake.now()), 'due')
    when coalesce(j._retry_at, least(j.execute_at, j.next_due_at)) <= wake.now() then 'due'
    else 'waiting' end) seen (state)
  order by n.depth, j.id;
end
$$;
comment on function wake.flow(text) is
  'The jobs of the flow that a job is in, parents first, with how each stands in the latest pass.';

create or replace function wake.flow(job bigint)
returns table (job_id bigint, name text, after text[], state text, started_at timestamptz, finished_at timestamptz)
language sql stable
begin atomic
  select * from wake.flow(job::text);
end;
comment on function wake.flow(bigint) is 'The jobs of a flow, by the id of one of them.';

-- Up to five jobs by name, and then "and more".
create or replace function wake._labels(job_ids bigint[]) returns text
language sql stable
return (select string_agg(wake._label_of(id), ', ' order by id) from unnest(job_ids[: 5]) id)
    || case when cardinality(job_ids) > 5 then ' and more' else '' end;

-- What a job waits for, apart from its time and a free runner. NULL if nothing.
create or replace function wake._hold_up(job wake.jobs) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  place wake._flow_jobs := (select n from wake._flow_jobs n where n.job_id = job.id);
  node wake._pass_steps := case when place.job_id is not null then wake._pass_step(job.id) end;
  queue wake.queues := (select q from wake.queues q where q.name = job.queue and not wake._is_delivery(job.id));
  moment timestamptz := wake.now();
  room record := wake._room_in(queue, moment);
begin
  if not wake._is_linked(job) or (job.after is not null and place.job_id is null) then
    return 'it has not been linked to its parents';
  elsif job.after is not null and wake._is_idle(job) then
    return case when place.root_id is not null and (node.state <> 'ended') is not true
                then format('it follows %s, and waits for the next pass of %s', wake._labels(array(
                       select parent_id from wake._flow_links where step_id = job.id limit 6)),
                       wake._label_of(place.root_id))
                else coalesce('it waits for ' || wake._labels(wake._open_parents(node, 6)),
                              'its parents have ended, and the next scan will decide it') end;
  elsif wake._waits_for_steps(job) then
    return concat('its last pass has not ended', ', and waits for ' || wake._labels(array(
      select s.job_id from wake._pass_steps s
      where s.pass_id = node.pass_id and s.pass_id <> 0 and s.state = 'started' limit 6)));
  elsif job.dedupe_key is not null and wake._key_holder(job) is not null then
    return format('job %s, which has the same dedupe_key, has not ended', wake._label_of(wake._key_holder(job)));
  elsif queue.paused and job.kind <> 'wake.alert' then
    return format('its queue %s is paused', wake._quote(queue.name));
  elsif (room.free <= 0) is not true or job.kind in ('wake.alert', 'wake.gate') then
    return null;
  elsif room.reopens_at = 'infinity' then
    return format('its queue %s never opens, since its %s is not valid', wake._quote(queue.name),
                  case when queue.max_starts < 1 then 'max_starts' else 'open_during or timezone' end);
  elsif wake._is_closed(queue, moment) then
    return format('its queue %s is closed until %s', wake._quote(queue.name),
                  wake._when(room.reopens_at, queue.timezone, moment));
  elsif room.reopens_at is not null then
    return format('its queue %s has used its %s per %s, and has more at %s', wake._quote(queue.name),
                  wake._counted(queue.max_starts, 'start', 'starts'), queue.starts_per,
                  wake._when(room.reopens_at, queue.timezone, moment));
  else
    return format('its queue %s is full, at max_running = %s, with %s', wake._quote(queue.name), queue.max_running, (
      select string_agg(format('run %s of job %s', l.run_id, coalesce(nullif(wake._quote(l.job_name), 'NULL'),
                                                                      l.job_id::text)), ', ' order by l.run_id)
      from (select * from wake._leases where _leases.queue = job.queue order by run_id limit 5) l));
  end if;
end
$$;

-- Enabled steps that will not run because of a disabled job upstream, each with that job. In a recurring flow, a
-- disabled step is skipped, and so are the steps that need its success. A disabled one-off holds all that follow it.
create or replace function wake._behind_disabled() returns table (job_id bigint, disabled_id bigint)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return query
  with recursive behind (id, because_of) as (
    select j.id, j.id from wake._flow_jobs n join wake.jobs j on j.id = n.job_id
    where not j.enabled and j.status = 'pending' and n.root_id is distinct from j.id
    union
    select step.id, b.because_of from behind b,
    lateral (select l.step_id from wake._flow_links l where l.parent_id = b.id offset 0) link,
    lateral (select j.id from wake.jobs j
             where j.id = link.step_id and j.enabled and j.status = 'pending'
               and case when j._flow = 'recurring' then j.run_when = 'succeeded' else wake._is_idle(j) end
             offset 0) step)
  select b.id, min(b.because_of) from behind b where b.id <> b.because_of group by 1;
end
$$;

-- Work that a paused job holds up through its dedupe key, each with that job. It waits behind that job or in it.
create or replace function wake._behind_paused_keys() returns table (job_id bigint, disabled_id bigint)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return query
  select j.id, j.id from wake._keys k, lateral (select * from wake.jobs where id = k.paused_job offset 0) j
  where k.paused_job is not null and not j.enabled and j.status = 'pending'
    and (j.owner, j.dedupe_key) = (k.owner, k.dedupe_key)
  union all
  select waiting.id, paused.id
  from (select id, owner, dedupe_key from wake.jobs j
        where dedupe_key is not null and (status = 'pending' or status = 'running') and not enabled
          and not wake._is_running(j) order by dedupe_key) paused,
  lateral (select keyed.id from wake._jobs_with_key(paused.owner, paused.dedupe_key) keyed
           where (other).enabled and wake._key_holder(other) = paused.id offset 0) waiting;
end
$$;
call wake._pin_plans('_behind_paused_keys');

-- The paused job that each blocked job waits for, by the id of the blocked one.
create or replace function wake._blockers() returns jsonb
language sql stable
return (select jsonb_object_agg(job_id, disabled_id)
        from (select * from wake._behind_disabled() union all select * from wake._behind_paused_keys()) blocked);

-- Steps whose flow was broken by writes that bypassed the triggers. parent_id is the parent concerned, if any.
create or replace function wake._broken_steps(only_job bigint)
returns table (job_id bigint, fault text, parent_id bigint)
language plpgsql stable set search_path = pg_catalog, pg_temp set plan_cache_mode = force_custom_plan as $$
begin
  return query
  select j.id, case when not wake._is_linked(j) then 'cannot be linked'
                    when j.schedule is not null then 'has a schedule' else 'lost its links' end, null::bigint
  from wake.jobs j left join wake._flow_jobs n on n.job_id = j.id
  where j.after is not null and j.enabled and not wake._is_finished(j.status) and (only_job is null or j.id = only_job)
    and wake._is_in_play(j)
    and case when wake._is_linked(j) then n.job_id is null or j.schedule is not null
             else exists (select from wake._aside a where a.job_id = j.id)
                  or exists (select from unnest(j.after) entry where wake._job_id(entry, missing_ok => true) is null)
        end
  union all
  select j.id, case when p.id is null then 'lost a parent' when p.owner <> j.owner then 'has two owners'
                    when wake._is_finished(p.status) then 'missed an ending' else 'changed its root' end, l.parent_id
  from wake._flow_links l join wake.jobs j on j.id = l.step_id left join wake.jobs p on p.id = l.parent_id
  where j.enabled and j.status = 'pending' and wake._is_linked(j) and j.after is not null
    and (only_job is null or j.id = only_job)
    and (j._flow = 'recurring' or (select began.outcome is null from wake._pass_links began
                                   where (began.step_id, began.parent_id, began.pass_id) = (j.id, l.parent_id, 0)))
    and (p.id is null or p.owner <> j.owner or (p.after is null and (p.schedule is null) = (j._flow = 'recurring'))
         or (wake._is_finished(p.status) and not exists (select from wake._flow_work w where w.job_id = p.id)));
end
$$;

create or replace function wake._explain_flow(problem text, job wake.jobs, blockers jsonb, moment timestamptz,
  out detail text, out hint text)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  broken record;
  disabled_id bigint := (blockers ->> job.id::text)::bigint;
begin
  if problem = 'queue_paused' then
    detail := format('its queue %s is paused, so it will not start', wake._quote(job.queue));
    hint := format('update wake.queues set paused = false where name = (select queue from wake.jobs where id = %s);',
                   job.id);
  elsif problem = 'blocked' and wake._waits_for_steps(job) then
    detail := format('it has been due for %s, but %s', wake._span(least(job.execute_at, wake._own_time(job)), moment),
                     wake._hold_up(job));
    hint := format('select wake.cancel(%s); -- to end that pass; or see: select * from wake.flow(%1$s);', job.id);
  elsif problem = 'blocked' and (wake._long_blockage(job, moment)).detail is not null then
    select * into detail, hint from wake._long_blockage(job, moment);
  elsif problem = 'blocked' then
    detail := case
      when disabled_id = job.id then 'it is disabled, and work that was enqueued since with its dedupe_key waits in it'
      when job.after is null or not wake._is_idle(job) and job._flow = 'one-off' then
        format('it cannot start, because job %s, which has the same dedupe_key, is disabled',
               wake._label_of(disabled_id))
      else format('it %s, because %s before it is disabled',
                  case when job._flow = 'recurring'
                            and not (select wake._is_in_long_work(j) from wake.jobs j where j.id = disabled_id)
                       then 'is skipped in every pass' else 'cannot start' end,
                  wake._label_of(disabled_id)) end;
    hint := format('select wake.resume(%s);', disabled_id);
  else
    select * into broken from wake._broken_steps(job.id) limit 1;
    detail := 'a write past the triggers has broken its flow: ' || case broken.fault
      when 'cannot be linked' then coalesce((select a.error from wake._aside a where a.job_id = job.id),
        (select format('it follows %s, which does not exist', wake._quote(entry)) from unnest(job.after) entry
         where wake._job_id(entry, missing_ok => true) is null limit 1))
      when 'has a schedule' then 'it has both a schedule and "after"'
      when 'lost its links' then 'it was copied without its links to its parents'
      when 'lost a parent' then format('its parent, job %s, is gone', broken.parent_id)
      when 'has two owners' then format('its parent %s has another owner', wake._label_of(broken.parent_id))
      when 'missed an ending' then format('its parent %s has ended unnoticed', wake._label_of(broken.parent_id))
      else format('its parent %s has gained or lost its schedule', wake._label_of(broken.parent_id)) end;
    hint := case broken.fault
      when 'lost its links' then 'update wake.jobs set after = after where after is not null;'
      when 'missed an ending' then format('update wake.jobs set enabled = enabled where id = %s;', broken.parent_id)
      else format('select wake.unschedule(%s); -- or mend its flow with an ordinary UPDATE', job.id) end;
  end if;
end
$$;
