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

-- Shell and HTTP jobs act with the runner's privileges, so their owner must have those already.
create or replace function wake._fail_untrusted(run record) returns void
language plpgsql as $$
declare
  error text := format('a job of kind %s needs an owner who is a member of the runner''s role: grant %I to %I, '
                       'or change the job''s owner', run.kind, wake._caller(), run.owner);
begin
  perform wake._tell_runner(run.job_id, run.name, 'refused', error);
  perform wake.finish(run.run_id, error);
end
$$;

create or replace function wake._scan(runner text, max_jobs int, kinds text[], queues text[], lease interval,
  environment text, only_owner text)
returns table (run_id bigint, job_id bigint, name text, kind text, command text, args jsonb, scheduled_for timestamptz,
               attempt int, cause text, timeout interval, owner name)
language plpgsql as $$
declare
  outer_actor text;
  settings wake.settings;
  moment timestamptz;
  due_by timestamptz;
  routes record;
  picked bigint[];
  in_utf8 boolean := getdatabaseencoding() = 'UTF8';
  wanted int := max_jobs;
  claimed int;
  run record;
begin
  perform wake._check_label(runner, 'runner', 500), wake._check_count(max_jobs, 'max_jobs', 100000),
          wake._check_duration(lease, 'lease', '1 millisecond');
  select * into settings from wake.settings where _only_row;
  if settings.environment is not null then
    perform wake._check_environment(settings.environment, environment);
  end if;

  outer_actor := wake._enter_engine(runner);
  claimed := wake.adopt();
  claimed := wake.recover();
  moment := wake.now();  -- after recovery, so that this scan can hand out what it recovered
  due_by := least(moment, nullif(current_setting('wake.due_by', true), '')::timestamptz);

  if wanted > 0 and settings.paused is not true then
    routes := wake._routes(kinds, queues);
    -- Another round is needed only when a job moved on without a run.
    for round in 1..100 loop
      picked := wake._pick(routes, wanted, moment, due_by, only_owner);
      exit when picked = '{}';
      perform wake._mend_run_ids();
      claimed := 0;
      for run in select * from wake._claim(picked, runner, lease, moment) loop
        if run.kind in ('shell', 'http') and not wake._is_member(run.owner, wake._caller()) then
          perform wake._fail_untrusted(run);
          continue;
        elsif not in_utf8 and not wake._can_be_sent(run::text) then
          perform wake.finish(run.run_id, 'its name, command or args hold bytes that have no form in UTF-8: rewrite them');
          continue;
        end if;
        claimed := claimed + 1;
        run_id := run.run_id;
        job_id := run.job_id;
        name := run.name;
        kind := run.kind;
        command := run.command;
        args := run.args;
        scheduled_for := run.scheduled_for;
        attempt := run.attempt;
        cause := run.cause;
        timeout := run.timeout;
        owner := run.owner;
        return next;
      end loop;
      wanted := wanted - claimed;
      exit when claimed = cardinality(picked);
    end loop;
  end if;

  perform wake._note_scan(runner, kinds, queues, only_owner, moment),
          wake._prune(coalesce(settings.retention, '14 days'), greatest(1000, 2 * max_jobs), moment),
          wake._leave_engine(outer_actor);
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
