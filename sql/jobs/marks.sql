-- Tells the scheduler's own writes to wake.jobs from a user's.

-- The engine brackets each of its own writes to wake.jobs with these two calls, and the triggers leave that write
-- alone. The mark is the current trigger depth. So if the write fires a user's trigger, which edits another job, that
-- edit is one level deeper, and is treated like any other edit.
-- Only the installer may call this, so it needs no search_path of its own.
create or replace function wake._begin_own_write() returns text
language plpgsql as $$
declare
  outer_mark text := coalesce(current_setting('wake.engine', true), '');
  ignored text := set_config('wake.engine', pg_trigger_depth()::text, true);
begin
  return outer_mark;
end
$$;

create or replace function wake._end_own_write(outer_mark text) returns text
language sql
return set_config('wake.engine', outer_mark, true);

-- Anyone can set wake.engine, so the mark counts only for a role with the installer's rights.
--
-- This is for WHEN clauses alone. It is declared immutable so that a statement evaluates it once, not for each row.
create or replace function wake._by_a_user() returns boolean
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
begin
  return (current_setting('wake.engine', true) = pg_trigger_depth()::text and wake._is_installer()) is not true;
end
$$;

-- In a trigger's function: whether the write is one of the engine's own.
create or replace function wake._fired_by_the_engine() returns boolean
language sql stable
return (current_setting('wake.engine', true) = (pg_trigger_depth() - 1)::text and wake._is_installer()) is true;
