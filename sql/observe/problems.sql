-- wake.problems: each finding with its reason, and a hint that can be pasted into psql or a shell.
-- A hint names a job by its id, so that users' text never becomes part of a statement.

create or replace function wake._database_problems() returns table (problem text, detail text, hint text)
language sql stable
begin atomic
  select 'paused', 'the scheduler is paused, so no job starts', 'update wake.settings set paused = false;'
  from wake.settings where paused
  union all
  select 'triggers_disabled',
         format('trigger %I of wake.%I %s, so edits miss their checks or effects', expected.name, expected.relation,
                case when t.oid is null then 'was dropped' else 'does not fire' end),
         case when t.oid is null then 'pgwake migrate'
              else format('alter table wake.%I enable trigger %I;', expected.relation, t.tgname) end
  from (select 'jobs', unnest(wake._trigger_names())
        union all values ('settings', 'd_new_work'::name), ('settings', 'c_environment'), ('queues', 'c_queue'),
                         ('_access', 'a_guard_access'),
                         ('blackouts', 'b_record_skips'), ('blackouts', 'c_blackout'), ('blackouts', 'd_replan')
       ) expected (relation, name)
  left join pg_trigger t on t.tgname = expected.name and t.tgrelid = to_regclass('wake.' || expected.relation)
  where t.oid is null or t.tgenabled not in ('O', 'A')
  union all
  -- An id near the end of the range was chosen by hand, and the sequence will never reach it.
  select 'sequence_behind', format('the next job would get id %s, but ids up to %s are in use', s.next_id, j.highest),
         'select setval(''wake.jobs_id_seq'', max(id)) from wake.jobs where id < 9e18;'
  from (select last_value::numeric + is_called::int as next_id from wake.jobs_id_seq) s,
       (select max(id) as highest from wake.jobs where id < 9000000000000000000) j
  where j.highest >= s.next_id
  union all
  select 'old_transaction', detail, hint from wake._old_transaction(wake.now())
  union all
  select 'cannot_prune', format('old rows of wake.%s are not being deleted: %s', p.relation, p.trouble),
         format('select tgname, tgconstrrelid::regclass from pg_trigger where tgrelid = %L::regclass;'
                ' -- index that key, or mend that trigger', 'wake.' || p.relation)
  from wake._pruning p
  where p.trouble is not null and p.rests_until > wake.now() - interval '1 hour';
end;

create or replace function wake._explain_schedule(problem text, job wake.jobs, moment timestamptz,
  out detail text, out hint text)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  edit constant text := 'update wake.jobs set %s where id = ' || job.id || ';';
  requeue constant text := format('select wake.requeue(%s);', job.id);
begin
  if problem = 'invalid_schedule' and (wake._try_slot(job.schedule, job.timezone, moment, null)).error is null then
    detail := job._schedule_error;
    hint := format(edit, 'starts_at = null, ends_at = null, spread = null') || ' -- or the values that you meant';
  elsif problem = 'invalid_schedule' then
    detail := (wake._try_slot(job.schedule, job.timezone, moment, null)).error;
    hint := format(edit, concat_ws(', ',
      case when (wake._try_slot(job.schedule, 'UTC', moment, null)).error is not null then 'schedule = ''@daily''' end,
      case when (wake._try_slot('@daily', job.timezone, moment, null)).error is not null then 'timezone = ''UTC''' end))
      || ' -- or the value that you meant';
  elsif problem = 'unscheduled' and wake._is_stranded(job) then
    detail := format('its status %s was written past the triggers, and keeps it from being scheduled',
                     wake._quote(job.status));
    -- Setting the status is a requeue. A recurring job should wait for its slot instead.
    hint := case when job.schedule is null then format(edit, 'status = ''pending''')
                 else format(edit, 'status = ''pending'', next_due_at = null')
                      || format(' select wake.cancel(%s);', job.id) end;
  elsif problem = 'unscheduled' and (wake._has_ended(job) or job._passed_over is not null) then
    detail := 'a write past the triggers has given it an earlier slot, which it would not run';
    hint := format('select wake.pause(%s), wake.resume(%1$s);', job.id);
  elsif problem = 'unscheduled' and isfinite(job.next_due_at) then
    detail := 'it waits for an infinite time, which was written past the triggers';
    hint := requeue;
  elsif problem = 'unscheduled' then
    detail := 'it was written past the triggers, so it has no next time, and no scan has adopted it';
    hint := 'select wake.adopt(100000);';
  elsif problem = 'clock_jump' then
    detail := format('it was last written at %s, so the clock has gone back, and it will wait too long',
                     wake._when(greatest(job.updated_at, job.last_executed_at), job.timezone, moment));
    hint := case when job.schedule is null then requeue else format(edit, 'next_due_at = null') end;
  elsif problem = 'always_skipped' then
    detail := format('its slots keep being skipped, because no scan takes them within its misfire_grace of %s',
                     job.misfire_grace);
    hint := format(edit, 'misfire = ''once''') || ' -- or raise misfire_grace';
  end if;
