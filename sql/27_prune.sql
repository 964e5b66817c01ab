-- Pruning: a batch of what is older than the retention.

-- Lets the runs that were kept as these jobs' latest expire. One that a user has locked is not worth a wait.
create or replace function wake._release_kept_runs(job_ids bigint[]) returns boolean
language plpgsql as $$
begin
  update wake.history set _kept_for = null
  where id = any(array(select id from wake.history where _kept_for = any(job_ids) for no key update skip locked));
  return found;
end
$$;

-- A delete may cascade to a user's rows, and must not wait for them.
create or replace function wake._prune_jobs(job_ids bigint[], moment timestamptz) returns void
language plpgsql set lock_timeout = '1ms' as $$
declare
  job_id bigint;
begin
  delete from wake.jobs where id = any(job_ids);
  perform wake._release_kept_runs(job_ids);
exception when integrity_constraint_violation or raise_exception or lock_not_available then
  -- A user's foreign key or trigger holds on to a job. Find which, and leave it for another period of retention.
  if cardinality(job_ids) = 1 then
    update wake.jobs set updated_at = moment where id = job_ids[1];
  else
    foreach job_id in array job_ids loop
      perform wake._prune_jobs(array[job_id], moment);
    end loop;
  end if;
end
$$;

-- A job's latest run stays. Marking it takes it out of the index that pruning reads, so that it is read only once.
create or replace function wake._prune_runs(run_ids bigint[]) returns void
language plpgsql as $$
declare
  latest bigint[] := array(
    select run.id from wake.history run
    where run.id = any(run_ids)
      and (select j._run_id is null from wake.jobs j where j.id = run.job_id)
      and (select later.job_id from wake.history later where (later.job_id, later.id) > (run.job_id, run.id)
           order by later.job_id, later.id limit 1) is distinct from run.job_id);
begin
  if latest <> '{}' then
    update wake.history set _kept_for = job_id where id = any(latest);
    run_ids := array(select unnest(run_ids) except select unnest(latest));
  end if;
  delete from wake.history where id = any(run_ids);
end
$$;

create or replace function wake._prune(cutoff timestamptz, batch int, moment timestamptz) returns void
language plpgsql as $$
declare
  old_jobs bigint[];
  old_runs bigint[];
  old_events tid[];
begin
  select array(select id from wake.jobs
               where next_due_at is null and name is null and schedule is null and status <> 'pending'
                 and status <> 'running' and updated_at < cutoff
               order by updated_at limit batch for update skip locked),
         array(select id from wake.history where _kept_for is null and finished_at < cutoff
               order by finished_at limit batch for update skip locked),
         array(select ctid from wake.events where at < cutoff order by at limit batch for update skip locked)
  into old_jobs, old_runs, old_events;

  if old_jobs <> '{}' then
    perform wake._prune_jobs(old_jobs, moment);
  end if;
  if old_runs <> '{}' then
    perform wake._prune_runs(old_runs);
  end if;
  if old_events <> '{}' then
    delete from wake.events where ctid = any(old_events);
  end if;
end
$$;
