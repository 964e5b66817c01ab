-- What a user's edit of one job does to the rest of its flow. These triggers run after the row has been written.
-- Unlike the engine, they wait for locks, and raise errors to the user.

-- Has a job's steps linked again at COMMIT, which fails if the flow is then broken.
create or replace function wake._unlink_steps(parent_id bigint, ended_too boolean) returns void
language plpgsql as $$
#variable_conflict use_variable
declare
  outer_mark text := wake._begin_own_write();
begin
  update wake.jobs j set _linked_as = null
  where j.id = any(array(select l.step_id from wake._flow_links l where l.parent_id = parent_id))
    and j._linked_as is not null and (ended_too or not wake._is_finished(j.status));
  outer_mark := wake._end_own_write(outer_mark);
end
$$;

-- A rename keeps the link. Steps that this transaction has written but not linked yet follow it too.
create or replace function wake._rename_parent(job wake.jobs, old_name text) returns void
language plpgsql as $$
declare
  new_name text := coalesce(job.name, job.id::text);
  unlinked_ids bigint[] := wake._unlinked_here();
  outer_mark text := wake._begin_own_write();
begin
  update wake.jobs j
  set after = array_replace(j.after, old_name, new_name),
      _linked_as = case when wake._is_linked(j) then hash_array(array_replace(j.after, old_name, new_name)) end
  where j.id = any(array(select step_id from wake._flow_links where parent_id = job.id) || unlinked_ids)
    and old_name = any(j.after) and j.owner = job.owner;
  outer_mark := wake._end_own_write(outer_mark);
end
$$;

-- A job is to run again, so what follows it waits for it again. In a recurring flow, that is every step downstream.
-- Among one-offs, it is those that have not run: the skipped, the waiting and the due.
create or replace function wake._reopen_followers(job wake.jobs) returns void
language plpgsql as $$
declare
  all_ids bigint[] := wake._lock_with_followers(array[job.id]);
  step_ids bigint[] := array(
    with recursive followers (id) as (
      select job.id
      union
      select l.step_id from followers f,
      lateral (select step_id from wake._flow_links where parent_id = f.id offset 0) l
      where (select n.root_id is not null or n.outcome = 'skipped'
                    or (select wake._state(j) = 'waiting' and j.execute_at is null from wake.jobs j
                        where j.id = n.job_id)
             from wake._flow_jobs n where n.job_id = l.step_id))
    select id from followers where id <> job.id);
  before wake.jobs;
  reopened wake.jobs;
begin
  delete from wake._flow_work where job_id = job.id;
  update wake._flow_jobs
  set state = case when job_id = job.id then 'started' else 'waiting' end, outcome = null, sits_out = null,
      has_failure = job_id = job.id
                    and exists (select from wake._flow_links l where l.step_id = job.id and l.has_failure),
      started_at = null, finished_at = null
  where job_id = any(step_ids || job.id);
  update wake._flow_links set outcome = null, has_failure = false where parent_id = any(step_ids || job.id);

  for before in select * from wake.jobs where id = any(step_ids) and status = 'cancelled' loop
    reopened := before;
    reopened.status := 'pending';
    perform wake._check_key(reopened, before) where reopened.dedupe_key is not null;
    perform wake._write_flow_job(reopened);
  end loop;
  perform wake._follow(array(select j.id from wake.jobs j where j.id = any(step_ids) and not wake._is_idle(j)), null,
                       wake._caller());
end
$$;

-- A step of a recurring flow was requeued. That reopens the latest pass.
create or replace function wake._resume_pass(step wake.jobs) returns void
language plpgsql as $$
declare
  root wake.jobs;
begin
  select * into root from wake.jobs
  where id = (select root_id from wake._flow_jobs where job_id = step.id) for no key update;
  step._pass_at := (select pass_at from wake._flow_jobs where job_id = root.id);
  if step._pass_at is null then
    perform wake._refuse_early_start(step, 'its flow has not had a pass yet');
  elsif (select state = 'waiting' or (sits_out = 'new' and root._held_by_pass)
         from wake._flow_jobs where job_id = step.id) or wake._has_started(root) then
    perform wake._refuse_early_start(step, 'it has not been decided in the pass that is under way');
  end if;
  root._held_by_pass := true;
  perform wake._write_flow_job(root), wake._write_flow_job(step);
  perform wake._reopen_followers(step);
end
$$;

