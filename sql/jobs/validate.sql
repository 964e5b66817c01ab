-- What a job's values may be. Only changed values are checked, so that a bad row can still be paused or mended.
-- On INSERT there is no old row, and every value counts as changed.

-- A pattern for an option with one letter missing, wrong, added or swapped with the next.
create or replace function wake._typing_errors(option text) returns text
language sql immutable
return (select '^(' || string_agg(left(option, place - 1) || '(.?' || substr(option, place + 1) || '|.'
                                  || substr(option, place) || '|' || reverse(substr(option, place, 2))
                                  || substr(option, place + 2) || ')', '|') || ')$'
        from generate_series(1, length(option) + 1) place);

-- Other keys may be a job's own data, but one that is nearly an option was meant to be that option.
create or replace function wake._check_option_names(job wake.jobs) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  options text[] := case job.kind when 'sql' then '{transaction,session,in_batches}'
                                  when 'http' then '{method,headers,body,result}'
                                  else '{env,cwd,shell,stdin,user,result}' end::text[];
begin
  if job.args - options <> '{}' then
    perform wake._refuse(format('args has the key %s, which is no option of a %s job', wake._quote(key), job.kind),
      format('Write "%s", or choose a key that is less like it.', option))
    from jsonb_object_keys(job.args - options) key, lower(btrim(key)) word, unnest(options) option
    where case when abs(length(word) - length(option)) > 2 then false
               else word ~ wake._typing_errors(option) or word = option || 'al' or word || 'es' = option end;
  end if;
end
$$;

create or replace function wake._check_work(job wake.jobs, old wake.jobs) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if (job.kind, job.command) is distinct from (old.kind, old.command) then
    perform wake._check_label(job.kind, 'kind', 100);
    if job.kind in ('sql', 'shell', 'http') and coalesce(ltrim(job.command, E' \t\r\n'), '') = '' then
      perform wake._refuse(format('a job of kind "%s" needs a command', job.kind),
        'Give the SQL, the shell line or the URL as its command.');
    elsif octet_length(job.command) > 1048576 then
      perform wake._refuse(format('command of %s bytes is larger than 1 MB', octet_length(job.command)),
        'Put the work in a function or a script, and call that.');
    end if;
  end if;

  if job.args <> '{}' and (job.kind, job.args) is distinct from (old.kind, old.args) then
    if octet_length(job.args::text) > 1048576 then
      perform wake._refuse(format('args of %s bytes are larger than 1 MB', octet_length(job.args::text)),
        'Keep the data in a table, and pass its key.');
    elsif job.kind in ('sql', 'shell', 'http') and jsonb_typeof(job.args) <> 'object' then
      perform wake._refuse(format('args %s are not a JSON object', wake._quote(job.args::text)),
        format('A job of kind "%s" takes its options as an object.', job.kind));
    elsif job.kind = 'sql' and jsonb_typeof(job.args -> 'transaction') <> 'boolean' then
      perform wake._refuse(format('args.transaction %s is not a boolean', wake._quote(job.args ->> 'transaction')),
        'Write true or false, without quotes, or leave it out.');
    elsif job.kind = 'sql' and job.args -> 'session' <> '"fresh"' then
      perform wake._refuse(format('args.session %s is not known', wake._quote(job.args ->> 'session')),
        'Write "fresh", or leave it out.');
    elsif job.kind in ('shell', 'http') and job.args -> 'result' not in ('"json"', '"text"', 'null') then
      perform wake._refuse(format('args.result %s is not known', wake._quote(job.args ->> 'result')),
        'Write "json" or "text", or leave it out.');
    elsif job.kind = 'sql' and job.args ?| '{database,dbname,dsn,host,user,username}' then
      raise warning 'args cannot say where a sql job runs: it runs in this database, as its owner'
        using hint = 'For another database, install pgwake there. For another role, set the job''s owner.';
    end if;
    if job.kind in ('sql', 'shell', 'http') then
      perform wake._check_option_names(job);
    end if;
  end if;
  if wake._is_batch_job(job)
     and (job.kind, job.command, job.args) is distinct from (old.kind, old.command, old.args) then
    perform wake._batch_plan_of(job.command, job.args);
  end if;
  if job.kind = 'http' and job.args ->> 'result' is not null and job.command ~ E'^\\s*env:'
     and (job.kind, job.command, job.args) is distinct from (old.kind, old.command, old.args) then
    perform wake._refuse('args.result cannot be used with an env: URL, since the response might repeat that secret',
      'Give a plain URL, and put the secret in a header.');
  end if;
