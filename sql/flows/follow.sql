-- How a flow moves on: when a job ends, its steps are told, and each is decided once all its parents have ended.
--
-- wake._flow_work lists the jobs that may be able to advance. The transaction that lists a job also tries to advance
-- it. If the row is locked, a later scan does. That is why two parents can end at the same moment: each lists the step,
-- and whoever advances it last sees both.

create or replace function wake._ended_as(node wake._pass_steps, outcome text) returns wake._pass_steps
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
begin
  node.state := 'ended';
  node.outcome := outcome;
  node.earlier_outcome := null;
  node.has_failure := node.has_failure or outcome in ('failed', 'cancelled');
  return node;
end
$$;

-- A skipped one-off ends cancelled. A recurring step waits for the next pass. With no reason, there is no event.
create or replace function wake._skip_step(job wake.jobs, node wake._pass_steps, reason text, actor text)
returns wake._pass_steps
language plpgsql as $$
begin
  job := wake._without_a_time(job);
  job.status := case when node.pass_id = 0 then 'cancelled' else 'pending' end;
  perform wake._update_job(job);
  if reason is not null then
    perform wake._scheduler_event(job.id, job.name, 'skipped', reason, actor);
    node.is_news := true;
    node.started_at := null;
    node.finished_at := null;
  end if;
  return wake._ended_as(node, 'skipped');
end
$$;

-- A parent that a recurring step had when the pass began, and that has been deleted or replaced since.
create or replace function wake._lost_parent(node wake._pass_steps) returns bigint
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return (
    select l.parent_id from wake._pass_links l
    where l.step_id = node.job_id and l.pass_id = node.pass_id
      and case when (select true from wake.jobs j where j.id = l.parent_id) is null
                    or (select true from wake._pass_steps s
                        where s.job_id = l.parent_id and s.pass_id = l.pass_id) is null
                 then true
               when (select true from wake._flow_links d where d.step_id = l.step_id and d.parent_id = l.parent_id)
                 then false
               else exists (select from wake._flow_links d
                            where d.step_id = node.job_id
                              and (select true from wake._pass_links began
                                   where began.step_id = d.step_id and began.parent_id = d.parent_id
                                     and began.pass_id = node.pass_id) is null) end
    limit 1);
end
$$;

-- All of a step's parents have ended, so it is made due, or skipped.
create or replace function wake._decide_step(job wake.jobs, node wake._pass_steps, actor text) returns wake._pass_steps
language plpgsql as $$
declare
  parents record;
  reason text;
begin
  select bool_or(l.has_failure) is true as has_failure, bool_or(l.is_news) is not false as has_news,
         min(array[l.parent_id::text, l.outcome]) filter (where l.outcome <> 'succeeded') as unsuccessful
  into parents from wake._pass_links l where l.step_id = job.id and l.pass_id = node.pass_id;
  node.has_failure := parents.has_failure;
  if node.earlier_outcome = 'skipped' and not parents.has_news then
    return wake._skip_step(job, node, null, actor);
  elsif node.earlier_outcome is not null and not parents.has_news and node.pass_id <> 0 then
    return wake._ended_as(node, node.earlier_outcome);
  end if;
  node.earlier_outcome := null;
  if not job.enabled and node.pass_id = 0 then
    return node;  -- a disabled one-off waits
  end if;

  reason := coalesce(
    case when node.skip_reason = 'cancelled' then 'it was cancelled before its turn'
         when node.skip_reason is not null then 'it is not part of this pass'
         when not job.enabled then 'it is disabled' end,
    case when node.pass_id <> 0
         then 'its parent ' || wake._label_of(wake._lost_parent(node))
              || ' was deleted or replaced during the pass' end,
    case when job.run_when = 'failed' and not node.has_failure then 'it runs only after a failure, and there was none'
         when job.run_when not in ('failed', 'always') and parents.unsuccessful is not null then
           format('its parent %s %s', wake._label_of(parents.unsuccessful[1]::bigint),
                  case when parents.unsuccessful[2] = 'failed' then 'failed' else 'was ' || parents.unsuccessful[2] end)
    end);
  if reason is not null then
    return wake._skip_step(job, node, reason, actor);
  end if;

  job.next_due_at := wake.now();
  perform wake._update_job(job), wake._wake_runners();
  node.state := 'started';
  node.is_news := true;
  return node;
