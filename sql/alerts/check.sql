-- An alert's check. No scan hands an alert out: a runner asks for the check in a transaction of its own, so that its
-- cost or its failure touches no claim. A check is recorded as a run, and delivers its news through a one-off.

-- A time for execute_at that puts a delivery ahead of every job that waits, and within a sweep that began at due_by.
create or replace function wake._ahead_of_all(due_by timestamptz) returns timestamptz
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  moment timestamptz := wake.now();
begin
  return least(moment, due_by, (
    select min(since) - interval '1 microsecond'
    from wake._front(wake._waiting_routes(null, null), moment, moment, null, 1)
    where rank = wake._first_lane() and since > '0001-01-02 00:00+00'));
end
$$;
call wake._pin_plans('_ahead_of_all');

-- Has a message delivered, and returns the delivery's id. An earlier delivery that has not succeeded is used again.
-- So a receiver that is down makes one failing job, not one for each check.
-- A message that is sent again unchanged keeps its idempotency key, unless it is a new test.
create or replace function wake._deliver(alert wake.jobs, message jsonb, earlier_id bigint, due_by timestamptz,
  is_test boolean)
returns bigint
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  delivery wake.jobs := wake._delivery(alert, message);
  at timestamptz := wake._ahead_of_all(due_by);
  -- The alert's owner chose this command, so the installer may write it in that owner's name.
  outer_mark text := wake._begin_own_write();
  delivery_id bigint;
begin
  perform wake._forget_keys(j) from wake.jobs j where j.id = earlier_id and (is_test or j.args <> delivery.args);
  update wake.jobs
  set (kind, command, args, queue, owner, timeout)
    = (delivery.kind, delivery.command, delivery.args, delivery.queue, delivery.owner, delivery.timeout)
  where id = earlier_id and status in ('pending', 'failed', 'cancelled')
  returning id into delivery_id;
  if not found then
    insert into wake.jobs (kind, command, args, queue, owner, timeout, max_retries, execute_at)
    values (delivery.kind, delivery.command, delivery.args, delivery.queue, delivery.owner, delivery.timeout,
            delivery.max_retries, at)
    returning id into delivery_id;
  end if;
  outer_mark := wake._end_own_write(outer_mark);
  update wake.jobs set execute_at = at where id = delivery_id and execute_at is null;  -- an ordinary requeue
  return delivery_id;
end
$$;

-- Returns what the check did, as its run's output.
create or replace function wake._check_for_news(alert wake.jobs, due_by timestamptz) returns text
language plpgsql set search_path = pg_catalog, pg_temp set jit = off set work_mem = '64MB' as $$
declare
  state wake._alerts;
  delivery wake.jobs;
  message jsonb;
begin
  if to_regrole(quote_ident(alert.owner)) is null or not wake._may_read(alert.owner) then
    raise exception 'the alert''s owner % may not read wake.jobs', wake._quote(alert.owner);
  end if;
  perform wake._remember_alert(alert);
  select * into state from wake._alerts where alert_id = alert.id for update;

  -- While a delivery is under way, the items must stay as it has them. Otherwise the lock keeps it from starting.
  select * into delivery from wake.jobs where id = state.delivery_id for no key update skip locked;
  if delivery.status = 'running' or (not found and exists (select from wake.jobs where id = state.delivery_id)) then
    return format('job %s is still delivering the last message', state.delivery_id);
  elsif delivery.status = 'succeeded' then
    update wake._alert_items set outcome = null where alert_id = alert.id and outcome is not null;
    delete from wake._alert_items where alert_id = alert.id and is_untold and problem in ('missed', 'gate_open');
    update wake._alert_items set is_untold = false, told_at = coalesce(delivery.last_succeeded_at, wake.now())
    where alert_id = alert.id and is_untold;
    state.delivery_id := null;
  end if;

  state := wake._gather_news(alert, state, wake.now());
  if state.muted_until is not null then
    -- What comes and goes during a mute is never told. What is still wrong at its end is news again.
    delete from wake._alert_items where alert_id = alert.id and not is_present and told_at is null;
    update wake._alert_items set is_untold = is_present
    where alert_id = alert.id and is_untold <> is_present and state.muted_until <= wake.now();
    state.muted_until := case when state.muted_until > wake.now() then state.muted_until end;
    perform wake._describe_items(alert.id, wake.now(), afresh => true) where state.muted_until is null;
  end if;
  message := case when state.muted_until is null then wake._news_message(alert) end;
  if message is not null then
    state.delivery_id := wake._deliver(alert, message, state.delivery_id, due_by, is_test => false);
  else
    delete from wake.jobs where id = state.delivery_id;  -- the alert is muted, or no longer covers its news
    state.delivery_id := null;
  end if;
  update wake._alerts
  set (delivery_id, events_since, events_seen, flooded, muted_until)
    = (state.delivery_id, state.events_since, state.events_seen, state.flooded, state.muted_until)
  where alert_id = alert.id;
  return coalesce('job ' || state.delivery_id || ' delivers the news',
                  'muted until ' || wake._utc(state.muted_until), 'no news');
