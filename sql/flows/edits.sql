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

-- A rename keeps the link. The first row of a statement that reaches this renames all of a step's parents that the
-- statement has renamed, so that a long "after" is written only once.
-- Steps that this transaction has written but not linked yet follow a rename too.
create or replace function wake._rename_parent(job wake.jobs, old_name text) returns void
language plpgsql as $$
declare
  step_ids bigint[] := array(select step_id from wake._flow_links
                             where parent_id = job.id and parent_name is distinct from job.name);
  unlinked_ids bigint[] := wake._unlinked_here();
  outer_mark text := wake._begin_own_write();
begin
  update wake.jobs j set after = array_replace(j.after, old_name, coalesce(job.name, job.id::text))
  where j.id = any(unlinked_ids) and old_name = any(j.after) and j.owner = job.owner;

  with stale as materialized (
    select l.ctid as address, l.step_id, l.parent_name as was, parent.* from wake._flow_links l,
    lateral (select p.id, p.name from wake.jobs p where p.id = l.parent_id offset 0) parent
    where l.step_id = any(step_ids) and l.parent_name is distinct from parent.name),
  noted as (update wake._flow_links l set parent_name = stale.name from stale where l.ctid = stale.address),
  renames as (
    select step_id, jsonb_object_agg(was, coalesce(name, id::text)) as names
    from stale where was is not null group by 1)
  update wake.jobs j
  set (after, _linked_as) = (
    select array_agg(coalesce(r.names ->> entry, entry)), hash_array(array_agg(coalesce(r.names ->> entry, entry)))
    from unnest(j.after) entry)
  from renames r where j.id = any(array[r.step_id]) and wake._is_linked(j) and j.after is not null;
  outer_mark := wake._end_own_write(outer_mark);
end
$$;

-- A job is to run again, so what follows it waits for it again. In a recurring flow, that is every step downstream.
-- Among one-offs, it is those that have not run: the skipped, the waiting and the due.
create or replace function wake._reopen_followers(job wake.jobs) returns void
language plpgsql as $$
declare
  all_ids bigint[] := wake._lock_with_followers(array[job.id]);
  pass bigint := (wake._pass_step(job.id)).pass_id;
  step_ids bigint[] := array(
    with recursive followers (id) as (
      select job.id
      union
      select l.step_id from followers f,
      lateral (select step_id from wake._pass_links where parent_id = f.id and pass_id = pass offset 0) l
      where (select pass <> 0 or s.outcome = 'skipped'
                    or (select wake._only_waits(j) from wake.jobs j where j.id = s.job_id)
             from wake._pass_steps s where s.job_id = l.step_id and s.pass_id = pass))
    select id from followers where id <> job.id);
  before wake.jobs;
  reopened wake.jobs;
begin
  update wake._pass_links l set is_news = false
  where l.step_id = any(array(select s.job_id from wake._pass_steps s
                              where s.job_id = any(step_ids) and s.pass_id = pass and s.state <> 'waiting'))
    and l.pass_id = pass and l.is_news;
  with unread as (delete from wake._flow_work where job_id = job.id returning ending)
  update wake._pass_steps s
  set state = case when job_id = job.id then 'started' else 'waiting' end, outcome = null, skip_reason = null,
      earlier_outcome = coalesce(case when job_id = job.id then (select max(ending) from unread) end, outcome,
                                 earlier_outcome),
      is_news = is_news and state <> 'ended',
      has_failure = job_id = job.id
                    and exists (select from wake._pass_links l
                                where l.step_id = job.id and l.pass_id = pass and l.has_failure)
  where job_id = any(step_ids || job.id) and pass_id = pass;
  update wake._pass_links set outcome = null, has_failure = false
  where parent_id = any(step_ids || job.id) and pass_id = pass;
  delete from wake._signals where job_id = any(step_ids);  -- they approved what is now to be done again

  for before in select * from wake.jobs where id = any(step_ids) and status = 'cancelled' loop
    reopened := before;
    reopened.status := 'pending';
    perform wake._check_key(reopened, before) where reopened.dedupe_key is not null;
    perform wake._update_job(reopened);
  end loop;
  perform wake._follow(array(select j.id from wake.jobs j where j.id = any(step_ids) and not wake._is_idle(j)), null,
                       wake._caller());
