-- Waking the runners, without making the application's commits take turns.
--
-- NOTIFY takes a lock on the whole server until its commit is flushed. That costs nothing while writers come one at a
-- time, so then each of them notifies. When they overlap, they begin a quiet period, in which runners poll instead:
--
--   1. A writer that meets another sets wake._quiet_until a little ahead. Those that follow keep moving it on.
--   2. Runners that are asleep do not know of that yet. So writers go on notifying, and one at a time leaves its
--      transaction id in wake._quiet_notifier. Once that one has committed, every runner has been woken.
--   3. From then on, writers are silent. Each holds a shared lock, since it may commit after the period has ended.
--      wake._silent_until spares them the other steps for a quarter of the period. The benchmark "enqueueing" needs it.
--
-- wake.next_scan_in is short during the period, and while anyone holds that lock. So whichever way a transaction ends,
-- each runner is either woken after it or is still polling.

create or replace function wake._microseconds(moment timestamptz) returns bigint
language sql stable
return (date_part('epoch', moment) * 1000000)::bigint;

create or replace function wake._quiet_period() returns bigint
language sql immutable
return 100000;

-- The microseconds that are left of the quiet period. One that ends too far ahead began before the clock went back.
create or replace function wake._quiet_left() returns bigint
language plpgsql as $$
declare
  left_over bigint := coalesce(pg_sequence_last_value('wake._quiet_until'), 0) - wake._microseconds(wake.now());
begin
  return case when left_over between 0 and wake._quiet_period() then left_over else 0 end;
end
$$;

-- The first key of this file's advisory locks. The second is 0 for the lock of silent writers.
create or replace function wake._waking_locks() returns int
language sql stable
return 'wake._quiet_until'::regclass::oid::int;

create or replace function wake._is_silent_now() returns boolean
language sql
return (pg_sequence_last_value('wake._silent_until') - wake._microseconds(wake.now())) >> 15 = 0;  -- 0 to 33 ms ahead

-- Joins the silent writers, if there are any. The time is read again once the lock is held.
create or replace function wake._joins_the_silent() returns boolean
language sql
return wake._is_silent_now() and pg_try_advisory_xact_lock_shared(wake._waking_locks(), 0) and wake._is_silent_now();

-- The id of the current subtransaction, whose rollback would undo a NOTIFY. Only a row that it writes shows that id.
create or replace function wake._own_subtransaction() returns bigint
language plpgsql set enable_seqscan = off as $$
declare
  top bigint := pg_current_xact_id()::text::bigint;
  written record;
begin
  insert into wake._notifiers default values returning xmin::text::bigint as low_bits, ctid as address into written;
  delete from wake._notifiers where ctid = written.address;
  return top + ((written.low_bits - top) & 4294967295);
end
$$;

-- A restored sequence may hold an id that this server has not reached, and asking about that would raise an error.
create or replace function wake._has_committed(transaction_id bigint) returns boolean
language sql
return transaction_id > 0 and case when transaction_id::text::xid8 < pg_snapshot_xmax(pg_current_snapshot())
                                   then pg_xact_status(transaction_id::text::xid8) = 'committed' end;

-- Takes a writer's part in the three steps above, and returns whether it may be silent.
create or replace function wake._may_stay_silent() returns boolean
language plpgsql as $$
declare
  -- The key changes each second, so that one long transaction does not make all later ones look crowded.
  is_alone boolean := pg_try_advisory_xact_lock(wake._waking_locks(), ceil(date_part('second', wake.now()))::int + 1);
  left_over bigint;
  ends_at bigint;
  ignored bigint;
begin
  if is_alone and wake._quiet_left() = 0 then
    return false;
  elsif not pg_try_advisory_xact_lock_shared(wake._waking_locks(), 0) then
    return false;  -- a runner is deciding to sleep at this very moment
  end if;

  left_over := wake._quiet_left();
  if left_over = 0 then
    ignored := setval('wake._quiet_notifier', 0);  -- runners may have gone to sleep since that one woke them
  end if;
  if not is_alone then
    ends_at := setval('wake._quiet_until', wake._microseconds(wake.now()) + wake._quiet_period());
  end if;
  if left_over > 0 and wake._has_committed(pg_sequence_last_value('wake._quiet_notifier')) then
    if not is_alone then
      ignored := setval('wake._silent_until', ends_at - wake._quiet_period() * 3 / 4);
    end if;
    return true;
  elsif is_alone then
    ignored := setval('wake._quiet_notifier', wake._own_subtransaction());
  end if;
  return false;
end
$$;

-- Sees to it that runners scan once this transaction has committed. Only its first call has anything to do.
-- Assignments take the place of PERFORM here, which would start a whole query.
create or replace function wake._wake_runners() returns void
language plpgsql as $$
declare
  wanted text := lower(nullif(current_setting('wake.notify', true), ''));
  ignored text;
begin
  if current_setting('wake.has_woken', true) = 'on' or wanted in ('off', 'false', 'no', '0') then
    return;
  elsif wanted not in ('on', 'true', 'yes', '1') then
    perform wake._refuse(format('wake.notify %s is not known', wake._quote(wanted)), 'Set it to on or off.');
  end if;
  ignored := set_config('wake.has_woken', 'on', true);
  if not wake._may_stay_silent() then
    ignored := pg_notify('wake', '');
  end if;
end
$$;

-- How long a runner can rely on NOTIFY. Ask this before looking for work: a silent writer that it does not see has
-- then either committed, or will be seen by a later call.
create or replace function wake._longest_sleep() returns interval
language plpgsql as $$
begin
  if wake._quiet_left() = 0 and pg_try_advisory_xact_lock(wake._waking_locks(), 0) then
    if wake._quiet_left() = 0 then
      raise no_data_found;  -- only a rollback lets go of the lock before the transaction ends
    end if;
  end if;
  return interval '25 milliseconds';
exception when no_data_found then
  return interval '24 hours';
end
$$;
