-- A run can do more than succeed or fail: it can have a result, snooze, continue, skip its turn or give up.
-- Its report says so in its status, and in the JSON object "ending", which may have these keys:
--
--   result, unreadable     its result, or why that could not be kept
--   checkpoint             where a run that has continued is to go on
--   delay, give_up_after   in seconds
--   spawned                it has spawned children
--   done                   the share of the work that a SQL job has said is done
--
-- A SQL job builds its ending in wake._endings as it goes. Its success takes that row out again, before the commit.
-- Once a run is recorded, its ending is in wake._progress, and that of its result only marks it as long work.

create or replace function wake._check_size(bytes bigint, called text) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if bytes > 1048576 then
    perform wake._refuse(format('the %s is larger than 1 MB', called), 'Keep the data in a table, and give its key.');
  end if;
end
$$;

-- The checked values of a run that snoozes or continues.
create or replace function wake._resumption(status text, checkpoint jsonb, delay interval, give_up_after interval)
returns jsonb
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  perform wake._check_duration(delay, 'delay', '0');
  if status = 'snoozed' then
    perform wake._check_duration(coalesce(give_up_after, '0'), 'give_up_after', '0');
    return jsonb_build_object('delay', date_part('epoch', delay), 'give_up_after', date_part('epoch', give_up_after));
  elsif nullif(checkpoint, 'null') is null then
    perform wake._refuse('the checkpoint is NULL',
      'If the work is done, do not continue. If there is nothing to remember, give ''{}''.');
  end if;
  perform wake._check_size(octet_length(checkpoint::text), 'checkpoint');
  return jsonb_build_object('delay', date_part('epoch', delay), 'checkpoint', checkpoint);
end
$$;

-- The work is done even if its result cannot be kept. So the error is left for whoever reads that result.
create or replace function wake._result_as_ending(result text) returns jsonb
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return case when octet_length(result) > 1048576 then '{"unreadable": "it is larger than 1 MB"}'
              else jsonb_build_object('result', result::jsonb) end;
exception when data_exception or program_limit_exceeded then
  return jsonb_build_object('unreadable', format('it is not JSON that PostgreSQL can store (%s)', left(sqlerrm, 100)));
end
$$;

-- Why a run may not snooze again. NULL unless it is the last one, which began at the deadline or after it.
create or replace function wake._past_deadline(lease wake._leases, give_up_after interval) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return (select format('it has snoozed since %s, and its deadline of %s has passed', wake._utc(p.snoozed_since),
                        wake._utc(p.snoozed_since + give_up_after))
          from wake._progress p
          where p.job_id = lease.job_id and p.slot = lease.scheduled_for
            and lease.started_at >= p.snoozed_since + give_up_after);
end
$$;

-- The report of a run whose runner has given an ending, as docs/protocol.md describes. One that is not valid fails that
-- run, and no other. A reporter of NULL may report on any run.
create or replace function wake._with_ending(report wake._results, ending text, reporter text) returns wake._results
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  lease wake._leases := (select l from wake._leases l where l.run_id = report.run_id);
  given jsonb;
  reason text;
begin
  if lease.run_id is null or not wake._may_report(reporter, lease.owner) then
    return report;
  end if;
  begin
    perform wake._check_size(octet_length(ending) - 1000, 'checkpoint');
    given := ending::jsonb;
    report.status := given ->> 'status';
    if report.status in ('snoozed', 'continued') then
      report.ending := wake._resumption(report.status, given -> 'checkpoint',
        coalesce(given ->> 'delay', '0')::interval, (given ->> 'give_up_after')::interval);
      reason := wake._past_deadline(lease, make_interval(secs => (report.ending ->> 'give_up_after')::float8));
    elsif report.status = 'skipped' then
      report.output := concat_ws(E'\n', report.output, given ->> 'reason');
    elsif report.status = 'failed' then
      reason := coalesce(nullif(given ->> 'reason', ''), 'it gave no reason');
    else
      perform wake._refuse(format('status %s is not known', wake._quote(report.status)),
        'Write snoozed, continued, skipped or failed.');
    end if;
  exception when data_exception or program_limit_exceeded then
    return wake._report(report.run_id, 'the run''s ending is not valid: ' || left(sqlerrm, 1000), report.output);
  end;
  if reason is null then
    return report;
  end if;
  perform wake._set_retry_terms(report.run_id, null,
    case when report.status = 'snoozed' then 'its snoozes have reached their deadline'
         else 'its run asked for that' end);
  return wake._report(report.run_id, reason, report.output);
