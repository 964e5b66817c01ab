-- The scheduler. These files load in order, in one transaction, and can be loaded again.
--
--   0x  foundations: the clock, errors and events, schedules
--   1x  writing a job: validation, the lifecycle triggers, the owner rule
--   2x  the engine: adopt, recover, claim, prune, and the runner protocol over them
--   3x  for people: managing jobs, views, diagnosis
--   9x  query plans, the manual, privileges
--
-- A name that starts with an underscore is internal. A job is in one of two places: waiting, in a lane of
-- wake._waiting, or running, with a row in wake._leases. An ended run is a row in wake.history.

-- Take every lock that the load needs, or none: waiting for one while holding another could deadlock with a scan.
do $$
declare
  callers_timeout text := current_setting('lock_timeout');
  a_view regclass;
begin
  perform set_config('lock_timeout', '50ms', true);
  for try in 1..300 loop
    begin
      for a_view in
        select oid from pg_class
        where relkind = 'v' and (relnamespace = 'wake'::regnamespace or (
          relnamespace = to_regnamespace('cron') and relname in ('job', 'job_run_details')
          and pg_has_role(relowner, 'usage')))
      loop
        -- LOCK TABLE on a view would lock its tables too, and so wait for a running pg_dump.
        execute format('alter view %s reset (check_option)', a_view);
      end loop;
      lock table wake.jobs, wake.settings in share row exclusive mode;
      exit;
    exception when lock_not_available or deadlock_detected then
      if try = 300 then
        raise exception 'an open transaction has kept schema "wake" locked for a minute' using
          errcode = 'lock_not_available',
          hint = 'Nothing was changed. Find it in pg_stat_activity, let it end, and migrate again.';
      end if;
      perform pg_sleep(0.15);
    end;
  end loop;
  perform set_config('lock_timeout', callers_timeout, true);

  -- For the last file, which closes new objects to PUBLIC and leaves users' grants on the others alone.
  perform set_config('wake.loaded_before', array(
    select oid from pg_proc where pronamespace = 'wake'::regnamespace
    union all
    select oid from pg_class where relnamespace = 'wake'::regnamespace and relkind = 'v')::text, true);
end
$$;