end
$$;

-- A step never runs without its parents. A requeue overrides how they have ended, but only once they have.
create or replace function wake._check_parents_have_ended(step wake.jobs) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  open_ids bigint[] := wake._open_parents(wake._pass_step(step.id), 1);
begin
  if open_ids <> '{}' then
    perform wake._refuse_early_start(step, format('its parent %s has not ended', wake._label_of(open_ids[1])));
  end if;
end
$$;

-- A step of a recurring flow was requeued. That reopens the latest pass. A step that is newer than the pass joins it.
create or replace function wake._resume_pass(step wake.jobs) returns void
language plpgsql as $$
declare
  root wake.jobs;
  pass wake._passes;
  node wake._pass_steps;
begin
  select * into root from wake.jobs
  where id = (select root_id from wake._flow_jobs where job_id = step.id) for no key update;
  pass := wake._pass_of(root.id);
  node := wake._pass_step(step.id);
  if pass.id is null then
    perform wake._refuse_early_start(step, 'its flow has not had a pass yet');
  elsif root._phase <> 'in_pass' or node.state = 'waiting' or (node.job_id is null and root._phase is not null) then
    perform wake._refuse_early_start(step, 'it has not been decided in the pass that is under way');
  elsif pass.is_cancelled and root._phase is not null then
    perform wake._refuse_early_start(step, 'its pass was cancelled, and has yet to end');
  elsif pass.is_overtaken then
    raise exception 'step % cannot resume the pass for %, since another pass has run after it', wake._label(step),
      wake._utc(pass.slot)
      using errcode = 'object_not_in_prerequisite_state',
            hint = format('It would find that pass''s data. To run a failed pass again from its root: '
                          'select wake.retry(%s); For any other slot, use wake.backfill.', root.id);
  elsif node.job_id is null then
    insert into wake._pass_steps (job_id, pass_id, state, outcome) values (step.id, pass.id, 'ended', 'skipped');
    insert into wake._pass_links (step_id, parent_id, pass_id, outcome, has_failure)
    select step.id, l.parent_id, pass.id, parent.outcome, parent.has_failure is true
    from wake._flow_links l, wake._pass_step(l.parent_id) parent where l.step_id = step.id;
  end if;
  perform wake._check_parents_have_ended(step);

  if root._phase is null then
    root._phase := 'in_pass';
    root._cause := 'retry';
    root._occurrence := pass.slot;
  end if;
  update wake._passes set is_cancelled = false where id = pass.id and is_cancelled;
  perform wake._update_job(root), wake._reopen_followers(step);
end
$$;

-- A child of a parent that has given up is tried again, or is given another status. So the parent waits for it again.
create or replace function wake._reopen_parent(child wake._pass_steps) returns void
language plpgsql as $$
declare
  old wake.jobs;
  parent wake.jobs;
begin
  select * into old from wake.jobs where id = child.parent_id for no key update;
  if not wake._is_awaited(child) or old._phase <> 'in_pass' or old.execute_at is not null
     or (wake._pass_step(old.id)).state <> 'ended'
     or not (select p.awaits_children from wake._progress p where p.job_id = old.id and p.slot = child.slot)
     or (old._flow = 'recurring' and (wake._pass_of(old.id)).slot is distinct from child.slot) then
    return;
  end if;
  parent := old;
  parent._key := wake._take_up(old.id, child.slot);
  parent._cause := case when old._phase is not null then old._cause
                        when old.after is null then 'retry' else 'after' end;
  parent._occurrence := child.slot;
  parent.next_due_at := case when old.schedule is null then child.slot else old.next_due_at end;
  parent := wake._resuming(parent, 'spawned', null);
  perform wake._check_key(parent, old) where parent.dedupe_key is not null;
  update wake._progress p set to_do = null where p.job_id = old.id and p.slot = child.slot;
  perform wake._update_job(parent),
          wake._user_event(parent, 'requeued', format('with its child, job %s', child.job_id));

  if parent._flow = 'recurring' and parent.after is not null then
    perform wake._resume_pass(parent);
  elsif parent._flow is not null then
    update wake._passes set is_cancelled = false where id = (wake._pass_of(parent.id)).id;
    perform wake._reopen_followers(parent);
    perform wake._reopen_parent(s) from wake._pass_step(parent.id) s where s.parent_id is not null;
  end if;
