-- What a job's values may be. Only changed values are checked, so that a bad row can still be paused or mended.
-- On INSERT there is no old row, and every value counts as changed.

create or replace function wake._check_label(value text, called text, longest int) returns void
language plpgsql stable as $$
begin
  if value is null or value = '' or octet_length(value) > 4 * longest or length(value) > longest then
    perform wake._refuse(format('%s %s is empty or too long', called, wake._quote(value)),
      format('Give 1 to %s characters.', longest));
  end if;
end
$$;

create or replace function wake._check_duration(value interval, called text, shortest interval) returns void
language plpgsql stable as $$
begin
  if value is null or value not between shortest and interval '366 days' then
    perform wake._refuse(format('%s %s is out of range', called, wake._quote(value::text)),
      format('Give a duration from %s to a year.', case when shortest > '0' then 'a millisecond' else 'zero' end));
  end if;
end
$$;

create or replace function wake._check_count(value int, called text, highest int) returns void
language plpgsql stable as $$
begin
  if value is null or value not between 0 and highest then
    perform wake._refuse(format('%s %s is out of range', called, wake._quote(value::text)),
      format('Give a number from 0 to %s.', highest));
  end if;
end
$$;

create or replace function wake._check_work(job wake.jobs, old wake.jobs) returns void
language plpgsql stable as $$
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
    end if;
  end if;
end
$$;

-- Each condition first passes over values that are plainly good, since a call for each would slow bulk inserts.
create or replace function wake._validated(job wake.jobs, old wake.jobs) returns wake.jobs
language plpgsql stable as $$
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

  if job.queue <> 'default' and job.queue is distinct from old.queue then
    perform wake._check_label(job.queue, 'queue', 100);
  end if;
  if job.schedule is null and job.timezone <> 'UTC' and job.timezone is distinct from old.timezone then
    perform wake._check_zone(job.timezone);
  end if;
  if job.timeout is not null and job.timeout is distinct from old.timeout then
    perform wake._check_duration(job.timeout, 'timeout', '1 millisecond');
  end if;
  if job.max_retries <> 3 and job.max_retries is distinct from old.max_retries then
    perform wake._check_count(job.max_retries, 'max_retries', 10000);
  end if;
  if job.retries <> 0 and job.retries is distinct from old.retries then
    perform wake._check_count(job.retries, 'retries', 10000);
  end if;
  if job.retry_delay <> '10 seconds' and job.retry_delay is distinct from old.retry_delay then
    perform wake._check_duration(job.retry_delay, 'retry_delay', '0');
  end if;
  if job.misfire_grace <> '1 minute' and job.misfire_grace is distinct from old.misfire_grace then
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
  if job.next_due_at is not null and job.next_due_at is distinct from old.next_due_at then
    perform wake._check_time(job.next_due_at, 'next_due_at');
  end if;
  if job.execute_at is not null and job.execute_at is distinct from old.execute_at then
    perform wake._check_time(job.execute_at, 'execute_at');
  end if;
  if job.last_executed_at is not null and job.last_executed_at is distinct from old.last_executed_at then
    perform wake._check_time(job.last_executed_at, 'last_executed_at');
  end if;
  return job;
end
$$;
