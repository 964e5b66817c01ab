-- wake.work: a sweep with no runner. It runs as the caller and under the caller's settings, as the jobs must.

-- Runs a command, and takes back what it did to the settings. After an error the rollback does that.
create or replace function wake._execute(command text, callers_path text, own_names text[], custom_names text[])
returns bigint
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  names constant text[] := own_names || array(
    select name from unnest(custom_names) name
    where name <> '*' and (name = 'wake.notify' or not starts_with(name, 'wake.')));
  before constant text[] := wake._settings_now(names);
  row_count bigint;
begin
  perform set_config('application_name', 'pgwake run ' || current_setting('wake.run_id'), true);
  -- Only the command runs under the caller's search_path, so the lines that end this qualify every name.
  perform set_config('search_path', callers_path, true);
  execute command;
  get diagnostics row_count = row_count;
  set constraints all immediate;  -- so that the COMMIT cannot fail
  if '*' operator(pg_catalog.=) any(custom_names) then
    reset all;
  end if;
  perform pg_catalog.set_config('search_path', callers_path, false);
  perform pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);

  reset session authorization;
  set role none;
  perform set_config(name, was, false) from unnest(names, before, wake._settings_now(names)) setting (name, was, now)
  where now <> was;
  return row_count;
end
$$;

-- One run and its result, in the current transaction. Returns ended, interrupted, left or lost.
create or replace function wake._work_on(run_id bigint, job text, command text, scheduled_for text,
  scheduled_date text, callers_path text, own_names text[], custom_names text[])
returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  detail text;
  hint text;
  raised_in text;
  status text;
begin
  if not wake._work_hold(run_id) then
    return 'lost';
  end if;
  perform set_config('wake.run_id', run_id::text, true), set_config('wake.scheduled_for', scheduled_for, true),
          set_config('wake.scheduled_date', scheduled_date, true);
  begin
    detail := wake._command_tag(command, wake._execute(command, callers_path, own_names, custom_names));
    status := wake._succeed(run_id, detail);
  exception when others or query_canceled or assert_failure then
    get stacked diagnostics detail = pg_exception_detail, hint = pg_exception_hint, raised_in = schema_name;
    if sqlstate = 'P0004' and raised_in = 'wake' then
      perform wake.finish(run_id, ending => detail);
      raise notice 'job % %', job, (select r.status from wake.history r where r.id = run_id);
      return 'ended';
    end if;
    -- EXECUTE refuses some more: BEGIN, SELECT INTO and COPY.
    if sqlstate = any(wake.refusal_codes()) or (sqlstate = '0A000' and sqlerrm ~ 'EXECUTE|COPY') then
      if wake._work_release(run_id, command) then
        raise notice 'job % is left for a runner: %', job, wake._first_line(sqlerrm);
        return 'left';
      end if;
    end if;
    -- The detail of a violated constraint quotes the row, and every reader sees the error.
    detail := case when left(sqlstate, 2) not in ('23', '44') then detail end;
    perform wake.finish(run_id, concat_ws(E'\n', sqlerrm || ' (SQLSTATE ' || sqlstate || ')',
                                          'DETAIL: ' || nullif(detail, ''), 'HINT: ' || nullif(hint, '')));
    raise notice 'job % failed: %', job, wake._first_line(sqlerrm);
    return case when sqlstate = '57014' then 'interrupted' else 'ended' end;
  end;
  raise notice 'job % %', job, status;
  return 'ended';
end
$$;

-- A procedure that commits cannot pin its search_path. So every type, function and operator here is qualified.
create or replace procedure wake.work(max_jobs int default null, environment text default null,
  expect_every interval default null, stop_after interval default null, only_job bigint default null)
language plpgsql as $$
declare
  started pg_catalog.timestamptz := wake.now();
  callers_path pg_catalog.text := pg_catalog.current_setting('search_path');
  wanted pg_catalog.int4 := coalesce(max_jobs, 2147483647);
  has_limits pg_catalog.bool := max_jobs is not null or stop_after is not null;
  own_names pg_catalog.text[];
  custom_names pg_catalog.text[];
  session_contents pg_catalog.text[];
  run pg_catalog.record;
  outcome pg_catalog.text;
begin
  perform wake._check_work_limits(wanted, expect_every, stop_after), wake._check_worker();
  loop
    commit;
    set transaction isolation level read committed;
    select * into run
    from wake._work_claim(wanted, environment, started, expect_every, stop_after, has_limits, only_job);
    if not found then
      exit when only_job is not null;
      -- The jobs are done, so check the caller's alerts. A check may enqueue a delivery for the next round.
      commit;
      set transaction isolation level read committed;
      continue when wake._work_check_alerts(environment, started);
      commit;
      exit when not wake._work_wait(wanted, started, stop_after, has_limits);
      continue;
    end if;

    commit;  -- others now see the job running, and a crash counts as a lost attempt
    set transaction isolation level read committed;
    custom_names := wake._with_setting_names(coalesce(custom_names, wake._setting_names_in_database()), run.command);
    own_names := coalesce(own_names, wake._session_setting_names());
    session_contents := coalesce(session_contents, wake._session_contents());
    outcome := wake._work_on(run.run_id, run.job, run.command, run.scheduled_for, run.scheduled_date, callers_path,
                             own_names, custom_names);
    commit;
    perform wake._restore_session(session_contents);
    if outcome operator(pg_catalog.=) 'interrupted' then
      commit;
      raise exception 'wake.work was cancelled while job % ran', run.job using errcode = 'query_canceled',
        hint = 'That run is recorded as failed. A statement_timeout covers the whole call.';
    elsif outcome operator(pg_catalog.<>) 'left' then
      wanted := wanted operator(pg_catalog.-) 1;
    end if;
  end loop;
  commit;
end
$$;
comment on procedure wake.work is
  'Scans, and runs the caller''s own due sql jobs inside the server. Call it outside a transaction block.';
