-- The claim: ready jobs are locked, and then one statement makes their runs and moves their schedules on.

-- Locks the most urgent jobs, and returns their rows' addresses and their ids, in order. It reads the front of each
-- route without locks first, because a lock would hide a job from other scans even if this one did not take it.
create or replace function wake._lock_ready_jobs(routes wake._route[], wanted int, moment timestamptz,
  due_by timestamptz, only_owner text, out addresses tid[], out job_ids bigint[], out owners name[])
language plpgsql as $$
declare
  depth bigint := wanted;
  seen tid[];
  versions xid[];
begin
  loop
    select array_agg(ready.address), array_agg(ready.version) into seen, versions
    from wake._ready(routes, moment, due_by, only_owner, depth) ready;
    exit when seen is null;

    select array_agg(locked.address), array_agg(locked.id), array_agg(distinct locked.owner)
    into addresses, job_ids, owners
    from (select front.address, job.* from unnest(seen, versions) front (address, version),
          lateral (select j.id, j.owner from wake.jobs j where j.ctid = front.address and j.xmin = front.version
                   for no key update skip locked) job
          limit wanted) locked;
    exit when cardinality(addresses) = wanted or cardinality(seen) < depth;
    depth := depth * 4;  -- others hold the front, so look further
  end loop;
end
$$;

-- The slot that a claim of this job would deal with, or NULL. A retry or a recovery leaves the slot for later.
create or replace function wake._slot_that_is_due(job wake.jobs, moment timestamptz) returns wake._due_slot
language sql stable
return case when job._schedule_error is null and isfinite(job.next_due_at) and wake._slot_start(job) <= moment
                 and wake._cause(job, moment) in ('schedule', 'requeue')
            then row(wake._timing_of(job), job.next_due_at, job.misfire,
                     case when job._in_backfill then wake._grace_after_backfill(job)
                          else job.misfire_grace end)::wake._due_slot end;

-- What a claim does with a slot that is due. It serves that slot, a later one, or none: a blackout may have come to
-- cover it, or misfire may skip it. missed is the first slot that misfire skips. If the run stands for several slots,
-- merged says how many. Counting them may take most_steps.
create or replace function wake._plan_claim(due wake._due_slot, moment timestamptz, most_steps int,
  out serves timestamptz, out following wake._slot, out missed timestamptz, out merged text, out error text)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  an_instant constant interval := interval '1 microsecond';
  timing wake._timing := due.timing;
  merges boolean;
  counted record;
begin
  following := wake._job_slot(timing, '-infinity', due.slot);
  if due.misfire = 'skip' and moment - wake._start(following) > due.grace then
    missed := following.at;
    following := wake._slot_starting_after(timing, moment - wake._elapsed(due.grace) - an_instant, missed);
  end if;
  if wake._start(following) <= moment and not following.is_blocked then
    serves := following.at;
    following := wake._job_slot(timing, serves, serves);
  end if;
  merges := wake._start(following) <= moment and due.misfire <> 'all' and serves is not null;
  if merges then
    following := wake._slot_starting_after(timing, moment, serves);
    counted := wake._count_job_slots(timing, serves, least(moment, following.at - an_instant), most_steps);
    merged := case when counted.slots > 1 or timing.calendars is null then
      format('%s%s slots, from %s on, became one run', case when not counted.is_exact then 'at least ' end,
             counted.slots, wake._utc(serves)) end;
  end if;
  if timing.calendars is not null and (serves is distinct from due.slot or merges) then
    following.skips_at := due.slot;  -- blackouts may lie among the slots that this claim has passed
  end if;
exception when data_exception then
  serves := null;
  following := row(wake._look_again_at(moment), null, null, null, false);
  error := sqlerrm;
end
$$;

-- Records what was unusual about a job's claim. An alert's checks are merged all the time, which is no news.
create or replace function wake._announce_claim(job wake.jobs, cause text, missed timestamptz, serves timestamptz,
  merged text, error text, runner text)
returns void
language plpgsql as $$
begin
  if error is not null then
    perform wake._scheduler_event(job.id, job.name, 'invalid_schedule', error, runner);
  elsif cause = 'backfill' then
    perform wake._scheduler_event(job.id, job.name, 'gave_up', 'it was copied without the slots of its backfill',
                                  runner);
  elsif missed is not null then
    perform wake._scheduler_event(job.id, job.name, 'skipped', format('slots from %s were missed, up to %s',
      wake._utc(missed), coalesce('the one at ' || wake._utc(coalesce(serves, job.next_due_at)), 'the last')), runner);
  end if;
  if merged is not null and job.kind <> 'wake.alert' then
    perform wake._scheduler_event(job.id, job.name, 'merged', merged, runner);
  end if;
