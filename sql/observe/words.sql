-- Words for people: durations, times and commands as the diagnosis prints them. None of these raises on a bad row.

-- How far apart two times are, in the largest unit that fits twice.
create or replace function wake._span(one timestamptz, other timestamptz) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  seconds constant float8 := abs(date_part('epoch', one) - date_part('epoch', other));
begin
  return case when seconds is null or seconds = 'infinity' or seconds = 'nan' then 'an unknown time'
              when round(seconds) = 1 then '1 second'
              when seconds < 120 then round(seconds) || ' seconds'
              when seconds < 7200 then round(seconds / 60) || ' minutes'
              when seconds < 172800 then round(seconds / 3600) || ' hours'
              else round(seconds / 86400) || ' days' end;
end
$$;

-- A time on the job's own wall clock, and how far off it is.
create or replace function wake._when(at timestamptz, zone text, moment timestamptz) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  distance text := format(case when at > moment then ' (in %s)' else ' (%s ago)' end, wake._span(at, moment));
begin
  if isfinite(at) is not true then
    return 'an unknown time';
  end if;
  perform wake._check_zone(zone);
  return to_char(at at time zone zone, 'YYYY-MM-DD HH24:MI:SS ') || zone || distance;
exception when data_exception then
  return wake._utc(at) || distance;
end
$$;

create or replace function wake._capitalised(sentence text) returns text
language sql immutable
return upper(left(sentence, 1) collate "C") collate "default" || substr(sentence, 2);

-- A word for a shell line. A value that no terminal could show becomes a placeholder.
create or replace function wake._shell_word(value text) returns text
language sql stable
return case when value collate "C" ~ '^[A-Za-z0-9_][A-Za-z0-9_.-]*$' then value
            when value collate "C" ~ E'[\\x01-\\x1f\\x7f]' then 'NAME'
            else '''' || replace(value, '''', '''"''"''') || '''' end;

create or replace function wake._option(flag text, value text) returns text
language sql stable
return ' --' || flag || ' ' || wake._shell_word(value);

-- The command that starts a runner for a job. In a copy of production, naming the environment would start production's
-- jobs. So the command names it only if a runner has scanned this very database. It also serves the other kinds.
create or replace function wake._runner_command(job wake.jobs, kinds text[] default '{}') returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  environment text := (select s.environment from wake.settings s);
begin
  if job.kind = 'wake.alert' then
    job := wake._delivery(job, null);
  end if;
  kinds := kinds || job.kind;
  return concat('pgwake run',
    case when 'shell' = any(kinds) then ' --allow shell' end, case when 'http' = any(kinds) then ' --allow http' end,
    case when not kinds <@ '{sql,shell,http,wake.gate,wake.alert}' then ' --import MODULE' end,
    case when job.kind = 'http' and starts_with(job.command, 'env:')
         then wake._option('http-env', substr(job.command, 5)) end,
    wake._option('queue', nullif(job.queue, 'default')),
    case when environment is null then null
         when exists (select from wake.runners r, wake._here where r._place = _here.place)
           then wake._option('environment', environment)
         else format(' --environment NAME # if this is a copy of %s, first pause what must not run here, and '
                     'update wake.settings set environment to a name of its own', wake._quote(environment)) end);
end
$$;

-- A mark for each way that a run can end. This file is ASCII, so that it loads into a database of any encoding.
create or replace function wake._mark(status text) returns text
language sql stable
return case when status in ('cancelled', 'skipped') then '-' when status = 'snoozed' then 'z'
            when status = 'continued' then '>'
            when getdatabaseencoding() <> 'UTF8' or pg_client_encoding() not in ('UTF8', 'SQL_ASCII')
              then case when status = 'succeeded' then '+' else 'x' end
            else convert_from(decode(case when status = 'succeeded' then 'e29c93' else 'e29c97' end, 'hex'), 'UTF8')
       end;

create or replace function wake._counted(amount bigint, one text, several text) returns text
language sql immutable
return amount::text || ' ' || case when amount = 1 then one else several end;

-- What a problem says of its jobs, as in: 3 jobs "are failing".
create or replace function wake._problem_in_words(problem text, jobs bigint) returns text
language sql immutable
return (select case when jobs = 1 then words
                    else regexp_replace(regexp_replace(regexp_replace(words, '^is ', 'are '), '^has ', 'have '),
                                        '^keeps ', 'keep ') end
        from jsonb_extract_path_text('{
          "paused": "is held by a pause", "broken_flow": "is in a broken flow",
          "invalid_schedule": "has a bad schedule",
          "unscheduled": "is not scheduled", "missing_owner": "has no owner", "stale": "has a run that was abandoned",
          "queue_paused": "is held by a paused queue", "no_runner": "has no runner", "cannot_run": "cannot run",
          "clock_jump": "is ahead of the clock", "long_running": "is running for too long", "blocked": "is blocked",
          "overdue": "is overdue", "always_skipped": "keeps skipping slots", "interrupted": "keeps being interrupted",
          "failing": "is failing", "alert_paused": "is paused, and so cannot alert anybody"}', problem) words);
