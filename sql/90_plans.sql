-- Pins the engine's query plans. Its tables swing between empty and huge faster than statistics can follow, and one
-- plan made for an empty table would read a million rows on every scan.
--
-- These settings leave ordered index scans and nested loops. The engine's statements do their part: a join is written
-- as a lateral subquery, or as "id = any(array[...])", which gives the planner no reason to walk a whole index; and a
-- row that is already locked is found again by its address (ctid).

do $$
declare
  entry regprocedure;
begin
  for entry in
    select oid from pg_proc
    where pronamespace = 'wake'::regnamespace
      and proname in ('_scan', 'adopt', 'recover', 'finish_many', 'heartbeat', 'next_scan_in')
  loop
    execute format('alter function %s set plan_cache_mode = force_generic_plan set enable_seqscan = off '
                   'set enable_bitmapscan = off set enable_sort = off set enable_hashjoin = off '
                   'set enable_mergejoin = off set jit = off', entry);
  end loop;
end
$$;
