-- A runner tries the logins of the owners whose SQL jobs it serves, so that a bad one shows before a job fails on it.

-- The owners of the SQL jobs that are still to run in these queues. That takes a pass over the table. Given the
-- highest_id and asked_at of an earlier answer, it looks only at the jobs that were added or edited since.
create or replace function wake.sql_owners(queues text[], after_id bigint, since timestamptz,
  out owners name[], out highest_id bigint, out asked_at timestamptz)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  edited bigint[];
begin
  asked_at := wake.now();
  highest_id := coalesce((select max(id) from wake.jobs where id < 9000000000000000000), 0);
  if highest_id - 1000 > after_id and not exists (select from wake._waiting w where w.kind = 'sql') then
    owners := array[]::name[];  -- there are many new jobs, and all are of other kinds
    return;
  elsif after_id is null then
    owners := array(select distinct owner from wake.jobs
                    where kind = 'sql' and enabled and not wake._is_finished(status)
                      and (queues is null or queue = any(queues)));
    return;
  end if;

  -- An event may commit a little after its time.
  edited := array(select job_id from wake.events
                  where at between since - interval '10 seconds' and asked_at and event in ('changed', 'resumed'));
  owners := array(select distinct owner
                  from (select * from wake.jobs where id > after_id and id <= highest_id
                        union all select * from wake.jobs where id = any(edited)) job
                  where kind = 'sql' and enabled and not wake._is_finished(status)
                    and (queues is null or queue = any(queues)));
end
$$;
call wake._pin_plans('sql_owners');
comment on function wake.sql_owners is
  'For runners: the owners of the SQL jobs that are still to run, whose logins are worth trying.';

create or replace function wake.note_logins(runner text, owners name[], errors text[]) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
begin
  perform wake._check_label(runner, 'runner', 500);
  delete from wake._failed_logins f where f.runner = runner collate "default" and f.owner = any(owners);
  insert into wake._failed_logins
  select runner, tried.owner, left(tried.error, 1000) from unnest(owners, errors) tried (owner, error)
  where tried.error is not null
  on conflict do nothing;
end
$$;
comment on function wake.note_logins is
  'For runners: records whose logins have failed, for wake.problems. An error of NULL means that it worked.';
