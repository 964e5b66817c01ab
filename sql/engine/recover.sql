-- Recovery: a run whose lease has expired is lost, and its job goes to the front of the queue.
-- This also catches up with results that had to wait.

-- Leases, and whether their job is set aside.
create or replace view wake._expiring as
select l.run_id, l.expires_at, wake._aside_until(l.job_id) as aside_until from wake._leases l;

-- Jobs that wait to be settled: their run has ended, or they never had one.
create or replace view wake._unsettled as
select j.id, j._run_id, j.ctid as address, wake._aside_until(j.id) as aside_until
from wake.jobs j
where (j.status = 'running' or j._run_id is not null)
  and (select l.job_id from wake._leases l where l.run_id = j._run_id) is distinct from j.id;

-- Ends the runs whose report was kept, from this run on, and returns their results.
create or replace function wake._end_kept_runs(first_run_id bigint, moment timestamptz, actor text)
returns wake._results[]
language plpgsql as $$
declare
  reports wake._results[];
begin
  with taken as (
    delete from wake._results r
    where r.ctid = any(array(
      select kept.ctid from wake._results kept,
      lateral (select from wake._leases l where l.run_id = kept.run_id for update skip locked) lease
      where kept.run_id >= first_run_id
        and (select wake._is_aside(s.job_id, moment) from wake._set_aside s where s.job_id = kept.job_id) is not true
        and (select true from wake.history h where h.id = kept.run_id) is null
      order by kept.run_id limit 1000))
    returning r)
  select array_agg(r) into reports from taken;
  return case when reports is not null then wake._end_batch(reports, null, actor, wait => false) end;
end
$$;

-- Ends the runs whose lease has expired, and returns their results.
create or replace function wake._end_abandoned_runs(max_jobs int, moment timestamptz, actor text)
returns wake._results[]
language plpgsql as $$
declare
  run_ids bigint[] :=
    array(select run_id from wake._expiring where expires_at <= moment and (aside_until > moment) is not true
          order by expires_at limit max_jobs for update skip locked);
begin
  if run_ids = '{}' then
    return null;
  end if;
  -- A copy that was made table by table can hold a run both as a lease and in history. Such a run has ended.
  delete from wake._leases l where l.run_id = any(run_ids) and (select true from wake.history h where h.id = l.run_id);
  return wake._end_batch(
    array(select wake._loss(run_id, format('runner %s gave up or lost its lease at %s', wake._quote(runner),
                                           wake._utc(expires_at)), null, false, false)
          from wake._leases where run_id = any(run_ids)),
    null, actor, wait => false);
end
$$;

-- What is known of the run that a job still points to. History is asked too, since a copy may lack wake._results.
create or replace function wake._last_result(job_id bigint, run_id bigint) returns wake._results
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
begin
  return coalesce(
    (select r from wake._results r where r.run_id = run_id and r.job_id = job_id),
    (select row(h.id, h.job_id, h.status, h.started_at, h.finished_at, h.error, null,
                false, false, false, null,
                (select '{}'::jsonb from wake._progress p where p.job_id = job_id and p.run_id = run_id))::wake._results
     from wake.history h where h.id = run_id and h.job_id = job_id),
    row(run_id, job_id, 'lost', null, null, 'it was marked running, with no runner', null,
        false, false, false, null, null)::wake._results);
end
$$;

-- Returns how many jobs it has settled after a run that was lost, timed out or cancelled.
create or replace function wake._recover(max_jobs int, actor text) returns int
language plpgsql as $$
declare
  moment timestamptz := wake.now();
  ended wake._results[] := wake._end_abandoned_runs(max_jobs, moment, actor);
  waiting wake._results[];
  job_ids bigint[] := array(select id from wake._unsettled where (aside_until > moment) is not true
                            limit greatest(max_jobs - coalesce(cardinality(ended), 0), 0)
                            for no key update skip locked);
begin
  if job_ids <> '{}' then
    -- Look again now that the rows are locked: another scan may have settled and claimed one meanwhile.
    waiting := array(select wake._last_result(u.id, u._run_id) from wake._unsettled u where u.id = any(job_ids));
    perform wake._settle_free_jobs(waiting, moment, actor);
  end if;

  delete from wake._results where run_id = any(array(
    select r.run_id from wake._results r
    where (select j._run_id from wake.jobs j where j.id = r.job_id) is distinct from r.run_id
      and (select true from wake._leases l where l.run_id = r.run_id) is null
    order by r.run_id limit 10 * max_jobs for update skip locked));
  -- These were committed by a session that only claimed to be a job.
  delete from wake._endings where run_id = any(array(
    select e.run_id from wake._endings e where (select true from wake._leases l where l.run_id = e.run_id) is null
    order by e.run_id limit max_jobs for update skip locked));

  return (select count(*) from unnest(ended || waiting) result
          where result.status in ('lost', 'timed_out', 'cancelled')
            and (select j.status <> 'running' from wake.jobs j where j.id = result.job_id));
end
$$;

create or replace function wake.recover(max_jobs int default 100) returns int
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform wake._check_count(max_jobs, 'max_jobs', 100000);
  set constraints all immediate;
  perform wake._end_kept_runs(0, wake.now(), wake._caller());
  return wake._recover(max_jobs, wake._caller());
end
$$;
call wake._pin_plans('recover');
comment on function wake.recover is
  'Puts jobs whose lease has expired at the front of the queue, and returns how many. Every scan does this.';
