-- What a runner tells the database about its runs: that they go on, how they ended, or that it hands them back.

-- A locked lease is being reported, or is held by its own job. Either way it cannot be recovered meanwhile.
create or replace function wake.renew(run_ids bigint[], lease interval default '30 seconds') returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  moment timestamptz := wake.now();
begin
  perform wake._check_duration(lease, 'lease', '0');
  update wake._leases set expires_at = moment + wake._elapsed(lease)
  where run_id = any(array(select l.run_id from wake._leases l where l.run_id = any(run_ids)
                           for no key update skip locked));
  if lease = '0' and found then
    perform wake._wake_runners();
  end if;
end
$$;
call wake._pin_plans('renew');
comment on function wake.renew is
  'For runners: renews leases, even of runs that must stop. Use it while work that was told to stop still goes on.';

-- Renews the leases of the runs that may go on. The others are cancelled, past their timeout, or no longer live.
create or replace function wake.heartbeat(run_ids bigint[], lease interval default '30 seconds') returns bigint[]
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  moment timestamptz := wake.now();
  must_stop bigint[];
  may_go_on bigint[];
begin
  select array_agg(run.id) filter (where live.may_continue is not true),
         array_agg(run.id) filter (where live.may_continue)
  into must_stop, may_go_on
  from unnest(run_ids) run (id)
  left join lateral (
    -- If the job is gone, its run is cancelled, unless the run itself deleted it.
    select coalesce((select j._phase <> 'stopping' from wake.jobs j
                     where j.id = l.job_id and j._run_id is not distinct from l.run_id), l.outlives_job)
           and (moment - l.started_at >= l.timeout) is not true as may_continue
    from wake._leases l where l.run_id = run.id offset 0) live on true;

  perform wake.renew(case when lease = '0' then run_ids else may_go_on end, lease);
  return coalesce(must_stop, '{}');
end
$$;
call wake._pin_plans('heartbeat');
comment on function wake.heartbeat is
  'For runners: renews leases, and returns the runs that must stop. A lease of zero gives the runs up as lost.';

create or replace function wake.note_waiting(run_ids bigint[], reason text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  update wake._leases set waits_because = left(reason, 1000)
  where run_id = any(array(select l.run_id from wake._leases l where l.run_id = any(run_ids)
                           for no key update skip locked));
end
$$;
call wake._pin_plans('note_waiting');
comment on function wake.note_waiting is
  'For runners: says why the commands of these live runs cannot start, which makes it a problem. NULL takes that back.';

create or replace function wake._end_reported_runs(reports wake._results[]) returns table (run_id bigint, status text)
language plpgsql as $$
declare
  caller text := wake._caller();
  results wake._results[];
begin
  set constraints all immediate;
  results := wake._end_batch(reports, case when not wake._is_runner(caller) then caller end, caller, wait => true);
  return query select result.run_id, result.status from unnest(results) result;
end
$$;

create or replace function wake.finish(run_id bigint, error text default null, output text default null,
  result text default null, ending text default null)
returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  caller text := wake._caller();
  reports wake._results[] := array[
    case when num_nonnulls(error, result, ending) = 0 then wake._own_report(run_id, output)
         else wake._full_report(run_id, error, output, result, ending, caller) end];
begin
  if not wake._has_effects(reports[1].status) then
    return exists (select from wake._end_reported_runs(reports));
  end if;
  -- This may be a SQL job's transaction. If its success cannot be recorded as one, it must hear so, and roll back.
  return wake._has_effects((wake._end_runs(reports, caller, caller, wait => true))[1].status) is true;
end
$$;
call wake._pin_plans('finish');
comment on function wake.finish is
  'For runners: reports a run''s success, or its error, or another ending. False if the run is no longer live.';

create or replace function wake.finish_many(run_ids bigint[], errors text[] default null, outputs text[] default null,
  results text[] default null, endings text[] default null)
returns table (run_id bigint, status text)
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  if cardinality(run_ids) <> any(array[cardinality(errors), cardinality(outputs), cardinality(results),
                                       cardinality(endings)]) then
    perform wake._refuse('errors, outputs, results and endings do not match run_ids in length',
      'Give one element for each run, or NULL.');
  end if;
  return query select * from wake._end_reported_runs(array(
    select wake._full_report(run.id, run.error, run.output, run.result, run.ending, null)
    from unnest(run_ids, errors, outputs, results, endings) run (id, error, output, result, ending)));
end
$$;
call wake._pin_plans('finish_many');
comment on function wake.finish_many is
  'For runners: reports several runs at once. Returns the status of each one that was still live.';

create or replace function wake.hand_back(run_ids bigint[], reason text, outputs text[] default null,
  rolled_back boolean[] default null)
returns table (run_id bigint, status text)
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  if cardinality(outputs) <> cardinality(run_ids) or cardinality(rolled_back) <> cardinality(run_ids) then
    perform wake._refuse('outputs and rolled_back do not match run_ids in length',
      'Give one element for each run, or NULL.');
  elsif coalesce(reason, '') = '' then
    perform wake._refuse('wake.hand_back needs a reason', 'Say why the runner stopped, as in "it got SIGTERM".');
  end if;
  return query select * from wake._end_reported_runs(array(
    select wake._loss(run.id, reason, run.output, true, run.undone is true)
    from unnest(run_ids, outputs, rolled_back) run (id, output, undone)));
end
$$;
call wake._pin_plans('hand_back');
comment on function wake.hand_back is
  'For runners: gives back runs that it stopped for its own reasons. Their jobs go to the front of the queue.';
