-- One run of a batch job does one batch, and continues from the walk as its checkpoint. Or it gives way.

-- Whether there are replicas whose lag this role may not see.
create or replace function wake._cannot_see_lag() returns boolean
language sql stable
return exists (select from pg_catalog.pg_stat_replication where state is null);

-- Why the next batch must wait, or NULL. What only archives WAL replays nothing, and is no replica.
create or replace function wake._what_holds(plan wake._batch_plan) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  return coalesce(
    (select format('replica %s is %s seconds behind, which is more than max_lag', wake._quote(r.application_name),
                   round(extract(epoch from r.replay_lag), 1))
     from pg_stat_replication r where r.replay_lag > plan.max_lag and r.replay_lsn < r.sent_lsn
     order by r.replay_lag desc limit 1),
    case when plan.only_while is not null
              and wake._ask_under(plan.search_path, format(E'select 1 where (%s\n)', plan.only_while), null) is null
         then format('its only_while, %s, is not true', wake._quote(plan.only_while)) end);
end
$$;

-- The application's own check for a deadlock comes after deadlock_timeout. A batch has given way long before that.
create or replace function wake._longest_lock_wait(plan wake._batch_plan) returns text
language sql stable
return ceil(1000 * date_part('epoch', least(plan.batch_time / 4, current_setting('deadlock_timeout')::interval / 10)))
       ::bigint::text;

create or replace function wake._run_batch(command text, usual_path text) returns void
language plpgsql set search_path = pg_catalog, pg_temp set lock_timeout = 0 as $$
declare
  lease wake._leases := wake._own_run('a batch', true);
  plan wake._batch_plan := wake._batch_plan_of(command, lease.args);
  job wake.jobs;
  walk wake._walk;
  held_by text;
begin
  plan.search_path := coalesce(plan.search_path, usual_path);
  perform set_config('lock_timeout', wake._longest_lock_wait(plan), true);
  begin
    perform wake._lock_walk(lease.job_id);
  exception when lock_not_available or deadlock_detected then
    perform wake.snooze('1 second');  -- wake.require is at work
  end;
  job := (select j from wake.jobs j where j.id = lease.job_id);
  if wake._result_of_walk(job) is not null then
    perform wake.set_result(wake._result_of_walk(job));
    return;
  end if;
  walk := wake._walk_of(job);
  walk.size := coalesce(walk.size, 10);

  begin
    walk := wake._open_walk(plan, walk);
    if walk.last is null then
      walk := wake._begin_walk(walk);
    end if;
    walk.cannot_see_lag := plan.max_lag is not null and wake._cannot_see_lag();
    held_by := case when not walk.is_done then wake._what_holds(plan) end;
    if held_by is null and not walk.is_done then
      walk := wake._take_batch(plan, walk, fires_deferred => true);
    end if;
  exception
    when lock_not_available or deadlock_detected then
      held_by := 'another transaction has locked the table, or a row of the next batch';
      walk.size := greatest(walk.size / 2, 1);
    when invalid_transaction_termination or active_sql_transaction or feature_not_supported then
      raise exception '%', sqlerrm;  -- with that SQLSTATE, the job would be tried outside a transaction
  end;

  if walk.is_done then
    perform wake.set_result(wake._finish_walk(job.id, walk));
    return;
  end if;
  walk.held_by := held_by;
  walk.held_since := case when held_by is not null then coalesce(walk.held_since, wake.now()) end;
  -- The longer it has been held, the less often it looks. From five seconds on, no sweep waits for it.
  perform wake.continue_from(to_jsonb(walk), greatest(plan.sleep, case when held_by is not null then
    least(greatest(wake.now() - walk.held_since, '50 ms'), '10 seconds') end));
end
$$;
