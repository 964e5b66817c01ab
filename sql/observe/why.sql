-- wake.why: the worst thing that is wrong with a job, where it stands, and what was unusual about its last run.

create or replace function wake._why_running(job wake.jobs, moment timestamptz) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  run record;
begin
  select l.*, wake._holder(l.xmax) as holder into run
  from wake._leases l where l.run_id = job._run_id and l.job_id = job.id;
  if not found then
    return 'is marked as running but has no live run, so the next scan will settle it';
  elsif run.expires_at <= moment and run.holder is null then
    return format('was running on %s, whose lease expired at %s, so the next scan will recover it',
                  wake._quote(run.runner), wake._when(run.expires_at, job.timezone, moment));
  end if;
  return concat(format('has been running on %s since %s, as run %s, attempt %s', wake._quote(run.runner),
                       wake._when(run.started_at, job.timezone, moment), run.run_id, run.attempt),
                ', in backend ' || wake._backend_of(job),
                case when job._phase = 'stopping' then '; it was cancelled, and is yet to stop' end,
                case when not job.enabled then '; it is disabled, and will not start again' end);
end
$$;

create or replace function wake._why_waiting(job wake.jobs, moment timestamptz) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  start timestamptz := wake._next_start(job);
  at text := wake._when(start, job.timezone, moment);
  ahead bigint;
  holder int;
  hold_up text := wake._hold_up(job);
begin
  if start > moment and isfinite(start) and job.kind not in ('wake.alert', 'wake.gate') then
    at := concat(at, (select format(', or rather when its queue %s next opens, at %s', wake._quote(q.name),
                                    wake._when(wake._start_in(q, start, moment), job.timezone, moment))
                      from wake.queues q where q.name = job.queue and wake._start_in(q, start, moment) > start));
  end if;
  if wake._resuming_state(job, moment) is not null then
    return concat(coalesce(wake._long_work_in_words(job, moment), 'waits to go on'),
                  case when isfinite(start) and job.kind <> 'wake.gate' then '. Its next run is at ' || at end);
  elsif (job.execute_at <= moment) is not true and isfinite(start) is not true then
    return case when job.after is not null and hold_up is not null then 'is not due yet: ' || hold_up
                when job.schedule = '@manual' then 'has no slots, and runs only when requeued'
                when wake._has_ended(job) then wake._why_ended(job, moment)
                when isfinite(job.next_due_at) then 'has no next time'
                else 'has no next time yet, and will get one from the next scan' end;
  elsif start > moment then
    return case when start = job._retry_at and job._phase = 'retrying' then
                  format('failed%s, and waits for retry %s of %s at %s',
                         case when job.last_error is not null then ' with ' || wake._first_line(job.last_error) end,
                         job.retries, job.max_retries, at)
                when start = job.execute_at then 'is not due yet: it is requeued for ' || at
                else 'is not due yet: its next run is at ' || at end
           || case when wake._waits_for_steps(job) then '; ' || hold_up else '' end;
  end if;

  ahead := wake._jobs_ahead(job, moment);
  holder := (select wake._holder(j.xmax) from wake.jobs j where j.id = job.id);
  return concat('has been due since ', at,
    case wake._next_cause(job, moment)
      when 'requeue' then ' as a requeue' when 'recovery' then ' as a recovery'
      when 'backfill' then ' for its backfill'
      when 'retry' then concat(' for a retry', case when job.last_error is not null
                                                    then ' after ' || wake._first_line(job.last_error) end) end,
    case when hold_up is not null then ', but ' || hold_up
         when holder is not null then format(', but an open transaction of backend %s locks its row', holder)
         when job.kind in ('wake.alert', 'wake.gate') or exists (select from wake.settings where paused)
              or exists (select from wake._aside a where a.job_id = job.id and a.until > moment) then ''
         when ahead = 0 then ', and is next in line'
         when ahead = 1 then ', behind 1 other job'
         when ahead < 1000 then format(', behind %s other jobs', ahead)
         else ', behind at least 1000 other jobs' end);
