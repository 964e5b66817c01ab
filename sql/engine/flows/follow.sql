-- How a flow moves on: when a job ends, its steps are looked at, and each is decided once all its parents have ended.
--
-- wake._flow_jobs has a row for each job of a flow, which says where it stands in the latest pass:
--
--   root_id       the job with the schedule. NULL in a flow of one-offs, which has only one pass
--   depth         how many jobs lie before it on the longest path
--   state         waiting for its parents; started, from when it is due until its occurrence is over; or ended
--   outcome       how it ended: succeeded, failed, cancelled or skipped
--   has_failure   it, or a job upstream, gave up or was cancelled
--   sits_out      why it is not to run in this pass: it is "new", or was "cancelled", or the "pass was cancelled"
--   pass_at       on the root: the pass's scheduled_for
--
-- wake._flow_links has a row for each parent of each step. Its outcome is NULL until that parent has ended.
-- wake._flow_work lists the jobs that may be able to advance. The transaction that lists a job also tries to advance it.
-- If the row is locked, a later scan does. That is why two parents can end at the same moment: each lists the step, and
-- whoever advances it last sees both.

-- The root has been claimed for a new occurrence. No step is under way, since the last pass held the root until then.
create or replace function wake._begin_pass(root wake.jobs) returns void
language plpgsql set lock_timeout = '100ms' as $$
declare
  job_ids bigint[];
begin
  with reset as (
    update wake._flow_jobs
    set state = case when job_id = root.id then 'started' else 'waiting' end, outcome = null, has_failure = false,
        sits_out = null, pass_at = case when job_id = root.id then root._occurrence end, started_at = null,
        finished_at = null
    where root_id = root.id
    returning job_id)
  select array_agg(job_id) into job_ids from reset;
  update wake._flow_links set outcome = null, has_failure = false where step_id = any(job_ids);
  -- A step that was deleted past the triggers would never end. A scan clears up after it.
  insert into wake._flow_work (job_id)
  select id from unnest(job_ids) member (id) where (select true from wake.jobs j where j.id = member.id) is null;
end
$$;

-- Stores a job's row, which is locked, after it has advanced.
create or replace function wake._write_flow_job(job wake.jobs) returns void
language plpgsql as $$
declare
  outer_mark text := wake._begin_own_write();
begin
  update wake.jobs
  set (status, next_due_at, execute_at, retries, _held_requeue, _occurrence, _retry_at, _recovering, _hand_backs,
       _again, _cancelled, _pass_at, _held_by_pass, updated_at)
    = (job.status, job.next_due_at, job.execute_at, job.retries, job._held_requeue, job._occurrence, job._retry_at,
       job._recovering, job._hand_backs, job._again, job._cancelled, job._pass_at, job._held_by_pass, wake.now())
  where id = job.id;
  if not found then
    perform wake._write_was_skipped();
  end if;
  outer_mark := wake._end_own_write(outer_mark);
end
$$;

create or replace function wake._ended_as(node wake._flow_jobs, outcome text) returns wake._flow_jobs
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
begin
  node.state := 'ended';
  node.outcome := outcome;
  node.has_failure := node.has_failure or outcome in ('failed', 'cancelled');
  return node;
end
$$;

-- A skipped one-off ends cancelled. A recurring step waits for the next pass.
create or replace function wake._skip_step(job wake.jobs, node wake._flow_jobs, reason text, actor text)
returns wake._flow_jobs
language plpgsql as $$
begin
  job := wake._without_a_time(job);
  job.status := case when node.root_id is null then 'cancelled' else 'pending' end;
  perform wake._write_flow_job(job), wake._scheduler_event(job.id, job.name, 'skipped', reason, actor);
  return wake._ended_as(node, 'skipped');
end
$$;

-- All of a step's parents have ended, so it is made due, or skipped.
create or replace function wake._decide_step(job wake.jobs, node wake._flow_jobs, actor text) returns wake._flow_jobs
language plpgsql as $$
declare
  unsuccessful wake._flow_links := (select l from wake._flow_links l
                                    where l.step_id = job.id and l.outcome <> 'succeeded' limit 1);
  reason text;
