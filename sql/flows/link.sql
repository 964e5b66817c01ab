-- Linking turns the names in a step's column "after" into rows of wake._flow_links, and checks the flow that results.
-- It happens at COMMIT, so that jobs can be written in any order, and in adoption, for rows that bypassed the triggers.
--
-- It locks the step's parents and all that follows the step. So of two edits that would make a cycle together, the
-- later sees the earlier.

-- Replaces the links of these steps. A one-off step that has ended may name parents that are gone.
create or replace function wake._find_parents(step_ids bigint[]) returns void
language plpgsql as $$
declare
  outer_mark text;
  missing record;
  linked_to text[];
begin
  perform from wake._flow_links l, lateral (select from wake.jobs p where p.id = l.parent_id for no key update) parent
  where l.step_id = any(step_ids);
  with old as (delete from wake._flow_links where step_id = any(step_ids) returning parent_id, parent_name)
  select array_agg(parent_id::text) || array_agg(parent_name) into linked_to from old
  where (select true from wake.jobs p where p.id = parent_id) is null;

  outer_mark := wake._begin_own_write();
  update wake.jobs set _linked_as = hash_array(after) where id = any(step_ids);
  outer_mark := wake._end_own_write(outer_mark);
  perform wake._check_step(j) from wake.jobs j where j.id = any(step_ids) and j.schedule is not null;

  with named as (
    select step.id as step_id, step.status, entry, parent.id as parent_id, parent.name
    from wake.jobs step cross join unnest(step.after) entry
    left join lateral (select p.id, p.name from wake.jobs p
                       where p.id = wake._job_id(entry, missing_ok => true) and entry in (p.name, p.id::text)
                       for no key update) parent on true
    where step.id = any(step_ids)),
  linked as (
    insert into wake._flow_links (parent_id, step_id, parent_name)
    select parent_id, step_id, name from named where parent_id is not null
    on conflict do nothing)
  select step_id, entry into missing from named where parent_id is null and not wake._is_finished(status) limit 1;
  if found and missing.entry = any(linked_to) then
    perform wake._refuse(
      format('job %s cannot be deleted, since step %s follows it', wake._quote(missing.entry),
             wake._label_of(missing.step_id)),
      'First take it out of the step''s "after", or delete its steps with it.');
  elsif found then
    perform wake._refuse(
      format('step %s follows %s, which does not exist', wake._label_of(missing.step_id), wake._quote(missing.entry)),
      'Create that job, or take it out of the step''s "after".');
  end if;

  -- Writing the parents, not just locking them, makes an edit of them that has an older snapshot fail with 40001.
  outer_mark := wake._begin_own_write();
  update wake.jobs set _flow = _flow
  where id = any(array(select distinct parent_id from wake._flow_links where step_id = any(step_ids)))
    and after is not null;
  outer_mark := wake._end_own_write(outer_mark);
end
$$;

-- These jobs and all that follow them, locked. While it waits for a lock, more steps may be added, so it looks again.
create or replace function wake._lock_with_followers(job_ids bigint[]) returns bigint[]
language plpgsql as $$
declare
  locked bigint[] := job_ids;
  found_now bigint[];
begin
  loop
    found_now := array(
      with recursive followers (id) as (
        select unnest(job_ids)
        union
        select l.step_id from followers f,
        lateral (select step_id from wake._flow_links where parent_id = f.id offset 0) l)
      select id from followers);
    exit when cardinality(found_now) <= cardinality(locked);
    locked := found_now;
    perform from wake.jobs where id = any(locked) for no key update;
  end loop;
  return found_now;
end
$$;

-- Gives the parents of these steps that follow nothing themselves their place in the flow, and returns them.
create or replace function wake._add_roots(step_ids bigint[]) returns bigint[]
language plpgsql as $$
declare
  root_ids bigint[] := array(
    select distinct l.parent_id from wake._flow_links l
    where l.step_id = any(step_ids) and (select p.after is null from wake.jobs p where p.id = l.parent_id));
  outer_mark text;