end
$$;

-- Who did something to a job, and when, as in: by "alice" at 07:00 (2 hours ago). NULL once the event is pruned.
create or replace function wake._by_whom(job_id bigint, event text, zone text, moment timestamptz) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
begin
  return (select format('by %s at %s', wake._quote(e.actor), wake._when(e.at, zone, moment)) from wake.events e
          where e.job_id = job_id and e.event = event order by e.at desc, e.id desc limit 1);
end
$$;

-- Sentences on a last run that was late or did not succeed, and on slots that were merged into it or skipped since.
-- Each starts with a space. failure_is_told says that the caller mentions the error itself.
create or replace function wake._last_night(job_id bigint, zone text, failure_is_told boolean, moment timestamptz)
returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
  run wake.history := (select r from wake._latest_runs(job_id, 1) r);
  first_attempt wake.history := (select r from wake._latest_runs(job_id, 20) r
                                 where r.scheduled_for = run.scheduled_for and r.attempt = 1 limit 1);
  since timestamptz := coalesce(first_attempt.started_at, run.started_at, '-infinity');
  job wake.jobs := (select j from wake.jobs j where j.id = job_id);
  meant_for timestamptz := case when first_attempt.cause = 'schedule'
                                then wake._meant_start(job, first_attempt.scheduled_for)
                                else first_attempt.scheduled_for end;
begin
  return concat(
    -- A backfill is meant to start after its slot, and so are a recurring step and a child, whose slot is not theirs.
    case when meant_for < first_attempt.started_at - interval '1 minute'
              and first_attempt.cause not in ('backfill', 'requeue', 'resume')
              and (job.after is null or not wake._recurs(job)) and (wake._pass_step(job_id)).parent_id is null then
      format(' Its last run started %s late, at %s.', wake._span(first_attempt.started_at, meant_for),
             wake._when(first_attempt.started_at, zone, moment)) end,
    (select format(' %s.', wake._capitalised(e.detail)) from wake.events e
     where e.job_id = job_id and e.event = 'merged' and e.at between since and run.finished_at
     order by e.at desc limit 1),
    case when run.status = 'skipped' then
      format(' Its last run was skipped at %s, with %s.', wake._when(run.finished_at, zone, moment),
             wake._quote(split_part(run.output, E'\n', -1)))
         when run.error is not null and not failure_is_told then
      format(' Its last run %s at %s, with %s.',
             case run.status when 'failed' then 'failed' when 'timed_out' then 'timed out'
                             else 'was ' || run.status end,
             wake._when(run.finished_at, zone, moment), wake._first_line(run.error))
         when run.status = 'succeeded' and run.attempt > 1 then
      format(' Its last run succeeded only at attempt %s.', run.attempt) end,
    (select format(' It skipped a run at %s: %s.', wake._when(e.at, zone, moment), e.detail) from wake.events e
     where e.job_id = job_id and e.event = 'skipped' and e.at >= since order by e.at desc limit 1));
end
$$;

-- NULL if no job of this name or id is known to have been deleted.
create or replace function wake._why_deleted(job text, moment timestamptz) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  deletion wake.events := (
    select e from wake.events e
    where e.event = 'deleted' and (e.job_name = job or e.job_id::text = job) order by e.at desc, e.id desc limit 1);
begin
  return 'Job ' || coalesce(nullif(wake._quote(deletion.job_name), 'NULL'), deletion.job_id::text)
    || ' was deleted ' || wake._by_whom(deletion.job_id, 'deleted', 'UTC', moment) || '.'
    || wake._last_night(deletion.job_id, 'UTC', false, moment);
end
$$;

