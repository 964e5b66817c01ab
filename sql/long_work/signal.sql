-- wake.signal, which a gate waits for. A signal is kept in wake._signals, and engine/gates.sql takes it from there.

create or replace function wake._refuse_signal(gate wake.jobs, reason text, hint text) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  raise exception 'gate % cannot take this signal, since %', wake._label(gate), reason
    using errcode = 'object_not_in_prerequisite_state', hint = hint;
end
$$;

-- Whether a signal for this slot counts. It does not if the gate has closed, and it is refused if it comes too early.
create or replace function wake._takes_signal(gate wake.jobs, slot timestamptz) returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  node wake._pass_steps := wake._pass_step(gate.id);
  is_open boolean := (gate._phase <> 'in_pass') is true;
  is_to_come boolean := not is_open and gate.after is not null and (node.state <> 'ended') is true;
  -- The slot that it is open for, waits for in the live pass, or was last open for.
  own_slot timestamptz := coalesce(gate._occurrence, (wake._pass_of(gate.id)).slot,
                                   (select r.scheduled_for from wake._latest_runs(gate.id, 1) r));
  has_signal boolean := exists (select from wake._signals s
                                where s.job_id = gate.id and (s.slot = own_slot) is not false);
begin
  if slot <> own_slot and (is_open or wake._recurs(gate)) then
    perform wake._refuse_signal(gate, format('it is for %s', wake._exact_time(slot)),
      format('Its latest slot is %s. Give that one, if it is the one that you mean.', wake._exact_time(own_slot)));
  elsif has_signal or is_open or not wake._recurs(gate) then
    -- A pause keeps scans from timing it out.
    return not has_signal and not wake._is_finished(gate.status)
       and ((wake._progress_of(gate)).snoozed_since + wake._elapsed(gate.timeout) <= wake.now()) is not true;
  elsif is_to_come and slot is null then
    perform wake._refuse_signal(gate, 'it is not open yet',
      format('To signal ahead for the pass that is under way, give scheduled_for => %L.', wake._exact_time(own_slot)));
  elsif own_slot is null or node.outcome = 'skipped' then
    perform wake._refuse_signal(gate, 'it is not open', format('To see when it opens: select wake.why(%s);', gate.id));
  end if;
  return is_to_come;
end
$$;

-- Has a gate that is due opened, closed or timed out now, as the next scan would. Returns it as it then is.
create or replace function wake._served(gate wake.jobs) returns wake.jobs
language plpgsql as $$
declare
  moment timestamptz := wake.now();
begin
  if gate.enabled and gate.status = 'pending' and wake._next_start(gate) <= moment and not wake._is_held(gate) then
    perform wake._run_gates(array[gate.id], moment, wake._caller());
    return (select j from wake.jobs j where j.id = gate.id);
  end if;
  return gate;
end
$$;

create or replace function wake._signal(job_id bigint, result jsonb, error text, slot timestamptz) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  gate wake.jobs := wake._lock_for_caller(job_id);
  was_open constant boolean := wake._is_open_gate(gate);
begin
  if gate.kind <> 'wake.gate' then
    perform wake._refuse(format('job %s is not a gate', wake._label(gate)),
      'Only a job of the kind wake.gate takes a signal. To run a job now, use wake.requeue.');
  elsif result is not null and error is not null then
    perform wake._refuse('a signal has both a result and an error', 'Give a result to approve, or an error to reject.');
  end if;
  perform wake._check_size(octet_length(result::text), 'result'), wake._checked_reason(coalesce(error, 'none'));

  gate := wake._served(gate);
  if (was_open and not wake._is_open_gate(gate) and slot is null) or not wake._takes_signal(gate, slot) then
    return false;
  end if;
  slot := case when wake._recurs(gate) then coalesce(slot, gate._occurrence) end;
  insert into wake._signals values (gate.id, slot, result, wake._clip(error))
  on conflict on constraint _signals_pkey do update set slot = excluded.slot, result = excluded.result,
                                                        error = excluded.error;
  perform wake._user_event(gate, 'signalled', concat(
    case when error is null then 'approved' else 'rejected with ' || wake._first_line(error) end,
    ', for ' || wake._utc(slot)));

  gate._is_long := true;
  gate._retry_at := case when gate._retry_at is not null then least(gate._retry_at, wake.now()) end;
  perform wake._served(gate);
  if exists (select from wake._signals s where s.job_id = gate.id) then
    perform wake._update_job(gate);  -- a later scan takes the signal
    if not gate.enabled then
      raise notice 'gate % is paused, so it takes this signal only once it is resumed', wake._label(gate)
        using hint = format('To do that now: select wake.resume(%s);', gate.id);
    end if;
  end if;
  return true;
end
$$;
call wake._pin_plans('_signal');

create or replace function wake.signal(job text, result jsonb default null, error text default null,
  scheduled_for timestamptz default null)
returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  job_id bigint := wake._job_id(job);
begin
  perform from wake.jobs j where j.id = job_id for no key update;  -- as the caller, who needs the right to update it
  return found and wake._signal(job_id, result, error, scheduled_for);
end
$$;
comment on function wake.signal(text, jsonb, text, timestamptz) is
  'Lets a gate succeed with a result, or fail with an error. False if it has had a signal already, or has timed out.';

create or replace function wake.signal(job bigint, result jsonb default null, error text default null,
  scheduled_for timestamptz default null)
returns boolean
language sql
return wake.signal(job::text, result, error, scheduled_for);
comment on function wake.signal(bigint, jsonb, text, timestamptz) is 'Signals a gate, by id.';
