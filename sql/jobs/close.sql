-- Closing an occurrence: what becomes of its job's row once its last run, or its last child, has ended.

-- Whether a job is pending again once its occurrence is over. A one-off is if a request or a new time asks for it.
create or replace function wake._runs_again(job wake.jobs) returns boolean
language sql immutable
return wake._recurs(job) or job._again or job.execute_at is not null;

-- The status that a one-off ends with, given that of its last run.
create or replace function wake._ending(run_status text, job wake.jobs) returns text
language sql immutable
return case when run_status = 'succeeded' then 'succeeded'
            when run_status in ('cancelled', 'skipped') or job._phase = 'stopping' then 'cancelled' else 'failed' end;

-- Whether a job's row points to this run. As one test, it gives the planner no index to prefer to the row's address.
create or replace function wake._is_run_of(job wake.jobs, job_id bigint, run_id bigint) returns boolean
language sql immutable
return (job.id = job_id and job._run_id is not distinct from run_id) is true;

-- It takes an id, since passing the whole row would slow every run, even those that need no note ("one_offs").
create or replace function wake._note_ending_of(job_id bigint, run_status text, error text) returns text
language plpgsql as $$
declare
  job wake.jobs := (select j from wake.jobs j where j.id = job_id);
begin
  return wake._note_ending(job, case when run_status = 'skipped' then run_status else wake._ending(run_status, job) end,
                           error);
end
$$;

-- The one place where the engine ends an occurrence, in success or not. It returns how many jobs it has settled, and
-- how those that are in a flow have ended. It finds them by job_address, and passes over a row that has moved.
-- The caller must see to it that it does not wait for a user's lock.
create or replace function wake._close_jobs(results wake._results[], moment timestamptz,
  out settled int, out flow_ids bigint[], out endings text[])
language plpgsql as $$
declare
  outer_mark text := wake._begin_own_write();
  more_to_do boolean;
begin
  with closed as (
    update wake.jobs j
    set status = case when wake._runs_again(j) then 'pending' else wake._ending(result.status, j) end,
        next_due_at = case when j.schedule is not null or j._again then j.next_due_at
                           when not wake._recurs(j) then j.execute_at end,
        retries = case when wake._runs_again(j) or result.status in ('succeeded', 'skipped') then 0 else j.retries end,
        last_executed_at = case when result.status = 'lost' then j.last_executed_at else result.started_at end,
        last_succeeded_at = case when result.status = 'succeeded' then result.finished_at else j.last_succeeded_at end,
        last_error = case when result.status <> 'succeeded' or j.last_error is not null or j._cause = 'retry'
                               or j._is_long
                          then wake._note_ending_of(j.id, result.status, result.error) end,
        _hand_backs = case when result.status = 'succeeded' then 0 else j._hand_backs + result.handed_back::int end,
        -- If a one-off's request is withdrawn, it is to end as it would have now.
        _request = wake._request_of(
          j, j.execute_at, case when not (wake._recurs(j) or j._again) then wake._ending(result.status, j) end),
        -- A root's occurrence stays open until its pass is over.
        _phase = case when wake._is_root(j) and j._phase is not null then 'in_pass' end,
        _occurrence = case when wake._is_root(j) then j._occurrence end,
        _backfill_left = case when wake._is_root(j) or j._phase is null then j._backfill_left
                              else wake._backfill_left_after(j) end,
        _run_id = null, _key = null, _retry_at = null, _again = false, _written_in = default, updated_at = moment
    from unnest(results) result
    where j.ctid = result.job_address and wake._is_run_of(j, result.job_id, result.run_id)
    returning j.id, j._flow is not null as is_in_flow, j.dedupe_key is not null as has_key, result.status,
              j.execute_at is not null or (j.schedule is null and j.next_due_at is not null) as is_asked_for)
  select count(*), bool_or(is_asked_for or has_key), array_agg(id) filter (where is_in_flow),
         array_agg(case when status in ('succeeded', 'cancelled', 'skipped') then status else 'failed' end)
           filter (where is_in_flow)
  into settled, more_to_do, flow_ids, endings from closed;
  outer_mark := wake._end_own_write(outer_mark);
  if more_to_do then
    perform wake._wake_runners();
  end if;
end
$$;
