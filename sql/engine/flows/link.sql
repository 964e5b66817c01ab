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
begin
  perform from wake._flow_links l, lateral (select from wake.jobs p where p.id = l.parent_id for no key update) parent
  where l.step_id = any(step_ids);
  delete from wake._flow_links where step_id = any(step_ids);

  outer_mark := wake._begin_own_write();
  update wake.jobs set _linked_as = hash_array(after) where id = any(step_ids);
  outer_mark := wake._end_own_write(outer_mark);
  perform wake._check_step(j) from wake.jobs j where j.id = any(step_ids) and j.schedule is not null;

  with named as (
    select step.id as step_id, step.status, entry, parent.id as parent_id
    from wake.jobs step cross join unnest(step.after) entry
    left join lateral (select p.id from wake.jobs p
                       where p.id = wake._job_id(entry, missing_ok => true) and entry in (p.name, p.id::text)
                       for no key update) parent on true
    where step.id = any(step_ids)),
  linked as (
    insert into wake._flow_links (parent_id, step_id) select parent_id, step_id from named where parent_id is not null
    on conflict do nothing)
  select step_id, entry into missing from named where parent_id is null and not wake._is_finished(status) limit 1;
  if found then
    perform wake._refuse(
      format('step %s follows %s, which does not exist', wake._label_of(missing.step_id), wake._quote(missing.entry)),
      'Create that job, or take it out of the step''s "after". To delete a job, delete its steps in the same '
      'transaction.');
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

-- Gives the parents of these steps that follow nothing themselves their place in the flow.
create or replace function wake._add_roots(step_ids bigint[]) returns void
language plpgsql as $$
declare
  root_ids bigint[] := array(
    select distinct l.parent_id from wake._flow_links l
    where l.step_id = any(step_ids) and (select p.after is null from wake.jobs p where p.id = l.parent_id));
  outer_mark text;
begin
  -- A recurring root has had no pass yet, even if it is running now.
  insert into wake._flow_jobs as n (job_id, root_id, depth, state, outcome, has_failure)
  select j.id, case when j.schedule is not null then j.id end, 0,
         case when ended.outcome is null then 'started' else 'ended' end, ended.outcome,
         (ended.outcome in ('failed', 'cancelled')) is true
  from wake.jobs j,
  lateral (select case when j.schedule is not null then 'skipped'
                       when j.status in ('succeeded', 'cancelled') then j.status
                       when wake._is_finished(j.status) then 'failed' end) ended (outcome)
  where j.id = any(root_ids)
    and (j._flow is null or (select true from wake._flow_jobs known where known.job_id = j.id) is null)
  on conflict (job_id) do update
  set (root_id, depth, state, outcome, has_failure, sits_out, pass_at)
    = (excluded.root_id, 0, excluded.state, excluded.outcome, excluded.has_failure, null, null);

  outer_mark := wake._begin_own_write();
  update wake.jobs set _flow = case when schedule is null then 'one-off' else 'recurring' end where id = any(root_ids);
  outer_mark := wake._end_own_write(outer_mark);
end
$$;

-- Works out the depth and the root of these steps, a level at a time. A step in a cycle is left with no depth.
-- One that has come into another flow loses its state.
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
      set depth = coalesce(parents.depth, 0) + 1, root_id = parents.root_id,
          state = case when n.root_id is not distinct from parents.root_id then n.state end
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

-- Gives each of these steps the state that it starts in, and each of their links its parent's outcome so far.
-- A step that is new to a recurring flow joins the next pass. One that is only due waits for its new parents.
create or replace function wake._initialise_steps(step_ids bigint[], edited_ids bigint[]) returns void
language plpgsql as $$
declare
  outer_mark text := wake._begin_own_write();
begin
  update wake.jobs j
  set _flow = case when n.root_id is null then 'one-off' else 'recurring' end, _declared_flow = null,
      status = case when n.root_id is not null and wake._is_finished(j.status) then 'pending' else j.status end,
      _pass_at = case when n.state is not null then j._pass_at end
  from wake._flow_jobs n
  where n.job_id = any(step_ids) and j.id = any(array[n.job_id])
    and (n.state is null or j._flow is null or j._declared_flow is not null);
  outer_mark := wake._end_own_write(outer_mark);

  update wake._flow_jobs n
  set (state, outcome, has_failure, sits_out, pass_at, started_at, finished_at) = (
    select case when n.root_id is null and wake._has_started(j) then 'started' else 'waiting' end, null::text, false,
           case when n.root_id is not null then 'new' end, null::timestamptz, null::timestamptz, null::timestamptz
    from wake.jobs j where j.id = n.job_id)
  where n.job_id = any(step_ids) and n.state is null
    and (select true from wake.jobs j where j.id = n.job_id);
  update wake._flow_jobs n set state = 'waiting'
  where n.job_id = any(edited_ids) and n.state = 'started'
    and (select wake._state(j) = 'waiting' and j.execute_at is null from wake.jobs j where j.id = n.job_id)
    and not exists (select from wake._flow_work w where w.job_id = n.job_id and w.ending is not null);

  update wake._flow_links l set outcome = parent.outcome, has_failure = parent.has_failure
  from unnest(step_ids) step (id),
  lateral (select ctid as address, parent_id from wake._flow_links where step_id = step.id offset 0) link,
  lateral (select * from wake._flow_jobs where job_id = link.parent_id offset 0) parent
  where l.ctid = link.address and l.outcome is distinct from parent.outcome;
end
$$;

-- Links these steps, which the caller has locked, or raises an error that says what is wrong with their flow.
create or replace function wake._link_steps(edited_ids bigint[], actor text) returns void
language plpgsql as $$
declare
  batch bigint[] := edited_ids;
  step_ids bigint[];
  old_roots bigint[];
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
  old_roots := array(select distinct root_id from wake._flow_jobs where job_id = any(step_ids) and root_id is not null);
  perform wake._add_roots(edited_ids);
  perform wake._place_steps(step_ids);
  perform wake._check_flow(step_ids);
  -- With the root locked, no pass can begin before this has committed.
  perform from wake.jobs
  where id = any(array(select distinct root_id from wake._flow_jobs where job_id = any(step_ids))) for no key update;
  perform wake._initialise_steps(step_ids, edited_ids);

  select n.job_id into latecomer from wake._flow_jobs n
  where n.job_id = any(edited_ids) and n.sits_out = 'new'
    and (select root._held_by_pass or wake._has_started(root) from wake.jobs root where root.id = n.root_id) limit 1;
  if found then
    raise notice 'step % joins the next pass of its flow', wake._label_of(latecomer)
      using hint = 'In the pass that is under way, the steps that follow it go on without it.';
  end if;

  perform wake._follow(old_roots || array(
    select j.id from wake.jobs j
    where j.id = any(step_ids)
      and (not wake._is_idle(j)
           or (select true from wake._flow_links l where l.step_id = j.id and l.outcome is null limit 1) is null)),
    null, actor);
end
$$;
call wake._pin_plans('_link_steps');