end
$$;

create or replace function wake._check_ordering(job wake.jobs, old wake.jobs) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if job.run_when not in ('succeeded', 'failed', 'always') and job.run_when is distinct from old.run_when then
    perform wake._refuse(format('run_when %s is not known', wake._quote(job.run_when)),
      'Write succeeded, failed or always.');
  elsif job.priority not between -100 and 100 and job.priority is distinct from old.priority then
    perform wake._refuse(format('priority %s is out of range', wake._quote(job.priority::text)),
      'Give a number from -100 to 100. Higher goes first.');
  elsif job.dedupe_key is not null
        and (job.dedupe_key, job.schedule) is distinct from (old.dedupe_key, old.schedule) then
    perform wake._check_label(job.dedupe_key, 'dedupe_key', 500);
    if wake._recurs(job) then
      perform wake._refuse(format('dedupe_key %s is on a recurring job', wake._quote(job.dedupe_key)),
        'Only a one-off takes a key. A recurring job never overlaps itself anyway.');
    end if;
  end if;
end
$$;

-- Cron counts a step within its field, so "*/90" in the minutes matches only minute 0. Few who write it mean that.
create or replace function wake._warn_of_long_steps(schedule text) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  fields text[];
  long record;
begin
  if schedule !~ '/0*([89]|[1-9][0-9])' then
    return;  -- no field is shorter than a week
  end if;
  fields := wake._cron_fields(wake._cron_line(wake._normalise(schedule), schedule));
  for long in
    select f.called, step[1] as step
    from unnest(fields, '{second,minute,hour,day-of-month,month,day-of-week}'::text[], '{60,60,24,31,12,7}'::int[])
         f (list, called, size),
         regexp_matches(f.list, '/([0-9]+)', 'g') step
    where step[1]::numeric > f.size
  loop
    raise warning 'step % is longer than the % field in schedule %, so only its first value matches',
      long.step, long.called, wake._quote(schedule)
      using hint = 'For a longer period, write an interval, as in "every 90 minutes".';
  end loop;
end
$$;

