-- No scan hands a gate out. The engine claims it and ends the run itself: with the signal if one has come, with a
-- failure at its timeout, and otherwise with a snooze until then. So an open gate is a snoozed job that holds no lease.

-- The routes on which gates wait. A queue's limits are nothing to them, since they hold no place, but a pause is.
create or replace function wake._gate_routes() returns wake._route[]
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if (select true from wake._gates limit 1) is null or (select paused from wake.settings where _only_row) then
    return null;
  end if;
  return array(select route from unnest(wake._waiting_routes('{wake.gate}', null)) route
               where (select q.paused from wake.queues q where q.name = route.queue) is not true);
end
$$;

-- A gate has been claimed. History gets one run for it, which lasts from its opening until it is closed.
create or replace function wake._run_gate(run_id bigint, actor text) returns void
language plpgsql as $$
#variable_conflict use_variable
declare
  moment timestamptz := wake.now();
  job wake.jobs := (select j from wake._leases l join wake.jobs j on j.id = l.job_id where l.run_id = run_id);
  opened_at timestamptz := (wake._progress_of(job)).snoozed_since;
  timeout interval := coalesce(wake._elapsed(job.timeout), '0');
  deadline timestamptz := coalesce(opened_at, moment) + timeout;
  signal wake._signals;
  error text;
begin
  with taken as (delete from wake._signals s where s.job_id = job.id returning s.*)
  select * into signal from taken where (taken.slot = job._occurrence) is not false;
  if signal.job_id is null and moment < deadline then
    perform wake._add_to_progress(run_id, job.id, job._occurrence, 'snoozed',
      wake._resumption('snoozed', null, least(timeout, '366 days'), least(timeout, '366 days')), moment);
    perform wake._end_unrecorded(run_id, 'snoozed', coalesce(opened_at, moment), actor);
    if opened_at is null then
      perform wake._scheduler_event(job.id, job.name, 'opened', 'it waits for a signal until ' || wake._utc(deadline),
                                    actor);
    end if;
    return;
  end if;

  error := case when signal.job_id is null then 'no signal came by ' || wake._utc(deadline) else signal.error end;
  update wake._leases l
  set started_at = coalesce(opened_at, l.started_at), timeout = case when signal.job_id is null then timeout end,
      cause = case when job._cause = 'retry' then 'requeue' else job._cause end
  where l.run_id = run_id;
  if error is not null then
    perform wake._set_retry_terms(run_id, null, 'a gate has no retries');
  end if;
  perform wake._end_batch(array[wake._report(run_id, error, null, case when signal.result is not null
                                             then jsonb_build_object('result', signal.result) end)],
                          null, actor, wait => false);
end
$$;

-- Opens or closes these gates, which are due and locked.
create or replace function wake._run_gates(job_ids bigint[], moment timestamptz, actor text) returns void
language plpgsql as $$
begin
  perform wake._mend_run_ids(), wake._release_kept_runs(job_ids);
  perform wake._run_gate(c.run_id, actor)
  from wake._claim(array(select ctid from wake.jobs where id = any(job_ids)), actor, '1 minute', null, moment) c;
exception when others or assert_failure then
  perform wake._run_gates(half, moment, actor) from wake._halves(job_ids, job_ids[1], sqlstate, sqlerrm) half;
end
$$;

-- A scan's share of the gates that are due. Returns whether there were any.
create or replace function wake._serve_gates(moment timestamptz, actor text) returns boolean
language plpgsql as $$
declare
  job_ids bigint[] := (wake._lock_ready_jobs(wake._gate_routes(), 100, moment, moment, null)).job_ids;
begin
  if job_ids is not null then
    perform wake._run_gates(job_ids, moment, actor);
  end if;
  return job_ids is not null;
end
$$;
