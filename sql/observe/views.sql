-- Runs and the queue, for reading.

-- A SQL job may commit its success as a report, which becomes history a moment later. Whoever sees the job's effects
-- must see that success too. It calls no function, so that a grant on wake.runs is enough to read that view.
create or replace view wake._committed as
select run_id, finished_at, output, status, ending from wake._results where status in ('succeeded', 'continued');

-- The name is the expression of the index history_by_name, which hides the column's statistics from the planner.
-- Knowing that a job has many runs, it would look for the last ten by walking back through everybody's.
create or replace view wake.runs as
select h.id, h.job_id, h.job_name || '' as job_name, h.cause, h.scheduled_for, h.attempt, h.runner, h.status,
       h.started_at, h.finished_at, h.output, h.error,
       case when isfinite(h.started_at) and isfinite(h.finished_at) then h.finished_at - h.started_at end as duration,
       h.result, null::int as pid
from wake.history h
union all
select l.run_id, l.job_id, l.job_name, l.cause, l.scheduled_for, l.attempt, l.runner,
       coalesce((select c.status from wake._committed c where c.run_id = l.run_id),
                case when l.outlives_job
                          or exists (select from wake.jobs j where j.id = l.job_id and j._run_id = l.run_id)
                     then 'running' else 'cancelled' end),
       l.started_at, (select c.finished_at from wake._committed c where c.run_id = l.run_id),
       coalesce((select c.output from wake._committed c where c.run_id = l.run_id), l.output), null,
       (select c.finished_at - l.started_at from wake._committed c where c.run_id = l.run_id),
       (select nullif(c.ending -> 'result', 'null') from wake._committed c
        where c.run_id = l.run_id and c.status = 'succeeded'),
       (select b.pid from wake._backends b where b.run_id = l.run_id)
from wake._leases l;

-- It has the installer's rights, so that a grant on the view wake.due needs no grant on the tables.
create or replace function wake._due()
returns table (job_id bigint, name text, kind text, queue text, cause text, due_at timestamptz, lane int)
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_column
declare
  moment timestamptz := wake.now();
  lanes record := wake._open_routes(null, null, moment);
begin
  return query
  with due as materialized (
    select j.id, j.name, j.kind, j.queue, wake._next_cause(j, moment) as cause, ready.since as due_at,
           case when ready.rank = wake._first_lane() then 1 else 2 end as lane,
           case when j.schedule is not null and j._phase is null then wake._slot_that_is_due(j, moment) end as due_slot,
           j._backfill_left > 0 as is_backfilling, ready.ordinality as place
    from wake._ready(lanes.routes, moment, moment, null, null) with ordinality ready
    join wake.jobs j using (id)),
  without_a_run as (
    select unnest(alike.ids) as id
    from (select due_slot, array_agg(id) as ids
          from due where cause = 'schedule' and (due_slot).slot is not null group by 1) alike
    where (wake._plan_claim(due_slot, moment, 0)).serves is null),
  with_a_run as (
    select id, name, kind, queue, case when skipped.id is null then cause else 'backfill' end as cause, due_at, lane,
           place
    from due left join without_a_run skipped using (id) where skipped.id is null or is_backfilling)
  select id, name, kind, queue, cause, due_at, lane from with_a_run
  where lanes.limited is null or id in (
    select unnest(wake._jobs_that_fit(array(select id from with_a_run order by place), lanes.limited, null, null,
                                      moment)))
  order by place;
end
$$;

create or replace view wake.due as select * from wake._due();