end
$$;

-- Where a job that had not ended stands now. ending is what the engine said of its last occurrence, if anything.
create or replace function wake._moved_on(job wake.jobs, node wake._pass_steps, ending text, actor text)
returns wake._pass_steps
language plpgsql as $$
declare
  outcome text := case when job.status in ('succeeded', 'cancelled') then job.status else 'failed' end;
begin
  if ending is not null then  -- it stands, unless the job has been asked to run again
    node.earlier_outcome := ending;
    node.is_news := true;
    node.started_at := job.last_executed_at;
    node.finished_at := job.updated_at;
  end if;

  if wake._is_running(job) or not wake._is_linked(job) then
    return node;
  elsif node.pass_id = 0 and wake._is_finished(job.status) then
    if outcome = 'cancelled' and node.earlier_outcome = 'skipped' and node.skip_reason is null then
      outcome := 'skipped';  -- its request was withdrawn
    end if;
    node.is_news := node.is_news or outcome is distinct from node.earlier_outcome;
    return wake._ended_as(node, outcome);
  elsif wake._is_root(job) and node.state = 'started' then
    -- With no ending, a user's edit has dropped its retry.
    return case when not wake._waits_for_steps(job) then node else wake._ended_as(
      node, coalesce(node.earlier_outcome, case when node.skip_reason is null then 'failed' else 'cancelled' end)) end;
  elsif node.pass_id <> 0 and node.state = 'started' and wake._is_idle(job) and ending is not null then
    return wake._ended_as(node, ending);
  elsif node.skip_reason = 'pass was cancelled' then
    return wake._skip_step(job, node, 'the pass was cancelled', actor);
  elsif node.state = 'started' then
    if node.pass_id <> 0 and wake._is_idle(job) and node.skip_reason is null and node.earlier_outcome is not null then
      return wake._ended_as(node, node.earlier_outcome);  -- its request was withdrawn
    elsif node.pass_id <> 0 and not job.enabled and not wake._is_in_long_work(job) then
      return wake._skip_step(job, node, 'it is disabled', actor);
    elsif node.pass_id <> 0 and wake._is_idle(job) then
      node.is_news := true;
      return wake._ended_as(node, 'cancelled');
    end if;
    return node;
  end if;

  -- It waits. Any time or retry that it has dates from before a job upstream was requeued.
  if not wake._is_idle(job) and job.after is not null then
    job := wake._without_a_time(job);
    perform wake._update_job(job);
  end if;
  return case when wake._open_parents(node, 1) = '{}' then wake._decide_step(job, node, actor) else node end;
end
$$;

-- Tells up to 1000 of an ended job's steps how it ended, and returns the jobs that may advance because of that.
create or replace function wake._pass_on_outcome(node wake._pass_steps) returns bigint[]
language plpgsql as $$
declare
  step_ids bigint[];
begin
  with told as (
    update wake._pass_links
    set outcome = node.outcome, has_failure = node.has_failure, is_news = is_news or node.is_news
    where ctid = any(array(select ctid from wake._pass_links
                           where parent_id = node.job_id and pass_id = node.pass_id and outcome is null limit 1000))
    returning step_id)
  select array_agg(step_id) into step_ids from told;
  return step_ids || case when cardinality(step_ids) = 1000 then array[node.job_id] end;
end
$$;

-- A job that is in no pass has nothing to wait for, and a step then has no reason to run.
create or replace function wake._advance_without_a_pass(job wake.jobs, ending text, actor text) returns void
language plpgsql as $$
begin
  if wake._waits_for_steps(job) then
    perform wake._note_lost_pass(job, actor) where ending is null;
    perform wake._update_job(wake._closed(job)), wake._wake_runners();
  elsif job._flow = 'recurring' and job.after is not null and not wake._is_running(job) and not wake._is_idle(job) then
    perform wake._update_job(wake._without_a_time(job));
  end if;
end
$$;

-- Moves a job on in its pass, and returns the jobs to advance next. job is all NULL if it is gone.
create or replace function wake._advance_in_pass(job_id bigint, job wake.jobs, node wake._pass_steps, ending text,
  actor text)