end
$$;

-- The alerts that are due by a time, as if they stood in lanes of their own.
create or replace function wake._due_alerts(due_by timestamptz) returns table (id bigint, owner name, since timestamptz)
language sql stable
begin atomic
  select w.id, w.owner, greatest(least(w.execute_at, w.due_at), w.aside_until) from wake._waiting w
  where w.kind = 'wake.alert' and not w.is_held and greatest(least(w.execute_at, w.due_at), w.aside_until) <= due_by
    and least(w.execute_at, w.due_at) > '-infinity' and not exists (select from wake.settings where paused);
end;

-- Checks the alert that has been due for longest. False if none is due. A sweep checks each alert once at most.
create or replace function wake._check_next_alert(runner text, environment text, due_by timestamptz, only_owner text)
returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  moment timestamptz := wake.now();
  alert wake.jobs;
  run_id bigint;
  report wake._results;
begin
  select j.* into alert from wake._due_alerts(moment) due join wake.jobs j using (id)
  where (only_owner is null or due.owner = only_owner) and wake._next_start(j) <= moment
    and (due.since <= due_by or (j.last_executed_at >= due_by) is not true)
  order by due.since limit 1 for no key update of j skip locked;
  if not found then
    return false;
  end if;
  perform wake._check_environment((select s.environment from wake.settings s), environment), wake._mend_run_ids(),
          wake._release_kept_runs(array[alert.id]);
  set constraints all immediate;

  begin
    select c.run_id into run_id
    from wake._claim(array(select ctid from wake.jobs where id = alert.id), runner, '1 minute', null, moment) c;
  exception when others or assert_failure then
    perform wake._set_job_aside(alert.id, sqlstate, sqlerrm);
  end;
  if run_id is not null then
    begin
      report := wake._report(run_id, null, wake._check_for_news(alert, due_by));
    exception when others or query_canceled or assert_failure then
      report := wake._report(run_id, format('%s (SQLSTATE %s)', sqlerrm, sqlstate), null);
    end;
    perform wake._end_batch(array[report], null, runner, wait => false);
  end if;
  return true;
end
$$;

create or replace function wake.check_alerts(runner text, environment text, due_by timestamptz default null)
returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform wake._check_label(runner, 'runner', 500);
  return wake._check_next_alert(runner, environment, due_by, null);
end
$$;
comment on function wake.check_alerts is
  'For runners: checks the alert that has been due for longest. False if none is due.';

create or replace function wake.next_check_in() returns interval
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  moment timestamptz := wake.now();
begin
  return (select greatest(min(since), moment) - moment from wake._due_alerts('9999-12-31 00:00+00')
          having count(*) > 0);
end
$$;
call wake._pin_plans('next_check_in');
comment on function wake.next_check_in is
  'For runners: how long until an alert is due. NULL if there is none, or the scheduler is paused.';

-- How many deliveries stand at the very front of these routes. A runner with no worker free scans for just that many,
-- in the same statement. They are locked, so that no other runner takes them first and leaves it an ordinary job.
create or replace function wake.hold_deliveries(kinds text[], queues text[], due_by timestamptz) returns int
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  moment timestamptz := wake.now();
  deliveries bigint[] := array(select id from wake._alerts a, unnest(array[a.delivery_id, a.test_id]) id
                               where id is not null);
  routes wake._route[] := (wake._open_routes(kinds, queues, moment)).routes;
  job_id bigint;
  held int := 0;
begin
  for job_id in
    select id from wake._ready(routes, moment, least(moment, due_by), null, cardinality(deliveries))
  loop
    exit when job_id <> all(deliveries);
    perform from wake.jobs where id = job_id and status = 'pending' for no key update skip locked;
    held := held + found::int;
  end loop;
  return held;
end
$$;
call wake._pin_plans('hold_deliveries');
comment on function wake.hold_deliveries is
  'For runners: how many deliveries of alerts a scan in the same transaction would claim first.';
