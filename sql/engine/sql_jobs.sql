-- What a runner calls on a SQL job's own connection, and so as the job's owner.

-- Keeps the job's success as a report, which the next scan turns into history. Ending runs there, in batches, is faster
-- than ending each in its own transaction, and it works at any isolation level.
-- A COMMIT follows in the same message, and only an error can stop it.
create or replace function wake._succeed(run_id bigint, output text) returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan
set enable_seqscan = off as $$
declare
  report wake._results := wake._own_report(run_id, output);
begin
  if not wake._keep_report(report, wake._caller()) then
    raise exception 'run % is no longer live, so its work is rolled back', run_id using errcode = 'WK002';
  end if;
  return report.status;
end
$$;

-- A transaction that wrote before it became read only does try to record its success, fails, and so cannot commit.
create or replace function wake.succeed(run_id bigint, output text default null) returns text
language sql
return case when current_setting('transaction_read_only')::boolean and pg_current_xact_id_if_assigned() is null
            then null else wake._succeed(run_id, output) end;
comment on function wake.succeed is
  'For runners: records a SQL job''s success in its own transaction, and returns its status. NULL if read only.';

create or replace function wake._command_hash(command text) returns bytea
language sql stable
return sha256(convert_to(command, getdatabaseencoding()));

create or replace function wake.remember_no_transaction(run_id bigint) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  insert into wake._no_transaction
  select j.id, wake._command_hash(j.command)
  from wake._leases l join wake.jobs j on j.id = l.job_id
  where l.run_id = remember_no_transaction.run_id and wake._may_report(wake._caller(), l.owner)
    -- If the command was edited during the run, the refusal was of another one.
    and not exists (select from wake.events e
                    where e.job_id = j.id and e.at >= l.started_at and e.event = 'changed' and e.detail ~ 'command')
  on conflict (job_id) do update set command_hash = excluded.command_hash;
end
$$;
comment on function wake.remember_no_transaction is
  'For runners: notes that the server has refused to run this live run''s command in a transaction.';

create or replace function wake.needs_no_transaction(job_id bigint, command text) returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return exists (select from wake._no_transaction n
                 where n.job_id = needs_no_transaction.job_id and n.command_hash = wake._command_hash(command));
end
$$;
comment on function wake.needs_no_transaction is
  'For runners: whether the server is known to refuse this command of this job in a transaction.';

-- The command needs no transaction, commits, or uses an enum's new value.
create or replace function wake.refusal_codes() returns text[]
language sql immutable
return '{25001,2D000,55P04}'::text[];
comment on function wake.refusal_codes is
  'For runners: the SQLSTATEs with which the server refuses a command only because it is in a transaction.';
