-- A live run's output and progress, muted alerts, runners that sign off, and the page's forms.
-- It can be applied twice, because a schema-only copy may have lost the record of it.

select wake._lock_for_upgrade(tables_change => true);

alter table wake._leases add if not exists output text, add if not exists done float8;
alter table wake._progress
  add if not exists done float8, add if not exists done_at timestamptz, add if not exists pace float8;
alter table wake._alerts add if not exists muted_until timestamptz;
alter table wake.runners add if not exists _has_signed_off boolean;

-- sql/manage/forms.sql explains it.
create table if not exists wake._forms (form text primary key, sent_at timestamptz not null, outcome jsonb not null);
create index if not exists _forms_by_time on wake._forms (sent_at);
revoke all on wake._forms from public;

-- A paused alert is found by this row, which only an alert's first check used to make.
insert into wake._alerts (alert_id, events_since)
select id, created_at from wake.jobs where kind = 'wake.alert' and not enabled
on conflict do nothing;
