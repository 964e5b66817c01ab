-- A reused run id would let a runner report for another's job. Logical replication copies rows but not sequences,
-- and a failover can lose claims that runners still hold.

create or replace view wake._run_ids as
select coalesce((select run_id from wake._leases where run_id > ended.id order by run_id desc limit 1), ended.id)
         as highest,
       exists (select from wake._crash_sentinel where _only_row) as has_not_crashed
from (select greatest((select id from wake.history order by id desc limit 1), 0) offset 0) ended (id);

create or replace function wake._run_ids_are_safe(highest bigint, has_not_crashed boolean) returns boolean
language sql
return has_not_crashed and highest <= coalesce(pg_sequence_last_value('wake.history_id_seq'), 0);

create or replace function wake._mend_run_ids() returns void
language plpgsql as $$
begin
  -- Go well clear of the ids that were lost, and of those that other scans are drawing.
  perform setval('wake.history_id_seq', greatest(highest, nextval('wake.history_id_seq')) + 1000000)
  from wake._run_ids where not wake._run_ids_are_safe(highest, has_not_crashed);
  if found and pg_try_advisory_xact_lock('wake._crash_sentinel'::regclass::oid::int, 0) then
    insert into wake._crash_sentinel default values on conflict do nothing;
  end if;
end
$$;