begin
  node.has_failure := exists (select from wake._flow_links l where l.step_id = job.id and l.has_failure);
  if node.sits_out = 'new' then
    -- It takes no part, but the steps behind it still learn how those before it did.
    return wake._ended_as(node, case when unsuccessful.step_id is null then 'succeeded' else 'skipped' end);
  elsif not job.enabled and node.root_id is null then
    return node;  -- a disabled one-off waits
  end if;

  reason := case
    when node.sits_out = 'cancelled' then 'it was cancelled before its turn'
    when not job.enabled then 'it is disabled'
    when job.run_when = 'failed' and not node.has_failure then 'it runs only after a failure, and there was none'
    when job.run_when not in ('failed', 'always') and unsuccessful.step_id is not null then
      format('its parent %s %s', wake._label_of(unsuccessful.parent_id),
             case when unsuccessful.outcome = 'failed' then 'failed' else 'was ' || unsuccessful.outcome end) end;
  if reason is not null then
    return wake._skip_step(job, node, reason, actor);
  end if;

  job.next_due_at := wake.now();
  job._pass_at := (select root.pass_at from wake._flow_jobs root where root.job_id = node.root_id);
  perform wake._write_flow_job(job), wake._wake_runners();
  node.state := 'started';
  return node;
end
$$;

-- Where a job that had not ended stands now. ending is what the engine said of its last occurrence, if anything.
create or replace function wake._moved_on(job wake.jobs, node wake._flow_jobs, ending text, actor text)
returns wake._flow_jobs
language plpgsql as $$
declare
  is_recurring_step boolean := node.root_id <> job.id;
begin
  if node.state = 'started' and ending is not null then
    node.started_at := job.last_executed_at;
    node.finished_at := job.updated_at;
  end if;

  if wake._state(job) in ('running', 'stopping') or not wake._is_linked(job) then
    return node;
  elsif node.root_id is null and wake._is_finished(job.status) then
    return wake._ended_as(node, case when job.status in ('succeeded', 'cancelled') then job.status else 'failed' end);
  elsif node.root_id is not null and node.state = 'started' and ending is not null then
    return wake._ended_as(node, ending);
  elsif node.root_id = job.id then
    -- If it is held, a user's edit has dropped its retry. A requeue in the retry's place is no failure.
    return case when not job._held_by_pass then node
                else wake._ended_as(node, case when node.sits_out is not null then 'cancelled'
                                               when job.execute_at is not null then 'skipped' else 'failed' end) end;
  elsif node.sits_out = 'pass was cancelled' then
    return wake._skip_step(job, node, 'the pass was cancelled', actor);
  elsif node.state = 'started' then
    return case when is_recurring_step and not job.enabled then wake._skip_step(job, node, 'it is disabled', actor)
                when is_recurring_step and wake._is_idle(job) then wake._ended_as(node, 'cancelled')
                else node end;
  end if;

  -- It waits. Any time or retry that it has dates from before a job upstream was requeued.
  if not wake._is_idle(job) then
    job := wake._without_a_time(job);
    perform wake._write_flow_job(job);
  end if;
  -- Parents tend to end in the order of their ids, so the last one is the quickest to find still open.
  perform from wake._flow_links l where l.step_id = job.id and l.outcome is null
  order by l.outcome desc, l.parent_id desc limit 1;
  return case when found then node else wake._decide_step(job, node, actor) end;
end
$$;

-- Tells up to 1000 of an ended job's steps how it ended, and returns the jobs that may advance because of that.
create or replace function wake._pass_on_outcome(node wake._flow_jobs) returns bigint[]
language plpgsql as $$
declare
  step_ids bigint[];
begin
  with told as (
    update wake._flow_links set outcome = node.outcome, has_failure = node.has_failure
    where ctid = any(array(select ctid from wake._flow_links
                           where parent_id = node.job_id and outcome is null limit 1000))
    returning step_id)
  select array_agg(step_id) into step_ids from told;
  return step_ids || case when cardinality(step_ids) = 1000 then array[node.job_id] end;
end
$$;

-- Takes one job off the list, and returns the jobs to advance next. It does nothing if the job is locked.
create or replace function wake._advance_job(job_id bigint, actor text) returns bigint[]
language plpgsql as $$
#variable_conflict use_variable
declare
  job wake.jobs;
  node wake._flow_jobs;
  ending text;