create or replace function wake._why_finished(job wake.jobs, moment timestamptz, out words text, out advice text)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  ended_at timestamptz := case when job.status = 'succeeded' then job.last_succeeded_at else greatest(
    (select r.finished_at from wake._latest_runs(job.id, 1) r
     where r.status not in ('succeeded', 'continued', 'snoozed')),
    (select max(e.at) from wake.events e
     where e.job_id = job.id
       and (e.event in ('gave_up', 'skipped') or (e.event = 'changed' and e.detail = job.status)))) end;
  at text := wake._when(coalesce(ended_at, job.updated_at), job.timezone, moment);
  last_night text := wake._last_night(job.id, job.timezone, true, moment);
begin
  if job.status = 'cancelled' and job.after is not null and (wake._pass_step(job.id)).outcome = 'skipped' then
    words := format('is finished: it was skipped, and so ended cancelled.%s A requeue of a job upstream reopens it.',
                    last_night);
    advice := format('To see those: select * from wake.flow(%s);', job.id);
  elsif job.status = 'succeeded' and wake._result_of_walk(job) is not null then
    words := format('is finished: it succeeded at %s, with the result %s.', at, wake._result_of_walk(job));
  else
    words := concat(case job.status
                      when 'failed' then format('failed at %s%s, and is finished.', at,
                                                ' with ' || nullif(wake._first_line(job.last_error), 'NULL'))
                      when 'cancelled' then format('is finished: it was cancelled at %s.', at)
                      else format('is finished: it %s at %s.', job.status, at) end,
                    last_night, wake._why_long(job, moment));
    advice := concat(format('To run it again: select wake.requeue(%s);', job.id),
                     case when not job.enabled then format(' -- after wake.resume(%s)', job.id) end);
  end if;
end
$$;

-- Sentences on an alert that is muted, or whose message has not gone out. Each starts with a space.
create or replace function wake._why_silent(alert wake.jobs, moment timestamptz) returns text
language sql stable
return (select concat(
          case when a.muted_until > moment
               then format(' It is muted until %s.', wake._when(a.muted_until, alert.timezone, moment)) end,
          (select format(' Its last message has not been delivered: job %s failed with %s. Each check tries again.',
                         d.id, wake._first_line(d.last_error))
           from wake.jobs d where d.id = a.delivery_id and d.last_error is not null))
        from wake._alerts a where a.alert_id = alert.id);

-- The worst thing that is wrong with an enabled job, as a headline, the reason and the fix. All NULL if nothing is.
create or replace function wake._worst(job wake.jobs, problem text, moment timestamptz, out headline text,
  out detail text, out hint text)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if problem = 'paused' then
    select d.detail, d.hint into detail, hint from wake._database_problems() d where d.problem = 'paused';
  elsif problem is not null then
    select * into detail, hint
    from wake._explain(problem, job, moment, case when problem = 'blocked' then wake._blockers() end);
  elsif job._run_id is not null then
    select * into headline, hint from wake._lock_wait(job);
  end if;
  headline := coalesce(headline, wake._problem_in_words(problem, 1));
end
$$;

-- The parts of wake.why. trouble and words each go on from the job's name. trouble is the worst thing that is wrong, if
-- anything is, and problem is its code. advice and fix have what to type, which the page leaves out or folds away.
create or replace function wake._why(j wake.jobs, moment timestamptz, out trouble text, out problem text,
  out words text, out advice text, out fix text)
language plpgsql stable set search_path = pg_catalog, pg_temp set jit = off as $$
declare
  problems text[];
  failed_steps text;
  worst record;
