-- Runs and the queue, for reading.

create or replace view wake.runs as
select id, job_id, job_name, cause, scheduled_for, attempt, runner, status, started_at, finished_at, output, error
from wake.history
union all
select l.run_id, l.job_id, l.job_name, l.cause, l.scheduled_for, l.attempt, l.runner,
       case when l.outlives_job or exists (select from wake.jobs j where j.id = l.job_id) then 'running'
            else 'cancelled' end,
       l.started_at, null, null, null
from wake._leases l;

create or replace function wake._due()
returns table (job_id bigint, name text, kind text, queue text, cause text, due_at timestamptz, lane int)
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_column
declare
  moment timestamptz := wake.now();
begin
  return query
  with due as materialized (
    select j.id, j.name, j.kind, j.queue, wake._cause(j.execute_at, j._recovering, j._retry_at, moment) as cause,
           case when j.execute_at <= moment then j.execute_at else w.due_at end as due_at,
           case when j.execute_at <= moment then 1 else 2 end as lane,
           j.schedule, j.timezone, j.misfire, j.misfire_grace
    from wake._waiting w join wake.jobs j using (id)
    where (w.execute_at <= moment or (w.due_at <= moment and isfinite(w.due_at)
                                      and not (w._recovering and w.execute_at is not null)))
      and not exists (select from wake.settings where paused)),
  without_a_run as (
    select unnest(alike.ids) as id
    from (select schedule, timezone, due_at, misfire, misfire_grace, array_agg(id) as ids
          from due where cause = 'schedule' and schedule is not null group by 1, 2, 3, 4, 5) alike
    where (wake._plan_slot(schedule, timezone, due_at, misfire, misfire_grace, moment)).serves is null)
  select id, name, kind, queue, cause, due_at, lane from due
  where not exists (select from without_a_run where without_a_run.id = due.id)
  order by lane, due_at, id;
end
$$;

create or replace view wake.due as select * from wake._due();
