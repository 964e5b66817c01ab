-- The scan: adopt, recover, claim, prune. Every call does bounded work.

create or replace function wake._check_environment(expected text, named text) returns void
language plpgsql stable as $$
begin
  if expected is not null and named is distinct from expected then
    raise exception 'this database belongs to environment %, but the scan names %',
      wake._quote(expected), case when named is null then 'none' else wake._quote(named) end
      using errcode = 'object_not_in_prerequisite_state',
            hint = 'Give the runner that --environment. If this is a restored copy, update wake.settings instead.';
  end if;
end
$$;

-- Why a claimed run must not reach this runner; NULL when it may. Shell and HTTP jobs act with the runner's
-- privileges, so their owner must have those already.
create or replace function wake._refusal(kind text, owner text, all_its_text text) returns text
language plpgsql stable as $$
begin
  if kind in ('shell', 'http') and not wake._is_member(owner, wake._caller()) then
    return format('a job of kind %s needs an owner who is a member of the runner''s role: grant %I to %I, '
                  'or change the job''s owner', kind, wake._caller(), owner);
  elsif getdatabaseencoding() <> 'UTF8' and not wake._can_be_sent(all_its_text) then
    return 'its name, command or args hold bytes that have no form in UTF-8: rewrite them';
  end if;
  return null;
end
$$;

-- The settings, and which chores have anything to do. Most scans have none, and one query that says so saves
-- entering each.
create or replace function wake._survey(runner_key text, moment timestamptz,
  out paused boolean, out environment text, out cutoff timestamptz, out highest_run_id bigint, out unbroken boolean,
  out runs_are_kept boolean, out adopt boolean, out recover boolean, out note_scan boolean)
language plpgsql as $$
begin
  select s.paused, s.environment, moment - make_interval(secs => date_part('epoch', s.retention))
  into paused, environment, cutoff from wake.settings s where s._only_row;
  cutoff := coalesce(cutoff, moment - interval '336 hours');

  select ids.highest, ids.unbroken,
         (select true from wake.history where _kept_for is not null order by _kept_for limit 1),
         (select true from wake._unscheduled order by created_at, id limit 1)
           or (select true from wake.jobs where _schedule_error is not null and enabled and next_due_at <= moment
               order by next_due_at limit 1),
         (select true from wake._leases where expires_at <= moment order by expires_at limit 1)
           or (select true from wake._unsettled limit 1),
         -- A busy runner need not write its row on every scan.
         not exists (select from wake.runners r
                     where r._key = runner_key and r.last_scan_at between moment - interval '1 second' and moment)
  into highest_run_id, unbroken, runs_are_kept, adopt, recover, note_scan
  from wake._run_ids ids;
end
$$;

create or replace function wake._scan(runner text, max_jobs int, kinds text[], queues text[], lease interval,
  environment text, only_owner text)
returns table (run_id bigint, job_id bigint, name text, kind text, command text, args jsonb, scheduled_for timestamptz,
               attempt int, cause text, timeout interval, owner name)
language plpgsql as $$
declare
  outer_actor text := wake._enter_engine(runner);
  moment timestamptz := wake.now();
  survey record := wake._survey(wake._runner_key(runner, kinds, queues, only_owner), moment);
  routes record;
  picked tid[];
  wanted int := max_jobs;
  claimed int;
  released boolean := false;
  run record;
begin
  if (length(runner) between 1 and 500 and max_jobs between 0 and 100000 and lease between '1 ms' and '366 days'
      and (survey.environment is null or survey.environment = environment)) is not true then
    perform wake._check_label(runner, 'runner', 500), wake._check_count(max_jobs, 'max_jobs', 100000),
            wake._check_duration(lease, 'lease', '1 millisecond'),
            wake._check_environment(survey.environment, environment);
  end if;

  if survey.adopt then
    perform wake.adopt();
  end if;
  if survey.recover then
    perform wake.recover();
    moment := wake.now();  -- so that this scan can hand out what it recovered
  end if;

  if wanted > 0 and survey.paused is not true then
    routes := wake._routes(kinds, queues);
    -- Another round is needed only when a job moved on without a run.
    for round in 1..100 loop
      picked := wake._pick(routes.route_kinds, routes.route_queues, wanted, moment,
                           least(moment, nullif(current_setting('wake.due_by', true), '')::timestamptz), only_owner);
      exit when picked = '{}';
      if round = 1 and (not survey.unbroken
                        or survey.highest_run_id > coalesce(pg_sequence_last_value('wake.history_id_seq'), 0)) then
        perform wake._skip_run_ids(survey.highest_run_id);
      end if;
      if survey.runs_are_kept then
        -- These jobs are about to have a newer run than the one that was kept as their latest.
        released := wake._release_kept_runs(array(select j.id from wake.jobs j where j.ctid = any(picked))) or released;
      end if;

      if getdatabaseencoding() = 'UTF8' and not routes.route_kinds && '{shell,http}' then
        return query select * from wake._claim(picked, runner, lease, moment);
        get diagnostics claimed = row_count;
      else
        claimed := 0;
        for run in
          select c.*, wake._refusal(c.kind, c.owner, concat(c.name, c.kind, c.command, c.args, c.owner)) as refusal
          from wake._claim(picked, runner, lease, moment) c
        loop
          if run.refusal is null then
            claimed := claimed + 1;
            return query select run.run_id, run.job_id, run.name, run.kind, run.command, run.args, run.scheduled_for,
                                run.attempt, run.cause, run.timeout, run.owner;
          else
            perform wake._tell_runner(run.job_id, run.name, 'refused', run.refusal),
                    wake.finish(run.run_id, run.refusal);
          end if;
        end loop;
      end if;
      wanted := wanted - claimed;
      exit when claimed = cardinality(picked);
    end loop;
  end if;

  if survey.note_scan then
    perform wake._note_scan(runner, kinds, queues, only_owner, moment);
  end if;
  -- A scan that hands out a few jobs is in a hurry: it prunes only once a second, and at every hundredth run.
  if wanted = max_jobs or survey.note_scan or released
     or survey.highest_run_id % 100 + max_jobs - wanted >= 100 then
    perform wake._prune(survey.cutoff, greatest(1000, 2 * max_jobs), moment);
  end if;
  outer_actor := wake._leave_engine(outer_actor);
end
$$;

create or replace function wake.scan(runner text, max_jobs int default 10, kinds text[] default null,
  queues text[] default null, lease interval default '30 seconds', environment text default null)
returns table (run_id bigint, job_id bigint, name text, kind text, command text, args jsonb, scheduled_for timestamptz,
               attempt int, cause text, timeout interval, owner name)
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  return query select * from wake._scan(runner, max_jobs, kinds, queues, lease, environment, null);
end
$$;