-- Each check is called only for a value that is not plainly good. Calling them all would slow bulk inserts.
-- It is volatile so that only the installer may call it, and so it needs no search_path of its own.
create or replace function wake._checked_job(job wake.jobs, old wake.jobs) returns wake.jobs
language plpgsql as $$
begin
  if (ascii(job.name) <= ascii('9') or octet_length(job.name) > 500) and job.name is distinct from old.name then
    perform wake._check_label(job.name, 'name', 500);
    if ltrim(job.name, '0123456789') = '' then
      perform wake._refuse(format('name %s is all digits', wake._quote(job.name)),
        'It would be taken for an id. Add a letter.');
    end if;
  end if;
  if (job.args = '{}' and octet_length(job.kind) between 1 and 100 and coalesce(octet_length(job.command), 0) <= 1048576
      and (ascii(job.command) > ascii(' ') or job.kind not in ('sql', 'shell', 'http'))) is not true then
    perform wake._check_work(job, old);
  end if;
  if job.kind = 'wake.alert' or old.kind = 'wake.alert' then
    perform wake._check_alert(job, old);
  elsif job.kind = 'wake.gate' or old.kind = 'wake.gate' then
    job := wake._checked_gate(job, old);
  end if;

  if job.after is not null then
    job.after := nullif(job.after, '{}');
    if job.after is not null and (job.after, job.schedule) is distinct from (old.after, old.schedule) then
      perform wake._check_step(job);
    end if;
  end if;
  if job.run_when <> 'succeeded' or job.priority <> 0 or job.dedupe_key is not null then
    perform wake._check_ordering(job, old);
  end if;
  if not wake._is_plain(job) then
    job.skip_during := nullif(job.skip_during, '{}');
    perform wake._check_timing(job, old);
  end if;
  if job.source is not null and job.source is distinct from old.source then
    perform wake._check_label(job.source, 'source', 200);
  end if;
  if strpos(job.schedule, '@') > 0 and job.schedule is distinct from old.schedule then
    job.schedule := case when wake._normalise(job.schedule) = '@manual' then '@manual' else job.schedule end;
  end if;

  if job.queue <> 'default' and job.queue is distinct from old.queue then
    perform wake._check_label(job.queue, 'queue', 100);
  end if;
  if job.schedule is null and job.timezone <> 'UTC' and job.timezone is distinct from old.timezone then
    perform wake._check_zone(job.timezone);
  end if;
  -- Durations are compared as text or as bytes, because two that differ in every part can still be equal.
  if job.timeout is not null and job.timeout::text is distinct from old.timeout::text then
    perform wake._check_duration(job.timeout, 'timeout', '1 millisecond');
  end if;
  if job.max_retries <> 3 and job.max_retries is distinct from old.max_retries then
    perform wake._check_count(job.max_retries, 'max_retries', 10000);
  end if;
  if job.retries <> 0 and job.retries is distinct from old.retries then
    perform wake._check_count(job.retries, 'retries', 10000);
  end if;
  if interval_send(job.retry_delay) <> interval_send('10 seconds') and not wake._is_duration(job.retry_delay, '0')
     and job.retry_delay::text is distinct from old.retry_delay::text then
    perform wake._check_duration(job.retry_delay, 'retry_delay', '0');
  end if;
  if interval_send(job.misfire_grace) <> interval_send('1 minute') and not wake._is_duration(job.misfire_grace, '0')
     and job.misfire_grace::text is distinct from old.misfire_grace::text then
    perform wake._check_duration(job.misfire_grace, 'misfire_grace', '0');
  end if;
  if job.misfire not in ('once', 'skip', 'all') and job.misfire is distinct from old.misfire then
    perform wake._refuse(format('misfire %s is not a policy', wake._quote(job.misfire)), 'Write once, skip or all.');
  end if;
  if job.status not in ('pending', 'running', 'succeeded', 'failed', 'cancelled')
     and job.status is distinct from old.status then
    perform wake._refuse(format('status %s is not known', wake._quote(job.status)),
      'Write pending, succeeded, failed or cancelled. To pause a job, set enabled = false.');
  end if;
  if not (wake._is_time(least(job.next_due_at, job.execute_at, job.last_executed_at, job.last_succeeded_at,
                              job.created_at, job.updated_at))
          and wake._is_time(greatest(job.next_due_at, job.execute_at, job.last_executed_at, job.last_succeeded_at,
                                     job.created_at, job.updated_at))) then
    perform wake._check_time(written, called)
    from (values ('next_due_at', job.next_due_at, old.next_due_at), ('execute_at', job.execute_at, old.execute_at),
                 ('last_executed_at', job.last_executed_at, old.last_executed_at),
                 ('last_succeeded_at', job.last_succeeded_at, old.last_succeeded_at),
                 ('created_at', job.created_at, old.created_at), ('updated_at', job.updated_at, old.updated_at)
         ) times (called, written, before)
    where written is not null and written is distinct from before;
  end if;
  if length(job.last_error) > 65536 and job.last_error is distinct from old.last_error then
    perform wake._refuse(format('last_error of %s characters is too long', length(job.last_error)),
      'Give 65536 characters at most.');
  end if;
  if strpos(job.schedule, '/') > 0 and job.schedule is distinct from old.schedule then
    perform wake._warn_of_long_steps(job.schedule);
  end if;
  return job;
end
$$;
