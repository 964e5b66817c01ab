-- Reads arguments as pg_cron does, so that a call that worked there does not quietly mean something else here.

-- The number that a number, a month's name or a weekday's name stands for.
create or replace function cron._position(value text) returns numeric
language sql immutable set search_path = pg_catalog, pg_temp as $$
  select case when value ~ '^[0-9]+$' then value::numeric
              else coalesce(array_position('{jan,feb,mar,apr,may,jun,jul,aug,sep,oct,nov,dec}', left(lower(value), 3)),
                            array_position('{sun,mon,tue,wed,thu,fri,sat}', left(lower(value), 3)) - 1) end
$$;

-- Reads one of pg_cron's settings. While its library is still preloaded, most roles may not: they get NULL, and a
-- warning that says what was assumed instead.
create or replace function cron._setting(name text, assumed text) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return nullif(current_setting(name, true), '');
exception when insufficient_privilege then
  raise warning 'this role may not read %, so %', name, assumed
    using hint = 'Take pg_cron out of shared_preload_libraries, or grant this role pg_read_all_settings.';
  return null;
end
$$;

-- Returns the schedule to store. pg_cron stops reading after five fields, or at a "#", and wraps no range around.
-- The importers have the same rules, in importing/schedules.py.
create or replace function cron._schedule(schedule text) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  line text := wake._normalise(schedule);
  kept text := coalesce(substring(line from '^(?!@every)@[a-z]+'),
                        substring(line from '^(?:[0-9*][^ ]* ){2}(?:[^ ]+ ){2}[^ #]+'), line);
  backwards text;
begin
  select ends[1] || '-' || ends[2] into backwards
  from regexp_matches(kept, '([0-9a-z]+)-([0-9a-z]+)', 'g') ends
  where cron._position(ends[1]) > cron._position(ends[2]);
  if backwards is not null then
    perform wake._refuse(
      format('range %s runs backwards in schedule %s', wake._quote(backwards), wake._quote(schedule)),
      'pg_cron does not wrap a range around. Write a list, as in 22-23,0-2 or SAT,SUN.');
  end if;

  if kept ~ '^([0-9*][^ ]* ){2}[^ *?][^ ]* [^ ]+ [^ *?][^ ]*$' then  -- it restricts both day fields
    if cron._setting('cron.match_dom_and_dow', 'the job runs when either of its day fields matches')::boolean then
      perform wake._refuse(
        format('schedule %s needs both day fields to match, as cron.match_dom_and_dow is on', wake._quote(schedule)),
        'Here either one is enough. For the first Monday of a month, give wake.schedule "0 0 * * MON#1".');
    end if;
  end if;

  if kept = line then
    return schedule;
  end if;
  raise warning 'schedule % is read as %', wake._quote(schedule), wake._quote(kept)
    using hint = 'pg_cron ignores the rest. For seconds or "#", use wake.schedule.';
  return kept;
end
$$;

-- Warns now of a purge that would otherwise fail only when it runs. importing/pg_cron.py has the same rule.
create or replace function cron._check_command(command text) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if command ~* '\mjob_run_details\M' and command ~* '\m(ctid|truncate)\M' then
    raise warning 'cron.job_run_details is a view here, so it has no ctid and cannot be truncated'
      using hint = 'Delete by runid instead, or drop the job: pgwake prunes its own history.';
  end if;
end
$$;

create or replace function cron._check_database(database text) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if database <> current_database() then
    raise exception 'a job cannot run in another database, %', wake._quote(database) using
      errcode = 'feature_not_supported',
      hint = 'Run "pgwake migrate --pg-cron" on that database, schedule the job there, and give it a runner.';
  end if;
end
$$;

-- Raises the error for a missing job. Its code and its text are pg_cron's, because migrations test for them.
create or replace function cron._missing(job text) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  raise exception 'could not find valid entry for job %', job
    using errcode = 'internal_error', hint = 'Give the id or the name of one of your own jobs in cron.job.';
end
$$;
