-- What the diagnosis says about snoozes, checkpoints, children and gates.

-- The state that wake.job_status and wake.flow show for a job that waits to go on. NULL for any other, or if it is due.
create or replace function wake._resuming_state(job wake.jobs, moment timestamptz) returns text
language sql immutable parallel safe
return case when wake._next_start(job) <= moment then null
            when job._phase = 'spawned' then 'waiting_for_children'
            when wake._is_open_gate(job) then 'waiting_for_signal'
            when job._phase = 'continued' then 'continuing'
            when job._phase = 'snoozed' then 'snoozed' end;

-- Where a job stands in its long work, as in "has snoozed 14 times since 02:00". NULL if its occurrence is not long.
create or replace function wake._long_work_in_words(job wake.jobs, moment timestamptz) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  progress wake._progress := wake._progress_of(job);
begin
  if wake._is_batch_job(job) then
    return wake._walk_in_words(job, moment);
  elsif progress.job_id is null then
    return wake._index_build_in_words(job);
  elsif job.kind = 'wake.gate' then
    return case when exists (select from wake._signals s where s.job_id = job.id) then 'has had its signal'
                when progress.deadline <= moment
                  then 'has had no signal by its deadline, ' || wake._when(progress.deadline, job.timezone, moment)
                else 'waits for a signal until ' || wake._when(progress.deadline, job.timezone, moment) end;
  elsif progress.awaits_children then
    return (select concat(format('waits for %s of %s', count(*) filter (where s.outcome is null),
                                 wake._counted(count(*), 'child', 'children')),
                          ', and ' || nullif(count(*) filter (where s.outcome in ('failed', 'cancelled')), 0)
                            || ' did not succeed')
            from wake._pass_steps s where s.parent_id = job.id and s.spawned_in = progress.spawned_in);
  elsif progress.snoozes > 0 then
    return format('has snoozed %s since %s, and %s', wake._counted(progress.snoozes, 'time', 'times'),
                  wake._when(progress.snoozed_since, job.timezone, moment),
                  case when progress.deadline is null then 'has no deadline'
                       else 'gives up at ' || wake._when(progress.deadline, job.timezone, moment) end);
  end if;
  return format('goes on from %s, after %s',
                case when progress.checkpoint is null then 'its start' else 'a checkpoint' end,
                wake._counted(progress.runs, 'run', 'runs'));
end
$$;

-- A sentence on a job's family, or on what it has kept for later. It starts with a space.
create or replace function wake._why_long(job wake.jobs, moment timestamptz) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return concat(
    case when job._phase <> 'in_pass' then null
         when exists (select from wake._signals s where s.job_id = job.id)
           then ' It has had its signal, and takes that when it opens.'
         when exists (select from wake._progress p
                      where p.job_id = job.id and p.slot = wake._kept_slot(job) and p.checkpoint is not null)
           then case when not wake._is_batch_job(job) then ' Trying it again goes on from its checkpoint.'
                     else concat(case when wake._is_finished(job.status)
                                      then ' It ' || wake._walk_in_words(job, moment) || '.' end,
                                 ' A requeue goes on from there.') end end,
    case when wake._is_batch_job(job) then wake._why_lag_is_unseen(job) end,
    (select format(' It is a child of job %s.', wake._label_of(s.parent_id)) from wake._pass_steps s
     where s.job_id = job.id and s.pass_id = 0 and s.parent_id is not null));
end
$$;

-- A child that a parent waits for in vain, since it is disabled.
create or replace function wake._disabled_child(job wake.jobs) returns bigint
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  progress wake._progress := wake._progress_of(job);
begin
  return (select s.job_id from wake._pass_steps s
          where s.parent_id = job.id and s.spawned_in = progress.spawned_in and s.outcome is null
            and (select not child.enabled and child.status = 'pending' from wake.jobs child where child.id = s.job_id)
          limit 1);
end
$$;

-- True of every job for which wake._long_blockage finds something, and of few others.
create or replace function wake._may_be_blocked(job wake.jobs, moment timestamptz) returns boolean
language sql stable parallel safe
return job._is_long and job._phase <> 'in_pass'
   and (job._phase = 'spawned' or (job.schedule is not null and wake._own_time(job) < moment - interval '1 minute')
        or wake._is_batch_job(job)
        or (job.kind <> 'wake.gate' and job.created_at <= moment - interval '24 hours'));

-- Why long work is the problem "blocked". Both are NULL if it is not.
create or replace function wake._long_blockage(job wake.jobs, moment timestamptz, out detail text, out hint text)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  progress wake._progress := wake._progress_of(job);
  disabled_id bigint := case when job._phase = 'spawned' then wake._disabled_child(job) end;
  walk wake._walk := case when wake._is_batch_job(job) then wake._walk_of(job) end;
  cancel constant text := format('select wake.cancel(%s);', job.id);
begin
  if disabled_id is not null then
    detail := format('it cannot end, because its child, job %s, is disabled', disabled_id);
    hint := format('select wake.resume(%s);', disabled_id);
  elsif walk.held_since <= moment - interval '1 hour'
        and not exists (select from wake.queues q where q.name = job.queue and wake._is_closed(q, moment)) then
    detail := format('it has made no progress for %s, because %s', wake._span(walk.held_since, moment), walk.held_by);
    hint := format('select wake.pause(%s); -- if it is to wait; or else remove the cause', job.id);
  elsif progress.deadline is null and progress.snoozed_since <= moment - interval '24 hours' then
    detail := format('it has snoozed for %s with no deadline', wake._span(progress.snoozed_since, moment));
    hint := cancel || ' -- or give wake.snooze a give_up_after';
  elsif progress.job_id is not null and job.schedule is not null
        and wake._own_time(job) < moment - interval '1 minute' then
    detail := format('its next slot has been due for %s, but the one at %s has not ended',
                     wake._span(wake._own_time(job), moment), wake._utc(job._occurrence));
    hint := cancel || ' -- to end that one; or let it go on';
  end if;
end
$$;