end
$$;

-- A reused run id would let a runner report for another's job. Logical replication copies rows but not sequences,
-- and a failover can lose claims that runners still hold.
create or replace view wake._run_ids as
select coalesce((select run_id from wake._leases where run_id > ended.id order by run_id desc limit 1), ended.id)
         as highest,
       exists (select from wake._crash_sentinel where _only_row) as has_not_crashed
from (select greatest((select id from wake.history order by id desc limit 1), 0) offset 0) ended (id);

create or replace function wake._run_ids_are_safe(highest bigint, has_not_crashed boolean) returns boolean
language sql
return has_not_crashed and highest <= coalesce(pg_sequence_last_value('wake.history_id_seq'), 0);

create or replace function wake._mend_run_ids() returns void
language plpgsql as $$
begin
  -- Go well clear of the ids that were lost, and of those that other scans are drawing.
  perform setval('wake.history_id_seq', greatest(highest, nextval('wake.history_id_seq')) + 1000000)
  from wake._run_ids where not wake._run_ids_are_safe(highest, has_not_crashed);
  if found and pg_try_advisory_xact_lock('wake._crash_sentinel'::regclass::oid::int, 0) then
    insert into wake._crash_sentinel default values on conflict do nothing;
  end if;
end
$$;

-- The request that is left once a job is claimed. A claim spends a request whose time has come. A recovery also serves
-- a request that was due when the run was found lost. A later request gets a run of its own, and so does one
-- that waited behind a slot of a backfill.
create or replace function wake._request_left(job wake.jobs, moment timestamptz) returns timestamptz
language sql immutable
return case when (wake._request(job) <= case when not job._recovering then moment
                                          when not job._in_backfill then job._retry_at end) is not true
            then wake._request(job) end;

-- Makes runs of these locked jobs. One whose slots are all skipped, or whose schedule turns out not to parse, moves on
-- without a run.
create or replace function wake._claim(addresses tid[], runner text, lease interval, limited text[], moment timestamptz)
returns table (run_id bigint, job_id bigint, name text, kind text, command text, args jsonb, scheduled_for timestamptz,
               attempt int, cause text, timeout interval, owner name)
language plpgsql as $$
#variable_conflict use_column
declare
  -- Read again, now that the rows are locked: a job's last run may have ended since the scan began.
  started timestamptz := greatest(moment, wake.now());
  expires timestamptz := started + wake._elapsed(lease);
  outer_mark text := wake._begin_own_write();
  -- The jobs share a budget for counting missed slots, so that even a long outage leaves the claim quick.
  steps int := greatest(20000 / cardinality(addresses), 10);
  runs int;
