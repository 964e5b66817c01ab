-- Tells a copy of a database from its original, so that a runner of all databases does not run each job twice.
--
-- The first write of a job notes this database as the jobs' home. A copy takes that note along. It is kept in two
-- sequences, which an application's transaction can set without a lock or a serialization failure.

create or replace function wake._name_hash(database name) returns bigint
language sql immutable
return hashtextextended(database::text collate "C", 0);

-- The name decides, so that a database can be restored or swapped in. The oid finds a home that has been renamed.
-- No runner takes a template for one of its databases, so a copy of a template is an original.
create or replace function wake.copy_of() returns name
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
declare
  home_name bigint := pg_sequence_last_value('wake._home_name');
begin
  return (select case when not datistemplate then nullif(datname, current_database()) end from pg_database
          where wake._name_hash(datname) = home_name or oid::bigint = pg_sequence_last_value('wake._home_oid')
          order by wake._name_hash(datname) = home_name desc limit 1);
end
$$;
comment on function wake.copy_of is
  'The database on this server from which the jobs here were copied. NULL if there is none, or the copy was claimed.';

create or replace function wake.claim_copy() returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  perform setval('wake._home_oid', oid::bigint), setval('wake._home_name', wake._name_hash(datname))
  from pg_database where datname = current_database();
end
$$;
comment on function wake.claim_copy is
  'Declares that the jobs in this copy of a database are meant to run, so that --all-databases serves it.';

create or replace function wake._note_home() returns void
language plpgsql as $$
begin
  if pg_sequence_last_value('wake._home_name') is distinct from wake._name_hash(current_database()) then
    perform wake.claim_copy() where wake.copy_of() is null;
  end if;
end
$$;

-- Whoever gives a copy an environment of its own has chosen what may run there.
create or replace function wake._on_new_environment() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform wake.claim_copy() where wake.copy_of() is not null;
  return null;
end
$$;

create or replace trigger c_environment after update of environment on wake.settings
for each row when (new.environment is distinct from old.environment and new.environment is not null)
execute function wake._on_new_environment();

-- For jobs that came before this file did, or past the triggers.
do $$
begin
  perform wake._note_home() where exists (select from wake.jobs);
end
$$;
