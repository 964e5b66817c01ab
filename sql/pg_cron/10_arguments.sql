-- Reads arguments as pg_cron does, so that a call that worked there does not quietly mean something else here.

create or replace function cron._position(value text) returns numeric
language sql immutable set search_path = pg_catalog, pg_temp as $$
  select case when value ~ '^[0-9]+$' then value::numeric
              else coalesce(array_position('{jan,feb,mar,apr,may,jun,jul,aug,sep,oct,nov,dec}', left(lower(value), 3)),
                            array_position('{sun,mon,tue,wed,thu,fri,sat}', left(lower(value), 3)) - 1) end
$$;

-- pg_cron stops reading after five fields, or at a "#". The importers have the same rules, in importing/schedules.py.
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
  elsif kept = line then
    return schedule;
  end if;
  raise warning 'schedule % is read as %', wake._quote(schedule), wake._quote(kept)
    using hint = 'pg_cron ignores the rest. For seconds or "#", use wake.schedule.';
  return kept;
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

-- Migrations catch this error by its code and its text, so both are pg_cron's.
create or replace function cron._missing(job text) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  raise exception 'could not find valid entry for job %', job
    using errcode = 'internal_error', hint = 'Give the id or the name of one of your own jobs in cron.job.';
end
$$;
