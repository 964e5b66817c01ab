-- The scan: adopt, recover, claim, prune. Every call does a bounded amount of work.

create or replace function wake._check_environment(expected text, named text) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if expected is not null and named is distinct from expected then
    raise exception 'this database belongs to environment %, but the scan names %',
      wake._quote(expected), case when named is null then 'none' else wake._quote(named) end
      using errcode = 'object_not_in_prerequisite_state',
            hint = 'If this is a copy, pause what must not run here, and then update wake.settings set environment. '
                   'If it is the original, give the runner that --environment.';
  end if;
end
$$;

-- Reads the settings, and finds out which chores have anything to do. Most scans have none, and one query that says so
-- is cheaper than entering each. run_ids are those of a bookmark, or NULL.
create or replace function wake._pending_chores(runner_key text, run_ids bigint[], moment timestamptz,
  out environment text, out cutoff timestamptz, out adopt boolean, out recover boolean, out first_result bigint,
  out follow boolean, out gates boolean, out note_scan boolean, out steps_lack_links boolean)
language plpgsql as $$
declare
  noted_at timestamptz;
begin
  select s.environment, moment - wake._elapsed(s.retention),
         (select r.last_scan_at from wake.runners r where r._key = runner_key and r._has_signed_off is null),
         (select true from wake._unscheduled order by created_at, id limit 1)
           or (select true from wake._to_look_at where look_at <= moment order by look_at limit 1),
         (select true from wake._flow_work order by job_id limit 1), (select true from wake._gates limit 1)
  into environment, cutoff, noted_at, adopt, follow, gates
  from (select) always left join wake.settings s on s._only_row;
  cutoff := coalesce(cutoff, moment - interval '336 hours');
  -- A busy runner writes its row about once a second, not on every scan.
  note_scan := (noted_at between moment - interval '1 second' and moment) is not true;

  if run_ids is not null then
    select * into recover, first_result from wake._chores_for_runs(run_ids, moment);
    return;
  elsif note_scan or noted_at = moment then
    steps_lack_links := wake._steps_lack_links();
  end if;
  select (select true from wake._leases where expires_at <= moment order by expires_at limit 1)
           -- Looking for a running job with no lease reads all running jobs. With many, once a second is enough.
           or case when note_scan or noted_at = moment
                        or (select true from wake._leases order by run_id desc offset 16 limit 1) is null
                   then (select true from wake._unsettled limit 1) end,
         (select run_id from wake._results order by run_id limit 1)
  into recover, first_result;
end
$$;

-- A job has been claimed. If it is a parent that is being tried again, only the children that failed are to run.
create or replace function wake._will_rerun_children(job_id bigint, slot timestamptz) returns boolean
language plpgsql as $$
begin
  update wake._progress p set to_do = 'rerun'
  where p.job_id = _will_rerun_children.job_id and p.slot = _will_rerun_children.slot and p.awaits_children;
  return found;
end
$$;

-- Callers give runner the default collation. All text in the scan would otherwise get "C", and miss its indexes.
create or replace function wake._scan(runner text, max_jobs int, kinds text[], queues text[], lease interval,
  environment text, due_by timestamptz, poll interval, trusted_owners name[], only_owner text,
  has_limits boolean, only_job bigint)
returns table (run_id bigint, job_id bigint, name text, kind text, command text, args jsonb, scheduled_for timestamptz,
               attempt int, cause text, timeout interval, owner name, idempotency_key text, checkpoint jsonb,
               scheduled_date date)
language plpgsql as $$
declare
  moment timestamptz := wake.now();
  began constant timestamptz := moment;
  walked_before constant bigint := wake._entries_walked();
  mark wake._bookmark := wake._open_bookmark(kinds, queues, moment);
  runner_key constant text := wake._runner_key(runner, kinds, queues, only_owner);
  chores record := wake._pending_chores(runner_key, mark.run_ids, moment);
  highest_run_id bigint;
  ids_are_safe boolean;
  runs_are_kept boolean;
  lanes record;
  routes wake._route[];
  picked record;
  fitting record;
  addresses tid[];
  job_ids bigint[];
  wanted int := max_jobs;
  batch int := max_jobs;
  without_a_run int := 0;
  claimed int;
  released boolean := false;
  -- Passing each run through a check is slow, so that is done only if it could find something.
  may_refuse boolean := (kinds && '{shell,http}') is not false or getdatabaseencoding() <> 'UTF8';
  owners name[];
  barred_owners name[];
  refusal text;
  awaits_children boolean;
  parent_runs bigint[];
  refused wake._results[];
