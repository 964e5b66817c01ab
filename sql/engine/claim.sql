-- The claim: ready jobs are locked, and then one statement makes their runs and moves their schedules on.

-- Locks the most urgent jobs, and returns their rows' addresses and their ids, in order. It reads the front of each
-- route without locks first, because a lock would hide a job from other scans even if this one did not take it.
create or replace function wake._lock_ready_jobs(routes wake._route[], wanted int, moment timestamptz,
  due_by timestamptz, only_owner text, has_limits boolean default false,
  out addresses tid[], out job_ids bigint[], out owners name[], out any_long boolean)
language plpgsql as $$
declare
  depth bigint := wanted;
  seen tid[];
  versions xid[];
begin
  loop
    select array_agg(ready.address), array_agg(ready.version) into seen, versions
    from wake._ready(routes, moment, due_by, only_owner, depth, has_limits) ready;
    exit when seen is null;

    -- A DISTINCT in one of these would make PostgreSQL sort the rows for them all.
    select array_agg(locked.address), array_agg(locked.id), array_agg(locked.owner), bool_or(locked._is_long)
    into addresses, job_ids, owners, any_long
    from (select front.address, job.* from unnest(seen, versions) front (address, version),
          lateral (select j.id, j.owner, j._is_long from wake.jobs j
                   where j.ctid = front.address and j.xmin = front.version
                   for no key update skip locked) job
          limit wanted) locked;
    exit when cardinality(addresses) = wanted or cardinality(seen) < depth;
    depth := depth * 4;  -- others hold the front, so look further
  end loop;
end
$$;

-- Makes runs of these locked jobs. One whose slots are all skipped, or whose schedule turns out not to parse, moves on
-- without a run.
create or replace function wake._claim(addresses tid[], runner text, lease interval, limited text[], moment timestamptz)
returns table (run_id bigint, job_id bigint, name text, kind text, command text, args jsonb, scheduled_for timestamptz,
               attempt int, cause text, timeout interval, owner name, idempotency_key text, checkpoint jsonb,
               scheduled_date date)
language plpgsql as $$
#variable_conflict use_column
declare
  -- Read again, now that the rows are locked: a job's last run may have ended since the scan began.
  started timestamptz := greatest(moment, wake.now());
  expires timestamptz := started + wake._elapsed(lease);
  -- The jobs share a budget for counting missed slots, so that even a long outage leaves the claim quick.
  steps int := greatest(20000 / cardinality(addresses), 10);
  outer_mark text := wake._begin_own_write();
  runs int;
begin
  return query
  with planned as materialized (
    select p.*, coalesce(given_slot, serves, own_slot) as slot,
           cause in ('retry', 'recovery', 'resume') as is_further_attempt,
           case when case cause when 'schedule' then due_slot is null or serves is not null
                                when 'backfill' then given_slot is not null else true end
                then nextval('wake.history_id_seq') end as run_id
    from wake._claim_plans(addresses, moment, steps) p),
  claimed as (
    update wake.jobs j
    set -- The schedule moves on.
        next_due_at = case when p.due_slot is not null then (p.following).at
                           when j.schedule is not null or j._again then j.next_due_at
                           else least(j.next_due_at, moment) end,
        _delay = case when p.due_slot is null then j._delay else (p.following).delay end,
        _passed_over = case when p.due_slot is null then j._passed_over else (p.following).passed_over end,
        _skips_at = least(j._skips_at, (p.following).skips_at),
        _ended_for = case when p.due_slot is null then j._ended_for
                          when (p.following).at is null then coalesce(j.ends_at, 'infinity') end,
        _schedule_error = coalesce(p.error, j._schedule_error),
        _backfill_left = case when p.run_id is not null or p.cause <> 'backfill' then j._backfill_left end,
        -- An occurrence is opened, or goes on.
        status = case when p.run_id is not null then 'running' else 'pending' end,
        _phase = case when p.run_id is not null then 'running' end,
        _cause = wake._cause_after_claim(j, p.cause, p.given_slot),
        _occurrence = case when p.run_id is not null then p.slot end,
        _key = case when p.run_id is not null then coalesce(
          wake._earlier_key(j, p.cause, p.given_slot), wake._new_key((table wake._key_prefix), j, p.slot)) end,
        _keys_drawn = coalesce(j._keys_drawn, 0) + (not p.is_further_attempt or j._key is null)::int,
        retries = case when p.cause = 'requeue' then 0 else j.retries end,
        _hand_backs = case when p.is_further_attempt then j._hand_backs else 0 end,
        execute_at = p.request_left, _request = wake._request_of(j, p.request_left),
        _run_id = p.run_id, _retry_at = null, _written_in = default, updated_at = moment
    from planned p
    where j.ctid = p.address
    returning p.place, p.run_id, j.id, j.name, j.kind, j.command, j.args, j._occurrence, wake._attempt(j) as attempt,
      p.cause, j.timeout, j.owner, j.queue, j._key, wake._is_batch_job(j) as is_batch_job,
      case when j.kind <> 'sql' then null
           when j.timezone = 'UTC' and j._flow is null then (j._occurrence at time zone 'UTC')::date
           else wake._date_for_run(j) end as scheduled_date,
      case when wake._is_root(j) and p.run_id is not null then wake._begin_pass(j) end::text as began,
      case when j._is_long and p.run_id is not null
           then wake._take_up_progress(j, p.cause, p.given_slot is null, runner) end as checkpoint,
      case when p.run_id is null or num_nonnulls(p.missed, p.merged_words, p.error) > 0
           then wake._announce_claim(j, p.cause, p.missed, p.merged, p.merged_words, p.error, runner)
      end::text as told),
  leased as (
    insert into wake._leases (run_id, job_id, scheduled_for, started_at, expires_at, attempt, cause, runner, owner,
                              job_name, timeout, queue, queue_is_limited, args)
    select run_id, id, _occurrence, started, expires, attempt, cause, _claim.runner, owner, name, timeout, queue,
           (queue = any(limited)) is true, case when kind = 'sql' then args end
    from claimed where run_id is not null)
  select run_id, id, name, kind, case when is_batch_job then wake._batch_command(command) else command end, args,
         _occurrence, attempt, cause, timeout, owner, _key, checkpoint, scheduled_date
  from claimed where run_id is not null order by place;

  get diagnostics runs = row_count;
  outer_mark := wake._end_own_write(outer_mark);
  if runs < cardinality(addresses) then
    perform wake._write_was_skipped() from wake.jobs where ctid = any(addresses);  -- a written row has a new address
  end if;
end
$$;