begin
  insert into wake._flow_jobs (job_id, root_id, depth)
  select j.id, case when j.schedule is not null then j.id end, 0 from wake.jobs j
  where j.id = any(root_ids)
    and (j._flow is null or (select true from wake._flow_jobs known where known.job_id = j.id) is null)
  on conflict (job_id) do update set root_id = excluded.root_id, depth = 0;

  outer_mark := wake._begin_own_write();
  update wake.jobs set _flow = case when schedule is null then 'one-off' else 'recurring' end where id = any(root_ids);
  outer_mark := wake._end_own_write(outer_mark);
  return root_ids;
end
$$;

-- Works out the depth and the root of these steps, a level at a time. A step in a cycle is left with no depth.
create or replace function wake._place_steps(step_ids bigint[]) returns void
language plpgsql as $$
declare
  candidates bigint[] := step_ids;
  placed bigint[];
begin
  insert into wake._flow_jobs (job_id) select unnest(step_ids) on conflict (job_id) do update set depth = null;
  while candidates <> '{}' loop
    with level as (
      update wake._flow_jobs n
      set depth = coalesce(parents.depth, 0) + 1, root_id = parents.root_id
      from unnest(candidates) step (id),
      lateral (select max(p.depth) as depth, min(p.root_id) as root_id, count(*) = count(p.depth) as all_placed
               from wake._flow_links l,
               lateral (select * from wake._flow_jobs where job_id = l.parent_id offset 0) p
               where l.step_id = step.id) parents
      where n.job_id = any(array[step.id]) and n.depth is null and parents.all_placed
      returning n.job_id)
    select array_agg(job_id) into placed from level;
    candidates := array(select distinct step_id from wake._flow_links where parent_id = any(placed));
  end loop;
end
$$;

-- The jobs of a cycle, given a step that was left with no depth.
create or replace function wake._cycle_in_words(step_id bigint) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  path bigint[] := array[]::bigint[];
  here bigint := step_id;
begin
  while here <> all(path) loop
    path := path || here;
    here := (select l.parent_id from wake._flow_links l
             where l.step_id = here and (select n.depth is null from wake._flow_jobs n where n.job_id = l.parent_id)
             limit 1);
  end loop;
  path := path[array_position(path, here) :] || here;
  return (select string_agg(wake._label_of(id), ' after ' order by place)
          from unnest(path[: 20]) with ordinality job (id, place))
    || case when cardinality(path) > 20 then ', and so on' else '' end;
end
$$;

create or replace function wake._check_flow(step_ids bigint[]) returns void
language plpgsql as $$
declare
  fault record;
begin
  select job_id into fault from wake._flow_jobs where job_id = any(step_ids) and depth is null limit 1;
  if found then
    perform wake._refuse('these jobs would wait for each other: ' || wake._cycle_in_words(fault.job_id),
      'Take one of them out of another''s "after".');
  end if;

  select j.dedupe_key, wake._label(j) as step into fault from wake.jobs j
  where j.id = any(step_ids) and j.dedupe_key is not null
    and (select n.root_id is not null from wake._flow_jobs n where n.job_id = j.id) limit 1;
  if found then
    perform wake._refuse(format('dedupe_key %s is on the recurring step %s', wake._quote(fault.dedupe_key), fault.step),
      'Only a one-off takes a key. A recurring job never overlaps itself anyway.');
  end if;

  select wake._label_of(l.step_id) as step, wake._label_of(l.parent_id) as parent, step.owner, step.root_id,
         step._declared_flow as declared, parent.owner as parents_owner, parent.root_id as parents_root
  into fault
  from wake._flow_links l,
  lateral (select j.owner, j._declared_flow, (select n.root_id from wake._flow_jobs n where n.job_id = j.id)
           from wake.jobs j where j.id = l.step_id offset 0) step,
  lateral (select j.owner, (select n.root_id from wake._flow_jobs n where n.job_id = j.id)
           from wake.jobs j where j.id = l.parent_id offset 0) parent
  where l.step_id = any(step_ids)
    and (step.owner <> parent.owner or step.root_id is distinct from parent.root_id
         or (step._declared_flow = 'recurring') <> (step.root_id is not null))
  limit 1;
  if not found then
    return;
  elsif fault.owner <> fault.parents_owner then
    perform wake._refuse(format('step %s is owned by %s, but its parent %s by %s', fault.step, wake._quote(fault.owner),
                                fault.parent, wake._quote(fault.parents_owner)),
      'All jobs of a flow must have one owner. Change them in the same transaction.');
  elsif fault.root_id <> fault.parents_root then
    perform wake._refuse(format('step %s would have two roots with a schedule, %s and %s', fault.step,
                                wake._label_of(fault.root_id), wake._label_of(fault.parents_root)),
      'A recurring flow has one job with a schedule. Make the other a step that follows it.');
  elsif fault.root_id is distinct from fault.parents_root then
    perform wake._refuse(format('step %s would follow both the recurring job %s and the one-off %s', fault.step,
                                wake._label_of(fault.root_id), fault.parent),
      'A flow is either recurring or made of one-offs. Take one of them out of its "after".');
  elsif fault.declared = 'recurring' then
    perform wake._refuse(format('recurring step %s cannot follow %s, which is a one-off', fault.step, fault.parent),
      'To follow a one-off, use wake.enqueue.');
  else
    perform wake._refuse(format('one-off step %s cannot follow %s, which is recurring', fault.step, fault.parent),
      'To follow a recurring job, use wake.schedule.');
  end if;