begin
  if (length(runner) between 1 and 500 and max_jobs between 0 and 100000 and wake._is_duration(lease, '1 ms')
      and (chores.environment is null or chores.environment = environment)) is not true then
    perform wake._check_label(runner, 'runner', 500), wake._check_count(max_jobs, 'max_jobs', 100000),
            wake._check_duration(lease, 'lease', '1 millisecond'),
            wake._check_environment(chores.environment, environment);
  end if;
  set constraints all immediate;

  if chores.steps_lack_links then
    perform wake._unlink_copied_steps();
    chores.adopt := true;
  end if;
  if chores.adopt then
    perform wake._adopt(100, runner);
  end if;
  -- A result whose run is not live waits for its job, or is no longer needed. Recovery sees to both.
  if chores.first_result is not null and wake._end_kept_runs(chores.first_result, moment, runner) is null
     and mark.made_at is null then
    chores.recover := true;
  end if;
  if chores.recover then
    perform wake._recover(100, runner);
  end if;
  if chores.follow then
    perform wake._catch_up_with_flows(moment, runner);
  end if;
  if (chores.gates is true and wake._serve_gates(wake.now(), runner))
     or chores.adopt or chores.recover or chores.first_result is not null or chores.follow then
    -- So that this scan can hand out what those have made due.
    moment := wake.now();
    mark := case when mark.made_at is not null then wake._update_bookmark(mark, kinds, queues, moment) end;
  end if;

  -- One round is enough, unless a job moves on without a run, finds its queue full, is refused, or is set aside.
  lanes := wake._open_routes(kinds, queues, moment,
                             case when only_job is null then mark.routes else wake._routes_to(only_job, kinds) end,
                             wanted, moment);
  routes := lanes.routes;
  for round in 1..100 loop
    exit when wanted = 0 or without_a_run >= 1000;
    if coalesce(cardinality(routes), 0) = 0 then
      exit when lanes.is_partial is not true;
      lanes := wake._open_routes(kinds, queues, moment);
      routes := lanes.routes;
      continue;
    end if;
    batch := least(batch, wanted);
    claimed := 0;
    job_ids := null;
    begin
      picked := wake._lock_ready_jobs(routes, batch, moment, least(moment, due_by), only_owner, has_limits);
      if picked.job_ids is null then
        routes := null;
        continue;
      end if;
      job_ids := picked.job_ids;
      addresses := picked.addresses;
      if lanes.limited is not null then
        fitting := wake._take_places(job_ids, lanes.limited, kinds, moment);
        job_ids := fitting.job_ids;
        addresses := array(select (select ctid from wake.jobs j where j.id = fit.id) from unnest(job_ids) fit (id));
        routes := array(select route from unnest(routes) route
                        where (route.queue = any(fitting.exhausted)) is not true or route.since_id = route.until_id);
        continue when job_ids = '{}';
      end if;
      select coalesce(highest_run_id, ids.highest), wake._run_ids_are_safe(ids.highest, ids.has_not_crashed),
             (select true from wake.history where _kept_for is not null order by _kept_for limit 1)
      into highest_run_id, ids_are_safe, runs_are_kept from wake._run_ids ids;
      if not ids_are_safe then
        perform wake._mend_run_ids();
      end if;
      if runs_are_kept then
        -- These jobs are about to have a newer run than the one that was kept as their latest.
        released := wake._release_kept_runs(job_ids) or released;
      end if;

      owners := array_remove(picked.owners, wake._caller()::name);  -- whoever may scan may write
      while owners <> '{}' loop
        if not wake.may_write(owners[1]) then
          barred_owners := barred_owners || owners[1];
        end if;
        owners := array_remove(owners, owners[1]);
      end loop;

      if not may_refuse and barred_owners is null and picked.any_long is null then
        return query select * from wake._claim(addresses, runner, lease, lanes.limited, moment);
        get diagnostics claimed = row_count;
      else
        for run_id, job_id, name, kind, command, args, scheduled_for, attempt, cause, timeout, owner, idempotency_key,
            checkpoint, scheduled_date, refusal, awaits_children in
          select c.*, coalesce(
            -- A SQL job finds that out on its own connection, where it cannot record a success.
            case when c.owner = any(barred_owners) and c.kind <> 'sql' then wake._owner_refusal(c.owner) end,
            case when c.kind in ('shell', 'http')
                 then wake._kind_refusal(c.kind, c.owner, wake._caller(), trusted_owners) end,
            case when getdatabaseencoding() <> 'UTF8'
                 then wake._encoding_refusal(concat(c.name, c.kind, c.command, c.args, c.owner, c.checkpoint)) end),
            case when picked.any_long then wake._will_rerun_children(c.job_id, c.scheduled_for) end
          from wake._claim(addresses, runner, lease, lanes.limited, moment) c
        loop
          if awaits_children then
            parent_runs := parent_runs || run_id;
          elsif refusal is null then
            claimed := claimed + 1;
            return next;
          else
            refused := refused || wake._report(run_id, refusal, null);
            perform wake._tell_runner(job_id, name, 'refused', refusal);
          end if;
        end loop;
      end if;
      if lanes.limited is not null then
        perform wake._note_starts(job_ids, lanes.limited);
      end if;
    exception when others or assert_failure then
      if job_ids is null or claimed > 0 then
        raise;  -- no job is to blame, or rows were returned that cannot be taken back
      elsif cardinality(job_ids) = 1 then
        perform wake._set_job_aside(job_ids[1], sqlstate, sqlerrm);
      end if;
      batch := greatest(cardinality(job_ids) / 2, 1);
      continue;
    end;

    if parent_runs is not null then
      perform wake._end_unrecorded(parent_run, 'succeeded', null, runner) from unnest(parent_runs) parent_run;
      parent_runs := null;
      moment := wake.now();  -- so that this scan can hand out their children
      lanes := wake._open_routes(kinds, queues, moment,
                                 case when only_job is not null then wake._routes_to(only_job, kinds) end);
      routes := lanes.routes;
    end if;
    wanted := wanted - claimed;
    without_a_run := without_a_run + cardinality(job_ids) - claimed;
    if claimed = cardinality(picked.job_ids) and claimed < batch then
      routes := null;
    end if;
    batch := 2 * batch;
  end loop;
  if refused is not null then
    perform wake._end_batch(refused, null, runner, wait => false);
  end if;

  if chores.note_scan and only_job is null then  -- or other jobs would seem to have a runner
    perform wake._note_scan(runner_key, runner, kinds, queues, only_owner, poll, trusted_owners, moment);
  end if;
  if mark.made_at is null then  -- pruning reads its indexes from the front, so it waits for a bookmark to expire
    if wake._is_long_walk(wake._entries_walked() - walked_before, max_jobs - wanted) then
      perform wake._make_bookmark(kinds, queues, began, max_jobs - wanted);
    end if;
    -- To stay quick, a busy runner prunes about once a second and at every hundredth run, not on every scan.
    if wanted = max_jobs or chores.note_scan or released or highest_run_id % 100 + max_jobs - wanted >= 100 then
      perform wake._prune(chores.cutoff, greatest(1000, 2 * max_jobs), moment);
    end if;
  end if;
