-- What has become of a problem that an alert knows of, once it is no longer found. It may have been mended. But a job
-- also leaves wake.problems when it is paused or deleted, and some problems are not looked for while their job runs.

create or replace function wake._alert_covers(alert wake.jobs, job_id bigint, job_name text) returns boolean
language sql stable
return job_id is null or coalesce(job_name, '') like alert.args ->> 'jobs';

create or replace function wake._last_run_succeeded(job wake.jobs) returns boolean
language sql immutable
return (job.last_error is null and job.last_succeeded_at >= job.last_executed_at) is true;

create or replace function wake._last_run_was_cancelled(job_id bigint) returns boolean
language sql stable
return exists (select from wake._latest_runs(job_id, 1) where status = 'cancelled');

-- NULL while it is too early to say. other_problem is one that the job has got since, if any.
create or replace function wake._outcome(alert wake.jobs, item wake._alert_items, job wake.jobs, other_problem text,
  moment timestamptz)
returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  is_failure boolean := item.problem in ('failing', 'gave_up', 'interrupted');
  is_about_a_run boolean := item.problem in ('long_running', 'stale');
  succeeded boolean := wake._last_run_succeeded(job);
  has_run_since boolean := (job.last_executed_at >= item.appeared_at or is_about_a_run) is true;
begin
  if item.job_id is null or (is_failure and succeeded) then
    return 'mended';
  elsif job.id is null then
    return 'deleted';
  elsif not wake._alert_covers(alert, job.id, job.name) then
    return 'renamed';
  elsif not job.enabled then
    return 'paused';
  elsif job.status = 'cancelled' or wake._state(job) = 'stopping'
        or ((is_failure or is_about_a_run) and wake._last_run_was_cancelled(job.id)) then
    return 'cancelled';
  elsif other_problem is not null and item.problem not in ('failing', 'gave_up') then
    return 'replaced';
  elsif is_failure and wake._is_in_long_work(job) then
    return case when job._phase = 'continued' then 'mended' end;
  elsif is_failure then
    return case when job.last_error is null or job.status = 'succeeded' then 'cleared' end;
  elsif job.status = 'running' then
    return case when item.problem in ('cannot_run', 'missing_owner', 'invalid_schedule', 'always_skipped', 'skipped')
                     or (is_about_a_run and job.last_error is not null) then null else 'mended' end;
  elsif item.problem = 'overdue' and wake._next_start(job) < moment - interval '1 minute' then
    return null;  -- any edit keeps a job from being listed as overdue for a while
  elsif item.problem = 'skipped' and not has_run_since and job.status = 'pending' then
    return null;
  elsif wake._is_finished(job.status) or wake._is_at_rest(job) or is_about_a_run
        or item.problem in ('overdue', 'skipped') then
    return case when not has_run_since then 'cleared' when succeeded then 'mended' else 'failed' end;
  end if;
  return 'mended';
end
$$;

-- Whether somebody has taken the job away. That is told at once, and is not remembered.
create or replace function wake._is_withdrawn(outcome text) returns boolean
language sql immutable
return outcome in ('deleted', 'renamed', 'paused', 'cancelled');

-- NULL if it was mended.
create or replace function wake._outcome_in_words(item wake._alert_items) returns text
language sql stable
return case item.outcome
  when 'deleted' then case when item.job_name is null then 'it was deleted or pruned' else 'it was deleted' end
  when 'renamed' then 'it was renamed, and this alert does not cover its new name'
  when 'paused' then 'it was paused'
  when 'cancelled' then 'it was cancelled'
  when 'replaced' then 'it now has the problem ' || item.replaced_by
  when 'failed' then 'its run did not succeed'
  when 'cleared' then 'it was dismissed or edited, or lost its slot, and no run has succeeded since' end;