begin
  return query
  with picked as (
    select p.*, job.* from unnest(addresses) with ordinality p (address, place),
    lateral (
      select wake._cause(j, moment) as cause,
             case when schedule is not null then wake._slot_that_is_due(j, moment) end as due,
             case when _backfill_left > 0 then wake._backfill_slot(id, _backfill_left) end as past_slot
      from wake.jobs j where ctid = p.address offset 0) job),
  -- Jobs with the same timing share one computation of their slots.
  alike as (
    select cause, due, past_slot, array_agg(address) as addresses_alike, array_agg(place) as places
    from picked group by 1, 2, 3),
  planned as materialized (
    select job.address, job.place, alike.cause, (alike.due).slot, plan.*,
           alike.cause in ('retry', 'recovery') as is_further_attempt,
           case when alike.cause = 'backfill' then alike.past_slot end as past_slot,
           case when case alike.cause when 'schedule' then (alike.due).slot is null or plan.serves is not null
                                      when 'backfill' then alike.past_slot is not null else true end
                then nextval('wake.history_id_seq') end as run_id
    from alike
    left join lateral (select * from wake._plan_claim(due, moment, steps) where (due).slot is not null offset 0) plan
      on true
    cross join lateral unnest(alike.addresses_alike, alike.places) job (address, place)),
  claimed as (
    update wake.jobs j
    set status = case when p.run_id is null then 'pending' else 'running' end,
        next_due_at = case when p.slot is not null then (p.following).at
                           when j.schedule is not null or (p.is_further_attempt and j._again) then j.next_due_at
                           else least(j.next_due_at, moment) end,
        _delay = case when p.slot is null then j._delay else (p.following).delay end,
        _passed_over = case when p.slot is null then j._passed_over else (p.following).passed_over end,
        _skips_at = least(j._skips_at, (p.following).skips_at),
        _ended_for = case when p.slot is null then j._ended_for
                          when (p.following).at is null then coalesce(j.ends_at, 'infinity') end,
        -- If a request replaces the retry of a backfill's slot, that slot will start again.
        _backfill_left = case when p.past_slot is not null then nullif(j._backfill_left - 1, 0)
                              when p.cause = 'backfill' then null
                              when p.cause = 'requeue' and j._in_backfill and j._occurrence is not null
                                then coalesce(j._backfill_left, 0) + 1
                              else j._backfill_left end,
        _in_backfill = p.past_slot is not null or (p.is_further_attempt and j._in_backfill),
        execute_at = wake._request_left(j, moment), _held_requeue = wake._request_left(j, moment),
        retries = case when p.cause = 'requeue' then 0 else j.retries end,
        _occurrence = case when p.run_id is not null then
          coalesce(case when p.is_further_attempt then j._occurrence end, p.serves, p.past_slot, j._pass_at,
                   case when j.execute_at <= moment then nullif(j.execute_at, '-infinity') end,
                   case when j.schedule is null then nullif(j.next_due_at, '-infinity') end, moment) end,
        _hand_backs = case when p.is_further_attempt then j._hand_backs else 0 end,
        _again = p.is_further_attempt and j._again,
        _run_id = p.run_id, _retry_at = null, _recovering = false, _cancelled = false,
        _schedule_error = coalesce(p.error, j._schedule_error), updated_at = moment
    from planned p
    where j.ctid = p.address
    returning p.place, p.run_id, j.id, j.name, j.kind, j.command, j.args, j._occurrence, wake._attempt(j) as attempt,
      p.cause, j.timeout, j.owner, j.queue,
      case when wake._is_root(j) and p.run_id is not null and not p.is_further_attempt
           then wake._begin_pass(j) end::text as began_pass,
      case when p.run_id is null or num_nonnulls(p.missed, p.merged, p.error) > 0
           then wake._announce_claim(j, p.cause, p.missed, p.serves, p.merged, p.error, runner) end::text as announced),
  leased as (
    insert into wake._leases (run_id, job_id, scheduled_for, started_at, expires_at, attempt, cause, runner, owner,
                              job_name, timeout, queue, queue_is_limited)
    select run_id, id, _occurrence, started, expires, attempt, cause, _claim.runner, owner, name, timeout, queue,
           (queue = any(limited)) is true
    from claimed where run_id is not null)
  select run_id, id, name, kind, command, args, _occurrence, attempt, cause, timeout, owner
  from claimed where run_id is not null order by place;

  get diagnostics runs = row_count;
  outer_mark := wake._end_own_write(outer_mark);
  if runs < cardinality(addresses) then
    perform wake._write_was_skipped() from wake.jobs where ctid = any(addresses);  -- a written row has a new address
  end if;
end
$$;

create or replace function wake.may_write(role name) returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  role_id oid := to_regrole(quote_ident(role));
begin
  return (has_schema_privilege(role_id, 'wake', 'usage')
          and has_function_privilege(role_id, 'wake._succeed(bigint, text)', 'execute')) is true;
end
$$;
comment on function wake.may_write is
  'Whether a role has the write level, without which its jobs do not run. False if it is not a role.';

create or replace function wake._owner_refusal(owner name) returns text
language sql stable
return case when to_regrole(quote_ident(owner)) is null
            then format('the job''s owner %s is not a role. Change the job''s owner', wake._quote(owner))
            else format('the job''s owner %s lacks the write level. Run: select wake.grant_access(%L, ''write'')',
                        wake._quote(owner), owner) end;

-- Why a claimed run must not reach this runner, or NULL if it may. Shell and HTTP jobs act with the runner's
-- privileges, so their owner must have those already, unless the runner says that it trusts the owner.
create or replace function wake._kind_refusal(kind text, owner text, runners_role text, trusted_owners name[])
returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if kind not in ('shell', 'http') or owner::name = any(trusted_owners) or wake._is_member(owner, runners_role) then
    return null;
  end if;
  return format('a job of kind %s needs an owner who is a member of the runner''s role. Change the job''s owner, '
                'or start the runner with --trust-owner, or else %s', kind, wake._how_to_grant(owner, runners_role));
end
$$;

create or replace function wake._encoding_refusal(all_its_text text) returns text
language sql stable
return case when not wake._can_be_sent(all_its_text)
            then 'its name, command or args hold bytes that have no form in UTF-8: rewrite them' end;
