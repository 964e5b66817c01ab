-- What the engine stores to wake runners sparingly, to keep alerts true, and to recognise copies and renamed jobs.
-- It can be applied twice, because a schema-only copy may have lost the record of it.

select wake._lock_for_upgrade(tables_change => true);

-- An earlier runner records a SQL job's success through routines that are about to change, so it must have no such run
-- under way. Such a runner has declared its poll, or has a session under its usual name.
do $$
declare
  busy text := (
    select string_agg(distinct to_json(l.runner)::text, ', ')
    from wake._leases l join wake.jobs j on j.id = l.job_id
    where j.kind = 'sql' and l.expires_at > clock_timestamp() and not starts_with(l.runner, 'wake.work/')
      and not exists (select from wake._results r where r.run_id = l.run_id)
      and (l.claimed_ahead or exists (select from wake.runners r where r.runner = l.runner and r._poll is not null)
           or exists (select from pg_stat_activity
                      where datname = current_database() and application_name = 'pgwake' and pid <> pg_backend_pid())));
  old_scan regprocedure;
begin
  if busy is not null and to_regproc('wake.succeed') is null then
    raise exception 'a runner of an earlier release has SQL jobs under way: %', busy using errcode = 'object_in_use',
      hint = 'Stop the runners, migrate, and start the new ones. If one has died, wait until its lease has ended.';
  end if;
  -- Stock yoyo loads sql/ in a later transaction. Nothing must be claimed until then.
  for old_scan in select oid from pg_proc where pronamespace = 'wake'::regnamespace and proname = '_scan' loop
    execute format('drop function %s', old_scan);
  end loop;
end
$$;

-- A dead runner's run that was claimed ahead may never have started, so it is handed back and spends no retry.
-- wake._leases.claimed_ahead and job_address, and wake._results.left_to_runner, are unused from here on. They stay,
-- because a call that waits for this migration's locks goes on with the code that it started with.
insert into wake._results (run_id, job_id, status, error, handed_back)
select run_id, job_id, 'lost', 'the runner was gone before it had renewed the lease', true
from wake._leases where claimed_ahead
on conflict do nothing;

-- sql/base/waking.sql explains these four. Sequences serve as variables that no transaction locks or rolls back.
create sequence if not exists wake._quiet_until minvalue -9223372036854775808 start 0;
create sequence if not exists wake._silent_until minvalue -9223372036854775808 start 0;
create sequence if not exists wake._quiet_notifier minvalue 0;
create unlogged table if not exists wake._notifiers ();

-- What runners have said about the retries of live runs. sql/engine/retry_terms.sql explains it.
create table if not exists wake._retry_terms (
  run_id bigint primary key,
  job_id bigint not null,
  not_before timestamptz,
  forbidden_because text
);

-- Why a run's command has not been able to start, as its runner says.
alter table wake._leases add if not exists waits_because text;

-- The database in which these jobs are meant to run. sql/jobs/copies.sql explains it.
create sequence if not exists wake._home_name minvalue -9223372036854775808;
create sequence if not exists wake._home_oid;

revoke all on wake._quiet_until, wake._silent_until, wake._quiet_notifier, wake._notifiers, wake._retry_terms,
  wake._home_name, wake._home_oid from public;

-- The last release kept earlier signatures under these names. sql/load/rebind.sql now moves their users on.
do $$
declare
  kept record;
begin
  for kept in
    select oid, substr(proname, 11) as name from pg_proc
    where pronamespace = 'wake'::regnamespace and starts_with(proname, '_released_')
  loop
    execute format('alter routine %s rename to %I', kept.oid::regprocedure,
                   format('_replaced%s_%s', kept.oid, kept.name));
  end loop;
end
$$;

-- How each problem of an alert has ended, and whether it keeps coming back. See sql/observe/alert_news.sql.
-- Whatever uses this table has read wake.jobs first, so the locks above cover it.
alter table wake._alert_items
  add if not exists appeared_at timestamptz,
  add if not exists gone_at timestamptz,
  add if not exists settles_after interval,
  add if not exists outcome text,
  add if not exists replaced_by text;

-- A problem that has gone, but has not been told as gone, is opened again. The next check finds out how it ended.
update wake._alert_items i
set appeared_at = coalesce(i.told_at, now()),
    is_present = i.is_present or not exists (select from wake._alerts a join wake.jobs d on d.id = a.delivery_id
                                             where a.alert_id = i.alert_id and d.status = 'succeeded')
where i.appeared_at is null;

-- The names by which lists have known each job, so that wake.sync can undo a rename. See sql/manage/sync_names.sql.
create table if not exists wake._listed_names (
  job_id bigint primary key,
  names text[] not null
);
revoke all on wake._listed_names from public;

insert into wake._listed_names
select j.id, array[j.name] from wake.jobs j
where j.source is not null and j.name is not null
  and not exists (select from wake._listed_names known where known.job_id = j.id);

alter table if exists wake._unbroken rename to _crash_sentinel;
