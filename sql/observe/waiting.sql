-- Whether the work that `pgwake wait` waits for is over: a job's occurrence, or the pass of its recurring flow.

-- How the work for one slot has ended in these jobs, which are one job or a whole flow.
create or replace function wake._outcome_of_slot(job_ids bigint[], slot timestamptz) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
begin
  return case when exists (
    select from unnest(job_ids) member (id), wake._pass_step(member.id) node
    where (select r.status from wake._latest_runs(member.id, 20) r where r.scheduled_for = slot limit 1)
            not in ('succeeded', 'skipped', 'continued')
       or exists (select from wake._unfinished u
                  where u.job_id = member.id and u.slot = slot and (u.error is not null or u.is_current))
       or ((wake._pass_of(member.id)).slot = slot
           and (node.outcome in ('failed', 'cancelled') or node.skip_reason in ('cancelled', 'pass was cancelled'))))
    then 'failed' else 'succeeded' end;
end
$$;

-- outcome is NULL while the work goes on, and current_id is then the job on which it depends.
-- since is when the caller first saw a current_id. Until then, the job's latest occurrence counts.
create or replace function wake._awaited(job_id bigint, since timestamptz, out outcome text, out current_id bigint)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
  job wake.jobs := (select j from wake.jobs j where j.id = job_id);
  root wake.jobs := case when job._flow = 'recurring' then wake._source_of_slots(job_id) else job end;
  members bigint[] := case when job._flow = 'recurring' then array(select wake._flow_members(job_id))
                           else array[job_id] end;
  latest record;
begin
  if job.id is null then
    outcome := 'deleted';
    return;
  elsif not wake._recurs(job) then
    outcome := case when wake._result_of_walk(job) is not null and job.status <> 'running' and job._phase is null
                      then 'succeeded'
                    when wake._is_finished(job.status) then job.status end;
    current_id := job.id;
    return;
  end if;

  select j.id into current_id from wake.jobs j
  where j.id = any(members)
    and (j._phase is not null or j.execute_at is not null or j._backfill_left > 0
         or (j.enabled and wake._own_time(j) <= wake.now()))
  order by wake._waits_for_steps(j), j.status <> 'running', j.id limit 1;
  select r.scheduled_for as slot, r.finished_at into latest
  from unnest(members) member (id), wake._latest_runs(member.id, 20) r
  where r.scheduled_for is distinct from root._occurrence order by r.finished_at desc, r.id desc limit 1;

  if current_id is null then
    outcome := case when exists (select from wake.events e
                                 where e.job_id = root.id and e.at >= since and (e.at < latest.finished_at) is not true
                                   and e.event = 'changed' and e.detail in ('cancelled', 'execute_at'))
                      then 'cancelled'
                    when latest.slot is not null then wake._outcome_of_slot(members, latest.slot) end;
  elsif latest.finished_at >= since and (root._backfill_left > 0) is not true and not exists (
          select from wake.jobs j where j.id = any(members) and j.execute_at <= since) and root._cause = 'schedule' then
    outcome := wake._outcome_of_slot(members, latest.slot);  -- the job is busy again, with its next slot
  end if;
end
$$;
