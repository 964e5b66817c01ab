-- The manual that psql shows for tables and views: \d+ wake.jobs
--
-- COMMENT locks its table against VACUUM, and would wait for one, so only a comment that has changed is written.

do $$
declare
  statement text;
begin
  for statement in
    with manual (relations, attribute, comment) as (values
      ('jobs', '', 'A row for each job. Plain INSERT, UPDATE, DELETE and COPY are the interface.'),
      ('jobs', 'id', 'Functions take it in place of the name.'),
      ('jobs', 'name', 'Optional and unique; never all digits.'),
      ('jobs job_status', 'schedule',
       'A cron line, an interval such as "every 90 seconds", or @manual. NULL for a one-off or a step.'),
      ('jobs', 'timezone', 'The IANA zone in which a cron line is read.'),
      ('jobs due', 'kind', 'sql, shell, http, or the name of a handler. Or else wake.gate or wake.alert.'),
      ('jobs', 'command', 'The SQL, the shell line or the URL.'),
      ('jobs', 'args', 'Options of the kind, or the handler''s input.'),
      ('jobs due', 'queue', 'Routes the job to the runners that serve this queue.'),
      ('jobs', 'enabled', 'While false, nothing starts the job.'),
      ('jobs', 'timeout', 'The longest that one attempt may last. NULL is no limit.'),
      ('jobs', 'max_retries', 'How many more attempts may follow one that failed, timed out or was lost.'),
      ('jobs', 'retry_delay', 'The wait after a failure. It doubles each time, up to an hour.'),
      ('jobs', 'misfire', 'Missed slots: run "once" for all of them, "skip" them, or run "all" in order.'),
      ('jobs', 'misfire_grace', 'Under skip, how late a slot may start.'),
      ('jobs', 'owner', 'A sql job runs as this role. Only a role that may SET ROLE to it may write the job.'),
      ('jobs', 'status', 'pending or running. A one-off ends succeeded, failed or cancelled.'),
      ('jobs', 'next_due_at', 'The next slot, or when a one-off runs. Write NULL to have it computed again.'),
      ('jobs', 'execute_at', 'Set this to run the job at that time, ahead of all ordinary work. The run clears it.'),
      ('jobs', 'last_executed_at', 'The start of the last run that a runner reported on.'),
      ('jobs', 'last_succeeded_at', 'The end of the last run that succeeded.'),
      ('jobs', 'retries', 'Retries used on the current occurrence.'),
      ('jobs', 'last_error', 'The error of the last run. A success clears it.'),
      ('jobs', 'created_at', 'When the job was made.'),
      ('jobs', 'updated_at', 'When a person or the scheduler last changed the row.'),
      ('jobs', 'after', 'The jobs that this step follows: names, or ids as text.'),
      ('jobs', 'run_when', 'A step runs if all its parents succeeded, if a job upstream failed, or always.'),
      ('jobs', 'priority', 'From -100 to 100. Among due jobs that were not requeued, higher goes first.'),
      ('jobs', 'dedupe_key', 'Of an owner''s one-offs with this key, one may be under way and one may wait.'),
      ('jobs', 'starts_at', 'Slots before this do not run. An interval counts from here.'),
      ('jobs', 'ends_at', 'Slots from this time on do not run.'),
      ('jobs', 'skip_during', 'Calendars in wake.blackouts. A slot in one of their blackouts does not run.'),
      ('jobs', 'spread', 'Each run starts after its slot by a share of this, which comes from the job''s name.'),
      ('jobs', 'source', 'The list that wake.sync keeps this job equal to.'),

      ('blackouts', '', 'Times at which the jobs that name the calendar in skip_during do not run.'),
      ('blackouts', 'calendar', 'As in wake.jobs.skip_during.'),
      ('blackouts', 'starts', 'A wall-clock time, read in each job''s own zone.'),
      ('blackouts', 'ends', 'The wall-clock time at which it is over. NULL is a day after it starts.'),
      ('blackouts', 'note', 'Shown in the skipped event of each job that it blocks.'),

      ('queues', '', 'Optional limits on queues. A queue needs no row here.'),
      ('queues', 'name', 'As in wake.jobs.queue.'),
      ('queues', 'max_running', 'How many of its jobs may run at once, on all runners together. NULL is no limit.'),
      ('queues', 'paused', 'While true, none of its jobs starts.'),
      ('queues', 'max_starts', 'How many of its runs may start in any stretch of starts_per. NULL is no limit.'),
      ('queues', 'starts_per', 'The length of the stretch to which max_starts applies.'),
      ('queues', 'open_during', 'A cron line. Its runs start only in the minutes that this names. NULL is always.'),
      ('queues', 'timezone', 'The zone in which open_during is read.'),

      ('runs', '', 'A row for each attempt, live or ended. Runs outlive their job.'),
      ('history', '', 'The runs that have ended. wake.runs adds the live ones.'),
      ('runs history', 'id', 'The run''s id. A sql job can read it from the setting wake.run_id.'),
      ('runs history events due job_status', 'job_id', 'The job''s id.'),
      ('runs history events', 'job_name', 'The job''s name at the time.'),
      ('runs history due', 'cause', 'schedule, after, backfill, requeue, recovery, retry or resume.'),
      ('runs history', 'scheduled_for', 'The slot or the time that the run is for. Retries keep it.'),
      ('runs history', 'attempt', 'Counts from 1 within the occurrence.'),
      ('runs history runners', 'runner', 'The runner''s name.'),
      ('runs history', 'status',
       'running, or how it ended: succeeded, failed, timed_out, lost, cancelled, snoozed, continued or skipped.'),
      ('runs history', 'started_at', 'When a scan handed it out.'),
      ('runs history', 'finished_at', 'When it was reported or found lost.'),
      ('runs history', 'output', 'What it printed or returned. The middle of a long text is cut.'),
      ('runs history', 'error', 'Why it did not succeed.'),
      ('runs', 'pid', 'The backend of a live SQL run.'),
      ('runs', 'duration', 'How long it took. NULL while it is live.'),
      ('runs history', 'result', 'The result that it succeeded with.'),
      ('history', 'dropped_runs', 'How many earlier runs of its occurrence snoozed or continued, and were not kept.'),
      ('history', 'owner', 'The job''s owner at the time.'),

      ('events', '', 'All that happened to jobs, apart from their runs.'),
      ('events', 'id', 'Orders the events.'),
      ('events', 'at', 'When it happened.'),
      ('events', 'event',
       'adopted, invalid_schedule, recovered, skipped, merged, gave_up, opened, discarded; '
       'or requeued, backfilled, dismissed, signalled, muted, paused, resumed, changed, deleted.'),
      ('events', 'detail', 'The reason, the time or the columns concerned.'),
      ('events', 'actor', 'The role or the runner that did it.'),

      ('due', '', 'What a scan would hand out now, in that order. Reading it claims nothing.'),
      ('due job_status', 'name', 'The job''s name.'),
      ('due', 'due_at', 'Since when it has been due.'),
      ('due', 'lane', '1 for requeues and recoveries, which go first; 2 for the rest.'),

      ('runners', '', 'Who has scanned lately, and for what.'),
      ('runners', 'kinds', 'The kinds that it serves. NULL is all.'),
      ('runners', 'queues', 'The queues that it serves. NULL is all.'),
      ('runners', 'last_scan_at', 'Its latest scan, to within a second.'),
      ('runners', 'first_scan_at', 'Its first scan.'),

      ('settings', '', 'The scheduler''s settings, in one row.'),
      ('settings', 'retention',
       'How long runs, events and finished unnamed one-offs are kept. A job''s latest run stays.'),
      ('settings', 'paused', 'While true, no job starts.'),
      ('settings', 'environment', 'Once set, a scan must name it. So a restored copy fires nothing by accident.'),

      ('job_status', '', 'Every job at a glance.'),
      ('job_status', 'state',
       'waiting, due, running, retrying, snoozed, continuing, waiting_for_children, waiting_for_signal, disabled, '
       'ended, unscheduled or invalid; or succeeded, failed or cancelled.'),
      ('job_status', 'next_run_at', 'The next start, whether a slot, a requeue or a retry. NULL under a pause.'),
      ('job_status', 'last_runs',
       'Up to ten runs, the newest last: a tick for a success, a cross for a failure, a dash if cancelled or skipped, '
       'z for a snooze, and > for a continuation.'),
      ('job_status', 'usual_duration', 'The median of the successes among those runs.'),
      ('job_status', 'progress', 'From 0 to 1, for a batch job, an index build or a job that sets its progress.'),
      ('job_status', 'eta', 'When such a job will be done, at its recent speed.'),

      ('failures', '', 'The failing jobs, grouped by their cause.'),
      ('failures', 'error', 'The first line of the latest error. The others differ only in numbers or quoted values.'),
      ('failures', 'kind', 'The kind of these jobs.'),
      ('failures', 'queue', 'Their queue.'),
      ('failures', 'jobs', 'How many they are.'),
      ('failures', 'first_at', 'When the first of them began to fail like this.'),
      ('failures', 'last_at', 'When one of them last did.'),
      ('failures', 'job_ids', 'Their ids.'),

      ('problems', '', 'What keeps jobs from running as they should. Empty when all is well. It needs no runner.'),
      ('problems', 'job_id', 'The job''s id. NULL when the row is not about one job.'),
      ('problems', 'job_name', 'The job''s name.'),
      ('problems', 'problem', 'A code to alert on, such as no_runner, overdue or failing.'),
      ('problems', 'detail', 'What is wrong.'),
      ('problems', 'hint', 'The statement or the command that mends it.')),
    objects as (
      select c.oid, c.relname, c.relkind, a.*
      from pg_class c,
           lateral (select 0, ''::name union all
                    select attnum, attname from pg_attribute
                    where attrelid = c.oid and attnum > 0 and not attisdropped
                      and not starts_with(c.relname, '_')) a (attnum, attname)
      where c.relnamespace = 'wake'::regnamespace and c.relkind in ('r', 'v') and pg_has_role(c.relowner, 'usage')
        and strpos(c.relname, 'yoyo') = 0)  -- the installer's own tables
    select case when o.attnum > 0 then format('comment on column wake.%I.%I is %L', o.relname, o.attname, new.comment)
                else format('comment on %s wake.%I is %L', case o.relkind when 'r' then 'table' else 'view' end,
                            o.relname, new.comment) end
    from objects o
    left join manual m on o.relname = any(string_to_array(m.relations, ' ')) and m.attribute = o.attname
    left join pg_description old on (old.classoid, old.objoid, old.objsubid) = ('pg_class'::regclass, o.oid, o.attnum),
    lateral (select case when starts_with(o.relname, '_') or starts_with(o.attname, '_') then 'Internal.'
                         else m.comment end) new (comment)
    where new.comment is not null and new.comment is distinct from old.description
  loop
    execute statement;
  end loop;
end
$$;
