-- An index with which a scan need not visit every queue, and a mark on a pass that another has overtaken.
-- It can be applied twice, because a schema-only copy may have lost the record of it.

select wake._lock_for_upgrade(tables_change => true);

-- sql/flows/passes.sql explains it.
alter table wake._passes add if not exists is_overtaken boolean not null default false;

do $$
begin
  if to_regclass('wake.jobs_across_queues') is not null then
    return;
  end if;

  -- This is jobs_second_lane without the queue. The priority is negated, so the planner never takes one for the other.
  create index jobs_across_queues on wake.jobs (
      kind, (-priority::bigint),
      coalesce(_retry_at, least(
        case when _schedule_error is null and (schedule is not null or execute_at is null)
             then case when _delay is null then next_due_at
                       else (next_due_at at time zone 'UTC' + _delay) at time zone 'UTC' end end,
        case when _backfill_left > 0 then updated_at end)),
      id)
    where enabled and status = 'pending' and _run_id is null;
  alter type wake._route rename attribute only_id to until_id;
end
$$;
