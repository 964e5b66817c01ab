-- The names by which lists have known each job, so that wake.sync can undo a rename. See sql/manage/sync_names.sql.
-- It can be applied twice, because a schema-only copy may have lost the record of it.

select wake._lock_for_upgrade(tables_change => false);

create table if not exists wake._listed_names (
  job_id bigint primary key,
  names text[] not null
);
revoke all on wake._listed_names from public;

insert into wake._listed_names
select j.id, array[j.name] from wake.jobs j
where j.source is not null and j.name is not null
  and not exists (select from wake._listed_names known where known.job_id = j.id);
