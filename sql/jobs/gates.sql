-- A gate is a job of the kind wake.gate. It has no command, and waits for a signal until its timeout.
-- This file has the values that its row may have. engine/gates.sql opens and closes it.

create or replace function wake._is_open_gate(job wake.jobs) returns boolean
language sql immutable parallel safe
return job.kind = 'wake.gate' and job._phase is not distinct from 'snoozed';

create or replace function wake._checked_gate(job wake.jobs, old wake.jobs) returns wake.jobs
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if job.kind <> old.kind and old._phase <> 'in_pass' then
    raise exception 'job % cannot % while its work is under way', wake._label(old),
      case when old.kind = 'wake.gate' then 'stop being a gate' else 'become a gate' end
      using errcode = 'object_not_in_prerequisite_state',
            hint = format('Let that end, or end it: select wake.cancel(%s);', old.id);
  elsif job.kind <> 'wake.gate' then
    return job;
  elsif job.timeout is null and (job.kind, job.timeout) is distinct from (old.kind, old.timeout) then
    perform wake._refuse('a gate needs a timeout', 'Say how long it may wait, as in timeout => ''12 hours''.');
  elsif job.command is not null and (job.kind, job.command) is distinct from (old.kind, old.command) then
    perform wake._refuse('a gate has no command', 'Leave it out, and give it to a step that follows the gate.');
  elsif wake._is_open_gate(job) and job.timeout is distinct from old.timeout then
    job._retry_at := least(job._retry_at, wake.now());  -- so that the next scan works out its deadline again
  end if;
  return job;
end
$$;