returns bigint[]
language plpgsql as $$
#variable_conflict use_variable
begin
  if job._flow is null and job.after is null then  -- it is gone, or is in no flow
    delete from wake._flow_links l where l.step_id = job_id;
    delete from wake._flow_jobs n where n.job_id = job_id;
    perform wake._advance_without_a_pass(job, ending, actor);
    return wake._leave_passes(job_id, job, actor);
  elsif node.job_id is null then
    perform wake._advance_without_a_pass(job, ending, actor);
    return null;
  elsif node.state <> 'ended' then
    node := wake._moved_on(job, node, ending, actor);
  end if;
  -- This row is always written, so that a transaction with an older snapshot gets 40001 and misses nothing.
  update wake._pass_steps s
  set (state, outcome, has_failure, earlier_outcome, is_news, started_at, finished_at)
    = (node.state, node.outcome, node.has_failure, node.earlier_outcome, node.is_news, node.started_at,
       node.finished_at)
  where s.job_id = job_id and s.pass_id = node.pass_id;
  if node.state <> 'ended' then
    return null;
  elsif node.pass_id = 0 then
    return wake._pass_on_outcome(node) || node.parent_id;
  end if;

  if wake._waits_for_steps(job)
     and not exists (select from wake._pass_steps s
                     where s.pass_id = node.pass_id and s.pass_id <> 0 and s.state in ('waiting', 'started')) then
    perform wake._pass_on_outcome(node);
    perform wake._update_job(wake._end_pass(job, node.pass_id)), wake._wake_runners();
    return null;
  end if;
  return wake._pass_on_outcome(node)
      || (select nullif(p.root_id, job_id) from wake._passes p where p.id = node.pass_id);
end
$$;

-- Takes one job off the list, and returns the jobs to advance next. It does nothing if the job is locked.
create or replace function wake._advance_job(job_id bigint, actor text) returns bigint[]
language plpgsql as $$
#variable_conflict use_variable
declare
  job wake.jobs;
  node wake._pass_steps;
  ending text;
  next_ids bigint[];
begin
  select * into job from wake.jobs j where j.id = job_id for no key update skip locked;
  if not found and exists (select from wake.jobs j where j.id = job_id) then
    return null;
  end if;
  select * into node from wake._pass_steps s
  where s.job_id = job_id and s.pass_id = (select max(latest.pass_id) from wake._pass_steps latest
                                           where latest.job_id = job_id)
  for update skip locked;
  if not found and exists (select from wake._pass_steps s where s.job_id = job_id) then
    return null;
  end if;
  with taken as (delete from wake._flow_work w where w.job_id = job_id returning w.ending)
  select max(taken.ending) into ending from taken;

  if job._phase = 'spawned' then
    ending := wake._advance_parent(job, actor);
    select * into job from wake.jobs j where j.id = job_id;
  elsif job.id is null then
    update wake._progress p set to_do = 'stop' where p.job_id = job_id;
    delete from wake._signals s where s.job_id = job_id;
  end if;
  next_ids := wake._advance_in_pass(job_id, job, node, ending, actor);
  if job._is_long or job.id is null then
    perform wake._stop_children(job_id, actor);
  end if;
  return next_ids;
end
$$;

create or replace function wake._advance_all(job_ids bigint[], actor text) returns bigint[]
language plpgsql set lock_timeout = '100ms' as $$
begin
  return array(select distinct next.id from unnest(job_ids) job (id), unnest(wake._advance_job(job.id, actor)) next (id)
               where next.id is not null);
exception when others or assert_failure then
  if sqlstate = '55P03' and cardinality(job_ids) = 1 then
    return null;  -- a lock is no fault of the job's
  end if;
  return array(select unnest(wake._advance_all(half, actor))
               from wake._halves(job_ids, job_ids[1], sqlstate, sqlerrm) half);
end
$$;

-- Advances these jobs, which are on the list, and those that follow from that. After 2000, scans do the rest.
create or replace function wake._advance_flows(job_ids bigint[], actor text) returns void
language plpgsql as $$
declare
  advanced int := 0;
begin
  while cardinality(job_ids) > 0 and advanced < 2000 loop
    job_ids := job_ids[: 2000 - advanced];
    advanced := advanced + cardinality(job_ids);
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