end
$$;

-- If a flow gets a new root, the latest pass goes over to that, and so one that is under way goes on.
create or replace function wake._hand_over_passes(job_ids bigint[]) returns void
language plpgsql as $$
declare
  move record;
  root wake.jobs;
begin
  for move in
    select distinct p.id, p.slot, n.root_id from wake._flow_jobs n,
    lateral (select pass_id from wake._pass_steps s where s.job_id = n.job_id order by s.pass_id desc limit 1) latest,
    lateral (select * from wake._passes where id = latest.pass_id offset 0) p
    where n.job_id = any(job_ids) and n.root_id <> p.root_id order by p.id desc
  loop
    select * into root from wake.jobs where id = move.root_id;
    continue when root._phase is not null or exists (select from wake._passes p where p.root_id = root.id)
      or exists (select from wake._passes p join wake.jobs j on j.id = p.root_id
                 where p.id = move.id and wake._is_root(j));
    update wake._passes set root_id = root.id where id = move.id;
    insert into wake._pass_steps (job_id, pass_id, state, outcome) values (root.id, move.id, 'ended', 'skipped')
    on conflict do nothing;
    root._phase := 'in_pass';
    root._cause := 'schedule';
    root._occurrence := move.slot;
    perform wake._update_job(root);
  end loop;
end
$$;

-- One-offs join pass 0 as they are, and the links of the edited steps are made afresh.
create or replace function wake._join_one_offs(job_ids bigint[], edited_ids bigint[]) returns void
language plpgsql as $$
begin
  with joined as (
    insert into wake._pass_steps (job_id, pass_id, state, outcome, has_failure)
    select j.id, 0, case when ended.outcome is not null then 'ended'
                         when j.after is null or wake._has_started(j) then 'started' else 'waiting' end,
           ended.outcome, (ended.outcome in ('failed', 'cancelled')) is true
    from wake.jobs j,
    lateral (select case when not wake._is_finished(j.status) then null
                         when j.status = 'cancelled' and j.run_when = 'failed' and j.last_executed_at is null
                           then 'skipped'
                         when (select r.status from wake._latest_runs(j.id, 1) r) = 'skipped' then 'skipped'
                         when j.status in ('succeeded', 'cancelled') then j.status else 'failed' end) ended (outcome)
    where j.id = any(job_ids) and j._flow = 'one-off'
    on conflict do nothing returning job_id)
  select array(select job_id from joined union select unnest(edited_ids)) into edited_ids;

  delete from wake._pass_links where step_id = any(edited_ids) and pass_id = 0;
  insert into wake._pass_links (step_id, parent_id, pass_id, outcome, has_failure)
  select l.step_id, l.parent_id, 0, parent.outcome, parent.outcome is not null and parent.has_failure
  from wake._flow_links l,
  lateral (select * from wake._pass_steps s where s.job_id = l.parent_id and s.pass_id = 0 offset 0) parent
  where l.step_id = any(edited_ids);