-- The root was cancelled. That cancels the pass's live runs, and skips every step that is left.
create or replace function wake._cancel_pass(root_id bigint) returns void
language plpgsql as $$
#variable_conflict use_variable
declare
  job_ids bigint[] := array(select n.job_id from wake._flow_jobs n
                            where n.root_id = root_id and n.state <> 'ended' and n.sits_out is distinct from 'new');
begin
  -- No step can be decided or started once its row is locked, but one may have been just before.
  perform from wake.jobs j
  where j.id = any(array(select n.job_id from wake._flow_jobs n where n.root_id = root_id)) and job_ids <> '{}'
  for no key update;
  update wake._flow_jobs n set sits_out = 'pass was cancelled' where n.job_id = any(job_ids) and n.state <> 'ended';
  update wake.jobs j set status = 'cancelled' where j.id = any(job_ids) and wake._state(j) = 'running';
  perform wake._follow(job_ids, null, wake._caller());
end
$$;

create or replace function wake._after_flow_edit() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  job wake.jobs;
begin
  if wake._fired_by_the_engine() then
    return null;
  elsif tg_op = 'DELETE' then
    perform wake._unlink_steps(old.id, ended_too => false), wake._wake_runners();
    insert into wake._flow_work (job_id) values (old.id);  -- a scan clears up after it
    return null;
  end if;

  if old.name is distinct from new.name and old.name is not null then
    perform wake._rename_parent(new, old.name);
  end if;
  if old._flow is null then
    return null;
  elsif new.owner <> old.owner or new._flow is null then
    perform wake._follow(array[new.id], null, wake._caller());
    perform wake._unlink_steps(new.id, ended_too => true);
    return null;
  end if;

  select * into job from wake.jobs where id = new.id;  -- an earlier row's trigger may have changed it again
  if new._flow = 'one-off' and wake._is_finished(old.status) and not wake._is_finished(new.status) then
    perform wake._reopen_followers(job);
  elsif new._flow = 'recurring' and new.after is not null
        and wake._request(new) is distinct from wake._request(old) and wake._request(new) is not null then
    perform wake._resume_pass(job);
  elsif new._flow = 'recurring' and new._cancelled and not old._cancelled then
    if new.after is null then
      perform wake._cancel_pass(new.id);
    else
      update wake._flow_jobs set sits_out = coalesce(sits_out, 'cancelled') where job_id = new.id and state = 'waiting';
    end if;
    select * into job from wake.jobs where id = new.id;
    if wake._state(job) <> 'stopping' then
      job._cancelled := false;  -- with no run to stop, it only carried the cancel to this trigger
      perform wake._write_flow_job(job);
    end if;
  end if;
  -- Advancing a job takes locks, so an edit between passes does without it.
  if new._held_by_pass or exists (select from wake._flow_jobs where job_id = new.id and state <> 'ended') then
    perform wake._follow(array[new.id], null, wake._caller());
  end if;
  return null;
end
$$;
call wake._pin_plans('_after_flow_edit');

-- The steps that this transaction has written and not linked yet. Older ones bypassed the triggers, and are adoption's.
create or replace function wake._unlinked_here() returns bigint[]
language plpgsql as $$
begin
  return array(select u.id from wake._unscheduled u where u.is_step and age(u.version) <= 0
               order by u.created_at, u.id);
end
$$;

-- The first step that reaches this links them all, which is much faster than one by one.
create or replace function wake._at_commit() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  if (select not wake._is_linked(j) from wake.jobs j where j.id = new.id) then
    perform wake._link_steps(array(select unnest(wake._unlinked_here()) union select new.id), wake._caller());
  end if;
  return null;
end
$$;
call wake._pin_plans('_at_commit');

create or replace trigger e_flow after update or delete on wake.jobs
for each row when (old._flow is not null) execute function wake._after_flow_edit();

-- A job that is not in a flow yet may be the parent of a step that this same transaction has written.
create or replace trigger e_rename after update of name on wake.jobs
for each row when (old._flow is null and old.name <> new.name) execute function wake._after_flow_edit();

do $$
begin
  if not exists (select from pg_trigger where tgrelid = 'wake.jobs'::regclass and tgname = 'f_link') then
    create constraint trigger f_link after insert or update of after, owner, _linked_as on wake.jobs
    deferrable initially deferred
    for each row when (new.after is not null and new._linked_as is null) execute function wake._at_commit();
  end if;
end
$$;