end
$$;

-- wake.retry resumes only the latest pass. A step that failed in an earlier one needs a whole pass for that slot.
create or replace function wake._how_to_try_again(job wake.jobs) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  dismiss constant text := format('select wake.dismiss(%s);', job.id);
  root wake.jobs;
  slot timestamptz;
  pass wake._passes;
  call text := format('select wake.retry(%s);', job.id);
begin
  if job._phase not in ('retrying', 'in_pass') or job.execute_at <= wake.now() then
    return format('select wake.why(%s); -- another attempt is under way, or is about to start', job.id);
  elsif job.after is not null and wake._recurs(job) and job._phase is null
     and coalesce((wake._pass_step(job.id)).outcome, 'none') <> 'failed' then
    root := (select j from wake._flow_jobs n join wake.jobs j on j.id = n.root_id where n.job_id = job.id);
    slot := wake._unfinished_slot(job);
    pass := wake._pass_of(job.id);
    if job.run_when <> 'failed' and (slot <> pass.slot or pass.is_overtaken) and root.schedule <> '@manual' then
      call := format('select wake.backfill(%s, %L, %L);', root.id, wake._utc(slot), wake._utc(slot + '1 second'));
    elsif pass.is_overtaken then
      return dismiss;
    else
      call := format('select wake.requeue(%s);', job.id);
    end if;
  end if;
  return format('%s -- once the cause is mended; or accept it: %s', call, dismiss);
end
$$;

-- The assignments that would let one more job start in a queue that has no room.
create or replace function wake._more_room(queue wake.queues, moment timestamptz) returns text
language sql stable
return (select case when room.reopens_at is null then 'max_running = max_running + 1'
                    when queue.max_starts < 1 then 'max_starts = null, starts_per = null'
                    when room.reopens_at = 'infinity' then 'open_during = null, timezone = default'
                    when queue.max_starts - room.free >= 1000000 then 'max_starts = null, starts_per = null'
                    else format('max_starts = max_starts + %s', 1 - room.free) end
        from wake._room_in(queue, moment) room);

-- blockers is what wake._blockers returns. Only the problem "blocked" needs it.
create or replace function wake._explain(problem text, job wake.jobs, moment timestamptz, blockers jsonb default null,
  out detail text, out hint text)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  run record;
  holder int;
  lock_wait record;
