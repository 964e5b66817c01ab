-- A flow's definition is in two tables, and each pass has rows of its own in three more.
--
--   _flow_jobs    each job of a flow, with its depth and its root. A flow of one-offs has no root
--   _flow_links   each parent of each step
--
--   _passes       a pass of a recurring flow, and its scheduled_for. Only a flow's latest is kept, and beside it one of
--                 a backfill while that is under way. All one-offs are in pass 0, which follows their definition
--     is_overtaken      another pass has begun since. It cannot be resumed, as its steps would find the other's data
--   _pass_links   the links that the pass began with. A link's outcome is NULL until its parent has ended
--   _pass_steps   where each job stands in the pass:
--     state             waiting for its parents; started, from when it is due until its occurrence is over; or ended
--     outcome           how it ended: succeeded, failed, cancelled or skipped
--     has_failure       it, or a job upstream, gave up or was cancelled
--     skip_reason       it is not to run, since it was "cancelled", or the "pass was cancelled"
--     earlier_outcome   how it had ended when a requeue reopened it. It gets that back if the request is withdrawn
--     is_news           false from then on, until it has really run or been decided again

-- Up to so many parents that a step still waits for. They tend to end in the order of their ids, so the last is the
-- quickest to find.
create or replace function wake._open_parents(node wake._pass_steps, most int) returns bigint[]
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return array(select l.parent_id from wake._pass_links l
               where l.step_id = node.job_id and l.pass_id = node.pass_id and l.outcome is null
               order by l.outcome desc, l.parent_id desc limit most);
end
$$;

create or replace function wake._pass_has_failed(pass_id bigint) returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return exists (select from wake._pass_steps s
                 where s.pass_id = _pass_has_failed.pass_id and s.pass_id <> 0
                   and (s.outcome in ('failed', 'cancelled') or (s.outcome = 'skipped' and s.skip_reason is not null)));
end
$$;

create or replace function wake._delete_passes(pass_ids bigint[]) returns void
language plpgsql as $$
begin
  with gone as (delete from wake._pass_steps where pass_id = any(pass_ids) and pass_id <> 0 returning job_id)
  delete from wake._pass_links where step_id = any(array(select job_id from gone)) and pass_id = any(pass_ids);
  delete from wake._passes where id = any(pass_ids);
end
$$;

-- The root has been claimed. A further attempt belongs to the pass that its first one began.
-- No step is under way otherwise, since the last pass held the root until now.
create or replace function wake._begin_pass(root wake.jobs) returns void
language plpgsql set lock_timeout = '100ms' as $$
declare
  node wake._pass_steps := wake._pass_step(root.id);
  latest wake._passes := wake._pass_of(root.id);
  is_out_of_turn boolean := root._cause = 'backfill'
    or (root._cause = 'retry' and (latest.is_backfill or latest.slot > root._occurrence)) is true;
  job_ids bigint[];
begin
  if node.state = 'started' and latest.slot = root._occurrence then
    return;
  end if;
  perform wake._delete_passes(array(
    select p.id from wake._passes p
    where p.root_id = root.id
      and (not is_out_of_turn or p.slot = root._occurrence or (p.id = node.pass_id and node.state <> 'ended'))));
  update wake._passes p set is_overtaken = true where p.root_id = root.id and not p.is_overtaken;
  job_ids := array(select job_id from wake._flow_jobs where root_id = root.id union select root.id);
  delete from wake._signals s where s.job_id = any(job_ids) and s.job_id <> root.id;
  insert into wake._passes values (root._run_id, root.id, root._occurrence, is_out_of_turn);
  insert into wake._pass_steps (job_id, pass_id, state)
  select id, root._run_id, case when id = root.id then 'started' else 'waiting' end from unnest(job_ids) id;

  -- A job that was deleted past the triggers would never end. A scan clears up after it, and skips its steps.
  with linked as (
    insert into wake._pass_links (step_id, parent_id, pass_id, outcome)
    select l.step_id, l.parent_id, root._run_id,
           case when l.parent_id <> root.id
                     and (select n.root_id from wake._flow_jobs n where n.job_id = l.parent_id) is distinct from root.id
                then 'skipped' end
    from wake._flow_links l where l.step_id = any(job_ids)
    returning step_id, outcome)
  insert into wake._flow_work (job_id)
  select step_id from linked where outcome is not null
  union all
  select id from unnest(job_ids) member (id) where (select true from wake.jobs j where j.id = member.id) is null;
end
$$;

-- Returns the root without its occurrence, now that its pass is over. A backfill's pass does not take the place of one
-- that has failed, or of one for a later slot.
create or replace function wake._end_pass(root wake.jobs, pass_id bigint) returns wake.jobs
language plpgsql as $$
begin
  if root._cause in ('backfill', 'retry') then
    perform wake._note_backfill(root, not wake._pass_has_failed(pass_id));
    perform wake._delete_passes(array(select p.id from wake._passes p where p.root_id = root.id
                                      order by wake._pass_has_failed(p.id) desc, p.slot desc offset 1));
  end if;
  return wake._closed(root);
end
$$;

-- A root was copied in mid-pass, without the rows of that pass. Each step that had yet to run is told so.
create or replace function wake._note_lost_pass(root wake.jobs, actor text) returns void
language plpgsql as $$
begin
  perform wake._scheduler_event(j.id, j.name, 'skipped',
    format('its flow was copied without the pass for %s, which was under way', wake._utc(root._occurrence)), actor)
  from wake._flow_jobs n, lateral (select * from wake.jobs where id = n.job_id offset 0) j
  where n.root_id = root.id and j.id <> root.id and (j.last_succeeded_at >= root.last_executed_at) is not true;
  insert into wake._unfinished values (root.id, root._occurrence, null, null, true) on conflict do nothing;
end
$$;

-- Takes a job out of its passes, because it is gone or has left its flow. Returns the jobs that may advance now.
create or replace function wake._leave_passes(job_id bigint, job wake.jobs, actor text) returns bigint[]
language plpgsql as $$
#variable_conflict use_variable
declare
  node wake._pass_steps;
  job_ids bigint[];
begin
  for node in delete from wake._pass_steps s where s.job_id = job_id returning * loop
    if coalesce(node.outcome, 'cancelled') in ('failed', 'cancelled') and wake._is_awaited(node) then
      insert into wake._pass_steps select (wake._ended_as(node, 'cancelled')).*;  -- its parent must not succeed
    end if;
    if node.pass_id <> 0 and node.state <> 'ended' and job.id is not null and not wake._is_running(job) then
      perform wake._scheduler_event(job.id, job.name, 'skipped', 'it left its flow while a pass was under way', actor);
    end if;
    delete from wake._pass_links l where l.step_id = job_id and l.pass_id = node.pass_id;
    -- A one-off step goes on waiting for a parent that is gone. One that has ended is told, in case it is reopened.
    with told as (
      update wake._pass_links l set outcome = 'skipped', is_news = true
      where l.parent_id = job_id and l.pass_id = node.pass_id and l.outcome is null
        and (node.pass_id <> 0
             or (job.id is null and (select wake._is_finished(s.status) from wake.jobs s where s.id = l.step_id)))
      returning l.step_id)
    select job_ids || array_agg(step_id) filter (where node.pass_id <> 0) into job_ids from told;
    job_ids := job_ids || node.parent_id
      || (select nullif(p.root_id, job_id) from wake._passes p where p.id = node.pass_id);
    delete from wake._passes p where p.id = node.pass_id and p.root_id = job_id;
  end loop;
  return job_ids;
end
$$;