end
$$;

-- A cancel concerns the pass, even if this job has no live run, and its row stays as it is.
create or replace function wake._before_cancel() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  if wake._fired_by_the_engine() then
    return new;
  elsif old.after is not null then
    update wake._pass_steps set skip_reason = coalesce(skip_reason, 'cancelled')
    where job_id = old.id and state <> 'ended';
  elsif wake._is_root(old) and old._phase is not null then
    update wake._passes set is_cancelled = true where id = (wake._pass_of(old.id)).id;
  end if;
  return new;
end
$$;

-- The root was cancelled. That cancels the pass's live runs, and skips every step that is left.
create or replace function wake._cancel_pass(pass wake._passes) returns void
language plpgsql as $$
declare
  job_ids bigint[] := array(select s.job_id from wake._pass_steps s
                            where s.pass_id = pass.id and s.pass_id <> 0 and s.state <> 'ended');
begin
  -- No step can be decided or started once its row is locked, but one may have been just before.
  perform from wake.jobs j
  where j.id = any(array(select s.job_id from wake._pass_steps s where s.pass_id = pass.id and s.pass_id <> 0))
    and job_ids <> '{}'
  for no key update;
  update wake._pass_steps s set skip_reason = 'pass was cancelled'
  where s.job_id = any(job_ids) and s.pass_id = pass.id and s.state <> 'ended';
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
    if old._phase = 'spawned' then
      perform wake._advance_flows(array[old.id], wake._caller());  -- its children stop at once
    end if;
    return null;
  end if;

  if old.name is distinct from new.name and old.name is not null then
    perform wake._rename_parent(new, old.name);
  end if;
  if old._flow is null then
    perform wake._follow(array[new.id], null, wake._caller()) where 'spawned' in (old._phase, new._phase);
    return null;
  elsif new.owner <> old.owner or new._flow is null then
    perform wake._follow(array[new.id], null, wake._caller());
    perform wake._unlink_steps(new.id, ended_too => true);
    return null;
  end if;

  select * into job from wake.jobs where id = new.id;  -- an earlier row's trigger may have changed it again
  if new._flow = 'one-off' and wake._is_finished(old.status) and new.status <> old.status then
    perform wake._check_parents_have_ended(job) where not wake._is_finished(new.status);
    perform wake._reopen_followers(job);
    perform wake._reopen_parent(s) from wake._pass_step(job.id) s where s.parent_id is not null;
  elsif new._flow = 'recurring' and new.after is not null and wake._requested_for(new) is not null
        and wake._requested_for(new) is distinct from wake._requested_for(old) then
    perform wake._resume_pass(job);
  elsif new._flow = 'one-off' and new._run_id is not null and new.execute_at is not null and old.execute_at is null then
    delete from wake._signals where job_id = any(array(select step_id from wake._flow_links where parent_id = new.id));
  elsif wake._is_root(new) and old._phase is not null and (wake._pass_of(new.id)).is_cancelled then
    perform wake._cancel_pass(wake._pass_of(new.id));
  end if;
  -- Advancing a job takes locks, so an edit between passes does without it.
  if wake._waits_for_steps(new) or (wake._pass_step(new.id)).state <> 'ended' then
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

create or replace trigger b_cancel_in_flow before update of status on wake.jobs
for each row when (new.status = 'cancelled' and old._flow is not null) execute function wake._before_cancel();

create or replace trigger e_flow after update or delete on wake.jobs
for each row when (old._flow is not null or old._is_long) execute function wake._after_flow_edit();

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
