-- What is needed to wake runners sparingly, to take a runner's word about a run, and to tell a copy from its original.
-- It can be applied twice, because a schema-only copy may have lost the record of it.

select wake._lock_for_upgrade(tables_change => true);

-- sql/base/waking.sql explains these three. Sequences serve as variables that no transaction locks or rolls back.
create sequence if not exists wake._quiet_until minvalue -9223372036854775808 start 0;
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

revoke all on wake._quiet_until, wake._quiet_notifier, wake._notifiers, wake._retry_terms, wake._home_name,
  wake._home_oid from public;