end
$$;

-- The report of a run that its runner has seen to its end.
create or replace function wake._full_report(run_id bigint, error text, output text, result text, ending text,
  reporter text)
returns wake._results
language sql
return case when error is not null or num_nonnulls(result, ending) = 0 then wake._report(run_id, error, output)
            when ending is null then wake._report(run_id, null, output, wake._result_as_ending(result))
            else wake._with_ending(wake._report(run_id, null, output), ending, reporter) end;

-- The report of a SQL job whose command has come to its end, in the job's own transaction.
create or replace function wake._own_report(run_id bigint, output text) returns wake._results
language plpgsql as $$
declare
  ending jsonb := (select e.ending from wake._endings e where e.run_id = _own_report.run_id);
begin
  if ending is not null then
    delete from wake._endings e where e.run_id = _own_report.run_id;
  end if;
  return wake._report(run_id, null, output, ending);
end
$$;

-- History keeps the latest ten runs of an occurrence that snoozed or continued. A user's key or trigger may keep more.
create or replace function wake._drop_run(run_id bigint) returns void
language plpgsql set lock_timeout = '1ms' as $$
begin
  delete from wake.history where id = run_id;
exception when others or assert_failure then
  null;
end
$$;

-- Adds a run that has ended to its occurrence's progress, and returns that. All NULL if the occurrence is not long.
create or replace function wake._add_to_progress(run_id bigint, job_id bigint, slot timestamptz, status text,
  ending jsonb, finished_at timestamptz, done float8 default null)
returns wake._progress
language plpgsql as $$
#variable_conflict use_variable
declare
  resumes constant boolean := status in ('snoozed', 'continued');
  has_spawned constant boolean := (status in ('succeeded', 'continued') and ending ? 'spawned') is true;
  p wake._progress;
begin
  select * into p from wake._progress known where known.job_id = job_id and known.slot = slot;
  if not found and not (resumes or has_spawned) then
    return null;
  elsif not found then
    insert into wake._progress (job_id, slot, run_id) values (job_id, slot, run_id) returning * into p;
  end if;

  if status = 'snoozed' then
    p.snoozes := p.snoozes + 1;
    p.snoozed_since := coalesce(p.snoozed_since, finished_at);
    p.deadline := p.snoozed_since + make_interval(secs => (ending ->> 'give_up_after')::float8);
  elsif status <> 'lost' then
    p.snoozes := 0;
    p.snoozed_since := null;
    p.deadline := null;
  end if;
  if status = 'continued' and done is not null then
    p.pace := wake._pace(p, done, finished_at);
    p.done := done;
    p.done_at := finished_at;
  end if;
  if resumes then
    p.latest_runs := p.latest_runs || run_id;
    if cardinality(p.latest_runs) > 10 then
      perform wake._drop_run(p.latest_runs[1]);
    end if;
  end if;

  update wake._progress known
  set run_id = run_id, runs = p.runs + resumes::int, latest_runs = p.latest_runs[cardinality(p.latest_runs) - 9 :],
      snoozes = p.snoozes, snoozed_since = p.snoozed_since, deadline = p.deadline,
      done = p.done, done_at = p.done_at, pace = p.pace,
      checkpoint = case when status = 'continued' then ending -> 'checkpoint' else known.checkpoint end,
      result = coalesce(case when status in ('succeeded', 'continued') then ending -> 'result' end, known.result),
      wakes_at = case when resumes
                      then least(finished_at + make_interval(secs => (ending ->> 'delay')::float8), p.deadline) end,
      spawned_in = case when has_spawned then run_id else p.spawned_in end, awaits_children = has_spawned
  where known.job_id = job_id and known.slot = slot
  returning known.* into p;
  return p;
end
$$;