end
$$;

-- Brings the passes into line with where these jobs now are, and returns the jobs that may advance because of that.
-- A step that is new to a recurring flow joins the next pass. An edited one that is only due is decided again.
create or replace function wake._initialise_steps(job_ids bigint[], edited_ids bigint[], actor text) returns bigint[]
language plpgsql as $$
declare
  outer_mark text := wake._begin_own_write();
  known_ids bigint[];
  moved_ids bigint[];
begin
  -- Every step is written, so that an edit which builds on its old place, in an older snapshot, fails with 40001.
  update wake.jobs j
  set _flow = case when n.root_id is null then 'one-off' else 'recurring' end,
      status = case when n.root_id is not null and wake._is_finished(j.status) then 'pending' else j.status end
  from wake._flow_jobs n
  where n.job_id = any(job_ids) and j.id = any(array[n.job_id]) and j.after is not null;
  outer_mark := wake._end_own_write(outer_mark);

  known_ids := array(select distinct job_id from wake._pass_steps where job_id = any(job_ids));
  perform wake._hand_over_passes(known_ids) where known_ids <> '{}';
  moved_ids := array(
    select unnest(wake._leave_passes(n.job_id, (select j from wake.jobs j where j.id = n.job_id), actor))
    from wake._flow_jobs n,
    lateral (select pass_id from wake._pass_steps s where s.job_id = n.job_id order by s.pass_id desc limit 1) latest
    where n.job_id = any(known_ids)
      and case when latest.pass_id = 0 then n.root_id is not null
               else (n.root_id = (select p.root_id from wake._passes p where p.id = latest.pass_id)) is not true end);
  perform wake._join_one_offs(job_ids, edited_ids);

  update wake._pass_steps s set state = 'waiting'
  where s.job_id = any(edited_ids) and s.state = 'started'
    and (select wake._only_waits(j) from wake.jobs j where j.id = s.job_id)
    and not exists (select from wake._flow_work w where w.job_id = s.job_id and w.ending is not null);
  return array_remove(moved_ids, null);
end
$$;

-- Links these steps, which the caller has locked, or raises an error that says what is wrong with their flow.
create or replace function wake._link_steps(edited_ids bigint[], actor text) returns void
language plpgsql as $$
declare
  batch bigint[] := edited_ids;
  step_ids bigint[];
  first_ids bigint[];
  root_ids bigint[];
  moved_ids bigint[];
  latecomer bigint;
begin
  loop
    perform wake._find_parents(batch);
    batch := array(select distinct l.parent_id from wake._flow_links l
                   where l.step_id = any(batch)
                     and (select not wake._is_linked(p) from wake.jobs p where p.id = l.parent_id));
    exit when batch = '{}';
    edited_ids := edited_ids || batch;
  end loop;

  step_ids := wake._lock_with_followers(edited_ids);
  first_ids := wake._add_roots(edited_ids);
  perform wake._place_steps(step_ids);
  perform wake._check_flow(step_ids);
  -- With the root locked, no pass can begin before this has committed.
  root_ids := array(select distinct root_id from wake._flow_jobs where job_id = any(step_ids) and root_id is not null);
  perform from wake.jobs where id = any(root_ids) for no key update;
  moved_ids := wake._initialise_steps(step_ids || first_ids, edited_ids, actor);

  select n.job_id into latecomer from wake._flow_jobs n
  where n.job_id = any(edited_ids) and (select root._phase is not null from wake.jobs root where root.id = n.root_id)
    and (wake._pass_step(n.job_id)).job_id is null limit 1;
  if found then
    raise notice 'step % joins the next pass of its flow', wake._label_of(latecomer)
      using hint = 'The pass that is under way goes on without it, but skips a step whose parent it has replaced.';
  end if;

  perform wake._follow(moved_ids || array(
    select j.id from wake.jobs j
    where j.id = any(step_ids || root_ids)
      and case when j.after is null then wake._waits_for_steps(j)
               else not wake._is_idle(j)
                    or (select true from wake._pass_links l
                        where l.step_id = j.id and l.outcome is null limit 1) is null end),
    null, actor);
end
$$;
call wake._pin_plans('_link_steps');
