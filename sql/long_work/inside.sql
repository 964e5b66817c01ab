-- What a SQL job can say about its own run: wake.snooze, wake.give_up, wake.skip_run, wake.continue_from,
-- wake.set_result and wake.set_progress. And what it can ask: wake.last_checkpoint and wake.args.

-- Any session can set wake.run_id. So this is all NULL unless that run is live, and the caller may act as its owner.
create or replace function wake._current_run() returns wake._leases
language plpgsql stable security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
  named bigint := substring(current_setting('wake.run_id', true) from '^[0-9]{1,18}$')::bigint;
begin
  return (select l from wake._leases l where l.run_id = named and wake._is_member(wake._caller(), l.owner));
end
$$;

-- The same, for a call that makes sense only in a SQL job, and perhaps only in its transaction.
create or replace function wake._own_run(called text, needs_transaction boolean) returns wake._leases
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  lease wake._leases := wake._current_run();
begin
  if lease.args is null then
    raise exception '% works only inside a SQL job', called using errcode = 'object_not_in_prerequisite_state',
      hint = case when current_setting('wake.run_id', true) <> ''
                  then 'The run must be live, and the current role must be able to SET ROLE to its owner.'
                  else 'Put it in the command of wake.enqueue or wake.schedule.' end;
  elsif needs_transaction and (current_setting('wake.transaction', true) = 'off'
                               or current_setting('transaction_read_only')::boolean) then
    raise exception '% needs the job''s own transaction, in which it can write', called
      using errcode = 'object_not_in_prerequisite_state',
            hint = 'Move whatever commits, is read only or cannot run in a transaction to another job.';
  end if;
  return lease;
end
$$;

-- Stops the command, with an ending for the runner to report. "exception when others" does not catch this SQLSTATE.
create or replace function wake._stop_run(message text, ending jsonb) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  raise assert_failure using message = message, schema = 'wake', detail = ending;
end
$$;

create or replace function wake._checked_reason(reason text) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if coalesce(reason, '') = '' then
    perform wake._refuse('the reason is empty', 'Say why, for those who read the run later.');
  end if;
  return left(reason, 4000);
end
$$;

create or replace function wake.snooze(delay interval, give_up_after interval default null) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  perform wake._own_run('wake.snooze', false);
  perform wake._stop_run('the job snoozes',
                         wake._resumption('snoozed', null, delay, give_up_after) || '{"status": "snoozed"}');
end
$$;
comment on function wake.snooze is
  'In a SQL job: stops and rolls back. The job runs again after the delay, with no retry spent.';

create or replace function wake.give_up(reason text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  perform wake._own_run('wake.give_up', false);
  perform wake._stop_run('the job gives up',
                         jsonb_build_object('status', 'failed', 'reason', wake._checked_reason(reason)));
end
$$;
comment on function wake.give_up is 'In a SQL job: stops and rolls back. The run fails, and gets no retry.';

create or replace function wake.skip_run(reason text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  perform wake._own_run('wake.skip_run', false);
  perform wake._stop_run('the job skips this run',
                         jsonb_build_object('status', 'skipped', 'reason', wake._checked_reason(reason)));
end
$$;
comment on function wake.skip_run is
  'In a SQL job: stops and rolls back, since there is nothing to do. The steps that need its success are skipped too.';

create or replace function wake._add_to_ending(run_id bigint, part jsonb) returns void
language plpgsql as $$
begin
  insert into wake._endings as e values (run_id, part)
  on conflict on constraint _endings_pkey do update set ending = e.ending || excluded.ending;
end
$$;

create or replace function wake.continue_from(checkpoint jsonb, delay interval default '0') returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform wake._add_to_ending((wake._own_run('wake.continue_from', true)).run_id,
                              wake._resumption('continued', checkpoint, delay, null));
end
$$;
comment on function wake.continue_from is
  'In a SQL job: the command commits together with this checkpoint, and the job runs again after the delay.';

create or replace function wake.set_result(value jsonb) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  run_id bigint := (wake._own_run('wake.set_result', true)).run_id;
begin
  perform wake._check_size(octet_length(value::text), 'result');
  perform wake._add_to_ending(run_id, jsonb_build_object('result', value));
end
$$;
comment on function wake.set_result is 'In a SQL job: the result of its occurrence, if that succeeds.';

-- A job may call this for each row. So it does its work only when the share has moved by a thousandth.
create or replace function wake.set_progress(done float8, total float8) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  share constant float8 := wake._share_done(done, total);
  millionths constant int := round(share * 1000000);
  mark constant text := concat(current_setting('wake.run_id', true), ' ', millionths / 1000);
  run_id bigint;
  earlier int[];
begin
  if mark = current_setting('wake.progress', true) then
    return;
  end if;
  run_id := (wake._own_run('wake.set_progress', false)).run_id;
  earlier := array(select wake._millionths_shown(pg_backend_pid()));
  perform set_config('wake.progress', mark, true), pg_try_advisory_lock_shared(wake._progress_locks(), millionths);
  perform pg_advisory_unlock_shared(wake._progress_locks(), shown) from unnest(earlier) shown;
  if current_setting('wake.transaction', true) is distinct from 'off'
     and not current_setting('transaction_read_only')::boolean then
    perform wake._add_to_ending(run_id, jsonb_build_object('done', share));  -- in case it continues
  end if;
end
$$;
comment on function wake.set_progress is
  'In a SQL job: says how much of its work is done. wake.job_status shows that at once, with an eta.';

create or replace function wake.last_checkpoint() returns jsonb
language plpgsql stable security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
  lease wake._leases := wake._current_run();
begin
  return (select p.checkpoint from wake._progress p where p.job_id = lease.job_id and p.slot = lease.scheduled_for);
end
$$;
comment on function wake.last_checkpoint is
  'In a SQL job: the last checkpoint that an earlier run of this occurrence has saved. Otherwise NULL.';

create or replace function wake.args() returns jsonb
language sql stable
return (wake._current_run()).args;
comment on function wake.args is 'In a SQL job: the args with which the run was claimed. NULL outside a job.';
