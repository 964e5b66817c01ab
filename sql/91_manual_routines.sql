-- The manual that psql shows for functions: \df+ wake.*

comment on function wake.schedule is
  'Creates or redefines a named recurring job, and returns its id. Repeating it moves nothing.';
comment on function wake.enqueue is
  'Adds a job that runs once, at the given time or now, and returns its id. It commits with the caller''s transaction.';
comment on function wake.unschedule(text, boolean) is
  'Deletes a job, by name or id, and cancels its live run. Its history stays. Returns whether there was such a job.';
comment on function wake.pause(text) is 'Disables a job, by name or id. A live run goes on, but nothing new starts.';
comment on function wake.resume(text) is
  'Enables a job, by name or id. A recurring job goes on from its first slot after now.';
comment on function wake.requeue(text, text, jsonb) is
  'Runs a job now, ahead of all ordinary work, as it is or with a new command or args. Its schedule does not move.';
comment on function wake.cancel(text) is 'Stops a job''s live run, and drops a waiting requeue, retry or one-off.';
comment on function wake.why(text) is 'Says why a job, given by name or id, is not running now, and when it will.';

comment on function wake.unschedule(bigint, boolean) is 'Deletes a job, by id.';
comment on function wake.pause(bigint) is 'Disables a job, by id.';
comment on function wake.resume(bigint) is 'Enables a job, by id.';
comment on function wake.requeue(bigint, text, jsonb) is 'Runs a job now, by id.';
comment on function wake.cancel(bigint) is 'Stops a job''s live run and drops what waits, by id.';
comment on function wake.why(bigint) is 'Says why a job is not running now, by id.';

comment on function wake.now is 'The scheduler''s only clock. Tests replace it to travel in time.';
comment on function wake.next_slot is 'The first slot of a cron line or an interval strictly after a time.';
comment on function wake.next_slots is 'Previews the next n slots of a cron line or an interval.';
comment on function wake.upcoming is 'Lists the slots of all enabled jobs within the coming interval, in order.';
comment on function wake.load is
  'Draws the slots within the coming interval as a histogram, to show where they pile up.';
comment on function wake.metrics is 'The backlog, problems, recent runs and last successes, as Prometheus text.';
comment on procedure wake.work is
  'Scans, and runs the caller''s own due sql jobs inside the server. Call it outside a transaction block.';

comment on function wake.scan is
  'For runners: adopts, recovers, claims up to max_jobs due jobs and prunes. Returns the runs, most urgent first.';
comment on function wake.finish is
  'For runners: reports a run''s success, or its failure when error is given. False if the run is no longer live.';
comment on function wake.finish_many is
  'For runners: reports several runs at once. Returns the status of each one that was still live.';
comment on function wake.heartbeat is
  'For runners: renews leases, and returns the runs that must stop. A lease of zero hands the runs back.';
comment on function wake.next_scan_in is 'For runners: how long to sleep before there is something to scan for.';
comment on function wake.adopt is
  'Schedules rows that bypassed the triggers, and returns how many. It starts nothing. Every scan does this.';
comment on function wake.recover is
  'Puts jobs whose lease has expired at the front of the queue, and returns how many. Every scan does this.';

do $$
declare
  internal regprocedure;
begin
  for internal in
    select oid from pg_proc
    where pronamespace = 'wake'::regnamespace and starts_with(proname, '_') and obj_description(oid, 'pg_proc') is null
      and pg_has_role(proowner, 'usage')
  loop
    execute format('comment on routine %s is %L', internal, 'Internal.');
  end loop;
end
$$;
