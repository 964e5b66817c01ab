-- wake.job_status: every job at a glance, narrow enough for a terminal.

create or replace view wake.job_status as
select j.id as job_id, j.name, j.schedule,
       case when j.status = 'running' then 'running'
            when wake._is_stranded(j) then 'invalid'
            when j.status <> 'pending' then j.status
            when not j.enabled then 'disabled'
            when wake._state(j) = 'waiting' and (wake._waits_for_steps(j) or j.dedupe_key is not null)
                 and wake._is_held(j) then 'waiting'
            when j.execute_at <= clock.moment and (coming.start > clock.moment) is not true then 'due'
            when wake._state(j) = 'resuming' then coalesce(wake._resuming_state(j, clock.moment),
              case when coming.start > clock.moment then 'waiting' else 'due' end)
            when j._schedule_error is not null then 'invalid'
            when wake._is_at_rest(j) then 'ended'
            when isfinite(coming.start) is not true
              then case when coming.start is null and isfinite(j.next_due_at) then 'ended'
                        when wake._is_linked(j) and not wake._needs_a_time(j) then 'waiting' else 'unscheduled' end
            when wake._state(j) = 'retrying' then 'retrying'
            when coming.start <= clock.moment then 'due'
            else 'waiting' end as state,
       case when j.enabled and (j.status = 'pending' or (j.status = 'running' and j.schedule is not null))
                 and isfinite(coming.start) and not wake._is_open_gate(j)
                 and not exists (select from wake.settings where paused)
                 and (j.queue not in (select name from wake.queues where paused) or j.kind = 'wake.alert'
                      or wake._is_delivery(j.id)) then coming.start end as next_run_at,
       recent.last_runs, recent.usual_duration, headway.progress, headway.eta
from wake.jobs j
cross join (select wake.now() as moment) clock
cross join lateral (select case when wake._is_plain(j) then wake._next_start(j)
                                else wake._next_start(wake._as_planned(j, clock.moment)) end offset 0) own (start)
left join wake.queues q on q.name = j.queue and q.open_during is not null and j.kind not in ('wake.alert', 'wake.gate')
cross join lateral (select case when q.name is null or isfinite(own.start) is not true then own.start
                                when j.execute_at is not null and wake._is_delivery(j.id) then own.start
                                else wake._start_in(q, own.start, clock.moment) end offset 0) coming (start)
left join lateral (select * from wake._headway(j, clock.moment)
                   where j.status = 'running' or (j._is_long and j._phase is not null) or wake._is_batch_job(j)
                   offset 0) headway on true
left join lateral (
  select string_agg(wake._mark(run.status), '' order by run.id) as last_runs,
         date_trunc('milliseconds', percentile_disc(0.5) within group (order by run.duration)) as usual_duration
  from (select h.id,
               -- A parent's run has not done its work if the occurrence has ended without its children.
               case when j._is_long and (j._occurrence is distinct from h.scheduled_for or wake._waits_for_steps(j))
                         and (select p.awaits_children and p.spawned_in = h.id from wake._progress p
                              where p.job_id = j.id and p.slot = h.scheduled_for) then 'failed'
                    else h.status end as status,
               case when h.status = 'succeeded' and isfinite(h.started_at) and isfinite(h.finished_at)
                    then h.finished_at - h.started_at end as duration
        from wake._latest_runs(j.id, 10) h) run) recent on true;