end
$$;
call wake._pin_plans('_scan');

-- The runners of the first two releases called internal routines, and would fail their jobs without them. Only the text
-- of their scan tells them from a runner that follows the protocol. The first of them prepared that statement.
create or replace function wake._is_called_by_old_runner() returns boolean
language plpgsql as $$
declare
  query text := current_query();
begin
  if starts_with(query, 'execute scan (') then
    query := (select statement from pg_prepared_statements where name = 'scan');
  end if;
  return strpos(query, '''9999-12-30Z'')) * 1000000)::bigint') > 0;
end
$$;

create or replace function wake.scan(runner text, max_jobs int default 10, kinds text[] default null,
  queues text[] default null, lease interval default '30 seconds', environment text default null,
  due_by timestamptz default null, poll interval default null, trusted_owners name[] default null,
  has_limits boolean default false, only_job bigint default null)
returns table (run_id bigint, job_id bigint, name text, kind text, command text, args jsonb, scheduled_for timestamptz,
               attempt int, cause text, timeout interval, owner name, idempotency_key text, checkpoint jsonb,
               scheduled_date date)
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  if wake._is_called_by_old_runner() then
    raise exception 'this runner is too old for this database, and may claim nothing'
      using errcode = 'object_not_in_prerequisite_state', hint = 'Install the current pgwake, and start it again.';
  end if;
  return query
  select * from wake._scan(runner collate "default", max_jobs, array_remove(kinds, 'wake.gate'), queues, lease,
                           environment, due_by, poll, trusted_owners, null, has_limits, only_job);
end
$$;
comment on function wake.scan is
  'For runners: adopts, recovers, claims up to max_jobs due jobs and prunes. Returns the runs, most urgent first.';