begin
  if problem = 'missing_owner' then
    detail := format('its owner %s is not a role', wake._quote(job.owner));
    hint := format('update wake.jobs set owner = current_user where id = %s;', job.id)
      || ' -- read its command first: it will run as you';
  elsif problem in ('queue_paused', 'blocked', 'broken_flow') then
    select * into detail, hint from wake._explain_flow(problem, job, blockers, moment);
  elsif problem = 'alert_paused' then
    detail := 'it is an alert, and tells nobody of anything while it is disabled';
    hint := format('select wake.resume(%s); -- and to keep it quiet for a while: select wake.mute(%1$s, ''2 hours'');',
                   job.id);
  elsif problem = 'no_runner' then
    detail := wake._unserved(job, moment);
    hint := wake._runner_command(job);
  elsif problem = 'cannot_run' and exists (select from wake._aside a where a.job_id = job.id) then
    detail := 'a trigger or a constraint keeps the scheduler from writing it, with '
      || (select wake._quote(a.error) from wake._aside a where a.job_id = job.id);
    hint := format('update wake.jobs set enabled = enabled where id = %s;', job.id)
      || ' -- to have it tried again at once, when the cause is mended';
  elsif problem = 'cannot_run' and job.status = 'running' then
    select format('its run has waited %s to start, since runner %s says %s', wake._span(l.started_at, moment),
                  wake._quote(l.runner), wake._first_line(l.waits_because))
    into detail from wake._leases l where l.run_id = job._run_id;
    hint := 'select usename, count(*) from pg_stat_activity group by 1; -- free connections, or raise the limit';
  elsif problem = 'cannot_run' and job.kind = 'wake.alert' then
    select * into detail, hint from wake._alert_obstacle(job, moment);
  elsif problem = 'cannot_run' then
    select * into detail, hint from wake._obstacle(job.kind, job.queue, job.owner, wake._worker(job), moment);
  elsif problem = 'gave_up' then  -- news for alerts, and not a problem of its own
    select format('it gave up, since %s', e.detail), format('select wake.why(%s);', job.id) into detail, hint
    from wake.events e where e.job_id = job.id and e.event = 'gave_up' order by e.at desc limit 1;
    detail := detail || coalesce('; its last failed run ended with ' || (
      select wake._first_line(r.error) from wake._latest_runs(job.id, 100) r where r.error is not null limit 1), '');
  elsif problem = 'overdue' and job.kind = 'wake.alert' then
    detail := format('it has waited for %s, because none of the live runners checks alerts',
                     wake._span(wake._next_start(job), moment));
    hint := wake._runner_command(job) || ' # of this version of pgwake, or a later one';
  elsif problem = 'interrupted' then
    detail := format('runners have stopped %s attempts of one occurrence before they could finish, last with %s',
                     job._hand_backs, wake._first_line(job.last_error));
    hint := wake._runner_command(job) || ' # with a --grace or a --max-time that is long enough for this job';
  elsif problem = 'failing' then
    detail := concat((select format('it delivers the messages of alert %s, and ', wake._label_of(a.alert_id))
                      from wake._alerts a where job.id in (a.delivery_id, a.test_id) limit 1),
                     case when wake._unfinished_slot(job) <> (select scheduled_for from wake._latest_runs(job.id, 1))
                               and job._phase is null
                          then format('it gave up the slot at %s with ', wake._when(
                                 wake._unfinished_slot(job), (wake._source_of_slots(job.id)).timezone, moment))
                          when (select r.status from wake._latest_runs(job.id, 1) r) in ('succeeded', 'continued')
                          then 'it gave up with ' else 'its last run failed with ' end,
                     wake._first_line(job.last_error));
    hint := wake._how_to_try_again(job);
  elsif problem = 'overdue' and wake._hold_up(job) is not null then
    detail := format('it has waited for %s, because %s', wake._span(wake._next_start(job), moment), wake._hold_up(job));
    hint := format('update wake.queues set %s where name = (select queue from wake.jobs where id = %s); '
                   '-- or let it wait',
                   wake._more_room((select q from wake.queues q where q.name = job.queue), moment), job.id);
  elsif problem = 'overdue' then
    holder := (select wake._holder(j.xmax) from wake.jobs j where j.id = job.id);
    detail := format('it has waited for %s, because %s', wake._span(wake._next_start(job), moment),
      coalesce('an open transaction of backend ' || holder || ' locks its row', 'its runners are not keeping up'));
    hint := coalesce('select pg_terminate_backend(' || holder || ');',
                     wake._runner_command(job) || ' # one more runner, or a higher --concurrency');
  elsif problem in ('stale', 'long_running') then
    select l.*, wake._holder(l.xmax) as holder into run
    from wake._leases l where l.run_id = job._run_id and l.job_id = job.id;
    if problem = 'stale' then
      detail := case when found then format('the lease of runner %s expired %s ago', wake._quote(run.runner),
                                            wake._span(run.expires_at, moment))
                     else 'it is marked as running, but has no live run' end || ', and no scan has recovered it';
      hint := 'select wake.recover(100000);';
    elsif run.expires_at > moment and (job._phase = 'stopping' or run.timeout is not null) then
      detail := format('its run has lasted %s, and goes on although it %s', wake._span(run.started_at, moment),
                       case when job._phase = 'stopping' then 'was cancelled' else 'is past its timeout' end);
      hint := format('select runner from wake.runs where id = %s;', run.run_id)
        || ' -- restart that runner, since nothing else ends a handler that does not stop';
    else
      detail := format('its run has lasted %s, which is %s', wake._span(run.started_at, moment),
                       case when run.timeout is null then 'unusually long' else 'past its timeout' end);
      hint := case when run.expires_at <= moment then format('select pg_cancel_backend(%s);', run.holder)
                   else format('select wake.cancel(%s);', job.id) end
        || ' -- or give it a timeout that allows for this';
      lock_wait := wake._lock_wait(job);
      detail := concat(detail, '; it ' || lock_wait.detail);
      hint := coalesce(lock_wait.hint, hint);
    end if;
  else
    select * into detail, hint from wake._explain_schedule(problem, job, moment);
  end if;
end
$$;

-- A problem lists 1000 of its jobs at most, and then counts the rest: one dead runner can strand a million.
create or replace function wake._problems()
returns table (job_id bigint, job_name text, problem text, detail text, hint text)
language plpgsql stable set search_path = pg_catalog, pg_temp set jit = off set work_mem = '64MB' as $$
#variable_conflict use_column
declare
  moment timestamptz := wake.now();
  job_groups wake._job_group[] := array(select g from wake._job_groups(null, moment) g);
begin
  return query
  with found as materialized (
    select *, case when problem = 'blocked' then wake._blockers() end as blockers
    from wake._findings(job_groups, null, moment, 1000)),
  problems (job_id, job_name, problem, detail, hint) as (
    select null::bigint, null, * from wake._database_problems()
    union all
    select j.id, j.name, f.problem, words.*
    from found f, unnest(f.listed) listed (id),
         lateral (select job.id, job.name, job from wake.jobs job where job.id = listed.id offset 0) j,
         wake._explain(f.problem, j.job, moment, f.blockers) words
    union all
    select null, null, problem, format('at least %s more jobs have this problem', jobs - 1000),
           'select * from wake.problems; -- again, once those listed are mended'
    from found where jobs > 1000)
  select * from problems order by array_position(wake._problem_codes(), problem), job_id;
end
$$;

create or replace view wake.problems as select * from wake._problems();