begin
  if wake._is_finished(j.status) and not wake._is_stranded(j) and j._run_id is null then
    select * into words, advice from wake._why_finished(j, moment);
    return;
  end if;

  problems := array(select f.problem
                    from wake._findings(array(select g from wake._job_groups(j.id, moment) g), j.id, moment, 0) f
                    order by array_position(wake._problem_codes(), f.problem));
  -- The fix for a failing job is to run it again. Do not offer that for one that is about to run, or is running.
  if j.execute_at <= moment or j._phase <> 'in_pass' or wake._state(j) <> 'waiting' then
    problems := array_remove(problems, 'failing');
  end if;

  j := wake._as_planned(j, moment);
  if j.status <> 'running' and exists (select from wake.settings where paused) then
    problems := 'paused'::text || problems;
  end if;
  if j.status = 'running' or j._run_id is not null then
    words := wake._why_running(j, moment);
  elsif not j.enabled then
    words := concat('is disabled, so nothing starts it.',
                    ' It was paused ' || wake._by_whom(j.id, 'paused', j.timezone, moment) || '.',
                    ' It ' || wake._long_work_in_words(j, moment) || '.', wake._why_backfilling(j, moment),
                    wake._last_night(j.id, j.timezone, false, moment));
    advice := format('To resume it: select wake.resume(%s);', j.id);
    return;
  elsif wake._is_stranded(j) then
    words := 'will not run';
  elsif 'invalid_schedule' = any(problems) and j.execute_at is null and j._retry_at is null then
    words := 'runs only when requeued';
  else
    words := wake._why_waiting(j, moment);
  end if;
  words := concat(words, '.',
    case when wake._state(j) = 'waiting' and wake._next_start(j) = wake._slot_start(j) and not wake._is_plain(j)
         then wake._why_later(j, moment) end,
    wake._why_backfilling(j, moment),
    wake._last_night(j.id, j.timezone,
                     wake._state(j) = 'retrying' or (problems[1] in ('failing', 'interrupted')) is true, moment),
    case when wake._resuming_state(j, moment) is null then ' It ' || wake._long_work_in_words(j, moment) || '.' end,
    case when (j._run_id is not null or j._is_long) and not wake._is_batch_job(j)
         then wake._own_headway_in_words(j, moment) end,
    wake._why_long(j, moment), case when j.kind = 'wake.alert' then wake._why_silent(j, moment) end);

  worst := wake._worst(j, problems[1], moment);
  if wake._is_root(j) then
    failed_steps := wake._labels(array(
      select s.job_id from wake._pass_steps s
      where s.pass_id = (wake._pass_of(j.id)).id and s.pass_id <> 0 and s.job_id <> j.id
        and s.outcome in ('failed', 'cancelled') limit 6));
  end if;
  problem := problems[1];
  trouble := coalesce(worst.headline, case when failed_steps is not null then 'has a flow in trouble' end)
    || concat('.', ' ' || wake._capitalised(worst.detail) || '.',
              case when (wake._pass_of(j.id)).is_overtaken
                   then ' In its pass for ' || wake._when((wake._pass_of(j.id)).slot, j.timezone, moment)
                   else ' In its latest pass' end || ', ' || failed_steps || ' did not succeed.');
  fix := worst.hint;
  advice := case when j._phase = 'spawned' then format('To see its children: select * from wake.children(%s);', j.id)
                 when wake._is_open_gate(j) and j._retry_at > moment
                   then format('To give it: select wake.signal(%s);', j.id) end;
end
$$;

create or replace function wake.why(job text) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  moment timestamptz := wake.now();
  wanted bigint := wake._job_id(job, missing_ok => true);
begin
  if wanted is null then
    return coalesce(wake._why_deleted(job, moment), wake._job_id(job)::text);  -- the latter raises the usual error
  end if;
  return (select concat_ws(' ', 'Job', wake._label(j), why.trouble || ' It', why.words, why.advice,
                           'To mend it: ' || why.fix)
          from wake.jobs j, wake._why(j, moment) why where j.id = wanted);
end
$$;
comment on function wake.why(text) is 'Says why a job, given by name or id, is not running now, and when it will.';

create or replace function wake.why(job bigint) returns text
language sql stable
return wake.why(job::text);
comment on function wake.why(bigint) is 'Says why a job is not running now, by id.';