begin
  select * into job from wake.jobs j where j.id = job_id for no key update skip locked;
  if not found and exists (select from wake.jobs j where j.id = job_id) then
    return null;
  end if;
  select * into node from wake._flow_jobs n where n.job_id = job_id for update skip locked;
  if not found and exists (select from wake._flow_jobs n where n.job_id = job_id) then
    return null;
  end if;
  with taken as (delete from wake._flow_work w where w.job_id = job_id returning w.ending)
  select max(taken.ending) into ending from taken;

  if job._flow is null and job.after is null then  -- it is gone, or has left its flow
    delete from wake._flow_links l where l.step_id = job_id;
    update wake._flow_links l set outcome = 'skipped'
    where l.parent_id = job_id and l.outcome is null and job.id is null
      and (select wake._is_finished(s.status) from wake.jobs s where s.id = l.step_id);  -- in case it is reopened
    delete from wake._flow_jobs n where n.job_id = job_id;
    return array[nullif(node.root_id, job_id)];
  elsif node.state <> 'ended' then
    node := wake._moved_on(job, node, ending, actor);
  end if;
  -- This row is always written, so that a transaction with an older snapshot gets 40001 and misses nothing.
  update wake._flow_jobs n
  set (state, outcome, has_failure, started_at, finished_at)
    = (node.state, node.outcome, node.has_failure, node.started_at, node.finished_at)
  where n.job_id = job_id;
  if node.state is distinct from 'ended' then
    return null;
  end if;

  if job._held_by_pass
     and not exists (select from wake._flow_jobs n where n.root_id = job_id and n.state = 'waiting')
     and not exists (select from wake._flow_jobs n where n.root_id = job_id and n.state = 'started') then
    job._held_by_pass := false;  -- the pass is over
    if job._in_backfill then
      perform wake._note_backfill(job_id, node.pass_at, succeeded => not exists (
        select from wake._flow_jobs n
        where n.root_id = job_id and (n.outcome in ('failed', 'cancelled') or n.sits_out <> 'new')));
    end if;
    perform wake._write_flow_job(job), wake._wake_runners();
  end if;
  return wake._pass_on_outcome(node) || nullif(node.root_id, job_id);
end
$$;

create or replace function wake._advance_all(job_ids bigint[], actor text) returns bigint[]
language plpgsql set lock_timeout = '100ms' as $$
begin
  return array(select distinct next.id from unnest(job_ids) job (id), unnest(wake._advance_job(job.id, actor)) next (id)
               where next.id is not null);
exception when others or assert_failure then
  if cardinality(job_ids) > 1 then
    return wake._advance_all(wake._first_half(job_ids), actor) || wake._advance_all(wake._second_half(job_ids), actor);
  elsif sqlstate <> '55P03' then  -- a lock is no fault of the job's
    perform wake._set_job_aside(job_ids[1], sqlstate, sqlerrm);
  end if;
  return null;
end
$$;

-- Looks at these jobs, which are on the list, and at those that follow from that. After 2000, scans do the rest.
create or replace function wake._advance_flows(job_ids bigint[], actor text) returns void
language plpgsql as $$
declare
  looks int := 0;
begin
  while cardinality(job_ids) > 0 and looks < 2000 loop
    job_ids := job_ids[: 2000 - looks];
    looks := looks + cardinality(job_ids);
    job_ids := wake._advance_all(job_ids, actor);
    insert into wake._flow_work (job_id) select unnest(job_ids);
  end loop;
end
$$;

-- Something has happened to these jobs. endings says how each one's occurrence has ended, where it has.
create or replace function wake._follow(job_ids bigint[], endings text[], actor text) returns void
language plpgsql as $$
begin
  insert into wake._flow_work (job_id, ending) select * from unnest(job_ids, endings);
  perform wake._advance_flows(job_ids, actor), wake._wake_runners();
end
$$;
call wake._pin_plans('_follow');

create or replace view wake._jobs_to_advance as
select w.job_id, wake._aside_until(w.job_id) as aside_until from wake._flow_work w;

-- A scan's share of the list. Jobs whose rows are locked are left out, so that they cannot crowd out the others.
create or replace function wake._catch_up_with_flows(moment timestamptz, actor text) returns void
language plpgsql as $$
begin
  perform wake._advance_flows(array(
    select distinct job_id from (
      select w.job_id from wake._jobs_to_advance w
      where (w.aside_until > moment) is not true
        and coalesce((select true from wake.jobs j where j.id = w.job_id for no key update skip locked),
                     (select false from wake.jobs j where j.id = w.job_id), true)
      order by w.job_id limit 1000) first), actor);
end
$$;
