-- Leases: a runner renews those of its runs, and hears which runs must stop.

create or replace function wake.heartbeat(run_ids bigint[], lease interval default '30 seconds') returns bigint[]
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  moment timestamptz := wake.now();
  must_stop bigint[];
  may_go_on bigint[];
begin
  perform wake._check_duration(lease, 'lease', '0');
  select array_agg(run.id) filter (where live.goes_on is not true), array_agg(run.id) filter (where live.goes_on)
  into must_stop, may_go_on
  from unnest(run_ids) run (id)
  left join lateral (
    select not wake._is_cancelled((select j._cancelled from wake.jobs j where j.id = l.job_id), l.outlives_job)
           and (moment - l.started_at >= l.timeout) is not true as goes_on
    from wake._leases l where l.run_id = run.id offset 0) live on true;

  -- A locked lease is being reported, or is held by its own job. Either way it cannot be recovered meanwhile.
  update wake._leases set expires_at = moment + make_interval(secs => date_part('epoch', lease))
  where run_id = any(array(
    select l.run_id from wake._leases l
    where l.run_id = any(case when lease = '0' then run_ids else may_go_on end) for no key update skip locked));
  if lease = '0' and found then
    perform wake._wake_runners();
  end if;
  return coalesce(must_stop, '{}');
end
$$;
