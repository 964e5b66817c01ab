-- Pins the engine's query plans. Its tables swing between empty and huge faster than statistics can follow, and one
-- plan that was made for an empty table would read a million rows on every scan.
--
-- These settings leave the planner only ordered index scans and nested loops. The engine's statements are written to
-- suit that. A join is a lateral subquery, or "id = any(array[...])", which gives the planner no reason to walk a
-- whole index. A row that is already locked is found again by its address (ctid).
-- tests/sql/test_hot_paths.py counts the blocks that they read.

-- Each entry to the engine is followed by a call of this. The settings then hold for all that the entry calls.
create or replace procedure wake._pin_plans(entry name)
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  execute format('alter function %s set plan_cache_mode = force_generic_plan set enable_seqscan = off '
                 'set enable_bitmapscan = off set enable_sort = off set enable_hashjoin = off '
                 'set enable_mergejoin = off set enable_memoize = off set jit = off',
                 format('wake.%I', entry)::regproc::oid::regprocedure);
end
$$;
